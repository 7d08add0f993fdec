"""The steps that `--target micro` adds to a conversion."""

from toco_py import ops
from toco_py.errors import ConversionError
from toco_py.exporters.streaming import InMemory
from toco_py.exporters.tflite import write_model
from toco_py.model import Graph, Model, costs
from toco_py.transforms import driver
from toco_py.transforms.legalize.phase import legalize
from toco_py.transforms.options import Observer, Options
from toco_py.transforms.target import Target
from toco_py.transforms.targets.micro import integer_forms, kernels, older_releases, rewrites
from toco_py.transforms.targets.micro.arena import ArenaSize, arena_size, unplanned_bytes
from toco_py.transforms.targets.micro.overheads import bookkeeping_bytes
from toco_py.transforms.targets.micro.plan import Plan, embed_plan, is_too_large_to_plan, plan_memory
from toco_py.transforms.targets.micro.schedule import apply_order, schedule
from toco_py.transforms.targets.micro.sharing import arena_bytes

_LARGEST_ARENA = 2**31 - 1


def use_micro_kernels(model: Model, options: Options, target: Target, log: driver.Log | None) -> None:
    """Rewrites what it can. Before quantization, the new operators get measured scales like any other."""
    widened: list[str] = []
    floated: list[str] = []
    rules = [_noting(rewrites.widen_weights, widened), *rewrites.RULES]
    rules += [older_releases.pool_one_image, older_releases.scale_mean_for_sum]
    if options.per_tensor != "none":
        rules.append(older_releases.convolve_for_channel_scales)
    if not options.quantize:  # or the quantizer needs these operators as they are
        rules += [integer_forms.look_up_gelu, rewrites.spell_out_gelu, rewrites.spell_out_fake_quant]
        rules.append(rewrites.flatten_in_dense_layer)
        in_float = _noting(rewrites.compute_in_float, floated)
        rules.append(integer_forms.look_up_any_function if options.integer_only else in_float)
    has_changed = False
    for graph in model.graphs:
        if options.narrow_64_bit:
            rewrites.narrow_integers(graph)
        has_changed |= driver.run(graph, rules, log)
    if widened:
        model.notes.append("weights:   widened to float32, as TFLite Micro has no float16 or hybrid kernels")
    if floated:
        names = ", ".join(dict.fromkeys(floated))
        model.notes.append(f"float:     {names}, for lack of integer kernels in TFLite Micro")
    if has_changed:
        legalize(model, options, target, log)


def _noting(rule: driver.Transformation, names: list[str]) -> driver.Transformation:
    """The same rule, which also lists the kinds of operator that it rewrites."""

    def run(graph: Graph, op_index: int) -> bool:
        name = graph[op_index].kind.name
        if has_applied := rule.run(graph, op_index):
            names.append(name)
        return has_applied

    return driver.Transformation(rule.name, rule.kinds, run)


def fit(model: Model, options: Options, observer: Observer) -> None:
    """Checks the kernels, then schedules, splits and plans, and says what the model takes."""
    kernels.check_model(model, options.custom_ops)
    observer.progress("planning memory")
    main, *others = model.graphs
    # Some releases of Micro apply the first graph's offsets to every graph.
    if any(arena_bytes(x) for graph in others for x in graph.arrays.values()):
        arena = _leave_to_the_runtime(model, options, "with loops or branches")
    elif is_too_large_to_plan(main):
        arena = _leave_to_the_runtime(model, options, "with so many tensors")
    else:
        arena = _plan(model, options)
    file = InMemory()
    file_bytes = write_model(model, file)
    if options.arena_limit is not None:
        _confirm_limit(model, file.getvalue(), arena, options.arena_limit)
    custom = ", and a guess for the custom ops" if _has_custom_ops(model) else ""
    model.notes.append(f"arena:     {arena.total:,} bytes with the runtime's bookkeeping{custom}")
    model.notes.append(f"flash:     {file_bytes:,} bytes, without the runtime's code")
    if gaps := older_releases.describe_gaps(model):
        model.notes.append(f"older:     {gaps}")


def _has_custom_ops(model: Model) -> bool:
    return any(isinstance(op.kind, ops.Custom) for graph in model.graphs for op in graph)


def _plan(model: Model, options: Options) -> ArenaSize:
    main = model.graphs[0]
    orders = dict.fromkeys((tuple(main), tuple(schedule(main))))
    plan = min((plan_memory(main, order) for order in orders), key=lambda plan: plan.size)
    arena = arena_size(model, plan.size)
    if plan.size > (options.activation_limit or plan.size) or arena.total > (options.arena_limit or arena.total):
        plan = _split(model, plan, arena, options)
    if plan.size > _LARGEST_ARENA:
        raise ConversionError(
            f"the activations take {plan.size:,} bytes, more than an arena holds. Use a smaller input"
        )
    apply_order(main, plan.order)
    embed_plan(model, plan.offsets)
    model.notes.append(f"memory:    {plan.size:,} bytes of activations")
    return arena_size(model, plan.size)


def _split(model: Model, whole: Plan, unsplit: ArenaSize, options: Options) -> Plan:
    from toco_py.transforms.targets.micro.limits import fit_activations, fit_arena

    kept = bookkeeping_bytes(whole.order)
    if options.arena_limit is not None:
        plan, splits = fit_arena(model, list(whole.order), options.arena_limit)
    else:
        assert options.activation_limit is not None
        plan, splits = fit_activations(model, list(whole.order), options.activation_limit)
    before, after = (sum(map(costs.multiply_adds, each.order)) for each in (whole, plan))
    parts = ", ".join(map(str, splits))
    model.notes.append(f"split:     {parts}; unsplit, it needs an arena of {unsplit.total:,} bytes")
    bookkeeping = bookkeeping_bytes(plan.order) - kept
    model.notes.append(
        f"cost:      {after - before:+,} multiply-adds ({after / before - 1 if before else 0:+.1%}),"
        f" {len(plan.order) - len(whole.order):+,} operators, about {round(bookkeeping, -2):+,} bytes of bookkeeping"
    )
    return plan


def _leave_to_the_runtime(model: Model, options: Options, cause: str) -> ArenaSize:
    if options.activation_limit is not None:
        raise ConversionError(
            f"--activation-limit needs a memory plan, which a model {cause} cannot have."
            " Leave the limit out, or convert a part of the model"
        )
    for graph in model.graphs:
        order = schedule(graph)
        if max(costs.live_bytes(graph, order), default=0) < max(costs.live_bytes(graph), default=0):
            apply_order(graph, order)
    arena = arena_size(model, unplanned_bytes(model.graphs[0]))
    if arena.total > (options.arena_limit or arena.total):
        raise ConversionError(
            f"the model does not fit into an arena of {options.arena_limit:,} bytes, and one {cause} cannot be split."
            f" Pass --arena-limit {arena.total}, or use a smaller input"
        )
    model.notes.append(f"memory:    {arena.activations:,} bytes of activations; the runtime plans a model {cause}")
    return arena


def _confirm_limit(model: Model, contents: bytes, arena: ArenaSize, limit: int) -> None:
    """Only the runtime can tell what custom ops ask for, and what another release of it needs."""
    from toco_py.runtimes import micro

    if not micro.is_installed() or not kernels.has_all_kernels(model):
        return
    needed = micro.measure_arena(contents, arena.total).least
    if needed > limit:
        raise ConversionError(
            f"tflite-micro needs an arena of {needed:,} bytes for the model, more than the {arena.total:,} foreseen."
            f" Pass --arena-limit {needed}, or lower the activations alone with --activation-limit"
        )
