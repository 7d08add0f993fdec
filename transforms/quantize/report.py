"""Says what was quantized and how well: in the summary's lines, or in a refusal."""

import math
from collections import Counter, defaultdict

from toco_py.errors import ConversionError, listing, printable
from toco_py.model import Array, Model, Operator, costs
from toco_py.schema.dtypes import FLOAT32, INT8
from toco_py.transforms.quantize.kernels import computes_in_float
from toco_py.transforms.quantize.plan.plan import Plan
from toco_py.transforms.quantize.plan.planner import Candidate, Planner
from toco_py.transforms.quantize.plan.search import Trial
from toco_py.transforms.quantize.storage import shrinkable

_MOST_LISTED = 5
_LEAST_SHARE_LISTED = 0.01
_INDENT = " " * 11


def coverage(planner: Planner, plan: Plan) -> list[str]:
    goal = planner.goal
    if goal.mode is None:
        return []
    operators = [op for op in planner.operators if computes_in_float(op)]
    if not operators:
        return ["quantized: nothing, as no operator computes in float"]
    if goal.dtype == FLOAT32:
        spared = [op.origin for op in operators if op in planner.sensitive and shrinkable(op, goal.mode)]
        lines = [f"in float:  {listing(dict.fromkeys(spared), 3)}, whose small results matter"] if spared else []
        halved = [op.origin for op, mode in plan.storage.items() if mode == "float16" != goal.mode]
        if halved:
            lines.append(f"in float16: {listing(dict.fromkeys(halved), 3)}, whose errors would grow too large")
        if not plan.storage:
            return [
                f"quantized: nothing, as no {'other ' if spared else ''}weights are large enough to gain from it",
                *lines,
            ]
        return [f"quantized: {goal.mode}, the weights of {len(plan.storage)} of {len(operators)} operators", *lines]
    floats = [op for op in operators if op not in plan.integer]
    wide = [op for op in operators if op in plan.wide]
    lines = [f"in int16:  {_kinds(wide)}"] if wide else []
    if not floats:
        return [f"quantized: {goal.mode}, all operators", *lines]
    line = f"quantized: {goal.mode}, {len(operators) - len(floats)} of {len(operators)} operators"
    if total := sum(map(costs.multiply_adds, operators)):
        line += f", with {1 - sum(map(costs.multiply_adds, floats)) / total:.0%} of the multiply-adds"
    return [line, f"in float:  {_kinds(floats)}", *lines]


def _kinds(operators: list[Operator]) -> str:
    kinds = Counter(op.kind.code for op in operators)
    listed = ", ".join(f"{count} {code}" for code, count in kinds.most_common(_MOST_LISTED))
    return f"{listed}, ..." if len(kinds) > _MOST_LISTED else listed


def errors(planner: Planner, trial: Trial, plain_error: float, sample_count: int) -> list[str]:
    measurement = trial.measurement
    measured = f"{trial.error:.3g} on {sample_count} samples"
    if trial.error < plain_error < math.inf:
        measured += f"; {plain_error:.3g} with plain min/max ranges"
    lines = [f"error:     {trial.bound:.3g} (relative RMS, an upper estimate for new inputs; {measured})"]
    if measurement.array and (measurement.part or measurement.array not in _outputs(planner.model)):
        lines.append(f"{_INDENT}in {_place(planner.model, trial)}")
    shares = _shares(planner, trial.candidate)
    worst = [(name, share) for name, share in shares[:_MOST_LISTED] if share > _LEAST_SHARE_LISTED]
    if worst:
        lines.append(f"{_INDENT}the largest shares of it, by estimate:")
        lines += [f"{_INDENT}{share:4.0%} {printable(name)}" for name, share in worst]
    if agreement := measurement.agreement:
        lines.append(f"top class: the float model's in {agreement.same:,} of {agreement.total:,} cases")
    return lines


def _inputs(model: Model) -> dict[Array, str]:
    return {x: name for each in model.signatures for name, x in zip(each.inputs, each.graph.inputs, strict=True)}


def _outputs(model: Model) -> dict[Array, str]:
    return {x: name for each in model.signatures for name, x in zip(each.outputs, each.graph.outputs, strict=True)}


def _place(model: Model, trial: Trial) -> str:
    """Where the error is highest."""
    x, part, outputs = trial.measurement.array, trial.measurement.part, _outputs(model)
    if x is None:
        return "the outputs"
    whole = f"output {outputs[x]!r}" if x in outputs else f"{_origin(x)!r}, before its results are ranked"
    return f"{part} of {whole}" if part else whole


def _origin(x: Array) -> str:
    return x.producer.origin if x.producer else x.name


def _shares(planner: Planner, candidate: Candidate) -> list[tuple[str, float]]:
    """Each layer's or input's share of the squared error, the largest first."""
    inputs = _inputs(planner.model)
    noise: dict[str, float] = defaultdict(float)
    for op, error in planner.weight_noise(candidate.plan).items():
        noise[op.origin] += error
    for group, error in candidate.noise:
        names = [inputs[x] for x in group.members if x in inputs]
        noise[names[0] if names else _origin(group.members[0])] += error
    total = sum(noise.values()) or 1
    return sorted(((name, error / total) for name, error in noise.items()), key=lambda pair: -pair[1])


def refuse_excessive_error(planner: Planner, trial: Trial) -> None:
    goal = planner.goal
    if trial.failure:
        raise ConversionError(
            f"the model fails on the samples once it is quantized ({str(trial.failure).rpartition('. ')[0]})."
            " Leave the layers before that operator out with --keep-float"
        )
    if trial.bound <= goal.error_limit:
        return
    place = _place(planner.model, trial)
    if goal.max_error is None:
        problem = f"{goal.mode} would ruin the model: its error is {trial.bound:.3g} in {place}"
        override = f"accept an error above {goal.error_limit:g} with --max-error"
    else:
        problem = f"the error cannot be brought within {goal.max_error:g}: "
        problem += f"the least that was reached is {trial.bound:.3g}, in {place}"
        override = "raise --max-error"
    raise ConversionError(f"{problem}. {_cause_and_remedy(planner, trial)}, or {override}")


def _cause_and_remedy(planner: Planner, trial: Trial) -> str:
    goal, measurement = planner.goal, trial.measurement
    more_bits = ", use --quantize int16x8" if goal.dtype == INT8 else ""
    culprit = next((name for name, _ in _shares(planner, trial.candidate)), "")
    outputs = _outputs(planner.model)
    worst_group = max(trial.candidate.noise, key=lambda pair: pair[1], default=None)
    is_output_coarse = worst_group is not None and measurement.array in worst_group[0].members
    if measurement.part and measurement.array in outputs and goal.output_dtype != FLOAT32 and is_output_coarse:
        return (
            "One scale cannot hold parts that differ so much in size."
            f" Make them separate outputs{more_bits}, use --output-type float32"
        )
    if culprit in _inputs(planner.model).values():
        in_float = "drop --integer-only and " if goal.is_strict else ""
        return (
            f"Most of it comes from rounding input {culprit!r}, whose values differ too much in size for one scale."
            f" Normalize them before the model{more_bits}, {in_float}use --input-type float32"
        )
    cause = f"Most of it comes from {culprit!r}. " if culprit else ""
    if goal.is_strict:
        return f"{cause}Drop --integer-only{more_bits}"
    return f"{cause}Leave that layer out with --keep-float{more_bits}"
