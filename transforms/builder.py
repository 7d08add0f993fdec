"""A short way to write compositions of builtins. What is known at conversion time is folded as it is added."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypeAlias

import numpy as np

from toco_py import ops
from toco_py.model import Array, Dim, Graph, Kind, Sym, dims
from toco_py.schema.dtypes import INT32, DType
from toco_py.transforms.folding import folded

# A number takes the dtype of an elementwise operator's other operands. Otherwise numbers and lists are int32 indices.
Operand: TypeAlias = Array | np.ndarray | np.generic | complex | Sequence[Any]
Size: TypeAlias = int | Array  # an Array is an int32 scalar that is computed at run time


class Builder:
    """Adds operators to a graph. Each method returns the array that it made."""

    is_for_integers = False  # whether the activations are going to be quantized
    keeps_infinities = True  # integer kernels have none, and microcontrollers lack the operators that keep them

    def __init__(self, graph: Graph) -> None:
        self.graph = graph

    def constant(self, value: Any, dtype: DType | None = None) -> Array:
        """A constant. Without `dtype`, the value keeps the one that NumPy gives it."""
        return self.graph.constant(value, dtype)

    def add(self, kind: Kind, *inputs: Operand) -> Array:
        """Applies a builtin, such as `ops.Tanh()`, and returns its first result. Operands may be numbers or lists."""
        return self.add_all(kind, *inputs)[0]

    def add_all(self, kind: Kind, *inputs: Operand) -> list[Array]:
        """Like `add`, with all the results."""
        op = self.graph.add_operator(kind, [self._array(x, kind, inputs) for x in inputs])
        results = folded(self.graph, op) if isinstance(kind, ops.Builtin) else None
        if results is None:
            return op.outputs
        self.graph.remove(op)
        return results

    def _array(self, value: Operand, kind: Kind, others: Sequence[Operand]) -> Array:
        if isinstance(value, Array):
            return value
        if isinstance(value, np.ndarray | np.generic):
            return self.constant(value)
        if isinstance(kind, ops.Elementwise):
            for x in others[1:] if isinstance(kind, ops.SelectV2) else others:
                if isinstance(x, Array | np.ndarray | np.generic):
                    return self.constant(value, x.dtype)
        return self.constant(value, INT32)

    def array(self, size: Size) -> Array:
        """A size as an int32 scalar."""
        return size if isinstance(size, Array) else self.constant(size, INT32)

    # Arithmetic

    def plus(self, a: Operand, b: Operand) -> Array:
        """`a + b`. Like all arithmetic here, it broadcasts."""
        return self.add(ops.Add(), a, b)

    def sub(self, a: Operand, b: Operand) -> Array:
        """`a - b`."""
        return self.add(ops.Sub(), a, b)

    def mul(self, a: Operand, b: Operand) -> Array:
        """`a * b`."""
        return self.add(ops.Mul(), a, b)

    def div(self, a: Operand, b: Operand) -> Array:
        """`a / b`. Integers are truncated towards zero."""
        return self.add(ops.Div(), a, b)

    def maximum(self, a: Operand, b: Operand) -> Array:
        """The larger of each pair of elements."""
        return self.add(ops.Maximum(), a, b)

    def minimum(self, a: Operand, b: Operand) -> Array:
        """The smaller of each pair of elements."""
        return self.add(ops.Minimum(), a, b)

    def clip(self, x: Array, low: Operand, high: Operand) -> Array:
        """`x`, no lower than `low` and no higher than `high`."""
        return self.maximum(self.minimum(x, high), low)

    def polynomial(self, x: Array, coefficients: Sequence[float]) -> Array:
        """A polynomial of `x`, with the highest power's coefficient first."""
        result = self.plus(self.mul(x, coefficients[0]), coefficients[1])
        for coefficient in coefficients[2:]:
            result = self.plus(self.mul(result, x), coefficient)
        return result

    def power(self, x: Array, exponent: int) -> Array:
        """`x ** exponent` by squaring, for a positive exponent."""
        if exponent == 1:
            return x
        half = self.power(x, exponent // 2)
        square = self.mul(half, half)
        return self.mul(square, x) if exponent % 2 else square

    def equal(self, a: Operand, b: Operand) -> Array:
        """`a == b`."""
        return self.add(ops.Equal(), a, b)

    def less(self, a: Operand, b: Operand) -> Array:
        """`a < b`."""
        return self.add(ops.Less(), a, b)

    def at_most(self, a: Operand, b: Operand) -> Array:
        """`a <= b`."""
        return self.add(ops.LessEqual(), a, b)

    def both(self, a: Array, b: Array) -> Array:
        """`a & b`, of booleans."""
        return self.add(ops.LogicalAnd(), a, b)

    def where(self, condition: Array, a: Operand, b: Operand) -> Array:
        """`a` where the condition holds, and `b` elsewhere."""
        return self.add(ops.SelectV2(), condition, a, b)

    def cast(self, x: Array, dtype: DType) -> Array:
        """`x` in another dtype. Floats are truncated towards zero."""
        return x if x.dtype == dtype else self.add(ops.Cast(to=dtype), x)

    def reduce(self, kind: type[ops.Reduction], x: Array, axes: Iterable[int], keep_dims: bool = False) -> Array:
        """Applies a reduction, such as `ops.Sum`. No axes leave `x` as it is."""
        axes = sorted({dims.normal_axis(axis, x.rank) for axis in axes})
        return self.add(kind(keep_dims=keep_dims), x, axes) if axes else x

    # Sizes

    def shape(self, x: Array) -> Array:
        """The shape, as an int32 vector."""
        return self.add(ops.ShapeOf(), x) if x.static_shape is None else self.constant(x.static_shape, INT32)

    def dim(self, x: Array, axis: int) -> Size:
        """The size of one axis: an int if it is known, else an int32 scalar."""
        dim = x.shape[axis]
        return dim if isinstance(dim, int) else self.take(self.shape(x), 0, axis % x.rank)

    def sizes(self, x: Array) -> list[Size]:
        """The size of each axis, as `dim` gives it."""
        return [self.dim(x, axis) for axis in range(x.rank)]

    def elements(self, vector: Array) -> list[Size]:
        """The elements of a short integer array, flattened."""
        values = vector.values()
        if vector.rank != 1 and Sym in map(type, values):
            vector = self.reshape(vector, [len(values)])
        return [v if isinstance(v, int) else self.take(self.cast(vector, INT32), 0, i) for i, v in enumerate(values)]

    def product(self, sizes: Iterable[Size]) -> Size:
        """The product of sizes: an int if all are ints."""
        known, unknown = 1, None
        for size in sizes:
            if isinstance(size, int):
                known *= size
            else:
                unknown = size if unknown is None else self.mul(unknown, size)
        return known if unknown is None else unknown if known == 1 else self.mul(unknown, known)

    def vector(self, sizes: Sequence[Size]) -> Array:
        """Sizes as an int32 vector."""
        if all(isinstance(size, int) for size in sizes):
            return self.constant(sizes, INT32)
        return self.stack([self.cast(self.array(size), INT32) for size in sizes])

    def range(self, limit: Size) -> Array:
        """0, 1, 2 and so on, up to but without `limit`."""
        return self.add(ops.Range(), 0, limit, 1)

    def assume(self, x: Array, *shape: Dim | None) -> None:
        """Gives an array of unknown rank the shape that it must have for this node to run. None is any size."""
        if x.known_shape is None:
            x.known_shape = tuple(dim if isinstance(dim, int) else dims.unknown_size() for dim in shape)

    # Layout

    def reshape(self, x: Array, sizes: Sequence[Size]) -> Array:
        """The same elements in other sizes, of which one may be -1."""
        if x.known_shape == tuple(sizes):
            return x
        return self.add(ops.Reshape(), x, self.vector(sizes))

    def expand(self, x: Array, *axes: int) -> Array:
        """With an axis of size 1 inserted at each place in turn."""
        for axis in axes:
            x = self.add(ops.ExpandDims(), x, axis)
        return x

    def squeeze(self, x: Array, *axes: int) -> Array:
        """Without these axes, which have size 1."""
        return self.add(ops.Squeeze(squeeze_dims=axes), x) if axes else x

    def transpose(self, x: Array, perm: Iterable[int]) -> Array:
        """Axis `i` of the result is axis `perm[i]` of `x`."""
        perm = list(perm)
        return x if perm == sorted(perm) else self.add(ops.Transpose(), x, perm)

    def move_axis(self, x: Array, source: int, destination: int) -> Array:
        """With one axis moved, and the others in their order."""
        perm = [axis for axis in range(x.rank) if axis != source % x.rank]
        perm.insert(destination % x.rank, source % x.rank)
        return self.transpose(x, perm)

    def concat(self, parts: Sequence[Array], axis: int) -> Array:
        """The parts joined along an axis that they have."""
        axis = dims.normal_axis(axis, parts[0].rank)
        return parts[0] if len(parts) == 1 else self.add(ops.Concatenation(axis=axis), *parts)

    def stack(self, parts: Sequence[Array], axis: int = 0) -> Array:
        """The parts joined along a new axis."""
        return self.add(ops.Pack(values_count=len(parts), axis=dims.normal_axis(axis, parts[0].rank + 1)), *parts)

    def split(self, x: Array, count: int, axis: int) -> list[Array]:
        """`count` equal parts along an axis."""
        return [x] if count == 1 else self.add_all(ops.Split(num_splits=count), axis % x.rank, x)

    def slice(self, x: Array, axis: int, start: Size | None, stop: Size | None, step: int = 1) -> Array:
        """`x[start:stop:step]` along one axis."""
        axis %= x.rank
        before = (1 << axis) - 1
        kind = ops.StridedSlice(begin_mask=before | (start is None) << axis, end_mask=before | (stop is None) << axis)
        bounds = [self.vector([*[0] * axis, 0 if bound is None else bound]) for bound in (start, stop)]
        return self.add(kind, x, *bounds, [*[1] * axis, step])

    def take(self, x: Array, axis: int, index: int) -> Array:
        """`x[index]` along one axis, which goes."""
        axis %= x.rank
        before = (1 << axis) - 1
        kind = ops.StridedSlice(begin_mask=before, end_mask=before, shrink_axis_mask=1 << axis)
        return self.add(kind, x, [*[0] * axis, index], [*[0] * axis, index + 1], [1] * (axis + 1))

    def gather(self, x: Array, indices: Operand, axis: int = 0) -> Array:
        """The slices at these indices along an axis. No index may be negative."""
        return self.add(ops.Gather(axis=axis % x.rank), x, indices)

    def pad(self, x: Array, amounts: Sequence[tuple[Size, Size]], value: Any = None) -> Array:
        """With so many elements before and after each axis: zeros, or else `value`."""
        flat = [amount for pair in amounts for amount in pair]
        if all(amount == 0 for amount in flat):
            return x
        table = self.reshape(self.vector(flat), [len(amounts), 2])
        if value is None:
            return self.add(ops.Pad(), x, table)
        return self.add(ops.PadV2(), x, table, value if isinstance(value, Array) else self.constant(value, x.dtype))

    def fill(self, shape: Array | Sequence[Size], value: Any, dtype: DType) -> Array:
        """An array with one value everywhere."""
        if not isinstance(shape, Array):
            if all(isinstance(size, int) and size >= 0 for size in shape):
                return self.constant(np.broadcast_to(np.asarray(value, dtype), shape))  # type: ignore[arg-type]
            shape = self.vector(shape)
        return self.add(ops.Fill(), shape, self.constant(value, dtype))

    def zeros(self, shape: Array | Sequence[Size], dtype: DType) -> Array:
        """An array of zeros, or of empty strings."""
        return self.fill(shape, b"" if dtype.hasobject else np.zeros((), dtype), dtype)

    def broadcast_to(self, x: Array, shape: Array | Sequence[Size]) -> Array:
        """`x` repeated to a shape that it broadcasts to."""
        return self.add(ops.BroadcastTo(), x, shape if isinstance(shape, Array) else self.vector(shape))

    # Layers

    def same_padding(self, size: Size, extent: int, stride: int) -> tuple[Size, Size]:
        """Like `ops.same_padding`, for a size that may be known only at run time."""
        if isinstance(size, int) or extent == 1 or stride == 1:
            return ops.same_padding(size if isinstance(size, int) else 1, extent, stride)
        last = self.add(ops.FloorMod(), self.sub(size, 1), stride)  # how far the last window starts from the end
        total = self.maximum(self.sub(extent - 1, last), 0)
        before = self.add(ops.FloorDiv(), total, 2)
        return before, self.sub(total, before)

    def dense(self, x: Array, weights: Array) -> Array:
        """`x` times weights of shape [units, depth], along its last axis."""
        kind = ops.FullyConnected(keep_num_dims=x.known_shape is not None and x.rank != 2)
        return self.add(kind, x, weights, self.graph.absent())

    # Subgraphs

    def subgraph(self, name: str) -> Builder:
        """A builder for a new branch or loop body."""
        return Builder(Graph(name))

    def finish(self) -> None:
        """Leaves a subgraph as builtins in order, once its outputs are set."""
        self.graph.sort()

    def attempt(self, number: int) -> AbstractContextManager[None]:
        """Around the building of a loop's body for the `number`th time, to bound that work."""
        return nullcontext()
