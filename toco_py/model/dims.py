"""Dimensions: integers, or symbolic values that are only known at run time."""

from __future__ import annotations

import itertools
from _blake2 import blake2b  # as in `hashlib`, which would load OpenSSL
from collections.abc import Iterable, Sequence
from typing import TypeAlias

from toco_py.errors import NodeError
from toco_py.schema.dtypes import LARGEST_INT32

_serials = itertools.count(1)
_MOST_COEFFICIENT = 2**62


class _BroadcastAtom(int):
    members: frozenset[Sym]


def _members(atom: int) -> frozenset[Sym]:
    return atom.members if isinstance(atom, _BroadcastAtom) else frozenset()


class Sym:
    """`coefficient * product(atoms) + offset`. Equal expressions have equal values at run time.

    An atom stands for one unknown: a positive atom for a size, a negative one for a value of either sign.
    What this form cannot express becomes an atom derived from the operands, so that it still equals its like.
    """

    __slots__ = ("atoms", "coefficient", "offset")

    def __init__(self, atoms: tuple[int, ...], coefficient: int = 1, offset: int = 0) -> None:
        self.atoms = atoms
        self.coefficient = coefficient
        self.offset = offset

    @property
    def broadcast_of(self) -> frozenset[Sym]:
        """The sizes that this one is the broadcast of, if it is."""
        return _members(self.atoms[0]) if self.key == (1, 0, self.atoms[0]) else frozenset()

    @property
    def cannot_be_one(self) -> bool:
        return (1 - self.offset) % self.coefficient != 0

    @property
    def key(self) -> tuple[int, ...]:
        return (self.coefficient, self.offset, *self.atoms)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sym) and self.key == other.key

    def __hash__(self) -> int:
        return hash(self.key)

    def __repr__(self) -> str:
        return "?"

    def __add__(self, other: Dim) -> Dim:
        if not isinstance(other, Sym):
            return Sym(self.atoms, self.coefficient, self.offset + int(other)) if other else self
        if other.atoms != self.atoms:
            return derived("+", *sorted((self, other), key=_key))
        coefficient, offset = self.coefficient + other.coefficient, self.offset + other.offset
        return Sym(self.atoms, coefficient, offset) if coefficient else offset

    __radd__ = __add__

    def __sub__(self, other: Dim) -> Dim:
        return self + other * -1

    def __rsub__(self, other: int) -> Dim:
        return self * -1 + other

    def __mul__(self, other: Dim) -> Dim:
        if isinstance(other, Sym):
            a, b = self._as_product(), other._as_product()
            atoms = tuple(sorted(a.atoms + b.atoms))
            if len(atoms) > 16:  # repeated squaring must not grow without bound
                return derived("*", a, b)
            return Sym(atoms, a.coefficient * b.coefficient)
        if other == 1:
            return self
        if abs(self.coefficient * other) > _MOST_COEFFICIENT:
            return derived("*", self, other)
        return Sym(self.atoms, self.coefficient * int(other), self.offset * int(other)) if other else 0

    __rmul__ = __mul__

    def __floordiv__(self, other: Dim) -> Dim:
        if not isinstance(other, Sym):
            if other == 1:
                return self
            if self._divides_exactly(other):
                return Sym(self.atoms, self.coefficient // int(other), self.offset // int(other))
            return derived("//", self, other)
        a, b = self._as_product(), other._as_product()
        atoms = list(a.atoms)
        for atom in b.atoms:
            if atom in atoms:
                atoms.remove(atom)
                continue
            # A broadcast size is a whole multiple of each size that went into it.
            wider = next((each for each in atoms if (_members(atom) or {Sym((atom,))}) <= _members(each)), None)
            if wider is None:
                return derived("//", self, other)
            atoms = sorted([*_without(atoms, wider), *derived_size("/", wider, atom).atoms])
        if a.coefficient % b.coefficient:
            return derived("//", self, other)
        coefficient = a.coefficient // b.coefficient
        return Sym(tuple(atoms), coefficient) if atoms else coefficient

    def __rfloordiv__(self, other: int) -> Dim:
        return derived("//", other, self)

    def __mod__(self, other: Dim) -> Dim:
        if not isinstance(other, Sym) and self._divides_exactly(other):
            return self.offset % int(other)
        return derived("%", self, other)

    def __rmod__(self, other: int) -> Dim:
        return derived("%", other, self)

    def _divides_exactly(self, divisor: int) -> bool:
        """Only sizes are sure not to have wrapped around."""
        return divisor > 0 and self.coefficient % divisor == 0 and self.atoms[0] > 0

    def _as_product(self) -> Sym:
        return derived("()", self) if self.offset else self


Dim: TypeAlias = int | Sym
Shape: TypeAlias = tuple[Dim, ...]


def _without(atoms: list[int], atom: int) -> list[int]:
    return atoms[: atoms.index(atom)] + atoms[atoms.index(atom) + 1 :]


def _key(dim: Dim) -> tuple[int, ...]:
    return dim.key if isinstance(dim, Sym) else (int(dim),)


def unknown_size() -> Sym:
    return Sym((next(_serials),))


def unknown_value() -> Sym:
    return Sym((-next(_serials),))


def unknown_shape(rank: int) -> Shape:
    return tuple(unknown_size() for _ in range(rank))


def derived_size(function: str, *operands: Dim) -> Sym:
    """A size that is some function of the operands: the same symbol for the same operands."""
    digest = blake2b(repr((function, [_key(dim) for dim in operands])).encode(), digest_size=16).digest()
    return Sym((int.from_bytes(digest, "little"),))


def derived(function: str, *operands: Dim) -> Sym:
    """Like `derived_size`, for a function that may be negative where an operand is."""
    size = derived_size(function, *operands)
    return size if all(map(is_size, operands)) else Sym((-size.atoms[0],))


def follows_from_sizes(value: Dim) -> bool:
    """Whether it is a small number, or sizes times and plus such numbers."""
    return abs(value) <= LARGEST_INT32 if isinstance(value, int) else value.atoms[0] > 0


def is_size(dim: Dim) -> bool:
    """Whether the value is surely not negative."""
    if isinstance(dim, Sym):
        return dim.coefficient > 0 and dim.offset >= 0 and dim.atoms[0] > 0
    return dim >= 0


def declared_shape(sizes: Iterable[int | None]) -> Shape:
    """A shape as files and users write it, with None or -1 for an unknown size."""
    return tuple(unknown_size() if size is None or size < 0 else int(size) for size in sizes)


def static(shape: Sequence[Dim]) -> tuple[int, ...] | None:
    """The shape if every size is known."""
    return None if Sym in map(type, shape) else tuple(shape)  # type: ignore[arg-type]


def with_wildcards(shape: Sequence[Dim]) -> list[int]:
    """The shape with -1 for each unknown size."""
    return [-1 if isinstance(dim, Sym) else dim for dim in shape]


def product(dims: Iterable[Dim]) -> Dim:
    result: Dim = 1
    for dim in dims:
        result = result * dim
    return result


def ceil_div(dim: Dim, divisor: int) -> Dim:
    return (dim + (divisor - 1)) // divisor


def show(shape: Sequence[Dim] | None) -> str:
    return "[...]" if shape is None else f"[{','.join(map(str, shape))}]"


def normal_axis(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise NodeError(f"axis {axis} is out of range for rank {rank}")
    return int(axis) % rank


def unify(a: Sequence[Dim], b: Sequence[Dim]) -> Shape:
    """The most exact form of two shapes that must be equal at run time."""
    if len(a) != len(b) or any(isinstance(p, int) and isinstance(q, int) and p != q for p, q in zip(a, b, strict=True)):
        raise NodeError(f"shapes {show(a)} and {show(b)} must be equal")
    return tuple(q if isinstance(q, int) else p for p, q in zip(a, b, strict=True))


def broadcast(a: Shape, b: Shape) -> Shape:
    if a == b or not b:
        return a
    rank = max(len(a), len(b))
    result: list[Dim] = []
    for p, q in zip((1,) * (rank - len(a)) + a, (1,) * (rank - len(b)) + b, strict=True):
        if p == q or q == 1:
            result.append(p)
        elif p == 1:
            result.append(q)
        elif isinstance(p, Sym):
            result.append(_broadcast_unknowns(p, q) if isinstance(q, Sym) else q)
        elif isinstance(q, Sym):
            result.append(p)
        else:
            raise NodeError(f"shapes {show(a)} and {show(b)} do not broadcast")
    return tuple(result)


def _broadcast_unknowns(a: Sym, b: Sym) -> Sym:
    """Either may be 1, so the result is a third unknown: one that absorbs `a` and `b` from then on."""
    members = (a.broadcast_of or frozenset([a])) | (b.broadcast_of or frozenset([b]))
    atom = _BroadcastAtom(derived_size("broadcast", *sorted(members, key=_key)).atoms[0])
    atom.members = members if len(members) <= 16 else frozenset()
    return Sym((atom,))
