"""Contrast-limited adaptive histogram equalisation."""

from __future__ import annotations

import itertools
from functools import reduce

import numpy as np

from toco_py import ops
from toco_py.model import Array
from toco_py.schema.dtypes import FLOAT32, INT32
from toco_py.transforms.builder import Builder
from toco_py.transforms.compose.arrays import static_size, trailing_ones
from toco_py.transforms.lower.keras.convolutions import as_given, channels_last
from toco_py.transforms.lower.keras.dialect import lowers

_LEVELS = 256


@lowers("ContrastLimitedAdaptiveHistogramEqualization", also_reads=["bounding_box_format"])
def equalize_in_tiles(
    g: Builder, x: Array, *, value_range: list[float], clip_limit: float, tile_grid_size: list[int], data_format: str
) -> Array:
    """Each tile gets a curve from its histogram, and each pixel blends the curves of the four nearest tiles."""
    (least, most), (rows, columns) = value_range, tile_grid_size
    x = channels_last(g, g.cast(x, FLOAT32), data_format)
    x = x if (least, most) == (0, 255) else g.mul(g.div(g.sub(x, least), most - least), 255)
    height, width, channels = (static_size(size, "the size of its image") for size in x.shape[1:])
    tile_height, tile_width, batch = -(-height // rows), -(-width // columns), g.dim(x, 0)
    margins = [[0, 0], [0, tile_height * rows - height], [0, tile_width * columns - width], [0, 0]]
    levels = g.cast(g.clip(x, 0, _LEVELS - 1), INT32)

    # The tables are one vector, by image, channel, row of tiles, column of tiles and level.
    tables = g.reshape(g.range(g.product([batch, channels])), [batch, 1, 1, channels])
    first_tile = g.plus(levels, g.mul(tables, rows * columns * _LEVELS))

    def in_tiles(places: Array, tile_rows: np.ndarray, tile_columns: np.ndarray) -> Array:
        places = g.plus(places, (tile_rows[:, None, None] * columns * _LEVELS).astype(INT32))
        return g.plus(places, (tile_columns[:, None] * _LEVELS).astype(INT32))

    padded = g.add(ops.MirrorPad(mode=1), first_tile, margins)
    places = in_tiles(padded, np.arange(rows).repeat(tile_height), np.arange(columns).repeat(tile_width))
    total = g.vector([g.product([batch, channels * rows * columns * _LEVELS])])
    ones = g.fill([g.product(g.sizes(places))], 1, FLOAT32)
    counts = g.reshape(g.add(ops.ScatterNd(), g.reshape(places, [-1, 1]), ones, total), [-1, _LEVELS])
    curves = g.reshape(_curves(g, counts, tile_height * tile_width, clip_limit), [-1])

    terms = []
    pairs = itertools.product(_neighbours(height, tile_height, rows), _neighbours(width, tile_width, columns))
    for (tile_rows, row_shares), (tile_columns, column_shares) in pairs:
        values = g.gather(curves, in_tiles(first_tile, tile_rows, tile_columns))
        values = g.mul(values, trailing_ones(g, g.constant(row_shares, FLOAT32), 2))
        terms.append(g.mul(values, trailing_ones(g, g.constant(column_shares, FLOAT32), 1)))
    return as_given(g, g.plus(g.mul(reduce(g.plus, terms), (most - least) / 255), least), data_format)


def _curves(g: Builder, counts: Array, pixels: int, clip_limit: float) -> Array:
    """What is clipped off a histogram is spread over all its levels."""
    if clip_limit > 0:
        clipped = g.minimum(counts, clip_limit * pixels / _LEVELS)
        counts = g.plus(clipped, g.reduce(ops.Mean, g.sub(counts, clipped), [1], keep_dims=True))
    totals = g.add(ops.Cumsum(), counts, 1)
    darkest = g.slice(totals, 1, 0, 1)
    spread = g.sub(pixels, darkest)
    return g.clip(g.div(g.mul(g.sub(totals, darkest), 255), g.where(g.equal(spread, 0), 1, spread)), 0, 255)


def _neighbours(length: int, tile: int, count: int) -> list[tuple[np.ndarray, np.ndarray]]:
    """For each pixel along an axis, the tile before it and the one after, each with its share."""
    before, fraction = np.divmod(np.arange(length) / tile - 0.5, 1)
    return [(np.clip(before, 0, count - 1), 1 - fraction), (np.clip(before + 1, 0, count - 1), fraction)]
