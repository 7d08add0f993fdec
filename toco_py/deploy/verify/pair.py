"""A source, and a file that was made from a part of it."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from toco_py import ops
from toco_py.deploy.metadata.adapters import Adapters
from toco_py.deploy.metadata.inputs import samples_for
from toco_py.deploy.verify import references
from toco_py.deploy.verify.channels import MovedChannels
from toco_py.deploy.verify.input_search import InputSearch, Trial
from toco_py.deploy.verify.random_inputs import Call
from toco_py.deploy.verify.ranking import judged_before_ranking
from toco_py.deploy.verify.results import OutputCheck, Verification
from toco_py.deploy.verify.variation import is_shown
from toco_py.errors import ConversionError, listing, suggestion
from toco_py.importers.request import Request
from toco_py.importers.source import Reference, Source, Values
from toco_py.input_files import scratch_file
from toco_py.model import Model, Signature, dims
from toco_py.model.array import ANONYMOUS
from toco_py.model.quantized import real_values
from toco_py.ops.fused_lstm import keeps_state
from toco_py.runtimes.differences import Difference, Tolerance, default_tolerance
from toco_py.runtimes.runner import computed_arrays, run_watching, watching
from toco_py.runtimes.samples.spool import Spool, SpooledList
from toco_py.runtimes.shipped import ShippedFile
from toco_py.runtimes.state import has_state
from toco_py.schema.dtypes import BFLOAT16, FLOAT16
from toco_py.transforms.target import Target
from toco_py.transforms.targets import find_target

MOST_SAMPLES_SEARCHED = 16  # for the errors of intermediate tensors, and by `convert --verify`
_HALF_TOLERANCES = {FLOAT16: 0.01, BFLOAT16: 0.05}


class Pair:
    def __init__(self, source: Source, path: Path, model: Model, chosen: Request, target: Target | None = None) -> None:
        target = target or find_target("micro" if _is_for_micro(model) else "litert")
        self._runtime, self._runtime_name = target.runtime(model), target.runtime_name()
        self._runtime_error = target.runtime_error()
        self._source, self._path, self._model, self._shapes = source, path, model, chosen.shapes
        self._part = Model(_callable_signatures(model, chosen))
        for op in (op for graph in self._part.graphs for op in graph if isinstance(op.kind, ops.Random)):
            raise ConversionError(
                f"node {op.origin!r} draws random numbers, so no two runs agree. Verify a part without it"
            )
        self._channels, self._adapters = MovedChannels(source, model), Adapters.added(source, model)
        request = self._adapters.request_of_source(_request_for(self._part.signatures, source, chosen))
        self._request = self._channels.request_of_source(request)
        as_requested = source.read(self._request, {})
        read, self._is_resized = as_requested.signatures, bool(as_requested.resized)
        self._has_lost_state = _keeps_lstm_state(as_requested) and not _keeps_lstm_state(model)
        self._counterparts = {each.key: _counterpart(each, read) for each in self._part.signatures}

    def default_reference(self) -> str:
        """A framework takes only the sizes that the source declares."""
        return "numpy" if self._is_resized else references.default_choice(self._source, self._request)

    @cached_property
    def default_tolerance(self) -> Tolerance:
        """A source that computes in 16 bits is less exact than its file in float32."""
        own = default_tolerance(self._model)
        if self._runtime_error:
            own = max(own, Tolerance(self._runtime_error, is_overall=True))
        half = self._lowered_source.source_precision if self._lowered_source else None
        return own if half is None else max(own, Tolerance(_HALF_TOLERANCES[half], is_overall=True))

    @cached_property
    def _lowered_source(self) -> Model | None:
        try:
            return self._channels.like_file(references.lowered(self._source, self._request))
        except ConversionError:
            return None

    def verify(self, choice: str, samples: Any, runs: int | None, seed: int, tolerance: Tolerance) -> Verification:
        reference, (calls, expected, answers, variations) = self._expect(choice, samples, runs, seed)
        differences: dict[tuple[str, str], Difference] = {}
        failed: tuple[int, Signature] | None = None
        for number, ((signature, _), wanted, results) in enumerate(
            zip(calls, expected, answers or self._answers(calls), strict=True)
        ):
            for name, got in zip(signature.outputs, results, strict=True):
                difference = differences.setdefault((signature.key, name), Difference(tolerance))
                difference.add(got, wanted[name])
                if failed is None and not difference.passed:
                    failed = number, signature
        outputs = []
        for output, each in differences.items():
            shown = is_shown(variations.get(output, math.inf), each.error, self.default_tolerance)
            outputs.append(OutputCheck(*output, each.error, each.largest, each.passed, str(each), shown))
        if failed and tolerance.is_overall and not self._has_state:
            for ours, theirs in zip(self._part.signatures, self._lowered().values(), strict=True):
                if theirs is not ours:
                    outputs = judged_before_ranking(outputs, ours, theirs.graph, calls, self._runtime, tolerance)
        origin = f"on random inputs (seed {seed})" if samples is None else "on the given samples"
        result = Verification(reference.name, f"{len(calls)} calls {origin}", tolerance, outputs, None)
        result = result._replace(runtime=self._runtime_name)
        if failed is None or all(output.passed for output in outputs):
            dependent = [each for each in outputs if (each.signature, each.name) in variations]
            return result._replace(doubt=_doubt(dependent))
        history = [call for call in calls[: failed[0] + 1] if call[0] is failed[1]]
        history = history if self._has_state or tolerance.is_overall else history[-1:]
        return result._replace(divergence=self._first_divergence(choice, history, tolerance, failed[0] + 1))

    def tensor_errors(self, samples: Any) -> dict[str, float]:
        _, trial = self._expect("numpy", samples, None if samples is None else MOST_SAMPLES_SEARCHED, 0)
        history = [call for call in trial.calls if call[0] is trial.calls[0][0]]
        differences = self._tensor_differences("numpy", history, Tolerance(math.inf, is_overall=True))
        return {name: each.error for name, each in differences.items() if math.isfinite(each.error)}

    @cached_property
    def _has_state(self) -> bool:
        return any(map(has_state, self._model.entry_graphs))

    def _open(self, choice: str) -> Reference:
        return references.open_reference(self._source, self._request, choice)

    def _answers(self, calls: list[Call]) -> Iterator[list[np.ndarray]]:
        """The file's outputs, from a fresh state."""
        file = ShippedFile(self._path, self._model, self._runtime)
        return (file.run(*call) for call in calls)

    def _run(self, reference: Reference, call: Call, watched: Collection[str] = ()) -> Values:
        """Runs the source on a call of the file's, and names the outputs as the file does."""
        signature = call[0]
        inputs = self._channels.inputs_of_source(signature, self._adapters.inputs_of_source(*call))
        theirs = self._counterparts[signature.key]
        feeds = {
            name: value.astype(x.dtype if not x.quantization else value.dtype, copy=False)
            for name, x, value in zip(theirs.inputs, theirs.graph.inputs, inputs, strict=True)
        }
        if self._has_lost_state:  # the file clears its LSTM on every call, so the source starts afresh too
            reference = self._source.reference(self._request)
        values = reference.run(theirs.key, feeds, watched)
        outputs = {ours: values[name] for ours, name in zip(signature.outputs, theirs.outputs, strict=True)}
        return values | self._adapters.outputs_of_file(self._channels.outputs_of_file(signature, outputs))

    def _expect(self, choice: str, samples: Any, runs: int | None, seed: int) -> tuple[Reference, Trial]:
        """The calls to make, and the source's answers."""
        reference = self._open(choice)
        if samples is not None:
            samples = samples_for(self._model, samples.source, samples.normalization)
            spool = Spool(scratch_file())
            calls: list[Call] = [
                (signature, SpooledList(spool, map(real_values, signature.graph.inputs, stored)))
                for signature, stored in islice(samples.read(self._part), runs)
            ]
            return reference, Trial(calls, SpooledList(spool, (self._run(reference, call) for call in calls)))
        unused = [reference]

        def answer(calls: list[Call]) -> Trial:
            fresh = reference
            if self._has_state:
                fresh = unused.pop() if unused else self._open(choice)
            expected = [self._run(fresh, call) for call in calls]
            # NumPy takes some operands that TensorFlow and LiteRT both call invalid.
            return Trial(calls, expected, list(self._answers(calls)) if choice == "numpy" else None)

        search = InputSearch(self._part, self._lowered(), answer, self.default_tolerance, self._shapes, seed)
        return reference, search.run(runs)

    def _lowered(self) -> dict[str, Signature]:
        """The source's signatures in builtins, before a normalization is folded away. Failing that, the file's own."""
        if self._lowered_source is None or self._adapters.pixels:
            return {each.key: each for each in self._part.signatures}
        read = self._lowered_source.signatures
        return {each.key: _counterpart(each, read) for each in self._part.signatures}

    def _tensor_differences(self, choice: str, history: list[Call], tolerance: Tolerance) -> dict[str, Difference]:
        """In the order of computing. A tensor that keeps its name from the source holds the same values."""
        signature = history[0][0]
        graph = signature.graph
        labels = dict(zip(graph.outputs, signature.outputs, strict=True))
        names = [labels.get(x, x.name) for x in computed_arrays(graph) if ANONYMOUS not in labels.get(x, x.name)]
        reference, watched = self._open(choice), set(names)
        runner = watching(graph, watched, self._runtime)
        differences: dict[str, Difference] = {}
        for call in history:
            wanted, got = self._run(reference, call, watched), run_watching(runner, *call)
            for name in names:
                if (
                    name in wanted
                    and name in got
                    and (got[name].shape == wanted[name].shape or name in labels.values())
                ):
                    difference = Difference(tolerance, has_parts=name in signature.outputs)
                    differences.setdefault(name, difference).add(got[name], wanted[name])
        return differences

    def _first_divergence(self, choice: str, history: list[Call], tolerance: Tolerance, call: int) -> str:
        if self._source.hides_tensors:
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


def _is_for_micro(model: Model) -> bool:
    """Whether it has a memory plan, or sets the state of a fused LSTM."""
    return bool(model.stale_metadata) or any(
        y.is_variable for graph in model.graphs for op in graph for y in op.outputs
    )


def _keeps_lstm_state(model: Model) -> bool:
    return any(keeps_state(op) for graph in model.graphs for op in graph)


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
    if source.holds_builtins:
        whole = source.read(Request(), {}).signatures
        is_nameless = not keys and all(x.is_anonymous for x in (*graph.inputs, *graph.outputs))
        if is_nameless or any((each.inputs, each.outputs) == (inputs, outputs) for each in whole):
            return Request(signatures=[key for key in keys if key in (each.key for each in whole)])
    shapes = [None if x.known_shape is None else dims.with_wildcards(x.shape) for x in graph.inputs]
    known = [key for key in keys if key in source.signature_keys]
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
