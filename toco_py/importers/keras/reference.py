"""Runs a Keras file in Keras, for `verify`."""

from __future__ import annotations

import sys
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from toco_py.importers.keras.layers import flatten, map_leaves
from toco_py.importers.keras.network import Network
from toco_py.importers.keras.tensors import Tensor
from toco_py.importers.source import Values
from toco_py.importers.tensorflow.tracing import explaining


class KerasReference:
    def __init__(self, model: Any, network: Network, bound: Mapping[Tensor, np.ndarray]) -> None:
        self._model, self._network, self._bound = model, network, bound
        self._keras = sys.modules[type(model).__module__.partition(".")[0]]
        self.name = f"Keras {self._keras.__version__}"
        for layer in model._flatten_layers():  # the model may have run for an earlier reference
            if getattr(layer, "stateful", False) and hasattr(layer, "cell"):
                layer.reset_states()

    def run(self, key: str, inputs: Values, watched: Collection[str] = ()) -> Values:
        network = self._network
        given = {network.inputs.get(name) or network.tensors[name]: x for name, x in inputs.items()} | dict(self._bound)
        with explaining("Keras cannot run the source on the inputs", "Give valid ones with --samples"):
            arguments = map_leaves(lambda tensor: self._to_tensor(given[tensor]), network.input_structure)
            results = _as_lists(self._model(arguments, training=False))
        is_keyed = isinstance(results, dict) and results.keys() == network.outputs.keys()
        named = results if is_keyed else dict(zip(network.outputs, flatten(results), strict=True))
        return {name: self._to_numpy(y) for name, y in named.items()}

    def _to_tensor(self, x: np.ndarray) -> Any:
        has_own_ops = hasattr(self._keras, "ops")
        return (self._keras.ops if has_own_ops else sys.modules["tensorflow"]).convert_to_tensor(x)

    def _to_numpy(self, y: Any) -> np.ndarray:
        value = np.asarray(self._keras.ops.convert_to_numpy(y) if hasattr(self._keras, "ops") else y)
        return value.astype(np.float32) if "float16" in value.dtype.name else value


def _as_lists(results: Any) -> Any:
    if isinstance(results, Mapping):
        return {key: _as_lists(each) for key, each in results.items()}
    return [_as_lists(each) for each in results] if isinstance(results, list | tuple) else results
