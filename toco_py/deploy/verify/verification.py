"""Runs a .tflite file beside its source, and compares what they compute."""

from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from toco_py.deploy.metadata.inputs import given_normalization
from toco_py.deploy.verify.pair import MOST_SAMPLES_SEARCHED, Pair
from toco_py.deploy.verify.results import Verification
from toco_py.errors import ConversionError
from toco_py.exporters.tflite import write_model
from toco_py.importers.files import PathLike
from toco_py.importers.request import Request
from toco_py.importers.source import Source
from toco_py.importers.sources import open_model
from toco_py.importers.tflite.source import read_tflite
from toco_py.input_files import reads_files, scratch_folder
from toco_py.model import Model
from toco_py.runtimes.differences import default_tolerance
from toco_py.runtimes.samples.reading import SampleSet
from toco_py.transforms.option_checks import require_scaling
from toco_py.transforms.options import Options, PerChannel
from toco_py.transforms.target import Target
from toco_py.transforms.targets import find_target


def scaled_samples(source: Any, mean: PerChannel | None, std: PerChannel | None) -> SampleSet | None:
    require_scaling(mean, std)
    return None if source is None else SampleSet(source, given_normalization(mean, std))


def verify_file(
    source: Source,
    path: Path,
    request: Request,
    samples: SampleSet | None = None,
    runs: int | None = None,
    seed: int = 0,
    tolerance: float | None = None,
    reference: str | None = None,
    target: Target | None = None,
) -> Verification:
    """Without a target, a file that has a memory plan is taken to be for TFLite Micro."""
    model = read_tflite(path)
    pair = Pair(source, path, model, request, target)
    limit = pair.default_tolerance
    if tolerance is not None:
        limit = limit._replace(most=tolerance)
    return pair.verify(reference or pair.default_reference(), samples, runs, seed, limit)


def verify_before_writing(source: Source, converted: Model, request: Request, options: Options) -> list[str]:
    """Lines for the summary. Raises ConversionError if the converted model does not agree with its source."""
    calibration = None if isinstance(options.calibration, Iterator) else options.calibration  # an iterator is used up
    samples = scaled_samples(calibration, options.mean, options.std)
    path = scratch_folder() / "model.tflite"
    with path.open("wb") as file:
        write_model(converted, file)
    runs = None if samples is None else MOST_SAMPLES_SEARCHED
    tolerance = options.max_error and max(options.max_error, default_tolerance(converted).most)
    bound, target = Request(bindings=request.bindings), find_target(options.target)
    result = verify_file(source, path, bound, samples, runs, tolerance=tolerance, target=target)
    worst = max(result.outputs, key=lambda output: output.error)
    if result.doubt:
        raise ConversionError(
            f"no file was written: {result.doubt}.\n"
            "Convert without --verify, and run `toco-py verify` with real inputs as --samples"
        )
    if not result:
        raise ConversionError(
            f"nothing was written, as output {worst.name!r} differs from {result.reference}: {worst.detail}"
            f" (tolerance: {result.tolerance}; inputs: {result.inputs}).\n{result.divergence}\n"
            "To look closer, convert without --verify and run `toco-py verify` with --samples or --tolerance"
        )
    where = "" if result.runtime == "LiteRT" else f"in {result.runtime}, "
    return [f"verified:  {where}against {result.reference} in {result.inputs}; {worst.detail}"]


@reads_files
def tensor_errors(
    source: PathLike, converted: PathLike, request: Request, tags: Collection[str] | None, samples: Any
) -> dict[str, float]:
    """The relative RMS error of each tensor of the file's first signature that the source has too."""
    shapes = {name: sizes for name, sizes in request.inputs.items() if sizes is not None}
    chosen = Request(signatures=request.signatures, bindings=request.bindings, shapes=shapes)
    path = Path(converted)
    return Pair(open_model(source, tags), path, read_tflite(path), chosen).tensor_errors(samples)
