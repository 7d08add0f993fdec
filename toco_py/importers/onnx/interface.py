"""Which tensors of an ONNX graph are a request's inputs and outputs, and their types."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from functools import cached_property

from toco_py.errors import ConversionError, NodeError, suggestion
from toco_py.importers.onnx.scope import Scope
from toco_py.importers.onnx.tensors import decode_dtype
from toco_py.importers.request import Request, Sizes, requested_shape
from toco_py.model import Dim, Shape, Sym, Type, dims
from toco_py.schema.dtypes import FLOAT32, PACKED_BITS, UNTYPED
from toco_py.schema.onnx_protos import Message

# What exporters call a size that they have no name for. Two sizes with such a name need not be equal.
_NAMELESS = re.compile(r"\W*|-\d+|none|null|unk|unknown|dyn|dynamic|any", re.IGNORECASE)


class Interface:
    def __init__(self, scope: Scope) -> None:
        self.scope = scope

    @cached_property
    def _declarations(self) -> dict[str, Message]:
        graph = self.scope.body
        return {each.name: each.type for each in (*graph.value_info, *graph.output, *graph.input)}

    def outputs(self, request: Request) -> list[str]:
        return self.checked(request.outputs, "output") or list(dict.fromkeys(self.scope.outputs))

    def inputs(self, request: Request) -> list[str]:
        """Those that the request names, then the model's others. Of a part of the model, only those that it needs."""
        named, bound = self.checked(request.inputs, "input"), self.checked(request.bindings, "input")
        for name in set(named) & set(bound):
            raise ConversionError(f"input {name!r} is given twice. Name it once, as an input or with --bind")
        given = {*named, *bound}
        others = [name for name in dict.fromkeys(self.scope.inputs) if name not in given]
        if request.outputs or not given.isdisjoint(self.scope.producers):
            needed = set(self.scope.upstream(self.outputs(request), given))
            others = [name for name in others if name in needed]
        for name in set(self.checked(request.shapes, "input")) - {*named, *others}:
            raise ConversionError(f"{name!r} has a shape given but is no input. Add it to the inputs")
        return named + others

    def checked(self, names: Iterable[str], role: str) -> list[str]:
        scope = self.scope
        for name in names:
            if name not in scope.names:
                declared = scope.inputs if role == "input" else scope.outputs
                node = next((node for node in scope.nodes if node.message.name == name and node.outputs), None)
                hint = suggestion(name, dict.fromkeys([*declared, *scope.producers]))
                hint = f"That is a node; its result is {node.outputs[0]!r}." if node else hint
                raise ConversionError(f"the model has no {role} {name!r}. {hint}")
        return list(dict.fromkeys(names))

    def declared_type(self, name: str, inferred: Mapping[str, Type] = {}) -> Type:
        """What a cut's producer gives counts for more than the file's note of it, which may be stale."""
        dtype, shape = inferred.get(name, (UNTYPED, None))
        if dtype is not UNTYPED and shape is not None:
            return dtype, shape
        declared = self._declarations.get(name)
        if declared is not None and declared.HasField("optional_type"):
            declared = declared.optional_type.elem_type
        try:
            if declared is not None and declared.WhichOneof("value"):
                return _tensor_type(declared)
            if tensor := self.scope.initializers.get(name):
                return decode_dtype(tensor.data_type), tuple(tensor.dims)
        except NodeError as error:
            raise ConversionError(f"input {name!r}: {error}") from None
        return FLOAT32 if dtype is UNTYPED else dtype, None


def _tensor_type(declared: Message) -> Type:
    if not declared.HasField("tensor_type"):
        raise NodeError(
            "it is a sequence, a map or sparse, and TFLite takes plain tensors. Export the model with those"
        )
    tensor = declared.tensor_type
    dtype = decode_dtype(tensor.elem_type)
    if dtype in PACKED_BITS:
        raise NodeError("TFLite takes no inputs of under 8 bits. Export the model with wider ones")
    return dtype, _shape(tensor.shape.dim) if tensor.HasField("shape") else None


def _shape(declared: Iterable[Message]) -> Shape:
    """Inputs share a size that has a name. Within one input, a repeated name is taken for a mere label."""
    shape: list[Dim] = []
    for dim in declared:
        if dim.HasField("dim_value") and dim.dim_value >= 0:
            shape.append(dim.dim_value)
            continue
        named = dims.derived_size(f"named {dim.dim_param!r}")
        shape.append(dims.unknown_size() if named in shape or _NAMELESS.fullmatch(str(dim.dim_param)) else named)
    return tuple(shape)


def with_given_sizes(declared: Mapping[str, Shape | None], given: Mapping[str, Sizes]) -> dict[str, Shape | None]:
    """The inputs' shapes. A size that is given for one input also fixes the others that share it."""
    shapes = dict(declared)
    fixed: dict[Dim, Dim] = {}
    for name, sizes in given.items():
        shapes[name] = wanted = requested_shape(name, declared[name], sizes)
        if (before := declared[name]) is not None:
            pairs = list(zip(before, wanted, strict=True))
            fixed |= {old: new for old, new in pairs if isinstance(old, Sym) and isinstance(new, int)}
            shapes[name] = tuple(old if isinstance(old, Sym) and isinstance(new, Sym) else new for old, new in pairs)
    return {name: shape and tuple(fixed.get(dim, dim) for dim in shape) for name, shape in shapes.items()}
