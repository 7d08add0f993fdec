"""Reads variables straight from a TensorFlow checkpoint (a "tensor bundle")."""

import math
from collections.abc import Iterator
from pathlib import Path

import google_crc32c
import numpy as np
from google.protobuf.message import DecodeError

from toco_py.errors import ConversionError, damaged
from toco_py.importers.tensorflow.attributes import decode_dtype, sizes_of
from toco_py.model import weights
from toco_py.schema.dtypes import STRING
from toco_py.schema.protos import Message, message

_FOOTER_BYTES = 48
_MAGIC = bytes.fromhex("57fb808b247547db")
_MOST_EXPANSION = 32  # Snappy copies at most 64 bytes for 3
_CHECKSUM_STEP = 1 << 23
_LEAST_PAGED_IN_BYTES = 1 << 18


class Checkpoint:
    """Nothing but the index is read until a tensor is asked for; then its checksum is verified."""

    def __init__(self, prefix: Path) -> None:
        self._prefix = prefix
        self._index = prefix.with_name(prefix.name + ".index")
        self._shards: dict[int, np.ndarray] = {}
        self._resident_bytes = 0
        if not self._index.is_file():
            refuse_single_file(prefix)
            raise ConversionError(f"the checkpoint index {self._index} is missing. Copy the model with its variables")
        try:
            self._entries = dict(_table_entries(self._index.read_bytes()))
            header = message("BundleHeaderProto").FromString(self._entries[b""])
        except (ValueError, IndexError, KeyError, DecodeError):
            raise damaged(self._index, "it is not a whole checkpoint index") from None
        if header.endianness:
            raise ConversionError(f"{self._index} is big-endian. Save it again on a little-endian machine")
        self._shard_count: int = header.num_shards

    def read(self, key: bytes) -> np.ndarray:
        """A tensor, as a view of the mapped file unless it was saved in slices."""
        name = key.decode(errors="replace")
        try:
            entry = self._entry(key, name)
            if not entry.slices:
                return self._read_whole(entry, name)
            shape = sizes_of(entry.shape)
            pieces = []
            for piece in entry.slices:
                extents = [(axis.start, axis.length if axis.HasField("length") else -1) for axis in piece.extent]
                index = tuple(slice(start, None if length < 0 else start + length) for start, length in extents)
                pieces.append((index, self._read_whole(self._entry(_slice_key(key, extents), name), name)))
            if sum(data.size for _, data in pieces) != math.prod(shape):
                raise ValueError
            whole = np.zeros(shape, decode_dtype(entry.dtype))
            for index, data in pieces:
                whole[index] = data
                weights.release(data)
            return whole
        except (ValueError, IndexError, OverflowError, DecodeError):
            raise damaged(self._index, f"its entry for variable {name!r} contradicts itself") from None

    def _entry(self, key: bytes, name: str) -> Message:
        if key not in self._entries:
            raise ConversionError(f"{self._index} has no variable {name!r}. Use the checkpoint saved with this graph")
        return message("BundleEntryProto").FromString(self._entries[key])

    def _shard_path(self, shard: int) -> Path:
        return self._prefix.with_name(f"{self._prefix.name}.data-{shard:05}-of-{self._shard_count:05}")

    def _read_whole(self, entry: Message, name: str) -> np.ndarray:
        shard = entry.shard_id
        if shard not in self._shards:
            path = self._shard_path(shard)
            if not path.is_file():
                raise ConversionError(f"{path} is missing; it holds variable {name!r}. Copy the whole checkpoint")
            self._shards[shard] = weights.map_file(path)
        raw = self._shards[shard][entry.offset : entry.offset + entry.size]
        if len(raw) != entry.size or entry.offset < 0:
            raise damaged(self._shard_path(shard), f"it ends before variable {name!r} does")
        dtype, shape = decode_dtype(entry.dtype), sizes_of(entry.shape)
        if dtype == STRING:
            data, checksum = _strings(raw.tobytes(), math.prod(shape))
        else:
            data, checksum = raw.view(dtype), self._checksum(raw)
        if _masked(checksum) != entry.crc32c:
            raise damaged(self._shard_path(shard), f"variable {name!r} fails its checksum")
        return data.reshape(shape)

    def _checksum(self, raw: np.ndarray) -> int:
        """Pages are released in batches, as small variables share them."""
        checksum = 0
        for start in range(0, len(raw), _CHECKSUM_STEP):
            part = raw[start : start + _CHECKSUM_STEP]
            checksum = google_crc32c.extend(checksum, part)
            self._resident_bytes += max(len(part), _LEAST_PAGED_IN_BYTES)
            if self._resident_bytes >= _CHECKSUM_STEP:
                self._resident_bytes = 0
                for shard in self._shards.values():
                    weights.release(shard)
        return checksum


