"""How a loop steps through its sequences."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from toco_py import ops
from toco_py.model import Array, Operator, costs
from toco_py.transforms.builder import Builder
from toco_py.transforms.control_flow.hoisting import fixed_variables
from toco_py.transforms.control_flow.variables import loop_of
from toco_py.transforms.folding import known_value
from toco_py.transforms.match import made_by
from toco_py.transforms.targets.rnn.affine import Term

Counters = dict[Array, np.ndarray]  # the values of a body's integer inputs at one step


class Layout(NamedTuple):
    """The order of a sequence's rows."""

    steps: int
    batch: int
    is_time_major: bool
    is_reversed: bool

    @property
    def time_axis(self) -> int:
        return 0 if self.is_time_major else 1

    @property
    def sizes(self) -> tuple[int, int]:
        return (self.steps, self.batch) if self.is_time_major else (self.batch, self.steps)

    def sequence(self, g: Builder, term: Term) -> Array:
        """The term's source with three axes, and time running forward."""
        x = g.reshape(term.source, [*self.sizes, term.width])
        return g.add(ops.Reverse(), x, [self.time_axis]) if self.is_reversed else x

    def time_first(self, g: Builder, x: Array) -> Array:
        return x if self.is_time_major else g.transpose(x, [1, 0, 2])


def layout_of(term: Term, steps: int) -> Layout | None:
    """Needs a term that reads all of its source, with the rows of one step after those of another."""
    batch = term.rows.size // steps
    if costs.element_count(term.source) != term.rows.size * term.width:
        return None
    for is_reversed in (False, True):
        for is_time_major in (False, True):
            layout = Layout(steps, batch, is_time_major, is_reversed)
            rows = np.moveaxis(np.arange(term.rows.size).reshape(layout.sizes), layout.time_axis, 0)
            if np.array_equal(term.rows, np.ravel(rows[::-1] if is_reversed else rows)):
                return layout
    return None


def gathered_from(x: Array, loop: Operator) -> tuple[Array, Array] | None:
    """The loop's operand that an array of the body is one row of, and the index of that row."""
    gather, fixed = made_by(x, ops.Gather), fixed_variables(loop)
    if gather is None or gather.kind.options()["axis"]:
        return None
    sequence, index = gather.inputs
    return (fixed[sequence], index) if sequence in fixed and index.size == 1 else None


def counters_by_step(loop: Operator) -> list[Counters] | None:
    """Needs a loop that ends by its counters alone, after no more steps than its longest operand has rows."""
    cond, body = loop_of(loop)
    most_steps = max(costs.smallest_shape(x)[0] if x.known_shape else 0 for x in loop.inputs)
    values = {at: x.data for at, x in enumerate(loop.inputs) if x.is_constant and x.dtype.kind == "i"}
    steps: list[Counters] = []
    while len(steps) <= most_steps:
        goes_on = known_value(cond.outputs[0], {cond.inputs[at]: value for at, value in values.items()})
        if goes_on is None:
            return None
        if not goes_on.all():
            return steps
        steps.append({body.inputs[at]: value for at, value in values.items()})
        values = {at: value for at in values if (value := known_value(body.outputs[at], steps[-1])) is not None}
    return None


def values_by_step(x: Array, steps: list[Counters]) -> np.ndarray | None:
    """[steps, elements] of an array that follows from the counters."""
    values = [value.reshape(-1) for counters in steps if (value := known_value(x, counters)) is not None]
    return np.array(values) if len(values) == len(steps) else None
