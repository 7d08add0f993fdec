"""The quantize phase."""

from toco_py.errors import ConversionError
from toco_py.model import Model
from toco_py.transforms.options import Observer, Options

_OPTIONS = (
    "quantize", "calibration", "input_type", "output_type", "integer_only", "keep_float", "max_error",
    "input_stats", "default_range",
)  # fmt: skip


def quantize(model: Model, options: Options, observer: Observer) -> bool:
    """Says whether it changed the model. Its helpers are imported only if there is something to do."""
    if model.stale_metadata and options.target != "micro":
        raise ConversionError(
            "the model's memory plan (OfflineMemoryAllocation) cannot be kept, as its tensors get new numbers."
            " Add --target micro to plan it afresh"
        )
    if all(getattr(options, name) is Options._field_defaults[name] for name in _OPTIONS):
        return False
    from toco_py.transforms.quantize.search import quantize_model

    return quantize_model(model, options, observer)
