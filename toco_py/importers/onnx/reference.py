"""Runs a source in onnxruntime, for `verify`."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

import numpy as np

from toco_py.errors import ConversionError
from toco_py.importers.onnx.source import OnnxSource
from toco_py.importers.request import Request, bound_value
from toco_py.importers.source import Values
from toco_py.model import weights
from toco_py.schema.dtypes import STRING
from toco_py.schema.onnx_protos import TO_ONNX, ModelProto

_ONLY_FATAL_LOGS = 4
_MOST_CHARACTERS = 300  # of a message that onnxruntime wrote


class OnnxRuntimeReference:
    """Graph rewrites are off, because some change results: the kernels are the reference, not the optimizer."""

    def __init__(self, source: OnnxSource, request: Request) -> None:
        try:
            import onnxruntime
        except ImportError:
            raise ConversionError("--reference onnxruntime needs that package. Run: pip install onnxruntime") from None
        self._runtime = onnxruntime
        self.name = f"onnxruntime {onnxruntime.__version__}"
        self._source = source
        self._outputs = source.interface.outputs(request)
        self._bound = {
            name: bound_value(name, value, *source.interface.declared_type(name))
            for name, value in request.bindings.items()
        }
        self._sessions: dict[tuple[str, ...], Any] = {}  # by what they give

    def run(self, key: str, inputs: Values, watched: Collection[str] = ()) -> Values:
        scope, feeds = self._source.scope, inputs | self._bound
        computed = [name for name in scope.upstream(self._outputs, feeds) if name in scope.producers]
        names = tuple(dict.fromkeys([*self._outputs, *(name for name in computed if name in watched)]))
        try:
            if names not in self._sessions:
                self._sessions[names] = self._open_session(feeds, names)
            results = self._sessions[names].run(None, {name: _with_text(x) for name, x in feeds.items()})
        except Exception as error:  # its errors share no other class
            raise ConversionError(
                f"onnxruntime cannot run the source on the inputs: {' '.join(str(error).split()):.{_MOST_CHARACTERS}}."
                " Give valid ones with --samples, and each --bind that the conversion had, or use --reference numpy"
            ) from None
        return {name: _with_bytes(x) for name, x in zip(names, results, strict=True) if isinstance(x, np.ndarray)}

    def _open_session(self, feeds: Values, outputs: tuple[str, ...]) -> Any:
        """Of the part between these tensors. No size is declared, as the user may have changed some."""
        scope, path = self._source.scope, self._source.path
        model = ModelProto.FromString(weights.map_file(path).tobytes())
        graph, needed = model.graph, set(scope.upstream(outputs, feeds)).difference(feeds)
        nodes = [node for node in graph.node if needed.intersection(node.output)]
        for field in ("node", "input", "output", "value_info"):
            graph.ClearField(field)
        for node in nodes:
            graph.node.add().CopyFrom(node)
            graph.node[-1].output[:] = [f"{name}#cut" if name in feeds else name for name in node.output]
        for index in reversed(range(len(graph.initializer))):
            if graph.initializer[index].name not in needed:
                del graph.initializer[index]
        model.ir_version = max(model.ir_version, 4)  # before that, weights had to be inputs too
        for name, value in feeds.items():
            graph.input.add(name=name).type.tensor_type.elem_type = TO_ONNX[value.dtype]
        for name in outputs:
            graph.output.add(name=name)
        options = self._runtime.SessionOptions()
        options.graph_optimization_level = self._runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.log_severity_level = _ONLY_FATAL_LOGS
        options.add_session_config_entry("session.model_external_initializers_file_folder_path", str(path.parent))
        return self._runtime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])


def _with_text(x: np.ndarray) -> np.ndarray:
    return np.vectorize(bytes.decode, [STRING])(x) if x.dtype == STRING else np.asarray(x, order="C")


def _with_bytes(x: np.ndarray) -> np.ndarray:
    return np.vectorize(str.encode, [STRING])(x) if x.dtype == STRING else x
