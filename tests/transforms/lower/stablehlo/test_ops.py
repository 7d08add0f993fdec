"""StableHLO's ops, as JAX writes them. A case has many outputs, as each conversion starts jaxlib's parser."""

import random

import numpy as np
import pytest

from tests.support import floats, ints
from tests.transforms.lower.stablehlo.jax_cases import check_jax, jax

jnp, lax = jax.numpy, jax.lax
X, Y, IMAGE = floats(3, 4), floats(3, 4, seed=1), floats(2, 7, 6, 4)
NHWC = ("NHWC", "HWIO", "NHWC")


def unary(x):
    names = "negative abs sign exp sin cos tan tanh floor ceil rint expm1 isfinite cbrt arctan sinh"
    positive = jnp.abs(x) + 0.1
    of_positives = [jnp.log, jnp.log1p, jnp.sqrt, lax.rsqrt]
    others = [lax.erf(x), lax.erfc(x), lax.round(x * 2), lax.logistic(x), lax.reduce_precision(x, 5, 10)]
    return [getattr(jnp, name)(x) for name in names.split()], [each(positive) for each in of_positives], others


def binary(x, y):
    names = "add subtract multiply divide maximum minimum fmod arctan2 less less_equal greater equal not_equal"
    spread = [jnp.broadcast_to(x[0], (2, 4)) + 1, x[:, :1] * y[:1], jnp.zeros((2, 2)) + x[0, 0], lax.clamp(-1.0, x, y)]
    return [getattr(jnp, name)(x, y) for name in names.split()], jnp.abs(x) ** y, jnp.where(x > 0, y, 2.0), spread


def integers(a, b):
    p, q, counts = a > 0, b > 0, jnp.abs(b) * 5
    shifts = [each(a, counts) for each in (lax.shift_left, lax.shift_right_logical, lax.shift_right_arithmetic)]
    logic = [p & q, p | q, p ^ q, ~p, p + q, p * q, p < q, a & b, a | b, a ^ b, ~a, lax.population_count(a)]
    casts = [a.astype(bool), a.astype(np.uint8), p.astype(np.float32), lax.bitcast_convert_type(a, np.uint8)]
    return shifts, logic, casts, a // (counts + 1), a % (counts + 1)


def layout(x):
    pads = [lax.pad(x, 1.5, [(1, -1, 2), (-2, 3, 0)]), lax.pad(x, 0.0, [(0, 0, 0), (2, 1, 1)]), jnp.pad(x, 1)]
    slices = [x[1:, ::2], x[::-1], x[1:-1], x[-1], x[:, None, 2]]
    spread = [lax.broadcast_in_dim(x, (4, 2, x.shape[0]), (2, 0)), jnp.tile(x, (2, 1)), jnp.repeat(x, 2, 1)]
    steps = [lax.broadcasted_iota(np.float32, x.shape, 0), jnp.eye(x.shape[0]), jnp.tril(x)]
    return pads, slices, spread, steps, x.T.reshape(-1), jnp.concatenate([x, x * 2], 1), lax.optimization_barrier(x)


def products(x, y):
    cube = jnp.stack([x, y], 1)
    equations = {"abc,dbc->ad": (cube, cube), "abc,abc->b": (cube, cube), "abc,ac->cba": (cube, y)}
    whole = lax.dot(x.astype(np.int8), ints(4, 2, dtype=np.int8), preferred_element_type=np.int32)
    layers = [x @ floats(4, 5), floats(5, 4) @ y.T, jnp.tensordot(cube, floats(2, 4, 3)), x[0] @ y[1]]
    return [jnp.einsum(text, *pair) for text, pair in equations.items()], layers, whole, jnp.tensordot(x, y, 0)


def convolutions(x):
    def conv(filters, strides=(1, 1), padding="SAME", **settings):
        return lax.conv_general_dilated(x, filters, strides, padding, dimension_numbers=NHWC, **settings)

    square = floats(3, 3, 4, 2)
    return [
        conv(square, (2, 2)),
        conv(square, padding=[(2, -1), (0, 3)], rhs_dilation=(2, 1)),
        conv(floats(2, 3, 1, 8), feature_group_count=4),
        conv(floats(2, 3, 2, 6), (1, 2), "VALID", feature_group_count=2),
        conv(floats(2, 2, 2, 6), (2, 1), [(1, 1), (4, 0)], lhs_dilation=(2, 3), feature_group_count=2),
        lax.conv(x.transpose(0, 3, 1, 2), floats(5, 4, 2, 2), (1, 2), "VALID"),
        lax.conv(x[:, 0].transpose(0, 2, 1), floats(5, 4, 3), (2,), "SAME"),
        lax.conv(x[:, None], floats(2, 1, 2, 2, 2), (1, 2, 1), "SAME"),
    ]


