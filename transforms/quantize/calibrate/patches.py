"""Samples the windows that a convolution reads, so that its weights' errors can be made to cancel across them."""

import numpy as np

from toco_py import ops
from toco_py.model import Operator
from toco_py.transforms.quantize.kernels import has_stored_weights, is_grouped

MOST_PATCHES = 2048
_LARGEST_PATCH = 768  # elements


def takes_patches(op: Operator) -> bool:
    if not isinstance(op.kind, ops.Conv2D) or not has_stored_weights(op) or is_grouped(op):
        return False
    _, height, width, depth = op.inputs[1].base.shape
    return bool(depth < height * width * depth <= _LARGEST_PATCH)


def random_patches(op: Operator, images: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Up to `count` rows, laid out as the filters are."""
    kind, window = op.kind, op.inputs[1].base.shape[1:3]
    assert isinstance(kind, ops.Conv2D)
    sizes = images.shape[1:3]
    places = [len(images), *map(int, kind.output_sizes(sizes, window))]  # type: ignore[arg-type]
    total = int(np.prod(places))
    chosen = rng.integers(total, size=count) if count < total else np.arange(total)
    image, *starts = np.unravel_index(chosen, places) if total else (chosen,) * 3
    rows, columns = (
        start[:, None] * stride + np.arange(taps) * dilation - before
        for start, stride, taps, dilation, (before, _) in zip(
            starts, kind.strides, window, kind.dilations, kind.pads(sizes, window), strict=True
        )
    )
    rows, columns = rows[:, :, None], columns[:, None, :]
    is_inside = (rows >= 0) & (rows < sizes[0]) & (columns >= 0) & (columns < sizes[1])
    pixels = images[image[:, None, None], rows % sizes[0], columns % sizes[1]] * is_inside[..., None]
    return np.asarray(pixels.reshape(len(chosen), op.inputs[1].base[0].size))
