"""Channels-first code between channels-last layers, against TensorFlow."""

import random

import pytest
import tensorflow as tf

import toco_py
from tests.support import RUNTIMES, assert_close, check, convert, floats, invoke, trace
from toco_py import ops
from toco_py.model import Graph, dims
from toco_py.schema.dtypes import FLOAT32
from toco_py.transforms.builder import Builder
from toco_py.transforms.simplify.layout import move_transposes

IMAGE = floats(2, 6, 10, 3)
SIZES = {
    "fixed": {},
    "any batch": {"shapes": [[None, 6, 10, 3]], "more": [[floats(1, 6, 10, 3)]]},
    "any size": {"shapes": [[None, None, None, 3]], "more": [[floats(3, 8, 4, 3)]]},
}


def to_nchw(x):
    return tf.transpose(x, [0, 3, 1, 2])


def to_nhwc(x):
    return tf.transpose(x, [0, 2, 3, 1])


def conv(x, channels=8, size=3):
    filters = floats(size, size, x.shape[1], channels, low=-0.3, high=0.3)
    return to_nchw(tf.nn.conv2d(to_nhwc(x), filters, 1, "SAME") + floats(channels))


def sizes(x):
    return [tf.shape(x)[axis] if size is None else size for axis, size in enumerate(x.shape)]


def group_norm(x):
    groups = tf.reshape(x, [sizes(x)[0], 2, -1])
    centred = groups - tf.reduce_mean(groups, 2, keepdims=True)
    normal = centred * tf.math.rsqrt(tf.reduce_mean(centred**2, 2, keepdims=True) + 1e-5)
    return tf.reshape(normal, tf.shape(x)) * floats(8, 1, 1)


def pixel_shuffle(x):
    batch, _, height, width = sizes(x)
    blocks = tf.transpose(tf.reshape(x, [batch, 2, 2, 2, height, width]), [0, 1, 4, 2, 5, 3])
    return tf.reshape(blocks, [batch, 2, height * 2, width * 2])


