"""Random graphs, biased towards the patterns that rules match, compared with TensorFlow.

For a long run: `python -m tests.random_graphs FIRST_SEED COUNT`. It prints each seed that fails.
"""

import random
import sys
from functools import partial
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tests.support import check

SIZES = [1, 1, 2, 2, 3, 4, 4]
NUMBERS = [0.0, 1.0, -1.0, 0.5, 2.0, 3.0, 6.0, 0.2, -0.25, 1 / 6]
STEPS = []


class Value(NamedTuple):
    tensor: tf.Tensor
    is_exact: bool  # no rounding went into it, so it may be compared, floored or ranked


def step(weight=1, moves=False, needs_exact=False):
    """Registers `function(builder, x) -> tensor`. One that only `moves` elements keeps them exact."""
    return lambda function: STEPS.extend([(function, moves, needs_exact)] * weight) or function


class Builder:
    def __init__(self, rng, values, depth=0):
        self.rng, self.values, self.depth = rng, list(values), depth
        self.arrays = np.random.default_rng(rng.randrange(1000))
        self.used = []

    def grow(self, count):
        for _ in range(count):
            function, moves, needs_exact = self.rng.choice(STEPS)
            x = self.values[-1] if self.rng.random() < 0.75 else self.rng.choice(self.values)
            self.used = [x]
            if needs_exact and not x.is_exact:
                continue
            try:
                y = function(self, x.tensor)
            except (ValueError, IndexError, TypeError):  # the step does not suit this shape
                continue
            if y.shape.rank is not None and y.shape.rank <= 5 and np.prod([size or 3 for size in y.shape]) < 3000:
                self.values.append(Value(y, moves and all(each.is_exact for each in self.used)))
        return self.values[-1].tensor

    def pick(self, *choices):
        return self.rng.choice(choices)

    def axis(self, x):
        return self.rng.choice(range(-len(x.shape), len(x.shape)))

    def weights(self, *shape):
        return (self.arrays.integers(-8, 9, shape) / 8 / max(1, np.prod(shape[:-1])) ** 0.5).astype(np.float32)

    def operand(self, x):
        """A constant that broadcasts with `x`, and now and then widens it."""
        if self.rng.random() < 0.4:
            return np.float32(self.rng.choice(NUMBERS))
        if self.rng.random() < 0.5:
            shape = [size or 1 for size in x.shape[-1:]]
        else:
            shape = [self.pick(1, size or 1, 2 if size == 1 else 1) for size in [1, *x.shape]][self.pick(0, 1, 1, 2) :]
        return np.full(shape, self.rng.choice(NUMBERS), np.float32) if self.rng.random() < 0.2 else self.weights(*shape)

    def sibling(self, x, exactly=False):
        """An earlier value that goes with `x`."""
        fits = [each for each in self.values if each.tensor.shape.as_list() == x.shape.as_list()]
        self.used.append(self.rng.choice(fits if exactly or self.rng.random() < 0.7 else self.values))
        return self.used[-1].tensor

    def block(self, x, *others):
        """A few steps that keep the shape of `x`."""
        inner = Builder(
            self.rng, [*(Value(y, False) for y in others), *self.values[-2:], Value(x, False)], self.depth + 1
        )
        y = inner.grow(self.rng.randrange(4))
        return tf.tanh(y if y.shape.is_fully_defined() and y.shape == x.shape else x + tf.reduce_sum(tf.tanh(y)) / 16)


@step(6)
def constant_arithmetic(b, x):
    c = b.operand(x)
    return b.pick(lambda: x + c, lambda: c - x, lambda: x - c, lambda: x * c, lambda: x / (np.abs(c) + 1))()


@step(4)
def arithmetic(b, x):
    return b.pick(tf.add, tf.subtract, tf.maximum, tf.minimum, lambda p, q: p * tf.tanh(q))(x, b.sibling(x))


@step(5)
def activation(b, x):
    c, slope = b.rng.choice(NUMBERS), b.operand(x)
    return b.pick(
        tf.nn.relu,
        tf.nn.relu,
        tf.nn.relu6,
        tf.tanh,
        tf.sigmoid,
        tf.negative,
        tf.abs,
        tf.nn.elu,
        tf.nn.gelu,
        tf.nn.silu,
        tf.nn.softplus,
        lambda x: tf.nn.gelu(x, True),
        lambda x: tf.tanh(x) ** b.pick(1, 2, 3),
        lambda x: tf.maximum(x, x * slope),
        lambda x: tf.clip_by_value(x, b.pick(0, -1, -2), b.pick(1, 6)),
        lambda x: tf.maximum(x, c),
        lambda x: x * tf.nn.relu6(x + b.pick(3, 3, 2)) * c,
        lambda x: tf.nn.relu(x) + slope * tf.nn.relu(-x),
    )(x)


@step(3)
def dense(b, x):
    matrix = b.weights(x.shape[-1], b.rng.choice(SIZES))
    return b.pick(tf.matmul, lambda p, q: tf.tensordot(p, q, 1), lambda p, q: tf.einsum("...i,ij->...j", p, q))(
        x, matrix
    )


