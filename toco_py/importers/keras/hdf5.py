"""An HDF5 file in memory or in a mapped file. Nothing in it can make us read another file."""

from __future__ import annotations

import io
import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from h5py import h5d, h5l

from toco_py.errors import ConversionError

_MOST_EXPANSION = 1100  # deflate reaches 1,032


class _View(io.RawIOBase):
    """Bytes as a file. `io.BytesIO` would copy them."""

    def __init__(self, contents: np.ndarray) -> None:
        self._contents = contents.data
        self._position = 0

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, len(self._contents))[whence]
        return self._position

    def tell(self) -> int:
        return self._position

    def readinto(self, buffer: Any) -> int:
        part = self._contents[self._position : self._position + len(buffer)]
        memoryview(buffer).cast("B")[: len(part)] = part
        self._position += len(part)
        return len(part)


class Hdf5:
    """Items are reached only by hard links. Their paths have slashes, where Keras on Windows wrote backslashes."""

    def __init__(self, path: Path, contents: np.ndarray, root: Any) -> None:
        self._path = path
        self._contents = contents
        self._root = root
        self.links: dict[str, bytes] = {}  # each item's path, and the file's own spelling of it
        outside = root.id.links.visit(self._record, info=True)
        if outside:
            raise self._outside(outside)

    def _record(self, name: bytes, link: Any) -> str | None:
        path = name.decode(errors="replace").replace("\\", "/")
        if link.type == h5l.TYPE_HARD:
            self.links[path] = name
        return None if link.type in (h5l.TYPE_HARD, h5l.TYPE_SOFT) else path

    def _outside(self, item: str) -> ConversionError:
        return ConversionError(
            f"{self._path} is not read, because {item!r} lies in another file. Save the whole model with model.save()"
        )

    def attributes(self, group: str = "") -> Any:
        return self._root[self.links[group]].attrs if group else self._root.attrs

    def refuse_outside_data(self) -> None:
        """Before Keras gets the file, as it may read any dataset."""
        for item, name in self.links.items():
            found = self._root[name]
            if isinstance(found, h5py.Dataset):
                self._check_storage(item, found.id)

    def _check_storage(self, item: str, dataset: Any) -> None:
        properties = dataset.get_create_plist()
        if properties.get_external_count() or properties.get_layout() == h5d.VIRTUAL:
            raise self._outside(item)

    def array(self, item: str) -> np.ndarray:
        """A view of the file, unless the dataset is chunked or compact."""
        dataset = h5d.open(self._root.id, self.links[item])
        shape, dtype, offset = dataset.shape, dataset.dtype, dataset.get_offset()
        if offset is None:  # it is not in one piece of this file
            self._check_storage(item, dataset)
        size = math.prod(shape) * dtype.itemsize
        if dtype.kind not in "fiubV" or dtype.names or size > _MOST_EXPANSION * dataset.get_storage_size():
            raise ValueError(f"{item!r} does not hold the numbers that it declares")
        if size and offset is not None:
            data = np.ndarray(shape, dtype, self._contents, offset)
        else:
            data = np.asarray(h5py.Dataset(dataset)[()])
        return data if dtype.isnative else data.astype(dtype.newbyteorder("="))


@contextmanager
def open_hdf5(path: Path, contents: np.ndarray) -> Iterator[Hdf5]:
    with h5py.File(_View(contents), "r") as root:
        yield Hdf5(path, contents, root)


def text_of(attribute: Any) -> str:
    return attribute.decode() if isinstance(attribute, bytes) else str(attribute)
