"""Inputs and outputs inside the functions of a TF2 SavedModel."""

import re

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras

import toco_py
from tests.support import DIGITS, RUNTIMES, assert_close, convert, floats
from toco_py.transforms.options import Observer

both = pytest.mark.parametrize("k", [keras, tf_keras], ids=["Keras 3", "Keras 2"])


def runner(path, **request):
    return RUNTIMES["LiteRT with XNNPACK"](convert(path, **request).contents).get_signature_runner()


def save(folder, function, spec, owner=None):
    owner = owner or tf.Module()
    tf.saved_model.save(owner, str(folder), tf.function(function, input_signature=[spec]).get_concrete_function())
    return folder


def offered_cut(path):
    with pytest.raises(toco_py.ConversionError) as caught:
        toco_py.convert(path)
    name, sizes = re.search(r"add --input (\S+)=(\S+)$", caught.value.with_flags).groups()
    return name, [None if size == "None" else int(size) for size in sizes.split(",")]


def test_every_name_that_is_printed_can_be_an_output():
    names = set()

    def record(phase, model):
        for op in model.graphs[0]:
            names.update([op.origin, *(x.name for x in op.outputs if not x.is_anonymous)])

    toco_py.convert(DIGITS, signatures="serving_default", observer=Observer(after_phase=record))
    assert "functional_1/dense/MatMul" in names
    for name in names:
        if not name.endswith("NoOp"):
            assert toco_py.convert(DIGITS, outputs=name).size


@both
def test_layers_by_their_names(k, tmp_path):
    x = k.Input((3,), name="x")
    first = k.layers.Dense(4, "relu", name="dense")(x)
    second = k.layers.Dense(2, "tanh", name="dense_1")(first)
    model = k.Model(x, k.layers.Softmax(name="last")(second))
    path = save(tmp_path / "model", lambda x: model(x), tf.TensorSpec([None, 3], name="x"), model)
    wanted = k.Model(x, [first, second])(floats(2, 3))
    assert_close(runner(path, outputs="dense")(x=floats(2, 3))["dense"], wanted[0])
    assert_close(runner(path, inputs="dense", outputs="dense_1")(dense=np.asarray(wanted[0]))["dense_1"], wanted[1])
    toco_py.convert(path, tmp_path / "part.tflite", inputs="dense", outputs="dense_1")
    verification = toco_py.verify(path, tmp_path / "part.tflite")
    assert verification.passed and verification.reference.startswith("TensorFlow")


def test_scopes_that_older_keras_3_numbered(tmp_path):
    owner = tf.Module()
    owner.kernels = [tf.Variable(2.0, name="dense/kernel"), tf.Variable(3.0, name="dense_1/kernel")]

    def model(x):
        for scope, kernel in zip(["dense_1", "dense_1_2"], owner.kernels, strict=True):
            with tf.name_scope(f"sequential_1/{scope}"):
                x = x * kernel
        return x + 1

    path = save(tmp_path, model, tf.TensorSpec([1], name="x"), owner)
    got = runner(path, outputs=["dense", "dense_1"])(x=np.ones(1, np.float32))
    assert (got["dense"], got["dense_1"]) == (2, 6)


def test_names_that_repeat_or_lie_in_a_loop(tmp_path):
    double = tf.function(lambda x: tf.multiply(x, 2.0, name="twice"))
    looped = lambda x: tf.while_loop(lambda x: x < 99, lambda x: [tf.add(x, 1.0, name="step")], [x], name="loop")[0]
    path = save(tmp_path, lambda x: looped(double(double(x))), tf.TensorSpec([], name="x"))
    with pytest.raises(toco_py.ConversionError, match="several tensors are named 'twice'") as caught:
        convert(path, outputs="twice")
    names = re.findall(r"'(\S+/twice)'", str(caught.value))
    assert list(map(runner(path, outputs=names)(x=np.ones((), np.float32)).get, names)) == [2, 4]
    with pytest.raises(toco_py.ConversionError, match="'loop/step' lies inside 'loop'"):
        convert(path, outputs="loop/step")


def test_an_output_that_is_left_out_needs_no_input(tmp_path):
    model = lambda x: {"cosine": tf.cos(x), "twice": tf.sin(x, name="sine") * 2}
    path = save(tmp_path, model, tf.TensorSpec([1], name="x"))
    assert runner(path, inputs="sine", outputs="twice")(sine=np.ones(1, np.float32)) == {"twice": 2}


def test_a_part_keeps_the_state_that_it_reads(tmp_path):
    owner = tf.Module()
    owner.total = tf.Variable([0.0])

    def model(x):
        before = tf.add(owner.total, x, name="before")
        owner.total.assign(before * 2)
        return tf.sin(tf.add(owner.total, before, name="after"))

    path = save(tmp_path / "model", model, tf.TensorSpec([1], name="x"), owner)
    for name, wanted in {"before": [1, 3, 7], "after": [3, 9, 21]}.items():
        run = runner(path, outputs=name, verify=True)
        assert [run(x=np.ones(1, np.float32))[name].item() for _ in wanted] == wanted


@both
def test_text_is_cut_off_by_the_flag_that_the_refusal_gives(k, tmp_path):
    words = k.layers.TextVectorization(vocabulary=["a", "b"], output_sequence_length=3)
    rest = [k.layers.Embedding(4, 2, mask_zero=True), k.layers.GlobalAveragePooling1D()]
    model, text = k.Sequential([k.Input((1,), dtype="string"), words, *rest]), tf.constant([["b a"]])
    model.export(str(tmp_path))
    name, shape = offered_cut(tmp_path)
    (got,) = runner(tmp_path, inputs={name: shape})(**{name: np.asarray(words(text))}).values()
    assert_close(got, model(text))


def test_image_decoding_is_cut_off_likewise(tmp_path):
    def model(files):
        decode = lambda file: tf.image.resize(tf.io.decode_jpeg(file, 3), [4, 4])
        return tf.reduce_mean(tf.map_fn(decode, files, fn_output_signature=tf.float32), [1, 2])

    name, shape = offered_cut(save(tmp_path, model, tf.TensorSpec([None], tf.string)))
    assert shape == [None, 4, 4, 3]
    (got,) = runner(tmp_path, inputs={name: shape})(**{name: floats(2, 4, 4, 3)}).values()
    assert_close(got, floats(2, 4, 4, 3).mean((1, 2)))
