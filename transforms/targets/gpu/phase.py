"""The steps that `--target gpu` adds to a conversion."""

from toco_py import ops
from toco_py.errors import listing
from toco_py.model import Graph, Model, Operator
from toco_py.schema.dtypes import STRING
from toco_py.schema.runtime_versions import Release
from toco_py.transforms import driver
from toco_py.transforms.driver import Log, Transformation
from toco_py.transforms.duplicates import merge_duplicates
from toco_py.transforms.legalize.phase import legalize, tidy_up
from toco_py.transforms.options import Options
from toco_py.transforms.refusals import NodesRefusedError, Refusal
from toco_py.transforms.simplify import trivial
from toco_py.transforms.target import Target
from toco_py.transforms.targets.gpu import (
    compositions,
    half_precision,
    integers,
    kernels,
    layers,
    movers,
    operands,
    partitions,
)
from toco_py.transforms.targets.gpu.masks import huge_magnitudes, shrink_masks, spell_out_softmax_of_infinities
from toco_py.transforms.targets.gpu.sparse_weights import store_weights_dense
from toco_py.transforms.targets.litert import gpu_channels, gpu_kernels, gpu_merges
from toco_py.transforms.targets.litert.releases import chosen_release, fit_release

_GATHERS_HALVES = Release(2, 21)
_ARITHMETIC = [store_weights_dense, *compositions.RULES, *half_precision.RULES, integers.cast_before_moving]
_FORMS = [
    *operands.RULES,
    *movers.RULES,
    *layers.RULES,
    gpu_merges.keep_border_apart,
    gpu_merges.keep_join_of_split,
    gpu_merges.keep_minimum_of_sum_apart,
    gpu_kernels.subsample_before_projection,
    gpu_kernels.crop_transposed_convolution,
]
_APPLIED_ONCE = [compositions.raise_negative_base, operands.wrap_before_narrowing]  # they leave their own operator


def rewrite_arithmetic(model: Model, options: Options, target: Target, log: Log | None) -> None:
    """Before quantization, the new operators get measured scales like any other."""
    if options.narrow_64_bit:
        for graph in model.entry_graphs:
            integers.narrow_interface(graph)
    for graph in model.graphs:
        shrink_masks(graph)
        driver.run(graph, _ARITHMETIC, log)
        graph.sort()
        if integers.narrow_int64(graph, options.narrow_64_bit):
            driver.run(graph, [trivial.merge_casts, *_ARITHMETIC], log)
        merge_duplicates(graph)
    legalize(model, options, target, log)


def fit(model: Model, options: Options, log: Log | None) -> None:
    """Gives each operator a form that the accelerator takes, and says which have none."""
    is_old = options.runtime_version is not None and chosen_release(options.runtime_version) < _GATHERS_HALVES
    rules = [*_FORMS, movers.widen_table if is_old else movers.gather_before_widening]
    for graph in model.graphs:
        _apply_once(graph, _APPLIED_ONCE)
        driver.run(graph, [spell_out_softmax_of_infinities], log)
        driver.run(graph, rules, log)
        if merge_duplicates(graph) and driver.run(graph, rules, log):  # equal operands may have become one
            graph.sort()
        gpu_channels.clear_padded_channels(graph, is_cautious=True)
    tidy_up(model)
    if options.runtime_version is not None:
        fit_release(model, options, rules, log)
    _refuse_dynamic_tensors(model)
    for graph in model.graphs:
        partitions.copy_results_that_leave(graph)
    for graph in model.entry_graphs:
        gpu_merges.copy_inputs_that_are_outputs(graph)
    tidy_up(model)
    _summarize(model, {graph: partitions.order_by_turns(graph) for graph in model.graphs})


def _summarize(model: Model, turns: dict[Graph, partitions.Turns]) -> None:
    for signature in {each.graph: each for each in reversed(model.signatures)}.values():
        first, *rest = partitions.describe(signature.graph, turns[signature.graph])
        key = f"{signature.key!r}: " if len(model.entry_graphs) > 1 else ""
        model.notes += [f"GPU:       {key}{first}", *(f"           {line}" for line in rest)]
    if names := [op.origin for graph in model.graphs for op in graph if _reads_huge_constant(op)]:
        model.notes.append(
            f"float16:   a constant of {listing(dict.fromkeys(names), 3)} is beyond its range. Run the GPU in float32"
        )


def _apply_once(graph: Graph, rules: list[Transformation]) -> None:
    for op in graph:
        graph.anchor = op
        for rule in rules:
            if op in graph and isinstance(op.kind, rule.kinds):
                rule.run(graph, op.index)
    graph.sort()


def _refuse_dynamic_tensors(model: Model) -> None:
    refusals = []
    for op in (op for graph in model.graphs for op in graph):
        if any(x.dtype == STRING for x in (*op.inputs, *op.outputs) if not x.is_constant):
            cause = "it works on strings"
        elif any(x.is_variable for x in op.inputs):
            cause = "it keeps state in a variable tensor"
        elif all(x.static_shape is not None for x in op.inputs) and kernels.is_sized_at_run_time(op):
            cause = "the size of its result depends on values"
        else:
            continue
        reason = (
            f"{cause}, and the GPU accelerator loads no model with such a tensor."
            " Cut it off with --input or --output, or leave out --target gpu"
        )
        refusals.append(Refusal(op.origin, op.kind.name, reason))
    if refusals:
        raise NodesRefusedError(refusals)


def _reads_huge_constant(op: Operator) -> bool:
    """A bound does no harm when it becomes infinite."""
    if not isinstance(op.kind, ops.Arithmetic | ops.SelectV2):
        return False
    return any(map(huge_magnitudes, op.inputs))
