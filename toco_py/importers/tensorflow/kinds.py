"""TensorFlow's nodes as source ops. Those of TF1's control flow have classes, as rules are offered kinds."""

from __future__ import annotations

from toco_py.model import Array
from toco_py.ops.source import SourceOp


class TensorFlowOp(SourceOp):
    dialect = ".tensorflow"


def without_identities(x: Array) -> Array:
    while x.producer and x.producer.kind.name == "Identity":
        x = x.producer.inputs[0]
    return x


class Switch(TensorFlowOp):
    """Passes input 0 to output 1 if input 1 is true, else to output 0. The other output is dead."""


class Merge(TensorFlowOp):
    """Passes on the one input that is not dead, and its position."""

    positions: tuple[int, ...] | None = None  # of the inputs that are left, once dead ones have gone


class Enter(TensorFlowOp):
    """Brings a value into a loop."""


class Exit(TensorFlowOp):
    """Takes a value out of a loop."""


class NextIteration(TensorFlowOp):
    """A loop's back edge. It reads the next value and the Merge that it returns to, so the graph has no cycle."""

    @property
    def has_effects(self) -> bool:
        return True


FLOW_KINDS: dict[str, type[TensorFlowOp]] = {
    prefix + kind.__name__: kind for kind in (Switch, Merge, Enter, Exit, NextIteration) for prefix in ("", "Ref")
}
