import numpy as np
import tensorflow as tf

from tests.support import floats
from tests.transforms.lower.cases import case, differential, i32, i64, op

INDICES, VALUES, SHAPE = i64([0, 1], [0, 3], [2, 0], [4, 2]), floats(4), i64(6, 4)
SPLITS, INNER = i64(0, 2, 2, 5), i64(0, 1, 4, 4, 6, 7)


def ragged(values, *levels):
    return tf.RaggedTensor.from_nested_row_splits(values, levels, validate=False)


def parts(x):
    return [*x.nested_row_splits, x.flat_values]


def sparse_parts(x):
    return [x.indices, x.values, x.dense_shape]


def bag_of_words(ids):
    present = tf.where(ids > 0)
    words = tf.SparseTensor(present, tf.gather_nd(ids, present), tf.shape(ids, tf.int64))
    return tf.nn.safe_embedding_lookup_sparse(tf.constant(floats(9, 3)), words)


CASES = [
    op("SparseReshape", INDICES, SHAPE, i64(2, -1, 3)),
    op("SparseReorder", INDICES[::-1], VALUES, SHAPE),
    op("SparseSlice", INDICES, VALUES, SHAPE, i64(0, 1), i64(9, 2)),
    *(op("SparseFillEmptyRows", INDICES[:count], VALUES[:count], SHAPE, np.float32(9)) for count in (4, 0)),
    op("SparseTensorDenseAdd", INDICES, VALUES, SHAPE, floats(6, 4)),
    op("SparseTensorDenseMatMul", INDICES, VALUES, SHAPE, floats(4, 3)),
    op("SparseTensorDenseMatMul", INDICES, VALUES, SHAPE, floats(3, 6), adjoint_a=True, adjoint_b=True),
    case("bag of words", bag_of_words, i64([3, 0, 1, 8], [0, 0, 0, 0], [2, 2, 0, 0])),
    op("RaggedRange", i32(0, 5, 9), i32(3, 5, 2), i32(2, 1, -3)),
    *(op("CTCGreedyDecoder", floats(9, 3, 3), i32(9, 0, 5), merge_repeated=flag) for flag in (False, True)),
    op("RaggedRange", 0.5, floats(4), 0.25),
    case(
        "RaggedGather",
        lambda x, *rest: parts(tf.gather(ragged(x, *rest[:2]), rest[2])),
        floats(7, 2),
        SPLITS,
        INNER,
        i32([2, 0], [1, 2]),
    ),
    case("to a tensor", lambda x, *levels: ragged(x, *levels).to_tensor(9.0), floats(7, 2), SPLITS, INNER),
    case("to a shape", lambda x, splits: ragged(x, splits).to_tensor(shape=[4, 2]), floats(5), SPLITS),
    case(
        "from row ids",
        lambda x, rows: tf.RaggedTensor.from_value_rowids(x, rows, 4).to_tensor(),
        floats(4),
        i64(0, 0, 2, 2),
    ),
    case("to sparse", lambda x, *levels: sparse_parts(ragged(x, *levels).to_sparse()), floats(7, 2), SPLITS, INNER),
]

test_agrees_with_tensorflow = differential(CASES)
