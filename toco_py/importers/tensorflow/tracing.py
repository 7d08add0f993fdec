"""Live TensorFlow objects as sources. TensorFlow only traces them and saves the graph; it converts nothing."""

import importlib
import logging
import os
import re
import shutil
import sys
import tempfile
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from toco_py.errors import ConversionError
from toco_py.importers.request import Request
from toco_py.importers.source import DEFAULT_SIGNATURE, SourceFacts
from toco_py.importers.tensorflow.scope import VARIABLE_OPS, port
from toco_py.importers.tensorflow.source import TensorFlowSource
from toco_py.model import Array, Model, Type
from toco_py.ops.source import Variable
from toco_py.process import process_wide
from toco_py.schema.protos import message
from toco_py.silence import without_native_logs

_MOST_CHARACTERS = 300  # of a message that TensorFlow or Keras wrote


def import_extra(module: str, purpose: str) -> Any:
    """Imports a module of the `tensorflow` extra, without the lines that TensorFlow logs as it starts."""
    if sys.modules.get(module):
        return importlib.import_module(module)  # it waits for another thread that is still importing
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    try:
        with without_native_logs(), _keras_on_tensorflow():
            imported = importlib.import_module(module)
        logging.getLogger("tensorflow").setLevel(logging.ERROR)
        return imported
    except ImportError:
        raise ConversionError(f"{purpose} needs TensorFlow. Run: pip install tensorflow") from None
    except Exception as error:  # such as beside a NumPy that is too new for it
        raise ConversionError(
            f"{purpose} needs {module}, which fails as it is imported ({error!r:.150})."
            " Install versions that go together with `pip install '.[tensorflow]'` in toco_py's folder"
        ) from error


@process_wide
@contextmanager
def _keras_on_tensorflow() -> Iterator[None]:
    """Keras chooses its backend as it is imported, which TensorFlow may do too."""
    chosen, os.environ["KERAS_BACKEND"] = os.environ.get("KERAS_BACKEND"), "tensorflow"
    try:
        yield
    finally:
        os.environ["KERAS_BACKEND"] = chosen or "tensorflow"


@contextmanager
def explaining(problem: str, way_out: str) -> Iterator[None]:
    """Turns whatever TensorFlow or Keras raises into a short refusal."""
    try:
        yield
    except (ConversionError, MemoryError):
        raise
    except Exception as error:
        raise ConversionError(f"{problem}: {_cause(error)}.\n{way_out}") from error


def _cause(error: Exception) -> str:
    """The message without the stack traces and listings that TensorFlow and Keras put around it."""
    text = str(error)
    if "Detected at node" in text:
        text = text.rpartition("[[{{node")[0].strip().rpartition("\n")[2]
    text = re.sub(r"in user code:\n.*?\n *\n *\w+: ", "", text, flags=re.DOTALL)
    text = re.sub(r"\x1b\[\d+m", "", re.split(r"\n *(?:Call a|A)rguments received", text)[0])
    return " ".join(text.split())[:_MOST_CHARACTERS].rstrip(".") or type(error).__name__


class Endpoint(NamedTuple):
    """What becomes a signature."""

    call: Callable[..., Any]
    arguments: Any  # (args, kwargs), with a TensorSpec for each input
    input_names: Sequence[str]  # of those specs, flattened
    output_names: Sequence[str] = ()