def pixel_unshuffle(x):
    batch, _, height, width = sizes(x)
    blocks = tf.transpose(tf.reshape(x, [batch, 8, height // 2, 2, width // 2, 2]), [0, 1, 3, 5, 2, 4])
    return tf.reshape(blocks, [batch, 32, height // 2, width // 2])


def channel_shuffle(x):
    batch, _, height, width = sizes(x)
    groups = tf.transpose(tf.reshape(x, [batch, 2, 4, height, width]), [0, 2, 1, 3, 4])
    return tf.reshape(groups, [batch, 8, height, width])


def tokens_and_back(x):
    tokens = tf.transpose(tf.reshape(x, [sizes(x)[0], 8, -1]), [0, 2, 1])
    return tf.reshape(tf.transpose(tf.tanh(tokens @ floats(8, 8)), [0, 2, 1]), sizes(x))


def halves(x):
    return tf.concat([x[:, :4], conv(x[:, 4:], 4)], 1)


PATTERNS = {
    "softmax": lambda x: tf.nn.softmax(x, 1),
    "focus": lambda x: tf.concat([x[..., row::2, column::2] for row in (0, 1) for column in (0, 1)], 1),
    "halves": halves,
    "uneven split": lambda x: tf.concat(tf.split(x, [3, 5], 1)[::-1], 1),
    "gather": lambda x: tf.gather(x, [5, 0, 2], axis=1),
    "one channel": lambda x: x * x[:, 3][:, None],
    "crop to a computed size": lambda x: x[:, :, 1 : tf.shape(x)[2] - 1],
    "pad by a computed size": lambda x: tf.pad(x, [[0, 0], [0, 0], [0, tf.shape(x)[2] % 4], [1, 0]]),
    "tile": lambda x: tf.tile(x, [1, 2, 1, 3]),
    "cumsum": lambda x: tf.cumsum(x, 2),
    "argmax": lambda x: x + tf.cast(tf.argmax(x, 1), tf.float32)[:, None],
    "spatial attention": lambda x: x * conv(tf.concat([tf.reduce_max(x, 1, True), tf.reduce_mean(x, 1, True)], 1), 1),
    "group norm": group_norm,
    "pixel shuffle": lambda x: tf.nn.relu(pixel_shuffle(x) + floats(2, 1, 1)),
    "pixel unshuffle": pixel_unshuffle,
    "channel shuffle": channel_shuffle,
    "channel shuffle of halves": lambda x: channel_shuffle(halves(x)),
    "tokens and back": tokens_and_back,
}


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("name", PATTERNS)
def test_needs_no_transpose(name, size):
    converted = check(lambda x: to_nhwc(conv(PATTERNS[name](conv(to_nchw(x))))), IMAGE, **SIZES[size])
    if (name, size) != ("pixel unshuffle", "any size"):  # nothing says that the sizes are even
        assert "TRANSPOSE" not in converted.operators, converted.text


def test_one_dimensional_layers_stay_images():
    def block(x):
        y = tf.nn.conv1d(x, floats(3, 3, 3), 1, "SAME")
        return x + tf.tanh(y - tf.reduce_mean(y, 2, keepdims=True))

    converted = check(lambda x: block(block(block(x))), IMAGE[0], shapes=[[None, None, 3]], more=[[floats(2, 4, 3)]])
    assert converted.operators["SQUEEZE"] + converted.operators["EXPAND_DIMS"] <= 4, converted.text


def random_step(rng, x, earlier):
    shape, rank = sizes(x), len(x.shape)
    axis = rng.randrange(rank)
    before = (slice(None),) * axis
    size = x.shape[axis] or 1
    steps = [lambda: tf.transpose(x, rng.sample(range(rank), rank))] * 4 + [
        lambda: tf.tanh(x) + floats(*[each if each and rng.random() < 0.5 else 1 for each in x.shape[axis:]]),
        lambda: x - tf.reduce_mean(x, rng.sample(range(rank), rng.randint(1, rank)), keepdims=True),
        lambda: tf.concat([x, tf.sin(x)], axis),
        lambda: x[(*before, slice(None, None, rng.choice([-1, 2])))],
        lambda: tf.pad(x, [[(rng.random() < 0.3 and 1) or 0, 0] for _ in shape]),
        lambda: tf.gather(x, [size - 1, 0], axis=axis),
        lambda: tf.nn.softmax(x, axis),
        lambda: x * tf.cast(tf.shape(x)[axis], tf.float32) / 4,
    ]
    if rank > 2:
        steps += [lambda: x[(*before, -1)], lambda: tf.reduce_max(x, axis)]
    if rank > 2 and axis:
        steps += [lambda: tf.reshape(x, [*shape[: axis - 1], shape[axis - 1] * shape[axis], *shape[axis + 1 :]])] * 3
    if rank < 5:
        factor = rng.choice([each for each in (1, 2, 3) if size % each == 0])
        steps += [lambda: tf.reshape(x, [*shape[:axis], factor, shape[axis] // factor, *shape[axis + 1 :]])] * 3
    if alike := [y for y in earlier if y is not x and y.shape.num_elements() == (x.shape.num_elements() or -1)]:
        steps += [lambda: x + tf.reshape(rng.choice(alike), shape)] * 2
    return rng.choice(steps)()


def random_chain(seed):
    def function(x):
        rng, arrays = random.Random(seed), [x]
        for _ in range(12):
            arrays.append(random_step(rng, arrays[-1], arrays))
        return arrays[-1], rng.choice(arrays)

    return function


@pytest.mark.parametrize("seed", range(45))
def test_random_chains(seed):
    size = list(SIZES.values())[seed % 3]
    check(random_chain(seed), IMAGE, **size, least_rms=1.0, runtimes=["LiteRT with XNNPACK", "LiteRT plain"])


@pytest.fixture
def channels_first(tmp_path):
    """A graph with a mask to give, and a cache that only looks like an image."""

    def function(image, cache):
        features = conv((image - floats(3, 1, 1)) / 2)
        return (
            tf.sigmoid(pixel_shuffle(features)),
            tf.reduce_mean(image, [2, 3]),
            cache @ tf.transpose(cache, [0, 1, 3, 2]),
        )

    graph, _, _ = trace(function, [IMAGE, IMAGE], [[None, 3, 6, 10], [None, 3, 5, 7]])
    (tmp_path / "model.pb").write_bytes(graph.as_graph_def().SerializeToString())
    return tmp_path / "model.pb"


NAMES = {"inputs": ["in0", "in1"], "outputs": ["out0", "out1", "out2"]}


def test_channels_last_moves_only_images(channels_first):
    plain, moved = (convert(channels_first, **NAMES, channels_last=each) for each in (False, True))
    assert "TRANSPOSE" not in moved.operators
    assert moved.result.notes == ["layout:    channels last in 'in0', 'out0'"]
    load, cache = RUNTIMES["LiteRT with XNNPACK"], floats(2, 3, 5, 7)
    mask, *others = invoke(load(plain.contents), [IMAGE.transpose(0, 3, 1, 2), cache])
    for got, want in zip(
        invoke(load(moved.contents), [IMAGE, cache]), [mask.transpose(0, 2, 3, 1), *others], strict=True
    ):
        assert_close(got, want)
    assert [each["name"] for each in load(moved.contents).get_output_details()] == NAMES["outputs"]


def test_channels_last_leaves_images_that_are_so_already():
    converted = check(lambda x: tf.nn.conv2d(x, floats(1, 1, 3, 3), 1, "SAME"), floats(1, 3, 3, 3), channels_last=True)
    assert "unchanged" in converted.result.notes[0]


def test_channels_last_with_samples_and_verify(channels_first, tmp_path):
    samples = {"in0": floats(8, 6, 10, 3), "in1": floats(8, 3, 5, 7)}
    first, second, third = (tmp_path / f"{name}.tflite" for name in ("first", "second", "third"))
    toco_py.convert(
        channels_first, first, **NAMES, channels_last=True, quantize="int8", calibration=samples, verify=True
    )
    toco_py.convert(channels_first, first, **NAMES, channels_last=True)
    for reference in ("numpy", "tensorflow"):
        assert toco_py.verify(channels_first, first, reference=reference)
    assert toco_py.verify(channels_first, first, samples=samples)
    toco_py.convert(first, second, channels_last=True, verify=True)
    toco_py.convert(channels_first, second, **NAMES)
    result = toco_py.convert(second, third, channels_last=True, verify=True)
    assert result.signatures["serving_default"].inputs[0].shape == (None, 6, 10, 3)
    assert "TRANSPOSE" not in result.operators


def test_a_reshape_of_an_empty_array_is_not_followed():
    g = Builder(Graph())
    x = g.graph.add_input(FLOAT32, (dims.unknown_size(), 0, dims.unknown_size()), "x")
    reshaped = g.reshape(x, [g.dim(x, 0), 2, g.dim(x, 2)])
    g.graph.outputs = [g.transpose(reshaped, [0, 2, 1])]
    g.graph.sort()
    assert not move_transposes(g.graph)
    assert isinstance(g.graph.outputs[0].producer.kind, ops.Transpose)
