"""Models that onnxruntime's own tools quantized, against onnxruntime.

Without VNNI, its products of unsigned and signed bytes saturate. Those tests therefore have weights of seven bits.
"""

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter, OpResolverType

import toco_py
from tests.transforms.lower.onnx.cases import onnx, onnxruntime

quantization = pytest.importorskip("onnxruntime.quantization")
numpy_helper = onnx.numpy_helper
RNG = np.random.default_rng(0)
HEADER = '<ir_version: 10, opset_import: ["" : 21, "com.microsoft" : 1]>'


def normal(*shape, scale=1.0):
    return (RNG.normal(size=shape) * scale).astype(np.float32)


def saved(path, text, **constants):
    model = onnx.parser.parse_model(HEADER + text)
    for number, node in enumerate(model.graph.node):
        node.name = f"{node.op_type}_{number}"
    model.graph.initializer.extend(numpy_helper.from_array(np.asarray(x), name) for name, x in constants.items())
    onnx.save(model, path)
    return path


def expected(path, inputs):
    """Without its optimizers, which would choose kernels that saturate on some processors."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(path, options)
    return dict(zip([y.name for y in session.get_outputs()], session.run(None, inputs), strict=True))


def check(path, inputs, tolerance, **options):
    """The error is relative, and the root mean square."""
    result, wanted = toco_py.convert(path, **options), expected(path, inputs)
    for kernels in (OpResolverType.AUTO, OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES):
        interpreter = Interpreter(model_content=result.contents, experimental_op_resolver_type=kernels)
        got = interpreter.get_signature_runner()(**inputs)
        for name, want in wanted.items():
            assert (got[name].dtype, got[name].shape) == (want.dtype, want.shape)
            error = np.linalg.norm(got[name].astype(float) - want) / np.linalg.norm(want.astype(float))
            assert error <= tolerance, (name, kernels)
    return result


def tensors(result):
    return Interpreter(model_content=result.contents).get_tensor_details()


def left_by_xnnpack(result):
    interpreter = Interpreter(model_content=result.contents)
    interpreter.allocate_tensors()
    nodes = interpreter._get_ops_details()
    delegates = [node for node in nodes if node["op_name"] == "DELEGATE"]
    read = {tensor for node in delegates for tensor in node["inputs"]}
    return {node["op_name"] for node in nodes if node not in delegates and read.isdisjoint(node["inputs"][1:2])}


CNN = """g (float[N,3,16,16] x) => (float[N,32] y) {
    a = Conv<pads=[1,1,1,1]>(x, first, bias)
    b = Relu(a)
    c = MaxPool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1]>(b)
    d = Conv<pads=[1,1,1,1], group=32>(c, depthwise)
    gate = Sigmoid(d)
    e = Mul(d, gate)
    f = Conv<pads=[1,1,1,1]>(e, second, bias)
    total = Add(f, c)
    leaky = LeakyRelu<alpha=0.1>(total)
    joined = Concat<axis=1>(leaky, c)
    small = AveragePool<kernel_shape=[2,2], strides=[2,2]>(joined)
    pooled = GlobalAveragePool(small)
    flat = Flatten(pooled)
    y = Gemm<transB=1>(flat, last, bias)
}"""
CNN_WEIGHTS = {
    "first": normal(32, 3, 3, 3, scale=0.2),
    "depthwise": normal(32, 1, 3, 3, scale=0.3),
    "second": normal(32, 32, 3, 3, scale=0.06),
    "last": normal(32, 64, scale=0.1),
    "bias": normal(32, scale=0.1),
}
IMAGES = {"x": normal(4, 3, 16, 16)}


class Samples(quantization.CalibrationDataReader):
    def __init__(self):
        self.left = [IMAGES]

    def get_next(self):
        return self.left.pop() if self.left else None


def statically_quantized(folder, text=CNN, **settings):
    source = saved(folder / "float.onnx", text, **CNN_WEIGHTS)
    quantization.quantize_static(source, folder / "model.onnx", Samples(), **settings)
    return folder / "model.onnx"


@pytest.mark.parametrize("per_channel", [False, True])
@pytest.mark.parametrize(
    ("form", "activations", "weights"),
    [("QDQ", "QInt8", "QInt8"), ("QDQ", "QUInt8", "QUInt8"), ("QOperator", "QUInt8", "QInt8")],
)
def test_static_quantization_keeps_its_scales(tmp_path, form, activations, weights, per_channel):
    types = {"activation_type": quantization.QuantType[activations], "weight_type": quantization.QuantType[weights]}
    settings = {"quant_format": quantization.QuantFormat[form], "per_channel": per_channel, **types}
    has_seven_bits = form == "QOperator"
    path = statically_quantized(tmp_path, reduce_range=has_seven_bits, **settings)
    result = check(path, IMAGES, 0.02)
    assert result.notes == ["quantized: int8, all operators"]
    assert result.operators["DEQUANTIZE"] == 1
    ours = np.concatenate([each["quantization_parameters"]["scales"] for each in tensors(result)])
    theirs = {each.name: numpy_helper.to_array(each) for each in onnx.load(path).graph.initializer}
    for name in ["x", "f", "total", "y", *(["first", "second"] if weights == "QInt8" else [])]:
        assert np.isclose(ours[:, None], theirs[f"{name}_scale"].reshape(-1), rtol=1e-6, atol=0).any(0).all(), name


def test_what_the_source_leaves_in_float_stays_so(tmp_path):
    text = CNN.replace("y = Gemm<transB=1>(flat, last, bias)", "z = Gemm<transB=1>(flat, last, bias) y = Softmax(z)")
    path = statically_quantized(tmp_path, text, nodes_to_exclude=["Conv_6", "Softmax_14"])
    result = check(path, IMAGES, 0.02)
    assert "1 CONV_2D" in result.notes[1] and "1 SOFTMAX" in result.notes[1]
    assert any(each["dtype"] == np.float32 and list(each["shape"]) == [32, 3, 3, 32] for each in tensors(result))


def test_a_quantized_model_takes_other_options(tmp_path):
    path = statically_quantized(tmp_path)
    options = {"quantize": "int8", "input_type": "int8", "output_type": "int8", "integer_only": True}
    result = toco_py.convert(path, **options, channels_last=True, verify=True)
    assert not result.operators.keys() & {"DEQUANTIZE", "TRANSPOSE", "FAKE_QUANT"}
    assert "quantized: int8, all operators" in toco_py.convert(path, target="micro").notes


ENCODER = """g (int64[N,T] ids) => (float[N,T,64] y, float[N,16,T] z) {
    a = Gather(table, ids)
    squashed = Tanh(a)
    b = MatMul(squashed, up)
    c = Add(b, bias)
    d = Relu(c)
    y = MatMul(d, down)
    e = Transpose<perm=[0,2,1]>(y)
    z = Conv<pads=[1,1]>(e, filters, shift)
}"""
ENCODER_WEIGHTS = {
    "table": normal(100, 64),
    "up": normal(64, 128, scale=0.1),
    "down": normal(128, 64, scale=0.1),
    "bias": normal(128),
    "filters": normal(16, 64, 3, scale=0.1),
    "shift": normal(16),
}


@pytest.mark.parametrize(("weights", "per_channel"), [("QInt8", False), ("QInt8", True), ("QUInt8", True)])
def test_dynamic_quantization_gives_hybrid_layers(tmp_path, weights, per_channel):
    source, path = saved(tmp_path / "float.onnx", ENCODER, **ENCODER_WEIGHTS), tmp_path / "model.onnx"
    settings = {"per_channel": per_channel, "weight_type": quantization.QuantType[weights]}
    quantization.quantize_dynamic(source, path, reduce_range=weights == "QInt8", **settings)
    result = check(path, {"ids": RNG.integers(100, size=(2, 9))}, 0.03)
    assert "round unlike onnxruntime" in result.notes[0]
    assert not result.operators.keys() & {"ROUND", "REDUCE_MAX", "RELU", "DEQUANTIZE"}
    assert result.size < 0.4 * source.stat().st_size


def test_dynamically_quantized_attention(tmp_path):
    text = """g (float[N,T,32] x) => (float[N,T,32] y) {
        q, scale, zero = DynamicQuantizeLinear(x)
        y = com.microsoft.QAttention<num_heads=2>(q, w, bias, scale, step, "", zero)
    }"""
    constants = {"w": RNG.integers(-63, 64, (32, 96), np.int8), "bias": normal(96), "step": np.float32(0.005)}
    assert (
        "ROUND" not in check(saved(tmp_path / "model.onnx", text, **constants), {"x": normal(2, 5, 32)}, 0.02).operators
    )


@pytest.mark.parametrize("opset", [11, 13])
def test_softmax_of_integers(tmp_path, opset):
    text = f"""g (uint8[2,3,4] x) => (float[2,3,4] y) {{
        q = com.microsoft.QLinearSoftmax<axis=1, opset={opset}>(x, coarse, zero, fine, zero)
        y = DequantizeLinear(q, fine, zero)
    }}"""
    path = saved(tmp_path / "model.onnx", text, coarse=np.float32(0.02), fine=np.float32(1 / 256), zero=np.uint8(0))
    check(path, {"x": RNG.integers(256, size=(2, 3, 4), dtype=np.uint8)}, 0.02)


def test_dynamically_quantized_lstm(tmp_path):
    text = """g (float[T,N,32] x) => (float[T,2,N,32] y) {
        y = LSTM<hidden_size=32, direction="bidirectional">(x, w, r)
    }"""
    source = saved(tmp_path / "float.onnx", text, w=normal(2, 128, 32, scale=0.2), r=normal(2, 128, 32, scale=0.2))
    quantization.quantize_dynamic(source, tmp_path / "model.onnx", per_channel=True, reduce_range=True)
    result = check(tmp_path / "model.onnx", {"x": normal(5, 2, 32)}, 0.03)
    assert "int8" in result.notes[0]


def test_integer_weights_alone_stay_small_and_exact(tmp_path):
    text = "g (float[N,64] x) => (float[N,128] y) { w = DequantizeLinear<axis=1>(steps, scales) y = MatMul(x, w) }"
    steps = RNG.integers(-127, 128, (64, 128), np.int8)
    path = saved(tmp_path / "model.onnx", text, steps=steps, scales=np.abs(normal(128)) + np.float32(0.1))
    assert check(path, {"x": normal(3, 64)}, 1e-6).size < 1.6 * steps.size


def test_a_fine_softmax_stays_float(tmp_path):
    text = """g (float[2,500] x) => (float[2,500] y) {
        a = QuantizeLinear(x, coarse, zero) b = DequantizeLinear(a, coarse, zero) c = Softmax(b)
        d = QuantizeLinear(c, fine) y = DequantizeLinear(d, fine)
    }"""
    path = saved(tmp_path / "model.onnx", text, coarse=np.float32(0.03), zero=np.int8(0), fine=np.float32(2e-4))
    check(path, {"x": normal(2, 500)}, 0.01)


def test_a_pair_with_two_grids_is_not_a_range(tmp_path):
    text = "g (float[50] x) => (float[50] y) { q = QuantizeLinear(x, s, z) y = DequantizeLinear(q, s, other) }"
    path = saved(tmp_path / "model.onnx", text, s=np.float32(0.5), z=np.int8(3), other=np.int8(-4))
    assert "FAKE_QUANT" not in check(path, {"x": np.arange(-25, 25, dtype=np.float32) / 4}, 0).operators


def test_long_integer_sums_are_exact(tmp_path):
    text = "g (uint8[2,2000] x) => (int32[2,3] y) { y = MatMulInteger(x, w, zero) }"
    path = saved(tmp_path / "model.onnx", text, w=RNG.integers(200, 256, (2000, 3), np.uint8), zero=np.uint8(7))
    assert check(path, {"x": RNG.integers(0, 256, (2, 2000), np.uint8)}, 0).size < 2 * 6000


@pytest.mark.parametrize("has_zero_points", [False, True])
@pytest.mark.parametrize(("units", "bits", "tolerance"), [(8, 4, 1e-6), (8, 8, 1e-6), (512, 4, 0.02), (512, 8, 0.02)])
def test_weights_in_blocks(tmp_path, units, bits, tolerance, has_zero_points):
    """The scales have either sign, as onnxruntime's symmetric ones do."""
    text = f"""g (float[N,T,160] x) => (float[N,T,{units}] y) {{
        y = com.microsoft.MatMulNBits<K=160, N={units}, bits={bits}, block_size=32>(x, w, s{", z" * has_zero_points})
    }}"""
    constants = {"w": RNG.integers(0, 256, (units, 5, 4 * bits), np.uint8), "s": normal(units, 5, scale=0.01)}
    constants["s"][0, 0] = 0
    if has_zero_points:
        constants["z"] = RNG.integers(0, 256, (units, -(-5 * bits // 8)), np.uint8)
    result = check(saved(tmp_path / "model.onnx", text, **constants), {"x": normal(2, 3, 160)}, tolerance)
    assert units < 512 or result.size < 1.6 * constants["w"].size
    assert "FULLY_CONNECTED" not in left_by_xnnpack(result)


@pytest.mark.parametrize("has_zero_points", [False, True])
@pytest.mark.parametrize("bits", [4, 8])
def test_table_in_blocks(tmp_path, bits, has_zero_points):
    text = f"""g (int64[N,T] ids) => (float[N,T,64] y) {{
        y = com.microsoft.GatherBlockQuantized<bits={bits}, block_size=32>(w, ids, s{", z" * has_zero_points})
    }}"""
    constants = {"w": RNG.integers(0, 256, (300, 8 * bits), np.uint8), "s": normal(300, 2)}
    if has_zero_points:
        constants["z"] = RNG.integers(0, 256, (300, bits // 4), np.uint8)
    result = check(saved(tmp_path / "model.onnx", text, **constants), {"ids": RNG.integers(-5, 300, (2, 7))}, 1e-6)
    assert result.size < 2 * constants["w"].size
