import numpy as np
import pytest
import tensorflow as tf

from tests.support import RUNTIMES, check, convert, floats, ints, invoke, session, trace
from tests.transforms.lower.cases import case, complexes, differential, f32, i32, i64, op, raw

X, Y, POSITIVE, UNIT = floats(3, 4), floats(4, seed=1), floats(3, 4, low=0.1, high=9), floats(3, 4, low=-1, high=1)
WHOLE, DIVISORS, FLAGS = ints(3, 4), i32(3, -3, 2, -5), ints(3, 4) > 0
ODD = f32(np.inf, -np.inf, np.nan, 0, 1, 3.4028235e38)
ANY_REAL = """Abs Neg Sign Exp Square Sin Cos Tanh Sigmoid Floor Ceil Round Rint Reciprocal Inv Erf Erfc Expm1 Atan Sinh
    Cosh Asinh BesselI0 BesselI0e BesselI1 BesselI1e Relu Relu6 Elu Selu Softplus Softsign LeakyRelu Softmax LogSoftmax
    ZerosLike OnesLike L2Loss"""
ANY_PAIR = """Add AddV2 Sub Mul Div RealDiv FloorDiv FloorMod SquaredDifference Maximum Minimum Atan2 Less LessEqual
    Greater GreaterEqual Equal NotEqual TruncateDiv TruncateMod Mod DivNoNan MulNoNan Xdivy BiasAdd"""


def bits(dtype, *shape, seed=0):
    limits = np.iinfo(dtype)
    return np.random.default_rng(seed).integers(limits.min, limits.max, shape, dtype, endpoint=True)


CASES = [
    *(op(name, X) for name in ANY_REAL.split()),
    *(op(name, POSITIVE) for name in ("Log", "Log1p", "Sqrt", "Rsqrt", "Lgamma", "Digamma")),
    *(op(name, UNIT) for name in ("Asin", "Acos", "Atanh", "Erfinv", "Tan")),
    *(op(name, X, Y) for name in ANY_PAIR.split()),
    *(op(name, WHOLE, DIVISORS) for name in ("Div", "FloorDiv", "FloorMod", "TruncateDiv", "TruncateMod", "Mod")),
    *(op(name, f32(-2.5, -0.3, -7.9, 1e4)) for name in ("Lgamma", "Digamma")),
    *(op(name, f32(-90, -30, 0, 45, 1e4)) for name in ("BesselI0e", "BesselI1e")),
    *(op(name, ODD) for name in ("IsNan", "IsInf", "IsFinite")),
    *(op(name, f32(0, 0, 2), f32(0, -1, 3)) for name in ("Xlogy", "Xlog1py", "Xdivy")),
    *(op(name, X, UNIT) for name in ("SigmoidGrad", "TanhGrad", "ReluGrad", "Relu6Grad", "LeakyReluGrad")),
    *(op(name, FLAGS, FLAGS[0]) for name in ("LogicalAnd", "LogicalOr")),
    *(op(name, POSITIVE, UNIT) for name in ("SqrtGrad", "RsqrtGrad", "ReciprocalGrad")),
    op("BiasAddGrad", X),
    op("LogicalNot", FLAGS),
    op("Acosh", POSITIVE + 1),
    op("Ndtri", f32(0, 1e-30, 0.01, 0.5, 0.7, 1)),
    op("Erfinv", f32(-1, 1, 0, 0.9999999)),
    op("Atanh", f32(-1, 1, 0)),
    op("Rsqrt", f32(0, 4, np.inf)),
    op("Pow", POSITIVE, Y),
    op("MulNoNan", f32(np.inf, np.nan, 2), f32(0, 0, 3)),
    op("ApproximateEqual", X, X + UNIT / 50, tolerance=0),
    op("ClipByValue", X, np.float32(-1), np.float32(0.5)),
    op("Select", FLAGS[:, 0], X, UNIT),
    op("SelectV2", FLAGS[0], X, np.float32(np.inf)),
    op("Bucketize", X, boundaries=[-1, 0, 0.5]),
    op("Cast", X, DstT=tf.int32),
    op("Bitcast", X, type=tf.uint8),
    op("BiasAddV1", X, Y),
    op("BiasAdd", floats(2, 4, 3), Y, data_format="NCHW"),
    case("AddN", lambda a, b: [tf.add_n([a, b, a]), raw.AccumulateNV2(inputs=[a, b], shape=[3, 4])], X, UNIT),
    case("finite quotient", lambda a, b: tf.where(tf.math.is_finite(a / b), a / b, 0), f32(1, 0, 2), f32(0, 0, 4)),
    case("half Softplus", lambda x: tf.cast(tf.nn.softplus(tf.cast(x, tf.half)), tf.float32), X, tolerance=2e-3),
    *(
        op(name, bits(dtype, 3, 4), bits(dtype, 4, seed=1), static=dtype != np.int32)
        for name in ("BitwiseAnd", "BitwiseOr", "BitwiseXor")
        for dtype in (np.int8, np.uint16, np.int32, np.uint32, np.int64)
    ),
    *(
        op(name, bits(dtype, 3, 4), np.array([0, 5, np.iinfo(dtype).bits - 1, 99], dtype), static=True)
        for name in ("LeftShift", "RightShift")
        for dtype in (np.uint8, np.int32, np.int64)
    ),
    *(op(name, bits(dtype, 12)) for name in ("Invert", "PopulationCount") for dtype in (np.uint8, np.int64)),
    *(op(name, complexes(3, 4)) for name in ("Real", "Imag", "ComplexAbs", "Conj", "Angle")),
    op("Complex", X, Y),
    op("ConjugateTranspose", complexes(3, 4), [1, 0]),
    op("LinSpace", np.float32(-1), np.float32(2), np.int32(7)),
    op("LinSpace", np.float32(-1), np.float32(2), 1),
    op("SoftmaxCrossEntropyWithLogits", X, POSITIVE),
    op("SparseSoftmaxCrossEntropyWithLogits", X, i64(0, 3, 1)),
]

