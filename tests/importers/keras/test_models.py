"""Whole Keras models: their structure, names, precision, state and cuts."""

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras

import toco_py
from tests.importers.keras.random_models import check_random_model
from tests.importers.keras.support import SUFFIXES, assert_outputs, both, check, randomize, read, run, save
from tests.support import RUNTIMES, assert_close, floats, ints
from toco_py.importers.keras.through_tensorflow import open_keras
from toco_py.transforms.options import Observer

pytestmark = pytest.mark.filterwarnings("ignore:Layer .* was passed an input with a mask")


@both
@pytest.mark.parametrize("seed", range(2))
def test_random_models(k, seed, tmp_path):
    check_random_model(k, seed, tmp_path)


@both
@pytest.mark.parametrize("structure", ["lists", "dicts", "sequential"])
def test_inputs_and_outputs_are_named_and_ordered_as_by_tracing(k, structure, tmp_path):
    z, a = k.Input((2,), name="z"), k.Input((2,), name="a")
    shared = k.layers.Dense(2, name="shared")
    model = {
        "lists": lambda: k.Model([z, a], [shared(z), k.layers.Add(name="add")([z, a]), shared(a)]),
        "dicts": lambda: k.Model({"second": z, "first": a}, {"y": shared(z), "x": shared(a)}),
        "sequential": lambda: k.Sequential([k.layers.Dense(2, input_shape=(3,)), k.layers.ReLU()]),
    }[structure]()
    path = save(model, tmp_path)
    assert read(path).result.signatures == toco_py.convert(open_keras(path)).signatures


@both
def test_a_layer_that_two_models_share(k, tmp_path):
    x, shared = k.Input((3,)), k.layers.Dense(3)
    left, right = k.Sequential([shared, k.layers.Dense(3)]), k.Sequential([shared, k.layers.Dense(3)])
    inner = k.Input((3,))
    both_sides = k.Model(inner, [left(inner), right(inner)])
    check(randomize(k.Model(x, [*both_sides(x), k.layers.Dense(2)(shared(x))])), tmp_path, floats(2, 3))


@both
def test_pixels_of_bytes_enter_a_model_inside(k, tmp_path):
    x, start = k.Input((4, 4, 3), dtype="uint8"), k.Sequential([k.layers.RandomFlip(), k.layers.Rescaling(1 / 255)])
    check(k.Model(x, start(x)), tmp_path, ints(1, 4, 4, 3, low=0, high=256, dtype=np.uint8), suffixes=[".keras"])


@both
def test_open_sizes(k, tmp_path):
    ids, image, layers = k.Input((None,), dtype="int32"), k.Input((None, None, 2)), k.layers
    x = layers.Bidirectional(layers.LSTM(2, return_sequences=True))(layers.Embedding(5, 3, mask_zero=True)(ids))
    x = layers.TimeDistributed(layers.Dense(2))(layers.MultiHeadAttention(2, 2)(x, x, use_causal_mask=True))
    y = layers.Conv2DTranspose(2, 3, 2)(layers.UpSampling2D()(layers.Conv2D(4, 3, 2, "same")(image)))
    y = layers.Reshape((-1, 2))(layers.GroupNormalization(2)(layers.Cropping2D(1)(y)))
    model = randomize(k.Model([ids, image], [x, layers.Conv1DTranspose(2, 3, 2)(layers.UpSampling1D()(y))]))
    check(model, tmp_path, ints(3, 70, low=0, high=5), floats(1, 5, 4, 2), suffixes=[".h5"])


@both
def test_a_stateful_layer_remembers(k, tmp_path):
    x = k.Input((3, 2), batch_size=1, name="x")
    model = randomize(
        k.Model(x, k.layers.GRU(2, stateful=True)(k.layers.LSTM(3, return_sequences=True, stateful=True)(x)))
    )
    path = save(model, tmp_path)
    runner = RUNTIMES["LiteRT with XNNPACK"](read(path, verify=False).contents).get_signature_runner()
    for seed in range(3):
        (got,) = runner(x=floats(1, 3, 2, seed=seed)).values()
        assert_close(got, model(floats(1, 3, 2, seed=seed)), 1e-4)


def small_cnn(k):
    layers = k.layers
    block = k.Sequential([layers.Conv2D(4, 3, name="conv"), layers.BatchNormalization(), layers.ReLU()], name="block")
    head = [layers.GlobalAveragePooling2D(name="pool"), layers.Dense(3, "softmax", name="head")]
    return randomize(k.Sequential([k.Input((6, 6, 2), name="image"), block, *head]))


@both
@pytest.mark.parametrize("policy", ["mixed_float16", "mixed_bfloat16"])
def test_mixed_precision_gives_the_file_of_float32(k, policy, tmp_path):
    plain = read(save(small_cnn(k), tmp_path))
    k.mixed_precision.set_global_policy(policy)
    try:
        mixed = small_cnn(k)
    finally:
        k.mixed_precision.set_global_policy("float32")
    for suffix in SUFFIXES:
        assert read(save(mixed, tmp_path, suffix)).text == plain.text


def test_int8_layers_keep_their_weights(tmp_path):
    ids, layers = keras.Input((5,), dtype="int32"), keras.layers
    x = layers.EinsumDense("abc,cde->abde", (5, 2, 8), bias_axes="de")(layers.Embedding(9, 16)(ids))
    x = layers.Reshape((5, 16))(x)
    model = randomize(keras.Model(ids, layers.Dense(8, "tanh")(layers.MultiHeadAttention(2, 4)(x, x) * 0.1)))
    model.quantize("int8")
    converted = check(model, tmp_path, ints(2, 5, low=0, high=9), suffixes=[".keras"], tolerance=0.1)
    layers = [line for line in converted.text.splitlines() if "FullyConnected" in line]
    assert layers and all("int8[" in line for line in layers) and "int8[9,16]" in converted.text