@step()
def attend(b, x):
    y = tf.tanh(b.sibling(x, exactly=True))
    return tf.matmul(x, y, transpose_b=True) if b.pick(0, 1) else x @ tf.linalg.matrix_transpose(y)


@step(5)
def convolve(b, x):
    depth, rank, padding = x.shape[-1], len(x.shape), b.pick("SAME", "SAME", "VALID")
    stride, dilation = b.pick((1, 1), (1, 1), (2, 1), (1, 2))
    window = [b.pick(1, 2, 3) for _ in range(rank - 2)]
    if rank not in (3, 4) or (padding == "VALID" and None in x.shape[1:].as_list()):
        raise ValueError
    if rank == 4 and b.pick(0, 0, 1):
        x = tf.pad(x, [[0, 0], *([b.pick(0, 1), b.pick(0, 1, 1)] for _ in window), [0, 0]])
    if rank == 4 and b.pick(0, 0, 1):
        filters = b.weights(*window, depth, b.pick(1, 2))
        return tf.nn.depthwise_conv2d(x, filters, [1, stride, stride, 1], padding, dilations=[dilation] * 2)
    filters = b.weights(*window, depth, b.rng.choice(SIZES))
    return tf.compat.v1.nn.convolution(x, filters, padding, [stride] * len(window), [dilation] * len(window))


@step()
def upsample(b, x):
    _, height, width, depth = x.shape
    size, stride = b.pick(1, 2, 3), b.pick(1, 2)
    if b.pick(0, 1):
        shape = [tf.shape(x)[0], height * stride, width * stride - b.pick(0, stride - 1), 2]
        return tf.nn.conv2d_transpose(x, b.weights(size, size, 2, depth), shape, stride)
    return b.pick(
        lambda: tf.image.resize(x, tf.shape(x)[1:3] * size, b.pick("nearest", "bilinear")),
        lambda: tf.repeat(tf.repeat(x, size, b.pick(1, 2)), 2, b.pick(1, 2, 3)),
    )()


@step()
def pool(b, x):
    _, _, _, _ = x.shape
    return b.pick(tf.nn.max_pool2d, tf.nn.avg_pool2d)(x, b.pick(1, 2, 3), b.pick(1, 2), "SAME")


@step(2)
def reduce(b, x):
    axes = list({b.axis(x) % len(x.shape) for _ in range(b.pick(0, 1, 1, 2))})
    return b.pick(tf.reduce_mean, tf.reduce_sum, tf.reduce_max, tf.reduce_min)(x, axes, keepdims=b.pick(True, False))


@step(2)
def normalize(b, x):
    axis = b.pick(-1, -1, b.axis(x))
    if b.pick(0, 1):
        mean, variance = tf.nn.moments(x, [axis], keepdims=True)
        return tf.nn.batch_normalization(x, mean, variance, b.operand(x), b.operand(x), 0.1)
    powers = tf.exp(x - tf.reduce_max(x, axis, keepdims=True))
    return b.pick(
        lambda: powers / tf.reduce_sum(powers, axis, keepdims=True),
        lambda: tf.nn.log_softmax(x, axis),
        lambda: tf.math.l2_normalize(tf.abs(x) + 1, axis),
    )()


@step(5, moves=True)
def transpose(b, x):
    perm = b.rng.sample(range(len(x.shape)), len(x.shape))
    return tf.transpose(x, b.pick([0, 3, 1, 2], [0, 2, 3, 1], perm) if len(perm) == 4 else perm)


@step(4, moves=True)
def reshape(b, x):
    axis, shape = b.axis(x) % len(x.shape), tf.shape(x)
    return b.pick(
        lambda: tf.expand_dims(x, b.axis(x)),
        lambda: tf.squeeze(x, [x.shape.as_list().index(1)]),
        lambda: tf.reshape(x, [*(shape[at] for at in range(axis)), -1]),
        lambda: tf.reshape(x, [-1, *(size or shape[at] for at, size in enumerate(x.shape) if at > axis)]),
        lambda: tf.reshape(x, [size or shape[at] for at, size in enumerate(x.shape)][::-1]),
    )()


@step(3, moves=True)
def cut(b, x):
    whole = slice(None)
    items = [
        b.pick(whole, whole, whole, 0, -1, None, slice(0, 2), slice(-2, None), slice(None, None, -1), slice(0, 9, 2))
        for _ in x.shape
    ]
    return x[tuple(items[: b.pick(1, 2, 9)])] if b.pick(1, 1, 0) else x[..., items[-1]]


@step(3, moves=True)
def join(b, x):
    axis = b.axis(x)
    pieces = b.pick(
        lambda: [x, b.sibling(x, exactly=True)],
        lambda: tf.split(x, x.shape[axis] or 1, axis),
        lambda: tf.unstack(x, axis=axis),
        lambda: [x] * b.pick(1, 2, 6),
    )()
    pieces = pieces[:: b.pick(1, 1, -1)]
    return b.pick(tf.concat, tf.concat, tf.stack)(pieces, b.pick(axis, b.axis(x)))


