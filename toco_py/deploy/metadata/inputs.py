"""Makes an image input and its metadata agree on what the app feeds."""

from __future__ import annotations

import math

from toco_py.deploy.metadata import adapters, tensors
from toco_py.deploy.metadata.adapters import Adapters, PixelSamples
from toco_py.errors import ConversionError
from toco_py.importers.tflite.metadata import read_metadata, write_metadata
from toco_py.model import Array, Model, dims
from toco_py.runtimes.samples.reading import SampleSet
from toco_py.runtimes.samples.scaling import (
    BRIGHTEST,
    COMMON_SCALINGS,
    RAW,
    Normalization,
    channel_axis,
    takes_reals,
)
from toco_py.schema.dtypes import FLOAT32, UINT8, dtype_name
from toco_py.transforms.options import INTEGER_MODES, Options, PerChannel

_ZERO_PIXEL = {"uint8": 0, "int8": -128}  # as each type of input stores it
_MOST_STEPS_OFF = 1.5  # published files round a mean of 127.5 either way, and take 128 for a std of 127.5


def given_normalization(mean: PerChannel | None, std: PerChannel | None) -> Normalization | None:
    return None if mean is None or std is None else Normalization.of(mean, std)


def known_normalization(model: Model, given: Normalization | None) -> Normalization | None:
    """From raw values to what the model takes: as given, or as its metadata says of its image input."""
    if pixels := Adapters.of(model).pixels:
        if given not in (None, RAW, pixels.normalization):
            raise ConversionError(
                f"input {pixels.name!r} takes raw pixels, and the model scales them by {pixels.normalization}."
                " Leave out --mean and --std"
            )
        return RAW
    if given is None and (image := adapters.image_input(model)):
        return tensors.described_normalization(model, model.signatures[0].inputs.index(image[0]))
    return given


def samples_for(model: Model, source: object, given: Normalization | None) -> SampleSet:
    normalization = known_normalization(model, given)
    pixels = Adapters.of(model).pixels
    return PixelSamples(source, pixels) if pixels else SampleSet(source, normalization)


def fit_image_input(model: Model, options: Options, normalization: Normalization | None) -> Normalization | None:
    """Returns what is left for the app to apply. The rest, which its libraries cannot, goes into the graph."""
    if not (image := adapters.image_input(model)):
        return normalization
    name, x = image
    if options.task:
        normalization = _check_for_task(name, x, normalization)
    if normalization is None:
        return None
    normalization.check_against(name, x)
    is_grey = bool(options.task) and (x.rank == 3 or x.shape[-1] == 1)
    grid = adapters.byte_grid(normalization)
    if x.dtype == FLOAT32 and _input_type(options) in _ZERO_PIXEL:
        needs_adapter = is_grey or grid is None
    elif options.task:
        needs_adapter = is_grey or (grid is None if x.quantization else not normalization.is_uniform)
    else:
        needs_adapter = False
    if needs_adapter:
        adapters.take_raw_pixels(model, name, x, normalization, is_grey)
        _describe_as_raw(model, name)
        grey = "turns them grey and " if is_grey else ""
        model.notes.append(f"input:     {name!r} takes raw RGB pixels; the file {grey}applies {normalization}")
        return RAW
    if options.task and x.quantization and grid and not _takes_pixels(x, normalization):
        adapters.take_bytes_on_grid(model.signatures[0].graph, x, grid)
    return normalization


def with_input_scale(model: Model, options: Options, normalization: Normalization | None) -> Options:
    """An input that is to become 8-bit gets the scale with which it takes the pixels as they are."""
    image, input_type = adapters.image_input(model), _input_type(options)
    if not image or not normalization or input_type not in _ZERO_PIXEL or image[1].dtype != FLOAT32:
        if input_type != "float32" and options.quantize not in INTEGER_MODES and not options.input_stats:
            raise ConversionError(
                f"--mean and --std give an 8-bit scale only to a float image. For --input-type {input_type},"
                " add --input-stats NAME=MEAN,STD"
            )
        return options
    name = image[0]
    mean, std = normalization.mean[0] + _ZERO_PIXEL[input_type], normalization.std[0]
    stated = options.input_stats.get(name) or options.input_stats.get(f"{name}:0")
    if stated is None:
        return options._replace(input_stats={**options.input_stats, name: (mean, std)})
    if abs(stated[0] - mean) > _MOST_STEPS_OFF or not math.isclose(stated[1], std, rel_tol=_MOST_STEPS_OFF / BRIGHTEST):
        raise ConversionError(f"input {name!r} has {normalization}, which --input-stats contradicts. Leave that out")
    return options


def _input_type(options: Options) -> str:
    return options.input_type or ("uint8" if options.quantize == "uint8" else "float32")


def _check_for_task(name: str, x: Array, normalization: Normalization | None) -> Normalization | None:
    if channel_axis(x) == -3:
        raise ConversionError(
            f"input {name!r} is {dims.show(x.shape)}, but apps feed images with the channels last. Add --channels-last"
        )
    if not x.quantization and x.dtype not in (FLOAT32, UINT8):
        raise ConversionError(
            f"input {name!r} is {dtype_name(x.dtype)}, but apps feed float32 or uint8. Export the model with either"
        )
    if not takes_reals(x):
        if normalization not in (None, RAW):
            raise ConversionError(f"input {name!r} takes raw pixels, as uint8. Leave out --mean and --std")
        return RAW
    if normalization is None and x.rank == 4:
        raise ConversionError(f"an app must know how input {name!r} wants its pixels scaled. Add {COMMON_SCALINGS}")
    return normalization


def _takes_pixels(x: Array, normalization: Normalization) -> bool:
    """Whether a quantized input's stored values are the pixels."""
    assert x.quantization
    scale, zero_point = x.quantization.scale.item(), x.quantization.zero_point.item()
    black, white = (real / scale + zero_point for real in normalization.bounds)
    return x.dtype == UINT8 and max(abs(black), abs(white - BRIGHTEST)) <= _MOST_STEPS_OFF


def _describe_as_raw(model: Model, name: str) -> None:
    if fields := read_metadata(model):
        inputs = model.signatures[0].inputs
        tensor = tensors.described_tensors(fields, "input", len(inputs))[inputs.index(name)]
        tensors.set_normalization(tensor, RAW)
        tensor["stats"] = {"min": [0], "max": [BRIGHTEST]}
        write_metadata(model, fields)
