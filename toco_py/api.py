"""The public functions. Each checks its arguments, and imports only what it needs."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from toco_py.conversion import Conversion, run_conversion
from toco_py.errors import ConversionError
from toco_py.importers.files import PathLike
from toco_py.importers.request import Names, Sizes, make_request
from toco_py.importers.source import Source
from toco_py.importers.sources import open_model
from toco_py.keywords import public
from toco_py.transforms.driver import Transformation
from toco_py.transforms.option_checks import (
    COUNT,
    NUMBER,
    PATH,
    SAMPLES,
    SWITCH,
    at_least,
    checked_options,
    optional,
    require,
)
from toco_py.transforms.options import (
    BoxFormat,
    InterfaceType,
    Mode,
    Observer,
    PerChannel,
    PerTensor,
    SampleSource,
    Task,
)
from toco_py.transforms.targets import find_target

if TYPE_CHECKING:
    from toco_py.deploy.firmware.c_sources import Export
    from toco_py.deploy.inspect.report import Report
    from toco_py.deploy.verify.results import Verification


@public
def convert(
    model: PathLike | Source,
    output: PathLike | None = None,
    *,
    inputs: Names | Mapping[str, Sizes | None] = (),
    outputs: Names = (),
    signatures: Names = (),
    shapes: Mapping[str, Sizes] = {},
    bind: Mapping[str, Any] = {},
    tags: Collection[str] | None = None,
    channels_last: bool = False,
    narrow_64_bit: bool = False,
    sparse_weights: bool = False,
    flex_ops: bool = False,
    custom_ops: bool = False,
    lowerings: Mapping[str, Callable[..., Any]] = {},
    rules: Sequence[Transformation] = (),
    quantize: Mode | None = None,
    calibration: SampleSource | None = None,
    input_type: InterfaceType | None = None,
    output_type: InterfaceType | None = None,
    integer_only: bool = False,
    keep_float: str | Sequence[str] = (),
    per_tensor: PerTensor | None = None,
    max_error: float | None = None,
    input_stats: Mapping[str, tuple[float, float]] = {},
    default_range: tuple[float, float] | None = None,
    task: Task | None = None,
    labels: PathLike | Sequence[str] | None = None,
    mean: PerChannel | None = None,
    std: PerChannel | None = None,
    name: str | None = None,
    author: str | None = None,
    license: str | None = None,
    detector_outputs: Sequence[str] = (),
    box_format: BoxFormat | None = None,
    target: str = "litert",
    runtime_version: str | None = None,
    arena_limit: int | None = None,
    activation_limit: int | None = None,
    verify: bool = False,
    output_format: Literal["tflite", "dot"] = "tflite",
    observer: Observer = Observer(),  # noqa: B008
) -> Conversion:
    """Converts a model, into the file `output` or else into memory. Raises ConversionError if it cannot.

    Most keywords are the flags of `toco-py convert`. `lowerings` and `rules` extend this conversion only.
    With `verify`, the result is run beside the source and must agree with it.
    `output_format` "dot" gives a Graphviz drawing of the result instead.
    """
    options = checked_options(locals())
    find_target(options.target).check_options(options)
    request = make_request(inputs, outputs, signatures, shapes, bind)
    require("--verify", verify, SWITCH)
    require("the output", output, optional(PATH))
    if not isinstance(observer, Observer):
        raise ConversionError(f"observer must be an Observer, and cannot be {observer!r:.80}")
    if output_format not in ("tflite", "dot"):
        raise ConversionError(f"{output_format!r} is not an output format. Choose tflite or dot")
    return run_conversion(model, output, request, tags, options, observer, verify, output_format)


@public
def verify(
    source: PathLike | Source,
    converted: PathLike,
    *,
    samples: SampleSource | None = None,
    mean: PerChannel | None = None,
    std: PerChannel | None = None,
    runs: int | None = None,
    seed: int = 0,
    tolerance: float | None = None,
    reference: str | None = None,
    target: str | None = None,
    signatures: Names = (),
    shapes: Mapping[str, Sizes] = {},
    bind: Mapping[str, Any] = {},
    tags: Collection[str] | None = None,
) -> Verification:
    """Compares the outputs on `samples`, or else on seeded inputs. Raises ConversionError if either cannot run.

    The file's own input and output names say which part of the source it stands for.
    `reference` is "numpy" or the source's framework, which is the default if it is installed and only computes.
    `target` chooses what runs the file, such as "gpu".
    """
    from toco_py.deploy.verify.verification import scaled_samples, verify_file

    require("the converted file", converted, PATH)
    require("--seed", seed, at_least(0, COUNT))
    require("--samples", samples, optional(SAMPLES))
    require("--runs", runs, optional(at_least(1, COUNT)))
    require("--tolerance", tolerance, optional(at_least(0, NUMBER)))
    request = make_request(signatures=signatures, shapes=shapes, bind=bind)
    scaled = scaled_samples(samples, mean, std)
    chosen = None if target is None else find_target(str(target))
    opened = open_model(source, tags)
    return verify_file(opened, Path(converted), request, scaled, runs, seed, tolerance, reference, chosen)


@public
def inspect(
    model: PathLike | Source,
    *,
    inputs: Names | Mapping[str, Sizes | None] = (),
    outputs: Names = (),
    signatures: Names = (),
    bind: Mapping[str, Any] = {},
    tags: Collection[str] | None = None,
    partitions: bool = False,
    latency: bool = False,
) -> Report:
    """What `toco-py inspect --json` prints. A model that would not convert is described, with the reasons."""
    from toco_py.deploy.inspect.inspection import examine

    require("--partitions", partitions, SWITCH)
    require("--latency", latency, SWITCH)
    return examine(model, make_request(inputs, outputs, signatures, bind=bind), tags, partitions, latency).report


@public
def export_c(
    model: PathLike, folder: PathLike, name: str | None = None, *, test_vector: bool | SampleSource = False
) -> Export:
    """Writes a file for TFLite Micro as C sources whose names start with `name`. By default, the file gives that.

    `test_vector` adds a self-test for the board: with the first of these samples, or if True with random inputs.
    """
    from toco_py.deploy.firmware.c_sources import write_sources

    require("the model", model, PATH)
    require("the folder", folder, PATH)
    if not isinstance(test_vector, bool):
        require("--test-vector", test_vector, SAMPLES)
    return write_sources(Path(model), Path(folder), name, test_vector)
