"""What Flax spells out comes out as the builtins that TensorFlow's layers give."""

import numpy as np
import pytest
import tensorflow as tf

from tests.support import check_saved_model, floats, ints
from tests.transforms.lower.stablehlo.jax_cases import check_jax, jax, jax2tf, partitions

nn = pytest.importorskip("flax.linen")
jnp = jax.numpy


def applied(layers, *inputs):
    """A Flax function, with random weights in every place."""

    class Model(nn.Module):
        @nn.compact
        def __call__(self, *values):
            return layers(*values)

    shapes = jax.eval_shape(Model().init, jax.random.key(0), *inputs)
    random = np.random.default_rng(0)

    def filled(path, like):
        low = 0.5 if path[-1].key in ("var", "scale") else -0.5
        return random.uniform(low, low + 1, like.shape).astype(like.dtype)

    weights = jax.tree.map_with_path(filled, shapes)
    return lambda *values: Model().apply(weights, *values)


def test_activations():
    names = "relu6 sigmoid elu leaky_relu hard_swish softmax log_softmax gelu"
    x = floats(5, 16, low=-8, high=8)

    def activations(x):
        return (
            [getattr(jax.nn, name)(x * 2) for name in names.split()],
            jax.nn.relu(x),
            jax.nn.gelu(x, approximate=False),
        )

    assert check_jax(activations, x, open_shapes=["b, n"]).operators == {
        "MUL": 1, "RELU": 1, "RELU6": 1, "LOGISTIC": 1, "ELU": 1, "LEAKY_RELU": 1, "HARD_SWISH": 1, "SOFTMAX": 1,
        "LOG_SOFTMAX": 1, "GELU": 2,
    }  # fmt: skip
    others = check_jax(lambda x: [each(x) for each in (jax.nn.selu, jax.nn.softplus, jax.nn.silu, jax.nn.mish)], x)
    assert partitions(others) == 1 and "SELECT_V2" not in others.operators


def cnn(x):
    x = nn.relu(nn.BatchNorm(use_running_average=True)(nn.Conv(8, (3, 3), 2)(x)))
    x = nn.max_pool(x, (3, 3), (2, 2), "SAME")
    x = nn.avg_pool(x, (3, 3), padding="SAME", count_include_pad=False)
    x = nn.avg_pool(nn.Conv(8, (3, 3), feature_group_count=8)(x), (2, 2), (2, 2))
    return nn.softmax(nn.Dense(5)(x.mean((1, 2))))


@pytest.mark.parametrize("open_shapes", [None, ["b, ..."]])
def test_cnn(open_shapes):
    x = floats(2, 16, 16, 3)
    assert check_jax(applied(cnn, x), x, open_shapes=open_shapes).operators == {
        "CONV_2D": 1, "MAX_POOL_2D": 1, "AVERAGE_POOL_2D": 2, "DEPTHWISE_CONV_2D": 1, "MEAN": 1, "FULLY_CONNECTED": 1,
        "SOFTMAX": 1,
    }  # fmt: skip


@pytest.mark.parametrize("open_shapes", [None, ["b, t, 8"]])
def test_layer_norm(open_shapes):
    x = floats(2, 5, 8)
    assert check_jax(applied(lambda x: nn.LayerNorm()(x), x), x, open_shapes=open_shapes).operators == {
        "MEAN": 2, "SQUARED_DIFFERENCE": 1, "SUB": 1, "RSQRT": 1, "MUL": 2, "ADD": 2,
    }  # fmt: skip


def test_other_norms_and_upsampling_stay_in_the_delegate():
    def layers(x):
        x = nn.GroupNorm(2)(nn.Conv(8, (1, 1))(x))
        x = nn.ConvTranspose(4, (3, 3), (2, 2))(nn.RMSNorm()(x))
        x = jax.image.resize(x, (2, 16, 16, 4), "nearest")
        return nn.InstanceNorm()(nn.max_pool(nn.relu(x), (3, 3), (2, 2), [(1, 1)] * 2))

    x = floats(2, 4, 4, 3)
    assert partitions(check_jax(applied(layers, x), x, tolerance=1e-4)) == 1


def transformer(ids):
    mask = nn.combine_masks(nn.make_causal_mask(ids), nn.make_attention_mask(ids > 0, ids > 0))
    x = nn.Embed(20, 8)(ids)
    for _ in range(2):
        x = x + nn.MultiHeadDotProductAttention(2)(nn.LayerNorm()(x), mask=mask)
        x = x + nn.Dense(8)(nn.gelu(nn.Dense(16)(nn.LayerNorm()(x))))
    return x


@pytest.mark.parametrize("open_shapes", [None, ["b, 6"], ["b, t"]])
def test_transformer(open_shapes):
    ids = ints(2, 6, low=0, high=5)
    more = [[ints(3, 6, low=-20, high=20)]] if open_shapes else []
    converted = check_jax(applied(transformer, ids), ids, open_shapes=open_shapes, more=more, tolerance=1e-4)
    assert {"SOFTMAX": 2, "GELU": 2, "BATCH_MATMUL": 4}.items() <= converted.operators.items()
    assert open_shapes == ["b, t"] or partitions(converted) == 1


def test_recurrent_layers():
    def layers(x):
        return nn.RNN(nn.GRUCell(4), reverse=True)(nn.RNN(nn.OptimizedLSTMCell(5))(x))

    x = floats(2, 6, 3)
    converted = check_jax(applied(layers, x), x, open_shapes=["b, t, 3"], more=[[floats(1, 9, 3)]])
    assert "BATCH_MATMUL" not in converted.operators  # the weights are constants inside the loops
    assert converted.applied["HoistInputProjection"]


def test_a_large_causal_mask_does_not_split_the_delegate():
    def attention(x):
        return nn.MultiHeadDotProductAttention(1)(x, mask=nn.make_causal_mask(x[..., 0]))

    x = floats(1, 400, 4)
    assert partitions(check_jax(applied(attention, x), x)) == 1


def test_state_that_is_written_back_unchanged_is_constant(tmp_path):
    """As Keras on JAX exports its batch norms and seeds."""
    module = tf.Module()
    module.mean, module.seed = tf.Variable(floats(3)), tf.Variable(np.uint32([7, 2**31]))
    apply = jax2tf.convert(lambda x, mean, seed: (x - mean + seed[0], mean, seed + 1), with_gradient=False)

    @tf.function(input_signature=[tf.TensorSpec([3])], autograph=False)
    def serve(x):
        y, mean, seed = apply(x, module.mean, module.seed)
        module.mean.assign(mean)
        module.seed.assign(seed)
        return y

    tf.saved_model.save(module, str(tmp_path), serve)
    assert check_saved_model(tmp_path, [{"x": floats(3)}] * 2).operators["READ_VARIABLE"] == 1
