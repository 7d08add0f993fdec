"""Runs a .tflite file beside its source, and compares what they compute."""

import importlib.util
import math
import tempfile
from collections.abc import Collection, Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from toco_py import api, ops, runtime
from toco_py.deploy import references
from toco_py.deploy.differences import Difference, Tolerance, default_tolerance
from toco_py.deploy.input_search import InputSearch, Trial
from toco_py.deploy.random_inputs import Call
from toco_py.deploy.references import Reference, Values
from toco_py.deploy.shipped import ShippedFile, read_tflite
from toco_py.deploy.side_effects import has_side_effects
from toco_py.deploy.variation import is_shown
from toco_py.errors import ConversionError, listing, suggestion
from toco_py.exporters.tflite import write_model
from toco_py.importers.request import Request, Sizes, Source
from toco_py.importers.tensorflow.source import TensorFlowSource
from toco_py.importers.tflite.source import TfliteSource
from toco_py.input_files import reads_files
from toco_py.model import Model, Signature, dims
from toco_py.model.array import ANONYMOUS
from toco_py.model.quantized import real_values
from toco_py.transforms.options import Observer, Options
from toco_py.transforms.pipeline import resolve
from toco_py.transforms.quantize.samples import read_samples

_MOST_SAMPLES_SEARCHED = 16  # for the errors of intermediate tensors, and by `convert --verify`


class OutputCheck(NamedTuple):
    signature: str
    name: str
    error: float  # what is held against the tolerance
    largest_difference: float
    passed: bool
    detail: str  # the figures as text, or what else is wrong
    is_shown: bool = True  # false if the source's output should vary, and hardly did on any random inputs


class Verification(NamedTuple):
    """True if every output agrees, on inputs that could have shown a difference."""

    reference: str
    inputs: str
    tolerance: Tolerance
    outputs: list[OutputCheck]
    divergence: str | None  # the first tensor that differs, if an output does
    doubt: str | None = None  # why the agreement shows nothing

    @property
    def passed(self) -> bool:
        return all(output.passed for output in self.outputs) and not self.doubt

    def __bool__(self) -> bool:
        return self.passed

    def __str__(self) -> str:
        has_several = len({output.signature for output in self.outputs}) > 1
        lines = [f"reference: {self.reference}", f"inputs:    {self.inputs}", f"tolerance: {self.tolerance}"]
        for output in self.outputs:
            where = f" of {output.signature!r}" if has_several else ""
            agreement = "ok" if output.is_shown else "not shown"
            lines.append(f"{agreement if output.passed else 'DIFFERS':10} {output.name!r}{where}: {output.detail}")
        lines += filter(None, [self.divergence, self.doubt and f"{self.doubt}. Give real inputs with --samples"])
        return "\n".join([*lines, "PASS" if self else "FAIL"])


@reads_files
def verify(
    source: api.PathLike | Source,
    converted: api.PathLike,
    *,
    samples: Any = None,
    runs: int | None = None,
    seed: int = 0,
    tolerance: float | None = None,
    reference: str | None = None,
    signatures: api.Names = (),
    shapes: Mapping[str, Sizes] = {},
    bind: Mapping[str, Any] = {},
    tags: Collection[str] | None = None,
) -> Verification:
    """Compares the outputs on `samples`, or else on seeded inputs. Raises ConversionError if either cannot run.

    The file's own input and output names say which part of the source it stands for.
    `reference` is "tensorflow" or "numpy"; the default is TensorFlow if it is installed and the source only computes.
    """
    if (runs is not None and runs < 1) or seed < 0 or not (tolerance is None or tolerance >= 0):
        raise ConversionError("runs must be at least 1, and the seed and the tolerance at least 0")
    model = read_tflite(Path(converted))
    request = api.make_request(signatures=signatures, shapes=shapes, bind=bind)
    pair = Pair(api.open_model(source, tags), Path(converted), model, request)
    limit = default_tolerance(model)
    if tolerance is not None:
        limit = limit._replace(most=tolerance)
    return pair.verify(reference or pair.default_reference(), samples, runs, seed, limit)


