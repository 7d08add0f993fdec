"""Finds the weights that a parser has copied out of a file, so that views of the file can stand for them."""

import numpy as np

from toco_py.model import weights

LEAST_FILE_BYTES = 1 << 22  # a smaller file's weights may as well be copies
_LEAST_TENSOR_BYTES = 1 << 12
_SOUGHT_BYTES = 64


class Locator:
    """Takes tensors in the file's order, so that all its searches together read the file once."""

    def __init__(self, contents: np.ndarray) -> None:
        self._contents = contents
        self._mapping = weights.mapping_of(contents)
        self._end = 0

    def offset_of(self, raw: bytes) -> int | None:
        """None for a small tensor, or one that is not found."""
        if self._mapping is None or len(raw) < _LEAST_TENSOR_BYTES:
            return None
        for skipped in (0, len(raw) // 2):  # its start, such as an embedding's row of zeros, may also occur earlier
            start = self._mapping.find(raw[skipped : skipped + _SOUGHT_BYTES], self._end + skipped) - skipped
            if start < 0:
                self._mapping = None  # the order is not the file's
                return None
            found = self._contents[start : start + len(raw)]
            is_equal = len(found) == len(raw) and raw.startswith(found.data)
            weights.release(found)
            if is_equal:
                self._end = start + len(raw)
                return start
        return None
