"""Examines and times converted files in LiteRT, in a process of its own, since a bad file can crash it.

python -m benchmarks.pytorch.runtime examine|time RESULT.json FOLDER FILE.tflite...
"""

import json
import sys
import time
from dataclasses import asdict
from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter

from benchmarks.arrays import Array, Arrays, relative_error
from benchmarks.pytorch.registry import CALL_COUNT, SAMPLES_FILE
from benchmarks.results import PEER, FileFacts
from benchmarks.runtime import count_operators, delegation, fastest_calls


def _arrays(folder: Path, call: int, side: str) -> Arrays:
    prefix = f"{call}/{side}/"
    with np.load(folder / SAMPLES_FILE) as samples:
        return {key.removeprefix(prefix): samples[key] for key in samples if key.startswith(prefix)}


class LoadedModel:
    """A file on one thread with the default delegate. onnx2tf's may have any input or output channels-last."""

    def __init__(self, file: Path) -> None:
        self.interpreter = Interpreter(model_path=str(file), num_threads=1)
        self._may_move_channels = file.stem == PEER
        (signature,) = self.interpreter._get_full_signature_list().values()
        self._inputs, self._outputs = signature["inputs"], signature["outputs"]
        self._declared = {each["index"]: each for each in self.interpreter.get_input_details()}

    def feed(self, inputs: Arrays) -> None:
        values = {self._inputs[name]: self._fitted(self._inputs[name], value) for name, value in inputs.items()}
        for index, value in values.items():
            self.interpreter.resize_tensor_input(index, value.shape)
        self.interpreter.allocate_tensors()
        for index, value in values.items():
            self.interpreter.set_tensor(index, value)
        self._values = values

    def _layouts(self, value: Array, source: int, destination: int) -> list[Array]:
        can_move = self._may_move_channels and value.ndim > 2
        return [np.moveaxis(value, source, destination), value] if can_move else [value]

    def _fitted(self, index: int, value: Array) -> Array:
        declared = self._declared[index]
        for candidate in self._layouts(value, 1, -1):
            if all(
                size in (-1, given) for size, given in zip(declared["shape_signature"], candidate.shape, strict=True)
            ):
                return np.ascontiguousarray(candidate, declared["dtype"])
        raise ValueError(f"an input of shape {declared['shape_signature']} cannot take {value.shape}")

    def invoke(self) -> float:
        for index, value in self._values.items():  # A call may overwrite its inputs.
            self.interpreter.set_tensor(index, value)
        start = time.perf_counter()
        self.interpreter.invoke()
        return time.perf_counter() - start

    def error(self, name: str, expected: Array) -> float:
        actual = self.interpreter.get_tensor(self._outputs[name])
        return min(relative_error(candidate, expected) for candidate in self._layouts(actual, -1, 1))


def examine(folder: Path, file: Path) -> FileFacts:
    model, errors = LoadedModel(file), []
    for call in range(CALL_COUNT):
        model.feed(_arrays(folder, call, "in"))
        model.invoke()
        errors += [model.error(name, expected) for name, expected in _arrays(folder, call, "out").items()]
    partitions, undelegated = delegation(model.interpreter._get_ops_details())
    return FileFacts(file.stat().st_size, count_operators(file), partitions, undelegated, max(errors))


def time_inference(folder: Path, files: list[Path]) -> list[float]:
    models = list(map(LoadedModel, files))
    for model in models:
        model.feed(_arrays(folder, 0, "in"))
    return fastest_calls([model.invoke for model in models])


def main(action: str, *paths: str) -> None:
    result_file, folder, *files = map(Path, paths)
    result = asdict(examine(folder, files[0])) if action == "examine" else time_inference(folder, files)
    result_file.write_text(json.dumps(result))


if __name__ == "__main__":
    main(*sys.argv[1:])
