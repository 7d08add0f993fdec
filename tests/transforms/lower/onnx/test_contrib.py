"""onnxruntime's fused ops, against its own kernels."""

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter

import toco_py
from tests.support import assert_close
from tests.transforms.lower.onnx.test_quantized import RNG, check, expected, normal, saved

TOKENS, GAIN, SHIFT = normal(2, 5, 16), normal(16), normal(16)
MASK = np.array([[1, 1, 1, 1, 1], [1, 1, 1, 0, 0]], np.int32)
LONG_MASK = np.pad(MASK, [(0, 0), (3, 0)], constant_values=1)
PROJECTION = {"w": normal(16, 48, scale=0.3), "b": normal(48)}
ANGLES = normal(20, 8)
TABLES = {"cos": np.cos(ANGLES), "sin": np.sin(ANGLES)}
EMBEDDINGS = {"words": (9, 16), "places": (8, 16), "g": 16}
BYTES, GRID = RNG.integers(256, size=(2, 5, 16), dtype=np.uint8), {"s": np.float32(0.02), "z": np.uint8(100)}
TYPES = {"bool": "bool", "uint8": "uint8", "float32": "float", "int32": "int32", "int64": "int64"}


def three(width=16, length=5):
    return {"q": TOKENS, "k": normal(2, length, width), "v": normal(2, length, width)}


def cached(length, past, ends):
    """Four heads of queries share two of keys."""
    inputs = {"q": normal(2, length, 64), "k": normal(2, length, 32), "v": normal(2, length, 32)}
    inputs |= {"pk": normal(2, 2, past, 16), "pv": normal(2, 2, past, 16)}
    return inputs | {"last": np.array(ends, np.int32) - 1, "total": np.array(max(ends), np.int32)}


GROUPED = "y, keys, values = GroupQueryAttention<num_heads=4, kv_num_heads=2{}>(q, k, v, pk, pv, last, total{})"
ROTATING = GROUPED.format(", do_rotary=1", ", cos, sin")
CASES = [
    ("y = Gelu(x)", {"x": TOKENS}, {}),
    ("y = BiasGelu(x, b)", {"x": TOKENS}, {"b": SHIFT}),
    ("y = FastGelu(x, b)", {"x": TOKENS}, {"b": SHIFT}),
    ("y = QuickGelu(x)", {"x": TOKENS}, {}),
    ("y = QLinearWhere(c, x, s, z, w, s, z, s, z)", {"c": BYTES > 99, "x": BYTES, "w": 255 - BYTES}, GRID),
    ("y = MatMulIntegerToFloat(x, w, s, s, z, z, b)", {"x": BYTES}, GRID | {"w": BYTES[0].T, "b": SHIFT[:5]}),
    ('y, "", "", z = SkipLayerNormalization(x, s, g, b, g)', {"x": TOKENS, "s": TOKENS**2}, {"g": GAIN, "b": SHIFT}),
    ('y, "", "", z = SkipSimplifiedLayerNormalization(x, s, g)', {"x": TOKENS, "s": TOKENS**2}, {"g": GAIN}),
    (
        "y, counts = EmbedLayerNormalization(ids, m, words, places, words, g, b, m)",
        {"ids": RNG.integers(9, size=(2, 5), dtype=np.int32), "m": MASK},
        {"words": normal(9, 16), "places": normal(8, 16), "g": GAIN, "b": SHIFT},
    ),
    (
        "y, counts = QEmbedLayerNormalization(ids, m, words, places, words, g, g, m, s, t, s, t, s, z, z, z, z, z)",
        {"ids": RNG.integers(9, size=(2, 5), dtype=np.int32), "m": MASK},
        {name: RNG.integers(256, size=shape, dtype=np.uint8) for name, shape in EMBEDDINGS.items()}
        | {"s": np.float32(0.01), "t": np.float32(0.03), "z": np.uint8(100)},
    ),
    (
        'y = FusedConv<activation="Clip", activation_params=[0.0, 6.0]>(x, w, b)',
        {"x": normal(1, 3, 5, 5)},
        {"w": normal(16, 3, 3, 3), "b": SHIFT},
    ),
    ('y = FusedGemm<activation="LeakyRelu", activation_alpha=0.2>(x, w, b)', {"x": TOKENS[0]}, PROJECTION),
    ("y = FusedMatMul<alpha=0.5, transB=1, transBatchA=1>(x, z)", {"x": TOKENS, "z": normal(5, 3, 16)}, {}),
    ("y = Attention<num_heads=2>(x, w, b, m)", {"x": TOKENS, "m": MASK}, PROJECTION),
    ("y = Attention<num_heads=2>(x, w, b, m)", {"x": TOKENS, "m": MASK.sum(1, np.int32)}, PROJECTION),
    ("y = Attention<num_heads=2, qkv_hidden_sizes=[20, 20, 8], scale=0.1>(x, w, b)", {"x": TOKENS}, PROJECTION),
    (
        "y, present = Attention<num_heads=2, unidirectional=1>(x, w, b, m, past)",
        {"x": TOKENS, "m": LONG_MASK, "past": normal(2, 2, 2, 3, 8)},
        PROJECTION,
    ),
    ('y = Attention<num_heads=2>(x, w, b, "", "", bias)', {"x": TOKENS, "bias": normal(1, 2, 5, 5)}, PROJECTION),
    ("y = MultiHeadAttention<num_heads=2>(q, k, v, b, m)", three(length=8) | {"m": LONG_MASK}, PROJECTION),
    (
        "y = MultiHeadAttention<num_heads=2>(q, k, v)",
        {"q": TOKENS, "k": normal(2, 2, 7, 8), "v": normal(2, 2, 7, 8)},
        {},
    ),
    (
        'y, keys, values = MultiHeadAttention<num_heads=2, unidirectional=1>(q, k, v, "", "", "", pk, pv)',
        three() | {"pk": normal(2, 2, 3, 8), "pv": normal(2, 2, 3, 8)},
        {},
    ),
    ("y = RotaryEmbedding(x, at, cos, sin)", {"x": normal(2, 5, 32), "at": RNG.integers(20, size=(2, 5))}, TABLES),
    ("y = RotaryEmbedding<interleaved=1>(x, at, cos, sin)", {"x": normal(2, 3, 5, 16), "at": np.array([4])}, TABLES),
    (ROTATING, cached(5, 0, [5, 5]), TABLES),
    (ROTATING, cached(1, 6, [7, 7]), TABLES),
    (ROTATING, cached(1, 6, [7, 4]), TABLES),
    (GROUPED.format(", local_window_size=3, softcap=2.0", ""), cached(1, 9, [7, 6]), {}),
]


