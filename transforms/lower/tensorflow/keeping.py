"""Keeps a node as itself: as a Flex op, or as a custom op."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from flatbuffers import flexbuffers

from toco_py import ops
from toco_py.errors import NodeError
from toco_py.importers.tensorflow.attributes import Attributes
from toco_py.importers.tensorflow.functions import Library, named_functions, writes_state
from toco_py.importers.tensorflow.kinds import TensorFlowOp
from toco_py.importers.tensorflow.scope import Scope
from toco_py.model import Array, Type, dims
from toco_py.schema.dtypes import FLOAT32, RESOURCE, TO_TFLITE, VARIANT
from toco_py.schema.protos import Message, message, op_definition
from toco_py.transforms.legalize.phase import can_be_legalized
from toco_py.transforms.refusals import NodesRefusedError
from toco_py.transforms.resolve.lowering import Lowering

_NEVER_KEPT = ("Placeholder", "Xla")  # XLA's ops have no kernels outside its compiler


def custom_call(
    g: Lowering, name: str, options: bytes, inputs: Sequence[Array], types: Sequence[Type], is_pure: bool
) -> list[Array]:
    kind = ops.Custom(
        custom_code=name,
        custom_options=bytes(options),
        result_types=tuple(types),
        is_pure=is_pure,
        acts_outside=g.node.kind.has_effects,
    )
    return g.graph.add_operator(kind, inputs).outputs


def _attributes(g: Lowering) -> Attributes:
    kind = g.node.kind
    if not isinstance(kind, TensorFlowOp) or not isinstance(kind.attrs, Attributes):
        raise NodeError("it is a part of another op, and so cannot be kept whole. Cut it off with --input or --output")
    return kind.attrs


def whole_node(g: Lowering) -> Message:
    """The node, with the defaults that its saver stripped and without its place in the graph."""
    attrs, node = _attributes(g), message("NodeDef")(name=g.node.origin, op=g.op)
    for name in attrs:
        if not name.startswith("_") and attrs.raw(name).WhichOneof("value"):
            node.attr[name].CopyFrom(attrs.raw(name))
    return node


def plain_attributes(node: Message) -> dict[str, Any]:
    """As a flexbuffer holds them: a dtype is TFLite's number for it, a shape a list, and a tensor nested lists."""

    def refuse_function(name: str) -> None:
        raise NodeError(
            f"it calls the function {name!r}, which a custom op cannot. Cut it off with --input or --output"
        )

    def plain(value: Any) -> Any:
        match value:
            case list():
                return list(map(plain, value))
            case tuple():
                return dims.with_wildcards(value)
            case np.dtype():
                return TO_TFLITE[value]
            case np.ndarray():
                return value.tolist()
        return value

    attrs = Attributes(node, refuse_function)
    return {name: plain(attrs[name]) for name in sorted(node.attr) if not name.startswith("_")}


class _RawString(bytes):
    """Flex wants a serialized node in a flexbuffer string, whose writer would encode it."""

    def encode(self, encoding: str) -> bytes:
        return bytes(self)


def lower_or_keep(g: Lowering, inputs: Sequence[Array], lower: Callable[[], list[Array]]) -> list[Array]:
    """Builtins where they can compute the node. Else a Flex op, if that is allowed and TensorFlow knows it."""
    options, first = g.resolver.options, len(g.graph.operators)
    if not (options.custom_ops or op_definition(g.op)) or g.op.startswith(_NEVER_KEPT):
        return lower()
    try:
        results = lower()
    except (NodeError, NodesRefusedError):
        return _keep(g, inputs, None)
    if can_be_legalized([op for op in g.graph.operators[first:] if op], options, g.resolver.target):
        return results
    return _keep(g, inputs, [x.type for x in results])


def _keep(g: Lowering, inputs: Sequence[Array], types: Sequence[Type] | None) -> list[Array]:
    node, definition = whole_node(g), op_definition(g.op)
    types = types or _result_types(g, inputs)
    is_opaque = any(dtype in (RESOURCE, VARIANT) for dtype, _ in (*types, *(x.type for x in inputs)))
    if is_opaque or (definition and writes_state(g.op)) or named_functions(node):
        raise NodeError(
            "it works on state, lists or functions, and cannot be kept. Cut it off with --input or --output"
        )
    is_pure = definition is not None and not definition.is_stateful and not g.node.kind.has_effects
    if not (definition and g.resolver.options.flex_ops):
        return custom_call(g, g.op, flexbuffers.Dumps(plain_attributes(node)), inputs, types, is_pure)
    node.input.extend([""] * len(inputs))
    builder = flexbuffers.Builder()
    with builder.Vector():
        builder.String(g.op)
        builder.String(_RawString(node.SerializeToString(deterministic=True)))
    return custom_call(g, f"Flex{g.op}", builder.Finish(), inputs, types, is_pure)


def _result_types(g: Lowering, inputs: Sequence[Array]) -> list[Type]:
    """Shapes are those that the exporter recorded, if it did. An unknown op's dtype is declared or its input's."""
    attrs = _attributes(g)
    scope, shapes = Scope((), Library(message("FunctionDefLibrary")(), None)), attrs.get("_output_shapes", [])  # type: ignore[arg-type]
    declared = [value for name in ("Tout", "out_type", "dtype", "T") if isinstance(value := attrs.get(name), np.dtype)]
    usual = [*declared, *(x.dtype for x in inputs), FLOAT32][0]
    dtypes = [
        scope.result_dtype(attrs.node, index) for index in range(scope.result_count(attrs.node) and len(g.node.outputs))
    ]
    return [
        (usual if dtype is None else dtype, shapes[index] if index < len(shapes) else None)
        for index, dtype in enumerate(dtypes)
    ]
