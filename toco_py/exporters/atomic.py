"""Writes a file so that a failure never harms what was there."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from toco_py.errors import ConversionError


def check_destination(destination: str | os.PathLike[str]) -> None:
    path = Path(destination)
    if path.is_dir() or os.fspath(destination).endswith(("/", os.sep)):
        raise ConversionError(f"{path} is a folder. Name the file to write, such as {path / 'model.tflite'}")
    if not path.parent.is_dir():
        raise ConversionError(f"cannot write {path}: the folder {path.parent} does not exist. Create it first")


@contextmanager
def replacing(destination: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A file that replaces `destination` when the block ends well. A bad path fails before the block starts."""
    check_destination(destination)
    path = Path(destination)
    is_device = path.exists() and not path.is_file()
    target = path.resolve()
    partial = path if is_device else target.with_name(f".{target.name[:100]}.{os.urandom(4).hex()}.partial")
    try:
        with partial.open("wb" if is_device else "xb") as file:
            yield file
        if not is_device:
            if target.exists():
                partial.chmod(target.stat().st_mode)
            partial.replace(target)
    except OSError as error:
        if error.filename not in (None, str(partial)):
            raise
        raise ConversionError(f"cannot write {path}: {error.strerror}. Free space, or choose another place") from None
    finally:
        if not is_device:
            partial.unlink(missing_ok=True)


def make_folder(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise ConversionError(f"cannot make the folder {folder}: {error.strerror}. Choose another") from None
