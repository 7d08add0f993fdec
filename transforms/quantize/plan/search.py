"""Searches for the recipe that errs least on the samples, and for the least extra precision that meets a limit."""

import gc
import math
from operator import attrgetter
from typing import Any, NamedTuple

from toco_py import ops
from toco_py.errors import ConversionError
from toco_py.model import costs
from toco_py.runtimes.runner import Runtime
from toco_py.schema.dtypes import FLOAT32, INT8, INT16
from toco_py.transforms.options import Observer
from toco_py.transforms.quantize import ends, tuning
from toco_py.transforms.quantize.apply.rewrite import rewritten
from toco_py.transforms.quantize.calibrate.calibration import Calibration, work
from toco_py.transforms.quantize.calibrate.measuring import Measurement
from toco_py.transforms.quantize.calibrate.screening import HopelessError
from toco_py.transforms.quantize.goal import RUINOUS_ERROR
from toco_py.transforms.quantize.plan import promotion
from toco_py.transforms.quantize.plan.bias_tuning import with_tuned_biases
from toco_py.transforms.quantize.plan.planner import Candidate, Planner, Recipe

_MOST_STEPS_RETRIED = 8
_LEAST_EFFECT = 1e-3  # of the error: techniques that change it by less do no harm


class Trial(NamedTuple):
    candidate: Candidate
    measurement: Measurement
    unseen: float = 0.0  # the squared error expected of new inputs, that the samples cannot show
    failure: ConversionError | None = None  # of the runtime: rounding may push a computed index out of range

    @property
    def error(self) -> float:
        return self.measurement.error

    @property
    def expected_error(self) -> float:
        """On new inputs. The samples lie within the ranges, so they cannot show the worth of headroom."""
        return math.sqrt(self.error**2 + self.unseen)

    @property
    def bound(self) -> float:
        """An upper estimate of the error on new inputs."""
        return math.sqrt(self.measurement.bound**2 + self.unseen)


class Bar(NamedTuple):
    """The expected error that a trial must get below, to replace the best so far."""

    best: Trial
    expected_error: float


