"""The Python interface to the one pipeline."""

import gc
import io
import os
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any, NamedTuple

from toco_py import ops
from toco_py.errors import ConversionError
from toco_py.exporters.atomic import replacing
from toco_py.exporters.tflite import write_model
from toco_py.importers.request import Request, Sizes, Source
from toco_py.importers.sources import open_source
from toco_py.model import Array, Model, dims
from toco_py.schema.dtypes import dtype_name
from toco_py.transforms.options import Observer, Options
from toco_py.transforms.pipeline import convert_source

PathLike = str | os.PathLike[str]
Names = str | Iterable[str]


class TensorInfo(NamedTuple):
    name: str
    dtype: str
    shape: tuple[int | None, ...] | None  # None for an unknown size, or for an unknown rank

    def __str__(self) -> str:
        shape = None if self.shape is None else dims.declared_shape(self.shape)
        return f"{self.name if self.name.isprintable() else repr(self.name)} {self.dtype}{dims.show(shape)}"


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
    observer: Observer = Observer(),  # noqa: B008
    **options: Any,
) -> Conversion:
    """Converts a model, into the file `output` or else into memory. Raises ConversionError if it cannot.

    `options` are the fields of `Options`.
    """
    request = Request(
        inputs=inputs if isinstance(inputs, Mapping) else dict.fromkeys(_names(inputs)),
        outputs=_names(outputs),
        signatures=_names(signatures),
        bindings=bind,
        shapes=shapes,
    )
    chosen = Options(**options)
    with reading_files(), _without_cycle_collection(), _destination(model, output) as file:
        observer.progress("opening")
        source = open_source(Path(model), tags) if isinstance(model, str | os.PathLike) else model
        converted = convert_source(source, request, chosen, observer)
        observer.progress("writing")
        size = write_model(converted, file)
        return _describe(converted, file.getvalue() if isinstance(file, io.BytesIO) else b"", size)


def _names(names: Names) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def _destination(model: PathLike | Source, output: PathLike | None) -> Any:
    if output is None:
        return nullcontext(io.BytesIO())
    path = Path(output)
    if isinstance(model, str | os.PathLike) and path.is_file():
        source = Path(model).resolve()
        is_part = source in path.resolve().parents or path.name.startswith(("variables.", f"{source.stem}.data-"))
        if (source.exists() and path.samefile(source)) or (is_part and path.suffix.lower() != ".tflite"):
            raise ConversionError(f"{path} is the model itself, or a part of it. Choose another path for the output")
    return replacing(path)


@contextmanager
def reading_files() -> Iterator[None]:
    """Turns what the system refuses into the converter's own refusal."""
    try:
        yield
    except OSError as error:
        raise ConversionError(
            f"cannot read {error.filename}: {error.strerror}. Check the path and its permissions"
        ) from None
    except MemoryError:
        raise ConversionError(
            "the model needs more memory than there is. Convert a part of it, or free memory"
        ) from None


@contextmanager
def _without_cycle_collection() -> Iterator[None]:
    """Graphs are one big cycle that stays alive, so collecting while they grow only takes time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _describe(model: Model, contents: bytes, size: int) -> Conversion:
    def infos(names: list[str], arrays: list[Array]) -> list[TensorInfo]:
        return [
            TensorInfo(
                name,
                dtype_name(x.dtype),
                None if x.known_shape is None else tuple(dim if isinstance(dim, int) else None for dim in x.shape),
            )
            for name, x in zip(names, arrays, strict=True)
        ]

    kinds = [op.kind for graph in model.graphs for op in graph if isinstance(op.kind, ops.Builtin)]
    return Conversion(
        contents,
        size,
        {
            key: SignatureInfo(infos(ins, graph.inputs), infos(outs, graph.outputs))
            for key, graph, ins, outs in model.signatures
        },
        Counter(kind.name if isinstance(kind, ops.Custom) else kind.code for kind in kinds),
        sorted({kind.name for kind in kinds if isinstance(kind, ops.Custom)}),
        model.notes,
    )