test_agrees_with_tensorflow = differential(CASES)

TINY = np.logspace(-30, 0, 61, dtype=np.float32) * 0.9
LARGE = np.linspace(1, 88, 40, dtype=np.float32)


@pytest.mark.parametrize(
    ("function", "sizes"),
    [
        *((function, [TINY, -TINY]) for function in (tf.asin, tf.atanh)),
        (tf.math.erfinv, [TINY[-16:]]),
        *((function, [TINY, -TINY, LARGE, -LARGE]) for function in (tf.math.expm1, tf.sinh, tf.cosh, tf.math.erf)),
        (tf.math.log1p, [TINY, -TINY, LARGE, 1 / TINY]),
        (tf.math.softplus, [TINY, LARGE, -LARGE[:-2], 1 / TINY]),
        (tf.asinh, [TINY, -LARGE, 1 / TINY]),
        (tf.math.erfc, [TINY, -LARGE, LARGE / 12]),
        (tf.acosh, [1 + TINY, 1 / TINY]),
    ],
)
def test_each_element_keeps_its_relative_accuracy(function, sizes):
    x = np.concatenate(sizes)
    graph, (wide,), (exact,) = trace(function, [x.astype(np.float64)])
    with session(graph) as running:
        want = running.run(exact, {wide: x})
    contents = convert(trace(function, [x])[0], inputs="in0", outputs="out0").contents
    for name, load in RUNTIMES.items():
        np.testing.assert_allclose(invoke(load(contents), [x])[0], want, rtol=3e-5, err_msg=name)


def test_a_root_after_an_epsilon_is_the_builtin():
    assert "RSQRT" in check(lambda x: tf.math.rsqrt(x + 1e-5), POSITIVE).operators


def test_atan_stores_no_array_of_ones():
    assert len(check(tf.atan, floats(100, 100)).contents) < 2000


def test_softplus_has_an_integer_form():
    x = floats(500, low=-6, high=6)
    check(tf.nn.softplus, x, quantize="int8", calibration=[[x]], integer_only=True, tolerance=0.03)
