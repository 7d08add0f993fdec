"""Diagonals and bands of matrices."""

from collections.abc import Sequence

from toco_py import ops
from toco_py.model import Array
from toco_py.transforms.builder import Builder, Size
from toco_py.transforms.compose.arrays import count_of, flat, known
from toco_py.transforms.compose.matrices import band, index_grid
from toco_py.transforms.lower.tensorflow.dialect import lowers
from toco_py.transforms.resolve.lowering import Lowering


@lowers("MatrixBandPart")
def band_part(g: Lowering, x: Array, below: Array, above: Array) -> Array:
    return band(g, x, count_of(g, below), count_of(g, above))


class _Diagonals:
    """How the diagonals `k` of a matrix are packed, highest first, into rows of equal length."""

    def __init__(self, g: Builder, k: Array | None, align: str) -> None:
        self.g, self.align = g, align
        offsets: Sequence[Size] = [0] if k is None else [count_of(g, k)] if k.size == 1 else k.ints()
        self.low, self.high = offsets[0], offsets[-1]
        self.is_single = self.low == self.high
        self.is_main = self.is_single and self.low == 0

    def length(self, offset: Size, rows: Size, columns: Size) -> Array:
        g = self.g
        return g.minimum(g.plus(rows, g.minimum(offset, 0)), g.sub(columns, g.maximum(offset, 0)))

    def longest(self, rows: Size, columns: Size) -> Size:
        g = self.g
        return known(g.minimum(g.plus(rows, g.minimum(self.high, 0)), g.sub(columns, g.maximum(self.low, 0))))

    def indent(self, offset: Array, rows: Size, columns: Size) -> Array:
        """Where a diagonal starts in its row."""
        g = self.g
        slack = g.sub(self.longest(rows, columns), self.length(offset, rows, columns))
        upper, lower = (slack if side == "RIGHT" else g.array(0) for side in self.align.split("_"))
        return g.where(g.less(offset, 0), lower, upper)

    def unpacked(self, packed: Array, rows: Size, columns: Size, elsewhere: Array) -> Array:
        g = self.g
        row, column = index_grid(g, rows, columns)
        offset = g.sub(column, row)
        is_inside = g.both(g.at_most(self.low, offset), g.at_most(offset, self.high))
        start = g.plus(g.mul(g.sub(self.high, offset), self.longest(rows, columns)), self.indent(offset, rows, columns))
        places = g.where(is_inside, g.plus(start, g.minimum(row, column)), 0)
        return g.where(is_inside, g.gather(packed if self.is_single else _merge_last(g, packed), places, -1), elsewhere)


def _merge_last(g: Builder, x: Array) -> Array:
    sizes = g.sizes(x)
    return g.reshape(x, [*sizes[:-2], g.product(sizes[-2:])])


@lowers("MatrixDiag", "MatrixDiagV2", "MatrixDiagV3")
def make_diagonal(g: Lowering, packed: Array, *given: Array, align: str = "LEFT_LEFT") -> Array:
    if not given:
        return g.add(ops.MatrixDiag(), packed)
    k, num_rows, num_cols, padding = given
    diagonals, length = _Diagonals(g, k, align), g.dim(packed, -1)
    rows, columns = count_of(g, num_rows), count_of(g, num_cols)
    if diagonals.is_main and padding.scalar() == 0 and {rows, columns} <= {-1, length}:
        return g.add(ops.MatrixDiag(), packed)
    least = g.sub(length, g.minimum(diagonals.high, 0)), g.plus(length, g.maximum(diagonals.low, 0))
    is_square = g.both(g.less(rows, 0), g.less(columns, 0))
    rows, columns = (
        known(g.where(is_square, g.maximum(*least), g.maximum(size, smallest)))
        for size, smallest in zip((rows, columns), least, strict=True)
    )
    return diagonals.unpacked(packed, rows, columns, padding)


@lowers("MatrixSetDiag", "MatrixSetDiagV2", "MatrixSetDiagV3")
def set_diagonal(g: Lowering, x: Array, packed: Array, k: Array | None = None, *, align: str = "LEFT_LEFT") -> Array:
    diagonals = _Diagonals(g, k, align)
    if diagonals.is_main:
        return g.add(ops.MatrixSetDiag(), x, packed)
    return diagonals.unpacked(packed, g.dim(x, -2), g.dim(x, -1), x)


@lowers("MatrixDiagPart", "MatrixDiagPartV2", "MatrixDiagPartV3")
def diagonal_part(
    g: Builder, x: Array, k: Array | None = None, padding: Array | None = None, *, align: str = "LEFT_LEFT"
) -> Array:
    diagonals, (rows, columns) = _Diagonals(g, k, align), g.sizes(x)[-2:]
    offset = g.array(diagonals.high)
    if not diagonals.is_single:
        offset = g.expand(g.add(ops.Range(), offset, g.sub(diagonals.low, 1), -1), 1)
    step = g.sub(g.range(diagonals.longest(rows, columns)), diagonals.indent(offset, rows, columns))
    places = g.plus(g.mul(g.sub(step, g.minimum(offset, 0)), columns), g.plus(step, g.maximum(offset, 0)))
    if diagonals.is_single or padding is None:
        return g.gather(_merge_last(g, x), places, -1)
    is_inside = g.both(g.at_most(0, step), g.less(step, diagonals.length(offset, rows, columns)))
    return g.where(is_inside, g.gather(_merge_last(g, x), g.where(is_inside, places, 0), -1), padding)


@lowers("Diag")
def tensor_diagonal(g: Lowering, x: Array) -> Array:
    return g.reshape(g.add(ops.MatrixDiag(), flat(g, x)), g.sizes(x) * 2)


@lowers("DiagPart")
def tensor_diagonal_part(g: Lowering, x: Array) -> Array:
    sizes = g.sizes(x)[: x.rank // 2]
    return g.reshape(diagonal_part(g, g.reshape(x, [g.product(sizes)] * 2)), sizes)


@lowers("Cross")
def cross(g: Lowering, a: Array, b: Array) -> Array:
    def turned(x: Array) -> Array:
        return g.gather(x, [1, 2, 0], -1)

    return turned(g.sub(g.mul(a, turned(b)), g.mul(turned(a), b)))
