"""How much is read of a data set that is large or endless."""

from collections.abc import Callable, Sequence
from typing import TypeVar

MOST_SAMPLES = 2000
MOST_BYTES = 1 << 30  # of an iterable without a length
_Item = TypeVar("_Item")


def spread(items: Sequence[_Item], what: str, note: Callable[[str], None], run: int = 1) -> Sequence[_Item]:
    """Evenly, as data sets are often sorted by class, and in runs of so many consecutive ones."""
    if len(items) <= MOST_SAMPLES:
        return items
    note(f"{MOST_SAMPLES:,} of the {len(items):,} {what}, evenly spread" + (f" in runs of {run}" if run > 1 else ""))
    starts = [index * len(items) // MOST_SAMPLES for index in range(0, MOST_SAMPLES, run)]
    return [item for start in starts for item in items[start : start + run]]
