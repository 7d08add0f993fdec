"""Turns a choice of techniques into a plan, and says where that plan's error is expected to come from."""

import math
from collections.abc import Collection, Hashable, Mapping
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from toco_py import ops
from toco_py.errors import ConversionError, listing
from toco_py.model import Array, Model, Operator, costs
from toco_py.ops.constraints import finest_result_scale
from toco_py.runtimes.state import has_state
from toco_py.schema.dtypes import FLOAT32, INT8, INT16, UINT8
from toco_py.transforms.partition import Partition
from toco_py.transforms.quantize import ends, storage, tuning
from toco_py.transforms.quantize.apply.weight_store import WeightStore
from toco_py.transforms.quantize.calibrate.profiles import Profile
from toco_py.transforms.quantize.goal import Goal
from toco_py.transforms.quantize.grids import WEIGHT_NOISE, Grid, covering
from toco_py.transforms.quantize.kernels import CARRIERS, Use, activations, computes_in_float, has_integer_kernel, reals
from toco_py.transforms.quantize.plan.operands import operand_grid
from toco_py.transforms.quantize.plan.plan import Plan
from toco_py.transforms.quantize.plan.sensitivity import sensitive_operators
from toco_py.transforms.quantize.recurrence import recurrent_operators
from toco_py.transforms.quantize.scale_groups import ScaleGroup, ScaleGroups
from toco_py.transforms.quantize.techniques.caution import caution_for
from toco_py.transforms.quantize.techniques.equalize import Equalizer
from toco_py.transforms.quantize.techniques.ranges import Choice, RangeChooser, RangePolicy
from toco_py.transforms.quantize.techniques.rounding import weight_error
from toco_py.transforms.quantize.techniques.saturation import without_saturated
from toco_py.transforms.quantize.techniques.smoothing import smoothings

_LARGE_TABLE = 1 << 20  # elements
_SCALE_MARGIN = 1.01
_MOST_COARSENINGS = 8  # a result that was made coarser may be an operand of another


class Recipe(NamedTuple):
    has_headroom: bool = True  # for inputs that reach further than the samples
    clips: bool = False
    equalizes: bool = False
    strength: float = 1.0  # the power to which the divisors are raised
    corrects_biases: bool = False
    compensates: bool = False
    floated: frozenset[Operator] = frozenset()  # they compute in float, on weights of 8 bits
    exact: frozenset[Operator] = frozenset()  # they also keep their float weights
    halved: frozenset[Operator] = frozenset()  # their weights are float16
    widened: frozenset[Operator] = frozenset()  # they compute on 16-bit activations


class Candidate(NamedTuple):
    recipe: Recipe
    plan: Plan
    noise: list[tuple[ScaleGroup, float]]  # the squared relative output error expected of each grid
    unseen_clipping: float = 0.0  # and of inputs that go further than the samples


def _memory(x: Array) -> Hashable:
    return x if x.factors else (x.base.ctypes.data, x.base.nbytes)


