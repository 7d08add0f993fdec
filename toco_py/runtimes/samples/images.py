"""Image files, resized to an input."""

from pathlib import Path

import numpy as np

from toco_py.errors import ConversionError
from toco_py.model import Array, dims
from toco_py.runtimes.samples.scaling import channel_axis

_MODES = {1: "L", 3: "RGB", 4: "RGBA"}  # by the number of channels


def read_image(path: Path, x: Array) -> np.ndarray:
    """Pixels as uint8, in the input's layout but without a batch axis. An open height or width is the image's own."""
    sizes = dims.with_wildcards(x.known_shape or ())
    if channel_axis(x) == -3:
        channels, height, width = sizes[1:]
        return _pixels(path, height, width, channels).transpose(2, 0, 1)
    if len(sizes) in (3, 4) and sizes[-1] in _MODES:
        return _pixels(path, *sizes[-3:])
    if len(sizes) == 3:
        _, height, width = sizes
        return _pixels(path, height, width, 1)[..., 0]
    raise ConversionError(
        f"{path} is an image, but the model takes {dims.show(x.known_shape)}."
        " Give the input's shape with --input NAME=1,224,224,3, or the samples as arrays"
    )


def _pixels(path: Path, height: int, width: int, channels: int) -> np.ndarray:
    try:
        from PIL import Image, ImageOps
    except ImportError:
        raise ConversionError("images are read with Pillow. Install it: `pip install pillow`") from None
    with path.open("rb") as file:
        try:
            image: Image.Image = Image.open(file)
            if min(height, width) > 0:  # a large JPEG decodes many times faster at a fraction of its size
                image.draft(None, (2 * max(height, width),) * 2)
            image = ImageOps.exif_transpose(image)
            if image.mode.startswith("I"):  # Pillow would clip 16 bits to 8, not scale them
                image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
            if image.mode == "P":  # a palette may hold transparency
                image = image.convert("RGBA")
            size = (image.width if width < 0 else width, image.height if height < 0 else height)
            image = image.convert(_MODES[channels]).resize(size, Image.Resampling.BILINEAR)
        except (OSError, ValueError, SyntaxError, Image.DecompressionBombError):
            raise ConversionError(f"{path} is damaged, too large or not an image. Remove or replace it") from None
    return np.atleast_3d(np.asarray(image))
