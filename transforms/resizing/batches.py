"""Follows the batch through a graph, to prove that each example's results depend on that example alone."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from toco_py import ops
from toco_py.errors import UnknownRankError
from toco_py.model import Array, Dim, Graph, Operator, Shape, Sym, dims
from toco_py.transforms.resizing.axes import carried_axes

# Their result has the shape that an operand spells out, which may follow the batch size.
_SHAPED_BY_OPERANDS = (
    ops.Reshape,
    ops.Fill,
    ops.BroadcastTo,
    ops.Tile,
    ops.TransposeConv,
    ops.Conv3DTranspose,
    ops.Slice,
    ops.Random,
)


class BatchAxis(NamedTuple):
    """The axis has `outer * examples * inner` elements, in that order."""

    axis: int
    outer: Dim = 1
    inner: Dim = 1
    moved_by: Operator | None = None  # the first reshape that put the batch behind something


class FixedBatchError(Exception):
    def __init__(self, op: Operator, *operands: BatchAxis) -> None:
        self.op = next((each.moved_by for each in operands if each.moved_by), op)


def check_examples_stay_apart(graph: Graph, inputs: Mapping[Array, BatchAxis], old_size: Dim) -> None:
    """Needs a sorted graph whose batch size is a symbol. Raises FixedBatchError."""
    tracer = _Tracer()
    tracer.trace(graph, [inputs.get(x) for x in graph.inputs])
    for y in graph.outputs:
        batch = tracer.batched.get(y)
        is_misplaced = batch and (batch.outer != 1 or (batch.axis and (batch.inner != 1 or y.shape[0] == old_size)))
        if y.producer and (is_misplaced or y in tracer.sizes):
            raise FixedBatchError(y.producer, *filter(None, [batch]))


class _Tracer:
    """An array holds the examples along an axis, or is computed from the batch size, or is the same for any batch."""

    def __init__(self) -> None:
        self.batched: dict[Array, BatchAxis] = {}
        self.sizes: set[Array] = set()
        self._batch_dims: dict[Dim, BatchAxis] = {}  # the sizes of batch axes
        self._other_dims: set[Dim] = set()  # symbols that do not follow from the batch size

    def trace(self, graph: Graph, inputs: Sequence[BatchAxis | None]) -> list[BatchAxis | None]:
        for x, batch in zip(graph.inputs, inputs, strict=True):
            self._record(x, batch)
        for op in graph:
            try:
                self._visit(op)
            except UnknownRankError:
                raise FixedBatchError(op) from None
        return [self.batched.get(y) for y in graph.outputs]

    def _record(self, x: Array, batch: BatchAxis | None) -> None:
        shape = list(x.known_shape or ())
        if batch:
            self.batched[x] = batch
            self._batch_dims[shape.pop(batch.axis)] = batch
        elif x.elements is not None:
            shape += x.elements.flat
        self._other_dims.update(dim for dim in shape if dim not in self._batch_dims)

    def _is_other(self, dim: Dim) -> bool:
        return isinstance(dim, int) or (dim in self._other_dims and dim not in self._batch_dims)

    def _visit(self, op: Operator) -> None:
        batches = [self.batched[x] for x in op.inputs if x in self.batched]
        reads_sizes = any(x in self.sizes for x in op.inputs)
        results: Sequence[BatchAxis | None] = [None] * len(op.outputs)
        if isinstance(op.kind, ops.While | ops.If) and (batches or reads_sizes):
            results = self._through_subgraphs(op)
        elif isinstance(op.kind, ops.Measuring) or (reads_sizes and not batches and _is_size_arithmetic(op)):
            if (batches or reads_sizes) and not all(map(self._is_other, op.output.values())):
                self.sizes.update(op.outputs)
                return
        elif batches or reads_sizes:
            batch = self._result_axis(op) if op.outputs and self._may_read_its_sizes(op) else None
            if batch is None or not all(isinstance(y.shape[batch.axis], Sym) for y in op.outputs):
                raise FixedBatchError(op, *batches)
            results = [batch] * len(op.outputs)
        for y, batch in zip(op.outputs, results, strict=True):
            self._record(y, batch)

    def _may_read_its_sizes(self, op: Operator) -> bool:
        """The batch size may only become the size of one axis."""
        assert isinstance(op.kind, ops.Builtin)
        sizes = [position for position, x in enumerate(op.inputs) if x in self.sizes]
        if not sizes or isinstance(op.kind, ops.Reshape):
            return 0 not in sizes
        if not isinstance(op.kind, _SHAPED_BY_OPERANDS) or (isinstance(op.kind, ops.Slice) and sizes != [2]):
            return False
        is_shape = op.kind.data_input not in sizes or isinstance(op.kind, ops.Random)
        return is_shape and sum(not self._is_other(dim) for dim in op.output.shape) == 1

    def _result_axis(self, op: Operator) -> BatchAxis | None:
        kind, y = op.kind, op.output
        batched = {position: self.batched[x] for position, x in enumerate(op.inputs) if x in self.batched}
        if not batched:
            return self._repeated_for_each_example(op)
        if isinstance(kind, ops.Reshaping | ops.FullyConnected) and list(batched) == [0]:
            rows = (*y.shape[:-1], op.inputs[1].shape[1]) if isinstance(kind, ops.FullyConnected) else y.shape
            return _reshaped(op, op.inputs[0].shape, batched[0], rows)
        found = {(carried_axes(op, position)[batch.axis], *batch[1:3]) for position, batch in batched.items()}
        if len(found) > 1 or (axis := found.pop()[0]) is None or not _others_repeat(op, axis, list(batched)):
            return None
        batch = max(batched.values(), key=lambda each: each.moved_by is not None)._replace(axis=axis)
        if isinstance(kind, ops.BatchMover):
            blocks = dims.product(op.inputs[1].values())
            outer = batch.outer * blocks if isinstance(kind, ops.SpaceToBatch) else _quotient(batch.outer, blocks)
            return None if outer is None else batch._replace(outer=outer)
        return batch

    def _repeated_for_each_example(self, op: Operator) -> BatchAxis | None:
        """As for an initial state of zeros, or a token that is put in front of each sequence."""
        if not isinstance(op.kind, ops.Fill | ops.BroadcastTo | ops.Tile | ops.Random):
            return None
        shape, seed = op.output.shape, op.inputs[0].shape if isinstance(op.kind, ops.Mover) else ()
        axis = next((axis for axis, dim in enumerate(shape) if dim in self._batch_dims), None)
        if axis is None or ((1,) * len(shape) + seed)[axis - len(shape)] != 1:
            return None
        return self._batch_dims[shape[axis]]._replace(axis=axis)

    def _through_subgraphs(self, op: Operator) -> list[BatchAxis | None]:
        is_loop = isinstance(op.kind, ops.While)
        operands = op.inputs if is_loop else op.inputs[1:]
        batches = [self.batched.get(x) for x in operands]
        for graph in op.kind.subgraphs:
            self.sizes.update(inner for inner, x in zip(graph.inputs, operands, strict=True) if x in self.sizes)
        first, second = op.kind.subgraphs
        if is_loop:
            results = self._settle(op, second, batches)
            self.trace(first, results)
            test = first.outputs[0]
        else:
            results, test = self.trace(first, batches), op.inputs[0]
            if _layouts(results) != _layouts(self.trace(second, batches)):
                raise FixedBatchError(op)
        outputs = [y for graph in op.kind.subgraphs for y in graph.outputs if y.producer]
        if test in self.batched or test in self.sizes or not self.sizes.isdisjoint(outputs):
            raise FixedBatchError(op)
        for y, inner in zip(op.outputs, second.outputs, strict=True):
            if inner in self.sizes:
                self.sizes.add(y)
        return results

    def _settle(self, op: Operator, body: Graph, batches: list[BatchAxis | None]) -> list[BatchAxis | None]:
        """A variable that starts the same for all examples may take on the batch by broadcasting."""
        while _layouts(results := self.trace(body, batches)) != _layouts(batches):
            for x, before, after in zip(op.inputs, batches, results, strict=True):
                if _layouts([before]) != _layouts([after]) and (before or not after or x.shape[after.axis] != 1):
                    raise FixedBatchError(op)
            batches = results
        return results


def _layouts(batches: Sequence[BatchAxis | None]) -> list[object]:
    return [batch and batch[:3] for batch in batches]


def _is_size_arithmetic(op: Operator) -> bool:
    return len(op.outputs) == 1 and op.output.dtype.kind == "i" and op.output.static_shape is not None


def _others_repeat(op: Operator, axis: int, batched: list[int]) -> bool:
    """Whether each operand without the batch is the same for every example, and fits any number of them."""
    for position, x in enumerate(op.inputs):
        if position not in batched and x.known_shape:
            axes = carried_axes(op, position)
            broadcasts = isinstance(op.kind, ops.Elementwise | ops.BatchMatMul)
            if axis in axes and not (broadcasts and x.shape[axes.index(axis)] == 1):
                return False
    return True


def _reshaped(op: Operator, before: Shape, batch: BatchAxis, after: Shape) -> BatchAxis | None:
    """The batch keeps its place among the elements, which must fall within one axis."""
    leading = dims.product(before[: batch.axis]) * batch.outer
    trailing = dims.product(before[batch.axis + 1 :]) * batch.inner
    for axis, dim in enumerate(after):
        outer = _quotient(leading, dims.product(after[:axis]))
        inner = _quotient(trailing, dims.product(after[axis + 1 :]))
        if isinstance(dim, Sym) and outer is not None and inner is not None:
            moved_by = batch.moved_by or (op if axis and not batch.axis else None)
            return BatchAxis(axis, outer, inner, moved_by)
    return None


def _quotient(a: Dim, b: Dim) -> Dim | None:
    return a // b if b != 0 and (a // b) * b == a else None
