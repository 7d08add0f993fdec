"""Inputs whose sizes the user has changed."""

from toco_py.importers.request import Request, changed_axes, with_changes_open
from toco_py.model import Array, Shape


def record_resizing(x: Array, declared: Shape | None, request: Request, resized: dict[Array, Shape]) -> None:
    """For `Model.resized`, if the input no longer has the sizes that were declared."""
    if declared and changed_axes(declared, x.shape):
        resized[x] = declared
        if request.opens_changed_sizes:
            x.known_shape = with_changes_open(declared, x.shape)
