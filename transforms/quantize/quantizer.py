"""Quantizes a model: prepares it, searches for a plan if there are samples, applies the plan, and reports."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from threadpoolctl import threadpool_limits  # type: ignore[import-untyped]

from toco_py.input_files import scratch_file
from toco_py.model import Graph, Model
from toco_py.runtimes.samples.spool import Spool
from toco_py.schema.dtypes import INT8
from toco_py.transforms import driver
from toco_py.transforms.legalize import integer_quirks
from toco_py.transforms.options import Observer, Options
from toco_py.transforms.quantize import report
from toco_py.transforms.quantize.apply.rewrite import rewritten
from toco_py.transforms.quantize.calibrate.calibration import Calibration
from toco_py.transforms.quantize.calibrate.profiler import THREADS
from toco_py.transforms.quantize.calibrate.samples import Samples
from toco_py.transforms.quantize.float_weights import materialize_weights
from toco_py.transforms.quantize.goal import Goal, goal_of
from toco_py.transforms.quantize.plan.planner import Planner
from toco_py.transforms.quantize.plan.search import Search
from toco_py.transforms.quantize.plan.without_samples import plan_without_samples
from toco_py.transforms.quantize.prepare import prepare
from toco_py.transforms.quantize.techniques.logits import center_logits
from toco_py.transforms.target import Target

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
    if options.calibration is None:
        graphs = _without_samples(model, goal)
    else:
        graphs = _with_samples(model, goal, options, observer)
    model.signatures = [each._replace(graph=graphs[each.graph]) for each in model.signatures]
    if goal.mode in ("int8", "int16x8"):
        for graph in model.graphs:
            driver.run(graph, integer_quirks.RULES, observer.log)
    model.tensor_names = {graphs[graph]: names for graph, names in model.tensor_names.items() if graph in graphs}
    return True


def _without_samples(model: Model, goal: Goal) -> dict[Graph, Graph]:
    planner = Planner(model, goal, {})
    plan = plan_without_samples(planner).plan
    model.notes += report.coverage(planner, plan)
    return rewritten(model, plan, planner.store).graphs


def _with_samples(model: Model, goal: Goal, options: Options, observer: Observer) -> dict[Graph, Graph]:
    materialize_weights(model)
    samples = Samples(model, options.calibration, Spool(scratch_file()), observer.progress)
    calibration = Calibration(samples, goal, observer.progress)
    if goal.dtype == INT8:
        center_logits(model, calibration.profiles, goal.kept)
    planner = Planner(model, goal, calibration.profiles)
    search = Search(planner, calibration, observer)
    best = search.run()
    if runtime := goal.target.measuring_runtime(options):
        observer.progress(f"measuring in {goal.target.name}")
        best = search.measure(best.candidate, f"in {goal.target.name}", runtime)
    report.refuse_excessive_error(planner, best)
    model.quantization_error = best.bound
    model.notes += report.coverage(planner, best.candidate.plan)
    model.notes += report.errors(planner, best, search.plain_error, calibration.sample_count)
    return rewritten(model, best.candidate.plan, planner.store).graphs
