"""A TensorFlow model as a source: a graph, with the signatures, checkpoint and assets that it may have."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Hashable, Mapping
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from toco_py.errors import ConversionError, suggestion
from toco_py.importers.request import Request, natural_order
from toco_py.importers.resizing import record_resizing
from toco_py.importers.source import DEFAULT_SIGNATURE, Reference, Source, SourceFacts
from toco_py.importers.tensorflow.attributes import Attributes, decode_shape
from toco_py.importers.tensorflow.functions import CALL_OPS
from toco_py.importers.tensorflow.interface import Interface, Tensor
from toco_py.importers.tensorflow.kinds import TensorFlowOp
from toco_py.importers.tensorflow.nodes import NodeImporter
from toco_py.importers.tensorflow.resources import Resources
from toco_py.importers.tensorflow.scope import TABLE_FILLER_PREFIXES, port
from toco_py.model import Array, Graph, Kind, Model, Shape, Signature, Type, dims
from toco_py.schema.dtypes import RESOURCE, STRING
from toco_py.schema.protos import Message, message

if TYPE_CHECKING:
    from toco_py.importers.tensorflow.inner_interface import InnerInterface

_INIT_SIGNATURE = "__saved_model_init_op"
_INIT_COLLECTIONS = ("saved_model_main_op", "legacy_init_op")


class TensorFlowSource(Source):
    dialect = TensorFlowOp.dialect
    framework = "tensorflow"

    def __init__(self, path: Path, graph_def: Message, meta: Message = None, checkpoint: Path | None = None) -> None:
        self.path = path
        self.meta = meta or message("MetaGraphDef")()
        self.graph_def = graph_def
        self.checkpoint = checkpoint
        self.folder = path.parent
        self.live_values: dict[str, np.ndarray] = {}  # of a session's variables
        self.scope = Resources(graph_def, path, checkpoint, self.meta).scope
        self.interface = Interface(self.scope, graph_def.versions.producer)
        self._inner_interfaces: dict[str, InnerInterface] = {}

    @cached_property
    def signature_keys(self) -> list[str]:
        """The default signature first, then the others in their natural order."""
        keys = [key for key in self.meta.signature_def if not key.startswith("__saved_model_")]
        return sorted(keys, key=lambda key: (key != DEFAULT_SIGNATURE, natural_order(key)))

    @property
    def has_trained_ranges(self) -> bool:
        called = (node.op for function in self.scope.library.definitions.values() for node in function.node_def)
        return any(op.startswith(("FakeQuant", "QuantizeAndDequantize")) for op in {*self.scope.op_types, *called})

    @property
    def hides_tensors(self) -> bool:
        """A session shows nothing inside functions, nor in a dead branch."""
        return bool(self.scope.library.definitions) or self.scope.keeps_controls

    def describe(self) -> SourceFacts:
        kind = "MetaGraph" if self.path.suffix.lower() == ".meta" else "SavedModel"
        facts = SourceFacts(kind if self.checkpoint else "GraphDef", self._count_ops())
        if self.signature_keys:
            return facts
        return facts._replace(
            likely_inputs=[name for name, node in self.scope.nodes.items() if node.op.startswith("Placeholder")],
            likely_outputs=sorted(self.interface.likely_outputs(), key=natural_order),
        )

    def _count_ops(self) -> Counter[str]:
        """The nodes that the signatures reach, or all if there are none. A function's nodes count once."""
        scope = self.scope
        outputs = [info for key in self.signature_keys for info in self.meta.signature_def[key].outputs.values()]
        nodes = scope.upstream(*(scope.port(info.name)[0] for info in outputs)) if outputs else scope.nodes.values()
        return Counter(node.op for node in scope.library.with_called(nodes))

    def reference(self, request: Request) -> Reference:
        from toco_py.importers.tensorflow.reference import TensorFlowReference

        return TensorFlowReference(self, request)

    def is_safe_to_run(self, request: Request) -> bool:
        from toco_py.importers.tensorflow.side_effects import has_side_effects

        return not has_side_effects(self.meta, self.scope, request.outputs)

    @property
    def assets(self) -> list[Message]:
        collections = self.meta.collection_def
        packed = collections["saved_model_assets"].any_list.value if "saved_model_assets" in collections else ()
        return [*self.meta.asset_file_def, *(message("AssetFileDef").FromString(each.value) for each in packed)]

    def initializer(self) -> Graph | None:
        meta, nodes = self.meta, self.scope.nodes
        roots = [
            name
            for key in _INIT_COLLECTIONS
            if key in meta.collection_def
            for name in meta.collection_def[key].node_list.value
        ]
        if _INIT_SIGNATURE in meta.signature_def:
            roots += [info.name for info in meta.signature_def[_INIT_SIGNATURE].outputs.values()]
        roots = [
            name for name, _ in map(port, roots) if name in nodes and (nodes[name].input or nodes[name].op != "NoOp")
        ]
        fillers = {op for op in self.scope.op_types if op.startswith(TABLE_FILLER_PREFIXES)}
        if fillers and not roots:
            roots = [name for name, node in nodes.items() if node.op in fillers]
        if not roots:
            return None
        graph = Graph("initializer")
        feeds = {port(asset.tensor_info.name): graph.constant(asset.filename.encode(), STRING) for asset in self.assets}
        importer = NodeImporter(self.scope, graph, feeds)
        for name in roots:
            importer.fetch((name, -1))
        return graph

    def upstream_of_inputs(self, request: Request) -> Model | None:
        unshaped = [name for name, sizes in request.inputs.items() if sizes is None and name not in request.shapes]
        if not unshaped:
            return None
        interface = self.interface_for(self._chosen_keys(request)[0], request)
        tensors = [interface.find(name, "input") for name in unshaped if name not in self._tensor_keys]
        cuts = [
            each for each in tensors if not interface.is_placeholder(each) and interface.declared_type(each)[1] is None
        ]
        return Model([interface.build("", interface.placeholders_for(cuts, []), cuts)]) if cuts else None

    def read(self, request: Request, inferred: Mapping[str, Type]) -> Model:
        keys = self._chosen_keys(request)
        known = {name for key in keys for side in self._declared(key) for name in side}
        resized: dict[Array, Shape] = {}
        signatures = [self._read_signature(key, request, inferred, known, resized) for key in keys]
        if len(signatures) > 1:  # Keras saves one function under two keys; they can share a graph
            graphs: dict[Hashable, Graph] = {}
            signatures = [each._replace(graph=graphs.setdefault(_fingerprint(each), each.graph)) for each in signatures]
        model = Model(signatures)
        model.resized = resized
        return model

    @cached_property
    def _tensor_keys(self) -> set[str]:
        signatures = self.meta.signature_def.values()
        return {name for signature in signatures for name in (*signature.inputs, *signature.outputs)}

    def _cuts_inside_functions(self, request: Request) -> bool:
        names = {*request.inputs, *request.outputs, *request.bindings} - self._tensor_keys
        return bool(self.scope.library.definitions) and any(port(name)[0] not in self.scope.nodes for name in names)

    def interface_for(self, key: str, request: Request) -> Interface:
        """Functions are spelt out only for a request that names something inside one."""
        return self._inner_interface(key) if self._cuts_inside_functions(request) else self.interface

    def _inner_interface(self, key: str) -> InnerInterface:
        from toco_py.importers.tensorflow.inner_interface import InnerInterface

        if key not in self._inner_interfaces:
            outputs = [tensor.port for tensor in self._declared(key)[1].values()]
            outputs = outputs or [(name, 0) for name in self.interface.likely_outputs()]
            self._inner_interfaces[key] = InnerInterface(self.scope, self.graph_def.versions.producer, outputs)
        return self._inner_interfaces[key]

    def cut_after(self, refused: Collection[str], request: Request) -> list[str]:
        return self._inner_interface(self._chosen_keys(request)[0]).cuts_after(refused)

    def _chosen_keys(self, request: Request) -> list[str]:
        for key in request.signatures:
            if key not in self.signature_keys:
                hint = suggestion(key, self.signature_keys) if self.signature_keys else "Use --output NAME instead."
                raise ConversionError(f"{self.path} has no signature {key!r}. {hint}")
        if request.signatures:
            return list(dict.fromkeys(request.signatures))
        keys = self.signature_keys
        if request.outputs or self._cuts_inside_functions(request):
            named = [key for key in keys if any(name in self._declared(key)[1] for name in request.outputs)]
            return (named or keys or [DEFAULT_SIGNATURE])[:1]
        return keys or [DEFAULT_SIGNATURE]

    def _declared(self, key: str, interface: Interface | None = None) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
        """A signature's inputs and outputs by key."""

        def tensors(infos: Message) -> dict[str, Tensor]:
            found = {}
            for name in sorted(infos, key=natural_order):
                info = infos[name]
                if not info.name:
                    raise ConversionError(
                        f"{name!r} of signature {key!r} is sparse or ragged. Export a signature of its dense parts"
                    )
                shape = decode_shape(info.tensor_shape) if info.HasField("tensor_shape") else None
                found[name] = Tensor(name, (interface or self.interface).find(info.name, "tensor").port, shape)
            return found

        if key not in self.signature_keys:
            return {}, {}
        return tensors(self.meta.signature_def[key].inputs), tensors(self.meta.signature_def[key].outputs)

    def _read_signature(
        self, key: str, request: Request, inferred: Mapping[str, Type], known: set[str], resized: dict[Array, Shape]
    ) -> Signature:
        """`known` has the keys of all chosen signatures: a name that only another one has does not concern this one."""
        interface = self.interface_for(key, request)
        declared_inputs, declared_outputs = self._declared(key, interface)

        def find_all(names: Mapping[str, object], role: str, declared: dict[str, Tensor]) -> dict[str, Tensor]:
            return {
                name: interface.find(name, role, declared) for name in names if name in declared or name not in known
            }

        outputs = [interface.find(name, "output", declared_outputs) for name in request.outputs]
        outputs = outputs or list(declared_outputs.values()) or interface.infer_outputs()
        named = find_all(request.inputs, "input", declared_inputs)
        bound = find_all(request.bindings, "placeholder", declared_inputs)
        inputs = list(named.values())
        taken = {tensor.port for tensor in (*inputs, *bound.values())}
        if key in self.signature_keys:
            rest = [tensor for tensor in declared_inputs.values() if tensor.port not in taken]
            if any(name not in declared_inputs for name in named):  # a cut: the signature's own may not be needed
                needed = {tensor.port for tensor in interface.placeholders_for(outputs, [*inputs, *bound.values()])}
                rest = [tensor for tensor in rest if tensor.port in needed]
            inputs += rest
        elif not inputs:
            inputs = interface.placeholders_for(outputs, list(bound.values()))
        shapes = {tensor.port: sizes for name, tensor in named.items() if (sizes := request.inputs[name]) is not None}
        for name, tensor in find_all(request.shapes, "input", {each.name: each for each in inputs}).items():
            if tensor not in inputs:
                raise ConversionError(f"{name!r} has a shape given but is no input. Add it to the inputs")
            shapes[tensor.port] = request.shapes[name]
        bindings = {tensor.port: (tensor, request.bindings[name]) for name, tensor in bound.items()}
        signature = interface.build(key, inputs, outputs, shapes, bindings, inferred)
        for tensor, x in zip(inputs, signature.graph.inputs, strict=True):
            if tensor.port in shapes:
                record_resizing(x, interface.declared_type(tensor)[1], request, resized)
        return signature


def _fingerprint(signature: Signature) -> Hashable:
    """Equal for signatures that make the same calls with the same arguments."""
    graph = signature.graph
    numbers = {x: number for number, x in enumerate([*graph.inputs, *(x for op in graph for x in op.outputs)])}

    def operand(x: Array) -> Hashable:
        if not x.is_constant:
            return numbers[x]
        return x.base.item() if x.dtype is RESOURCE else x if x.is_anonymous else x.name

    def computation(kind: Kind) -> Hashable:
        assert isinstance(kind, TensorFlowOp)
        if not isinstance(kind.attrs, Attributes):
            return kind.op if not kind.attrs else kind
        if kind.op not in CALL_OPS or "f" not in kind.attrs:
            return str(kind.attrs.node.name)
        function = kind.attrs["f"]
        nodes = (node.SerializeToString(deterministic=True) for node in function.definition.node_def)
        return (*function.parameters, *function.returned, *nodes)

    return (
        (*signature.inputs, None, *signature.outputs),
        tuple((x.dtype, dims.show(x.known_shape)) for x in graph.inputs),
        tuple((computation(op.kind), *map(operand, op.inputs)) for op in graph),
        tuple(map(operand, graph.outputs)),
    )