def verify_before_writing(source: Source, converted: Model, request: Request, options: Options) -> list[str]:
    """Lines for the summary. Raises ConversionError if the converted model does not agree with its source."""
    samples = None if isinstance(options.calibration, Iterator) else options.calibration  # an iterator is used up
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.tflite")
        with path.open("wb") as file:
            write_model(converted, file)
        runs = None if samples is None else _MOST_SAMPLES_SEARCHED
        tolerance = options.max_error and max(options.max_error, default_tolerance(converted).most)
        result = verify(source, path, samples=samples, runs=runs, tolerance=tolerance, bind=request.bindings)
    worst = max(result.outputs, key=lambda output: output.error)
    if result.doubt:
        raise ConversionError(
            f"no file was written: {result.doubt}.\n"
            "Convert without --verify, and run `toco-py verify` with real inputs as --samples"
        )
    if not result:
        raise ConversionError(
            f"nothing was written, as output {worst.name!r} differs from {result.reference}: {worst.detail}"
            f" (tolerance: {result.tolerance}; inputs: {result.inputs}).\n{result.divergence}\n"
            "To look closer, convert without --verify and run `toco-py verify` with --samples or --tolerance"
        )
    return [f"verified:  against {result.reference} in {result.inputs}; {worst.detail}"]


@reads_files
def tensor_errors(
    source: api.PathLike, converted: api.PathLike, request: Request, tags: Collection[str] | None, samples: Any
) -> dict[str, float]:
    """The relative RMS error of each tensor of the file's first signature that the source has too."""
    shapes = {name: sizes for name, sizes in request.inputs.items() if sizes is not None}
    chosen = Request(signatures=request.signatures, bindings=request.bindings, shapes=shapes)
    path = Path(converted)
    return Pair(api.open_model(source, tags), path, read_tflite(path), chosen).tensor_errors(samples)


