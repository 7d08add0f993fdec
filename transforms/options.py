"""What the user chose about the file to write, and how the user follows the work."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeAlias, get_args

from toco_py.model import Model
from toco_py.transforms.driver import Log, Transformation

if TYPE_CHECKING:
    from toco_py.runtimes.samples.reading import SampleSet

Mode = Literal["float16", "dynamic", "int4", "int8", "int16x8", "uint8"]
InterfaceType = Literal["float32", "int8", "uint8", "int16"]
PerTensor = Literal["none", "dense", "all"]
Task = Literal["classify", "detect", "segment", "embed"]
BoxFormat = Literal["yxyx", "xyxy", "yxyx_pixels", "xyxy_pixels"]
SampleSource: TypeAlias = str | os.PathLike[str] | Iterable[Any] | Callable[[], Iterable[Any]]
PerChannel: TypeAlias = float | Sequence[float]
INTEGER_MODES = ("int8", "int16x8", "uint8")
MODES: tuple[str, ...] = get_args(Mode)


class Options(NamedTuple):
    channels_last: bool = False  # for the images among the inputs and outputs

    # Operators
    narrow_64_bit: bool = False  # compute in 32 bits where TFLite has no 64-bit kernel
    flex_ops: bool = False  # keep ops without builtins as TensorFlow's own, for the Flex delegate
    custom_ops: bool = False  # keep them as custom ops, for kernels that the user supplies

    lowerings: Mapping[str, Callable[..., Any]] = {}  # by the name of a source op
    rules: Sequence[Transformation] = ()
    # Quantization
    quantize: str | None = None  # one of MODES
    calibration: SampleSource | SampleSet | None = None
    input_type: str | None = None  # the dtype of the inputs that were float
    output_type: str | None = None
    integer_only: bool = False
    keep_float: Sequence[str] = ()  # patterns of layer names
    per_tensor: str | None = None  # the layers whose weights get one scale, not one per channel
    max_error: float | None = None
    input_stats: Mapping[str, tuple[float, float]] = {}  # mean and standard deviation: real = (stored - mean) / std
    default_range: tuple[float, float] | None = None  # for activations that have no trained or measured range

    sparse_weights: bool = False  # store pruned weights without their zeros

    # For an app
    task: str | None = None
    labels: str | os.PathLike[str] | Sequence[str] | None = None
    mean: PerChannel | None = None  # the model takes (pixel - mean) / std
    std: PerChannel | None = None
    name: str | None = None
    author: str | None = None
    license: str | None = None
    detector_outputs: Sequence[str] = ()  # boxes, classes, scores, count
    box_format: str | None = None

    # The runtime
    target: str = "litert"  # a key of TARGETS
    runtime_version: str | None = None  # the oldest release that must run the file
    arena_limit: int | None = None  # bytes
    activation_limit: int | None = None  # bytes


class Observer(NamedTuple):
    log: Log | None = None  # told of each rewrite
    progress: Callable[[str], None] = lambda activity: None  # told what is about to take time
    after_phase: Callable[[str, Model], None] = lambda phase, model: None
