import numpy as np
import tensorflow as tf
from tensorflow.compiler.tf2xla.python import xla

from tests.support import check, floats, ints
from tests.transforms.lower.cases import Fixed, case, differential, f32, i32, i64, op, raw

X, M, IMAGE = floats(2, 3, 4), floats(4, 5), floats(4, 4, 6, 4)
POINTS, PADS = i32([1, 2], [0, 0], [1, 2]), i32([1, 0], [0, 2], [1, 1])
PASSING = """Identity Snapshot StopGradient PreventGradient GuaranteeConst DeepCopy DebugGradientIdentity
    DebugIdentityV2 Shape Size Rank"""
ALIGNMENTS = ("LEFT_LEFT", "LEFT_RIGHT", "RIGHT_LEFT", "RIGHT_RIGHT")


def checked(x):
    with tf.control_dependencies([tf.debugging.Assert(tf.size(x) > 0, [x]), tf.no_op(), raw.ControlTrigger()]):
        return tf.compat.v1.placeholder_with_default(x, x.shape) + 1


def printed(x):
    with tf.control_dependencies([tf.print(end="")]):
        return raw.Print(input=x, data=[], first_n=0)


def called(x):
    double = tf.function(lambda y: y * 2).get_concrete_function(tf.TensorSpec(None))
    double.add_to_graph(x.graph)
    batching = {"num_batch_threads": 1, "max_batch_size": 2, "batch_timeout_micros": 0}
    return [
        raw.PartitionedCall(args=[x], Tout=[x.dtype], f=double),
        raw.StatefulPartitionedCall(args=[x], Tout=[x.dtype], f=double),
        raw.BatchFunction(in_tensors=[x], captured_tensors=[], f=double, Tout=[x.dtype], **batching),
    ]


def assigned(x, value):
    masks = {"shrink_axis_mask": 1, "end_mask": 2}
    return raw.TensorStridedSliceUpdate(input=x, begin=[1, 2], end=[2, 0], strides=[1, -2], value=value, **masks)


def xla_slices(x, start):
    return xla.dynamic_update_slice(x, -xla.dynamic_slice(x, start, [2, 3]), start + 2)


def on_a_copy(function):
    return lambda x, rows, values: function(x=raw.DeepCopy(x=x), i=rows, v=values)


def of_unknown_rank(x):
    best = tf.argmax(x, -1)
    cuts = [tf.split(x, 2, -1), tf.split(x, [1, 2], 1), tf.unstack(x, 4, -1), x[1, :2], tf.gather(x, [1], axis=-1)]
    return [cuts, tf.one_hot(best, 4), tf.math.top_k(x, 2), tf.pad(-x, PADS), tf.tile(x * 2, [1, 2, 1])]


