"""The quantize phase."""

from __future__ import annotations

from toco_py.model import Model
from toco_py.transforms.options import Observer, Options
from toco_py.transforms.target import Target


def quantize(model: Model, options: Options, target: Target, observer: Observer) -> bool:
    """Says whether it changed the model. Its helpers are imported only if there is something to do."""
    if not options.quantize and not options.input_stats:
        return False
    from toco_py.transforms.quantize.quantizer import quantize_model

    return quantize_model(model, options, target, observer)