class Pair:
    """A source, and a file that was made from a part of it."""

    def __init__(self, source: Source, path: Path, model: Model, chosen: Request) -> None:
        self._source, self._path, self._model, self._shapes = source, path, model, chosen.shapes
        self._part = Model(_callable_signatures(model, chosen))
        for op in (op for graph in self._part.graphs for op in graph if isinstance(op.kind, ops.Random)):
            raise ConversionError(
                f"node {op.origin!r} draws random numbers, so no two runs agree. Verify a part without it"
            )
        self._request = _request_for(self._part.signatures, source, chosen)
        read = source.read(self._request, {}).signatures
        self._counterparts = {each.key: _counterpart(each, read) for each in self._part.signatures}

    def default_reference(self) -> str:
        source = self._source
        if not isinstance(source, TensorFlowSource) or not importlib.util.find_spec("tensorflow"):
            return "numpy"
        return "numpy" if has_side_effects(source, self._request) else "tensorflow"

    def verify(self, choice: str, samples: Any, runs: int | None, seed: int, tolerance: Tolerance) -> Verification:
        reference, (calls, expected, variations) = self._expect(choice, samples, runs, seed)
        file = ShippedFile(self._path, self._model)
        differences: dict[tuple[str, str], Difference] = {}
        failed: tuple[int, Signature] | None = None
        for number, ((signature, inputs), wanted) in enumerate(zip(calls, expected, strict=True)):
            for name, got in zip(signature.outputs, file.run(signature, inputs), strict=True):
                difference = differences.setdefault((signature.key, name), Difference(tolerance))
                difference.add(got, wanted[name])
                if failed is None and not difference.passed:
                    failed = number, signature
        outputs = []
        for output, each in differences.items():
            shown = is_shown(variations.get(output, math.inf), each.error, default_tolerance(self._model))
            outputs.append(OutputCheck(*output, each.error, each.largest, each.passed, str(each), shown))
        origin = f"on random inputs (seed {seed})" if samples is None else "on the given samples"
        result = Verification(reference.name, f"{len(calls)} calls {origin}", tolerance, outputs, None)
        if failed is None or all(output.passed for output in outputs):
            dependent = [each for each in outputs if (each.signature, each.name) in variations]
            return result._replace(doubt=_doubt(dependent))
        history = [call for call in calls[: failed[0] + 1] if call[0] is failed[1]]
        history = history if self._has_state else history[-1:]
        return result._replace(divergence=self._first_divergence(choice, history, tolerance, failed[0] + 1))

    def tensor_errors(self, samples: Any) -> dict[str, float]:
        _, (calls, _, _) = self._expect("numpy", samples, None if samples is None else _MOST_SAMPLES_SEARCHED, 0)
        history = [call for call in calls if call[0] is calls[0][0]]
        differences = self._tensor_differences("numpy", history, Tolerance(math.inf, is_overall=True))
        return {name: each.error for name, each in differences.items() if math.isfinite(each.error)}

    @property
    def _has_state(self) -> bool:
        return any(op.kind.is_stateful for graph in self._model.graphs for op in graph)

    def _open(self, choice: str) -> Reference:
        return references.open_reference(self._source, self._request, choice)

    def _run(self, reference: Reference, call: Call, watched: Collection[str] = ()) -> Values:
        """Runs the source on a call of the file's, and names the outputs as the file does."""
        signature, inputs = call
        theirs = self._counterparts[signature.key]
        feeds = {
            name: value.astype(x.dtype if not x.quantization else value.dtype, copy=False)
            for name, x, value in zip(theirs.inputs, theirs.graph.inputs, inputs, strict=True)
        }
        values = reference.run(theirs.key, feeds, watched)
        return values | {ours: values[name] for ours, name in zip(signature.outputs, theirs.outputs, strict=True)}

    def _expect(self, choice: str, samples: Any, runs: int | None, seed: int) -> tuple[Reference, Trial]:
        """The calls to make, and the source's answers."""
        reference = self._open(choice)
        if samples is not None:
            calls = [
                (signature, list(map(real_values, signature.graph.inputs, stored)))
                for signature, stored in islice(read_samples(samples, self._part), runs)
            ]
            return reference, Trial(calls, [self._run(reference, call) for call in calls])
        unused = [reference]

        def answer(calls: list[Call]) -> list[Values]:
            fresh = reference
            if self._has_state:
                fresh = unused.pop() if unused else self._open(choice)
            expected = [self._run(fresh, call) for call in calls]
            if choice == "numpy":  # it takes some operands that TensorFlow and LiteRT both call invalid
                file = ShippedFile(self._path, self._model)
                for call in calls:
                    file.run(*call)
            return expected

        search = InputSearch(self._part, self._lowered(), answer, default_tolerance(self._model), self._shapes, seed)
        return reference, search.run(runs)

    def _lowered(self) -> dict[str, Signature]:
        """The source's signatures in builtins, before a normalization is folded away. Failing that, the file's own."""
        try:
            read = resolve(self._source, self._request, Options(), Observer()).signatures
        except ConversionError:
            return {each.key: each for each in self._part.signatures}
        return {each.key: _counterpart(each, read) for each in self._part.signatures}

    def _tensor_differences(self, choice: str, history: list[Call], tolerance: Tolerance) -> dict[str, Difference]:
        """In the order of computing. A tensor that keeps its name from the source holds the same values."""
        signature = history[0][0]
        graph = signature.graph
        labels = dict(zip(graph.outputs, signature.outputs, strict=True))
        names = [
            labels.get(x, x.name) for x in runtime.computed_arrays(graph) if ANONYMOUS not in labels.get(x, x.name)
        ]
        reference, watched = self._open(choice), set(names)
        runner = references.watching(graph, watched)
        differences: dict[str, Difference] = {}
        for call in history:
            wanted, got = self._run(reference, call, watched), references.run_watching(runner, *call)
            for name in names:
                if (
                    name in wanted
                    and name in got
                    and (got[name].shape == wanted[name].shape or name in labels.values())
                ):
                    differences.setdefault(name, Difference(tolerance)).add(got[name], wanted[name])
        return differences

    def _first_divergence(self, choice: str, history: list[Call], tolerance: Tolerance, call: int) -> str:
        scope = self._source.scope if isinstance(self._source, TensorFlowSource) else None
        if scope and (scope.library.definitions or scope.keeps_controls):  # TensorFlow shows nothing inside these
            choice = "numpy"
        try:
            differences = self._tensor_differences(choice, history, tolerance)
        except ConversionError as error:
            return f"the tensors inside cannot be compared: {str(error).splitlines()[0]}"
        agreeing = None
        for name, difference in differences.items():
            if not difference.passed:
                before = f"; the last that agrees is {agreeing!r}" if agreeing else ""
                return f"the first tensor that diverges is {name!r}, in call {call}: {difference}{before}"
            agreeing = name
        return "no tensor diverges from the source as toco_py reads it, so that reading may be wrong. Please report it"


