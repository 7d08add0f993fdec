"""The quantize phase."""

from toco_py.errors import ConversionError
from toco_py.model import Model
from toco_py.transforms.options import Observer, Options


def quantize(model: Model, options: Options, observer: Observer) -> bool:
    """Says whether it changed the model. Its helpers are imported only if there is something to do."""
    if options.quantize:
        raise ConversionError("this version cannot quantize. Convert without --quantize")
    return False
