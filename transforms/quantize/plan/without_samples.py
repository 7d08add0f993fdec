"""Plans from the weights and the graph alone."""

from collections.abc import Mapping

import numpy as np

from toco_py import ops
from toco_py.model import Array, Operator
from toco_py.schema.dtypes import FLOAT32
from toco_py.transforms.quantize import tuning
from toco_py.transforms.quantize.calibrate.profiles import Profile
from toco_py.transforms.quantize.calibrate.synthetic import profiles_on_noise
from toco_py.transforms.quantize.inherited import inherited_recipe
from toco_py.transforms.quantize.plan.planner import Candidate, Planner, Recipe
from toco_py.transforms.quantize.techniques.rounding import weight_error


def plan_without_samples(planner: Planner) -> Candidate:
    goal = planner.goal
    if planner.model.quantized_layers is not None:
        return planner.candidate(inherited_recipe(planner.operators, planner.model.quantized_layers))
    recipe = Recipe(equalizes=goal.dtype == FLOAT32, compensates=True)
    candidate = planner.candidate(recipe)
    if goal.mode != "dynamic" or not candidate.plan.storage:
        return candidate
    planner.store.noise_profiles = profiles = profiles_on_noise(planner.model)
    unsafe = _unsafe_layers(candidate, profiles)
    return planner.candidate(recipe._replace(halved=unsafe)) if unsafe else candidate


def _unsafe_layers(candidate: Candidate, profiles: Mapping[Array, Profile]) -> frozenset[Operator]:
    """The fewest whose weights must have 16 bits, for the error that is expected of the others to be safe."""
    layers = [op for op, mode in candidate.plan.storage.items() if isinstance(op.kind, ops.Layer) and mode != "float16"]
    errors = {op: weight_error(op, profiles)(np.ones(1)) for op in layers}
    remaining, unsafe = sum(errors.values()), set()
    if remaining < tuning.UNSAFE_ERROR**2:
        return frozenset()
    for op in sorted(layers, key=lambda op: -errors[op] / op.inputs[1].base.size):
        if remaining > tuning.SAFE_ERROR**2:
            unsafe.add(op)
            remaining -= errors[op]
    return frozenset(unsafe)