def _doubt(dependent: list[OutputCheck]) -> str | None:
    """Of each signature's outputs that depend on its inputs, one at least must be shown."""
    shown = {output.signature for output in dependent if output.is_shown}
    names = [output.name for output in dependent if output.signature not in shown]
    if not names:
        return None
    return f"nothing was shown, as no random inputs make the source's {listing(names)} vary enough"


def _callable_signatures(model: Model, chosen: Request) -> list[Signature]:
    """One for each graph. A subgraph without a signature can be called only if it is the first."""
    keys = [each.key for each in model.signatures if each.key]
    for key in chosen.signatures:
        if key not in keys:
            raise ConversionError(f"the converted file has no signature {key!r}. {suggestion(key, keys)}")
    wanted = [each for each in model.signatures if each.key in (chosen.signatures or keys)] or model.signatures[:1]
    inputs = [name for each in wanted for name in each.inputs]
    for name in chosen.shapes:
        if name not in inputs:
            raise ConversionError(f"the converted file has no input {name!r}. {suggestion(name, inputs)}")
    return list({each.graph: each for each in reversed(wanted)}.values())[::-1]


def _request_for(signatures: list[Signature], source: Source, chosen: Request) -> Request:
    """The part of the source that a file's signatures stand for."""
    keys = [each.key for each in signatures if each.key]
    if len(signatures) > 1:
        return chosen._replace(signatures=keys)
    _, graph, inputs, outputs = signatures[0]
    if isinstance(source, TfliteSource):
        whole = source.read(Request(), {}).signatures
        is_nameless = not keys and all(x.is_anonymous for x in (*graph.inputs, *graph.outputs))
        if is_nameless or any((each.inputs, each.outputs) == (inputs, outputs) for each in whole):
            return Request(signatures=[key for key in keys if key in (each.key for each in whole)])
    shapes = [None if x.known_shape is None else dims.with_wildcards(x.shape) for x in graph.inputs]
    known = [key for key in keys if key in getattr(source, "signature_keys", keys)]
    return Request({**dict(zip(inputs, shapes, strict=True)), **chosen.shapes}, outputs, known, chosen.bindings)


def _counterpart(signature: Signature, read: list[Signature]) -> Signature:
    """The source's signature, with its inputs and outputs in the order of the file's."""
    theirs = next((each for each in read if each.key == signature.key), read[0])
    if len(theirs.inputs) != len(signature.inputs) or len(theirs.outputs) != len(signature.outputs):
        missing = [name for name in theirs.inputs if name not in signature.inputs]
        way_out = f"Add --bind {missing[0]}=VALUE" if missing else "Name the source that it was made from"
        raise ConversionError(f"the converted file does not have the inputs and outputs of the source. {way_out}")
    if {*theirs.inputs} == {*signature.inputs}:
        arrays = dict(zip(theirs.inputs, theirs.graph.inputs, strict=True))
        theirs.graph.inputs = [arrays[name] for name in signature.inputs]
        theirs = theirs._replace(inputs=signature.inputs)
    if {*theirs.outputs} == {*signature.outputs}:
        arrays = dict(zip(theirs.outputs, theirs.graph.outputs, strict=True))
        theirs.graph.outputs = [arrays[name] for name in signature.outputs]
        theirs = theirs._replace(outputs=signature.outputs)
    return theirs
