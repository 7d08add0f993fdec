"""The order of the phases: resolve, simplify and fuse, legalize, quantize, and the target's last step."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from toco_py.errors import ConversionError, InternalError
from toco_py.importers.request import Request
from toco_py.importers.source import Source
from toco_py.model import Model, Type
from toco_py.transforms.invariants import check_invariants, first_violation
from toco_py.transforms.legalize.phase import legalize
from toco_py.transforms.optimize import optimize
from toco_py.transforms.options import INTEGER_MODES, Observer, Options
from toco_py.transforms.quantize.phase import quantize
from toco_py.transforms.refusals import NodesRefusedError
from toco_py.transforms.resolve import precision, sizes
from toco_py.transforms.resolve.dialect import Dialect, find_dialect
from toco_py.transforms.resolve.phase import Resolver
from toco_py.transforms.target import Target
from toco_py.transforms.targets import find_target

# Edits the interface of a resolved model, and gives the options for the remaining phases.
Adapt = Callable[[Model], Options]


def convert_source(
    source: Source, request: Request, options: Options, observer: Observer, adapt: Adapt | None = None
) -> Model:
    """The requested part of a source, ready to be written."""
    target = find_target(options.target)
    try:
        return _run_phases(source, request, options, target, observer, adapt)
    except (InternalError, OverflowError):
        _blame_an_earlier_phase(source, request, options, target)
        raise
    except NodesRefusedError as error:
        if not any(refusal.may_be_kept for refusal in error.refusals):
            raise
        from toco_py.transforms.advice import with_working_flags

        again = partial(_run_phases, source, request, target=target, observer=Observer(), adapt=None)
        raise with_working_flags(error, options, target, again) from None


def _run_phases(
    source: Source, request: Request, options: Options, target: Target, observer: Observer, adapt: Adapt | None
) -> Model:
    log = observer.log
    model = resolve(source, request, options, target, observer)
    sizes.check_sizes(model)
    _check_memory_plan(model, target)
    if model.quantized_layers is not None:
        options = options._replace(quantize="int8")
    if options.channels_last:
        from toco_py.transforms.simplify.layout.interface import put_channels_last

        put_channels_last(model)
    if adapt:
        options = adapt(model)
    observer.after_phase("resolve", model)
    observer.progress("simplifying")
    optimize(model, options, target, log)
    observer.after_phase("simplify", model)
    observer.progress("legalizing")
    legalize(model, options, target, log)
    target.use_kernels(model, options, log)
    if quantize(model, options, target, observer):  # it runs the model, so it needs a legal one
        observer.after_phase("quantize", model)
        legalize(model, options, target, log)
        target.use_kernels(model, options._replace(quantize=None), log)
    if options.sparse_weights:
        from toco_py.transforms.sparsity import store_sparsely

        store_sparsely(model, target)
    target.finish(model, options, observer)
    if target.has_ample_memory:
        for graph in model.graphs:
            graph.name_results()
    check_invariants(model, "the phase quantize" if options.quantize else f"the last phase for {target.name}")
    observer.after_phase("legalize", model)
    return model


def _blame_an_earlier_phase(source: Source, request: Request, options: Options, target: Target) -> None:
    """Checking after each phase takes too long for every conversion, so the phases run again once one has failed."""
    model = resolve(source, request, options, target, Observer())
    sizes.check_element_counts(model)
    if violation := first_violation(model):
        raise ConversionError(
            f"node {violation.op.origin!r} is not valid: {violation.problem}."
            " Check that the source model runs; if it does, please report this as a bug"
        ) from None
    optimize(model, options, target)
    check_invariants(model, "the phase simplify")
    legalize(model, options, target)
    check_invariants(model, "the phase legalize")


def resolve(source: Source, request: Request, options: Options, target: Target, observer: Observer) -> Model:
    """Reads the model and lowers it to builtins."""
    try:
        return _resolve(source, request, options, target, observer)
    except NodesRefusedError as refusal:
        try:
            if fallback := source.fallback():
                return _resolve(fallback, request, options, target, observer)
        except ConversionError as error:
            refusal.advise(f"Through its framework: {error}")
        if cuts := source.cut_after({each.node for each in refusal.refusals}, request):
            import shlex

            flags = " ".join(f"--input {shlex.quote(cut)}" for cut in cuts)
            refusal.advise(f"To compute the start of the model yourself, and convert the rest, add {flags}")
        raise


def _resolve(source: Source, request: Request, options: Options, target: Target, observer: Observer) -> Model:
    dialect = find_dialect(source.dialect) if source.dialect else Dialect("TFLite", __name__)
    resolver = Resolver(dialect, options, target, observer.log)
    if initializer := source.initializer():
        resolver.initialize(initializer)
    inferred = _types_of_cuts(source, request, resolver)
    notes: list[str] = []
    unchanged = None  # the model as it was read, if that will do
    if target.needs_static_shapes:
        from toco_py.transforms.resizing.static_inputs import with_static_inputs

        target.check_source(declared := source.read(request, inferred))
        request, notes = with_static_inputs(declared, request, target)
        unchanged = None if notes else declared
    model = _lowered(source, request, inferred, resolver, observer, unchanged)
    if resolver.narrows_weights and (half := precision.precision_of_layers(model)):
        resolver.widens_halves = True
        declared, model = model, _lowered(source, request, inferred, resolver, observer)
        model.source_precision = half
        notes.append("precision: float32, where the source mixes in 16-bit floats")
        if options.quantize not in INTEGER_MODES:
            precision.restore_output_types(model, declared)
    resolver.refuse_leftovers(model.entry_graphs)
    model.notes += notes + resolver.notes
    if resolver.is_quantized and not options.quantize:
        model.quantized_layers = resolver.quantized_layers
    if resolver.variables or resolver.tables:
        from toco_py.transforms.resolve import state

        state.remove_unread_writes(model)
        state.add_initializer(model, resolver)
    return model


def _lowered(
    source: Source,
    request: Request,
    inferred: dict[str, Type],
    resolver: Resolver,
    observer: Observer,
    already_read: Model | None = None,
) -> Model:
    while True:  # variables are taken for constants until a write to them survives
        observer.progress("reading")
        model, already_read = already_read or source.read(request, inferred), None
        observer.after_phase("import", model)
        if model.resized:
            _check_new_sizes(source.read(request._replace(opens_changed_sizes=True), inferred), resolver)
        observer.progress("lowering")
        for graph in model.entry_graphs:
            resolver.resolve_what_can_be(graph)
        if not resolver.variables:
            return model
        from toco_py.transforms.resolve.state import mark_written_variables

        if not mark_written_variables(model, resolver):
            return model


def _types_of_cuts(source: Source, request: Request, resolver: Resolver) -> dict[str, Type]:
    upstream = source.upstream_of_inputs(request)
    if upstream is None:
        return {}
    (probe,) = upstream.signatures
    resolver.resolve_what_can_be(probe.graph)
    return {name: x.type for name, x in zip(probe.outputs, probe.graph.outputs, strict=True)}


def _check_new_sizes(model: Model, resolver: Resolver) -> None:
    from toco_py.transforms.resizing.new_sizes import check_new_sizes

    for graph in model.entry_graphs:
        resolver.resolve(graph)
        check_new_sizes(graph, model.resized)


def _check_memory_plan(model: Model, target: Target) -> None:
    if model.stale_metadata and not target.plans_memory:
        raise ConversionError(
            "the model's memory plan (OfflineMemoryAllocation) cannot be kept, as its tensors get new numbers."
            " Add --target micro to plan it afresh"
        )