@both
def test_adapted_preprocessing(k, tmp_path):
    lookup, bins = k.layers.IntegerLookup(), k.layers.Discretization(num_bins=3)
    lookup.adapt([7, 7, 3, 900])
    bins.adapt(floats(50))
    ids, x = k.Input((4,), dtype="int64"), k.Input((4,))
    check(
        k.Model([ids, x], [lookup(ids), bins(x)]),
        tmp_path,
        np.array([[900, 7, 5, 3]]),
        floats(2, 4),
        suffixes=[".keras"],
    )


@pytest.mark.parametrize("name", ["GRU", "LSTM"])
def test_layers_for_cudnn(name, tmp_path):
    """They run only on a GPU, but Keras converts their weights for its other layers."""
    start = {"units": 2, "input_shape": (4, 3), "name": "rnn"}
    path = save(
        randomize(tf_keras.Sequential([getattr(tf_keras.src.layers, f"CuDNN{name}")(**start)])), tmp_path, ".h5"
    )
    twin = tf_keras.Sequential([getattr(tf_keras.layers, name)(**start)])
    twin.load_weights(str(path))
    assert_outputs(read(path), {"rnn_input": floats(2, 4, 3)}, {"rnn": twin(floats(2, 4, 3))})


def test_nodes_of_old_tensorflow(tmp_path):
    node = {
        "name": "Mean",
        "op": "Mean",
        "input": ["x", "axes"],
        "attr": {"T": {"type": "DT_FLOAT"}, "keep_dims": {"b": True}},
    }
    x = tf_keras.Input((3, 2))
    layer = tf_keras.src.engine.base_layer.TensorFlowOpLayer(node, "Mean", {1: np.array([1], np.int32)})
    converted = read(save(tf_keras.Model(x, layer([x])), tmp_path, ".h5"))
    (got,) = run(converted, **{x.name: floats(2, 3, 2)}).values()
    assert_close(got, floats(2, 3, 2).mean(1, keepdims=True))


@both
def test_layers_name_operators_and_cuts(k, tmp_path):
    model, image, origins = small_cnn(k), floats(2, 6, 6, 2), set()
    path = save(model, tmp_path)
    record = lambda phase, model: origins.update(op.origin for op in model.graphs[0])
    toco_py.convert(path, observer=Observer(after_phase=record))
    assert {"conv", "pool", "head"} <= origins
    features = np.asarray(model.layers[0](image))
    for name in ("conv", "block/conv"):
        assert_outputs(read(path, outputs=name), {"image": image}, {name: model.layers[0].layers[0](image)})
    assert_outputs(read(path, inputs="block", outputs="head"), {"block": features}, {"head": model(image)})
    for name in origins:
        assert read(path, outputs=name).contents
    with pytest.raises(toco_py.ConversionError, match=r"no output 'haed'\. Did you mean 'head'"):
        read(path, outputs="haed")


@both
def test_text_is_cut_off_by_the_flag_that_the_refusal_gives(k, tmp_path):
    words = k.layers.TextVectorization(vocabulary=["a", "b"], output_sequence_length=3, name="words")
    rest = [k.layers.Embedding(4, 2, mask_zero=True), k.layers.GlobalAveragePooling1D(name="y")]
    model = k.Sequential([k.Input((1,), dtype="string"), words, *rest])
    path = save(model, tmp_path)
    with pytest.raises(toco_py.ConversionError, match=r"'words' \(TextVectorization\)") as caught:
        read(path)
    assert caught.value.with_flags.endswith("add --input words=None,3")
    text = tf.constant([["b a"]])
    converted = read(path, inputs={"words": [None, 3]}, outputs="y")
    assert_outputs(converted, {"words": np.asarray(words(text))}, {"y": model(text)})


def test_what_the_reader_does_not_know_goes_through_tensorflow(tmp_path):
    x = keras.Input((3,), name="x")
    model = keras.Model(x, keras.ops.sort(keras.layers.Dense(3, name="dense")(x)))
    path = save(model, tmp_path)
    with pytest.raises(toco_py.ConversionError, match=r"\(ops.Sort\): its class is not known. Cut it off"):
        read(path)
    (got,) = run(toco_py.convert(path, verify=True), x=floats(2, 3)).values()
    assert_close(got, model(floats(2, 3)))
    (got,) = run(toco_py.convert(path, inputs="dense"), dense=floats(2, 3)).values()
    assert_close(got, np.sort(floats(2, 3)))


@both
def test_a_layer_that_trains_at_inference_is_not_dropped(k, tmp_path):
    x = k.Input((3,))
    with pytest.raises(toco_py.ConversionError, match="called with training=True"):
        read(save(k.Model(x, k.layers.Dropout(0.5)(x, training=True)), tmp_path))


@both
def test_verify_asks_keras(k, tmp_path):
    path = save(small_cnn(k), tmp_path, ".h5")
    toco_py.convert(path, tmp_path / "model.tflite")
    verification = toco_py.verify(path, tmp_path / "model.tflite")
    assert verification.passed and verification.reference == f"Keras {k.__version__}"
    assert toco_py.convert(path, inputs="block", verify=True).size
