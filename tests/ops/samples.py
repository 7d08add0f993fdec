"""Operands for every builtin, and a way to run one builtin by itself."""

import io

import numpy as np

from tests.support import floats, ints
from toco_py import ops
from toco_py.exporters.tflite import write_model
from toco_py.model import Graph, Model, Signature
from toco_py.schema.dtypes import BFLOAT16, BOOL, FLOAT32, INT32, STRING, UINT8

SAME = ops.Border.SAME


def data(dtype, *shape, seed=0, low=-7):
    """Small values that are not zero, and that every dtype holds."""
    if dtype == STRING:
        return np.vectorize(lambda n: b"s" * n, [object])(ints(*shape, low=1, high=4, seed=seed))
    if dtype == BOOL:
        return ints(*shape, seed=seed) > 0
    if dtype == BFLOAT16:
        return ops.Cast(to=dtype).evaluate(data(FLOAT32, *shape, seed=seed))
    if dtype.kind == "c":
        return (floats(*shape, seed=seed) + 1j * floats(*shape, seed=seed + 9)).astype(dtype)
    if dtype.kind == "f":
        return floats(*shape, low=max(low, -3), high=3, seed=seed).astype(dtype)
    values = ints(*shape, low=1 if dtype.kind == "u" else low, high=8, seed=seed)
    return np.where(values == 0, 1, values).astype(dtype)


def _shaped(rank):
    return (2, 1, 2, 1, 2, 2, 1, 2, 3)[-rank:]


def sample(cls, dtype, rank=3):
    """A kind and its operands. Arrays are fed at run time; lists and numbers are int32 constants."""
    shape = _shaped(rank)
    x, y = data(dtype, *shape), data(dtype, *shape, seed=1)
    positive, image, one = data(dtype, *shape, low=1), data(dtype, 2, 4, 6, 4), data(dtype, seed=2)
    smaller, flags = data(dtype, *shape[:-1], 1, seed=1), data(BOOL, *shape, seed=3)
    ids, boxes = ints(2, low=0, high=2), np.sort(floats(6, 2, 2), 1).reshape(6, 4)
    pads = [[1, 0]] * (rank - 1) + [[1, 2]]
    pool = {"filter_height": 2, "filter_width": 3, "stride_h": 2, "padding": SAME}
    bias, suppression = data(dtype, 4), (boxes, floats(6), 3, np.float32(0.5), np.float32(-1))
    table = {
        (ops.Log, ops.Sqrt, ops.Rsqrt): ({}, positive),
        ops.LeakyRelu: ({"alpha": 0.3}, x),
        ops.Cast: ({"to": INT32 if dtype == FLOAT32 else FLOAT32}, x),
        ops.Bitcast: ({"to": UINT8}, x),
        ops.Bucketize: ({"boundaries": (-1.0, 1.0, 2.5)}, x),
        ops.FakeQuant: ({"min": -1.0, "max": 2.0}, x),
        (ops.Unary, ops.Measuring, ops.Where, ops.AlongLastAxis): ({}, x),
        (ops.Pow, ops.RightShift): ({}, positive, data(dtype, *shape[:-1], 1, low=1)),
        (ops.Atan2, ops.AddN): ({}, x, y),
        ops.Binary: ({}, x, smaller),
        ops.SelectV2: ({}, flags, x, smaller),
        ops.Select: ({}, flags, x, y),
        ops.BroadcastArgs: ({}, np.array([2, 1]).astype(dtype), np.array([4, 1, 3]).astype(dtype)),
        ops.Fill: ({}, list(shape), one),
        ops.Range: ({}, *(np.array(value).astype(dtype) for value in (1, 8, 2))),
        ops.Multinomial: ({}, data(dtype, 2, 3), 4),
        ops.Random: ({}, np.array([2, 3]).astype(dtype)),
        ops.Pool: (pool, image),
        ops.Resize: ({"half_pixel_centers": True}, image, [5, 9]),
        (ops.SpaceToDepth, ops.DepthToSpace): ({"block_size": 2}, image),
        ops.SpaceToBatch: ({}, image, [2, 3], [[1, 1], [0, 3]]),
        ops.BatchToSpace: ({}, image, [2, 1], [[1, 1], [0, 3]]),
        ops.NonMaxSuppressionV5: ({}, *suppression, np.float32(0)),
        ops.NonMaxSuppressionV4: ({}, *suppression),
        ops.Gather: ({"axis": rank - 1}, x, ids),
        ops.GatherNd: ({}, x, np.zeros((2, 2), INT32)),
        ops.EmbeddingLookup: ({}, ids, data(dtype, 2, 3)),
        ops.ScatterNd: ({}, np.array([[2], [0]], INT32), data(dtype, 2, *shape[1:]), [3, *shape[1:]]),
        ops.SparseToDense: ({}, np.zeros((1, rank), INT32), list(shape), data(dtype, 1), one),
        ops.OneHot: ({"axis": 0}, ints(*shape[1:], low=-1, high=4), 3, one, data(dtype, seed=5)),
        ops.Unique: ({}, data(dtype, 20)),
        ops.SegmentSum: ({}, data(dtype, 3, *shape[1:]), np.array([0, 0, 1], INT32)),
        ops.UnsortedSegment: ({}, data(dtype, 4, *shape[1:]), np.array([2, -1, 0, 2], INT32), 4),
        ops.MatrixDiag: ({}, data(dtype, *shape[1:])),
        ops.MatrixSetDiag: ({}, x, data(dtype, *shape[:-1])),
        ops.Reshape: ({}, x, [-1, 3]),
        ops.Squeeze: ({}, x),
        ops.ExpandDims: ({}, data(dtype, *shape[1:]), 1),
        ops.Transpose: ({}, x, list(range(rank))[::-1]),
        (ops.Reverse, ops.Reduction): ({}, x, [rank - 1]),
        ops.ReverseSequence: ({"seq_dim": rank - 1, "batch_dim": rank - 2}, x, np.array([2, 3], INT32)),
        ops.Concatenation: ({"axis": rank - 1}, x, smaller),
        ops.Pack: ({"values_count": 2, "axis": 1}, data(dtype, *shape[1:]), data(dtype, *shape[1:], seed=1)),
        ops.Tile: ({}, x, [2] + [1] * (rank - 2) + [2]),
        ops.BroadcastTo: ({}, smaller, list(shape)),
        ops.PadV2: ({}, x, pads, one),
        ops.MirrorPad: ({"mode": 1}, x, pads),
        ops.Pad: ({}, x, pads),
        (ops.ArgExtremum, ops.Cumsum): ({}, x, rank - 1),
        ops.TopK: ({}, x, 2),
        ops.LocalResponseNormalization: ({"radius": 1, "bias": 1.0, "alpha": 0.5, "beta": 0.7}, image),
        ops.Slice: ({}, x, [0] * (rank - 1) + [1], [-1] * rank),
        ops.StridedSlice: ({"end_mask": 2**rank - 1}, x, [0] * rank, [0] * rank, [1] * (rank - 1) + [2]),
        ops.Split: ({"num_splits": 3}, rank - 1, x),
        ops.SplitV: ({"num_splits": 2}, x, [1, -1], rank - 1),
        ops.Unpack: ({"num": 3, "axis": rank - 1}, x),
        ops.DynamicUpdateSlice: ({}, x, smaller, np.full(rank, 5, INT32)),
        ops.FullyConnected: ({"keep_num_dims": True}, x, data(dtype, 4, 3), bias),
        ops.BatchMatMul: ({"adj_y": True}, x, y),
        ops.Conv2D: ({"padding": SAME, "stride_w": 2}, image, data(dtype, 4, 2, 3, 2), bias),
        ops.DepthwiseConv2D: ({"dilation_h_factor": 2}, image, data(dtype, 1, 2, 3, 4), bias),
        ops.TransposeConv: ({"padding": SAME, "stride_h": 2}, [2, 7, 6, 4], data(dtype, 4, 3, 2, 4), image, bias),
        ops.Conv3DTranspose: ({"stride_d": 2}, [1, 4, 4, 7, 4], data(dtype, 2, 1, 2, 4, 4), image[None], bias),
        ops.Conv3D: ({"padding": SAME, "stride_h": 2}, image[None], data(dtype, 2, 2, 3, 4, 4), bias),
        ops.Rfft2d: ({}, x, [2, 4]),
    }
    options, *operands = next(row for kinds, row in table.items() if issubclass(cls, kinds))
    return cls(**options), operands