CASES = [
    *(op(name, X) for name in PASSING.split()),
    *(op(name, X, message="") for name in ("CheckNumerics", "CheckNumericsV2")),
    op("EnsureShape", X, shape=[2, None, 4]),
    case("checks", checked, X),
    case("prints", printed, X),
    case("calls", called, X),
    case("DeviceIndex", lambda x: x + raw.DeviceIndex(device_names=["GPU", "CPU"]), ints(3)),
    case("FakeParam", lambda x: x + tf.size(raw.FakeParam(dtype=tf.float32, shape=[0])), ints(3)),
    case("several", lambda a, b: [tf.identity_n([a, b]), raw.ShapeN(input=[a, b], out_type=tf.int64)], X, M),
    *(op("ToBool", x) for x in (np.float32(0), np.bool_(True), floats(0), X)),
    op("Reshape", X, i64(-1, 6)),
    op("ExpandDims", X, np.int32(-2)),
    op("Squeeze", floats(2, 1, 3), axis=[-2]),
    op("Transpose", X, i64(2, 0, 1)),
    op("InvertPermutation", i32(2, 0, 1)),
    op("Tile", X, i32(2, 1, 3)),
    op("BroadcastTo", M, i32(2, 4, 5)),
    op("BroadcastArgs", i32(3, 1), i32(2, 1, 5)),
    *(op("BroadcastGradientArgs", i32(3, 1), other) for other in (i32(2, 1, 5), i32(3, 1), i32(1, 1))),
    op("Fill", i32(2, 3), np.float32(7)),
    op("Empty", i32(2, 3), dtype=tf.float32, init=True),
    op("Range", np.int32(9), np.int32(1), np.int32(-3)),
    *(op("Where", flags) for flags in (X > 0, X.round())),
    op("OneHot", ints(2, 3, low=0, high=5, dtype=np.uint8), 4, 1.0, 0.5, axis=1),
    case("joins", lambda a: [tf.concat([a, a], -1), raw.Concat(concat_dim=0, values=[a, a]), tf.stack([a, a], 1)], X),
    case("joins of unknown rank", lambda a: [tf.concat([a, a], -1), tf.stack([a, a], -1)], X, shapes=[None]),
    case("ParallelConcat", lambda a, b: tf.parallel_stack([a, b]), X, -X, static=True),
    case("ConcatOffset", lambda a, b: raw.ConcatOffset(concat_dim=1, shape=[a, b, a]), i32(2, 3), i32(2, 5)),
    case("cuts", lambda x: [tf.unstack(x, 3, 1), tf.split(x, 2, -1), tf.split(x, [1, -1], 1)], X),
    case("unstack of nothing", lambda x: tf.unstack(tf.boolean_mask(x, x[:, 0] > 9), 5, 1), M),
    op("Slice", X, i64(0, 1, 1), i64(-1, 2, 1)),
    case("StridedSlice", lambda x: [x[None, ..., ::-2], x[1, -2:], x[:, :, ..., 1:], x[0, 0][..., ::-1]], X),
    case("new axes", lambda x, i: x[None, i, None, ..., None, 1:], X, np.int32(-1)),
    op("StridedSlice", X, [-1, 1], [0, 3], [1, 1], begin_mask=3, shrink_axis_mask=1),
    op("SparseToDense", np.int32(3), [5], np.float32(2), -1.0),
    op("SparseToDense", i32(1, 3), [5], np.float32(2), -1.0),
    case("XLA slices", tf.function(xla_slices, jit_compile=True), M, i32(3, -1), static=True),
    op("Pad", X, PADS),
    op("PadV2", X, PADS, np.float32(3)),
    op("MirrorPad", X, PADS, mode="REFLECT"),
    *(op("ReverseV2", X, axes) for axes in ([0, -1], i32(2, 0), i32())),
    op("Reverse", X, [True, False, True]),
    op("ReverseSequence", X, i32(1, 3), seq_dim=2),
    *(op("Roll", X, *given) for given in (([1, -7, 2], [0, 2, -1]), (i32(5, -1), i32(-1, 1)), (np.int64(2), 1))),
    op("Gather", X, i32(1, 0, 1)),
    op("GatherV2", X, i64([0, 3], [2, 2]), -1, batch_dims=1),
    op("GatherNd", X, POINTS),
    op("ScatterNd", POINTS, floats(3, 4), i32(2, 3, 4)),
    *(op(f"TensorScatter{how}", X, POINTS, floats(3, 4)) for how in ("Update", "Add", "Sub", "Max", "Min")),
    op("TensorScatterUpdate", X, i64([1, 2]), floats(1, 4)),
    op("TensorScatterUpdate", X > 0, i32([1], [0]), X < 1),
    op("TensorScatterMax", f32(-np.inf, -np.inf, 0), i32([1]), f32(2)),
    op("ScatterNdNonAliasingAdd", X, POINTS, floats(3, 4)),
    case("TensorStridedSliceUpdate", assigned, X, floats(4)),
    *(
        case(f.__name__, on_a_copy(f), M, i32(3, 0), floats(2, 5))
        for f in (raw.InplaceUpdate, raw.InplaceAdd, raw.InplaceSub)
    ),
    case("unknown rank", of_unknown_rank, X, shapes=[None]),
    case("unstack of no rows", lambda x: tf.unstack(x, axis=1), floats(0, 4), shapes=[[None, 4]]),
    op("SparseToDense", POINTS[:2], i32(2, 3), f32(1, 2), np.float32(-1), validate_indices=False),
    op("SparseToDense", i32([0, 1, 0, 1, 1], [1, 0, 0, 1, 0]), [2] * 5, np.float32(3), -1.0),
    op("DynamicPartition", X, i32([0, 2, 2], [2, 0, 2]), num_partitions=3),
    *(
        case(
            name, lambda *xs, name=name: getattr(raw, name)(indices=xs[:2], data=xs[2:]), i32(3, 0, 2, 1), last, M, M[0]
        )
        for name, last in (("DynamicStitch", np.int32(2)), ("ParallelDynamicStitch", np.int32(4)))
    ),
    op("SpaceToBatch", IMAGE, i32([1, 1], [0, 2]), block_size=2),
    op("BatchToSpace", IMAGE, i32([1, 1], [0, 2]), block_size=2),
    *(op("SpaceToBatchND", IMAGE, block, PADS[: len(block)]) for block in ([5], i32(5, 2), i32(5, 4, 3))),
    *(op("BatchToSpaceND", IMAGE, block, PADS[: len(block)]) for block in ([2], i32(2, 2), i32(2, 1, 2))),
    *(op(name, IMAGE, block_size=2) for name in ("SpaceToDepth", "DepthToSpace")),
    op("DataFormatDimMap", i32(-1, 1, 0)),
    *(
        op("DataFormatVecPermute", sizes, src_format="NHWC", dst_format="NCWH")
        for sizes in (i32(1, 2, 3, 4), i32(5, 6))
    ),
    *(op("MatrixBandPart", x, *band) for x in (X, f32([1, np.inf], [2, 3])) for band in ((-1, 0), i32(1, -1), (0, 1))),
    *(op(name, X) for name in ("MatrixDiag", "MatrixDiagPart")),
    op("Diag", M),
    op("DiagPart", floats(2, 3, 2, 3)),
    op("MatrixSetDiag", X, floats(2, 3)),
    op("MatrixDiagV2", M, 2, -1, -1, 9.0),
    op("MatrixDiagV2", M, -1, 6, 8, 0.0, static=True),
    op("MatrixDiagV3", M, 0, -1, -1, 0.0),
    op("MatrixSetDiagV2", X, floats(2, 2), -1),
    op("MatrixDiagPartV2", X, 2, 0.0),
    *(op("MatrixDiagV3", X, [-1, 1], -1, -1, np.float32(9), align=align, static=True) for align in ALIGNMENTS),
    *(op("MatrixSetDiagV3", M, floats(5, 4), [-2, 2], align=align, static=True) for align in ALIGNMENTS),
    *(op("MatrixDiagPartV3", X, [-2, 3], np.float32(9), align=align) for align in ALIGNMENTS),
    op("Cross", floats(2, 3), floats(2, 3, seed=1)),
    op("Identity", Fixed(X)),
]

test_agrees_with_tensorflow = differential(CASES)


def test_a_diagonal_that_is_chosen_at_run_time():
    def function(x, k):
        part = tf.linalg.diag_part(x, k=k)
        return part, tf.linalg.diag(part, k=k), tf.linalg.set_diag(x, -part, k=k)

    x = floats(2, 3, 4)
    check(function, x, np.int32(1), more=[[x, np.int32(k)] for k in (0, -2, 3)])


def test_one_hot_of_ids_beyond_32_bits():
    check(lambda ids: tf.one_hot(ids, 3), np.int64([2, -1, 2**32 + 1, 1 - 2**32]))
