"""Single ops, with open sizes, run-time operands and older opsets."""

import random
import re

import numpy as np
import pytest

from tests.support import ROOT, RUNTIMES, floats, ints, invoke
from tests.transforms.lower.onnx.cases import (
    Open,
    case,
    check_model,
    check_node,
    convert_model,
    each_case,
    fed,
    in_reference,
    longs,
    node_model,
    onnx,
    opened,
    parse,
    refusal,
)
from toco_py.transforms.lower.onnx import DIALECT

X = opened([2, 3, 4], [3, 5, 4])
POSITIVE = opened([2, 3, 4], [3, 5, 4], low=0.1)
SMALL = opened([2, 3, 4], [3, 5, 4], low=-0.9, high=0.9)
IMAGE = opened([1, 4, 3, 5], [2, 4, 6, 2])
HALVES = Open(*(x.astype(np.float16) for x in X))
LONGS = Open(*(ints(*x.shape, dtype=np.int64) for x in X))
FLAGS = Open(*(x > 0 for x in X))
ROW = floats(4, low=0.5)
END = np.iinfo(np.int64).max
UNARY = """
    Abs Neg Sign Ceil Floor Round Exp Sin Cos Erf Atan Sinh Cosh Asinh Reciprocal Relu Sigmoid Tanh HardSwish
    HardSigmoid LeakyRelu Elu Selu Celu Gelu Softplus Softsign Mish ThresholdedRelu Shrink IsNaN Identity Shape Size
    Flatten Transpose NonZero
"""
BINARY = "Add Sub Mul Div Less GreaterOrEqual Equal Sum Mean Max Min PRelu"
NEWEST = {"opset": 29, "oracle": in_reference}


def indices(first, second, size):
    return Open(*(ints(*shape, low=-size, high=size, dtype=np.int64) for shape in (first, second)))


@each_case(
    *(case(op, X) for op in UNARY.split()),
    *(case(op, SMALL) for op in ("Tan", "Asin", "Acos", "Atanh")),
    *(case(op, POSITIVE) for op in ("Log", "Sqrt")),
    *(case(op, SMALL, **NEWEST) for op in ("Expm1", "Log1p", "Swish")),
    *(case(op, X, POSITIVE, **NEWEST) for op in ("SwiGLU", "GeGLU")),
    *(case(op, X, ROW) for op in BINARY.split()),
    *(case(op, LONGS, longs(2, -3, 4, 5)) for op in ("Add", "Div", "Mod", "Max", "Equal", "BitwiseOr")),
    *(case(op, HALVES, ROW.astype(np.float16), tolerance=1e-3) for op in ("Add", "MatMul")),
    *(case(op, FLAGS, np.array([True, False] * 2)) for op in ("And", "Or", "Xor")),
    case("Mod", X, ROW, fmod=1),
    case("Mod", LONGS, longs(2, -3, 4, 5), fmod=1),
    case("Pow", POSITIVE, longs(2, -1, 0, 3)),
    case("Pow", LONGS, np.int64(3)),
    case("Pow", Open(*(x | 1 for x in LONGS)), longs(2, -3, 0, 5)),
    case("Elu", X, alpha=0.3),
    case("Celu", X, alpha=-2.0),
    case("Gelu", X, approximate="tanh"),
    case("Clip", X, opset=7, min=-0.5),
    case("Clip", X, None, fed(np.float32(0.5))),
    case("Clip", LONGS, np.int64(3), np.int64(-1)),
    case("PRelu", IMAGE, floats(4, 1, 1)),
    case("Dropout", X, outputs=2),
    case("IsInf", fed(np.array([1, np.inf, -np.inf, np.nan], np.float32)), detect_negative=0),
    *(case("Cast", X, to=to) for to in (3, 6, 7, 9, 10, 11)),
    case("CastLike", LONGS, ROW),
    *(case(op, X, opset=8, alpha=0.5, beta=2.0) for op in ("Affine", "ScaledTanh", "ParametricSoftplus")),
    case("Scale", X, opset=8, scale=3.0),
    case("ImageScaler", IMAGE, opset=8, scale=0.5, bias=ROW.tolist()),
    case("Crop", IMAGE, opset=8, border=[1, 1, 0, 1]),
    case("Crop", IMAGE, opset=8, border=[0, 1, 0, 0], scale=[2, 1]),
    case("DynamicSlice", X, longs(1), fed(longs(-1)), longs(2), opset=9),
    case("Where", FLAGS, X, np.float32(2)),
    *(case(op, X, opset=opset, axis=1) for op in ("Softmax", "LogSoftmax", "Hardmax") for opset in (11, 13)),
)  # fmt: skip
def test_elementwise(op, inputs, attributes):
    check_node(op, *inputs, **attributes)