def builtins():
    """The classes that have a kernel of their own. Control flow and state are tested with their lowerings."""
    families = ["binary", "generators", "images", "indexing", "layout", "linear", "reductions", "slicing", "unary"]
    return [
        cls
        for cls in vars(ops).values()
        if isinstance(cls, type) and issubclass(cls, ops.Builtin) and "code" in vars(cls) and cls.code
        if cls.__module__.rpartition(".")[2] in families and cls not in (ops.Quantize, ops.Dequantize)
    ]


def single_operator(kind, operands):
    """The operator, the values to feed, and the file. NumPy has no bfloat16, so it enters and leaves as float32."""
    graph, fed, arrays = Graph(), [], []
    for value in operands:
        if not isinstance(value, np.ndarray | np.generic):
            arrays.append(graph.constant(value, INT32))
            continue
        fed.append(visible(value))
        x = graph.add_input(fed[-1].dtype, value.shape)
        arrays.append(graph.add(ops.Cast(to=BFLOAT16), x) if value.dtype == BFLOAT16 else x)
    op = graph.add_operator(kind, arrays)
    graph.outputs = [graph.add(ops.Cast(to=FLOAT32), y) if y.dtype == BFLOAT16 else y for y in op.outputs]
    file = io.BytesIO()
    write_model(Model([Signature("", graph, [], [])]), file)
    return op, fed, file.getvalue()


def visible(value):
    return ops.Cast(to=FLOAT32).evaluate(value) if value.dtype == BFLOAT16 else value


def evaluated(op, operands):
    """What the class says that the results are, or None if only the kernel knows."""
    results = op.kind.evaluate(*(np.asarray(x, None if hasattr(x, "dtype") else INT32) for x in operands))
    if results is NotImplemented:
        return None
    results = results if isinstance(results, list) else [results]
    return [visible(np.asarray(value).astype(y.dtype)) for value, y in zip(results, op.outputs, strict=True)]
