"""A Keras file as a source. Each call of a layer is one source op."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Container, Iterable, Mapping
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path

from toco_py.errors import ConversionError, suggestion
from toco_py.importers.keras.layers import MODELS, Layer
from toco_py.importers.keras.network import Network
from toco_py.importers.keras.tensors import Call, Tensor
from toco_py.importers.request import Request, bound_value, requested_shape
from toco_py.importers.resizing import record_resizing
from toco_py.importers.source import DEFAULT_SIGNATURE, Reference, Source, SourceFacts
from toco_py.model import Array, Graph, Model, Shape, Signature, Type, dims
from toco_py.ops.source import SourceOp
from toco_py.schema.dtypes import BFLOAT16, FLOAT16, FLOAT32, FROM_TENSORFLOW, UNTYPED, DType, dtype_name

DTYPES = {dtype_name(dtype): dtype for dtype in FROM_TENSORFLOW.values()}
_HALF_POLICIES = {"mixed_float16": FLOAT16, "float16": FLOAT16, "mixed_bfloat16": BFLOAT16, "bfloat16": BFLOAT16}


class KerasOp(SourceOp):
    """Its inputs are the tensors among the arguments of the call."""

    dialect = ".keras"
    call: Call
    widens_halves: bool


class KerasSource(Source):
    dialect = KerasOp.dialect

    def __init__(self, path: Path, model: Layer) -> None:
        self.path = path
        self.framework = "tensorflow" if find_spec("tensorflow") else "keras"
        self.network = Network(model)
        self._model = model
        policies = (call.layer.policy for call in self.network.calls if call.layer.weights)
        self._half = next((_HALF_POLICIES[policy] for policy in policies if policy in _HALF_POLICIES), None)

    @property
    def signature_keys(self) -> list[str]:
        return [DEFAULT_SIGNATURE]

    @property
    def has_trained_ranges(self) -> bool:
        return any(call.layer.class_name.startswith("Quantize") for call in self.network.calls)

    def describe(self) -> SourceFacts:
        names = (layer.class_name for layer in self._model.descendants())
        return SourceFacts("Keras", Counter(name for name in names if name not in (*MODELS, "InputLayer")))

    def read(self, request: Request, inferred: Mapping[str, Type]) -> Model:
        self.check_signatures(request)
        outputs = {name: self._find(name, "output") for name in request.outputs} or self.network.outputs
        bound = {self._find(name, "input"): name for name in request.bindings}
        inputs = self._inputs(request, outputs.values(), bound)
        shapes = {self._find(name, "input"): sizes for name, sizes in request.inputs.items() if sizes is not None}
        for name, sizes in request.shapes.items():
            if self._find(name, "input") not in inputs.values():
                raise ConversionError(f"{name!r} has a shape given but is no input. Add it to the inputs")
            shapes[self._find(name, "input")] = sizes
        graph, arrays = Graph(DEFAULT_SIGNATURE), dict[Tensor, Array]()
        model = Model([Signature(DEFAULT_SIGNATURE, graph, list(inputs), list(outputs))])
        model.source_precision = self._half
        for name, tensor in inputs.items():
            if tensor in arrays or tensor in bound:
                raise ConversionError(f"input {name!r} is given twice. Name it once, as an input or with --bind")
            dtype, declared = self._type(tensor, inferred.get(name))
            shape = requested_shape(name, declared, shapes[tensor]) if tensor in shapes else declared
            arrays[tensor] = graph.add_input(dtype, shape, name)
            record_resizing(arrays[tensor], declared if tensor in shapes else None, request, model.resized)
        for tensor, name in bound.items():
            value = bound_value(name, request.bindings[name], *self._type(tensor, inferred.get(name)))
            arrays[tensor] = graph.constant(value)
        self._add_calls(graph, arrays, outputs.values())
        return model

    def _find(self, name: str, role: str) -> Tensor:
        network = self.network
        own = network.inputs if role == "input" else network.outputs
        tensor = own.get(name) or network.tensors.get(name) or network.tensors.get(name.removesuffix(":0"))
        if tensor is None:
            raise ConversionError(f"the model has no {role} {name!r}. {suggestion(name, [*own, *network.tensors])}")
        return tensor

    def _inputs(self, request: Request, outputs: Iterable[Tensor], bound: Collection[Tensor]) -> dict[str, Tensor]:
        """Those that are named, and then the model's own. After a cut, only those of its own that are needed."""
        inputs = {name: self._find(name, "input") for name in request.inputs}
        taken = {*inputs.values(), *bound}
        rest = {name: tensor for name, tensor in self.network.inputs.items() if tensor not in taken}
        if any(tensor.call for tensor in taken):
            needed = self._upstream(outputs, taken)
            rest = {name: tensor for name, tensor in rest.items() if tensor in needed}
        return inputs | rest

    def _upstream(self, outputs: Iterable[Tensor], given: Container[Tensor] = ()) -> set[Tensor]:
        """The outputs, and all that they depend on short of the given tensors."""
        needed = set(outputs)
        for call in reversed(self.network.calls):
            if any(result in needed and result not in given for result in call.results):
                needed.update(call.operands)
        return needed

    def _type(self, tensor: Tensor, inferred: Type | None) -> Type:
        dtype: DType
        shape: Shape | None
        if inferred and inferred[0] is not UNTYPED:
            dtype, shape = inferred
            return dtype, None if shape is None else dims.declared_shape(dims.with_wildcards(shape))
        dtype = DTYPES.get(tensor.dtype or "float32", UNTYPED)
        sizes = tensor.shape
        if dtype is UNTYPED or not isinstance(sizes, list | None) or not all(map(_is_size, sizes or ())):
            raise ConversionError(f"input {tensor.name!r} of {self.path} has no valid type. Save the model again")
        return FLOAT32 if dtype == self._half else dtype, None if sizes is None else dims.declared_shape(sizes)

    def _add_calls(self, graph: Graph, arrays: dict[Tensor, Array], outputs: Collection[Tensor]) -> None:
        needed = self._upstream(outputs, arrays)
        for call in self.network.calls:
            if any(result in needed and result not in arrays for result in call.results):
                layer, names = call.layer, [result.name for result in call.results]
                kind = KerasOp(
                    op=layer.class_name,
                    attrs=layer.settings,
                    result_count=len(names),
                    call=call,
                    widens_halves=self._half is not None,
                )
                op = graph.add_operator(kind, [arrays[tensor] for tensor in call.operands], names[0], names)
                for result, array in zip(call.results, op.outputs, strict=True):
                    arrays.setdefault(result, array)
        graph.outputs = [arrays[tensor] for tensor in outputs]

    def upstream_of_inputs(self, request: Request) -> Model | None:
        cuts = [name for name in (*request.inputs, *request.bindings) if self._find(name, "input").call]
        if not cuts:
            return None
        graph = Graph()
        arrays = {x: graph.add_input(*self._type(x, None), name) for name, x in self.network.inputs.items()}
        self._add_calls(graph, arrays, [self._find(name, "input") for name in cuts])
        return Model([Signature("", graph, list(self.network.inputs), cuts)])

    def cut_after(self, refused: Collection[str], request: Request) -> list[str]:
        calls = [call for call in self.network.calls if call.results[0].name in refused]
        before = self._upstream(tensor for call in calls for tensor in call.operands)
        if any(x.call and x.call.layer.weights and x.call not in calls for x in before):
            return []
        last = [x for call in calls for x in call.results if x not in before]
        if any(x in self.network.outputs.values() for x in last):
            return []
        return [f"{x.name}={','.join(map(str, x.shape)) if x.shape else 'SHAPE'}" for x in last]

    def fallback(self) -> Source:
        from toco_py.importers.keras.through_tensorflow import trace_keras

        return trace_keras(self.loaded_by_keras)

    @cached_property
    def loaded_by_keras(self) -> object:
        from toco_py.importers.keras.through_tensorflow import load_keras

        return load_keras(self.path)

    def is_whole(self, request: Request) -> bool:
        named = (self._find(name, "input") for name in (*request.inputs, *request.bindings))
        return not any(tensor.call for tensor in named) and {*request.outputs} <= {*self.network.outputs}

    def is_safe_to_run(self, request: Request) -> bool:
        """Also whether Keras can: it no longer loads some old files."""
        try:
            return self.is_whole(request) and self.loaded_by_keras is not None
        except ConversionError:
            return False

    def reference(self, request: Request) -> Reference:
        from toco_py.importers.keras.reference import KerasReference

        if not self.is_whole(request):
            raise ConversionError("Keras runs only the whole model. For a part of it, use --reference numpy")
        bound = {self._find(name, "input"): name for name in request.bindings}
        values = {x: bound_value(name, request.bindings[name], *self._type(x, None)) for x, name in bound.items()}
        return KerasReference(self.loaded_by_keras, self.network, values)


def _is_size(size: object) -> bool:
    return size is None or (isinstance(size, int) and size < 1 << 31)
