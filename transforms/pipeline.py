"""The order of the phases: resolve, simplify and fuse, quantize, legalize."""

from toco_py.importers.request import Request, Source
from toco_py.model import Graph, Model
from toco_py.transforms.control_flow import state
from toco_py.transforms.legalize.phase import legalize
from toco_py.transforms.optimize import optimize
from toco_py.transforms.options import Observer, Options
from toco_py.transforms.quantize.phase import quantize
from toco_py.transforms.resolve.phase import Resolver


def convert_source(source: Source, request: Request, options: Options, observer: Observer) -> Model:
    """The requested part of a source, ready to be written."""
    target = options.target
    if target != "litert" or options.activation_limit is not None:
        from toco_py.transforms.micro import phase as micro

        micro.check_options(options)
        options = options._replace(target="micro")  # Vela wants the same shapes and forms of operators
    model = resolve(source, request, options, observer)
    observer.after_phase("resolve", model)
    observer.progress("simplifying")
    optimize(model, options, observer.log)
    observer.after_phase("simplify", model)
    observer.progress("legalizing")
    legalize(model, options, observer.log)
    if target == "micro":  # Vela has kernels of its own, and would keep our memory plan in the place of its own
        micro.use_micro_kernels(model, options, observer.log)
    if quantize(model, options, observer):  # it runs the model, so it needs a legal one
        observer.after_phase("quantize", model)
        legalize(model, options, observer.log)
        if target == "micro":
            micro.use_micro_kernels(model, options, observer.log)
    if target == "micro":
        micro.fit(model, options, observer)
    observer.after_phase("legalize", model)
    return model


def resolve(source: Source, request: Request, options: Options, observer: Observer) -> Model:
    """Reads the model and lowers it to builtins."""
    resolver = Resolver(options, observer.log)
    if initializer := source.initializer():
        resolver.initialize(initializer)
    inferred = {}
    if upstream := source.upstream_of_inputs(request):
        (probe,) = upstream.signatures
        resolver.resolve_what_can_be(probe.graph)
        inferred = {name: x.type for name, x in zip(probe.outputs, probe.graph.outputs, strict=True)}
    notes: list[str] = []
    if options.target == "micro":
        from toco_py.transforms.micro.phase import prepare

        request, notes = prepare(source.read(request, inferred), request)
    while True:  # variables are taken for constants until a write to them survives
        observer.progress("reading")
        model = source.read(request, inferred)
        observer.after_phase("import", model)
        if model.resized:
            _check_new_sizes(source.read(request._replace(opens_changed_sizes=True), inferred), resolver)
        observer.progress("lowering")
        graphs: list[Graph] = list(dict.fromkeys(signature.graph for signature in model.signatures))
        for graph in graphs:
            resolver.resolve_what_can_be(graph)
        if not resolver.variables or not state.mark_written_variables(model, resolver):
            break
    resolver.refuse_leftovers(graphs)
    model.notes += notes
    if resolver.variables or resolver.tables:
        state.remove_unread_writes(model)
        state.add_initializer(model, resolver)
    return model


def _check_new_sizes(model: Model, resolver: Resolver) -> None:
    from toco_py.transforms.resizing.phase import check_new_sizes

    graphs = list(dict.fromkeys(signature.graph for signature in model.signatures))
    for graph in graphs:
        resolver.resolve(graph)
        check_new_sizes(graph, model.resized)