class Planner:
    def __init__(self, model: Model, goal: Goal, profiles: dict[Array, Profile]) -> None:
        self.model, self.goal = model, goal
        self.operators = [op for graph in model.graphs for op in graph]
        self.store = WeightStore(model, profiles)
        self.sensitive = sensitive_operators(model)
        has_8_bits = goal.mode in ("int8", "dynamic", "int4")
        self._recurrent = recurrent_operators(model) if has_8_bits and (profiles or goal.dtype == FLOAT32) else set()
        self.profiles, self._constants = profiles, dict[Use, np.ndarray]()
        if profiles:
            precise = set(self.operators) if goal.dtype == INT16 else self._recurrent
            self.profiles, self._constants = without_saturated(model, profiles, precise)
        is_recurrent = bool(self._recurrent) or any(map(has_state, model.entry_graphs))
        caution = caution_for(model, profiles, is_recurrent)
        self._equalizer = Equalizer(model, self.profiles, goal, self.store.fixed, caution)
        self._ranges = RangeChooser(self.profiles, goal.default_range, caution)
        self._weight_errors: dict[Operator, float] = {}

    def candidate(self, recipe: Recipe) -> Candidate:
        model, goal = self.model, self.goal
        if goal.dtype == FLOAT32:
            candidate = Candidate(recipe, Plan(frozenset(), {}, inputs=goal.input_grids), [])
        else:
            candidate = self._integer_candidate(recipe, self._integer(recipe))
        plan = candidate.plan
        plan = plan._replace(
            storage=self._storage(recipe, plan.integer),
            corrects_biases=recipe.corrects_biases,
            plainly_rounded=frozenset(() if recipe.compensates else self.operators),
            per_tensor=goal.per_tensor,
            widens_by_cast=not goal.target.quantizes_to_more_bits,
        )
        if recipe.equalizes and goal.dtype == FLOAT32:
            plan = plan._replace(smoothing=smoothings(model, plan.storage, self.profiles, self.store.fixed))
        if recipe.compensates and self.profiles:
            plan = plan._replace(plainly_rounded=self._negligible(plan, sum(error for _, error in candidate.noise)))
        return candidate._replace(plan=plan)

    def _integer_candidate(self, recipe: Recipe, integer: frozenset[Operator]) -> Candidate:
        while True:  # an operator stays in float if nothing tells the range of one of its tensors
            wide = frozenset(filter(self.can_widen, integer & (recipe.widened | self._recurrent)))
            divisors = self._equalizer.divisors(integer) if recipe.equalizes else {}
            divisors = {x: each**recipe.strength for x, each in divisors.items()}
            groups = ScaleGroups(self.model, integer, wide, self.goal)
            chosen = self._ranges.choose(groups, divisors, RangePolicy(recipe.clips, recipe.has_headroom))
            unknown = {
                op: x
                for op in self.operators
                if op in integer
                for x in activations(op)
                if (root := groups.root(x)) not in chosen or self._was_never_run(x, groups.by_root[root])
            }
            if not unknown:
                break
            self._refuse_unknown_ranges(unknown, integer)
            integer = integer.difference(unknown)
        plan = Plan(integer, {}, divisors=divisors, constants=self._constants, wide=wide)
        plan = self._with_grids(plan, groups, chosen)
        for _ in range(_MOST_COARSENINGS):
            if not (scales := self._cancelling_results(plan)):
                break
            for x, scale in scales.items():
                choice = chosen[groups.root(x)]
                grid = choice.grid._replace(scale=max(scale, choice.grid.scale))
                chosen[groups.root(x)] = choice._replace(grid=grid)
            plan = self._with_grids(plan, groups, chosen)
        used = [(groups.by_root[root], choice) for root, choice in chosen.items() if groups.by_root[root].is_used]
        noise = [(group, choice.noise) for group, choice in used]
        return Candidate(recipe, plan, noise, sum(choice.unseen_clipping for _, choice in used))

    def _with_grids(self, plan: Plan, groups: ScaleGroups, chosen: Mapping[Hashable, Choice]) -> Plan:
        """Gives the grid of each group to its arrays and operands."""
        dtype, integer = self.goal.dtype, plan.integer
        grids = {x: chosen[root].grid for x in groups.arrays if (root := groups.root(x)) in chosen}
        wanted = {use: chosen[root].grid for use, tied in groups.tied.items() if (root := groups.root(tied)) in chosen}
        inputs = {x: grids[x] for op in integer for graph in op.kind.subgraphs for x in reals(graph.inputs)}
        self._plan_interface(grids, inputs, wanted)
        for x, grid in grids.items():  # a cast leaves bytes unsigned
            if grid.dtype == UINT8 != dtype:
                wanted |= {use: grid.as_dtype(dtype) for use in x.uses if use[0] in integer and use not in wanted}
        return plan._replace(grids=grids, wanted=wanted, inputs=inputs)

    def _cancelling_results(self, plan: Plan) -> dict[Array, float]:
        """Where the operands all but cancel, a result's grid is too fine for its kernel. Gives the scale it needs."""
        scales = {}
        for op in self.operators:
            if op in plan.integer and isinstance(op.kind, ops.Additive | ops.SquaredDifference):
                grid = plan.grids[op.output]
                largest = max(operand_grid(plan, op, position).scale for position in range(len(op.inputs)))
                finest = _SCALE_MARGIN * finest_result_scale(op.kind, largest, grid.dtype)
                if grid.scale < finest:
                    scales[op.output] = finest
        return scales

    def can_widen(self, op: Operator) -> bool:
        """Whether an operator of an 8-bit model may compute on 16-bit activations."""
        goal = self.goal
        if goal.dtype != INT8 or isinstance(op.kind, CARRIERS | ops.Cast | ops.FakeQuant):
            return False
        return has_integer_kernel(op, INT16, goal.is_strict) and goal.target.has_integer_kernel(
            op, INT16, goal.is_strict
        )

    def _was_never_run(self, x: Array, group: ScaleGroup) -> bool:
        """What was seen of the rest of its group says nothing of a result that no sample computed."""
        is_computed = x.producer and getattr(x.producer.kind, "scaling", None) is ops.Scaling.FREE
        if not is_computed or x in self.profiles or group.fixed or self.goal.default_range:
            return False
        return any(each in self.profiles for each in group.members)

    def _negligible(self, plan: Plan, activation_noise: float) -> frozenset[Operator]:
        """The layers with the least error for their size, which are not worth the time that compensation takes."""
        noise = {op: error for op, error in self.weight_noise(plan).items() if isinstance(op.kind, ops.Layer)}
        ranked = sorted(noise, key=lambda op: noise[op] / costs.element_count(op.inputs[1]))
        spare = tuning.NEGLIGIBLE_SHARE * (activation_noise + sum(noise.values()))
        return frozenset(
            op for op, total in zip(ranked, accumulate(map(noise.__getitem__, ranked)), strict=True) if total < spare
        )

    def _integer(self, recipe: Recipe) -> frozenset[Operator]:
        goal = self.goal
        floats = [op for op in self.operators if computes_in_float(op)]
        able = {op for op in floats if has_integer_kernel(op, goal.dtype, goal.is_strict) and self._fits(op)}
        able = {op for op in able if goal.target.has_integer_kernel(op, goal.dtype, goal.is_strict)}
        if goal.is_strict and (unable := [op for op in floats if op not in able]):
            firsts = {op.kind.code_name: op.origin for op in reversed(unable)}
            listed = ", ".join(f"{name} (such as {origin!r})" for name, origin in sorted(firsts.items()))
            raise ConversionError(
                f"these operators have no {goal.mode} kernel: {listed}. Drop --integer-only to leave them in float"
            )
        if goal.may_promote:  # a table in integers has one scale for all its rows, and as many bits as activations
            least = 0 if goal.dtype == INT16 else _LARGE_TABLE
            able = {op for op in able if not storage.is_table_lookup(op) or op.inputs[0].base.size < least}
        if not goal.is_strict:
            able -= self._moving_carried_values()
        floated = recipe.floated | recipe.exact
        if goal.may_promote and goal.target.has_fast_floats:
            floated |= self._recurrent
        if not goal.is_strict and goal.output_dtype == FLOAT32 and self.profiles:
            floated |= {op for graph in self.model.entry_graphs for op in ends.joins(graph)}
        able -= goal.kept | floated
        if goal.may_promote and len(able) < len(floats):
            paying = self._without_islands(able)
            able = paying if paying or floated else able
        return frozenset(able)

    def _moving_carried_values(self) -> set[Operator]:
        """A loop carries floats. Quantizing a whole list of them to read or write one row would repeat at each step."""
        found = set()
        for body in (op.kind.body for op in self.operators if isinstance(op.kind, ops.While)):
            carried = set(reals(body.inputs))
            for op in body:
                if isinstance(op.kind, ops.Mover) and not carried.isdisjoint(op.inputs):
                    found.add(op)
                    carried.update(op.outputs)
        return found

    def _fits(self, op: Operator) -> bool:
        if not isinstance(op.kind, ops.Cast) or op.inputs[0].dtype.itemsize == 1:
            return True
        profile, limits = self.profiles.get(op.output), np.iinfo(self.goal.dtype)
        return profile is not None and limits.min <= profile.low and profile.high <= limits.max

    def _without_islands(self, integer: set[Operator]) -> set[Operator]:
        """Between operators in float, integers pay only where there is a matrix product or a trained range."""
        sets = Partition()
        for op in integer:
            sets.join(op, *activations(op))
        paying: set[Hashable] = {
            sets.root(op) for op in integer if costs.multiply_adds(op) or isinstance(op.kind, ops.FakeQuant)
        }
        paying.update(map(sets.root, self.goal.integer_interface(self.model)))
        return {op for op in integer if sets.root(op) in paying}

    def _refuse_unknown_ranges(self, unknown: Mapping[Operator, Array], integer: Collection[Operator]) -> None:
        goal = self.goal
        has_ranges = self.profiles or any(isinstance(op.kind, ops.FakeQuant) for op in integer)
        if goal.is_strict or not has_ranges or (goal.mode == "uint8" and not self.profiles):
            names = listing(dict.fromkeys(op.origin if x.is_anonymous else x.name for op, x in unknown.items()), 3)
            unseen = "Add samples that reach them (none can in a loop or branch that uses variables)"
            way_out = unseen if self.profiles else "Give samples with --calibration"
            raise ConversionError(
                f"{goal.mode} needs the range of each activation, and none is known for {names}."
                f" {way_out}, or a guess with --default-range MIN,MAX"
            )

    def _plan_interface(self, grids: Mapping[Array, Grid], inputs: dict[Array, Grid], wanted: dict[Use, Grid]) -> None:
        goal = self.goal
        for _, graph, input_names, output_names in self.model.signatures:
            for name, x in zip(input_names, graph.inputs, strict=True):
                if x.dtype == FLOAT32 and goal.input_dtype != FLOAT32:
                    grid = goal.input_grids.get(x) or grids.get(x)
                    if grid is None:
                        raise ConversionError(
                            f"input {name!r} has no range. Give it with --input-stats {name}=MEAN,STD"
                        )
                    inputs[x] = grid.as_dtype(goal.input_dtype)
            for position, (name, x) in enumerate(zip(output_names, graph.outputs, strict=True)):
                if x.dtype == FLOAT32 and goal.output_dtype != FLOAT32:
                    grid = (
                        covering(goal.dtype, x.data.min(initial=0), x.data.max(initial=0))
                        if x.is_constant
                        else wanted.get((graph.sink, position)) or grids.get(x)
                    )
                    if grid is None:
                        raise ConversionError(f"output {name!r} has no range. Give samples with --calibration")
                    wanted[graph.sink, position] = grid.as_dtype(goal.output_dtype)

    def _storage(self, recipe: Recipe, integer: Collection[Operator]) -> dict[Operator, str]:
        goal, modes = self.goal, {}
        if goal.mode is None:
            return {}
        for op in self.operators:
            if op not in integer and op not in goal.kept and op not in recipe.exact and op not in self.sensitive:
                mode = self._storage_mode(op, recipe)
                if storage.shrinkable(op, mode):
                    modes[op] = mode
        # Weights that another operator reads in float would be stored twice.
        floats = {
            _memory(x)
            for op in self.operators
            if op not in integer and op not in modes
            for x in reals(op.inputs)
            if x.is_constant
        }
        return {
            op: mode
            for op, mode in modes.items()
            if floats.isdisjoint(_memory(op.inputs[at]) for at in storage.shrinkable(op, mode))
        }

    def _storage_mode(self, op: Operator, recipe: Recipe) -> str:
        """For the weights of an operator that computes in float."""
        goal = self.goal
        mode = goal.mode if goal.mode and goal.dtype == FLOAT32 else "int8"
        if not storage.shrinkable(op, mode):
            return mode
        if op in recipe.halved:
            return "float16"
        if op in recipe.floated:
            return "dynamic" if mode == "int4" else "int8"
        if not isinstance(op.kind, ops.FullyConnected | ops.Conv2D) or mode == "float16":
            return mode
        size, depth = op.inputs[1].base.size, op.inputs[1].base[0].size
        if op in self._recurrent and size <= tuning.SMALL_CELL_WEIGHTS:
            return "float16"
        if op in self._recurrent and mode == "int8" and size >= tuning.LARGE_CELL_WEIGHTS:
            return "dynamic"
        return "int8" if mode == "dynamic" and depth <= tuning.SHORT_SUM else mode

    def weight_noise(self, plan: Plan) -> dict[Operator, float]:
        """The squared relative output error expected of each operator's rounded weights."""
        noise = {}
        for op in self.operators:
            mode = plan.storage.get(op)
            if mode or (op in plan.integer and isinstance(op.kind, ops.Layer)):
                if op not in self._weight_errors:
                    self._weight_errors[op] = self._weight_error(op)
                is_4_bits = mode == "int4" and any(
                    storage.takes_4_bits(op, x) for x in op.inputs if x.is_constant and x.rank == 2
                )
                noise[op] = self._weight_errors[op]
                if is_4_bits:
                    noise[op] *= tuning.ERROR_OF_4_BITS
                elif mode == "float16":
                    noise[op] *= tuning.ERROR_OF_FLOAT16
        return noise

    def _weight_error(self, op: Operator) -> float:
        if isinstance(op.kind, ops.Layer) and op.inputs[1].is_constant:
            return tuning.COMPENSATED_SHARE * weight_error(op, self.profiles)(np.ones(1))
        profile = self.profiles.get(op.output) if op.outputs else None
        if profile is None:
            return 0.0
        peaks = np.abs(profile.rows).max(1)
        error = float(profile.weights.sum() * np.square(peaks, dtype=float).mean()) * WEIGHT_NOISE
        return error if math.isfinite(error) else 0.0
