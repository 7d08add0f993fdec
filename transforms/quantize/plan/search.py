"""Quantizes a model: calibrates, keeps each technique that measures better on held-out samples, and reports."""

import math
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from operator import attrgetter
from tempfile import TemporaryFile
from typing import Any, NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits  # type: ignore[import-untyped]

from toco_py.errors import ConversionError
from toco_py.model import Graph, Model, costs
from toco_py.model.model import with_subgraphs
from toco_py.schema.dtypes import FLOAT32, INT16
from toco_py.transforms import driver
from toco_py.transforms.legalize import integer_quirks
from toco_py.transforms.options import Observer, Options
from toco_py.transforms.quantize import report, tuning
from toco_py.transforms.quantize.apply.rewrite import rewritten
from toco_py.transforms.quantize.calibrate.measuring import outputs_on, relative_error
from toco_py.transforms.quantize.calibrate.profiles import THREADS, Calibrator
from toco_py.transforms.quantize.goal import goal_of
from toco_py.transforms.quantize.plan import promotion
from toco_py.transforms.quantize.plan.planner import Candidate, Planner, Recipe
from toco_py.transforms.quantize.prepare import prepare
from toco_py.transforms.quantize.samples import Samples
from toco_py.transforms.quantize.techniques.rounding import float_values
from toco_py.transforms.target import Target

_HELD_OUT_EVERY = 5
_LEAST_TO_HOLD_OUT = 10  # samples
_CHECKS = 8, 256  # the least and the most samples that a plan is measured on
_PROBES = 3, 32  # and that gradients are taken of
_CHECK_WORK, _PROBE_WORK = 2e10, 4e9  # multiply-adds; between those limits, these decide
_MOST_STEPS_RETRIED = 8
_RUINED = 0.3  # an error


class Trial(NamedTuple):
    candidate: Candidate
    graphs: dict[Graph, Graph]
    error: float


_limiting_blas = threading.Lock()


@contextmanager
def _fewer_blas_threads() -> Iterator[None]:
    """With a thread for every core, BLAS is many times slower as soon as anything else runs.

    Only one conversion at a time sets the limit: a second would restore the first's, and so leave it for good.
    """
    if not _limiting_blas.acquire(blocking=False):
        yield
        return
    try:
        with threadpool_limits(THREADS, "blas"):
            yield
    finally:
        _limiting_blas.release()


def quantize_model(model: Model, options: Options, target: Target, observer: Observer) -> bool:
    with _fewer_blas_threads(), np.errstate(all="ignore"):
        return _quantize(model, options, target, observer)


def _quantize(model: Model, options: Options, target: Target, observer: Observer) -> bool:
    goal = goal_of(model, options, target)
    if goal.mode is None and not goal.input_grids:
        return False
    observer.progress("quantizing")
    if goal.mode:
        prepare(model, goal, observer.log)
        goal = goal_of(model, options, target)
    planner = Planner(model, goal)
    if options.calibration is None:
        candidate = planner.candidate(Recipe(equalizes=goal.dtype == FLOAT32, compensates=True))
        graphs = rewritten(model, candidate.plan, planner.store)
        lines = []
    else:
        with TemporaryFile() as file:
            search = _Search(planner, Samples(model, options.calibration, file, observer.progress), observer)
            candidate, graphs, error = search.run()
            model.quantization_error = error
            lines = report.errors(planner, candidate, error, search.plain_error, search.measured_on)
    model.notes += [*report.coverage(planner, candidate.plan), *lines]
    model.signatures = [each._replace(graph=graphs[each.graph]) for each in model.signatures]
    if goal.mode in ("int8", "int16x8"):
        for graph in model.graphs:
            driver.run(graph, integer_quirks.RULES, observer.log)
    model.tensor_names = {graphs[graph]: names for graph, names in model.tensor_names.items() if graph in graphs}
    return True


