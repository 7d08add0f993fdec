"""How much each tensor matters to the outputs, from one backward pass.

The pass starts from random signs, so a tensor's squared gradient is on average the squared relative output error
that a unit of noise in it causes. It only ranks and weighs choices: they are all measured afterwards.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from toco_py import ops
from toco_py.model import Array, Graph, Operator, weights
from toco_py.model.operator import as_list
from toco_py.runtimes.parts import Part
from toco_py.schema.dtypes import FLOAT32
from toco_py.transforms.quantize import tuning
from toco_py.transforms.quantize.kernels import is_grouped, reals

_DIFFERENCE = 0.004  # relative, for slopes
_TEMPERATURE = 2.0


class OutputScales:
    """What the samples say of the outputs as a whole, so that one sample's gradients are typical of all."""

    def __init__(self, expected: Mapping[Array, list[np.ndarray]], parts: Mapping[Array, list[Part]]) -> None:
        self.seeds: dict[Array, np.ndarray] = {}  # the size of each element's gradient
        self.logit_gains: dict[Array, float] = {}  # by the probabilities: the mean squared gradient of their logits
        # Of the squared error that the gradients predict, the share for which the samples are too certain.
        self.unseen_share = 0.0
        outputs = [x for x in reals(expected) if not x.is_constant]
        for x in outputs:
            calls = expected[x]
            energy = sum(_energy(np.where(np.isfinite(each), each, 0)) for each in calls)
            squares = np.asarray(len(calls) / (energy + 1e-30))
            if parts[x]:
                axis = parts[x][0].axis
                squares = np.zeros((calls[0].shape[axis], *[1] * (-1 - axis)))
                for part in parts[x]:
                    squares[part.indices] = len(calls) / (part.energy + 1e-30)
            self.seeds[x] = np.sqrt(squares / len(outputs)).astype(FLOAT32)
            if x.producer and isinstance(x.producer.kind, ops.Softmax | ops.Logistic) and not parts[x]:
                slopes = sum(_squared_slopes(x.producer.kind, each) for each in calls) / len(calls)
                uncertainty = float(squares) * slopes
                self.logit_gains[x] = max(uncertainty, tuning.LEAST_UNCERTAINTY) / len(outputs)
                self.unseen_share = max(self.unseen_share, 1 - uncertainty / tuning.LEAST_UNCERTAINTY)


def _squared_slopes(kind: ops.Softmax | ops.Logistic, probabilities: np.ndarray) -> float:
    """The sum of the squares of the Jacobian."""
    p = probabilities.astype(float)
    if isinstance(kind, ops.Logistic):
        return float(np.square(p * (1 - p)).sum())
    return kind.beta**2 * float((p**2 * (1 - 2 * p + np.square(p).sum(-1, keepdims=True))).sum())


def _through_probabilities(kind: ops.Builtin, logits: np.ndarray, gradient: np.ndarray, gain: float) -> np.ndarray:
    """Most samples are classed with certainty, and have next to no gradient. Each stands in for the uncertain ones."""
    p = np.asarray(kind.evaluate(logits / np.float32(_TEMPERATURE)), float)
    if isinstance(kind, ops.Logistic):
        result = gradient * p * (1 - p)
    else:
        result = p * (gradient - (gradient * p).sum(-1, keepdims=True))
    return np.asarray(result * np.sqrt(gain / (_energy(result) + 1e-200)), FLOAT32)