class TracedSource(TensorFlowSource):
    """A SavedModel in a temporary folder, whose inputs and outputs keep the order that they have in Python."""

    def __init__(self, endpoints: Mapping[str, Endpoint], owner: Any = None) -> None:
        """`owner` holds the lookup tables that the endpoints use."""
        tf = import_extra("tensorflow", "tracing a model")
        folder = Path(tempfile.mkdtemp(prefix="toco_py_"))
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        self._orders: dict[str, tuple[list[str], list[str]]] = {}
        with explaining("TensorFlow cannot trace the model", "Check that it runs inside tf.function"):
            functions = {key: self._trace(tf, key, endpoint) for key, endpoint in endpoints.items()}
        holder = tf.Module()  # saving the owner itself would trace each of its layers again
        holder.weights = [variable for function in functions.values() for variable in function.variables]
        if isinstance(owner, tf.__internal__.tracking.Trackable):
            kept = (tf.saved_model.experimental.TrackableResource, tf.saved_model.Asset)
            holder.tables = [each for each in tf.train.TrackableView(owner).descendants() if isinstance(each, kept)]
        with explaining("TensorFlow cannot save the traced model", "Pass the object that owns its tables"):
            options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
            tf.saved_model.save(holder, str(folder), functions, options)
        path = folder / "saved_model.pb"
        (meta,) = message("SavedModel").FromString(path.read_bytes()).meta_graphs
        super().__init__(path, meta.graph_def, meta, folder / "variables" / "variables")
        self.path = Path("the model")

    def _trace(self, tf: Any, key: str, endpoint: Endpoint) -> Any:
        leaves = tf.nest.flatten(endpoint.arguments)
        positions = [index for index, leaf in enumerate(leaves) if isinstance(leaf, tf.TypeSpec)]
        if not all(isinstance(leaves[index], tf.TensorSpec) for index in positions):
            raise ConversionError("the model has a sparse or ragged input. Wrap it in a function of dense tensors")
        names = _distinct(endpoint.input_names)

        def call(*inputs: Any) -> dict[str, Any]:
            given = dict(zip(positions, inputs, strict=True))
            args, kwargs = tf.nest.pack_sequence_as(
                endpoint.arguments, [given.get(*each) for each in enumerate(leaves)]
            )
            result = endpoint.call(*args, **kwargs)
            outputs = [each for each in tf.nest.flatten(result) if each is not None]
            if not isinstance(result, Mapping) or not all(map(tf.is_tensor, result.values())):
                numbered = [f"output_{index}" for index in range(len(outputs))]
                keys = _distinct(endpoint.output_names) if len(endpoint.output_names) == len(outputs) else numbered
                result = dict(zip(keys, outputs, strict=True))
            self._orders[key] = names, list(result)
            return dict(result)

        specs = [tf.TensorSpec.from_spec(leaves[index], name) for index, name in zip(positions, names, strict=True)]
        return tf.function(call, input_signature=specs).get_concrete_function()

    def describe(self) -> SourceFacts:
        return super().describe()._replace(format="Keras")

    def read(self, request: Request, inferred: Mapping[str, Type]) -> Model:
        model = super().read(request, inferred)
        for key, graph, inputs, outputs in model.signatures:
            if not request.inputs:
                graph.inputs = _reorder(inputs, graph.inputs, self._orders[key][0])
            if not request.outputs:
                graph.outputs = _reorder(outputs, graph.outputs, self._orders[key][1])
        return model


def _distinct(names: Sequence[str]) -> list[str]:
    return [f"{name}_{index}" if name in names[:index] else name for index, name in enumerate(names)]


def _reorder(names: list[str], arrays: list[Array], order: list[str]) -> list[Array]:
    """Sorts `names` in place, and returns their arrays in the same order."""
    by_name = dict(zip(names, arrays, strict=True))
    names.sort(key=order.index)
    return [by_name[name] for name in names]


def trace_functions(functions: Sequence[Any], owner: Any = None) -> TracedSource:
    """One function becomes the default signature; several become signatures named after them."""
    tf = import_extra("tensorflow", "converting a concrete function")
    if not functions or not all(isinstance(each, tf.types.experimental.ConcreteFunction) for each in functions):
        raise ConversionError("give a list of concrete functions. A tf.function makes one with get_concrete_function()")
    keys = [DEFAULT_SIGNATURE] if len(functions) == 1 else _distinct([each.graph.name for each in functions])
    endpoints = {}
    for key, function in zip(keys, functions, strict=True):
        inputs = function.inputs[: len(function.inputs) - len(function.captured_inputs)]
        arguments: Any = function.structured_input_signature or (tuple(map(tf.TensorSpec.from_tensor, inputs)), {})
        specs = [leaf for leaf in tf.nest.flatten(arguments) if isinstance(leaf, tf.TypeSpec)]
        names = [getattr(spec, "name", None) or x.op.name for spec, x in zip(specs, inputs, strict=False)]
        endpoints[key] = Endpoint(function, arguments, names)
    return TracedSource(endpoints, owner)


class SessionSource(TensorFlowSource):
    """A session's graph, with the values that the variables behind `outputs` have now.

    TensorFlow's own freezing is not used, since it drops the assignments of a model with state.
    """

    def __init__(self, session: Any, outputs: Sequence[str]) -> None:
        graph_def = session.graph.as_graph_def(add_shapes=True).SerializeToString()
        super().__init__(Path("the session"), message("GraphDef").FromString(graph_def))
        nodes = self.scope.nodes
        readers = {node.input[0]: name for name, node in reversed(nodes.items()) if node.op == "ReadVariableOp"}
        needed = [node.name for node in self.scope.upstream(*(port(name)[0] for name in outputs))]
        tensors = {name: f"{readers.get(name, name)}:0" for name in needed if nodes[name].op in VARIABLE_OPS}
        with explaining("TensorFlow cannot read the session's variables", "Initialise or restore them first"):
            self.live_values = {name: np.asarray(value) for name, value in session.run(tensors).items()}
        for name, value in self.live_values.items():
            variable = self.scope.library.find_resource(nodes[name])
            assert isinstance(variable, Variable)
            variable.load = partial(np.asarray, value, variable.dtype)
