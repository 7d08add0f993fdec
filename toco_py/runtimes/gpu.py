"""Runs a file on LiteRT's GPU accelerator. What that leaves runs on the CPU."""

from __future__ import annotations

import io
import re
from collections.abc import Mapping, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from toco_py import ops
from toco_py.errors import ConversionError
from toco_py.exporters.tflite import write_model
from toco_py.model import Graph, Model, Signature
from toco_py.runtimes.worker import Worker
from toco_py.schema.dtypes import FLOAT32

_SERVER = "toco_py.runtimes.gpu_worker"
_LONGEST_COMPLAINT = 300
_REFUSALS = re.compile(r"not supported by GPU delegate:\n(.*?)\n(\d+|No) operations will run", re.DOTALL)
_CAUSE = re.compile(r"(Attempting to use a delegate|Check failed|Failed to create|Unsupported|Variable tensors).*")
_TENSOR_NAME = re.compile(r' "[^"]*"|(?<=\.) \S+$')


class GpuError(ConversionError):
    """The accelerator refused a file or its inputs, or aborted."""

    def __init__(self, log: str, has_aborted: bool) -> None:
        lines = [line for line in log.splitlines() if not line.startswith("INFO")]
        causes = [found[0] for line in lines if (found := _CAUSE.search(line))]
        said = " ".join(" ".join(causes[:1] or lines[-1:]).split())[:_LONGEST_COMPLAINT].rstrip(".")
        self.reason = f"it aborted ({said})" if has_aborted else said
        super().__init__(f"the GPU accelerator cannot run the model: {self.reason}. Convert it with --target gpu")


class Delegation(NamedTuple):
    """How the accelerator divided the first subgraph."""

    operators: int
    delegated: int
    refusals: list[str]  # in its own words


@cache
def has_driver() -> bool:
    """Whether LiteRT is installed, and loads a small model for the GPU alone."""
    graph, file = Graph(), io.BytesIO()
    graph.outputs = [graph.add(ops.Abs(), graph.add_input(FLOAT32, (1, 4)))]
    write_model(Model([Signature("", graph, [], [])]), file)
    try:
        Worker(_SERVER, GpuError).call("load", file.getvalue(), False, False)
    except GpuError:
        return False
    return True


class GpuSession:
    """Takes and gives values as they are stored. It computes in float16, as it does on a phone, unless told not to."""

    def __init__(self, contents: bytes, threads: int = 1, in_float32: bool = False) -> None:
        self._worker = Worker(_SERVER, GpuError)
        operators = self._worker.call("load", contents, in_float32, True)
        self.delegation = _read_delegation(self._worker.log(), operators)

    def run(self, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Runs the first subgraph, which needs no signature."""
        return list(self._worker.call("run", list(inputs)))

    def run_signature(self, key: str, inputs: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        return dict(self._worker.call("run_signature", key, dict(inputs)))


def _read_delegation(log: str, operators: int) -> Delegation:
    """The accelerator says nothing if it takes every operator."""
    found = _REFUSALS.search(log)
    if not found:
        return Delegation(operators, operators, [])
    refusals = dict.fromkeys(_TENSOR_NAME.sub("", line).strip() for line in found[1].splitlines() if line)
    return Delegation(operators, 0 if found[2] == "No" else int(found[2]), list(refusals))
