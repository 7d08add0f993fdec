"""A window that slides over the spatial axes of an array, with channels first or last."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from toco_py import ops
from toco_py.model import Array, Dim
from toco_py.transforms.builder import Builder, Size
from toco_py.transforms.compose.arrays import known


class Window:
    """`strides`, `dilations` and the explicit `pads` have an item for each spatial axis."""

    def __init__(
        self,
        g: Builder,
        strides: Sequence[int],
        border: ops.Border = ops.Border.VALID,
        dilations: Sequence[int] = (),
        pads: Sequence[tuple[Size, Size]] = (),
        is_channels_first: bool = False,
    ) -> None:
        self.g = g
        self.rank = len(strides) + 2
        self.strides = list(strides)
        self.border = border
        self.dilations = list(dilations or [1] * len(strides))
        self.pads = list(pads or [(0, 0)] * len(strides))
        self.is_channels_first = is_channels_first

    def channels_last(self, per_axis: Sequence[Any]) -> list[Any]:
        return [per_axis[0], *per_axis[2:], per_axis[1]] if self.is_channels_first else list(per_axis)

    def enter(self, x: Array, channels: Dim | None = None) -> Array:
        """The input with channels last."""
        sizes = [None] * len(self.strides)
        self.g.assume(x, None, *([channels, *sizes] if self.is_channels_first else [*sizes, channels]))
        return self.g.move_axis(x, 1, -1) if self.is_channels_first else x

    def padded(self, x: Array, channels: Dim | None = None, fill: float | None = None) -> Array:
        """The input with channels last, and with its explicit padding."""
        return self.g.pad(self.enter(x, channels), [(0, 0), *self.pads, (0, 0)], fill)

    def leave(self, y: Array) -> Array:
        """A result with its channels where the input had them."""
        return self.g.move_axis(y, -1, 1) if self.is_channels_first else y

    def border_of(self, length: Size, size: int, axis: int) -> tuple[Size, Size]:
        """What SAME adds before and after a spatial axis, for a window of this size."""
        if self.border != ops.Border.SAME:
            return 0, 0
        return self.g.same_padding(known(length), (size - 1) * self.dilations[axis] + 1, self.strides[axis])

    def options(self, is_dilated: bool = True) -> dict[str, Any]:
        """The fields of a windowed builtin."""
        axes = "dhw"[-len(self.strides) :]
        options = {f"stride_{axis}": stride for axis, stride in zip(axes, self.strides, strict=True)}
        if is_dilated:
            options |= {f"dilation_{axis}_factor": gap for axis, gap in zip(axes, self.dilations, strict=True)}
        return {"padding": self.border, **options}

    def on_one_row(self, x: Array, apply: Callable[[Window, Array], Array]) -> Array:
        """Applies a function of two spatial axes to an input that has one, as an image of one row."""
        g = self.g
        flat = Window(g, [1, *self.strides], self.border, [1, *self.dilations], [(0, 0), *self.pads])
        return self.leave(g.squeeze(apply(flat, g.expand(self.enter(x), 1)), 1))
