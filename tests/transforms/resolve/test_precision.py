"""Mixed precision becomes float32, and Keras's own int8 layers become hybrid ones."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

import toco_py
from tests.support import check, floats


def network(policy, last="float32"):
    keras.utils.set_random_seed(0)
    image = keras.Input((8, 8, 3), name="image")
    x = layers.Conv2D(8, 3, padding="same", dtype=policy)(image)
    x = layers.ReLU(dtype=policy)(layers.BatchNormalization(dtype=policy)(x))
    x = layers.Reshape((-1, 8), dtype=policy)(layers.MaxPooling2D(dtype=policy)(x))
    x = layers.LayerNormalization(dtype=policy)(layers.MultiHeadAttention(2, 4, dtype=policy)(x, x))
    x = layers.Dense(8, activation="gelu", dtype=policy)(x)
    x = layers.Activation(lambda x: keras.activations.gelu(x, approximate=True), dtype=policy)(x)
    return keras.Model(image, layers.Dense(4, dtype=last)(layers.GRU(8, dtype=policy)(x)))


def exported(model, folder):
    model.export(folder, verbose=False)
    return folder


@pytest.fixture(scope="module")
def twin(tmp_path_factory):
    return exported(network("float32"), tmp_path_factory.mktemp("twin"))


@pytest.mark.parametrize("policy", ["mixed_float16", "mixed_bfloat16"])
def test_mixed_precision_is_its_float32_twin(policy, twin, tmp_path):
    mixed = exported(network(policy), tmp_path / "mixed")
    result = toco_py.convert(mixed, tmp_path / "m.tflite", verify=True)
    assert result.operators == toco_py.convert(twin).operators
    assert toco_py.verify(twin, tmp_path / "m.tflite", reference="numpy", tolerance=1e-3)


def test_a_float16_output_stays_float16(tmp_path):
    model = keras.Sequential([keras.Input([4]), layers.Dense(3, dtype="mixed_float16")])
    result = toco_py.convert(exported(model, tmp_path))
    assert result.signatures["serving_default"].outputs[0].dtype == "float16"
    assert result.operators == {"FULLY_CONNECTED": 1, "CAST": 1}


def test_rounding_on_purpose_is_kept():
    weights = floats(4, 4)

    def rounded(x):
        return tf.cast(tf.cast(x, tf.bfloat16), tf.float32) @ tf.cast(tf.cast(weights, tf.bfloat16), tf.float32)

    check(rounded, floats(2, 4))


def test_int8_layers_of_keras_become_hybrid_layers(tmp_path):
    keras.utils.set_random_seed(0)
    tokens = keras.Input((5,), dtype="int32", name="tokens")
    x = layers.Dense(64, activation="relu", bias_initializer="normal")(layers.Embedding(50, 32)(tokens))
    x = layers.EinsumDense("abc,cde->abde", (5, 4, 16), bias_axes="de", bias_initializer="normal")(x)
    x = layers.EinsumDense("abcd,cde->abe", (5, 32))(x)
    model = keras.Model(tokens, layers.Dense(10)(layers.Flatten()(x)))
    model.quantize("int8")
    source = exported(model, tmp_path / "model")
    result = toco_py.convert(source, tmp_path / "m.tflite")
    assert result.operators["FULLY_CONNECTED"] == 4
    assert "ROUND" not in result.operators
    assert result.size < 1.6 * model.count_params()
    samples = np.random.default_rng(0).integers(0, 50, (8, 5), np.int32)
    assert toco_py.verify(source, tmp_path / "m.tflite", samples=samples, tolerance=0.03)
    assert toco_py.convert(source, quantize="int8", calibration=samples).quantization_error < 0.05