@step(2, moves=True)
def spread(b, x):
    axis = b.axis(x)
    return b.pick(
        lambda: tf.pad(x, [[b.pick(0, 0, 1), b.pick(0, 0, 1)] for _ in x.shape], constant_values=b.pick(0, 0, 0.5)),
        lambda: tf.pad(x, [[b.pick(0, 1), 0] for _ in x.shape], "SYMMETRIC"),
        lambda: tf.tile(x, [b.pick(1, 1, 2) for _ in x.shape]),
        lambda: tf.broadcast_to(x, tf.broadcast_dynamic_shape(tf.shape(x), tf.shape(b.sibling(x)))),
        lambda: tf.reverse(x, [axis]),
        lambda: tf.gather(x, b.pick(0, [0], [0, 0], list(range(x.shape[axis] or 1))), axis=axis),
        lambda: tf.split(x, [1, -1], axis)[0],
    )()


@step(3, moves=True, needs_exact=True)
def through_other_dtypes(b, x):
    whole = tf.cast(x * 4, b.pick(tf.int32, tf.int32, tf.int64))
    return b.pick(
        lambda: tf.cast(b.pick(tf.add, tf.multiply, tf.maximum, tf.math.floormod)(whole, b.pick(1, 2, -3)), tf.float32),
        lambda: tf.cast(tf.reduce_sum(tf.cast(whole, tf.int32) // 3, b.axis(x)), tf.float32),
        lambda: tf.where(x > b.operand(x), x, b.pick(0.0, x * 0.5)),
        lambda: tf.cast(tf.logical_not(tf.cast(whole, tf.bool)) | (x < 0), tf.float32),
        lambda: tf.cast(tf.argmax(x, b.axis(x)), tf.float32),
        lambda: tf.floor(x) + tf.cast(b.pick(tf.size(x), tf.shape(x)[b.axis(x)]), tf.float32),
    )()


@step(2)
def control_flow(b, x):
    if b.depth >= 2:
        raise ValueError
    exact = b.rng.choice([each.tensor for each in b.values if each.is_exact] or [tf.constant(1.0)])
    number = tf.cast(tf.abs(tf.reshape(exact, [-1])[0]) * 4, tf.int32) % 3

    def branch():
        return tf.cond(
            b.pick(number > 0, number > 0, tf.constant(False)), lambda: b.block(x), lambda: b.pick(x, b.block(x))
        )

    def loop():
        count, second = b.pick(number, 2), b.pick(x, -x)
        body = lambda i, y, z: (i + 1, b.pick(z, b.block(y, z), b.block(y)), b.pick(y, z, b.block(z)))
        loose = (tf.TensorShape([]), x.shape, x.shape)
        return tf.while_loop(lambda i, y, z: i < count, body, (0, x, second), loose)[b.pick(1, 2)]

    def scan():
        return tf.scan(
            lambda total, row: b.block(row, total) + total / 2, x, tf.zeros_like(x[0]), reverse=b.pick(True, False)
        )

    return b.pick(branch, loop, scan)()


def random_model(rng, *inputs):
    builder = Builder(rng, [Value(x, True) for x in inputs])
    last = builder.grow(rng.randrange(2, 14))
    return [last, *(rng.choice(builder.values).tensor for _ in range(rng.choice([0, 0, 1])))]


def random_shape(rng):
    return [rng.choice(SIZES) for _ in range(rng.choice([1, 2, 3, 3, 4, 4, 4]))]


def check_random_graph(rng):
    """Returns False if TensorFlow itself cannot run the graph."""
    shape = random_shape(rng)
    declared = [None if rng.random() < (0.1 if axis else 0.5) else size for axis, size in enumerate(shape)]
    other = [size or rng.choice(SIZES) for size in declared]
    arrays = np.random.default_rng(rng.randrange(1000))
    count = rng.choice([1, 1, 2])
    runs = [[(arrays.integers(-16, 17, each) / 8).astype(np.float32) for _ in range(count)] for each in (shape, other)]

    try:
        check(
            partial(random_model, rng),
            *runs[0],
            more=runs[1:],
            shapes=[declared] * count,
            v1_control_flow=rng.random() < 0.5,
            tolerance=1e-4,
            least_rms=1,
        )
    except tf.errors.OpError:
        return False
    return True


def run_seeds(check_seed, first, count):
    compared = 0
    for seed in range(first, first + count):
        print(f"\r{seed}", end="", file=sys.stderr, flush=True)  # shows where a kernel aborts
        try:
            compared += check_seed(random.Random(seed))
        except Exception as error:
            print(f"seed {seed}: {error!r:.300}", flush=True)
    print(f"{compared} of {count} graphs agree")


if __name__ == "__main__":
    run_seeds(check_random_graph, *map(int, sys.argv[1:]))