def transposed_convolutions(x):
    windows = [(3, 2, "SAME"), (4, 2, "SAME"), (2, 3, "SAME"), (3, 2, "VALID"), (2, 3, "VALID"), (3, 2, [(1, 2)] * 2)]
    images = [lax.conv_transpose(x, floats(size, size, 4, 2), (step, step), pad) for size, step, pad in windows]
    return images, lax.conv_transpose(x[:, 0], floats(3, 4, 2), (2,), "SAME")


def gradient_of_depthwise(x):
    def loss(filters):
        return (lax.conv_general_dilated(x, filters, (2, 1), "SAME", (1, 1), (1, 1), NHWC, 4) ** 2).sum()

    return jax.grad(loss)(floats(3, 3, 1, 4))


def reductions(x):
    plain = [each(x, axis) for each in (jnp.sum, jnp.prod, jnp.max, jnp.min, jnp.mean, jnp.var) for axis in (0, None)]
    places = [each(y, axis) for each in (jnp.argmax, jnp.argmin) for axis in (0, 1) for y in (jnp.rint(x), x > 0)]
    running = [each(x, 0, reverse) for each in (lax.cumsum, lax.cumprod, lax.cummax) for reverse in (False, True)]
    return plain, places, running, (x > 0).any(0), (x > -1).all(1), lax.reduce(x, 0.5, lax.max, [0])


def windows(x):
    def pooled(y, initial, combine, *window, **settings):
        return lax.reduce_window(y, initial, combine, *window, **settings)

    box, steps, ring = (1, 3, 2, 1), (1, 2, 2, 1), [(0, 0), (1, 1), (1, 1), (0, 0)]
    return [
        [pooled(x, initial, combine, box, steps, pad) for pad in ("VALID", "SAME", ring)]
        + [pooled(x, initial, combine, (1, 1, 2, 3), (1, 1, 1, 2), "SAME")]
        + [pooled(x[0], initial, combine, (2, 2, 1), (2, 2, 1), "VALID")]
        + [pooled(x[0, 0, 0], initial, combine, (3,), (1,), "SAME")]
        for initial, combine in [(-np.inf, lax.max), (np.inf, lax.min), (0.0, lax.add)]
    ], [
        pooled(x, 0.0, lax.add, (1, 2, 2, 2), steps, "VALID", base_dilation=steps, window_dilation=steps),
        pooled(x.astype(np.int32), 0, lax.add, box, steps, "SAME"),
        pooled(jnp.maximum(x, 0), -np.inf, lax.max, box, steps, ring),
        pooled(x, 0.5, lax.max, box, steps, ring),
    ]


def gathers(x, at):
    modes = [jnp.take(x, at, axis, mode=mode) for axis in (0, 2) for mode in ("clip", "fill")]
    along = jnp.take_along_axis(x, jnp.argmax(x, 2, keepdims=True), 2)
    blocks = jax.vmap(lambda corner: lax.dynamic_slice(x, [0, *corner, 1], (1, 2, 3, 2)))(at)
    rows = jax.vmap(lambda image, start: lax.dynamic_slice_in_dim(image, start, 3))(x[:2], at[0])
    return modes, along, blocks, rows, x[:, at, at], x[at, :, at], x[:, at[0], 1:3], x[:, :, at[1, 1]]


def scatters(x, at):
    values = x[:, :3, :, :2].transpose(0, 1, 3, 2)[..., None] * jnp.ones(4)
    hows = [getattr(x.at[:, at], how)(values) for how in ("set", "add", "subtract", "multiply", "max", "min")]
    batched = jax.vmap(lambda image, row: image.at[row].add(1.0))(x[:2], at[0])
    others = [x.at[0, 1:3].set(2.0), x.at[:, at, 1:3, at].add(3.0), (x > 0).at[:, at].set(True), x.at[..., 1].set(0.0)]
    return hows, batched, others, jax.ops.segment_sum(x[0, :3], at[:, 0], 3)


def random_layouts(x):
    """Gathers and scatters with dimension numbers that indexing syntax never gives."""
    rng, results = random.Random(0), []
    for seed in range(10):
        axes = rng.sample(range(x.ndim), x.ndim)
        batch = [axes.pop()] if seed % 3 == 0 else []
        indexed, dropped = axes[: rng.randint(1, 3)], sorted(axis for axis in axes if rng.random() < 0.4)
        sizes = [1 if axis in dropped + batch else rng.randint(1, x.shape[axis]) for axis in range(x.ndim)]
        corners = ints(2, *(x.shape[axis] for axis in batch), len(indexed), low=-1, high=5, seed=seed)
        block_rank = x.ndim - len(dropped + batch)
        block_axes = sorted(rng.sample(range(corners.ndim - 1 + block_rank), block_rank))
        layout = [tuple(each) for each in (block_axes, dropped, indexed, batch, [1] if batch else [])]
        blocks = lax.gather(x, corners, lax.GatherDimensionNumbers(*layout), sizes, mode="clip")
        results += [blocks, lax.scatter_add(x, corners, blocks, lax.ScatterDimensionNumbers(*layout))]
    return results


