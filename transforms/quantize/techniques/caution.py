"""How far ranges should allow for inputs that are unlike any sample."""

from collections.abc import Mapping

import numpy as np

from toco_py import ops
from toco_py.model import Array, Model
from toco_py.transforms.match import made_by
from toco_py.transforms.quantize import tuning
from toco_py.transforms.quantize.calibrate.profiles import Profile


def caution_for(model: Model, profiles: Mapping[Array, Profile], is_recurrent: bool) -> tuning.Caution:
    """A few samples show all that a narrow model can do. A wide one has channels for much that none of them holds."""
    hidden = [
        profiles[op.output]
        for graph in model.entry_graphs
        for op in graph
        if isinstance(op.kind, ops.Layer) and op.output in profiles and op.output not in graph.outputs
    ]
    channels_per_sample = max((len(each.weights) / each.visits for each in hidden), default=0)
    covered = tuning.WELL_SAMPLED
    is_classifier = all(made_by(x, (ops.Softmax, ops.Logistic)) for graph in model.entry_graphs for x in graph.outputs)
    if is_classifier and not is_recurrent:  # a state remembers what was clipped
        covered = covered._replace(clipping_weight=tuning.CLASSIFIER_CLIPPING_WEIGHT)
    pairs = zip(covered, tuning.POORLY_SAMPLED, strict=True)
    return tuning.Caution(*(float(np.interp(channels_per_sample, tuning.CHANNELS_PER_SAMPLE, pair)) for pair in pairs))