def _spread(positions: list[int], most: int) -> list[int]:
    return positions[:: -(-len(positions) // most) or 1]


class _Search:
    def __init__(self, planner: Planner, samples: Samples, observer: Observer) -> None:
        self.planner, self.samples, self.observer = planner, samples, observer
        self.plain_error, self.measured_on = math.inf, ""
        self._seen = 0
        self._failure: ConversionError | None = None
        self._calibrator = Calibrator(len(samples), self._count_sample, planner.goal.runtime)
        self._held_out: dict[Graph, list[int]] = {}
        # Runs of samples, each from a fresh state, with the float model's outputs.
        self._checks: list[tuple[Graph, list[int], list[list[np.ndarray]]]] = []

    def _count_sample(self) -> None:
        self._seen += 1
        self.observer.progress(f"calibrating: sample {self._seen} of {len(self.samples)}")

    def run(self) -> Trial:
        goal = self.planner.goal
        self._calibrate()
        plain = self._try(Recipe(has_headroom=False), "plain ranges")
        self.plain_error = plain.error
        best = self._improve(plain)
        if best.candidate.plan.integer and best.candidate.recipe.has_headroom:
            best = self._reconsider_headroom(best, plain)
        if plain.error < tuning.GAIN_FOR_BYTES * best.error and not best.candidate.recipe.has_headroom:
            best = plain
        if goal.max_error is not None:
            return self._meet_budget(best, goal.max_error)
        if best.error == math.inf and self._failure:
            raise ConversionError(
                f"the model fails on the samples once it is quantized ({str(self._failure).rpartition('. ')[0]})."
                " Leave the layers before that operator out with --keep-float"
            )
        return self._with_held_out(best) if self._held_out and best.candidate.plan.integer else best

    def _improve(self, best: Trial) -> Trial:
        goal = self.planner.goal
        is_integer, has_channel_scales = goal.dtype != FLOAT32, goal.mode not in ("float16", "uint8")
        promotes = is_integer and has_channel_scales and goal.may_promote and goal.max_error is None
        if goal.dtype == INT16:  # a trial is slow, and the error is the weights', which the techniques seldom raise
            trial = self._try(Recipe(equalizes=True, corrects_biases=True, compensates=True), "all techniques")
            if trial.error < min(tuning.GAIN_FOR_HEADROOM * best.error, tuning.TOLERABLE_ERROR):
                return trial
        if promotes and best.error > _RUINED:  # until the worst is mended, no technique can show its worth alone
            together = Recipe(clips=True, equalizes=True, corrects_biases=True)
            best = min(best, self._promote_worthwhile(self._try(together, "all techniques")), key=attrgetter("error"))
            if best.error > tuning.TOLERABLE_ERROR:  # a norm can blow up the least bias, on rows that were exactly zero
                best = self._better(best, "uncorrected biases", corrects_biases=False)
            return self._better(best, "compensated weights", compensates=True)
        if is_integer:  # headroom insures against inputs unlike any sample, so held-out samples cannot show its worth
            best = self._better(best, "ranges with headroom", tuning.MOST_COST_OF_HEADROOM, has_headroom=True)
        if has_channel_scales:
            best = self._better(best, "corrected biases", tuning.GAIN_FOR_BYTES, corrects_biases=True)
        if goal.dtype.itemsize == 1:
            best = self._better(best, "clipped ranges", clips=True)
        if has_channel_scales and goal.mode != "int4":
            best = self._equalize(best)
        if promotes:
            best = self._promote_worthwhile(best)
        return self._better(best, "compensated weights", compensates=True) if has_channel_scales else best

    def _equalize(self, best: Trial) -> Trial:
        """A steady channel that lands between two steps can spoil a good plan. A slightly weaker one moves it."""
        expected = self.planner.expected_error
        for strength in tuning.EQUALIZATION_STRENGTHS:
            recipe = best.candidate.recipe._replace(equalizes=True, strength=strength, corrects_biases=True)
            trial = self._try(recipe, "equalized channels")
            if trial.error < tuning.GAIN_FOR_BYTES * best.error:
                return trial
            if not trial.candidate.plan.divisors or expected(trial.candidate) > tuning.GAIN_FOR_FLOAT * expected(
                best.candidate
            ):
                break
        return best

    def _with_held_out(self, best: Trial) -> Trial:
        """The held-out samples have served as a test, and now widen the ranges. The weights stay as they are."""
        planner, plan = self.planner, best.candidate.plan
        for graph, positions in self._held_out.items():
            self._calibrator.observe(graph, map(self.samples.__getitem__, positions))
        planner.learn(self._calibrator.profiles())
        floated = frozenset(planner.operators) - plan.integer  # the divisors suit only these integer operators
        candidate = planner.candidate(best.candidate.recipe._replace(floated=floated), plan.divisors)
        candidate = candidate._replace(plan=candidate.plan._replace(plainly_rounded=plan.plainly_rounded))
        return Trial(candidate, rewritten(planner.model, candidate.plan, planner.store), best.error)

    def _reconsider_headroom(self, best: Trial, plain: Trial) -> Trial:
        """Headroom is paid for out of what the techniques gain. Where they gain little, it must show its own worth."""
        expected, before = map(self.planner.expected_error, (best.candidate, plain.candidate))
        if best.error > (self.planner.goal.max_error or math.inf):
            return self._better(best, "ranges without headroom", has_headroom=False)
        if best.error > tuning.GAIN_FOR_HEADROOM * plain.error or expected > tuning.GAIN_FOR_HEADROOM * before:
            return self._better(best, "ranges without headroom", 1 / tuning.GAIN_FOR_HEADROOM, has_headroom=False)
        return best

    def _calibrate(self) -> None:
        goal = self.planner.goal
        for x in (x for op in self.planner.operators for x in op.inputs if x.is_constant and x.dtype == FLOAT32):
            if all(x.base.strides):  # each plan reads them again
                x.base, x.factors = float_values(x), ()
        for graph, positions in self.samples.positions.items():
            work = 1 + sum(promotion.work(op) for each in with_subgraphs([graph]) for op in each)
            # 16-bit kernels are slow.
            checks = int(np.clip(_CHECK_WORK / work, *_CHECKS)) // (2 if goal.dtype == INT16 else 1)
            held_out = positions[_HELD_OUT_EVERY // 2 :: _HELD_OUT_EVERY] * (len(positions) >= _LEAST_TO_HOLD_OUT)
            held_out = _spread(held_out, checks)
            fitted = sorted(set(positions).difference(held_out))
            probe_every = -(-len(fitted) // int(np.clip(_PROBE_WORK / work, *_PROBES)))
            self._calibrator.observe(graph, map(self.samples.__getitem__, fitted), probe_every)
            if goal.is_strict and not self._calibrator.has_run_all(graph):  # a rare branch may need every sample
                self._calibrator.observe(graph, map(self.samples.__getitem__, held_out))
                held_out = []
            if held_out:
                self._held_out[graph] = held_out
            runs = [held_out or _spread(fitted, checks)]
            runs += [_spread(positions, 2 * checks)] * (goal.max_error is not None and bool(held_out))
            self._checks += [(graph, run, outputs_on(graph, self.samples, run, goal.runtime)) for run in runs]
        self.planner.learn(self._calibrator.profiles())
        count = sum(map(len, self._held_out.values()))
        self.measured_on = f"{count} held-out samples of {len(self.samples)}" if count else "the calibration samples"

    def _try(self, recipe: Recipe, what: str) -> Trial:
        self.observer.progress(f"quantizing: trying {what}")
        candidate = self.planner.candidate(recipe)
        graphs = rewritten(self.planner.model, candidate.plan, self.planner.store)
        try:
            error = max(
                relative_error([each[index] for each in got], [each[index] for each in expected])
                for graph, positions, expected in self._checks
                for got in [outputs_on(graphs[graph], self.samples, positions, self.planner.goal.runtime)]
                for index in range(len(graph.outputs))
            )
        except ConversionError as failure:  # rounding may push a computed index out of range
            error, self._failure = math.inf, failure
        if self.observer.log:
            self.observer.log(f"Quantize: {what}: error {error:.4g}")
        return Trial(candidate, graphs, error)

    def _better(self, best: Trial, what: str, margin: float = 1.0, **changes: Any) -> Trial:
        trial = self._try(best.candidate.recipe._replace(**changes), what)
        return trial if trial.error < best.error * margin else best

    def _promote_worthwhile(self, best: Trial) -> Trial:
        """Gives up more and more speed, for as long as the error stays large."""
        tried = [best.candidate.recipe.floated]
        for tolerable, speed_penalty, least_share in tuning.FLOAT_FALLBACKS:
            if best.error > tolerable:
                steps = promotion.worthwhile_steps(self.planner, best.candidate, speed_penalty, least_share)
                recipe = promotion.with_steps(best.candidate.recipe._replace(equalizes=True), steps)
                if recipe.floated not in tried:
                    tried.append(recipe.floated)
                    best = self._better(
                        best, f"{len(recipe.floated)} operators in float", tuning.GAIN_FOR_FLOAT, **recipe._asdict()
                    )
        return best

    def _meet_budget(self, best: Trial, budget: float) -> Trial:
        """Finds the shortest run of the best steps that is enough, and then drops those that it can do without."""
        if best.error <= budget:
            return best
        recipe, least = best.candidate.recipe, best.error
        steps = promotion.all_steps(self.planner, best.candidate)[:-1] if self.planner.goal.may_promote else []
        enough: list[promotion.Step] = []

        def meets(chosen: list[promotion.Step]) -> bool:
            nonlocal best, least, enough
            trial = self._try(promotion.with_steps(recipe, chosen), f"{len(chosen)} promotions")
            plan = trial.candidate.plan
            if not plan.storage and not any(map(costs.multiply_adds, plan.integer)):
                return True  # nothing is left of quantization, so fewer steps will have to do
            least = min(least, trial.error)
            if trial.error <= budget:
                best, enough = trial, chosen
            return trial.error <= budget

        too_few, count = 0, 1
        while too_few < len(steps) and not meets(steps[:count]):
            too_few, count = count, min(2 * count, len(steps))
        while count - too_few > 1:
            middle = (too_few + count) // 2
            too_few, count = (too_few, middle) if meets(steps[:middle]) else (middle, count)
        if not enough:
            way_out = "drop --integer-only" if self.planner.goal.is_strict else "choose a mode with more bits"
            raise ConversionError(
                f"the error cannot be brought within {budget:g}: the least that a quantized model reached is"
                f" {least:.3g}. Raise --max-error, or {way_out}"
            )
        for step in enough[-2::-1][:_MOST_STEPS_RETRIED]:
            meets([each for each in enough if each is not step])
        return best
