"""Training in LiteRT, with builtins only, gives TensorFlow's weights."""

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras

import toco_py
from tests.support import RUNTIMES, assert_close, check_saved_model, convert, floats, ints
from toco_py.schema.protos import op_definition
from toco_py.transforms.lower.tensorflow.dialect import DIALECT

STEPS = 10


def cnn(library):
    layers = library.layers
    return [
        *(layers.Conv2D(4, 3, padding="same", use_bias=False), layers.BatchNormalization(), layers.ReLU()),
        *(layers.MaxPooling2D(), layers.DepthwiseConv2D(2, activation="tanh"), layers.AveragePooling2D(2, 1)),
        *(layers.Flatten(), layers.Dense(3)),
    ]


def lstm(library):
    return [library.layers.Embedding(9, 4), library.layers.LSTM(5), library.layers.Dense(3)]


def save_for_training(folder, library, layers, optimizer, x):
    library.utils.set_random_seed(0)
    model = library.Sequential([library.Input(x.shape[1:], dtype=x.dtype.name), *layers(library)])
    module = tf.Module()

    @tf.function(autograph=False)
    def train(x, labels):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(labels, model(x, training=True)))
        optimizer.apply_gradients(
            zip(tape.gradient(loss, model.trainable_weights), model.trainable_weights, strict=True)
        )
        return {"loss": loss}

    @tf.function(autograph=False)
    def weights(unused):
        return {f"w{index}": tf.convert_to_tensor(each) for index, each in enumerate(model.weights)}

    signatures = {
        "train": train.get_concrete_function(
            tf.TensorSpec([None, *x.shape[1:]], x.dtype), tf.TensorSpec([None], tf.int32)
        ),
        "weights": weights.get_concrete_function(tf.TensorSpec([])),
    }
    module.state = [*model.variables, optimizer]
    tf.saved_model.save(module, str(folder), signatures)


@pytest.mark.parametrize(
    ("library", "layers", "optimizer"),
    [
        (keras, cnn, lambda: keras.optimizers.Adam(0.01)),
        (keras, lstm, lambda: keras.optimizers.RMSprop(0.01)),
        (tf_keras, cnn, lambda: tf_keras.optimizers.legacy.SGD(0.1, momentum=0.9)),
        (tf_keras, lstm, lambda: tf_keras.optimizers.legacy.Adam(0.01)),
    ],
    ids=["Keras 3 CNN", "Keras 3 LSTM", "Keras 2 CNN", "Keras 2 LSTM"],
)
def test_ten_steps_give_the_same_weights(library, layers, optimizer, tmp_path):
    def batch(step):
        size = 6 if step < STEPS - 2 else 4
        x = floats(size, 8, 8, 2, seed=step) if layers is cnn else ints(size, 7, low=0, high=9, seed=step)
        return {"x": x, "labels": ints(size, low=0, high=3, seed=step)}

    save_for_training(tmp_path, library, layers, optimizer(), batch(0)["x"])
    loaded = tf.saved_model.load(str(tmp_path))
    losses = [loaded.signatures["train"](**batch(step))["loss"] for step in range(STEPS)]
    wanted = loaded.signatures["weights"](unused=0.0)
    converted = convert(tmp_path)
    assert not converted.result.custom_operators
    for name, load in RUNTIMES.items():
        interpreter = load(converted.contents)
        train = interpreter.get_signature_runner("train")
        for step, loss in enumerate(losses):
            assert_close(train(**batch(step))["loss"], loss, 1e-4, f"step {step} on {name}")
        got = interpreter.get_signature_runner("weights")(unused=np.float32(0))
        for key, want in wanted.items():
            assert_close(got[key], want, 1e-4, f"{key} on {name}")


def variables_for(op):
    arguments = [each.name for each in op_definition(op).input_arg if each.type == tf.resource.as_datatype_enum]
    lows = {name: 5.0 if name == "ms" else 0.1 for name in arguments}  # a mean square is above the squared mean
    return {name: tf.Variable(floats(3, 2, low=low, high=low + 1, seed=len(name))) for name, low in lows.items()}


def optimizer_step(op, variables, gradient, rows, switch):
    definition = op_definition(op)
    gradient = tf.gather(gradient, rows) if "Sparse" in op else gradient
    given = {"grad": gradient, "delta": gradient, "indices": rows} | {name: x.handle for name, x in variables.items()}
    operands = {each.name: given.get(each.name, 0.9 - 0.07 * at) for at, each in enumerate(definition.input_arg)}
    getattr(tf.raw_ops, op)(**operands, **{each.name: switch for each in definition.attr if each.type == "bool"})
    return tf.stack(list(variables.values()))


def saved_steps(folder, ops, choose_rows):
    module = tf.Module()
    module.state = {op: variables_for(op) for op in ops}

    @tf.function(input_signature=[tf.TensorSpec([3, 2]), tf.TensorSpec([3], tf.int32)], autograph=False)
    def steps(gradient, ids):
        return {
            f"{op}_{switch}": optimizer_step(op, module.state[op], gradient, choose_rows(ids), switch)
            for op in ops
            for switch in (False, True)
        }

    tf.saved_model.save(module, str(folder), steps)
    return folder


def test_each_fused_optimizer(tmp_path):
    ops = [op for op in DIALECT.entries() if op.startswith(("ResourceApply", "ResourceSparseApply"))]
    runs = [{"gradient": floats(3, 2, seed=step), "ids": np.int32([2, step, 2])} for step in range(3)]
    check_saved_model(saved_steps(tmp_path, ops, lambda ids: tf.unique(ids).y), runs)


def test_rows_that_may_repeat_are_refused(tmp_path):
    with pytest.raises(toco_py.ConversionError, match="a row that repeats"):
        convert(saved_steps(tmp_path, ["ResourceSparseApplyAdagrad"], lambda ids: ids))
