"""What a converted file is compared with: its source, run by TensorFlow, by NumPy or by LiteRT."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Protocol

import numpy as np

from toco_py import runtime
from toco_py.deploy.evaluation import Evaluator
from toco_py.deploy.shipped import ShippedFile, read_tflite
from toco_py.errors import ConversionError
from toco_py.importers.request import Request, Source, bound_value
from toco_py.importers.tensorflow.scope import TABLE_FILLER_PREFIXES
from toco_py.importers.tensorflow.source import TensorFlowSource
from toco_py.importers.tflite.source import TfliteSource
from toco_py.importers.tracing import SessionSource, TracedSource, explaining, import_extra
from toco_py.model import Graph, Model, Signature
from toco_py.model.quantized import real_values, stored_values
from toco_py.process import process_wide
from toco_py.schema.dtypes import STRING
from toco_py.transforms.options import Observer, Options
from toco_py.transforms.pipeline import resolve

Values = dict[str, np.ndarray]


class Reference(Protocol):
    name: str

    def run(self, key: str, inputs: Values, watched: Collection[str] = ()) -> Values:
        """The outputs of a signature of the request, and those watched tensors that it can see. State carries over."""


def _signature(model: Model, key: str) -> Signature:
    return next(each for each in model.signatures if each.key == key)


class NumPyReference:
    """The source as it is lowered, before any simplification, fusion or quantization."""

    name = "the source graph evaluated in NumPy"

    def __init__(self, source: Source, request: Request) -> None:
        self._model = resolve(source, request, Options(), Observer())
        self._evaluator = Evaluator()

    def run(self, key: str, inputs: Values, watched: Collection[str] = ()) -> Values:
        _, graph, input_names, output_names = _signature(self._model, key)
        values = self._evaluator.trace(graph, [inputs[name] for name in input_names])
        seen = {x.name: value for x, value in values.items() if x.name in watched}
        return seen | {name: values[x] for name, x in zip(output_names, graph.outputs, strict=True)}


class LiteRTReference:
    name = "the source file in LiteRT"

    def __init__(self, source: TfliteSource, request: Request) -> None:
        self._part, self._whole = source.read(request, {}), read_tflite(source.path)
        self._file = ShippedFile(source.path, self._whole)
        self._runners: dict[Graph, runtime.Runner] = {}

    def run(self, key: str, inputs: Values, watched: Collection[str] = ()) -> Values:
        part, whole = _signature(self._part, key), _signature(self._whole, key)
        if not watched and {*part.inputs} == {*whole.inputs} and {*part.outputs} <= {*whole.outputs}:
            return dict(zip(whole.outputs, self._file.run(whole, [inputs[name] for name in whole.inputs]), strict=True))
        if part.graph not in self._runners:
            self._runners[part.graph] = watching(part.graph, watched)
        return run_watching(self._runners[part.graph], part, [inputs[name] for name in part.inputs])


def watching(graph: Graph, names: Collection[str]) -> runtime.Runner:
    return runtime.Runner(graph, [x for x in runtime.computed_arrays(graph) if x.name in names])


def run_watching(runner: runtime.Runner, signature: Signature, inputs: Sequence[np.ndarray]) -> Values:
    """The real values of the watched tensors and of the outputs, by name."""
    graph = signature.graph
    stored = runner.run([stored_values(x, value) for x, value in zip(graph.inputs, inputs, strict=True)])
    named = {x.name: x for x in stored if x.producer} | dict(zip(signature.outputs, graph.outputs, strict=True))
    return {name: real_values(x, stored[x]) for name, x in named.items()}


@process_wide
@contextmanager
def _without_graph_rewrites() -> Iterator[None]:
    optimizer, switch = import_extra("tensorflow", "--reference tensorflow").config.optimizer, "disable_meta_optimizer"
    before = optimizer.get_experimental_options().get(switch, False)
    optimizer.set_experimental_options({switch: True})
    try:
        yield
    finally:
        optimizer.set_experimental_options({switch: before})


class TensorFlowReference:
    """Calls a SavedModel's signatures where they are all that is needed. Anything else runs in a session.

    Graph rewrites are off, because some change results: TensorFlow's kernels are the reference, not its optimizer.
    """

    def __init__(self, source: TensorFlowSource, request: Request) -> None:
        self._tf = import_extra("tensorflow", "--reference tensorflow")
        self.name = f"TensorFlow {self._tf.__version__}"
        self._source, self._bindings, self._model = source, request.bindings, source.read(request, {})
        self._folder = source.folder if isinstance(source, TracedSource) else source.path.parent
        self._tags = list(source.meta.meta_info_def.tags)
        self._loaded: Any = None
        self._session: Any = None
        with explaining(f"TensorFlow cannot load {source.path}", "Use --reference numpy"):
            if source.meta.object_graph_def.nodes and all(map(self._is_whole, self._model.signatures)):
                self._loaded = self._tf.saved_model.load(str(self._folder), self._tags)
            else:
                self._session = self._start_session()

    def _keys(self, key: str) -> tuple[Mapping[str, Any], Mapping[str, Any]]:
        declared = self._source.meta.signature_def
        return (declared[key].inputs, declared[key].outputs) if key in declared else ({}, {})

    def _is_whole(self, signature: Signature) -> bool:
        inputs, outputs = self._keys(signature.key)
        has_all_inputs = {*signature.inputs} <= {*inputs} <= {*signature.inputs, *self._bindings}
        return has_all_inputs and {*signature.outputs} <= {*outputs}

    def _start_session(self) -> Any:
        v1, source = self._tf.compat.v1, self._source
        config = v1.ConfigProto()
        config.graph_options.rewrite_options.disable_meta_optimizer = True
        session = v1.Session(graph=v1.Graph(), config=config)
        with session.graph.as_default():
            if source.checkpoint == self._folder / "variables" / "variables":
                v1.saved_model.load(session, self._tags, str(self._folder), clear_devices=True)
            elif source.checkpoint:
                meta = v1.MetaGraphDef.FromString(source.meta.SerializeToString())
                if saver := v1.train.import_meta_graph(meta, clear_devices=True):
                    saver.restore(session, str(source.checkpoint))
                session.run(v1.tables_initializer())
            else:
                graph_def = v1.GraphDef.FromString(source.graph_def.SerializeToString())
                for node in graph_def.node:
                    node.device = ""
                v1.import_graph_def(graph_def, name="")
                for name, value in source.values.items() if isinstance(source, SessionSource) else ():
                    variable = session.graph.get_tensor_by_name(f"{name}:0")
                    if variable.dtype == v1.resource:
                        session.run(v1.raw_ops.AssignVariableOp(resource=variable, value=value))
                    else:
                        session.run(v1.assign(variable, value))
                session.run([node.name for node in graph_def.node if node.op.startswith(TABLE_FILLER_PREFIXES)])
        return session

    def _tensor(self, name: str, keys: Mapping[str, Any]) -> Any:
        return self._source.interface.find(keys[name].name if name in keys else name, "tensor")

    def run(self, key: str, inputs: Values, watched: Collection[str] = ()) -> Values:
        input_keys, _ = self._keys(key)
        inputs = dict(inputs)
        for name, value in self._bindings.items():
            if name in input_keys or name.partition(":")[0] in self._source.scope.nodes:
                inputs[name] = bound_value(
                    name, value, *self._source.interface.declared_type(self._tensor(name, input_keys))
                )
        way_out = "Give valid ones with --samples, and each --bind that the conversion had"
        with explaining("TensorFlow cannot run the source on the inputs", way_out):
            results = self._run_session(key, inputs, watched) if self._session else self._call(key, inputs)
        return {name: np.asarray(x, STRING if isinstance(x, bytes) else None) for name, x in results.items()}

    def _call(self, key: str, inputs: Values) -> Any:
        with _without_graph_rewrites():
            results = self._loaded.signatures[key](**{name: self._tf.constant(x) for name, x in inputs.items()})
        return {name: value.numpy() for name, value in results.items()}

    def _run_session(self, key: str, inputs: Values, watched: Collection[str]) -> Any:
        graph, (input_keys, output_keys) = self._session.graph, self._keys(key)

        def tensor(name: str, keys: Mapping[str, Any]) -> Any:
            return graph.get_tensor_by_name("{}:{}".format(*self._tensor(name, keys).port))

        nodes = self._source.scope.nodes
        # What a dead branch would have computed cannot be fetched.
        seen = () if self._source.scope.keeps_controls else watched
        fetches = {name: tensor(name, {}) for name in seen if name.partition(":")[0] in nodes}
        fetches |= {name: tensor(name, output_keys) for name in _signature(self._model, key).outputs}
        return self._session.run(fetches, {tensor(name, input_keys): value for name, value in inputs.items()})


def open_reference(source: Source, request: Request, choice: str) -> Reference:
    """`choice` is tensorflow or numpy. A .tflite source runs in LiteRT either way."""
    if choice not in ("tensorflow", "numpy"):
        raise ConversionError(f"{choice!r} is not a reference. Choose tensorflow or numpy")
    if isinstance(source, TfliteSource):
        return LiteRTReference(source, request)
    if choice == "tensorflow" and isinstance(source, TensorFlowSource):
        return TensorFlowReference(source, request)
    return NumPyReference(source, request)