def squared_gradients(
    graph: Graph, values: dict[Array, np.ndarray], scales: OutputScales, rng: np.random.Generator
) -> Iterator[tuple[Array, np.ndarray]]:
    gradients: dict[Array, np.ndarray] = {}

    def signs(x: Array) -> np.ndarray:
        return np.asarray(rng.integers(0, 2, values[x].shape, np.int8) * np.float32(2) - 1)

    def noise(x: Array, gain: float) -> np.ndarray:
        return np.asarray(signs(x) * np.float32(np.sqrt(gain / (_energy(values[x]) + 1e-30))))

    def accumulate(x: Array, gradient: np.ndarray) -> None:
        gradients[x] = gradients[x] + gradient if x in gradients else gradient

    def finished(arrays: Sequence[Array]) -> list[tuple[Array, np.ndarray]]:
        squares = [(x, np.square(gradients.pop(x))) for x in arrays if x in gradients]
        return [(x, each if np.isfinite(each.sum()) else np.nan_to_num(each, posinf=0)) for x, each in squares]

    for x, seed in scales.seeds.items():
        accumulate(x, signs(x) * seed)
    for op in reversed(list(graph)):
        wanted = [at for at, x in enumerate(op.inputs) if x.dtype == FLOAT32 and not x.is_constant and x in values]
        wanted = [position for position in wanted if values[op.inputs[position]].size]
        known = [x for x in op.outputs if x in gradients and values[x].size]
        decides = isinstance(op.kind, ops.ArgExtremum | ops.AssignVariable)
        decides |= isinstance(op.kind, ops.TopK) and op.inputs[0] not in scales.seeds
        with np.errstate(all="ignore"):
            operands: list[Any] = [x.data if x.is_constant else values.get(x) for x in op.inputs]
            parts = _parts(op, operands, gradients[known[0]]) if known else None
            if known and isinstance(op.kind, ops.Builtin) and (gain := scales.logit_gains.get(op.output)):
                parts = [_through_probabilities(op.kind, operands[0], gradients[op.output], gain)]
            if not known and not decides:
                wanted = []
            for position in wanted:
                gradient = parts[position] if parts else _backward(op, position, operands, values, gradients)
                if gradient is None:  # relative noise is taken to pass through unchanged
                    gain = sum(_energy(gradients[x]) / values[x].size * _energy(values[x]) for x in known)
                    gradient = noise(op.inputs[position], gain if known else 1)
                accumulate(op.inputs[position], gradient)
            done = finished(op.outputs)
        if isinstance(op.kind, ops.Layer) and op.inputs[1].is_constant:
            weights.release(op.inputs[1].base)
        yield from done
    yield from finished(graph.inputs)


def _energy(value: np.ndarray) -> float:
    total = float(np.vdot(value, value))
    return total if np.isfinite(total) else 1e30


def _parts(op: Operator, operands: list[np.ndarray], gradient: np.ndarray) -> list[np.ndarray] | None:
    """The gradients of all the operands of a join, which may have thousands."""
    if isinstance(op.kind, ops.Concatenation):
        return np.split(gradient, np.cumsum([x.shape[op.kind.axis] for x in operands])[:-1], op.kind.axis)
    return list(np.moveaxis(gradient, op.kind.axis, 0)) if isinstance(op.kind, ops.Pack) else None


def _backward(
    op: Operator, position: int, operands: list[Any], values: dict[Array, np.ndarray], gradients: dict[Array, Any]
) -> Any:
    """The gradient of one operand, or None where no rule is known."""
    kind, x = op.kind, operands[position]
    if not any(y in gradients and values[y].size for y in op.outputs):
        return None
    if isinstance(kind, ops.Mover | ops.Resize) and not isinstance(kind, ops.Reshaping | ops.Transpose):
        return _through_copies(op, position, operands, [gradients.get(each) for each in op.outputs])
    if op.output not in gradients:
        return None
    y, g = values[op.output], gradients[op.output]
    if isinstance(kind, ops.Activated) and kind.fused_activation_function:
        low, high = ops.ACTIVATION_RANGES[kind.fused_activation_function]
        g = g * ((y > low) if high == np.inf else (y > low) & (y < high))
    match kind:
        case ops.Reshaping() | ops.FakeQuant() | ops.Floor() | ops.Ceil() | ops.Round():
            return g.reshape(x.shape)
        case ops.Transpose():
            return g.transpose(np.argsort(operands[1] % g.ndim))
        case ops.Layer() if position == kind.data_input and operands[1].dtype == FLOAT32 and not is_grouped(op):
            return _through_layer(kind, x, operands[1], g)
        case ops.MaxPool():
            padded = np.pad(x, [(0, 0), *kind.pads(x.shape[1:3], kind.window), (0, 0)], constant_values=np.nan)
            return _spread(kind, x, kind.window, g, lambda tap, part: g * (padded[part] == y))
        case ops.AveragePool():
            share = g / np.float32(np.prod(kind.window))
            return _spread(kind, x, kind.window, g, lambda tap, part: share)
        case ops.BatchMatMul():
            adjoints = kind.adj_x, kind.adj_y
            a, b = (_transposed(each) if flips else each for each, flips in zip(operands, adjoints, strict=True))
            product = _transposed(a) @ g if position else g @ _transposed(b)
            return _summed_to(_transposed(product) if adjoints[position] else product, x.shape)
        case ops.Additive():
            return _summed_to(-g if position and isinstance(kind, ops.Sub) else g, x.shape)
        case ops.Mul():
            return _summed_to(g * operands[1 - position], x.shape)
        case ops.SquaredDifference():
            return _summed_to(2 * g * (x - operands[1 - position]), x.shape)
        case ops.Gelu():  # near enough
            return g * np.clip(0.5 + 0.5 * x, 0, 1)
        case ops.Elementwise() if not isinstance(kind, ops.Converting):
            return _summed_to(g * _slope(kind, operands, position), x.shape)
        case ops.Sum() | ops.Mean() | ops.ReduceMax() | ops.ReduceMin() if x.ndim:
            axes = (operands[1].reshape(-1) % x.ndim).tolist()
            shape = [1 if axis in axes else size for axis, size in enumerate(x.shape)]
            if isinstance(kind, ops.ReduceMax | ops.ReduceMin):
                return g.reshape(shape) * (x == y.reshape(shape))
            return np.broadcast_to(g.reshape(shape) * (y.size / x.size if isinstance(kind, ops.Mean) else 1), x.shape)
        case ops.Softmax():
            return kind.beta * y * (g - (g * y).sum(-1, keepdims=True))
        case ops.LogSoftmax():
            return g - np.exp(y) * g.sum(-1, keepdims=True)
    return None


