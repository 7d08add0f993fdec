"""The size of the arena that a .tflite file needs on TFLite Micro."""

import math
from pathlib import Path
from typing import NamedTuple

import numpy as np

from toco_py.errors import ConversionError
from toco_py.importers.tflite.file import TfliteFile
from toco_py.model import Model
from toco_py.runtimes import micro
from toco_py.transforms.targets.micro import kernels
from toco_py.transforms.targets.micro.arena import arena_size, unplanned_bytes
from toco_py.transforms.targets.micro.overheads import scratch_bytes
from toco_py.transforms.targets.micro.plan import METADATA_NAME
from toco_py.transforms.targets.micro.sharing import aligned


class Arena(NamedTuple):
    size: int
    activations: int  # with the kernels' scratch buffers; the rest is bookkeeping
    is_measured: bool


def arena_of(path: Path, model: Model) -> Arena:
    """Measured where tflite-micro is installed and has the model's kernels, and otherwise estimated."""
    guess = estimate(path, model)
    return measure(path, guess.size) if micro.is_installed() and kernels.has_all_kernels(model) else guess


def measure(path: Path, guess: int = 0) -> Arena:
    try:
        return Arena(*micro.measure_arena(path.read_bytes(), guess), is_measured=True)
    except micro.MicroError as error:
        raise ConversionError(
            f"TFLite Micro cannot load {path}: {error.reason}. Convert it with --target micro first"
        ) from None


def estimate(path: Path, model: Model) -> Arena:
    """Errs on the large side, except that it cannot know what custom ops ask for."""
    if METADATA_NAME in model.stale_metadata:
        operators = (op for graph in model.graphs for op in graph)
        scratch = max((sum(map(aligned, scratch_bytes(op))) for op in operators), default=0)
        activations = _planned_bytes(path, model.stale_metadata[METADATA_NAME]) + scratch
    else:  # the gaps that the runtime's planner leaves depend on how another converter numbered the tensors
        activations = aligned(unplanned_bytes(model.graphs[0]) * 4 // 3)
    return Arena(*arena_size(model, activations), is_measured=False)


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
