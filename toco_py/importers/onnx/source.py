"""An ONNX model as a source."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path

from toco_py.importers.onnx.interface import Interface, with_given_sizes
from toco_py.importers.onnx.scope import Library, OnnxOp, Scope, op_name, with_nested
from toco_py.importers.onnx.tensors import Tensors
from toco_py.importers.request import Request, bound_value
from toco_py.importers.resizing import record_resizing
from toco_py.importers.source import DEFAULT_SIGNATURE, Reference, Source, SourceFacts
from toco_py.model import Graph, Model, Signature, Type
from toco_py.schema.dtypes import BFLOAT16, FLOAT16, DType
from toco_py.schema.onnx_protos import TO_ONNX, Message


class OnnxSource(Source):
    dialect = OnnxOp.dialect
    framework = "onnxruntime"

    def __init__(self, path: Path, model: Message, tensors: Tensors) -> None:
        self.path = path
        self.model = model
        library = Library(path, model, tensors)
        self.scope = Scope(library, model.graph, library.opset)
        self.interface = Interface(self.scope)

    @property
    def signature_keys(self) -> list[str]:
        return [DEFAULT_SIGNATURE]

    @property
    def hides_tensors(self) -> bool:
        return bool(self.model.functions) or any(node.subgraphs for node in self.scope.nodes)

    @cached_property
    def _half(self) -> DType | None:
        """The 16-bit float that its weights are stored in, if any are."""
        codes = {tensor.data_type for tensor in self.scope.initializers.values()}
        return next((half for half in (FLOAT16, BFLOAT16) if TO_ONNX[half] in codes), None)

    def describe(self) -> SourceFacts:
        """A function's nodes count once."""
        bodies = [self.model.graph, *self.model.functions]
        operators = Counter(op_name(node) for body in bodies for node in with_nested(body.node))
        return SourceFacts(f"ONNX (opset {self.scope.opset})", operators)

    def reference(self, request: Request) -> Reference:
        from toco_py.importers.onnx.reference import OnnxRuntimeReference

        return OnnxRuntimeReference(self, request)

    def upstream_of_inputs(self, request: Request) -> Model | None:
        cuts = [name for name in (*request.inputs, *request.bindings) if name in self.scope.producers]
        return self.read(Request(outputs=cuts), {}) if cuts else None

    def read(self, request: Request, inferred: Mapping[str, Type]) -> Model:
        self.check_signatures(request)
        interface = self.interface
        inputs, outputs = interface.inputs(request), interface.outputs(request)
        types = {name: interface.declared_type(name, inferred) for name in inputs}
        given = {name: sizes for name, sizes in request.inputs.items() if sizes is not None} | {**request.shapes}
        shapes = with_given_sizes({name: shape for name, (_, shape) in types.items()}, given)
        graph = Graph(DEFAULT_SIGNATURE)
        model = Model([Signature(DEFAULT_SIGNATURE, graph, inputs, outputs)])
        feeds = {}
        for name, (dtype, declared) in types.items():
            feeds[name] = graph.add_input(dtype, shapes[name], name)
            record_resizing(feeds[name], declared, request, model.resized)
        for name, value in request.bindings.items():
            feeds[name] = graph.constant(bound_value(name, value, *interface.declared_type(name, inferred)))
        graph.outputs = self.scope.add_to(graph, feeds, outputs)
        model.source_precision = self._half
        if self._half is not None:
            model.notes.append(
                "precision: float32 for the source's 16-bit floats. --quantize float16 keeps weights small"
            )
        return model
