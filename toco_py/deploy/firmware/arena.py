"""The size of the arena that a .tflite file needs on TFLite Micro."""

import importlib.util
import math
import re
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np

from toco_py import ops
from toco_py.errors import ConversionError
from toco_py.exporters.tflite import tensors_of
from toco_py.importers.tflite.file import TfliteFile
from toco_py.model import Model, costs
from toco_py.transforms.targets.micro.kernels import CUSTOM_KERNELS
from toco_py.transforms.targets.micro.overheads import bookkeeping_bytes, scratch_bytes
from toco_py.transforms.targets.micro.plan import METADATA_NAME, unplanned_bytes
from toco_py.transforms.targets.micro.sharing import aligned

_INTERPRETER_BYTES = 2048
_PLANNING_BYTES = 96  # for each tensor, where the activations will later be


class Arena(NamedTuple):
    size: int
    activations: int  # with the kernels' scratch buffers; the rest is bookkeeping
    is_measured: bool


def arena_of(path: Path, model: Model) -> Arena:
    """Measured where tflite-micro is installed and has the model's kernels, and otherwise estimated."""
    guess = estimate(path, model)
    customs = {op.kind.custom_code for graph in model.graphs for op in graph if isinstance(op.kind, ops.Custom)}
    if customs - CUSTOM_KERNELS.keys() or importlib.util.find_spec("tflite_micro") is None:
        return guess
    return measure(path, enough=2 * guess.size + (1 << 22))


def measure(path: Path, enough: int) -> Arena:
    command = [sys.executable, str(Path(__file__).with_name("arena_probe.py")), str(path), str(enough)]
    child = subprocess.run(command, capture_output=True, check=False)
    if child.returncode:
        complaint = re.split(r"Traceback|\n\n", child.stderr.decode(errors="replace"))[0]
        reason = " ".join(complaint.split())[:300].rstrip(".") or "it stopped without a message"
        raise ConversionError(f"TFLite Micro cannot load {path}: {reason}. Convert it with --target micro first")
    size, activations = map(int, child.stdout.split())
    return Arena(size, activations, True)


def estimate(path: Path, model: Model) -> Arena:
    """Errs on the large side, except that it cannot know what custom ops ask for."""
    arrays = [x for graph in model.graphs for x in tensors_of(graph)]
    operators = [op for graph in model.graphs for op in graph]
    if METADATA_NAME in model.stale_metadata:
        scratch = max((sum(map(aligned, scratch_bytes(op))) for op in operators), default=0)
        activations = _planned_bytes(path, model.stale_metadata[METADATA_NAME]) + scratch
    else:  # the runtime's planner can leave wider gaps than ours
        activations = aligned(unplanned_bytes(model.graphs[0]) * 4 // 3)
    states = [x for x in arrays if x.is_variable]
    states += [op.inputs[1] for op in operators if isinstance(op.kind, ops.AssignVariable)]
    lasting = _INTERPRETER_BYTES + bookkeeping_bytes(operators)
    lasting += sum(aligned(costs.array_bytes(x)) for x in states)
    return Arena(aligned(lasting + max(activations, _PLANNING_BYTES * len(arrays))), activations, False)


def _planned_bytes(path: Path, plan: bytes) -> int:
    file = TfliteFile(path)
    tensors = [tensor for subgraph in file.tensors for tensor in subgraph]
    offsets = np.frombuffer(plan, "<i4", len(plan) // 4)[3:].tolist()
    if len(offsets) != len(tensors):
        raise ConversionError(
            f"the memory plan in {path} is for {len(offsets)} tensors, and the file has {len(tensors)}."
            " If Vela wrote the file, convert its input with --target vela; if not, convert it with --target micro"
        )
    sizes = (math.prod(tensor.ints("shape")) * file.dtype(tensor).itemsize for tensor in tensors)
    return max((at + aligned(size) for at, size in zip(offsets, sizes, strict=True) if at >= 0), default=0)
