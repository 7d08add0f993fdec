"""Reads a node's sliding window from its attributes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from toco_py import ops
from toco_py.errors import NodeError
from toco_py.transforms.compose.windows import Window
from toco_py.transforms.resolve.lowering import Lowering

WINDOW_ATTRIBUTES = ("strides", "padding", "data_format", "dilations", "rates", "explicit_paddings")


def window_of(g: Lowering, strides: Sequence[int] | None = None) -> Window:
    """A lowering that calls this also reads WINDOW_ATTRIBUTES."""
    attrs = g.attributes
    pads = attrs.get("explicit_paddings", []) if attrs.get("padding") == "EXPLICIT" else []
    pairs = list(zip(pads[::2], pads[1::2], strict=True))
    dilations = attrs.get("dilations") or attrs.get("rates")
    return Window(
        g,
        spatial(g, strides or attrs["strides"]),
        ops.Border.SAME if attrs.get("padding") == "SAME" else ops.Border.VALID,
        spatial(g, dilations) if dilations else (),
        spatial(g, pairs, neutral=(0, 0)) if pairs else (),
        _is_channels_first(g),
    )


def spatial(g: Lowering, per_axis: Sequence[Any], neutral: Any = 1) -> list[Any]:
    """An attribute that has an item for every axis, without those for the batch and the channels."""
    middle = list(per_axis)
    if (middle.pop(0), middle.pop(0 if _is_channels_first(g) else -1)) != (neutral, neutral):
        raise NodeError(f"TFLite's windows do not cross batches or channels, as {list(per_axis)} does. Use a reduction")
    return middle


def _is_channels_first(g: Lowering) -> bool:
    data_format: str = g.attributes.get("data_format", "NHWC")
    if "VECT" in data_format:
        raise NodeError(f"the data format {data_format} is for GPUs only. Export the model with NHWC")
    return data_format.startswith(("NC", "CHANNELS_FIRST"))
