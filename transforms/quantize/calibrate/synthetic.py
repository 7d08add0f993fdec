"""Stands in for samples, with noise that is run through a small model in NumPy.

How a layer's inputs go together is set mostly by the weights before it. So noise shows how to make rounding errors
cancel, and which layers' errors the model blows up. It says nothing of ranges or means.
"""

import io

import numpy as np

from toco_py import ops
from toco_py.errors import ConversionError
from toco_py.model import Array, Graph, Model, costs
from toco_py.runtimes.evaluation import Evaluator
from toco_py.runtimes.samples.spool import Spool
from toco_py.schema.dtypes import FLOAT32
from toco_py.transforms.quantize import ends, tuning
from toco_py.transforms.quantize.calibrate.calibration import WORK_PER_OPERATOR, Budget, work
from toco_py.transforms.quantize.calibrate.gradients import OutputScales
from toco_py.transforms.quantize.calibrate.profiles import Profile, Tallies
from toco_py.transforms.quantize.kernels import reals

_MOST_WEIGHTS, _MOST_WORK = 1 << 20, 2e9  # of a model that is run
_RUNS = Budget(work=3e8, least=1, most=32)
_OPEN_SIZE = 32
_SMOOTHING_PASSES = 3


def profiles_on_noise(model: Model) -> dict[Array, Profile]:
    """There are none for a model that is too large to be worth the time, or that noise cannot run."""
    (graph, *others), operators = model.graphs, list(model.graphs[0])
    open_axes = max(
        (sum(not isinstance(size, int) for size in (x.known_shape or ())[1:]) for x in graph.inputs), default=0
    )
    total = sum(work(op) * _OPEN_SIZE**open_axes + WORK_PER_OPERATOR for op in operators)
    weights = sum(x.base.size for op in operators for x in reals(op.inputs) if x.is_constant)
    takes_reals = all(x.dtype == FLOAT32 and x.known_shape is not None for x in graph.inputs)
    if others or not takes_reals or weights > _MOST_WEIGHTS or total > _MOST_WORK or not graph.inputs:
        return {}
    if any(op.kind.is_stateful for op in operators):
        return {}
    rng, evaluator = np.random.default_rng(0), Evaluator()
    samples = [[_noise(x, rng) for x in graph.inputs] for _ in range(_RUNS.samples(total))]
    try:
        gain = _input_gain(graph)
        samples = [[value * gain for value in sample] for sample in samples]
        runs = [evaluator.trace(graph, sample) for sample in samples]
    except ConversionError:  # an open size may have to be another, and some operators have no NumPy form
        return {}
    if not all(np.isfinite(run[x]).all() for run in runs for x in reals(graph.outputs)):
        return {}
    tallies = Tallies(len(runs), Spool(io.BytesIO()))
    scales = OutputScales({x: [run[x] for run in runs] for x in graph.outputs}, {x: [] for x in graph.outputs})
    for run in runs:
        tallies.add([run])
    tallies.add_gradients(graph, runs[0], scales)
    return tallies.profiles()


def _noise(x: Array, rng: np.random.Generator) -> np.ndarray:
    """Of unit variance. Neighbours go together along the axes between the batch and the channels, as in signals."""
    shape = [size if isinstance(size, int) else _OPEN_SIZE for size in x.shape]
    shape[:1] = costs.smallest_shape(x)[:1]
    rough, smooth = rng.standard_normal((2, *shape), FLOAT32)
    for axis in range(1, x.rank - 1):
        for _ in range(_SMOOTHING_PASSES):
            smooth = np.roll(smooth, 1, axis) + smooth + np.roll(smooth, -1, axis)
    smooth = smooth / np.sqrt(np.mean(np.square(smooth)) + np.float32(1e-30))
    return np.asarray(tuning.NOISE_ROUGHNESS * rough + (1 - tuning.NOISE_ROUGHNESS**2) ** 0.5 * smooth, FLOAT32)


def _input_gain(graph: Graph) -> np.float32:
    """Training leaves the first layer's results at about unit size, which tells how large the inputs are."""
    firsts = [op for op in graph if isinstance(op.kind, ops.Layer) and op.inputs[1].is_constant]
    if not firsts or any(isinstance(op.kind, ops.Arithmetic) for op in ends.head(graph)):
        return np.float32(1)
    weights = firsts[0].inputs[1].data
    norm = np.sqrt(np.square(weights).sum() / weights.shape[firsts[0].kind.channel_axis])  # type: ignore[attr-defined]
    return np.float32(np.clip(1 / (norm + 1e-30), 1e-3, 1e4))
