"""The quantize phase."""

from toco_py.errors import ConversionError
from toco_py.model import Model
from toco_py.transforms.options import Observer, Options

INTEGER_MODES = ("int8", "int16x8", "uint8")


def quantize(model: Model, options: Options, observer: Observer) -> bool:
    """Says whether it changed the model. Its helpers are imported only if there is something to do."""
    if model.stale_metadata and options.target != "micro":
        raise ConversionError(
            "the model's memory plan (OfflineMemoryAllocation) cannot be kept, as its tensors get new numbers."
            " Add --target micro to plan it afresh"
        )
    if options.quantize:
        raise ConversionError("this version cannot quantize. Convert without --quantize")
    return False
