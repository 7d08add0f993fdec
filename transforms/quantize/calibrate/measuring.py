"""Runs a float or quantized graph on samples, and says how far its outputs are from those expected."""

import math
import os
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from toco_py.model import Graph
from toco_py.model.model import with_subgraphs
from toco_py.model.quantized import real_values, stored_values
from toco_py.runtimes.differences import Difference, Tolerance
from toco_py.runtimes.runner import Runner, Runtime
from toco_py.schema.dtypes import FLOAT32, INT16
from toco_py.silence import without_native_logs
from toco_py.transforms.quantize.calibrate.profiles import THREADS
from toco_py.transforms.quantize.samples import Sample, Samples

_MOST_RUNNERS = 4  # each holds a copy of the model


def outputs_on(graph: Graph, samples: Samples, positions: list[int], runtime: Runtime) -> list[list[np.ndarray]]:
    """The real values of the outputs for each sample in turn, from a fresh state."""
    operators = [op for each in with_subgraphs([graph]) for op in each]
    # The 16-bit kernels are slow and use one core, so samples that share no state run side by side.
    is_16_bit = any(x.quantization and x.dtype == INT16 for op in operators for x in op.outputs)
    count = min(os.cpu_count() or 1, len(positions), _MOST_RUNNERS) if is_16_bit else 1
    if count == 1 or any(op.kind.is_stateful or any(x.is_variable for x in op.inputs) for op in operators):
        return _run(Runner(graph, threads=THREADS, runtime=runtime), map(samples.__getitem__, positions))
    shares = [[samples[position] for position in share] for share in np.array_split(positions, count)]
    with without_native_logs(), ThreadPoolExecutor(count) as pool:
        return [
            outputs
            for share in pool.map(_run, [Runner(graph, runtime=runtime) for _ in shares], shares)
            for outputs in share
        ]


def _run(runner: Runner, samples: Iterable[Sample]) -> list[list[np.ndarray]]:
    graph, outputs = runner.graph, []
    for sample in samples:
        pairs = zip(graph.inputs, sample, strict=True)
        values = runner.run([stored_values(x, value) if value.dtype == FLOAT32 else value for x, value in pairs])
        outputs.append([real_values(x, values[x]) for x in graph.outputs])
    return outputs


def relative_error(got: list[np.ndarray], expected: list[np.ndarray]) -> float:
    difference = Difference(Tolerance(math.inf, is_overall=True))
    for pair in zip(got, expected, strict=True):
        difference.add(*pair)
    return difference.error
