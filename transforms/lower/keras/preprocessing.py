"""Preprocessing of numbers and categories, and augmentation, which does nothing at inference."""

from __future__ import annotations

from typing import Any

import numpy as np

from toco_py import ops
from toco_py.model import Array
from toco_py.ops.source import Table
from toco_py.schema.dtypes import FLOAT32, INT32, INT64, DType
from toco_py.transforms.builder import Builder
from toco_py.transforms.compose.arrays import one_hot
from toco_py.transforms.lower.keras.dialect import dtype_named, layer_of, lowers, refusal, refuse_training, require
from toco_py.transforms.resolve.lowering import Lowering

AUGMENTATIONS = (
    "RandomBrightness", "RandomColorDegeneration", "RandomColorJitter", "RandomContrast", "RandomElasticTransform",
    "RandomErasing", "RandomFlip", "RandomGaussianBlur", "RandomGrayscale", "RandomHeight", "RandomHue",
    "RandomInvert", "RandomPerspective", "RandomPosterization", "RandomRotation", "RandomSaturation",
    "RandomSharpness", "RandomShear", "RandomTranslation", "RandomWidth", "RandomZoom", "AugMix", "CutMix",
    "Equalization", "MaxNumBoundingBoxes", "MixUp", "Mosaic", "RandAugment", "Solarization",
)  # fmt: skip
_AUGMENTATION_SETTINGS = (
    "addition_factor", "all_ops", "alpha", "bins", "bounding_box_format", "brightness_factor", "chain_depth",
    "contrast_factor", "data_format", "factor", "fill_mode", "fill_value", "height_factor", "hue_factor",
    "interpolation", "kernel_size", "max_number", "mode", "num_chains", "num_ops", "offset", "saturation_factor",
    "scale", "sigma", "threshold_factor", "value_range", "width_factor", "x_factor", "y_factor",
)  # fmt: skip


@lowers(*AUGMENTATIONS, also_reads=_AUGMENTATION_SETTINGS)
def augmentation(g: Builder, x: Array, training: bool = False) -> Array:
    refuse_training(training)
    return g.cast(x, FLOAT32)


@lowers("Rescaling")
def rescaling(g: Builder, x: Array, *, scale: Any, offset: Any = 0) -> Array:
    x, gains = g.cast(x, FLOAT32), np.asarray(scale, FLOAT32)
    if gains.ndim == 1 and x.rank == 4 and gains.size not in (1, x.shape[-1]):  # channels are first
        gains = gains.reshape(-1, 1, 1)
    return g.plus(g.mul(x, gains), np.asarray(offset, FLOAT32))


def _encoded(g: Builder, ids: Array, mode: str, depth: int, dtype: DType, counts: Array | None = None) -> Array:
    require("output_mode", mode, "int", "one_hot", "multi_hot", "binary", "count")
    if mode == "int":
        return g.cast(ids, dtype)
    ids = g.cast(ids, INT32)
    if mode == "one_hot" and ids.rank > 1 and ids.shape[-1] == 1:
        ids = g.squeeze(ids, ids.rank - 1)
    flags = one_hot(g, ids, g.array(depth), g.constant(1, FLOAT32), g.constant(0, FLOAT32), -1)
    if mode != "one_hot":
        flags = g.mul(flags, g.expand(counts, -1)) if counts else flags
        flags = g.reduce(ops.Sum if mode == "count" else ops.ReduceMax, flags, [min(ids.rank - 1, 1)])
    return g.cast(flags, dtype)


def _own_dtype(g: Builder) -> DType:
    return dtype_named(g, "float32" if "float" in layer_of(g).policy else layer_of(g).policy)


@lowers("CategoryEncoding")
def category_encoding(
    g: Builder, x: Array, count_weights: Array | None = None, *, num_tokens: int, output_mode: str, sparse: bool = False
) -> Array:
    require("sparse", sparse, False)
    return _encoded(g, x, output_mode, num_tokens, _own_dtype(g), count_weights)


@lowers("Discretization", also_reads=["epsilon"])
def discretization(
    g: Builder,
    x: Array,
    *,
    bin_boundaries: Any,
    num_bins: int | None = None,
    summary: Array | None = None,
    output_mode: str = "int",
    sparse: bool = False,
) -> Array:
    require("sparse", sparse, False)
    edges = _quantiles(summary.data, num_bins) if summary and num_bins else bin_boundaries
    ids = g.add(ops.Bucketize(boundaries=tuple(map(float, edges))), x)
    dtype = INT32 if output_mode == "int" and _own_dtype(g) == FLOAT32 else _own_dtype(g)
    return _encoded(g, ids, output_mode, len(edges) + 1, dtype)


def _quantiles(summary: np.ndarray, count: int) -> np.ndarray:
    """The edges between so many bins, from the values and the weights that `adapt` left."""
    values, weights = summary
    if len(values) < count:
        return np.asarray(values[:-1])
    shares = 1 / count + np.arange(0, 1, 1 / count)
    return np.asarray(np.interp(shares, weights.cumsum() / weights.cumsum()[-1], values), FLOAT32)[:-1]


@lowers("IntegerLookup", also_reads=["vocabulary_size", "vocabulary_dtype", "has_input_vocabulary", "salt"])
def integer_lookup(
    g: Lowering,
    x: Array,
    *,
    vocabulary: Any = None,
    saved_vocabulary: Array | None = None,
    mask_token: int | None,
    oov_token: int,
    num_oov_indices: int,
    invert: bool,
    output_mode: str,
    max_tokens: int | None,
    pad_to_max_tokens: bool,
    sparse: bool,
    idf_weights: None = None,
    oov_method: str = "floormod",
) -> Array:
    """The indices are the mask's, then those for unknown tokens, and then the vocabulary's."""
    from toco_py.transforms.lower.tensorflow.tables import find

    require("sparse", sparse, False)
    require("idf_weights", idf_weights, None)
    require("oov_method", oov_method, "floormod")
    if saved_vocabulary is None and not isinstance(vocabulary, list | np.ndarray):
        raise refusal("its vocabulary is not in the file")
    tokens = [int(token) for token in (saved_vocabulary.data if saved_vocabulary else vocabulary)]
    masks = [mask_token] if mask_token is not None and output_mode == "int" else []
    special = masks + [oov_token] * num_oov_indices
    keys = np.array(special + (tokens[len(special) :] if tokens[: len(special)] == special else tokens), INT64)
    x, indices = g.cast(x, INT64), np.arange(len(keys), dtype=INT64)

    def look_up(sought: np.ndarray, values: np.ndarray, default: Array) -> Array:
        table = Table(g.node.origin, INT64, INT64, False, lambda: (sought, values), bytes)
        return find(g, table.handle(g.graph), x, default)

    if invert:
        return look_up(indices, keys, g.constant(oov_token, INT64))
    unknown = g.constant(len(masks) if num_oov_indices else -1, INT64)
    if num_oov_indices > 1:
        unknown = g.plus(g.add(ops.FloorMod(), x, num_oov_indices), unknown)
    ids = look_up(keys[len(special) :], indices[len(special) :], unknown)
    if mask_token is not None:
        ids = g.where(g.equal(x, mask_token), 0 if masks else -1, ids)
    depth = max_tokens if pad_to_max_tokens and max_tokens else len(keys)
    return _encoded(
        g, ids, output_mode, depth, _own_dtype(g) if layer_of(g).is_keras_2 and output_mode != "int" else INT64
    )
