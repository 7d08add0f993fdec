"""The parts of a saved Keras model: an HDF5 file, a .keras archive, or the folder that such an archive unpacks to."""

from __future__ import annotations

import json
import zipfile
import zlib
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from toco_py.errors import ConversionError, damaged
from toco_py.importers.files import first_bytes
from toco_py.importers.keras.hdf5 import Hdf5, open_hdf5, text_of
from toco_py.importers.keras.layers import Version, parse_version
from toco_py.importers.links import is_own_file
from toco_py.importers.zips import ZipArchive
from toco_py.model.weights import map_file

_WEIGHTS = "model.weights.h5"
# What h5py, zipfile and json raise for a damaged file, and what a description of the wrong form makes us raise.
_DAMAGE = (
    OSError, RuntimeError, ValueError, LookupError, TypeError, AttributeError, ArithmeticError, EOFError,
    zipfile.BadZipFile, zlib.error,
)  # fmt: skip
_PartReader = Callable[[str], np.ndarray | None]


class Saved(NamedTuple):
    config: Any
    version: Version
    weights: Hdf5
    read_part: _PartReader | None = None  # an HDF5 file has no parts
    part_names: Collection[str] = ()


@contextmanager
def opened(path: Path) -> Iterator[Saved]:
    """Also reports as damage whatever fails inside."""
    is_hdf5 = path.is_file() and first_bytes(path).startswith(b"\x89HDF")
    try:
        with _opened_hdf5(path) if is_hdf5 else _opened_parts(path) as saved:
            yield saved
    except _DAMAGE as error:
        if isinstance(error, OSError) and error.filename:
            raise
        problem = f"it is not a whole Keras model ({type(error).__name__}: {str(error)[:100]!a})"
        raise damaged(path if path.is_file() else path / _WEIGHTS, problem) from None


@contextmanager
def _opened_hdf5(path: Path) -> Iterator[Saved]:
    with open_hdf5(path, map_file(path)) as file:
        attributes = file.attributes()
        if "model_config" not in attributes:
            raise ConversionError(f"{path} holds weights but no model. Save it with model.save(), not save_weights()")
        version = parse_version(text_of(attributes.get("keras_version", "")))
        yield Saved(json.loads(text_of(attributes["model_config"])), version, file)


@contextmanager
def _opened_parts(path: Path) -> Iterator[Saved]:
    def read_file(name: str) -> np.ndarray | None:
        return map_file(path / name) if is_own_file(path, path / name) else None

    read_part: _PartReader
    if path.is_dir():
        read_part, names = read_file, [each.relative_to(path).as_posix() for each in path.rglob("*")]
    else:
        archive = ZipArchive(path)
        read_part, names = archive.read, list(archive.members)
    parts = {name: read_part(name) for name in ("config.json", "metadata.json", _WEIGHTS)}
    config, metadata, weights = parts.values()
    if config is None or metadata is None or weights is None:
        missing = next(name for name, part in parts.items() if part is None)
        raise ConversionError(f"{path} has no {missing} of its own. Save it again with model.save('model.keras')")
    version = parse_version(json.loads(metadata.tobytes())["keras_version"])
    with open_hdf5(path, weights) as file:
        yield Saved(json.loads(config.tobytes()), version, file, read_part, names)
