"""Moves the projection of a loop's inputs into the loop, where it takes the RAM of one step and not of all."""

from __future__ import annotations

from typing import NamedTuple

from toco_py import ops
from toco_py.model import Array, Graph, Operator, costs
from toco_py.schema.dtypes import FLOAT32
from toco_py.transforms.builder import Builder
from toco_py.transforms.control_flow.hoisting import fixed_variables
from toco_py.transforms.control_flow.variables import add_fixed_variable, loop_of, rebuild
from toco_py.transforms.targets.rnn import affine, sequences
from toco_py.transforms.targets.rnn.affine import Affine
from toco_py.transforms.targets.rnn.sequences import Layout


class _Projection(NamedTuple):
    variable: Array  # the body's input
    form: Affine  # with one term
    layout: Layout


def project_step_by_step(graph: Graph, loop: Operator) -> bool:
    """Needs sequences that the loop reads row by row, and that a dense layer computes from a smaller one."""
    cond, body = loop_of(loop)
    by_source: dict[tuple[Array, Layout], list[_Projection]] = {}
    for variable, operand in fixed_variables(loop).items():
        is_read_by_rows = all(user is body.sink or _reads_a_row(user, loop) for user in variable.users)
        is_tested = cond.inputs[body.inputs.index(variable)].uses
        if is_read_by_rows and not is_tested and (projection := _projection(variable, operand)):
            by_source.setdefault((projection.form.terms[0].source, projection.layout), []).append(projection)
    graph.anchor, g = loop, Builder(graph)
    added = []
    for (source, layout), projections in by_source.items():
        if costs.element_count(source) < sum(costs.element_count(each.variable) for each in projections):
            added.append(layout.time_first(g, layout.sequence(g, projections[0].form.terms[0])))
            sequence = add_fixed_variable(loop, added[-1])
            for projection in projections:
                _project_rows(body, sequence, projection)
    return bool(added) and rebuild(graph, loop, [*loop.inputs, *added], range(len(loop.outputs)))


def _reads_a_row(op: Operator, loop: Operator) -> bool:
    return bool(op.outputs) and sequences.gathered_from(op.output, loop) is not None and not op.inputs[1].shape


def _projection(variable: Array, operand: Array) -> _Projection | None:
    shape = operand.static_shape
    if operand.dtype != FLOAT32 or shape is None or len(shape) < 2 or 0 in shape:
        return None
    form = affine.trace(affine.whole(operand, costs.element_count(operand) // shape[-1]), affine.before_projection)
    if len(form.terms) != 1 or not form.terms[0].is_projected:
        return None
    layout = sequences.layout_of(form.terms[0], shape[0])
    return _Projection(variable, form, layout) if layout else None


def _project_rows(body: Graph, sequence: Array, projection: _Projection) -> None:
    g, ((term,), bias) = Builder(body), projection.form
    for gather in projection.variable.users:
        if gather is not body.sink:
            body.anchor = gather
            row = g.gather(sequence, gather.inputs[1])
            projected = g.add(ops.FullyConnected(), row, term.weights, g.constant(bias, FLOAT32))
            body.replace(gather.index, g.reshape(projected, costs.smallest_shape(gather.output)))