@pytest.mark.parametrize("is_open", [False, True], ids=["fixed", "open"])
@pytest.mark.parametrize(("node", "inputs", "constants"), CASES, ids=[case[0].split(" = ")[1][:24] for case in CASES])
def test_agrees_with_onnxruntime(tmp_path, node, inputs, constants, is_open):
    def declared(name, x):
        sizes = [
            {2: "N", 5: "T"}.get(size, size) if is_open and axis < 2 and x.ndim < 4 else size
            for axis, size in enumerate(x.shape)
        ]
        return f"{TYPES[x.dtype.name]}[{','.join(map(str, sizes))}] {name}".replace("[]", "")

    results, operation = node.split(" = ")
    outputs = ", ".join(name for name in results.split(", ") if name != '""')
    text = f"g ({', '.join(declared(*each) for each in inputs.items())}) => ({outputs})"
    path = saved(tmp_path / "model.onnx", f"{text} {{ {results} = com.microsoft.{operation} }}", **constants)
    check(path, inputs, 1e-5)


@pytest.mark.parametrize(
    ("fused", "spelt_out"),
    [
        ("y = com.microsoft.BiasAdd(x, g, x)", "t = Add(x, g) y = Add(t, x)"),
        (
            "y = com.microsoft.BiasSplitGelu(x, g)",
            "t = Add(x, g) a, b = Split<axis=-1, num_outputs=2>(t) c = Gelu(b) y = Mul(a, c)",
        ),
        (
            "y = com.microsoft.GroupNorm<groups=4, activation=1>(x, g, g)",
            "a = Transpose<perm=[0,3,1,2]>(x) b = GroupNormalization<num_groups=4>(a, g, g)"
            " c = Transpose<perm=[0,2,3,1]>(b) d = Sigmoid(c) y = Mul(c, d)",
        ),
        ("y = SimplifiedLayerNormalization(x, g)", "y = SimplifiedLayerNormalization(x, g)"),
    ],
)
def test_agrees_with_its_definition(tmp_path, fused, spelt_out):
    """Most of these have no kernel for the CPU in onnxruntime."""
    ours, theirs = (
        saved(tmp_path / f"{number}.onnx", f"g (float[2,3,5,16] x) => (float[2,3,5,?] y) {{ {text} }}", g=GAIN)
        for number, text in enumerate((fused, spelt_out))
    )
    inputs = {"x": normal(2, 3, 5, 16)}
    got = Interpreter(model_content=toco_py.convert(ours).contents).get_signature_runner()(**inputs)
    assert_close(got["y"], expected(theirs, inputs)["y"], 1e-4)
