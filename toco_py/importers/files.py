"""What the readers know of a model's files."""

from __future__ import annotations

import os
import re
from collections.abc import Collection
from pathlib import Path

from toco_py.errors import ConversionError
from toco_py.input_files import watch

PathLike = str | os.PathLike[str]
CHECKPOINT_SUFFIX = r"\.(meta|index|data-\d+-of-\d+)"
_TELLING_BYTES = 4096


def first_bytes(path: Path) -> bytes:
    """Enough of a file to tell its format."""
    watch(path)
    with path.open("rb") as file:
        start = file.read(_TELLING_BYTES)
    if not start:
        raise ConversionError(f"{path} is empty. Copy or export it again")
    return start


def refuse_tags(path: Path, tags: Collection[str] | None) -> None:
    """For the formats that hold one graph."""
    if tags:
        raise ConversionError(f"--tags has no effect, as {path} is not a SavedModel. Leave it out")


def check_output(output: PathLike, model: PathLike) -> None:
    """Refuses to write over what is being read."""
    path, source = Path(output), Path(os.path.realpath(model))
    if not os.path.isfile(path):
        return
    target = path.resolve()
    folder = source.parent if source.name.lower().startswith("saved_model.pb") else source
    is_in_folder = target.parent in (folder / "variables", folder / "assets") or (
        target.parent == folder and re.search(rf"(\.pb|\.pbtxt|{CHECKPOINT_SUFFIX})$", target.name.lower())
    )
    prefix = re.sub(f"{CHECKPOINT_SUFFIX}$", "", str(source))
    is_in_checkpoint = re.fullmatch(re.escape(prefix) + CHECKPOINT_SUFFIX, str(target))
    if is_in_folder or is_in_checkpoint or (source.exists() and path.samefile(source)):
        raise overwrites_input(path)


def overwrites_input(output: PathLike) -> ConversionError:
    return ConversionError(f"{output} is an input itself, or a part of one. Choose another path for the output")
