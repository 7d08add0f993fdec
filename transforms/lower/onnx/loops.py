"""Loop, Scan and SequenceMap."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from toco_py import ops
from toco_py.errors import NodeError
from toco_py.importers.onnx.scope import Body
from toco_py.model import Array, dims
from toco_py.schema.dtypes import BOOL, INT64, LARGEST_INT32, UNTYPED, VARIANT
from toco_py.transforms.builder import Builder
from toco_py.transforms.compose.lists import TensorList
from toco_py.transforms.compose.loops import loop
from toco_py.transforms.lower.onnx.bodies import captured_by, lowered, own_inputs
from toco_py.transforms.lower.onnx.dialect import lowers
from toco_py.transforms.lower.onnx.operands import as_int32, opset_of
from toco_py.transforms.lower.onnx.sequences import without_tuples
from toco_py.transforms.resolve.lowering import Lowering

# Given the step's number, the states and the fixed arrays: the next states, and then the elements to collect.
_Step = Callable[[Builder, Array, list[Array], list[Array]], list[Array]]


class _Iteration(NamedTuple):
    states: list[Array]
    collected: list[TensorList]


def _iterate(
    g: Builder, step: _Step, count: Array, states: Sequence[Array], fixed: Sequence[Array], may_stop: bool = False
) -> _Iteration:
    """`count` steps. If it `may_stop`, the first state says whether to go on."""
    states, fixed = without_tuples(g, states), without_tuples(g, fixed)
    end = 1 + len(states)
    length = g.array(0) if may_stop else count
    lists = [
        TensorList(x.dtype, None, None, length).as_array(g) for x in _sample(g, step, states, fixed)[len(states) :]
    ]
    limit = end + len(lists)

    def goes_on(inner: Builder, values: list[Array]) -> list[Array]:
        has_steps_left = inner.less(values[0], values[limit])
        return [inner.both(has_steps_left, values[1]) if may_stop else has_steps_left]

    def body(inner: Builder, values: list[Array]) -> list[Array]:
        index, kept = values[0], values[end:limit]
        inner.graph.outputs = kept
        results = step(inner, index, values[1:end], values[limit + 1 :])
        longer = [
            TensorList.of(items).with_element(inner, index, element, grows=may_stop).as_array(inner)
            for items, element in zip(kept, results[len(states) :], strict=True)
        ]
        return [inner.plus(index, 1), *results[: len(states)], *longer]

    results = loop(g, goes_on, body, [g.array(0), *states, *lists], [count, *fixed])
    return _Iteration(results[1:end], [TensorList.of(items) for items in results[end:]])


def _sample(g: Builder, step: _Step, states: list[Array], fixed: list[Array]) -> list[Array]:
    """The results of one step in a graph of its own, for their dtypes, which ONNX need not declare."""
    trial = g.subgraph("body")

    def stand_in(x: Array, is_fixed: bool) -> Array:
        if x.dtype is VARIANT:
            items = TensorList.of(x)
            return items.with_parts([stand_in(part, is_fixed) for part in items.parts]).as_array(trial)
        return trial.graph.copy_constant(x) if is_fixed and x.is_constant else trial.graph.add_input(*x.type)

    with g.attempt(2):
        index = stand_in(g.array(0), is_fixed=False)
        return step(trial, index, [stand_in(x, False) for x in states], [stand_in(x, True) for x in fixed])


def _never_stops(g: Lowering, body: Body, state_count: int) -> bool:
    """Whether the body's condition is true whatever its variables hold, as that of a `for` loop is."""
    sketch = g.subgraph("condition").graph
    arguments = [sketch.add_input(UNTYPED, None) for _ in range(2 + state_count)]
    arguments[1] = sketch.constant(True, BOOL)
    arguments += [sketch.copy_constant(x) if x.is_constant else sketch.add_input(UNTYPED, None) for x in captured_by(g)]
    sketch.outputs = body.instantiate(sketch, arguments, [0])
    g.resolver.resolve_what_can_be(sketch)
    return bool(sketch.outputs[0].scalar())


def _step_count(g: Builder, most: Array | None) -> Array:
    if most is None:
        return g.array(LARGEST_INT32)
    most = g.reshape(most, [])
    is_size = dims.is_size(most.values()[0]) and dims.follows_from_sizes(most.values()[0])
    return as_int32(g, most if is_size else g.clip(most, 0, LARGEST_INT32))


