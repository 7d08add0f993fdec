"""How much is read of a data set that is large or endless."""

from collections.abc import Callable, Sequence
from typing import TypeVar

MOST_SAMPLES = 2000
MOST_BYTES = 1 << 30  # of an iterable without a length
_Item = TypeVar("_Item")


def spread(items: Sequence[_Item], what: str, note: Callable[[str], None]) -> Sequence[_Item]:
    """Evenly, as data sets are often sorted by class."""
    if len(items) <= MOST_SAMPLES:
        return items
    note(f"{MOST_SAMPLES:,} of the {len(items):,} {what}, evenly spread")
    return [items[index * len(items) // MOST_SAMPLES] for index in range(MOST_SAMPLES)]
