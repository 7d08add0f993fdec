"""Sizes that contradict the declared ones: each example gets what the source gives it alone, or a refusal."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import toco_py
from tests.support import RUNTIMES, assert_close, convert, floats, invoke, session, trace

MATRIX, FILTER = floats(4, 4), floats(3, 3, 4, 4)


def attention(x, batch):
    heads = tf.transpose(tf.reshape(x, batch, name="split"), [0, 2, 1, 3])
    mixed = tf.nn.softmax(tf.matmul(heads, heads, transpose_b=True)) @ heads
    return tf.reshape(tf.transpose(mixed, [0, 2, 1, 3]), [-1, 6, 4])


def batch_of(x):
    return tf.raw_ops.Shape(input=x)[0]


def recurrent(x):
    steps = tf.transpose(x, [1, 0, 2])
    step = lambda time, state: (time + 1, tf.tanh(tf.gather(steps, time) + state @ MATRIX))
    return tf.while_loop(lambda time, _: time < 6, step, (0, tf.zeros([batch_of(x), 4])))[1]


def image(x):
    return tf.reshape(x, [-1, 2, 3, 4])


PER_EXAMPLE = {
    "dense": lambda x: tf.nn.softmax(tf.reshape(x, [-1, 24]) @ floats(24, 5)),
    "tokens as rows": lambda x: tf.reshape(tf.reshape(x, [-1, 4]) @ MATRIX, [-1, 6, 4]),
    "attention": lambda x: attention(x, [-1, 6, 2, 2]),
    "measured batch": lambda x: attention(x, [batch_of(x), -1, 2, 2]),
    "convolution": lambda x: tf.reduce_mean(tf.nn.atrous_conv2d(image(x), FILTER, 2, "SAME"), [1, 2]),
    "class token": lambda x: tf.concat([tf.tile(floats(1, 1, 4), [batch_of(x), 1, 1]), x], 1)[:, :3, 1],
    "positions": lambda x: tf.cast(tf.argmax(x + floats(1, 6, 4), 1), tf.float32),
    "embedding": lambda x: tf.gather(MATRIX, tf.argmax(x, 2)),
    "loop": recurrent,
}
FIXED = {
    "attention": (lambda x: attention(x, [1, -1, 2, 2]), "split"),
    "flattened": (lambda x: tf.reshape(tf.reshape(x, [-1]), [1, -1], name="row"), "row"),
    "constant shape": (lambda x: tf.reshape(x, [1, 24], name="flat"), "flat"),
    "first example": (lambda x: tf.slice(x, [0, 0, 0], [1, 2, 4], name="cut"), "cut"),
    "token": (lambda x: tf.concat([floats(1, 1, 4), x], 1, name="join"), "join"),
    "mean of all": (lambda x: x - tf.reduce_mean(x, name="mean"), "mean"),
    "size as data": (lambda x: x / tf.cast(batch_of(x), tf.float32, name="count"), "count"),
    "squeezed": (lambda x: tf.squeeze(x, 0, name="drop")[None], "drop"),
}


def sources(function, folder, shape=(1, 6, 4)):
    graph, (x,), (y,) = trace(function, [floats(*shape)])
    (folder / "m.tflite").write_bytes(convert(graph, inputs="in0", outputs="out0").contents)
    return {"graph": graph, "tflite": folder / "m.tflite"}, lambda value: session(graph).run(y, {x: value})


@pytest.mark.parametrize("batch", [3, None])
@pytest.mark.parametrize("name", PER_EXAMPLE)
def test_a_new_batch_size_gives_each_example_its_own_result(name, batch, tmp_path):
    models, run = sources(PER_EXAMPLE[name], tmp_path)
    examples = floats(3, 6, 4)
    contents = convert(models["graph"], inputs={"in0": [batch, 6, 4]}, outputs="out0").contents
    (got,) = invoke(RUNTIMES["LiteRT with XNNPACK"](contents), [examples])
    assert_close(got, np.concatenate([run(x[None]) for x in examples]))


@pytest.mark.parametrize("batch", [3, None])
@pytest.mark.parametrize("name", FIXED)
def test_the_node_that_holds_the_batch_size_is_named(name, batch, tmp_path):
    function, node = FIXED[name]
    with pytest.raises(toco_py.ConversionError, match=f"node '{node}'"):
        convert(sources(function, tmp_path)[0]["graph"], inputs={"in0": [batch, 6, 4]}, outputs="out0")


@pytest.mark.parametrize("batch", [3, None])
def test_a_tflite_file_is_right_or_refused(batch, tmp_path):
    examples, converted = floats(3, 6, 4), set()
    for name, function in [*PER_EXAMPLE.items(), *((f"fixed {name}", each) for name, (each, _) in FIXED.items())]:
        models, run = sources(function, tmp_path)
        try:
            contents = convert(models["tflite"], inputs={"in0": [batch, 6, 4]}).contents
        except toco_py.ConversionError:
            continue
        (got,) = invoke(RUNTIMES["LiteRT with XNNPACK"](contents), [examples])
        assert_close(got, np.concatenate([run(x[None]) for x in examples]), label=name)
        converted.add(name)
    assert converted >= {"dense", "positions", "embedding"}


def test_a_training_batch_becomes_one_example():
    graph, (x,), (y,) = trace(PER_EXAMPLE["attention"], [floats(8, 6, 4)])
    contents = convert(graph, inputs={"in0": [1, 6, 4]}, outputs="out0").contents
    (got,) = invoke(RUNTIMES["LiteRT plain"](contents), [floats(8, 6, 4)[:1]])
    assert_close(got, session(graph).run(y, {x: floats(8, 6, 4)})[:1])


def test_a_keras_cnn_that_was_exported_for_one_example(tmp_path):
    layers = [keras.layers.Conv2D(3, 3), keras.layers.BatchNormalization(), keras.layers.GlobalAveragePooling2D()]
    model = keras.Sequential([keras.Input(batch_shape=(1, 5, 5, 2), name="x"), *layers, keras.layers.Dense(2)])
    model.export(tmp_path, input_signature=[tf.TensorSpec([1, 5, 5, 2], name="x")], verbose=False)
    contents = convert(tmp_path, inputs={"x": [4, 5, 5, 2]}).contents
    assert_close(invoke(RUNTIMES["LiteRT plain"](contents), [floats(4, 5, 5, 2)])[0], model(floats(4, 5, 5, 2)))


def test_a_tflite_file_takes_a_new_image_size_unless_it_holds_the_old_one(tmp_path):
    convolve = lambda x: tf.nn.conv2d(x, FILTER, 2, "SAME")
    larger, wanted = floats(1, 8, 12, 4), {"in0": [1, 8, 12, 4]}
    models, _ = sources(lambda x: tf.reshape(convolve(x), [1, -1, 2]), tmp_path, (1, 4, 4, 4))
    (got,) = invoke(RUNTIMES["LiteRT plain"](convert(models["tflite"], inputs=wanted).contents), [larger])
    assert_close(got, tf.reshape(convolve(larger), [1, -1, 2]))
    for holder in (lambda y: tf.image.resize(y, [4, 4]), lambda y: tf.reshape(y, [1, 2, -1])):
        models, _ = sources(lambda x, holder=holder: holder(convolve(x)), tmp_path, (1, 4, 4, 4))
        with pytest.raises(toco_py.ConversionError, match="made for the old sizes"):
            convert(models["tflite"], inputs=wanted)
