"""A conversion that knows what the app will feed, and what it wants back."""

from __future__ import annotations

from toco_py import ops
from toco_py.deploy.metadata import inputs, tensors
from toco_py.deploy.metadata.adapters import image_input
from toco_py.deploy.metadata.labels import Labels
from toco_py.deploy.metadata.outputs import Outputs
from toco_py.errors import ConversionError, listing
from toco_py.importers.request import Request
from toco_py.importers.source import DEFAULT_SIGNATURE, Source
from toco_py.importers.tflite.metadata import Fields, first_subgraph, read_metadata, write_metadata
from toco_py.model import Graph, Model, dims
from toco_py.runtimes.samples.reading import scaled_input
from toco_py.runtimes.samples.scaling import BRIGHTEST, Normalization
from toco_py.schema.dtypes import FLOAT32
from toco_py.transforms.control_flow.unrolling import Limits, unroll
from toco_py.transforms.options import Observer, Options
from toco_py.transforms.pipeline import convert_source
from toco_py.transforms.resizing.static_inputs import with_static_inputs
from toco_py.transforms.target import Target

_MOST_STEPS = 1000

_MODEL_NAMES = {"classify": "Classifier", "detect": "Detector", "segment": "Segmenter", "embed": "Embedder"}
_NEEDING_IMAGES = ("detect", "segment")
# The version of the schema that brought each field.
_PARSER_VERSIONS = {"output_tensor_groups": "1.2.0", "custom_metadata": "1.5.0"}


class _App(Target):
    name = "an app's task"
    runs_one_signature = True


def convert_for_app(source: Source, request: Request, options: Options, observer: Observer) -> Model:
    labels = None if options.labels is None else Labels(options.labels)
    notes: list[str] = []
    if options.task:
        request, notes = with_static_inputs(source.read(request, {}), request, _App())

    def adapt(model: Model) -> Options:
        if options.task:
            _keep_one_signature(model)
        given = inputs.given_normalization(options.mean, options.std)
        normalization = inputs.fit_image_input(model, options, inputs.known_normalization(model, given))
        adapted = inputs.with_input_scale(model, options, normalization)
        if options.task:
            _check_interface(model, options.task, normalization)
            _describe(model, adapted, normalization, labels)
            if _is_for_vision(model, normalization):
                _unroll_loops(model.signatures[0].graph)
        if _is_detector(model):
            adapted = _with_float_outputs(adapted)
        if options.calibration is None:
            return adapted
        return adapted._replace(calibration=inputs.samples_for(model, options.calibration, normalization))

    model = convert_source(source, request, options, observer, adapt)
    if options.task and (image := image_input(model)) and image[1].rank == 4:
        _refuse_subgraphs(model)
    model.notes[:0] = notes
    return model


def _keep_one_signature(model: Model) -> None:
    """Keras exports one graph under two keys, and MediaPipe then finds neither."""
    first = model.signatures[0]
    twins = [each for each in model.signatures if each.graph is first.graph]
    chosen = next((each for each in twins if each.key == DEFAULT_SIGNATURE), first)
    model.signatures = [chosen, *(each for each in model.signatures if each.graph is not first.graph)]


def _is_detector(model: Model) -> bool:
    described = tensors.described_tensors(read_metadata(model), "output", len(model.signatures[0].outputs))
    return any(each.get("type") == tensors.VALUE_LABELS for tensor in described for each in tensors.label_files(tensor))


def _with_float_outputs(options: Options) -> Options:
    """Apps truncate a class number, so one that is rounded to 8 bits may get the label before its own."""
    if options.output_type not in (None, "float32"):
        raise ConversionError("apps need a detector's class numbers exactly, as float32. Leave out --output-type")
    return options._replace(output_type="float32")


def _is_for_vision(model: Model, normalization: Normalization | None) -> bool:
    return bool(normalization and image_input(model))


