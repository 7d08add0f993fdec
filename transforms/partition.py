"""Groups things that are tied together."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import TypeVar

from toco_py.model import Array, Operator

_Item = TypeVar("_Item", bound=Hashable)


class Partition:
    """Sets that can be joined."""

    def __init__(self) -> None:
        self._parents: dict[Hashable, Hashable] = {}

    def root(self, item: Hashable) -> Hashable:
        parents = self._parents
        while item in parents:
            parents[item] = item = parents.get(parents[item], parents[item])  # halves the path for the next time
        return item

    def groups(self, items: Iterable[_Item]) -> dict[Hashable, list[_Item]]:
        """The items, in order, by the roots of their sets."""
        groups: dict[Hashable, list[_Item]] = {}
        for item in items:
            groups.setdefault(self.root(item), []).append(item)
        return groups

    def join(self, first: Hashable, *others: Hashable) -> None:
        """The first's root stays the root."""
        root = self.root(first)
        for other in others:
            if (child := self.root(other)) != root:
                self._parents[child] = root


def connected_groups(ops: Sequence[Operator], connects: Callable[[Array], bool]) -> list[list[Operator]]:
    """The operators, in order, grouped by the chosen edges among them."""
    sets, members = Partition(), set(ops)
    for op in ops:
        for x in op.inputs:
            if x.producer in members and connects(x):
                sets.join(x.producer, op)
    return list(sets.groups(ops).values())