def refuse_single_file(path: Path) -> None:
    """Early TensorFlow saved a checkpoint as one table, which ends as an index does."""
    if path.is_file() and weights.map_file(path)[-len(_MAGIC) :].tobytes() == _MAGIC:
        raise ConversionError(
            f"{path} is a checkpoint in TensorFlow's first format: one file of weights, without a graph."
            " Restore it in the code that built the model, and export a SavedModel"
        )


def _masked(checksum: int) -> int:
    return ((checksum >> 15 | checksum << 17) + 0xA282EAD8) & 0xFFFFFFFF


def _varints(data: bytes, position: int, count: int) -> tuple[list[int], int]:
    """Some numbers, and the position after them."""
    numbers = []
    for _ in range(count):
        number = shift = 0
        while data[position] & 0x80:
            number |= (data[position] & 0x7F) << shift
            position, shift = position + 1, shift + 7
            if shift > 63:
                raise ValueError
        numbers.append(number | data[position] << shift)
        position += 1
    return numbers, position


def _table_entries(table: bytes) -> Iterator[tuple[bytes, bytes]]:
    if not table.endswith(_MAGIC):
        raise ValueError
    handles, _ = _varints(table[-_FOOTER_BYTES:], 0, 4)
    for _, handle in _block_entries(table, *handles[2:]):
        yield from _block_entries(table, *_varints(handle, 0, 2)[0])


def _block_entries(table: bytes, offset: int, size: int) -> Iterator[tuple[bytes, bytes]]:
    block, trailer = table[offset : offset + size], table[offset + size : offset + size + 5]
    if _masked(google_crc32c.value(block + trailer[:1])) != int.from_bytes(trailer[1:], "little"):
        raise ValueError
    if trailer[0]:
        block = _snappy_decompressed(block)
    restarts = int.from_bytes(block[-4:], "little")
    position, end, key = 0, len(block) - 4 * (restarts + 1), b""
    while position < end:
        (shared, fresh, length), position = _varints(block, position, 3)
        key = key[:shared] + block[position : position + fresh]
        position += fresh + length
        yield key, block[position - length : position]


def _snappy_decompressed(packed: bytes) -> bytes:
    """Checkpoints written inside Google compress their index."""
    from cramjam import DecompressionError, snappy

    try:
        if snappy.decompress_raw_len(packed) > _MOST_EXPANSION * len(packed):
            raise ValueError
        return bytes(snappy.decompress_raw(packed))
    except DecompressionError as error:
        raise ValueError from error


def _strings(raw: bytes, count: int) -> tuple[np.ndarray, int]:
    """The strings, and the checksum that the entry should have."""
    lengths, position = _varints(raw, 0, count)
    checksum = google_crc32c.value(np.array(lengths, "<u4").tobytes() + raw[position:])
    ends = (np.cumsum(lengths, dtype=np.int64) + position + 4).tolist()
    return np.array([raw[end - length : end] for end, length in zip(ends, lengths, strict=True)], STRING), checksum


def _slice_key(key: bytes, extents: list[tuple[int, int]]) -> bytes:
    name = b"".join({0: b"\x00\xff", 255: b"\xff\x00"}.get(byte, bytes([byte])) for byte in key)
    numbers = b"".join(_ordered_number(number) for extent in extents for number in extent)
    return b"\x00" + name + b"\x00\x01" + (bytes([1, len(extents)]) if extents else b"\x00") + numbers


def _ordered_number(number: int) -> bytes:
    """k big-endian bytes that start with k one-bits, so that keys sort like their numbers."""
    if number < 0:
        return b"\x7f"
    size = number.bit_length() // 7 + 1
    return (((1 << size) - 1) << 7 * size | number).to_bytes(size, "big")
