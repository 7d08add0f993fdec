import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from tensorflow.python.ops.rnn_cell_impl import RNNCell

from tests.support import assert_close, check, check_saved_model, floats, v1

BOTH_VERSIONS = pytest.mark.parametrize("library", [keras, tf_keras], ids=["keras3", "keras2"])
raw = tf.raw_ops


def save(model, folder):
    """Only the signature is traced, which is far quicker than a full export."""
    for seed, variable in enumerate(model.trainable_weights):
        variable.assign(floats(*variable.shape, low=-0.5, high=0.5, seed=seed))
    specs = [tf.TensorSpec(x.shape, name=f"in{index}") for index, x in enumerate(model.inputs)]
    serve = tf.function(lambda *xs: model(list(xs) if len(xs) > 1 else xs[0]), autograph=False).get_concrete_function(
        *specs
    )
    module = tf.Module()
    module.weights = list(serve.variables)
    tf.saved_model.save(module, str(folder), signatures=serve)
    return folder


def sequences(*shapes):
    runs = [{"in0": floats(*shape, seed=seed)} for seed, shape in enumerate(shapes)]
    for run in runs:
        run["in0"][0, -1] = 0  # padding, for the models that mask it
    return runs


@BOTH_VERSIONS
@pytest.mark.parametrize("cell", ["LSTM", "GRU", "SimpleRNN"])
def test_masked_bidirectional_stack_of_any_batch_and_length(library, cell, tmp_path):
    layers, x = library.layers, library.Input((None, 3))
    mask = layers.Masking().compute_mask(x)  # given to each layer, as Keras 3's do not all pass it on
    y = layers.Bidirectional(getattr(layers, cell)(4, return_sequences=True))(x, mask=mask)
    model = library.Model(x, getattr(layers, cell)(5)(y, mask=mask))
    converted = check_saved_model(save(model, tmp_path), sequences((2, 5, 3), (1, 40, 3), (3, 2, 3), (2, 5, 3)))
    assert converted.applied["HoistInputProjection"] == 3
    padded = sequences((1, 5, 3))[0]["in0"]
    assert_close(model(padded), model(padded[:, :-1]))  # so the mask does reach every layer


@BOTH_VERSIONS
@pytest.mark.parametrize("cell", ["LSTM", "GRU"])
def test_initial_state(library, cell, tmp_path):
    x, states = library.Input((None, 3)), [library.Input((4,)) for _ in range(1 + (cell == "LSTM"))]
    layer = getattr(library.layers, cell)(4, return_sequences=True, return_state=True)
    model = library.Model([x, *states], layer(x, initial_state=states))
    runs = sequences((2, 5, 3), (3, 40, 3), (1, 1, 3))
    for run in runs:
        run.update({f"in{index + 1}": floats(len(run["in0"]), 4, seed=index) for index in range(len(states))})
    converted = check_saved_model(save(model, tmp_path), runs)
    assert "PAD" not in converted.operators  # the rows need no fitting to each step's result


@BOTH_VERSIONS
def test_stateful_lstm_carries_over(library, tmp_path):
    x = library.Input((4, 3), batch_size=2)
    model = library.Model(x, library.layers.LSTM(4, stateful=True)(x))
    assert check_saved_model(save(model, tmp_path), sequences(*[(2, 4, 3)] * 3)).operators["ASSIGN_VARIABLE"] == 4


@BOTH_VERSIONS
def test_convolutional_lstm(library, tmp_path):
    x = library.Input((3, 5, 5, 2))
    model = library.Model(x, library.layers.ConvLSTM2D(3, 3, padding="same", return_sequences=True)(x))
    converted = check_saved_model(save(model, tmp_path), sequences((2, 3, 5, 5, 2), (1, 3, 5, 5, 2)))
    assert converted.applied["HoistInputProjection"]


def test_separate_gates_become_one_product(tmp_path, golden):
    x = tf_keras.Input((6, 3), batch_size=1)
    model = tf_keras.Model(x, tf_keras.layers.RNN(tf_keras.layers.LSTMCell(4, implementation=1))(x))
    converted = check_saved_model(save(model, tmp_path), sequences((1, 6, 3), (1, 6, 3)))
    assert converted.operators["FULLY_CONNECTED"] == 2
    golden("models/lstm", converted.text)


class Cell(RNNCell):
    """TF1's basic cell, over constants."""

    state_size = output_size = 4

    def __call__(self, x, state):
        y = tf.tanh(tf.concat([x, state], 1) @ floats(7, 4, low=-0.5, high=0.5) + floats(4))
        return y, y


def test_bidirectional_dynamic_rnn_with_sequence_length():
    def model(x, lengths):
        return v1.nn.bidirectional_dynamic_rnn(Cell(), Cell(), x, lengths, dtype=tf.float32)

    more = [[floats(3, 40, 3), np.int32([40, 0, 33])]]
    shapes = [[None, None, 3], [None]]
    converted = check(model, floats(2, 5, 3), np.int32([3, 4]), shapes=shapes, more=more, v1_control_flow=True)
    assert converted.applied["SeparateInputWeights"] == converted.applied["HoistInputProjection"] == 2


PEEPHOLES = {name: floats(4, seed=seed) for seed, name in enumerate(["wci", "wcf", "wco"])}


@pytest.mark.parametrize("settings", [{}, {"use_peephole": True, "cell_clip": 0.5}, {"cell_clip": -1}])
def test_fused_lstm_cells(settings):
    def model(x, c, h, length):
        shared = {"cs_prev": c, "h_prev": h, "w": floats(7, 16), "b": floats(16), **PEEPHOLES, **settings}
        blocks = [block(seq_len_max=length, x=x, **shared) for block in (raw.BlockLSTM, raw.BlockLSTMV2)]
        return *raw.LSTMBlockCell(x=x[0], **shared), *(
            y for block in blocks for y in (block.cs, block.h, block.o[:length])
        )

    inputs = [floats(5, 2, 3), floats(2, 4), floats(2, 4, seed=1)]
    check(model, *inputs, np.int64(5), more=[[*inputs, np.int64(3)]], shapes=[[5, None, 3], [None, 4], [None, 4], []])


def test_fused_gru_cell():
    weights = {"w_ru": floats(7, 8), "w_c": floats(7, 4), "b_ru": floats(8), "b_c": floats(4)}
    check(lambda x, h: list(raw.GRUBlockCell(x=x, h_prev=h, **weights)), floats(2, 3), floats(2, 4))