def _check_interface(model: Model, task: str, normalization: Normalization | None) -> None:
    _, graph, names, _ = model.signatures[0]
    if not _is_for_vision(model, normalization):
        lacks_batch = normalization and any(x.shape[2:] == (3,) and x.shape[0] != 1 for x in graph.inputs)
        if task in _NEEDING_IMAGES or lacks_batch:
            shapes = ", ".join(f"{name!r} {dims.show(x.shape)}" for name, x in zip(names, graph.inputs, strict=True))
            raise ConversionError(
                f"this task takes one image, as [1,height,width,3], but the model takes {shapes}."
                " Export it with that shape, or choose such a tensor with --input NAME"
            )
        return
    if len(names) > 1:
        raise ConversionError(
            f"apps feed one image, but the model's inputs are {listing(names)}. Fix the others with --bind NAME=VALUE"
        )
    if graph.inputs[0].shape[0] != 1:
        sizes = ",".join(map(str, graph.inputs[0].shape[1:]))
        raise ConversionError(
            f"apps feed one image at a time, but input {names[0]!r} takes {graph.inputs[0].shape[0]}."
            f" Add --input NAME=1,{sizes}"
        )


def _describe(model: Model, options: Options, normalization: Normalization | None, labels: Labels | None) -> None:
    """What the model's own metadata says besides is kept."""
    assert options.task
    fields, signature = read_metadata(model), model.signatures[0]
    subgraph = first_subgraph(fields)
    subgraph["input_tensor_metadata"] = tensors.described_tensors(fields, "input", len(signature.inputs))
    subgraph["output_tensor_metadata"] = tensors.described_tensors(fields, "output", len(signature.outputs))
    fields["subgraph_metadata"] = [subgraph]
    _describe_inputs(model, subgraph["input_tensor_metadata"], options, normalization)

    outputs = Outputs(model, subgraph, labels)
    match options.task:
        case "classify":
            outputs.classify()
        case "embed":
            outputs.embed()
        case "segment":
            outputs.segment()
        case "detect" if normalization:
            outputs.detect(options, normalization)

    fields.setdefault("name", _MODEL_NAMES[options.task])
    credits = {"name": options.name, "author": options.author, "license": options.license}
    fields.update((field, text) for field, text in credits.items() if text is not None)
    needed = [version for field, version in _PARSER_VERSIONS.items() if subgraph.get(field)]
    fields["min_parser_version"] = max([fields.get("min_parser_version", "1.0.0"), *needed])
    write_metadata(model, fields)
    labelled = [found for each in subgraph["output_tensor_metadata"] if (found := tensors.labels_of(each, model))]
    facts = [options.task, f"{len(labelled[0]):,} labels" if labelled else "no labels"]
    if not _is_for_vision(model, normalization):
        facts.append("no image input")
    model.notes.append(f"metadata:  {'; '.join(facts)}" + (f"; {normalization}" if normalization else ""))


def _describe_inputs(model: Model, described: list[Fields], options: Options, scaling: Normalization | None) -> None:
    signature = model.signatures[0]
    for name, tensor in zip(signature.inputs, described, strict=True):
        tensor.setdefault("name", "image" if _is_for_vision(model, scaling) else name)
        tensor.setdefault("content", tensors.content())
    if scaling is None:
        return
    x = scaled_input(signature)
    position = signature.graph.inputs.index(x)
    scaling.check_against(signature.inputs[position], x)
    tensor = described[position]
    tensors.set_normalization(tensor, scaling)
    if _is_for_vision(model, scaling):
        is_float = x.dtype == FLOAT32 and not options.input_stats
        least, most = scaling.bounds if is_float else (0, BRIGHTEST)
        tensor.setdefault("description", "An RGB image.")
        tensor["content"] = tensors.content("ImageProperties", color_space="RGB")
        tensor["stats"] = {"min": [least], "max": [most]}


def _unroll_loops(graph: Graph) -> None:
    """MediaPipe takes only files with one subgraph."""
    if [op for op in graph if isinstance(op.kind, ops.While) and unroll(graph, op, Limits(steps=_MOST_STEPS))]:
        graph.sort()


def _refuse_subgraphs(model: Model) -> None:
    for op in model.signatures[0].graph:
        if op.kind.subgraphs:
            what = "keeps state" if isinstance(op.kind, ops.CallOnce) else "is a branch, or a loop of unknown length"
            raise ConversionError(
                f"node {op.origin!r} {what}, but MediaPipe runs only files without control flow."
                f" Export the model without it, or with a loop of a fixed length up to {_MOST_STEPS:,}"
            )
    if len(model.graphs) > 1:
        raise ConversionError("MediaPipe runs only files with one subgraph. Choose one with --signature or --output")
