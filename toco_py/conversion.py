"""One conversion, from a path to a file, once its arguments are checked."""

from __future__ import annotations

import io
import os
from collections import Counter
from collections.abc import Collection
from contextlib import nullcontext
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from toco_py import ops
from toco_py.exporters.atomic import replacing
from toco_py.exporters.streaming import InMemory
from toco_py.exporters.tflite import write_model
from toco_py.importers.files import PathLike, check_output, overwrites_input
from toco_py.importers.request import Request
from toco_py.importers.source import Source
from toco_py.importers.sources import open_model
from toco_py.input_files import finish_reading, was_read, watch
from toco_py.model import Model
from toco_py.model.interface import SignatureInfo, describe_signatures
from toco_py.transforms.options import Observer, Options
from toco_py.transforms.pipeline import convert_source
from toco_py.transforms.targets import find_target


class Conversion(NamedTuple):
    """What `convert` made."""

    contents: bytes  # the .tflite file; empty if it was written to a path
    size: int
    signatures: dict[str, SignatureInfo]
    operators: Counter[str]
    custom_operators: list[str]
    notes: list[str]  # what the user should know of the result, in lines of text
    quantization_error: float | None = None  # an upper estimate from the samples; None if there were none
    least_runtime_version: str | None = None  # of TensorFlow Lite, such as "2.17.0"; None for a microcontroller

    def __repr__(self) -> str:
        return f"<Conversion of {self.operators.total()} operators, {self.size} bytes>"


def run_conversion(
    model: PathLike | Source,
    output: PathLike | None,
    request: Request,
    tags: Collection[str] | None,
    options: Options,
    observer: Observer,
    verifies: bool,
    output_format: str,
) -> Conversion:
    if isinstance(options.calibration, str | os.PathLike):
        watch(Path(options.calibration))

    def write(file: BinaryIO) -> Conversion:  # a function, so that the graphs are freed before collecting resumes
        observer.progress("opening")
        source = open_model(model, tags)
        converted = _converted(source, request, options, observer)
        if verifies:
            from toco_py.deploy.verify.verification import verify_before_writing

            observer.progress("verifying")
            converted.notes += verify_before_writing(source, converted, request, options)
        if output is not None and was_read(Path(output)):  # such as external data, which may have any name
            raise overwrites_input(output)
        observer.progress("writing")
        if output_format == "dot":
            from toco_py.exporters.dot import to_dot

            size = file.write(to_dot(converted).encode())
        else:
            size = write_model(converted, file)
        finish_reading()
        result = _describe(converted, file.getvalue() if isinstance(file, io.BytesIO) else b"", size)
        if find_target(options.target).has_releases:
            result = result._replace(least_runtime_version=converted.least_runtime_version)
        if observer.after_phase is Observer().after_phase:  # or the observer may have kept the model
            for graph in converted.graphs:
                graph.dismantle()
        return result

    with _destination(output, model, options.calibration, options.labels) as file:
        return write(file)


def _converted(source: Source, request: Request, options: Options, observer: Observer) -> Model:
    may_keep_scaling = source.holds_builtins and (options.quantize or options.input_stats)
    if not (options.task or options.mean is not None or may_keep_scaling):
        return convert_source(source, request, options, observer)
    from toco_py.deploy.metadata.conversion import convert_for_app

    return convert_for_app(source, request, options, observer)


def _destination(output: PathLike | None, *inputs: object) -> Any:
    if output is None:
        return nullcontext(InMemory())
    for each in inputs:
        if isinstance(each, str | os.PathLike):
            check_output(output, each)
    return replacing(output)


def _describe(model: Model, contents: bytes, size: int) -> Conversion:
    kinds = [op.kind for graph in model.graphs for op in graph if isinstance(op.kind, ops.Builtin)]
    return Conversion(
        contents,
        size,
        describe_signatures(model),
        Counter(kind.code_name for kind in kinds),
        sorted({kind.name for kind in kinds if isinstance(kind, ops.Custom)}),
        model.notes,
        model.quantization_error,
    )
