"""Experimental ops, which left the default domain with opset 10 and which old models still hold."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from toco_py import ops
from toco_py.model import Array
from toco_py.transforms.builder import Builder
from toco_py.transforms.compose import special
from toco_py.transforms.lower.onnx.dialect import lowers
from toco_py.transforms.lower.onnx.slicing import strided_slice
from toco_py.transforms.resolve.lowering import Lowering


@lowers("Affine")
def affine(g: Builder, x: Array, *, alpha: float = 1.0, beta: float = 0.0) -> Array:
    return g.plus(g.mul(x, alpha), beta)


@lowers("Scale")
def scaled(g: Lowering, x: Array, *, scale: float = 1.0) -> Array:
    return g.mul(x, scale)


@lowers("ScaledTanh")
def scaled_tanh(g: Builder, x: Array, *, alpha: float, beta: float) -> Array:
    return g.mul(g.add(ops.Tanh(), g.mul(x, beta)), alpha)


@lowers("ParametricSoftplus")
def parametric_softplus(g: Lowering, x: Array, *, alpha: float, beta: float) -> Array:
    return g.mul(special.softplus(g, g.mul(x, beta)), alpha)


@lowers("ImageScaler")
def scale_image(g: Lowering, x: Array, *, scale: float = 1.0, bias: Sequence[float] = (0.0,)) -> Array:
    return g.plus(g.mul(x, scale), np.array(bias, x.dtype).reshape(-1, 1, 1))


@lowers("Crop")
def crop(g: Lowering, x: Array, *, border: Sequence[int], scale: Sequence[int] = ()) -> Array:
    """`scale` is the result's height and width, which then take the place of the bottom and right borders."""
    left, top, right, bottom = border
    stops = (top + scale[0], left + scale[1]) if scale else (-bottom or None, -right or None)
    return g.slice(g.slice(x, 2, top, stops[0]), 3, left, stops[1])


lowers("DynamicSlice")(strided_slice)
