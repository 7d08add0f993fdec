"""Opens the one model in a zip or tar archive. Only regular files are unpacked, and only into a scratch folder."""

from __future__ import annotations

import shutil
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Collection, Iterator
from pathlib import Path, PureWindowsPath
from typing import IO, NamedTuple

from toco_py.errors import ConversionError, damaged, listing
from toco_py.importers.files import first_bytes
from toco_py.importers.source import Source
from toco_py.importers.zips import check_unpacked_size
from toco_py.input_files import scratch_folder

MAX_MEMBERS = 100_000
_READ_STEP = 1 << 20
# zipfile raises a RuntimeError for a password, and for a method of compression that it lacks.
_DAMAGE = (tarfile.TarError, zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError, OSError)


class _Member(NamedTuple):
    name: str
    size: int
    contents: IO[bytes] | None  # None unless it is a regular file


def open_source(path: Path, tags: Collection[str] | None) -> Source:
    folder = scratch_folder() / path.name  # so that messages name the archive
    is_zip = first_bytes(path).startswith(b"PK")
    try:
        _unpack(path, _zip_members(path) if is_zip else _tar_members(path), folder)
    except _DAMAGE as error:
        if isinstance(error, OSError) and error.errno:
            raise ConversionError(f"{path} cannot be unpacked: {error.strerror}. Unpack it yourself") from None
        raise damaged(path, f"it cannot be read as a {'zip' if is_zip else 'tar'} archive") from None
    saved_models = [found.parent for found in folder.rglob("saved_model.pb*") if found.suffix in (".pb", ".pbtxt")]
    keras_folders = [found.parent for found in folder.rglob("model.weights.h5")]
    keras_files = [found for found in _files(folder, ".keras", ".h5", ".hdf5") if ".weights." not in found.name]
    is_keras = not saved_models and bool(keras_folders or keras_files)
    graphs = _files(folder, ".onnx") or _files(folder, ".pb") or _files(folder, ".meta")
    models = set(saved_models or keras_folders + keras_files or graphs)
    if len(models) != 1:
        names = sorted(found.relative_to(folder).as_posix() for found in models)
        held = f"several models: {listing(names)}" if models else "no SavedModel, graph or Keras file"
        raise ConversionError(f"{path} holds {held}. Unpack it, and name the model")
    if is_keras:
        from toco_py.importers.keras.files import open_source as open_unpacked
    elif next(iter(models)).suffix.lower() == ".onnx":
        from toco_py.importers.onnx.files import open_source as open_unpacked
    else:
        from toco_py.importers.tensorflow.files import open_source as open_unpacked
    return open_unpacked(models.pop(), tags)


def _files(folder: Path, *suffixes: str) -> list[Path]:
    return [found for found in folder.rglob("*") if found.suffix.lower() in suffixes and found.is_file()]


def _unpack(path: Path, members: Iterator[_Member], folder: Path) -> None:
    total = 0
    for count, (name, size, contents) in enumerate(members):
        total += size
        check_unpacked_size(path, total)
        if count >= MAX_MEMBERS:
            raise ConversionError(f"{path} has over {MAX_MEMBERS:,} members. If you trust it, unpack it yourself")
        inside = PureWindowsPath(name)  # it takes both kinds of slash, and knows drives
        if inside.anchor or any(part == ".." or PureWindowsPath(part).anchor for part in inside.parts):
            raise ConversionError(f"{path} is not unpacked, because {name!r} lies outside it. Pack the model again")
        if contents and not inside.name.startswith("._"):  # macOS adds such a file beside each
            target = folder.joinpath(*inside.parts)
            target.parent.mkdir(parents=True, exist_ok=True)
            with target.open("wb") as file:
                shutil.copyfileobj(contents, file, _READ_STEP)


def _zip_members(path: Path) -> Iterator[_Member]:
    with zipfile.ZipFile(path) as archive:
        for member in archive.infolist():
            is_file = not member.filename.endswith(("/", "\\")) and not stat.S_ISLNK(member.external_attr >> 16)
            with archive.open(member) as contents:
                yield _Member(member.filename, member.file_size, contents if is_file else None)


def _tar_members(path: Path) -> Iterator[_Member]:
    with tarfile.open(path) as archive:
        for member in archive:
            yield _Member(member.name, member.size, archive.extractfile(member) if member.isreg() else None)
        while archive.fileobj and (rest := archive.fileobj.read(_READ_STEP)):  # gzip's checksum comes last
            yield _Member("", len(rest), None)