@lowers("Loop")
def lower_loop(g: Lowering, *inputs: Array | None, body: Body) -> list[Array]:
    most, condition, *given = own_inputs(g, inputs)
    states = [x or g.graph.absent() for x in given]
    condition = condition or g.constant(True, BOOL)
    may_stop = most is None or not condition.scalar() or not _never_stops(g, body, len(states))
    flag_shape = condition.static_shape or ()

    def step(inner: Builder, index: Array, states: list[Array], fixed: list[Array]) -> list[Array]:
        always = inner.fill(flag_shape, True, BOOL)
        flag, *results = lowered(inner, body, [inner.cast(index, INT64), always, *states[may_stop:], *fixed])
        return [inner.reshape(flag, []), *results] if may_stop else results

    flags = [g.reshape(condition, [])] if may_stop else []
    last, collected = _iterate(g, step, _step_count(g, most), [*flags, *states], captured_by(g), may_stop)
    return [*last[len(flags) :], *(items.gathered(g) for items in collected)]


def _scan(
    g: Builder, body: Body, states: list[Array], sequences: list[Array], captured: list[Array]
) -> tuple[list[Array], list[Array]]:
    """Along the first axis. Returns the last states, and the collected elements."""

    def step(inner: Builder, index: Array, states: list[Array], fixed: list[Array]) -> list[Array]:
        rows = [inner.gather(sequence, index) for sequence in fixed[: len(sequences)]]
        return lowered(inner, body, [*states, *rows, *fixed[len(sequences) :]])

    last, collected = _iterate(g, step, g.array(g.dim(sequences[0], 0)), states, [*sequences, *captured])
    return last, [items.gathered(g) for items in collected]


def _in_direction(g: Builder, x: Array, is_reversed: int) -> Array:
    return g.add(ops.Reverse(), x, [0]) if is_reversed else x


@lowers("Scan")
def lower_scan(
    g: Lowering,
    *inputs: Array | None,
    body: Body,
    num_scan_inputs: int,
    directions: Sequence[int] = (),
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
) -> list[Array]:
    own, zeros = own_inputs(g, inputs), [0] * num_scan_inputs
    lengths = own.pop(0) if opset_of(g) < 9 else None
    given = [x or g.graph.absent() for x in own]
    states, sequences = given[:-num_scan_inputs], given[-num_scan_inputs:]
    if opset_of(g) < 9:
        return _scan_each_sample(g, body, states, sequences, lengths, directions or zeros)
    sequences = [
        _in_direction(g, g.move_axis(x, dims.normal_axis(axis, x.rank), 0), direction)
        for x, axis, direction in zip(sequences, scan_input_axes or zeros, scan_input_directions or zeros, strict=True)
    ]
    last, stacks = _scan(g, body, states, sequences, captured_by(g))
    zeros = [0] * len(stacks)
    return last + [
        g.move_axis(_in_direction(g, y, direction), 0, dims.normal_axis(axis, y.rank))
        for y, axis, direction in zip(stacks, scan_output_axes or zeros, scan_output_directions or zeros, strict=True)
    ]


def _scan_each_sample(
    g: Lowering,
    body: Body,
    states: list[Array],
    sequences: list[Array],
    lengths: Array | None,
    directions: Sequence[int],
) -> list[Array]:
    """In opset 8 all arrays have a batch axis, and each sample has a length of its own."""
    batched = [*states, *sequences, *([as_int32(g, lengths)] if lengths else [])]

    def step(inner: Builder, index: Array, _: list[Array], fixed: list[Array]) -> list[Array]:
        own = [inner.gather(x, index) for x in fixed[: len(batched)]]
        length = own.pop() if lengths else None
        first, whole = own[: len(states)], own[len(states) :]
        rows = [inner.slice(x, 0, None, length) if length else x for x in whole]
        rows = [_in_direction(inner, x, direction) for x, direction in zip(rows, directions, strict=True)]
        last, stacks = _scan(inner, body, first, rows, fixed[len(batched) :])
        missing = inner.sub(inner.dim(whole[0], 0), length) if length else 0
        return last + [inner.pad(y, [(0, missing), *[(0, 0)] * (y.rank - 1)]) for y in stacks]

    collected = _iterate(g, step, g.array(g.dim(sequences[0], 0)), [], [*batched, *captured_by(g)]).collected
    return [items.gathered(g) for items in collected]


@lowers("SequenceMap")
def map_sequence(g: Lowering, *inputs: Array | None, body: Body) -> list[Array]:
    """An input that is no sequence goes to every step."""
    given = [x or g.graph.absent() for x in own_inputs(g, inputs)]
    if given[0].dtype is not VARIANT:
        raise NodeError("its first input is no sequence. Check that the source model runs")
    given = without_tuples(g, given)

    def step(inner: Builder, index: Array, _: list[Array], fixed: list[Array]) -> list[Array]:
        own = [TensorList.of(x).element(inner, index) if x.dtype is VARIANT else x for x in fixed[: len(given)]]
        return lowered(inner, body, [*own, *fixed[len(given) :]])

    collected = _iterate(g, step, TensorList.of(given[0]).length(g), [], [*given, *captured_by(g)]).collected
    return [items.as_array(g) for items in collected]
