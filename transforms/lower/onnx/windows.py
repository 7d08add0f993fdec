"""A node's attributes for a sliding window."""

from __future__ import annotations

from collections.abc import Sequence

from toco_py import ops
from toco_py.errors import NodeError
from toco_py.model import Array
from toco_py.schema.dtypes import LARGEST_INT32
from toco_py.transforms.builder import Builder, Size
from toco_py.transforms.compose.windows import Window
from toco_py.transforms.lower.onnx.operands import check_choice
from toco_py.transforms.resolve.lowering import Lowering

WINDOW_ATTRIBUTES = ("auto_pad", "dilations", "kernel_shape", "pads", "strides")


def per_axis(g: Lowering, name: str, count: int, default: int) -> list[int]:
    """An attribute with a number for each of `count` axes, none of them below the default."""
    numbers = list(g.attributes.get(name) or [default] * count)
    if len(numbers) != count or not all(isinstance(n, int) and default <= n <= LARGEST_INT32 for n in numbers):
        raise NodeError(f"its {name} {numbers} do not fit its input. Check that the source model runs")
    return numbers


def explicit_pads(g: Lowering, rank: int) -> list[tuple[int, int]]:
    """ONNX lists what goes before each axis, and then what goes after each."""
    pads = per_axis(g, "pads", 2 * rank, 0)
    return list(zip(pads[:rank], pads[rank:], strict=True))


def auto_pad_of(g: Lowering) -> str:
    auto_pad: str = g.attributes.get("auto_pad") or "NOTSET"
    check_choice("auto_pad", auto_pad, ["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"])
    return auto_pad


def spatial_sizes(g: Builder, x: Array) -> list[Size]:
    """Of an array with channels last."""
    return [g.dim(x, axis) for axis in range(1, x.rank - 1)]


def extents_of(window: Window, kernel: Sequence[int]) -> list[int]:
    """How far the dilated window reaches along each axis."""
    return [(size - 1) * gap + 1 for size, gap in zip(kernel, window.dilations, strict=True)]


def window_of(g: Lowering, lengths: Sequence[Size], kernel: Sequence[int]) -> Window:
    """For an input with channels last and these spatial sizes. A lowering that calls it reads WINDOW_ATTRIBUTES."""
    rank = len(kernel)
    if len(lengths) != rank or not rank or list(g.attributes.get("kernel_shape") or kernel) != list(kernel):
        raise NodeError(f"a window of {list(kernel)} does not fit its operands. Check that the source model runs")
    window = Window(g, per_axis(g, "strides", rank, 1), dilations=per_axis(g, "dilations", rank, 1))
    match auto_pad_of(g):
        case "NOTSET":
            window.pads = list(explicit_pads(g, rank))
        case "SAME_UPPER":
            window.border = ops.Border.SAME
        case "SAME_LOWER":
            axes = zip(lengths, extents_of(window, kernel), window.strides, strict=True)
            window.pads = [g.same_padding(*axis)[::-1] for axis in axes]
    return window
