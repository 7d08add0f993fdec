"""The Python interface to the one pipeline."""

import inspect
import io
import operator
import os
import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from toco_py import ops
from toco_py.errors import ConversionError, printable, suggestion
from toco_py.exporters.atomic import replacing
from toco_py.exporters.streaming import InMemory
from toco_py.exporters.tflite import write_model
from toco_py.importers.request import Request, Sizes, Source
from toco_py.importers.sources import open_source
from toco_py.input_files import finish_reading, reads_files, watch
from toco_py.model import Array, Model, dims
from toco_py.process import without_cycle_collection
from toco_py.schema.dtypes import dtype_name
from toco_py.transforms.options import Observer, Options
from toco_py.transforms.pipeline import convert_source

PathLike = str | os.PathLike[str]
Names = str | Iterable[str]

_CHECKPOINT_SUFFIX = r"\.(meta|index|data-\d+-of-\d+)"


class TensorInfo(NamedTuple):
    name: str
    dtype: str
    shape: tuple[int | None, ...] | None  # None for an unknown size, or for an unknown rank

    def __str__(self) -> str:
        shape = None if self.shape is None else dims.declared_shape(self.shape)
        return f"{printable(self.name)} {self.dtype}{dims.show(shape)}"


class SignatureInfo(NamedTuple):
    inputs: list[TensorInfo]
    outputs: list[TensorInfo]


class Conversion(NamedTuple):
    """What `convert` made."""

    contents: bytes  # the .tflite file; empty if it was written to a path
    size: int
    signatures: dict[str, SignatureInfo]
    operators: Counter[str]
    custom_operators: list[str]
    notes: list[str]  # what the user should know of the result, such as the quantization error

    def __repr__(self) -> str:
        return f"<Conversion of {self.operators.total()} operators, {self.size} bytes>"


@reads_files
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
    verify: bool = False,
    output_format: str = "tflite",
    observer: Observer = Observer(),  # noqa: B008
    **options: Any,
) -> Conversion:
    """Converts a model, into the file `output` or else into memory. Raises ConversionError if it cannot.

    `options` are the fields of `Options`. With `verify`, the result is run beside the source and must agree with it.
    `output_format` "dot" gives a Graphviz drawing of the result instead.
    """
    request = make_request(inputs, outputs, signatures, shapes, bind)
    for name in options.keys() - Options._fields:
        known = [*Options._fields, *inspect.signature(convert).parameters]
        raise ConversionError(f"convert has no argument {name!r}. {suggestion(name, known)}")
    if output_format not in ("tflite", "dot"):
        raise ConversionError(f"{output_format!r} is not an output format. Choose tflite or dot")
    chosen = Options(**options)
    if isinstance(chosen.calibration, str | os.PathLike):
        watch(Path(chosen.calibration))

    def write(file: BinaryIO) -> Conversion:  # a function, so that the graphs are freed before collecting resumes
        observer.progress("opening")
        source = open_model(model, tags)
        converted = convert_source(source, request, chosen, observer)
        if verify:
            from toco_py.deploy.verification import verify_before_writing

            observer.progress("verifying")
            converted.notes += verify_before_writing(source, converted, request, chosen)
        observer.progress("writing")
        if output_format == "dot":
            from toco_py.exporters.dot import to_dot

            size = file.write(to_dot(converted).encode())
        else:
            size = write_model(converted, file)
        finish_reading()
        result = _describe(converted, file.getvalue() if isinstance(file, io.BytesIO) else b"", size)
        if observer.after_phase is Observer().after_phase:  # or the observer may have kept the model
            for graph in converted.graphs:
                graph.dismantle()
        return result

    with without_cycle_collection(), _destination(output, model, chosen.calibration) as file:
        return write(file)


def as_names(names: Names) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def make_request(
    inputs: Names | Mapping[str, Sizes | None] = (),
    outputs: Names = (),
    signatures: Names = (),
    shapes: Mapping[str, Sizes] = {},
    bind: Mapping[str, Any] = {},
) -> Request:
    named = inputs if isinstance(inputs, Mapping) else dict.fromkeys(as_names(inputs))
    return Request(
        inputs={name: None if shape is None else _sizes(name, shape) for name, shape in named.items()},
        outputs=as_names(outputs),
        signatures=as_names(signatures),
        bindings=bind,
        shapes={name: _sizes(name, shape) for name, shape in shapes.items()},
    )


def _sizes(name: str, shape: Sizes) -> Sizes:
    try:
        return [None if size is None else operator.index(size) for size in shape]
    except TypeError:
        raise ConversionError(f"{shape!r} is not a shape for {name!r}. Write one like [None, 224, 224, 3]") from None


def open_model(model: PathLike | Source, tags: Collection[str] | None = None) -> Source:
    if isinstance(model, str | os.PathLike):
        return open_source(Path(model), tags and as_names(tags))
    if not hasattr(model, "upstream_of_inputs"):
        raise ConversionError(
            f"a {type(model).__name__} is not a path. For a live model, use a from_ method of TFLiteConverter"
        )
    return model


def check_output(output: PathLike, model: PathLike) -> None:
    """Refuses to write over what is being read."""
    path, source = Path(output), Path(os.path.realpath(model))
    if not os.path.isfile(path):
        return
    target = path.resolve()
    folder = source.parent if source.name.lower().startswith("saved_model.pb") else source
    is_in_folder = target.parent in (folder / "variables", folder / "assets") or (
        target.parent == folder and re.search(rf"(\.pb|\.pbtxt|{_CHECKPOINT_SUFFIX})$", target.name.lower())
    )
    prefix = re.sub(f"{_CHECKPOINT_SUFFIX}$", "", str(source))
    is_in_checkpoint = re.fullmatch(re.escape(prefix) + _CHECKPOINT_SUFFIX, str(target))
    if is_in_folder or is_in_checkpoint or (source.exists() and path.samefile(source)):
        raise ConversionError(f"{path} is an input itself, or a part of one. Choose another path for the output")


def _destination(output: PathLike | None, *inputs: object) -> Any:
    if output is None:
        return nullcontext(InMemory())
    for each in inputs:
        if isinstance(each, str | os.PathLike):
            check_output(output, each)
    return replacing(output)


def describe_signatures(model: Model) -> dict[str, SignatureInfo]:
    def infos(names: list[str], arrays: list[Array]) -> list[TensorInfo]:
        return [
            TensorInfo(
                name,
                dtype_name(x.dtype),
                None if x.known_shape is None else tuple(dim if isinstance(dim, int) else None for dim in x.shape),
            )
            for name, x in zip(names, arrays, strict=True)
        ]

    return {
        key: SignatureInfo(infos(ins, graph.inputs), infos(outs, graph.outputs))
        for key, graph, ins, outs in model.signatures
    }


def _describe(model: Model, contents: bytes, size: int) -> Conversion:
    kinds = [op.kind for graph in model.graphs for op in graph if isinstance(op.kind, ops.Builtin)]
    return Conversion(
        contents,
        size,
        describe_signatures(model),
        Counter(kind.code_name for kind in kinds),
        sorted({kind.name for kind in kinds if isinstance(kind, ops.Custom)}),
        model.notes,
    )
