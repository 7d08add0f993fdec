"""The legalize phase."""

from collections.abc import Sequence

from toco_py import ops
from toco_py.model import Graph, Model, Operator
from toco_py.transforms import driver
from toco_py.transforms.duplicates import merge_duplicates
from toco_py.transforms.legalize import aliasing, boundaries, check, operands, quirks
from toco_py.transforms.options import Options
from toco_py.transforms.target import Target

RULES = [
    operands.narrow_indices,
    operands.widen_short_indices,
    operands.drop_zero_bias,
    operands.rearrange_packed_weights,
    quirks.broadcast_by_hand,
    quirks.spell_out_ellipsis,
    quirks.reverse_axis_by_axis,
    quirks.split_without_empty_pieces,
    quirks.unfuse_ignored_activation,
    quirks.flatten_16_bit_product,
]


def legalize(model: Model, options: Options, target: Target, log: driver.Log | None = None) -> None:
    check.check_interface(model)
    was_legal = True
    for graph in model.graphs:
        rules = _rules(graph, target)
        operands.keep_broadcasts_small(graph)
        has_changed = driver.run(graph, rules, log)
        if any(map(check.problem, graph)):
            was_legal = False
            _fit_kernels(graph, options, target, log)
            driver.run(graph, rules, log)
        if has_changed or not was_legal:  # the rules may have spread a constant out
            operands.keep_broadcasts_small(graph)
    tidy_up(model)
    if not was_legal:
        check.check_kernels(model)


def tidy_up(model: Model) -> None:
    """What must follow any rewrite of a legal model."""
    for signature in {signature.graph: signature for signature in model.signatures}.values():
        boundaries.name_interface(signature)
    for graph in model.graphs:
        aliasing.protect_shared_memory(graph)
        graph.sort()


def _rules(graph: Graph, target: Target) -> list[driver.Transformation]:
    if not any(op.kind.subgraphs or op.kind.is_stateful for op in graph):
        return [*RULES, *target.workarounds]
    from toco_py.transforms.legalize import control_flow

    return [*RULES, *control_flow.RULES, *target.workarounds]


def can_be_legalized(operators: Sequence[Operator], options: Options, target: Target) -> bool:
    """Tries it on a copy of each operator that lacks a kernel."""
    for op in operators:
        kind = op.kind
        if isinstance(kind, ops.Builtin) and check.missing_dtype(op) and not all(x.is_constant for x in op.inputs):
            trial = Graph()
            copies = {x: trial.add_input(*x.type) for x in op.inputs if not x.is_constant}
            trial.copy_operators([op], copies)
            trial.outputs = [copies[y] for y in op.outputs]
            _fit_kernels(trial, options, target, None)
            if any(isinstance(each.kind, ops.Builtin) and check.missing_dtype(each) for each in trial):
                return False
    return True


def _fit_kernels(graph: Graph, options: Options, target: Target, log: driver.Log | None) -> None:
    """Most models need none of these rules, and so never import them."""
    from toco_py.transforms.legalize import complex_numbers, dtypes, integers, ranks, strings

    rules = [dtypes.narrow_64_bit] if options.narrow_64_bit else []
    rules += [dtypes.use_wider_kernel, dtypes.move_as_integers, dtypes.cast_unsigned_64_bit, strings.move_positions]
    rules += [integers.compose_integer_kernel, integers.divide_without_float64]
    rules += [complex_numbers.compute_on_parts, ranks.merge_axes]
    driver.run(graph, [*rules, *_rules(graph, target)], log)
    merge_duplicates(graph)
