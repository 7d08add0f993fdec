"""Full-size Flax models with seeded random weights, exported by jax2tf."""

from functools import partial
from pathlib import Path

import flax.linen as nn
import jax
import numpy as np
import tensorflow as tf
from jax.experimental import jax2tf

from benchmarks.arrays import Array
from benchmarks.models.reference import as_samples, record_saved_model
from benchmarks.models.synthetic import random_images
from benchmarks.source import SAMPLE_COUNT, SAVED_MODEL

VOCABULARY, TOKENS, WIDTH, HEADS, LAYERS = 50257, 128, 768, 12, 12  # the sizes of GPT-2


class ResNet50(nn.Module):
    @nn.compact
    def __call__(self, image: jax.Array) -> jax.Array:
        conv, norm = partial(nn.Conv, use_bias=False), partial(nn.BatchNorm, use_running_average=True)
        x = nn.relu(norm()(conv(64, (7, 7), 2, [(3, 3), (3, 3)])(image)))
        x = nn.max_pool(x, (3, 3), (2, 2), "SAME")
        for stage, blocks in enumerate((3, 4, 6, 3)):
            for block in range(blocks):
                filters, stride = 64 << stage, 2 if stage and not block else 1
                y = nn.relu(norm()(conv(filters, (1, 1))(x)))
                y = nn.relu(norm()(conv(filters, (3, 3), stride)(y)))
                y = norm()(conv(4 * filters, (1, 1))(y))
                x = nn.relu(y + (x if block else norm()(conv(4 * filters, (1, 1), stride)(x))))
        return nn.Dense(1000)(x.mean((1, 2)))


class Decoder(nn.Module):
    @nn.compact
    def __call__(self, ids: jax.Array) -> jax.Array:
        embedding = nn.Embed(VOCABULARY, WIDTH)
        x = embedding(ids) + self.param("positions", nn.initializers.zeros, (TOKENS, WIDTH))
        for _ in range(LAYERS):
            x += nn.MultiHeadDotProductAttention(HEADS)(nn.LayerNorm()(x), mask=nn.make_causal_mask(ids))
            x += nn.Dense(WIDTH)(nn.gelu(nn.Dense(4 * WIDTH)(nn.LayerNorm()(x))))
        return embedding.attend(nn.LayerNorm()(x))


class KeywordSpotter(nn.Module):
    @nn.compact
    def __call__(self, spectrogram: jax.Array) -> jax.Array:
        x = nn.relu(nn.Conv(64, (10, 4), 2)(spectrogram))
        for _ in range(4):
            x = nn.relu(nn.Conv(64, (3, 3), feature_group_count=64)(x))
            x = nn.relu(nn.GroupNorm(8)(nn.Conv(64, (1, 1))(x)))
        return nn.Dense(12)(x.max((1, 2)))


class Mixer(nn.Module):
    """MLP-Mixer B/16."""

    @nn.compact
    def __call__(self, image: jax.Array) -> jax.Array:
        def mix(x: jax.Array, width: int) -> jax.Array:
            return nn.Dense(x.shape[-1])(nn.gelu(nn.Dense(width)(x)))

        x = nn.Conv(WIDTH, (16, 16), 16)(image).reshape(len(image), -1, WIDTH)
        for _ in range(LAYERS):
            x += mix(nn.LayerNorm()(x).swapaxes(1, 2), WIDTH // 2).swapaxes(1, 2)
            x += mix(nn.LayerNorm()(x), 4 * WIDTH)
        return nn.Dense(1000)(nn.LayerNorm()(x).mean(1))


class Vgg16(nn.Module):
    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        for filters, count in (64, 2), (128, 2), (256, 3), (512, 3), (512, 3):
            for _ in range(count):
                x = nn.relu(nn.Conv(filters, (3, 3))(x))
            x = nn.max_pool(x, (2, 2), (2, 2))
        x = x.reshape(len(x), -1)
        for _ in range(2):
            x = nn.relu(nn.Dense(4096)(x))
        return nn.Dense(1000)(x)


def perceptron(folder: Path) -> None:
    model = nn.Sequential([nn.Dense(256), nn.silu, nn.Dense(128), nn.silu, nn.Dense(10), nn.log_softmax])
    _export(folder, model, np.random.default_rng(0).standard_normal((SAMPLE_COUNT, 784), np.float32))


def keyword_spotter(folder: Path) -> None:
    _export(folder, KeywordSpotter(), np.random.default_rng(0).standard_normal((SAMPLE_COUNT, 49, 10, 1), np.float32))


def mixer(folder: Path) -> None:
    _export(folder, Mixer(), random_images(SAMPLE_COUNT, 224))


def vgg16(folder: Path) -> None:
    _export(folder, Vgg16(), random_images(SAMPLE_COUNT, 224))


def resnet50(folder: Path) -> None:
    _export(folder, ResNet50(), random_images(SAMPLE_COUNT, 224))


def decoder(folder: Path) -> None:
    _export(
        folder, Decoder(), np.random.default_rng(0).integers(VOCABULARY, size=(SAMPLE_COUNT, TOKENS), dtype=np.int32)
    )


def _export(folder: Path, model: nn.Module, inputs: Array) -> None:
    random = np.random.default_rng(0)

    def variable(path: tuple[jax.tree_util.DictKey, ...], like: jax.ShapeDtypeStruct) -> tf.Variable:
        noise = random.standard_normal(like.shape, np.float32)
        if path[-1].key in ("scale", "var"):
            return tf.Variable(1 + noise / 10)
        return tf.Variable(noise * np.float32(np.prod(like.shape[:-1]) ** -0.5 if like.ndim > 1 else 0.01))

    weights = jax.tree.map_with_path(variable, jax.eval_shape(model.init, jax.random.key(0), inputs[:1]))
    apply = jax2tf.convert(model.apply, with_gradient=False)
    serve = tf.function(lambda x: {"logits": apply(weights, x)}, autograph=False)
    module = tf.Module()
    module.weights = jax.tree.leaves(weights)
    signature = serve.get_concrete_function(tf.TensorSpec(inputs[:1].shape, inputs.dtype))
    tf.saved_model.save(module, str(folder / SAVED_MODEL), signature)
    record_saved_model(folder, {"x": as_samples(inputs)})
