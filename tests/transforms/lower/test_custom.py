import numpy as np
import pytest
import tensorflow as tf
from ai_edge_litert import schema_py_generated as schema
from flatbuffers import flexbuffers

import toco_py
from tests.support import RUNTIMES, check, convert, floats, invoke, refusal, v1
from tests.transforms.lower.cases import case, converted_from, differential, f32, op, raw, renaming
from toco_py import ops
from toco_py.transforms import extensions
from toco_py.transforms.lower.tensorflow.dialect import DIALECT

X, SOUND = floats(3, 3), floats(800, 2)


def cepstrum(x):
    return raw.Mfcc(spectrogram=raw.AudioSpectrogram(input=x, window_size=200, stride=160), sample_rate=16000)


CASES = [
    op("AudioSpectrogram", SOUND, window_size=100, stride=70, magnitude_squared=True),
    case("Mfcc", cepstrum, SOUND),
]

test_agrees_with_tensorflow = differential(CASES)

DETECTION = {
    "max_detections": 2, "max_classes_per_detection": 1, "num_classes": 2, "use_regular_nms": False,
    "nms_score_threshold": 0.1, "nms_iou_threshold": 0.5,
    "y_scale": 10.0, "x_scale": 10.0, "h_scale": 5.0, "w_scale": 5.0,
}  # fmt: skip
FIELDS = {bool: "b", int: "i", float: "f"}
OFFSETS, SCORES = np.zeros((1, 3, 4), np.float32), f32([[0, 0.9, 0.1], [0, 0.8, 0.1], [0, 0.2, 0.7]])
ANCHORS = f32([0.5, 0.5, 1, 1], [0.5, 0.5, 1, 1], [5, 5, 2, 2])
DETECTED = [[[[0, 0, 1, 1], [4, 4, 6, 6]]], [[0, 1]], [[0.9, 0.7]], [2]]
EDITED = ["TFLite_Detection_PostProcess"]


def assert_detects(converted):
    assert converted.result.custom_operators == EDITED
    for load in RUNTIMES.values():
        for got, want in zip(invoke(load(converted.contents), [OFFSETS, SCORES]), DETECTED, strict=True):
            np.testing.assert_allclose(got, want, atol=1e-6)


def test_detection_node():
    def edit(graph_def):
        attributes = {name: v1.AttrValue(**{FIELDS[type(value)]: value}) for name, value in DETECTION.items()}
        renaming("IdentityN", *EDITED, **attributes)(graph_def)
        node = next(node for node in graph_def.node if node.op in EDITED)
        del node.attr["T"], node.input[-1]

    assert_detects(converted_from(lambda a, b: raw.IdentityN(input=[a, b, ANCHORS, a]), OFFSETS, SCORES, edit=edit))


def test_function_that_stands_for_detection(tmp_path):
    values = " ".join(
        f'attr {{key: "{k}" value {{{FIELDS[type(v)]}: {str(v).lower()}}}}}' for k, v in DETECTION.items()
    )

    @tf.function(experimental_implements=f'name: "{EDITED[0]}" {values}')
    def stand_in(offsets, scores, anchors):
        return [tf.constant(0.0) for _ in range(4)]

    @tf.function(input_signature=[tf.TensorSpec(OFFSETS.shape), tf.TensorSpec(SCORES.shape)])
    def detect(a, b):
        return stand_in(a, b, tf.constant(ANCHORS))

    tf.saved_model.save(tf.Module(), str(tmp_path), signatures=detect)
    assert_detects(convert(tmp_path))


def custom_options(converted):
    model = schema.ModelT.InitFromPackedBuf(converted.contents)
    return {
        code.decode(): bytes(each.customOptions)
        for each in model.subgraphs[0].operators
        if (code := model.operatorCodes[each.opcodeIndex].customCode)
    }


def as_text(x):
    return tf.as_string(x + 1, precision=3)


def test_the_refusal_names_the_ways_out():
    assert "--flex-ops or --custom-ops" in refusal(as_text, X)


def test_flex_op_is_encoded_as_the_peer_does():
    def node_of(contents):
        (options,) = custom_options(contents).values()
        name, text = flexbuffers.GetRoot(options).AsVector[0].AsString, flexbuffers.GetRoot(options).AsVector[1]
        node = v1.NodeDef.FromString(bytes(text.AsStringBytes))
        return name, node.op, len(node.input), {key: node.attr[key] for key in ("T", "precision", "width")}

    converted = converted_from(as_text, X, flex_ops=True)
    assert converted.operators == {"ADD": 1, "FlexAsString": 1}
    function = tf.function(as_text).get_concrete_function(tf.TensorSpec(X.shape))
    peer = tf.lite.TFLiteConverter.from_concrete_functions([function], tf.Module())
    peer.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS, tf.lite.OpsSet.SELECT_TF_OPS]
    assert node_of(converted) == node_of(converted.result._replace(contents=peer.convert()))


def test_flex_takes_only_what_no_kernel_computes():
    converted = converted_from(lambda x: tf.transpose(tf.sin(x)), X.astype(np.float64), flex_ops=True)
    assert converted.result.custom_operators == ["FlexSin"]
    assert converted.result.signatures["serving_default"].outputs[0].shape == (3, 3)


UNKNOWN = renaming(
    "Snapshot", "Scramble", rate=v1.AttrValue(f=0.5), sizes=v1.AttrValue(list={"i": [1, 2]}), mode=v1.AttrValue(s=b"a")
)


def scrambled(x):
    return raw.Snapshot(input=x)


def test_custom_op_keeps_its_attributes():
    (options,) = custom_options(converted_from(scrambled, X, edit=UNKNOWN, custom_ops=True)).values()
    assert flexbuffers.Loads(options) == {"T": 0, "mode": "a", "rate": 0.5, "sizes": [1, 2]}


def test_flex_cannot_keep_an_op_that_tensorflow_lacks():
    with pytest.raises(toco_py.ConversionError, match="not a TensorFlow op"):
        converted_from(scrambled, X, edit=UNKNOWN, flex_ops=True)


def test_a_users_lowering(monkeypatch):
    monkeypatch.setattr(DIALECT, "_entries", DIALECT.entries())

    @toco_py.lowers("Scramble")
    def scramble(g, x, *, rate):
        return g.mul(x, rate)

    (got,) = invoke(RUNTIMES["LiteRT plain"](converted_from(scrambled, X, edit=UNKNOWN).contents), [X])
    np.testing.assert_array_equal(got, X / 2)


def test_a_users_transformation():
    @extensions.rewrites(ops.Square)
    def multiply_instead(graph, op_index):
        (x,) = graph[op_index].inputs
        return graph.replace(op_index, graph.add(ops.Pow(), graph.add(ops.Abs(), x), graph.constant(2.000001, x.dtype)))

    try:
        assert check(tf.square, X).operators == {"ABS": 1, "POW": 1}
    finally:
        extensions.USER_RULES.remove(multiply_instead)