class Search:
    def __init__(self, planner: Planner, calibration: Calibration, observer: Observer) -> None:
        self.planner, self.calibration, self.observer = planner, calibration, observer
        self.plain_error = math.inf

    def run(self) -> Trial:
        goal = self.planner.goal
        best = plain = self._try(Recipe(has_headroom=False), "plain ranges")
        self.plain_error = plain.error
        if goal.mode != "float16":
            best = self._improve(plain)
        if plain.expected_error < tuning.CLEAR_GAIN * best.expected_error:
            best = plain
        has_integer_layers = any(map(costs.multiply_adds, best.candidate.plan.integer))
        if has_integer_layers and goal.may_promote and goal.target.has_fast_floats:
            best = self._float_ends(best)
        if best.candidate.plan.integer and self.calibration.tuning_runs and goal.mode != "uint8":
            best = self._tune_biases(best)
        return self._meet_limit(best, goal.error_limit)

    def _improve(self, plain: Trial) -> Trial:
        """The techniques help far more often than so few samples can show. So each stays unless it clearly harms."""
        goal = self.planner.goal
        if goal.mode == "uint8":  # its weights have zero points, and no scales for channels
            return self._try(Recipe(clips=True), "clipped ranges")
        recipe = Recipe(clips=goal.dtype == INT8, equalizes=goal.mode != "int4", corrects_biases=True)
        if goal.dtype == INT16:  # a trial is slow, and the error is the weights', which the techniques seldom raise
            best = self._try(recipe._replace(compensates=True), "all techniques")
            if best.error < min(plain.error, tuning.TOLERABLE_ERROR):
                return best
        best = self._try(recipe, "all techniques")
        falls_back = goal.dtype != FLOAT32 and goal.may_promote and goal.max_error is None
        if falls_back and plain.error > RUINOUS_ERROR:  # until the worst is mended, no technique can show its worth
            best = min(plain, self._fall_back_to_float(best), key=attrgetter("error"))
            if best.error > tuning.TOLERABLE_ERROR:  # a norm can blow up the least bias, on rows that were exactly zero
                best = self._better(best, "uncorrected biases", corrects_biases=False)
        else:
            have_effect = not math.isclose(best.error, plain.error, rel_tol=_LEAST_EFFECT)
            if have_effect and best.error > min(tuning.CLEAR_GAIN * plain.error, tuning.TOLERABLE_ERROR):
                best = self._without_harmful_techniques(best)
            if falls_back:
                best = self._fall_back_to_float(best)
            elif not goal.may_promote and goal.max_error is None:
                best = self._widen(best)
        if not best.candidate.plan.rounds_weights:
            return best
        return self._better(best, "compensated weights", 1 / tuning.CLEAR_GAIN, compensates=True)

    def _without_harmful_techniques(self, best: Trial) -> Trial:
        plan, margin = best.candidate.plan, tuning.CLEAR_GAIN
        if plan.divisors:  # a steady channel that lands between two steps can spoil a good plan
            best = self._better(best, "weaker equalization", margin, strength=tuning.WEAKER_EQUALIZATION)
        if plan.divisors or plan.smoothing:
            best = self._better(best, "no equalization", margin, equalizes=False)
        if best.candidate.recipe.clips:
            best = self._better(best, "unclipped ranges", margin, clips=False)
        if plan.rounds_weights:
            best = self._better(best, "uncorrected biases", margin, corrects_biases=False)
        if plan.integer and best.error > min(self.planner.goal.error_limit, tuning.TOLERABLE_ERROR):
            best = self._better(best, "ranges without headroom", margin, has_headroom=False)
        return best

    def _float_ends(self, best: Trial) -> Trial:
        """Next to float inputs and outputs, an operator in float adds no conversion."""
        planner, goal = self.planner, self.planner.goal
        affordable = tuning.MOST_WORK_AT_ENDS * sum(map(work, planner.operators))
        for find, dtype in (ends.head, goal.input_dtype), (ends.tail, goal.output_dtype):
            end = best.candidate.plan.integer.intersection(
                op for graph in planner.model.entry_graphs for op in find(graph)
            )
            computes = any(not isinstance(op.kind, ops.Mover) for op in end)
            if computes and dtype == FLOAT32 and sum(map(work, end)) < max(affordable, tuning.NEGLIGIBLE_WORK):
                floated = best.candidate.recipe.floated | end
                best = self._better(best, "an end in float", tuning.GAIN_FOR_FLOAT_ENDS, floated=floated)
        return best

    def _widen(self, best: Trial) -> Trial:
        """Where floats are not allowed, gives 16 bits to the tensors that make most of a large error."""
        if best.error <= tuning.ERROR_FOR_16_BITS:
            return best
        steps = promotion.worthwhile_widening(self.planner, best.candidate)
        if not steps:
            return best
        widened = promotion.with_steps(best.candidate.recipe, steps).widened
        return self._better(best, f"{len(widened)} operators in 16 bits", tuning.GAIN_FOR_16_BITS, widened=widened)

    def _tune_biases(self, best: Trial) -> Trial:
        self.observer.progress("quantizing: tuning biases")
        if best.failure:
            return best
        plan = with_tuned_biases(best.candidate.plan, self.planner, self.calibration.tuning_runs)
        trial = self.measure(best.candidate._replace(plan=plan), "tuned biases")
        return trial if trial.error * tuning.CLEAR_GAIN < best.error else best

    def _try(self, recipe: Recipe, what: str, bar: Bar | None = None) -> Trial:
        self.observer.progress(f"quantizing: trying {what}")
        return self.measure(self.planner.candidate(recipe), what, bar=bar)

    def measure(self, candidate: Candidate, what: str, runtime: Runtime | None = None, bar: Bar | None = None) -> Trial:
        """A candidate that is unlikely to clear the bar may be given up early. Its error is then infinite."""
        gc.collect(0)  # the last trial's graphs, which are cycles: nothing else collects during a conversion
        graphs, arrays = rewritten(self.planner.model, candidate.plan, self.planner.store)
        unseen = self._unseen(candidate)
        rival = bar.best.measurement.as_rival(math.sqrt(max(bar.expected_error**2 - unseen, 0))) if bar else None
        trial = Trial(candidate, Measurement(math.inf, math.inf))
        try:
            measurement = self.calibration.measure(graphs, arrays, candidate.plan.divisors, runtime, rival)
            trial = Trial(candidate, measurement, unseen)
            outcome = f"error {trial.error:.4g}"
        except HopelessError:
            outcome = "not better"
        except ConversionError as failure:
            trial, outcome = trial._replace(failure=failure), "fails"
        if self.observer.log:
            self.observer.log(f"Quantize: {what}: {outcome}")
        return trial

    def _unseen(self, candidate: Candidate) -> float:
        unseen = candidate.unseen_clipping
        if share := self.calibration.unseen_share:
            activations = sum(noise for group, noise in candidate.noise if not group.fixed)
            unseen += share * (activations + sum(self.planner.weight_noise(candidate.plan).values()))
        return min(unseen, tuning.MOST_UNSEEN_ERROR**2)

    def _better(self, best: Trial, what: str, margin: float = 1.0, **changes: Any) -> Trial:
        bar = Bar(best, best.expected_error * margin)
        trial = self._try(best.candidate.recipe._replace(**changes), what, bar)
        return trial if trial.expected_error < bar.expected_error else best

    def _fall_back_to_float(self, best: Trial) -> Trial:
        """Gives up more and more speed, for as long as the error stays large."""
        tried = [best.candidate.recipe.floated]
        for above_error, speed_penalty, least_share in tuning.FLOAT_FALLBACKS:
            if best.bound > above_error:
                steps = promotion.worthwhile_steps(self.planner, best.candidate, speed_penalty, least_share)
                recipe = promotion.with_steps(best.candidate.recipe._replace(equalizes=True), steps)
                if recipe.floated not in tried:
                    tried.append(recipe.floated)
                    best = self._better(
                        best, f"{len(recipe.floated)} operators in float", tuning.GAIN_FOR_FLOAT, **recipe._asdict()
                    )
        return best

    def _meet_limit(self, start: Trial, limit: float) -> Trial:
        """Finds the shortest run of the best steps that is enough, and then drops those that it can do without.

        If none is enough, returns the trial that came nearest.
        """
        if start.bound <= limit:
            return start
        if self.planner.goal.may_promote:
            steps = promotion.all_steps(self.planner, start.candidate)[:-1]
        else:
            steps = promotion.widening_steps(self.planner, start.candidate)
        best, enough = start, list[promotion.Step]()

        def meets(chosen: list[promotion.Step]) -> bool:
            nonlocal best, enough
            trial = self._try(promotion.with_steps(start.candidate.recipe, chosen), f"{len(chosen)} promotions")
            if not trial.candidate.plan.rounds_weights:
                return True  # nothing is left of quantization, so fewer steps will have to do
            if trial.bound <= limit:
                best, enough = trial, chosen
            elif trial.bound < best.bound:
                best = trial
            return trial.bound <= limit

        too_few, count = 0, 1
        while too_few < len(steps) and not meets(steps[:count]):
            too_few, count = count, min(2 * count, len(steps))
        while count - too_few > 1:
            middle = (too_few + count) // 2
            too_few, count = (too_few, middle) if meets(steps[:middle]) else (middle, count)
        for step in enough[-2::-1][:_MOST_STEPS_RETRIED]:
            meets([each for each in enough if each is not step])
        return best
