"""Finds the samples in a file or a folder, and reads them."""

from __future__ import annotations

import os
import re
import zipfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from toco_py.errors import ConversionError, listing
from toco_py.input_files import scratch_folder
from toco_py.model import Array, Signature, dims
from toco_py.runtimes.samples import images, sounds, tables
from toco_py.runtimes.samples.fitting import Item
from toco_py.runtimes.samples.limits import spread
from toco_py.runtimes.samples.scaling import COMMON_SCALINGS, Normalization, takes_reals

_ARRAYS = (".npy", ".npz")
_IMAGES = (".jpg", ".jpeg", ".png", ".bmp", ".gif", ".webp")
_SOUNDS = (".wav",)
_TABLES = (".csv", ".tsv")
Note = Callable[[str], None]


def items_in(path: Path, signature: Signature, normalization: Normalization | None, note: Note) -> Iterator[Item]:
    if not path.exists():
        raise ConversionError(f"{path} does not exist. Check the path of the samples")
    files = _files_of_one_kind(path) if path.is_dir() else [path]
    suffix = files[0].suffix.lower()
    if suffix in _IMAGES:
        yield from _image_items(spread(files, "files", note), _only_input(path, signature), normalization, note)
    elif suffix in _SOUNDS:
        yield from _sound_items(spread(files, "files", note), _only_input(path, signature), normalization, note)
    elif suffix in _TABLES:
        for each in files:
            values = tables.read_table(each, signature, note)
            yield Item(str(each), dict(zip(signature.inputs, values, strict=True)), is_stack=True)
    else:
        scratch = scratch_folder()
        for number, each in enumerate(files):
            yield Item(str(each), _mapped(each, scratch / str(number)), is_stack=True)


def _files_of_one_kind(folder: Path) -> list[Path]:
    """In natural order. A table beside images or sounds holds their labels, so tables come last."""
    files = []
    for parent, folders, names in os.walk(folder, followlinks=True):
        folders[:] = [name for name in folders if not name.startswith((".", "__MACOSX"))]
        files += [Path(parent, name) for name in names if not name.startswith(".")]
    files.sort(key=lambda each: re.sub(r"\d+", lambda digits: digits[0].zfill(20), each.as_posix()))
    for suffixes in (_ARRAYS, _IMAGES, _SOUNDS, _TABLES):
        if found := [each for each in files if each.suffix.lower() in suffixes]:
            return found
    raise ConversionError(
        f"{folder} is empty of samples. Give JPEG, PNG, WAV, CSV, .npy or .npz files: 100 samples are usually enough"
    )


def _only_input(path: Path, signature: Signature) -> Array:
    if len(signature.inputs) != 1:
        raise ConversionError(
            f"{path} has samples for one input, but the model's inputs are {listing(signature.inputs)}."
            " Fix the others with --bind NAME=VALUE, or give an .npz file keyed by name"
        )
    return signature.graph.inputs[0]


def _image_items(files: Sequence[Path], x: Array, normalization: Normalization | None, note: Note) -> Iterator[Item]:
    if takes_reals(x) and not normalization:
        raise ConversionError(f"images do not say how the model wants its pixels scaled. Add {COMMON_SCALINGS}")
    note(f"{len(files):,} images" + (f", scaled by {normalization}" if normalization and takes_reals(x) else ""))
    return _batches(((each, images.read_image(each, x)) for each in files), x)


def _sound_items(files: Sequence[Path], x: Array, normalization: Normalization | None, note: Note) -> Iterator[Item]:
    rate = sounds.read_sound(files[0]).rate

    def clips() -> Iterator[tuple[Path, np.ndarray]]:
        for each in files:
            sound = sounds.read_sound(each)
            if sound.rate != rate:
                raise ConversionError(
                    f"{each} is at {sound.rate} Hz, but {files[0]} at {rate} Hz. Resample all to the model's rate"
                )
            for clip in sounds.clips(sound, x, each):
                if not takes_reals(x):
                    clip = np.floor(clip).clip(-(2**15), 2**15 - 1).astype(np.int16)
                elif not normalization:
                    clip = sounds.FULL_SCALE.apply(clip)
                yield each, clip

    scaling = f"by {normalization}" if normalization else "to between -1 and 1"
    note(f"{len(files):,} sounds at {rate} Hz" + (f", scaled {scaling}" if takes_reals(x) else ""))
    return _batches(clips(), x)


def _batches(examples: Iterable[tuple[Path, np.ndarray]], x: Array) -> Iterator[Item]:
    """An open batch takes one example. The last of a fixed size is filled by repeating."""
    remaining = iter(examples)
    for path, example in remaining:
        if example.ndim < x.rank:
            size = max(dims.with_wildcards(x.shape)[0], 1)
            batch = [example, *(each for _, each in islice(remaining, size - 1))]
            if any(each.shape != example.shape for each in batch):
                raise ConversionError(f"{path} and the next files differ in size. Fix it with --input NAME=SHAPE")
            example = np.resize(batch, (size, *example.shape))
        yield Item(str(path), example, is_stack=False, is_raw=True)


def _mapped(path: Path, folder: Path) -> Any:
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
            f"{path} is damaged, or is no .npy or .npz file of plain arrays. Save it with numpy.save or numpy.savez,"
            " or give JPEG, PNG, WAV or CSV files"
        ) from None
