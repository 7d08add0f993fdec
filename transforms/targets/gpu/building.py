"""What the rules for the GPU share: all shapes are static, and an operator may be quantized."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from toco_py import ops
from toco_py.model import Array, Graph, Kind, Operator
from toco_py.schema.dtypes import INT32
from toco_py.transforms.builder import Builder, Operand, Size
from toco_py.transforms.driver import Transformation, display_name
from toco_py.transforms.targets.litert.gpu_operands import FULL_RANK
from toco_py.transforms.targets.spellings import is_modelled, stored_half


def shape_of(x: Array) -> tuple[int, ...]:
    shape = x.static_shape
    assert shape is not None
    return shape


def size_of(x: Array) -> int:
    return math.prod(shape_of(x))


def is_stored(x: Array) -> bool:
    """The accelerator reads a float16 constant in the place of what is widened from it."""
    return x.is_constant or stored_half(x) is not None


class StaticBuilder(Builder):
    """What only moves elements keeps their scale, and a reshape starts from where they were last moved."""

    def add_all(self, kind: Kind, *inputs: Operand) -> list[Array]:
        results = super().add_all(kind, *inputs)
        if isinstance(kind, ops.Builtin) and kind.scaling is ops.Scaling.SAME:
            data = inputs[kind.data_input]
            for y in results:
                if isinstance(data, Array) and y.dtype == data.dtype:
                    y.quantization = data.quantization
        return results

    def like(self, x: Array, stored: np.ndarray) -> Array:
        """A constant with the dtype and the scale of `x`."""
        constant = self.constant(stored, x.dtype)
        constant.quantization = x.quantization
        return constant

    def rearranged(self, x: Array, change: Callable[[np.ndarray], np.ndarray]) -> Array:
        """A stored array after NumPy has moved its elements, stored in the same way."""
        if half := stored_half(x):
            return self.graph.add(ops.Dequantize(), self.constant(change(half.data)))
        return self.like(x, change(x.data))

    def reshape(self, x: Array, sizes: Sequence[Size]) -> Array:
        shape: Any = tuple(sizes)
        if x.shape == shape:
            return x
        while x.producer and isinstance(x.producer.kind, ops.Reshaping):
            x = x.producer.inputs[0]
        return self.rearranged(x, lambda data: data.reshape(shape)) if is_stored(x) else super().reshape(x, sizes)

    def with_rank(self, x: Array, rank: int) -> Array:
        """With leading axes of size 1, as broadcasting adds them."""
        return self.reshape(x, (1,) * (rank - x.rank) + shape_of(x))

    def around(self, x: Array, axis: int) -> Array:
        """With `axis` as axis 2 of 4, between the merged axes before it and after it."""
        shape = shape_of(x)
        return self.reshape(x, [1, math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])])

    def along(self, x: Array, axis: int, change: Callable[[Array, int], Array]) -> Array:
        """Applies `change(array, axis)`, which may resize that one axis, at a rank that the accelerator has."""
        if x.rank <= FULL_RANK:
            return change(x, axis)
        y, shape = change(self.around(x, axis), 2), shape_of(x)
        return self.reshape(y, [*shape[:axis], shape_of(y)[2], *shape[axis + 1 :]])

    def pick(self, x: Array, axis: int, positions: Any) -> Array:
        """The slices at constant positions along an axis."""
        return self.gather(x, np.asarray(positions, INT32), axis)

    def offsets(self, coordinates: Array, shape: Sequence[int]) -> Array:
        """For each row of coordinates into the first axes of a shape, its place once those axes are merged."""
        depth = shape_of(coordinates)[-1]
        rows = self.reshape(self.cast(coordinates, INT32), [math.prod(shape_of(coordinates)[:-1]), depth])
        strides = np.array([math.prod(shape[axis + 1 : depth]) for axis in range(depth)], INT32)
        return rows if depth == 1 else self.reduce(ops.Sum, self.mul(rows, strides), [1])

    def spread(self, x: Array, shape: Sequence[int]) -> Array:
        """Broadcasts by TILE."""
        x = self.with_rank(x, len(shape))
        if x.shape == tuple(shape):
            return x
        if is_stored(x):
            return self.rearranged(x, lambda data: np.broadcast_to(data, shape))
        return self.add(ops.Tile(), x, [wanted // size for wanted, size in zip(shape, shape_of(x), strict=True)])


Rewrite = Callable[[StaticBuilder, Operator], Array | Sequence[Array] | None]


def rewrite(*kinds: type[Kind]) -> Callable[[Rewrite], Transformation]:
    """Makes a rule of `function(g, op)`, which gives the results' elements in any shape, or None to decline.

    It is offered only operators whose shapes are static, and whose results are not all empty.
    """

    def decorate(function: Rewrite) -> Transformation:
        def run(graph: Graph, op_index: int) -> bool:
            op = graph[op_index]
            if not is_modelled(op) or all(0 in y.shape for y in op.outputs):
                return False
            g = StaticBuilder(graph)
            results = function(g, op)
            if results is None:
                return False
            shaped = []
            for old, new in zip(op.outputs, [results] if isinstance(results, Array) else results, strict=True):
                new.quantization = new.quantization or old.quantization
                shaped.append(g.reshape(new, shape_of(old)))
            return graph.replace(op_index, *shaped)

        return Transformation(display_name(function), kinds, run)

    return decorate