@each_case(
    case("Shape", X, start=-2, end=9),
    case("Reshape", X, longs(0, -1, 2)),
    case("Reshape", X, Open(longs(0, -1, 2), longs(5, 3, 0))),
    *(case("Flatten", X, axis=axis) for axis in (0, -1, 3)),
    case("Squeeze", opened([1, 3, 1], [1, 5, 1]), axes=[-1], opset=11),
    case("Squeeze", opened([1, 3, 1], [1, 5, 1]), Open(longs(-1), longs(0))),
    case("Unsqueeze", X, axes=[4, 0], opset=7),
    case("Unsqueeze", X, Open(longs(-1, 1), longs(2, 0))),
    case("Concat", X, X, axis=-2),
    case("Expand", opened([3, 1], [1, 1]), Open(longs(2, 1, 4), longs(1, 5, 1))),
    case("Expand", X, longs(2, 1, 1, 4)),
    case("Tile", X, Open(longs(1, 2, 1), longs(2, 1, 3))),
    case("ConstantOfShape", Open(longs(2, 3), longs(0, 2))),
    case("Range", Open(np.array(1), np.array(9)), np.int64(7), np.int64(2)),
    case("Range", np.float32(1), Open(np.array(-2, np.float32), np.array(3, np.float32)), fed(np.float32(-0.7))),
    case("EyeLike", opened([3, 4], [5, 2]), k=-1),
    case("Trilu", X, Open(np.array(1), np.array(-2)), upper=0),
    case("Slice", X, starts=[1, -2], ends=[END, -1], axes=[1, 2], opset=9),
    case("Slice", X, longs(1), longs(3), Open(longs(-1), longs(1))),
    case("Split", X, axis=2, split=[1, 3], outputs=2, opset=11),
    case("Split", X, axis=1, num_outputs=2, outputs=2),
    case("Split", X, Open(longs(1, 2), longs(4, 1)), axis=1, outputs=2),
    case("Pad", X, pads=[0, 1, 2, 0, 0, 1], value=1.5, opset=7),
    *(case("Pad", X, longs(2, 1, 1, 2), None, longs(-1, 1), mode=mode) for mode in ("reflect", "edge", "wrap")),
    *(case("Pad", X, Open(longs(0, 1, -1, 0, 1, 2), longs(1, -2, 0, 0, 0, -1)), mode=mode)
      for mode in ("constant", "edge")),
    case("CenterCropPad", X, longs(4, 1), axes=[1, 2]),
    *(case("Gather", X, np.int64(index), axis=1) for index in (0, -1, -2)),
    case("Gather", X, longs(0, -1, 2), axis=1),
    case("Gather", X, indices([2, 2], [3, 1], 3), axis=1),
    case("GatherElements", X, indices([2, 5, 3], [2, 1, 3], 3), axis=1),
    case("GatherND", X, indices([2, 2, 1], [3, 2, 1], 3), batch_dims=1),
    case("GatherND", X, longs(-1, -2)),
    *(case("ScatterND", X, fed(longs(1, -1, 0, 2, 1, -1).reshape(3, 2)), fed(floats(3, 4)), reduction=reduction)
      for reduction in ("add", "mul", "max", "min")),
    case("ScatterND", X, longs(1, -1), fed(floats(4))),
    case("ScatterElements", X, indices([2, 1, 3], [3, 1, 3], 3), opened([2, 1, 3], [3, 1, 3]), axis=1),
    case("ScatterElements", X, indices([2, 3, 6], [3, 2, 6], 4), opened([2, 3, 6], [3, 2, 6]), axis=-1,
         reduction="add"),
    *(case("TensorScatter", X, opened([2, 2, 4], [3, 1, 4]), Open(longs(1, 0), longs(4, 2, 0)), mode=mode, **NEWEST)
      for mode in ("linear", "circular")),
    case("OneHot", indices([2, 3], [4, 1], 7), np.int64(5), floats(2), axis=1),
    case("Compress", X, fed([False, True, True]), axis=1),
    case("ReverseSequence", X, Open(longs(3, 1), longs(2, 5, 0)), batch_axis=0, time_axis=1),
    *(case("Unique", Open(*(x // 9 for x in LONGS)), outputs=4, sorted=is_sorted, **axis)
      for is_sorted in (0, 1) for axis in ({}, {"axis": 1})),
    case("Pack", fed(ints(2, 11, low=0, high=8, dtype=np.uint8)), bits=3, output_type=12, **NEWEST),
    case("Pack", fed(ints(7, 2, low=0, high=3, dtype=np.uint8)), radix=3, group_size=5, axis=0, **NEWEST),
    case("Unpack", fed(ints(2, 4, low=0, high=256, dtype=np.uint8)), np.int64(6), bits=5, **NEWEST),
)  # fmt: skip
def test_arrays(op, inputs, attributes):
    check_node(op, *inputs, **attributes)


@pytest.mark.parametrize("seed", range(30))
def test_slice(seed):
    rng = random.Random(seed)
    bounds = [longs(*rng.choices([0, 1, 2, 4, 9, -1, -2, -4, -9, END - 1, -END], k=2)) for _ in "ab"]
    steps = longs(*rng.choices([1, 1, 2, -1, -2], k=2))
    check_node("Slice", X, *(fed(each) if rng.random() < 0.3 else each for each in bounds), longs(-2, 0), steps)


REDUCTIONS = [
    f"Reduce{name}" for name in ["Sum", "Mean", "Prod", "Max", "Min", "L1", "L2", "SumSquare", "LogSum", "LogSumExp"]
]
LABELS = Open(*(ints(*shape, low=0, high=4, dtype=np.int64) for shape in ([1, 3, 5], [2, 6, 2])))


@each_case(
    *(case(op, POSITIVE, axes=[0, -1], keepdims=0, opset=11) for op in REDUCTIONS),
    *(case(op, POSITIVE, Open(longs(1), longs(-1))) for op in REDUCTIONS),
    case("ReduceSum", LONGS, keepdims=0),
    case("ReduceSum", X, noop_with_empty_axes=1),
    case("ReduceMax", FLAGS, longs(1)),
    case("ArgMax", Open(*(x.round() for x in X)), axis=-1, select_last_index=1),
    case("ArgMin", LONGS, axis=1, keepdims=0),
    case("CumSum", X, np.int64(-2), exclusive=1, reverse=1),
    case("CumProd", X, np.int64(1), reverse=1, **NEWEST),
    case("LogCumSumExp", X, axis=1, **NEWEST),
    case("TopK", X, k=2, axis=1, outputs=2, opset=9),
    case("TopK", LONGS, Open(longs(2), longs(3)), largest=0, outputs=2),
    *(case("MatMul", a, b)
      for a, b in [(X, floats(4, 5)), (X, ROW), (ROW, opened([2, 4, 3], [1, 4, 5])), (fed(ROW), ROW)]),
    case("Gemm", opened([4, 2], [4, 3]), floats(5, 4), floats(1, 5), transA=1, transB=1, alpha=0.5, beta=2.0),
    case("Einsum", X, floats(4, 2), X, equation="...ij,jk,...lj->...ikl"),
    case("Einsum", X, equation="bca"),
    case("Det", opened([2, 3, 3], [1, 3, 3])),
    case("GroupedMatMul", fed(floats(3, 4)), floats(2, 5, 4), fed(longs(0, 1, 1).reshape(3, 1)), floats(2, 5),
         transB=1, **NEWEST),
    case("BatchNormalization", IMAGE, ROW, ROW, ROW, ROW, epsilon=0.1),
    case("BatchNormalization", IMAGE, ROW, ROW, ROW, ROW, training_mode=1, outputs=3),
    case("BatchNormalization", opened([2, 4, 3], [1, 4, 3]), *[floats(4, 3, low=0.5)] * 4, spatial=0, opset=7),
    case("InstanceNormalization", IMAGE, ROW, ROW),
    case("GroupNormalization", IMAGE, ROW, ROW, num_groups=2),
    case("GroupNormalization", IMAGE, ROW[:2], ROW[2:], num_groups=2, opset=18),
    case("LayerNormalization", X, ROW, ROW, axis=1, outputs=3),
    case("RMSNormalization", X, ROW, opset=23),
    case("MeanVarianceNormalization", IMAGE, opset=9),
    *(case("LpNormalization", X, p=p, axis=1) for p in (1, 2)),
    case("LRN", IMAGE, size=3, alpha=0.3),
    case("NegativeLogLikelihoodLoss", IMAGE, LABELS, ROW, ignore_index=1),
    case("SoftmaxCrossEntropyLoss", IMAGE, LABELS, reduction="none", outputs=2),
    case("DFT", opened([1, 12, 1], [3, 12, 1]), onesided=1),
    case("DFT", opened([1, 6, 3, 2], [3, 9, 3, 2]), np.int64(8), axis=1, inverse=1, opset=17),
    case("STFT", opened([1, 40, 1], [2, 61, 1]), np.int64(7), floats(20)),
    case("STFT", opened([1, 40, 1], [2, 61, 1]), np.int64(8), None, np.int64(16), onesided=0),
    *(case(f"{name}Window", Open(np.array(8), np.array(5)), periodic=0) for name in ("Hann", "Hamming", "Blackman")),
    case("MelWeightMatrix", np.int64(8), np.int64(64), np.int64(8000), np.float32(20), np.float32(3900)),
    case("TfIdfVectorizer", Open(*(x[0] // 6 for x in LONGS)), mode="TFIDF", min_gram_length=1, max_gram_length=2,
         max_skip_count=1, ngram_counts=[0, 2], ngram_indexes=[1, 0, 2], pool_int64s=[0, 1, -1, 0], weights=[2.0] * 3),
    *(case("NonMaxSuppression", opened([1, 9, 4], [2, 14, 4], low=0), opened([1, 3, 9], [2, 3, 14]), most,
           np.array([0.2], np.float32), np.array([least], np.float32), center_point_box=center)
      for most, least, center in [(longs(END), 0, 0), (Open(longs(2), longs(0)), -1, 1), (longs(3), 5, 0)]),
)  # fmt: skip
def test_reductions_products_and_signals(op, inputs, attributes):
    check_node(op, *inputs, tolerance=1e-4, **attributes)


QUERY, KEY, PAST = (
    opened([1, 4, 3, 8], [2, 4, 1, 8]),
    opened([1, 2, 3, 8], [2, 2, 1, 8], seed=1),
    opened([1, 2, 2, 8], [2, 2, 5, 8]),
)
MASK = opened([1, 1, 3, 5], [2, 1, 1, 6])
PACKED = opened([1, 3, 16], [2, 5, 16])


@each_case(
    case("Attention", QUERY, KEY, KEY, None, PAST, PAST, is_causal=1, outputs=3),
    case("Attention", QUERY, KEY, KEY, MASK, PAST, PAST, softcap=2.0, outputs=4, qk_matmul_output_mode=2),
    case("Attention", QUERY, KEY, KEY, Open(*(x > 1 for x in MASK)), PAST, PAST, outputs=3),
    case("Attention", QUERY, PAST, PAST, None, None, None, Open(longs(2), longs(3, 5)), is_causal=1,
         left_window_size=1),
    case("Attention", QUERY, KEY, KEY, Open(np.float32([[-3e38, -3e38, 0]] * 3), np.float32([[0]])), is_causal=1),
    case("Attention", PACKED, PACKED, PACKED, q_num_heads=2, kv_num_heads=2, scale=0.3),
    case("RotaryEmbedding", PACKED, floats(9, 2), floats(9, 2, seed=1), Open(longs(1, 5,
         2)[None], np.arange(10).reshape(2, 5) % 9),
         num_heads=2, rotary_embedding_dim=4, interleaved=1),
    case("RotaryEmbedding", QUERY, opened([1, 3, 4], [2, 1, 4]), opened([1, 3, 4], [2, 1, 4], seed=1)),
    case("LinearAttention", *[opened([1, 3, 8], [2, 5, 8], low=-0.5, high=0.5)] * 2, PACKED, None,
         opened([1, 3, 4], [2, 5, 4], high=0), opened([1, 3, 1], [2, 5, 1], low=0, high=1), q_num_heads=2,
         kv_num_heads=2, v_num_heads=4, outputs=3),
)  # fmt: skip
def test_attention(op, inputs, attributes):
    check_node(op, *inputs, **NEWEST, **attributes)


def test_a_mask_stays_infinite_where_that_shows():
    model = parse("""g (float[3] x, bool[3] keep) => (bool[3] is_masked) {
        zero = Constant<value_float=0.0>()  infinity = Constant<value_float=-inf>()
        mask = Where(keep, zero, infinity)  masked = Add(x, mask)  is_masked = Equal(masked, infinity)
    }""")
    check_model(model, [floats(3), [True, False, True]])


@each_case(
    case("ConstantOfShape", fed(longs(2))),
    case("Slice", ROW, longs(0), fed(longs(2))),
    case("Compress", ROW, fed(longs(2) > 0)),
    case("NonZero", fed(longs(2))),
)
def test_an_empty_result_can_be_fetched(op, inputs, attributes):
    model, ((value,), _) = node_model(op, *inputs, **attributes)
    runner = RUNTIMES["LiteRT plain"](convert_model(model).contents).get_signature_runner()
    assert runner(**dict.fromkeys(runner.get_input_details(), np.zeros_like(value)))["out0"].size == 0


@pytest.mark.parametrize(
    ("op", "attributes", "mean", "deviation"),
    [
        ("RandomNormalLike", {"mean": 2.0, "scale": 3.0, "seed": 1.0}, 2, 3),
        ("RandomUniformLike", {"low": 1.0, "high": 4.0, "seed": 1.0}, 2.5, 0.75**0.5),
        ("Bernoulli", {"seed": 1.0}, 0.2, 0.4),
    ],
)
def test_random_numbers(op, attributes, mean, deviation):
    model, (run, _) = node_model(op, fed(np.full(20_000, 0.2, np.float32)), **attributes)
    (draws,) = invoke(RUNTIMES["LiteRT plain"](convert_model(model).contents), run)
    assert (draws.mean(), draws.std()) == pytest.approx((mean, deviation), rel=0.05)


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "message"),
    [
        ("Relu", [X], {"leak": 0.1}, "its attribute 'leak' has no TFLite form"),
        ("Softmax", [X], {"axis": 1.5}, "its attribute 'axis' has the wrong type"),
        ("Pad", [X, longs(0, 0, 1, 0, 0, 1)], {"mode": "maximum"}, "its mode 'maximum' has no TFLite form"),
        ("Dropout", [X, np.float32(0.5), np.bool_(True)], {}, "model.eval()"),
        ("Cast", [X], {"to": 17}, "float8e4m3fn"),
        ("Cast", [X], {"to": 8}, "cannot cast float32 to string"),
        ("Add", [X, ROW], {"opset": 6, "broadcast": 1, "axis": 2}, "onnx.version_converter"),
        ("Conv", [IMAGE, floats(2, 2, 1, 1)], {}, "its input has 4 channels, and its filters take 2"),
        ("Conv", [IMAGE, None], {}, "its operands or attributes are not valid"),
        ("Mystery", [X], {}, "no TFLite builtins compute Mystery (node 'node')"),
    ],
)
def test_refusals(op, inputs, attributes, message):
    assert message in refusal(node_model(op, *inputs, **attributes)[0])


def test_spelt_out_hard_swishes():
    numbers = "zero = Constant<value_float=0.0>() three = Constant<value_float=3.0>() six = Constant<value_float=6.0>()"
    for body in (
        "a = Add(x, three)  b = Clip(a, zero, six)  c = Mul(x, b)  y = Div(c, six)",
        "a = HardSigmoid<alpha=0.16666667>(x)  y = Mul(x, a)",
    ):
        converted = check_model(parse(f"g (float[8] x) => (y) {{ {numbers} {body} }}"), [floats(8) * 3])
        assert converted.operators == {"HARD_SWISH": 1}


def test_a_float16_model_computes_in_float32():
    model = parse("g (float16[2, 64] x) => (float16[2, 64] y) { a = MatMul(x, w)  b = Tanh(a)  y = MatMul(b, w) }")
    model.graph.initializer.append(onnx.numpy_helper.from_array((floats(64, 64) / 8).astype(np.float16), "w"))
    converted = check_model(model, [floats(2, 64).astype(np.float16)], tolerance=2e-3, verify=True)
    assert converted.operators == {"CAST": 2, "FULLY_CONNECTED": 2, "TANH": 1}
    assert convert_model(model, quantize="float16").result.size < 0.6 * converted.result.size


def test_the_manual_lists_the_ops_that_are_refused():
    page = (ROOT / "docs" / "pytorch.md").read_text(encoding="utf-8")
    listed = re.findall(r"`(\w+)`", page.partition("These ops are refused:")[2].partition("\n\n")[0])
    defined = {schema.name for schema in onnx.defs.get_all_schemas() if not schema.domain}
    assert set(listed) == defined - DIALECT.entries().keys()


def test_a_lowering_of_the_users_for_another_domain():
    def shifted(g, x, missing, shift, *, gain):
        assert missing is None
        return g.plus(g.mul(x, gain), shift)

    model = parse('g (float[3] x) => (y) { y = own.Shifted<gain=2.0>(x, "", x) }')
    check_model(model, [floats(3)], oracle=lambda model, runs: [[3 * runs[0][0]]], lowerings={"own.Shifted": shifted})