def dynamic_slices(x, at):
    corner = [0, at[0, 0], at[1, 1], at[2, 0]]
    return lax.dynamic_slice(x, corner, (1, 1, 3, 4)), lax.dynamic_update_slice(x, x[:1, :2, :2] * 3, corner)


def sorts(x):
    coarse = jnp.rint(x + 3) - 3
    special = x.at[0, :3].set(np.float32([np.nan, -np.inf, np.inf]))
    by_keys = lax.sort([coarse.astype(np.int32), x > 0, x], dimension=0, num_keys=2)
    return jnp.sort(x, 0), jnp.argsort(special), jnp.argsort(coarse, 0, descending=True), by_keys, lax.top_k(coarse, 2)


def control_flow(x, y):
    weights = floats(4, 4)
    scanned = lax.scan(lambda state, row: (jnp.tanh(state @ weights + row), state * y[0]), y[1], x, reverse=True)
    doubled = lax.while_loop(lambda z: jnp.abs(z).sum() < 100, lambda z: z * 2 + y, x)
    chosen = [lax.cond(test, jnp.sin, lambda z: z * y, x) for test in (x[0, 0] > 0, x[0, 0] <= 0)]
    branches = [jnp.cos, lambda z: z + y, lambda z: lax.fori_loop(0, 3, lambda i, w: w * i + y, z)]
    past_the_end = lax.fori_loop(-1, 6, lambda i, total: total + y[i] + x[2 - i], y[0])
    return (
        scanned,
        past_the_end,
        doubled,
        chosen,
        [lax.switch(jnp.argmax(x[0] * 0) + i, branches, x) for i in (-1, 1, 5)],
    )


def spectra(x):
    spectrum = jnp.fft.rfft(x)
    twice = jnp.fft.ifft2(jnp.fft.fft(lax.complex(x, x * x)))
    return jnp.abs(spectrum), spectrum.imag, jnp.fft.irfft(spectrum), twice.real


def random_numbers(seed):
    key = jax.random.key(seed)
    return jax.random.uniform(key, (5,)), jax.random.categorical(key, X), jax.random.randint(key, (3,), 0, 9)


def halves(x):
    small, large = (jnp.asarray(floats(4, size), jnp.bfloat16) for size in (2, 64))
    constants = [x @ each.astype(np.float32) for each in (small, large, jnp.full((4, 2), 0.3, jnp.bfloat16))]
    return (
        constants,
        x.astype(jnp.bfloat16).argmax(1),
        x.astype(jnp.bfloat16).max(0).astype(np.float32),
        jnp.where(ints(4) > 0, x, 0),
    )


AT = np.int32([[1, -2], [9, 0], [-12, 3]])
# A function, its inputs, and for a second run their shapes with open sizes.
CASES = [
    (unary, [X], None),
    (binary, [X, Y], ["b, 4"] * 2),
    (integers, [ints(4, 5), ints(4, 5, seed=1)], None),
    (layout, [X], ["b + 2, 4"]),
    (products, [X, Y], ["b + 1, 4"] * 2),
    (convolutions, [IMAGE], ["b, h + 4, w + 3, 4"]),
    (transposed_convolutions, [IMAGE], ["b, h, w, 4"]),
    (gradient_of_depthwise, [IMAGE], None),
    (reductions, [X], ["b, n"]),
    (windows, [IMAGE], ["b, h + 3, w + 2, 4"]),
    (gathers, [IMAGE, AT], ["b + 1, h + 2, 6, 4", "3, 2"]),
    (scatters, [IMAGE, AT], ["b + 1, h + 2, 6, 4", "3, 2"]),
    (random_layouts, [IMAGE], None),
    (dynamic_slices, [IMAGE, AT], ["b, h + 1, 6, 4", "3, 2"]),
    (sorts, [X], ["b, 4"]),
    (control_flow, [X, Y], ["b + 1, 4"] * 2),
    (spectra, [X], None),
    (random_numbers, [np.int32(7)], None),
    (halves, [X], None),
]


@pytest.mark.parametrize(("function", "inputs", "open_shapes"), CASES, ids=[case[0].__name__ for case in CASES])
def test_agrees_with_jax(function, inputs, open_shapes):
    check_jax(function, *inputs)
    if open_shapes:
        longer = [np.concatenate([x, x[:1] / 2]) if x.dtype.kind == "f" else x for x in inputs]
        check_jax(function, *longer, open_shapes=open_shapes)


def test_integers_divide_by_zero_as_in_xla():
    def divisions(a, b):
        unsigned = a.astype(np.uint32), b.astype(np.uint32)
        return jnp.where(b > 0, a // b, 0), a % b, lax.div(a, b), lax.rem(a, b), lax.div(*unsigned), lax.div(a, 0)

    check_jax(divisions, np.array([7, -7, 0, 9], np.int32), np.array([0, 0, 0, -2], np.int32))


def test_rounding_away_from_zero_is_exact():
    check_jax(lax.round, np.array([0.49999997, 0.5, -0.5, 2.5, -1.4999999, 2**23 + 1], np.float32), tolerance=0)
