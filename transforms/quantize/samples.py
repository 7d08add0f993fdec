"""Reads calibration samples once, checks them, and keeps them on disk for the passes that follow."""

import os
import pickle
import zipfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, BinaryIO

import numpy as np

from toco_py.errors import ConversionError, listing, suggestion
from toco_py.importers.request import natural_order
from toco_py.model import Array, Graph, Model, Signature, dims
from toco_py.model.quantized import stored_values
from toco_py.schema.dtypes import STRING, dtype_name

Sample = list[np.ndarray]  # a value for each input of a graph


class Samples:
    """`positions` has, for each graph that has samples, where they are in the file."""

    def __init__(self, model: Model, source: Any, file: BinaryIO, progress: Callable[[str], None]) -> None:
        self._file = file
        self.positions: dict[Graph, list[int]] = {}
        for signature, sample in read_samples(source, model):
            self.positions.setdefault(signature.graph, []).append(file.tell())
            pickle.dump(sample, file, pickle.HIGHEST_PROTOCOL)
            progress(f"reading sample {len(self)}")

    def __len__(self) -> int:
        return sum(map(len, self.positions.values()))

    def __getitem__(self, position: int) -> Sample:
        self._file.seek(position)
        return pickle.load(self._file)  # type: ignore[no-any-return]


def read_samples(source: Any, model: Model) -> Iterator[tuple[Signature, Sample]]:
    """The checked samples in a path, array, mapping or iterable. Reals for a quantized input are put on its grid."""
    is_empty = True
    for label, item, is_stack in _items(source):
        for signature, values in _by_signature(model, item, label):
            for sample in _split(signature, values, label, is_stack):
                is_empty = False
                yield signature, sample
    if is_empty:
        where = str(source) if isinstance(source, str | os.PathLike) else "the calibration data"
        raise ConversionError(f"{where} is empty. Give samples of real inputs: 100 are usually enough")


def _items(source: Any) -> Iterator[tuple[str, Any, bool]]:
    """Each item with a name for messages, and whether it is known to hold many samples along its first axis."""
    if isinstance(source, str | os.PathLike):
        path = Path(source)
        if not path.exists():
            raise ConversionError(f"{path} does not exist. Check the path of the calibration data")
        files = [path]
        if path.is_dir():
            files = [each for each in path.iterdir() if each.suffix.lower() in (".npy", ".npz")]
            files = [each for each in files if not each.name.startswith(".")]
        for each in sorted(files, key=lambda each: natural_order(each.name)):
            with TemporaryDirectory(ignore_cleanup_errors=True) as folder:
                yield str(each), _mapped(each, folder), True
    elif isinstance(source, np.ndarray | Mapping):
        yield "the calibration data", source, True
    else:
        source = source() if callable(source) else source
        if not hasattr(source, "__iter__") and not hasattr(source, "__getitem__"):
            raise ConversionError("calibration must be a path, an array, or an iterable of samples")
        for number, item in enumerate(source):
            yield f"calibration sample {number}", item, False


def _mapped(path: Path, folder: str) -> Any:
    """An archive is unpacked into `folder`, so that no array needs to fit into memory."""
    try:
        with path.open("rb") as file:
            if file.read(2) != b"PK":
                return np.load(path, mmap_mode="r")
        with zipfile.ZipFile(path) as archive:
            return {
                name.removesuffix(".npy"): np.load(archive.extract(name, folder), mmap_mode="r")
                for name in archive.namelist()
            }
    except (ValueError, EOFError, zipfile.BadZipFile, zipfile.zlib.error):  # type: ignore[attr-defined]
        raise ConversionError(
            f"{path} is damaged, or is no .npy or .npz file of plain arrays. Save it with numpy.save or numpy.savez"
        ) from None


