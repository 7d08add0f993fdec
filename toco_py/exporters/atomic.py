"""Writes a file so that a failure never harms what was there."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from toco_py.errors import ConversionError

_DESCRIPTORS = Path("/proc/self/fd")


def check_destination(destination: str | os.PathLike[str]) -> None:
    path = Path(destination)
    if os.path.isdir(path) or os.fspath(destination).endswith(("/", os.sep)):
        raise ConversionError(f"{path} is a folder. Name the file to write, such as {path / 'model.tflite'}")
    try:
        path.stat()
    except (FileNotFoundError, NotADirectoryError):
        if not path.parent.is_dir():
            raise ConversionError(
                f"cannot write {path}: the folder {path.parent} does not exist. Create it first"
            ) from None
    except OSError as error:  # such as a loop of links
        raise ConversionError(f"cannot write {path}: {error.strerror}. Choose another place") from None


@contextmanager
def replacing(destination: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A file that replaces `destination` when the block ends well. A bad path fails before the block starts."""
    check_destination(destination)
    path = Path(destination)
    is_device = path.exists() and not path.is_file()
    target = path.resolve()
    partial = path if is_device else target.with_name(f".{target.name[:40]}.{os.urandom(4).hex()}.partial")
    try:
        with partial.open("wb") if is_device else _creating(partial) as file:
            yield file
        if not is_device:
            if target.exists():
                partial.chmod(target.stat().st_mode)
            partial.replace(target)
    except OSError as error:
        if error.filename is not None and str(partial) not in (error.filename, error.filename2):
            raise
        # Windows does not replace a file that an interpreter has open.
        way_out = "Close what uses it" if isinstance(error, PermissionError) and target.exists() else "Free space"
        raise ConversionError(f"cannot write {path}: {error.strerror}. {way_out}, or choose another place") from None
    finally:
        if not is_device and os.path.exists(partial):
            partial.unlink()


@contextmanager
def _creating(path: Path) -> Iterator[BinaryIO]:
    """Where the system allows, the file gets its name only when it is whole, so that a killed process leaves none."""
    descriptor = _open_nameless(path.parent)
    with path.open("xb") if descriptor is None else open(descriptor, "wb") as file:
        yield file
        if descriptor is not None:
            file.flush()
            # The path is absolute; `src_dir_fd` only selects the system call that follows links.
            os.link(f"{_DESCRIPTORS}/{descriptor}", str(path), src_dir_fd=descriptor)


def _open_nameless(folder: Path) -> int | None:
    if hasattr(os, "O_TMPFILE") and _DESCRIPTORS.is_dir():
        with suppress(OSError):  # not every file system has such files
            return os.open(folder, os.O_TMPFILE | os.O_WRONLY, 0o666)
    return None


def make_folder(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise ConversionError(f"cannot make the folder {folder}: {error.strerror}. Choose another") from None
