"""Ops on strings, in the cases that need no string kernel."""

from __future__ import annotations

import numpy as np

from toco_py import ops
from toco_py.model import Array, Operator
from toco_py.schema.dtypes import BOOL, INT32, INT64, STRING
from toco_py.transforms.lower.tensorflow.dialect import DIALECT, lowers
from toco_py.transforms.refusals import NodesRefusedError
from toco_py.transforms.resolve.lowering import Lowering

_MOST_NUMBERS = 1 << 17  # in a table of their spellings
_MOST_STEPS_BACK = 32


@lowers("StringToHashBucket", "StringToHashBucketFast", "StringToHashBucketStrong", also_reads=["key"])
def hash_bucket(g: Lowering, words: Array, *, num_buckets: int) -> Array:
    """With one bucket, as for a vocabulary's unknown words, the hash does not matter."""
    if num_buckets != 1:
        raise NodesRefusedError([DIALECT.unsupported(g.node)])
    return g.zeros(g.shape(words), INT64)


@lowers("AsString")
def as_string(
    g: Lowering, x: Array, *, precision: int, scientific: bool, shortest: bool, width: int, fill: str
) -> Array:
    """Integers of a known range, such as class numbers, are looked up in a table."""
    if x.dtype == STRING and width < 0:
        return x
    if x.dtype == BOOL and width < 0:
        return g.gather(g.constant([b"false", b"true"], STRING), g.cast(x, INT32))
    is_plain = x.dtype.kind in "iu" and precision < 0 and not (scientific or shortest) and fill in ("", " ", "0", "-")
    pattern = f"%{fill}{width if width > 0 else ''}d".encode()

    def spelt(numbers: np.ndarray) -> Array:
        return g.constant(
            np.array([pattern % each for each in numbers.reshape(-1).tolist()], STRING).reshape(numbers.shape)
        )

    if is_plain and x.is_constant:
        return spelt(x.data)
    numbers = _possible_values(x, _MOST_STEPS_BACK) if is_plain else None
    if not numbers or numbers.stop - numbers.start > _MOST_NUMBERS:
        raise NodesRefusedError([DIALECT.unsupported(g.node)])
    return g.gather(
        spelt(np.array(numbers)), g.cast(g.sub(g.cast(x, INT64), numbers.start) if numbers.start else x, INT32)
    )


def _possible_values(x: Array, steps: int) -> range | None:
    if x.dtype == BOOL:
        return range(2)
    if x.dtype.kind not in "iu" or not steps:
        return None
    if x.is_constant:
        return range(int(x.data.min()), int(x.data.max()) + 1) if x.base.size else None
    found = _values_by_producer(x, steps - 1)
    limits = np.iinfo(x.dtype)
    if found and limits.min <= found.start and found.stop - 1 <= limits.max:
        return found
    return range(limits.min, limits.max + 1) if x.dtype.itemsize == 1 else None


def _values_by_producer(x: Array, steps: int) -> range | None:
    match x.producer:
        case Operator(ops.ArgExtremum(), [scores, axis]) if axis.is_constant:
            return _positions(scores, axis.ints()[0])
        case Operator(ops.TopK(), [scores, _]) if x is x.producer.outputs[1]:
            return _positions(scores, -1)
        case Operator(ops.Multinomial(), [scores, _]):
            return _positions(scores, -1)
        case Operator(ops.Add(), [source, offset]) if (shift := offset.scalar()) is not None:
            found = _possible_values(source, steps)
            return found and range(found.start + int(shift), found.stop + int(shift))
        case Operator(
            ops.Cast()
            | ops.Reshaping()
            | ops.Transpose()
            | ops.Tile()
            | ops.BroadcastTo()
            | ops.Gather()
            | ops.Cutter() as kind,
            inputs,
        ):
            return _possible_values(inputs[kind.data_input], steps)
    return None


def _positions(x: Array, axis: int) -> range | None:
    size = x.shape[axis]
    return range(size) if isinstance(size, int) else None
