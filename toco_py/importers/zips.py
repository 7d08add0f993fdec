"""The members of a zip archive, and the limits on unpacking any archive."""

from __future__ import annotations

import struct
import zipfile
import zlib
from pathlib import Path

import numpy as np

from toco_py.errors import ConversionError
from toco_py.model import weights

MAX_EXPANSION = 100
FREE_BYTES = 1 << 28  # so much may be unpacked from an archive of any size
_LOCAL_HEADER = struct.Struct("<26xHH")  # it ends with the lengths of the name and of the extra field
_CHECKSUM_STEP = 1 << 23


def check_unpacked_size(archive: Path, size: int) -> None:
    if size > max(FREE_BYTES, MAX_EXPANSION * archive.stat().st_size):
        raise ConversionError(
            f"{archive} unpacks to over {MAX_EXPANSION} times its size. If you trust it, unpack it yourself"
        )


class ZipArchive:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._contents = weights.map_file(path)
        with zipfile.ZipFile(path) as archive:
            self.members = {member.filename.replace("\\", "/"): member for member in archive.infolist()}
        check_unpacked_size(path, sum(member.file_size for member in self.members.values()))

    def read(self, name: str) -> np.ndarray | None:
        """A member's bytes: a view of the mapped archive, unless they are compressed."""
        member = self.members.get(name)
        if member is None:
            return None
        if member.compress_type != zipfile.ZIP_STORED:
            with zipfile.ZipFile(self._path) as archive, archive.open(member) as file:
                return np.frombuffer(file.read(member.file_size), np.uint8)
        header = self._contents[member.header_offset :][: _LOCAL_HEADER.size]
        if len(header) < _LOCAL_HEADER.size:
            raise zipfile.BadZipFile(f"{name} is missing")
        start = member.header_offset + _LOCAL_HEADER.size + sum(_LOCAL_HEADER.unpack(header.data))
        data: np.ndarray = self._contents[start : start + member.file_size]
        checksum = 0
        for offset in range(0, len(data), _CHECKSUM_STEP):
            checksum = zlib.crc32(data[offset : offset + _CHECKSUM_STEP].data, checksum)
            weights.release(data)
        if checksum != member.CRC:
            raise zipfile.BadZipFile(f"{name} fails its checksum")
        return data
