"""Einstein sums, as transposes, reshapes and products."""

from __future__ import annotations

from toco_py import ops
from toco_py.errors import NodeError
from toco_py.model import Array
from toco_py.transforms.builder import Builder, Size


class _Term:
    """An array with a label for each axis."""

    def __init__(self, g: Builder, array: Array, labels: str) -> None:
        if len(labels) != array.rank:
            raise NodeError(f"the subscripts {labels!r} do not fit an operand of rank {array.rank}")
        self.g, self.array, self.labels = g, array, labels

    def take_diagonals(self) -> None:
        g = self.g
        for label in dict.fromkeys(self.labels):
            while self.labels.count(label) > 1:
                first = self.labels.index(label)
                pair = [first, self.labels.index(label, first + 1)]
                rest = [axis for axis in range(len(self.labels)) if axis not in pair]
                steps = g.range(g.dim(self.array, first))
                self.array = g.add(ops.GatherNd(), g.transpose(self.array, pair + rest), g.stack([steps, steps], 1))
                self.labels = label + "".join(self.labels[axis] for axis in rest)

    def sum_all_but(self, kept: str) -> None:
        self.array = self.g.reduce(ops.Sum, self.array, [i for i, label in enumerate(self.labels) if label not in kept])
        self.labels = self.only(kept)

    def only(self, wanted: str) -> str:
        return "".join(label for label in self.labels if label in wanted)

    def arranged(self, labels: str) -> Array:
        return self.g.transpose(self.array, map(self.labels.index, labels))

    def sizes(self, labels: str) -> list[Size]:
        return [self.g.dim(self.array, self.labels.index(label)) for label in labels]

    def as_matrices(self, batch: str, *groups: str) -> Array:
        """The batch axes, with 1 for those that it lacks, then one axis for each group of labels."""
        g, present = self.g, "".join(label for label in batch if label in self.labels)
        arranged = self.arranged(present + "".join(groups))
        if all(len(group) == 1 for group in groups) and batch.endswith(present):
            return arranged
        leading = [self.sizes(label)[0] if label in present else 1 for label in (batch if present else "")]
        return g.reshape(arranged, [*leading, *(g.product(self.sizes(group)) for group in groups)])


def einsum(g: Builder, equation: str, *inputs: Array) -> Array:
    """More than two operands are contracted from the left."""
    left, arrow, result = equation.replace(" ", "").partition("->")
    if not arrow:
        result = "..." + "".join(sorted(label for label in left if label.isalpha() and left.count(label) == 1))
    subscripts = left.split(",")
    hidden = [x.rank - len(text) + 3 if "..." in text else 0 for x, text in zip(inputs, subscripts, strict=True)]
    ellipsis = "".join(chr(0x3B1 + axis) for axis in range(max(hidden)))
    result = result.replace("...", ellipsis)
    terms = [
        _Term(g, x, text.replace("...", ellipsis[len(ellipsis) - count :]))
        for x, text, count in zip(inputs, subscripts, hidden, strict=True)
    ]
    for term in terms:
        term.take_diagonals()
        term.sum_all_but(result + "".join(other.labels for other in terms if other is not term))
    total = terms.pop(0)
    while terms:
        term = terms.pop(0)
        needed = "".join(dict.fromkeys(result + "".join(later.labels for later in terms)))
        total = _contract(g, total, term, needed)
    return total.arranged(result)


def _contract(g: Builder, a: _Term, b: _Term, result: str) -> _Term:
    """Keeps the labels that are in `result`."""
    shared = a.only(b.labels)
    batch = "".join(label for label in result if label in shared)
    depth = "".join(label for label in shared if label not in result)
    rows, columns = ("".join(label for label in result if label in x.labels and label not in shared) for x in (a, b))
    # Keep the operand that holds weights on the right; else choose the order that needs no transposed result.
    if a.array.is_constant != b.array.is_constant:
        swaps = a.array.is_constant
    else:
        swaps = bool(rows and columns) and result.index(columns[0]) < result.index(rows[0])
    if swaps:
        a, b, rows, columns = b, a, columns, rows
    if not depth:
        labels = batch + rows + columns
        return _Term(g, g.mul(a.as_matrices(labels), b.as_matrices(labels)), labels)
    if not batch and rows:  # the leading axes of a dense layer stay as they are
        rows = a.only(rows)
        left = a.as_matrices(rows[:-1], rows[-1], depth)
    else:
        left = a.as_matrices(batch, rows, depth)
    is_adjoint = bool(columns) and b.labels.index(depth[-1]) > b.labels.index(columns[-1])
    right = b.as_matrices(batch, *((columns, depth) if is_adjoint else (depth, columns)))
    product = g.add(ops.BatchMatMul(adj_y=is_adjoint), left, right)
    if len(columns) != 1 or not (len(rows) == 1 or (rows and not batch)):
        leading = [g.dim(product, axis) for axis in range(len(batch))]
        product = g.reshape(product, [*leading, *a.sizes(rows), *b.sizes(columns)])
    return _Term(g, product, batch + rows + columns)
