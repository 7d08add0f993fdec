"""Runs a source in TensorFlow, for `verify`."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from toco_py.importers.request import Request, bound_value
from toco_py.importers.source import Values
from toco_py.importers.tensorflow.scope import TABLE_FILLER_PREFIXES
from toco_py.importers.tensorflow.source import TensorFlowSource
from toco_py.importers.tensorflow.tracing import explaining, import_extra
from toco_py.model import Signature
from toco_py.process import process_wide
from toco_py.schema.dtypes import STRING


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
        self._folder = source.folder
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
                for name, value in source.live_values.items():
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
        fetches |= {name: tensor(name, output_keys) for name in self._model.signature(key).outputs}
        return self._session.run(fetches, {tensor(name, input_keys): value for name, value in inputs.items()})
