"""Runs a source in TensorFlow, for `verify`."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from toco_py.importers.request import Request, bound_value
from toco_py.importers.source import Values
from toco_py.importers.tensorflow.inner_interface import InnerInterface
from toco_py.importers.tensorflow.interface import Tensor
from toco_py.importers.tensorflow.resources import is_hub_module
from toco_py.importers.tensorflow.scope import TABLE_FILLER_PREFIXES, TABLE_OPS, VARIABLE_OPS
from toco_py.importers.tensorflow.source import TensorFlowSource
from toco_py.importers.tensorflow.tracing import explaining, import_extra
from toco_py.model import Signature
from toco_py.ops.source import Variable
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
        self._interfaces = {each.key: source.interface_for(each.key, request) for each in self._model.signatures}
        self._prefixes: dict[str, str] = {}  # of the nodes that were added to the session, by signature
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
                if is_hub_module(self._folder):
                    self._load_hub_module(session)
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
                self._assign(session, source.live_values)
                session.run([node.name for node in graph_def.node if node.op.startswith(TABLE_FILLER_PREFIXES)])
            for key, interface in self._interfaces.items():
                if isinstance(interface, InnerInterface):
                    self._add_inlined_nodes(session, key, interface)
        return session

    def _assign(self, session: Any, values: Values) -> None:
        v1 = self._tf.compat.v1
        for name, value in values.items():
            variable = session.graph.get_tensor_by_name(f"{name}:0")
            if variable.dtype == v1.resource:
                session.run(v1.raw_ops.AssignVariableOp(resource=variable, value=value))
            else:
                session.run(v1.assign(variable, value))

    def _restore(self, session: Any, names: Iterable[str]) -> None:
        """The variables among these nodes, where the graph's own ops do not restore them."""
        scope = self._source.scope
        nodes = [scope.nodes[name] for name in names if name in scope.nodes and scope.nodes[name].op in VARIABLE_OPS]
        resources = map(scope.library.find_resource, nodes)
        self._assign(session, {each.name: each.load() for each in resources if isinstance(each, Variable)})

    def _load_hub_module(self, session: Any) -> None:
        """It has no ops that restore its variables or find its assets."""
        source, scope = self._source, self._source.scope
        self._restore(session, scope.nodes)
        assets = {
            each.tensor_info.name: str(self._folder / "assets" / Path(each.filename).name) for each in source.assets
        }
        session.run([name for name, node in scope.nodes.items() if node.op.startswith(TABLE_FILLER_PREFIXES)], assets)

    def _add_inlined_nodes(self, session: Any, key: str, interface: InnerInterface) -> None:
        """A second copy of the signature, on the variables and tables of the first."""
        v1, inlined = self._tf.compat.v1, interface.inlined
        self._restore(session, inlined.order)  # `tf.saved_model.save` of a Keras 3 model restores only copies
        graph_def = v1.GraphDef.FromString(self._source.graph_def.SerializeToString())
        del graph_def.node[:]
        shared = {}
        for name in inlined.order:
            node = graph_def.node.add()
            node.ParseFromString(inlined.scope.nodes[name].SerializeToString())
            node.device = ""
            node.attr.pop("_class", None)
            if node.op in VARIABLE_OPS or node.op in TABLE_OPS:
                shared[f"{name}:0"] = session.graph.get_tensor_by_name(f"{name}:0")
        nodes = {node.name: node for node in graph_def.node}
        for earlier, later in pairwise(self._stateful_nodes(key)):
            nodes[later].input.append(f"^{earlier}")
        self._prefixes[key] = f"toco_py_{len(self._prefixes)}/"
        v1.import_graph_def(graph_def, shared, name=self._prefixes[key])

    def _stateful_nodes(self, key: str) -> list[str]:
        signature, (input_keys, output_keys) = self._model.signature(key), self._keys(key)
        inputs = [self._tensor(key, name, input_keys) for name in signature.inputs]
        outputs = [self._tensor(key, name, output_keys) for name in signature.outputs]
        return self._interfaces[key].stateful_nodes(outputs, inputs)

    def _tensor(self, key: str, name: str, keys: Mapping[str, Any]) -> Tensor:
        return self._interfaces[key].find(keys[name].name if name in keys else name, "tensor")

    def run(self, key: str, inputs: Values, watched: Collection[str] = ()) -> Values:
        input_keys, _ = self._keys(key)
        inputs = dict(inputs)
        interface = self._interfaces[key]
        for name, value in self._bindings.items():
            if name in input_keys or key in self._prefixes or name.partition(":")[0] in interface.scope.nodes:
                inputs[name] = bound_value(name, value, *interface.declared_type(self._tensor(key, name, input_keys)))
        way_out = "Give valid ones with --samples, and each --bind that the conversion had, or use --reference numpy"
        with explaining("TensorFlow cannot run the source on the inputs", way_out):
            results = self._run_session(key, inputs, watched) if self._session else self._call(key, inputs)
        return {name: np.asarray(x, STRING if isinstance(x, bytes) else None) for name, x in results.items()}

    def _call(self, key: str, inputs: Values) -> Any:
        with _without_graph_rewrites():
            results = self._loaded.signatures[key](**{name: self._tf.constant(x) for name, x in inputs.items()})
        return {name: value.numpy() for name, value in results.items()}

    def _run_session(self, key: str, inputs: Values, watched: Collection[str]) -> Any:
        graph, (input_keys, output_keys) = self._session.graph, self._keys(key)
        prefix = self._prefixes.get(key, "")

        def tensor(name: str, keys: Mapping[str, Any]) -> Any:
            return graph.get_tensor_by_name("{}{}:{}".format(prefix, *self._tensor(key, name, keys).port))

        nodes = self._source.scope.nodes
        # What a dead branch would have computed cannot be fetched.
        seen = () if self._source.scope.keeps_controls or prefix else watched
        fetches = {name: tensor(name, {}) for name in seen if name.partition(":")[0] in nodes}
        fetches |= {name: tensor(name, output_keys) for name in self._model.signature(key).outputs}
        feeds = {tensor(name, input_keys): value for name, value in inputs.items()}
        return self._session.run((fetches, [prefix + name for name in self._stateful_nodes(key)]), feeds)[0]
