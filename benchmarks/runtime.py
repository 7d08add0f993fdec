"""Examines and times converted files in LiteRT, in a process of its own, since a bad file can crash it.

python -m benchmarks.runtime examine|time RESULT.json FOLDER FILE.tflite...
"""

import json
import mmap
import sys
import time
from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter

from benchmarks import source
from benchmarks.arrays import Arrays, relative_error, samples_of
from benchmarks.results import FileFacts

LEAST_ROUNDS = 8
LEAST_TIMING_SECONDS = 2.0


class LoadedModel:
    """A file on one thread with the default delegate, XNNPACK."""

    def __init__(self, folder: Path, file: Path) -> None:
        self.interpreter = Interpreter(model_path=str(file), num_threads=1)
        description = source.read_source(folder)
        signature = self.interpreter._get_full_signature_list().get(source.SIGNATURE)
        if signature and all(set(signature[side]) == set(description[side]) for side in ("inputs", "outputs")):
            self._inputs, self._outputs = signature["inputs"], signature["outputs"]
        else:  # The peer writes no signature for a frozen graph, and has its own names for a Keras model.
            self._inputs = _by_position(list(description["inputs"]), self.interpreter.get_input_details())
            self._outputs = _by_position(description["outputs"], self.interpreter.get_output_details())
        self.interpreter.allocate_tensors()

    def invoke(self, sample: Arrays) -> float:
        """Run one sample and return the seconds it took."""
        for name, value in sample.items():
            self.interpreter.set_tensor(self._inputs[name], value)
        start = time.perf_counter()
        self.interpreter.invoke()
        return time.perf_counter() - start

    def error(self, sample: Arrays, expected: Arrays) -> float:
        self.invoke(sample)
        return max(relative_error(self.interpreter.get_tensor(self._outputs[key]), expected[key]) for key in expected)


def examine(folder: Path, file: Path) -> FileFacts:
    model = LoadedModel(folder, file)
    samples = zip(_load_samples(folder / source.INPUTS_FILE), _load_samples(folder / source.EXPECTED_FILE), strict=True)
    # No reset between the samples: a stateless model must not need one.
    error = max(model.error(sample, expected) for sample, expected in samples)
    partitions, undelegated = delegation(model.interpreter._get_ops_details())
    return FileFacts(file.stat().st_size, count_operators(file), partitions, undelegated, error)


def time_inference(folder: Path, files: list[Path]) -> list[float]:
    sample = _load_samples(folder / source.INPUTS_FILE)[0]
    return fastest_calls([partial(LoadedModel(folder, file).invoke, sample) for file in files])


def fastest_calls(calls: list[Callable[[], float]]) -> list[float]:
    """The fewest seconds that each reports. They take turns, so that a busy spell on the machine hits all alike."""
    rounds: list[list[float]] = []
    deadline = time.perf_counter() + LEAST_TIMING_SECONDS
    while len(rounds) < LEAST_ROUNDS or time.perf_counter() < deadline:
        # Two calls a turn: the first refills the processor's caches after the other model's turn.
        rounds.append([min(call(), call()) for call in calls])
    return [min(seconds) for seconds in zip(*rounds, strict=True)]


def _by_position(names: list[str], details: list[dict[str, Any]]) -> dict[str, int]:
    return {name: detail["index"] for name, detail in zip(names, details, strict=True)}


def _load_samples(file: Path) -> list[Arrays]:
    return samples_of(dict(np.load(file)))


def count_operators(file: Path) -> int:
    with file.open("rb") as opened, mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_READ) as content:
        model = schema.Model.GetRootAs(content)
        return sum(model.Subgraphs(index).OperatorsLength() for index in range(model.SubgraphsLength()))


def delegation(nodes: list[dict[str, Any]]) -> tuple[int, int]:
    """The number of delegate partitions and of ops outside them.

    LiteRT lists the replaced ops too. They are those that lie between a partition's inputs and its outputs.
    """
    partitions = [node for node in nodes if node["op_name"] == "DELEGATE"]
    ops = [node for node in nodes if node["op_name"] != "DELEGATE"]
    producers = {tensor: op for op in ops for tensor in op["outputs"]}
    replaced = set()
    for partition in partitions:
        boundary, pending = set(partition["inputs"]), list(partition["outputs"])
        while pending:
            tensor = pending.pop()
            if tensor not in boundary and (op := producers.get(tensor)) and op["index"] not in replaced:
                replaced.add(op["index"])
                pending.extend(op["inputs"])
    return len(partitions), len(ops) - len(replaced)


def main(action: str, *paths: str) -> None:
    result_file, folder, *files = map(Path, paths)
    result = asdict(examine(folder, files[0])) if action == "examine" else time_inference(folder, files)
    result_file.write_text(json.dumps(result))


if __name__ == "__main__":
    main(*sys.argv[1:])
