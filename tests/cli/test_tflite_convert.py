"""The flags of tflite_convert."""

import os
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.lite.python import tflite_convert as original

import toco_py
from tests.cli.support import WEIGHTS, dense_answer, dense_graph, freeze, run_file
from tests.support import DIGITS, assert_close, floats, v1
from toco_py.schema.protos import CUSTOM_DEFINITIONS

FROZEN = "--graph_def_file=m.pb", "--output_file=m.tflite"
HIDDEN = *FROZEN, "--input_arrays=x", "--output_arrays=hidden"


@pytest.fixture(autouse=True)
def graph(toco):
    dense_graph()


def test_every_flag_of_the_original_is_known(toco):
    usage = toco.succeeds("--output_file=x", "--help").split()
    known = {word.strip("[],") for word in usage}
    for is_v2 in (True, False):
        assert set(original._get_parser(is_v2)._option_string_actions) <= known


def test_arrays_and_shapes_keep_their_order(toco):
    toco.succeeds(*FROZEN, "--input_arrays=scale,x", "--input_shapes", ":2,64", "--output_arrays=y,hidden")
    y, hidden = run_file("m.tflite", np.float32(3), floats(2, 64))
    assert_close(y, dense_answer(floats(2, 64), 3))
    assert_close(hidden, np.maximum(floats(2, 64) @ WEIGHTS, 0))


def test_saved_model_flags(toco):
    flags = "--saved_model_tag_set=serve", "--saved_model_signature_key=serve"
    toco.succeeds(f"--saved_model_dir={DIGITS}", "--output_file=m.tflite", *flags)
    assert list(toco_py.inspect("m.tflite")["signatures"]) == ["serve"]


def test_needless_flags_change_nothing(toco):
    toco.succeeds(*HIDDEN)
    plain = Path("m.tflite").read_bytes()
    flags = "--enable_v1_converter --experimental_new_converter=false --experimental_new_quantizer"
    flags += " --drop_control_dependency --reorder_across_fake_quant --change_concat_input_ranges=FALSE"
    toco.succeeds(*HIDDEN, *flags.split(), "--inference_type=float", "--output_format=tflite")
    assert Path("m.tflite").read_bytes() == plain


@pytest.mark.parametrize(
    ("flags", "mode"),
    [
        (["--post_training_quantize"], "dynamic"),
        (["--quantize_weights"], "dynamic"),
        (["--post_training_quantize", "--quantize_to_float16"], "float16"),
    ],
)
def test_weight_quantization(toco, flags, mode):
    toco.succeeds(*HIDDEN, *flags)
    assert toco_py.inspect("m.tflite")["quantization"]["mode"] == mode


@pytest.mark.parametrize(("flag", "dtype", "mean"), [("QUANTIZED_UINT8", "uint8", 128), ("INT8", "int8", 0)])
def test_integer_inference_with_default_ranges(toco, flag, dtype, mean):
    ranges = "--default_ranges_min=0", "--default_ranges_max", "32"
    toco.succeeds(*HIDDEN, f"--inference_type={flag}", f"--mean_values={mean}", "--std_dev_values=128", *ranges)
    (signature,) = toco_py.inspect("m.tflite")["signatures"].values()
    (x,), (y,) = signature.values()
    assert (x["dtype"], x["scale"], x["zero_point"], y["dtype"]) == (dtype, 1 / 128, mean, dtype)
    assert y["scale"] == pytest.approx(32 / 255)
    assert toco_py.verify("m.pb", "m.tflite", reference="numpy")


def test_graphviz_flags(toco):
    toco.succeeds(*HIDDEN, "--output_format=GRAPHVIZ_DOT", "--dump_graphviz_dir=phases")
    assert Path("m.tflite").read_text().startswith("digraph {")
    assert sorted(os.listdir("phases"))[:2] == ["0000_import.dot", "0001_resolve.dot"]
    toco.succeeds(*HIDDEN, "--dump_graphviz_dir=film", "--dump_graphviz_video", "--conversion_summary_dir=summary")
    assert any("Lower: MatMul" in path.read_text() for path in Path("film").iterdir())
    assert "FULLY_CONNECTED" in Path("summary/summary.html").read_text()


def test_select_tf_ops(toco):
    freeze("m.pb", lambda: tf.tanh(tf.linalg.qr(v1.placeholder("float32", [2, 2], "x")).q, "y"))
    assert "Qr" in toco.refuses(*FROZEN)
    assert "FlexQr" in toco.succeeds(*FROZEN, "--target_ops=TFLITE_BUILTINS,SELECT_TF_OPS")


def test_custom_opdefs_type_a_custom_op(toco):
    Path("m.pb").write_text(
        """node { name: "x" op: "Placeholder" attr { key: "dtype" value { type: DT_FLOAT } } }
        node { name: "y" op: "CountPeaks" input: "x" }"""
    )
    definition = "name: 'CountPeaks' input_arg: { name: 'x' type: DT_FLOAT } output_arg: { name: 'n' type: DT_INT32 }"
    try:
        summary = toco.succeeds(*FROZEN, "--allow_custom_ops", f"--custom_opdefs={definition}")
    finally:
        CUSTOM_DEFINITIONS.pop("CountPeaks", None)
    assert "y int32" in summary and "'CountPeaks'" in summary


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        (["--input_shape=1,64"], "Did you mean '--input_shapes'?"),
        (["--std_values=128"], "Use --std_dev_values."),
        (["--input_shapes=1,64:1"], "2 items for 1 inputs"),
        (["--mean_values=0"], "without --std_dev_values"),
        (["--mean_values=0,0", "--std_dev_values=1,1"], "2 items for 1 inputs"),
        (["--default_ranges_min=0"], "without --default_ranges_max"),
        (["--quantize_to_float16"], "without --post_training_quantize"),
        (["--post_training_quantize", "--inference_type=UINT8"], "keeps the model float"),
        (["--inference_input_type=UINT8"], "needs an integer model"),
        (["--inference_type=UNIT8"], "Did you mean 'UINT8'?"),
        (["--target_ops=TFLITE_BUILTIN"], "Did you mean 'TFLITE_BUILTINS'?"),
        (["--saved_model_signature_key=a"], "without --saved_model_dir"),
        (["--allow_custom_ops=maybe"], "neither true nor false"),
        (["--allow_custom_ops", "--custom_opdefs=name {"], "is not OpDef text"),
    ],
)
def test_a_flag_that_cannot_take_effect_is_refused(toco, flags, expected):
    assert expected in toco.refuses(*HIDDEN, *flags)
