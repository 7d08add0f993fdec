"""What the user chose about the file to write."""

from typing import NamedTuple


class Options(NamedTuple):
    pass
