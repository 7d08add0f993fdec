"""The steps that `--target micro` adds to a conversion."""

from toco_py import ops
from toco_py.errors import ConversionError
from toco_py.model import Graph, Model, costs
from toco_py.transforms import driver
from toco_py.transforms.legalize.phase import legalize
from toco_py.transforms.options import Observer, Options
from toco_py.transforms.target import Target
from toco_py.transforms.targets.micro import kernels, rewrites, shapes
from toco_py.transforms.targets.micro.overheads import bookkeeping_bytes
from toco_py.transforms.targets.micro.plan import Plan, embed_plan, is_too_large_to_plan, plan_memory, unplanned_bytes
from toco_py.transforms.targets.micro.schedule import apply_order, schedule
from toco_py.transforms.targets.micro.sharing import arena_bytes

_LARGEST_ARENA = 2**31 - 1


def use_micro_kernels(model: Model, options: Options, target: Target, log: driver.Log | None) -> None:
    """Rewrites what it can. Before quantization, the new operators get measured scales like any other."""
    widened: list[str] = []
    floated: list[str] = []
    rules = [_noting(rewrites.widen_weights, widened), *rewrites.RULES]
    rules += [] if options.integer_only else [_noting(rewrites.compute_in_float, floated)]
    has_changed = False
    for graph in model.graphs:
        shapes.trust_declared_shapes(graph)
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
    """Checks the kernels, then schedules, splits and plans."""
    kernels.check_model(model, options.custom_ops)
    observer.progress("planning memory")
    main, *others = model.graphs
    limit = options.activation_limit
    # Some releases of Micro apply the first graph's offsets to every graph.
    if any(arena_bytes(x) for graph in others for x in graph.arrays.values()):
        _leave_to_the_runtime(model, limit, "with loops or branches")
        return
    if is_too_large_to_plan(main):
        _leave_to_the_runtime(model, limit, "with so many tensors")
        return
    orders = dict.fromkeys((tuple(main), tuple(schedule(main))))
    plan = min((plan_memory(main, order) for order in orders), key=lambda plan: plan.size)
    if limit is not None and plan.size > limit:
        plan = _split(model, plan, limit)
    if plan.size > _LARGEST_ARENA:
        raise ConversionError(
            f"the activations take {plan.size:,} bytes, more than an arena holds. Use a smaller input"
        )
    apply_order(main, plan.order)
    embed_plan(model, plan.offsets)
    has_custom = any(isinstance(op.kind, ops.Custom) for op in main)
    model.notes.append(f"memory:    {plan.size:,} bytes of activations" + ", and the custom ops' scratch" * has_custom)


def _split(model: Model, whole: Plan, limit: int) -> Plan:
    from toco_py.transforms.targets.micro.splits import split_to_fit

    kept = bookkeeping_bytes(whole.order)
    plan, splits = split_to_fit(model.graphs[0], list(whole.order), limit)
    before, after = (sum(map(costs.multiply_adds, each.order)) for each in (whole, plan))
    parts = ", ".join(
        f"{stop - start} operator{'s' * (stop - start > 1)} into {len(marks) - 1} stripes"
        for start, stop, _, marks, *_ in splits
    )
    model.notes.append(f"split:     {parts}; unsplit, it needs {whole.size:,} bytes")
    bookkeeping = bookkeeping_bytes(plan.order) - kept
    model.notes.append(
        f"cost:      {after - before:+,} multiply-adds ({after / before - 1 if before else 0:+.1%}),"
        f" {len(plan.order) - len(whole.order):+,} operators, about {round(bookkeeping, -2):+,} bytes of bookkeeping"
    )
    return plan


def _leave_to_the_runtime(model: Model, limit: int | None, cause: str) -> None:
    if limit is not None:
        raise ConversionError(
            f"--activation-limit needs a memory plan, which a model {cause} cannot have."
            " Leave the limit out, or convert a part of the model"
        )
    for graph in model.graphs:
        order = schedule(graph)
        if max(costs.live_bytes(graph, order), default=0) < max(costs.live_bytes(graph), default=0):
            apply_order(graph, order)
    size = unplanned_bytes(model.graphs[0])
    model.notes.append(f"memory:    about {size:,} bytes of activations; the runtime plans a model {cause}")