def _transposed(matrices: np.ndarray) -> np.ndarray:
    return matrices.swapaxes(-1, -2)


def _slope(kind: ops.Elementwise, operands: list[Any], position: int) -> Any:
    x = operands[position]
    step = np.abs(x) * np.float32(_DIFFERENCE) + np.float32(1e-12)
    above, below = (kind.evaluate(*operands[:position], at, *operands[position + 1 :]) for at in (x + step, x - step))
    slope = np.asarray((above - below) / (2 * step), FLOAT32)
    return slope if np.isfinite(slope.sum()) else np.nan_to_num(slope, posinf=0, neginf=0)


def _summed_to(gradient: np.ndarray, shape: tuple[int, ...]) -> Any:
    padded = (1,) * (gradient.ndim - len(shape)) + shape
    axes = tuple(axis for axis, size in enumerate(padded) if size != gradient.shape[axis])
    return (gradient.sum(axes) if axes else gradient).reshape(shape)


def _through_layer(kind: ops.Layer, x: np.ndarray, filters: np.ndarray, g: np.ndarray) -> Any:
    flat, window = g.reshape(-1, g.shape[-1]), filters.shape[1:3]
    match kind:
        case ops.FullyConnected():
            return (flat @ filters).reshape(x.shape)
        case ops.Conv2D() if window == (1, 1) and kind.strides == (1, 1):
            return (flat @ filters[:, 0, 0]).reshape(x.shape)
        case ops.Conv2D():
            shape = (*g.shape[:3], -1)
            return _spread(kind, x, window, g, lambda tap, _: (flat @ filters[:, tap[0], tap[1]]).reshape(shape))
        case ops.DepthwiseConv2D():
            spread = _spread(kind, x, window, g, lambda tap, _: g * filters[0][tap], g.shape[-1])
            return spread if spread.shape == x.shape else spread.reshape(*x.shape, -1).sum(-1)
        case ops.TransposeConv():
            return sum(pixels @ filters[:, row, column] for (row, column), pixels in kind.taps(g, window))
    return None


def _spread(
    kind: ops.Windowed, x: np.ndarray, window: Sequence[int], g: np.ndarray, share: Callable[..., Any], depth: int = 0
) -> np.ndarray:
    """Adds each tap's share of the gradient to the pixels that it met."""
    (top, bottom), (left, right) = kind.pads(x.shape[1:3], window)
    batch, height, width, channels = x.shape
    result = np.zeros((batch, top + height + bottom, left + width + right, depth or channels), FLOAT32)
    for tap, part in kind.tap_slices(g.shape[1:3], window):
        result[part] += share(tap, part)
    return result[:, top : top + height, left : left + width]


def _through_copies(op: Operator, position: int, operands: list[Any], gradients: list[Any]) -> Any:
    """Runs the operator on the elements' numbers, to see where each went."""
    x, kind = operands[position], op.kind
    if isinstance(kind, ops.ResizeBilinear):
        kind = ops.ResizeNearestNeighbor(**kind.options())
    numbered = [np.zeros(each.shape, np.int32) if each.dtype == FLOAT32 else each for each in operands]
    numbered[position] = np.arange(1, x.size + 1, dtype=np.int32).reshape(x.shape)
    results = kind.evaluate(*numbered)
    total = np.zeros(x.size + 1)
    for numbers, gradient in zip(as_list(results), gradients, strict=True):
        if gradient is not None:
            total += np.bincount(np.reshape(numbers, -1), gradient.reshape(-1), x.size + 1)
    return total[1:].astype(FLOAT32).reshape(x.shape)
