"""The simplify and fuse phases. Rules that undo each other never share one."""

from collections.abc import Sequence
from functools import partial

from toco_py.model import Graph, Model
from toco_py.transforms import driver, extensions
from toco_py.transforms.driver import Transformation
from toco_py.transforms.duplicates import merge_duplicates
from toco_py.transforms.folding import resolve_constant
from toco_py.transforms.fuse import activations, affine, convolutions, hybrid_layers, normalization, piecewise, siblings
from toco_py.transforms.invariants import checked
from toco_py.transforms.options import Options
from toco_py.transforms.simplify import (
    attention,
    broadcasts,
    internal,
    joins,
    layout,
    products,
    roots,
    shapes,
    sizes,
    transposes,
    trivial,
)
from toco_py.transforms.target import Target

SIMPLIFY = [
    resolve_constant,
    shapes.canonicalize_reshape,
    shapes.measure_earlier,
    shapes.measure_at_input,
    shapes.keep_dims_in_reduction,
    shapes.keep_dims_in_dense_layer,
    trivial.remove_neutral_operand,
    trivial.remove_repeated_operand,
    trivial.cancel_involutions,
    trivial.merge_casts,
    trivial.remove_identity,
    trivial.reshape_instead,
    trivial.remove_whole_update,
    trivial.resolve_selection,
    trivial.remove_shift_before_softmax,
    trivial.broadcast_implicitly,
    trivial.merge_scales,
    trivial.multiply_instead_of_power,
    broadcasts.broadcast_last,
    sizes.widen_sizes_last,
    sizes.narrow_sizes_first,
    joins.drop_empty_parts,
    joins.cancel_split,
    transposes.merge_transposes,
    transposes.absorb_transposed_operand,
    products.use_dense_layer,
]
RECOGNIZE = [
    activations.recognize_clamp,
    activations.recognize_gated_activation,
    activations.recognize_prelu,
    activations.recognize_leaky_relu,
    activations.recognize_logistic,
    piecewise.recognize_piecewise_function,
    normalization.recognize_mean,
    normalization.recognize_variance,
    normalization.recognize_softmax,
    normalization.recognize_log_softmax,
    normalization.add_attention_mask,
    normalization.recognize_l2_normalization,
    normalization.center_before_scaling,
    normalization.apply_gain_last,
    roots.multiply_by_inverse_root,
    attention.guard_the_mask_instead_of_the_weights,
    attention.scale_one_operand,
    attention.share_repeated_heads,
    convolutions.recognize_depthwise,
    convolutions.fuse_dilation,
    convolutions.recognize_upsampling,
]
FUSE = [
    affine.fuse_into_preceding_layer,
    affine.fuse_through_reshape,
    affine.fuse_bias_through_sum,
    affine.fuse_scale_through_product,
    affine.fuse_into_following_layers,
    activations.fuse_activation,
    convolutions.fuse_padding,
    transposes.reshape_instead_of_transpose,
    layout.shuffle_without_transpose,
    layout.reorder_weights_instead_of_channels,
]
FUSE_IN_FLOAT = [affine.fuse_into_following_float_layers]
SPELL_OUT = [internal.spell_out_error_function, internal.spell_out_growth]
_MOST_ROUNDS = 16  # of merging and rewriting in turn; the graph is right after each


def optimize(model: Model, options: Options, target: Target, log: driver.Log | None = None) -> None:
    simplify = partial(
        _simplify,
        user_rules=[checked(rule) for rule in (*extensions.USER_RULES, *options.rules)],
        fusions=FUSE if options.quantize else FUSE + FUSE_IN_FLOAT,
        log=log,
    )
    if _has_own_subgraphs(model):
        from toco_py.transforms.control_flow.phase import optimize_with_subgraphs

        optimize_with_subgraphs(model, simplify, partial(_run, log=log), target)
    else:
        for graph in model.graphs:
            simplify(graph)
    last = [*SPELL_OUT, siblings.merge_sibling_layers, *target.preferred_forms]
    for graph in model.graphs:
        if _run(graph, last, log):
            _run(graph, [*SIMPLIFY, convolutions.fuse_padding], log)


def _has_own_subgraphs(model: Model) -> bool:
    """Whether there are subgraphs, each with one caller. One that several share cannot be fitted to any of them."""
    callees = [subgraph for graph in model.graphs for op in graph for subgraph in op.kind.subgraphs]
    is_shared = len(set(callees)) < len(callees) or any(each.graph in callees for each in model.signatures)
    return bool(callees) and not is_shared


def _simplify(
    graph: Graph, user_rules: list[Transformation], fusions: list[Transformation], log: driver.Log | None
) -> None:
    merge_duplicates(graph)
    _run(graph, user_rules + SIMPLIFY + RECOGNIZE, log)
    for step in (shapes.learn_sizes, hybrid_layers.use_hybrid_layers, layout.move_transposes, layout.move_reshapes):
        if step(graph):
            if log:
                log(f"{driver.display_name(step)}: graph {graph.name!r}")
            merge_duplicates(graph)
            _run(graph, SIMPLIFY + RECOGNIZE, log)
    _run(graph, SIMPLIFY + fusions, log)


def _run(graph: Graph, rules: Sequence[Transformation], log: driver.Log | None) -> bool:
    """Needs a graph without duplicates and leaves one, so that a constant with one use really has one."""
    if any(x.quantization for x in graph.arrays.values()):
        rules = list(map(_avoiding_quantized, rules))
    for rounds in range(_MOST_ROUNDS):
        if not driver.run(graph, rules, log):
            return rounds > 0
        if not merge_duplicates(graph):
            break
    return True


def _avoiding_quantized(rule: Transformation) -> Transformation:
    """The rules reason about plain numbers. Integers that stand for reals are left as their converter wrote them."""

    def run(graph: Graph, op_index: int) -> bool:
        op = graph[op_index]
        return not any(x.quantization for x in (*op.inputs, *op.outputs)) and rule.run(graph, op_index)

    return Transformation(rule.name, rule.kinds, run)
