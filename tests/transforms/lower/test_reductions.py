import numpy as np
import tensorflow as tf

from tests.support import floats, ints
from tests.transforms.lower.cases import Fixed, case, complexes, differential, f32, i32, i64, op

X, ROWS, NOTHING = floats(2, 3, 4), floats(5, 3), floats(0, 3)
GAPPED, SHUFFLED, TIED = i32(1, 1, 2, 4, 4), i32(2, -1, 0, 2, 0), ints(3, 6, low=0, high=3).astype(np.float32)
REAL, COMBINING = ("Sum", "Mean", "Prod", "Max", "Min"), ("Sum", "Prod", "Max", "Min")

CASES = [
    *(op(name, X, axes, keep_dims=True) for name in (*REAL, "EuclideanNorm") for axes in ([-1, 0], i32(1))),
    *(op(name, NOTHING, axes) for name in REAL for axes in ([0], i32(0))),
    case(
        "nothing of unknown rank",
        lambda x: [f(x, 0) for f in (tf.reduce_sum, tf.reduce_mean, tf.reduce_min)],
        NOTHING,
        shapes=[None],
        more=[[ROWS]],
    ),
    *(op(name, X > 0, [1]) for name in ("Any", "All")),
    *(op(name, TIED, -1, output_type=tf.int32) for name in ("ArgMax", "ArgMin")),
    case("mean of a selection", lambda x: [f(x[x > 9]) for f in (tf.reduce_sum, tf.reduce_mean, tf.reduce_max)], X),
    op("EuclideanNorm", complexes(2, 3), [1]),
    *(
        op(name, floats(2, length, 3), 1, exclusive=exclusive, reverse=reverse)
        for name in ("Cumsum", "Cumprod", "CumulativeLogsumexp")
        for length, exclusive, reverse in ((5, False, False), (19, True, True))
    ),
    *(op(f"Segment{name}", ROWS, ids) for name in REAL for ids in (GAPPED, [0, 0, 1, 1, 1])),
    *(op(f"UnsortedSegment{name}", ROWS, SHUFFLED, np.int32(4)) for name in COMBINING),
    op("UnsortedSegmentSum", ROWS, np.int32(1), 3),
    op("SegmentSum", NOTHING, i32()),
    *(op(f"SparseSegment{name}", ROWS, i32(4, 0, 0, 1, 3), GAPPED) for name in ("Sum", "Mean", "SqrtN")),
    *(op(f"SparseSegment{name}WithNumSegments", ROWS, GAPPED, GAPPED, 7) for name in ("Sum", "Mean", "SqrtN")),
    op("Bincount", GAPPED, np.int32(4), Fixed(f32())),
    op("Bincount", GAPPED, 6, floats(5)),
    op("DenseBincount", ints(3, 6, low=0, dtype=np.int64), Fixed(np.int64(5)), Fixed(i64()), binary_output=True),
    op("DenseBincount", ints(3, 6, low=0), 5, floats(3, 6)),
    op("HistogramFixedWidth", X, f32(-1, 1.5), 5),
    op("TopKV2", TIED, np.int32(3)),
    op("TopKV2", TIED, np.int16(3), index_type=tf.int16),
    case("ApproxTopK", tf.function(lambda x: tf.math.approx_min_k(x, 2, 0), jit_compile=True), ROWS, static=True),
    *(op("NthElement", X, np.int32(1), reverse=reverse) for reverse in (False, True)),
    op("InTopK", TIED, i32(0, 5, 2), k=2),
    op("InTopKV2", f32([1, 2, 3], [1, np.inf, 3], [3, 2, 1], [1, 2, 3]), i64(1, 1, 7, 0), np.int64(2)),
    *(
        op(name, np.sort(ints(2, length)), ints(2, 9, low=-11, high=12), out_type=tf.int64)
        for name in ("LowerBound", "UpperBound")
        for length in (7, 100)
    ),
    *(op(name, ints(20), out_idx=tf.int64) for name in ("Unique", "UniqueWithCounts")),
    *(op(name, ints(20), Fixed(i32())) for name in ("UniqueV2", "UniqueWithCountsV2")),
    op("ListDiff", ints(20), ints(11)),
    op("UnravelIndex", i32(0, 7, 23), i32(2, 3, 4)),
]

test_agrees_with_tensorflow = differential(CASES)