def _by_signature(model: Model, item: Any, label: str) -> list[tuple[Signature, list[Any]]]:
    """An item serves the signature that it names, or else each one whose inputs it has."""
    signatures = list({each.graph: each for each in model.signatures}.values())
    if isinstance(item, tuple) and len(item) == 2 and isinstance(item[0], str) and isinstance(item[1], Mapping):
        key, item = item
        signatures = [each for each in model.signatures if each.key == key]
        if not signatures:
            hint = suggestion(key, [each.key for each in model.signatures])
            raise ConversionError(f"{label} is for signature {key!r}, which the model does not have. {hint}")
    wanted = signatures[0].inputs
    if isinstance(item, Mapping) and list(item) == [f"arr_{index}" for index in range(len(wanted))]:
        item = list(item.values())  # numpy.savez's names for arrays given by position
    if isinstance(item, Mapping):
        item = {str(name).removesuffix(":0"): value for name, value in item.items()}
        named = [(each, [name.removesuffix(":0") for name in each.inputs]) for each in signatures]
        found = [(each, [item[name] for name in names]) for each, names in named if item.keys() >= set(names)]
        if not found:
            missing = listing(name for name in named[0][1] if name not in item)
            raise ConversionError(
                f"{label} has nothing for input {missing}, only {listing(item)}. Key it by input name"
            )
        return found
    values = list(item) if isinstance(item, list | tuple) and (len(item) == 1 or len(wanted) > 1) else [item]
    if len(values) != len(wanted):
        raise ConversionError(
            f"{label} has {len(values)} arrays, but the model's inputs are {listing(wanted)}. Key them by name"
        )
    return [(each, values) for each in signatures if each.inputs == wanted]


def _split(signature: Signature, values: list[Any], label: str, is_stack: bool) -> Iterator[Sample]:
    """The samples in an item. An input that is given once goes with each sample of the others."""
    labels = [f"input {name!r} of {label}" for name in signature.inputs]
    inputs = signature.graph.inputs
    stacks = [_stacked(*each, is_stack) for each in zip(inputs, values, labels, strict=True)]
    count = max(map(len, stacks), default=1)
    for stack, name in zip(stacks, labels, strict=True):
        if len(stack) not in (1, count):
            raise ConversionError(f"{name} has {len(stack)} samples where another has {count}. Give as many of each")
    for index in range(count):
        where = f" in its sample {index}" * (count > 1)
        yield [
            _checked(x, stack[index % len(stack), ...], name, where)
            for x, stack, name in zip(inputs, stacks, labels, strict=True)
        ]


def _stacked(x: Array, given: Any, label: str, is_stack: bool) -> np.ndarray:
    """The value with samples along a first axis."""
    try:
        value = np.asarray(given)
    except (ValueError, TypeError):
        raise ConversionError(f"{label} is not an array. Give a NumPy array of one shape") from None
    if not isinstance(given, np.ndarray | np.generic) and value.dtype.kind == "i" and x.dtype.kind == "f":
        value = value.astype(x.dtype)
    if not value.size:
        raise ConversionError(f"{label} is empty, with shape {dims.show(value.shape)}. Give samples of real inputs")
    if x.known_shape is None:
        return value[:, None] if is_stack and value.ndim else value[None]
    sizes = dims.with_wildcards(x.shape)

    def fits(shape: tuple[int, ...]) -> bool:
        return len(shape) == len(sizes) and all(size in (-1, got) for size, got in zip(sizes, shape, strict=True))

    if is_stack and len(sizes) > 1 and fits(value.shape) and fits((1, *value.shape[1:])):
        return value[:, None]
    if fits(value.shape):
        return value[None]
    if value.ndim and fits(value.shape[1:]):
        return value
    batch = sizes[0] if sizes else 0
    if value.ndim and 0 < batch <= len(value) and fits((batch, *value.shape[1:])):
        return value[: len(value) // batch * batch].reshape(-1, batch, *value.shape[1:])
    if fits((1, *value.shape)):
        return value[None, None]
    raise ConversionError(
        f"{label} has shape {dims.show(value.shape)}, but the model takes {dims.show(x.shape)}."
        " Give that shape, with any number of samples along the first axis"
    )


def _checked(x: Array, value: np.ndarray, label: str, where: str) -> np.ndarray:
    if x.dtype == STRING and value.dtype.kind in "SUO":
        return np.array(value)
    if x.quantization and value.dtype.kind == "f" and np.isfinite(value).all():
        return stored_values(x, value)
    if value.dtype.kind not in ("iub" if x.dtype.kind in "iu" else x.dtype.kind):
        raise ConversionError(
            f"{label} is {value.dtype}, but the model takes {dtype_name(x.dtype)}."
            " Prepare the samples as the model's real inputs are"
        )
    with np.errstate(over="ignore"):
        result = np.array(value, x.dtype, order="C")
    if x.dtype.kind in "fc" and not np.isfinite(result).all():
        raise ConversionError(f"{label} has a value that is NaN or infinite{where}. Remove or mend that sample")
    if x.dtype.kind in "iu" and value.dtype != x.dtype and not np.array_equal(result, value):
        raise ConversionError(f"{label} has a value that does not fit {x.dtype}{where}. Remove or mend that sample")
    return result
