"""An entry of a graph's array table."""

from __future__ import annotations

import math
import weakref
from functools import reduce
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np

from toco_py.errors import NodeError, UnknownRankError
from toco_py.model import dims
from toco_py.model.dims import Dim, Shape
from toco_py.schema.dtypes import UNTYPED, DType, dtype_name

if TYPE_CHECKING:
    from toco_py.model.operator import Operator

# A dtype and a shape; the shape is None where even the rank is unknown.
Type: TypeAlias = tuple[DType, Shape | None]

ANONYMOUS = "#"  # starts the name of an array that the source model does not have
MAX_SYMBOLIC_ELEMENTS = 64
_MAX_INDICES = 1 << 24


class Quantization(NamedTuple):
    """real = scale * (stored - zero_point), with one pair in all or one for each index of `axis`."""

    scale: np.ndarray
    zero_point: np.ndarray
    axis: int = 0
    block_size: int = 0  # if not 0, each run of this many elements along the last axis has a scale
    bounds: tuple[np.ndarray, np.ndarray] | None = None  # the minimum and maximum that older files also record


class Table(NamedTuple):
    """A table of a .tflite file that is carried from reader to writer without being understood."""

    name: str
    fields: dict[str, Any]  # numbers, bytes for strings, NumPy vectors, tables and lists of tables


def compact(data: np.ndarray) -> np.ndarray:
    """The view with size 1 on each axis along which `data` is a broadcast."""
    if all(data.strides):
        return data
    return data[tuple(slice(None) if stride else slice(0, 1) for stride in data.strides)]


class Array:
    """A tensor: an input, a constant, or the result of an operator. Only `Graph` edits its links."""

    __slots__ = (
        "base",
        "dtype",
        "elements",
        "factors",
        "file_fields",
        "is_constant",
        "is_variable",
        "known_shape",
        "name",
        "producer",
        "quantization",
        "sample",
        "uses",
    )

    # A constant's value is `base` times each of `factors`. Big weights are multiplied only as they are written.
    base: np.ndarray

    def __init__(self, name: str, dtype: DType, shape: Shape | None) -> None:
        self.name = name
        self.dtype = dtype
        self.known_shape = shape
        self.is_constant = False
        self.is_variable = False  # a kernel keeps its state here between calls
        self.factors: tuple[np.ndarray, ...] = ()
        self.elements: np.ndarray | None = None  # of Dim, for small integer arrays such as shapes
        self.quantization: Quantization | None = None
        # Fields of the file's tensor that only the runtime reads: `sparsity` (`base` then holds just the stored
        # elements), `variant_tensors`, and `shape`, the sizes that an input has until it is resized.
        self.file_fields: dict[str, Any] | None = None
        self.sample: tuple[weakref.ref[np.ndarray], bytes] | None = None  # a large `base`, and a few of its bytes
        self.producer: Operator | None = None
        self.uses: dict[tuple[Operator, int], None] = {}  # an ordered set of (user, input position)

    def __repr__(self) -> str:
        return f"{self.name}: {dtype_name(self.dtype)}{dims.show(self.known_shape)}"

    @property
    def is_typed(self) -> bool:
        return self.dtype is not UNTYPED

    @property
    def is_anonymous(self) -> bool:
        return self.name[:1] == ANONYMOUS

    @property
    def type(self) -> Type:
        return self.dtype, self.known_shape

    @property
    def shape(self) -> Shape:
        if self.known_shape is None:
            raise UnknownRankError(
                "the rank of an operand is only known at run time. Give input shapes with --input NAME=1,224,224,3"
            )
        return self.known_shape

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Dim:
        return dims.product(self.shape)

    @property
    def static_shape(self) -> tuple[int, ...] | None:
        return None if self.known_shape is None else dims.static(self.known_shape)

    @property
    def data(self) -> np.ndarray:
        """A constant's value. Never edit it: it may be a view of a file or of another constant."""
        if not self.is_constant:
            raise NodeError(
                "an operand that must be a constant is computed at run time."
                " Fix the sizes that it follows from with --input NAME=SHAPE, or the values with --bind NAME=VALUE"
            )
        if self.factors:
            with np.errstate(all="ignore"):
                self.base, self.factors = np.asarray(reduce(np.multiply, self.factors, self.base)), ()
        return self.base

    def ints(self) -> list[int]:
        """A constant's elements, flattened."""
        if self.data.size > _MAX_INDICES:
            raise NodeError(f"an operand of shape {dims.show(self.shape)} is too large for a list of sizes or axes")
        values: list[int] = self.data.ravel().tolist()
        return values if self.dtype.kind == "i" else [int(value) for value in values]

    def scalar(self) -> float | None:
        """The one value of a real constant whose elements are all equal."""
        if not self.is_constant or self.dtype.kind not in "fiub" or not self.base.size or self.quantization:
            return None
        first: float = self.base.item(0)
        if self.base.item(-1) != first:
            return None
        if self.base.size == 1 and not self.factors:
            return first
        data = compact(self.data)
        return data.flat[0].item() if (data == data.flat[0]).all() else None

    def symbolic(self) -> np.ndarray | None:
        """The elements of a small integer array as Dims, with new symbols where nothing is known."""
        if self.elements is None:
            shape = self.static_shape
            if self.dtype.kind != "i" or self.dtype.itemsize < 4 or shape is None or self.quantization:
                return None
            count = math.prod(shape)
            if count > MAX_SYMBOLIC_ELEMENTS:
                return None
            if self.is_constant:
                return self.data.astype(object)
            self.elements = np.array([dims.unknown_value() for _ in range(count)], object).reshape(shape)
        return self.elements

    def values(self) -> list[Dim]:
        """The flattened elements of an index operand, whether constant or not."""
        if self.is_constant:
            return self.ints()  # type: ignore[return-value]
        elements = self.symbolic()
        if elements is None:
            raise UnknownRankError(
                "the length of a shape or index operand is only known at run time."
                " Give the inputs' shapes with --input NAME=1,224,224,3"
            )
        return list(elements.flat)

    def as_shape(self) -> Shape | None:
        """The shape that this operand's elements describe."""
        return None if self.static_shape is None else tuple(self.values())

    @property
    def users(self) -> list[Operator]:
        """The operators that read this array. The graph's outputs count as one."""
        return list(dict.fromkeys(user for user, _ in self.uses))

    @property
    def has_one_use(self) -> bool:
        return len(self.uses) == 1
