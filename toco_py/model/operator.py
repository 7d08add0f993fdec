"""An entry of a graph's operator list."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from operator import attrgetter
from typing import TYPE_CHECKING, Any, ClassVar, NoReturn

from toco_py.errors import listing, suggestion
from toco_py.model.array import Array, Type

if TYPE_CHECKING:
    from typing_extensions import Self, dataclass_transform

    from toco_py.model.graph import Graph
else:

    def dataclass_transform(**_):
        return lambda cls: cls


def as_list(results: Any) -> list[Any]:
    """What `infer` or `evaluate` gave, with an item for each result."""
    return results if isinstance(results, list) else [results]


def _is_class_variable(hint: object) -> bool:
    return hint.startswith("ClassVar") if isinstance(hint, str) else getattr(hint, "__origin__", hint) is ClassVar


@dataclass_transform(kw_only_default=True, eq_default=False)
class Kind:
    """What an operator computes. Subclasses declare their options as annotated fields and are not edited later.

    This is not a dataclass because making 150 of those would double the start-up time.
    """

    fields: ClassVar[tuple[str, ...]] = ()
    _known: ClassVar[frozenset[str]] = frozenset()
    _required: ClassVar[frozenset[str]] = frozenset()
    _key_of: ClassVar[attrgetter[Hashable]]
    code = ""  # in the BuiltinOperator enum, if it is one of those
    # Whether `evaluate` also works on arrays of Dim, so that shape arithmetic can be followed.
    is_symbolic: ClassVar[bool] = False

    def __init_subclass__(cls) -> None:
        own = [name for name, hint in cls.__annotations__.items() if not _is_class_variable(hint)]
        cls.fields = tuple(dict.fromkeys([*(f for base in cls.__bases__ for f in getattr(base, "fields", ())), *own]))
        cls._known = frozenset(cls.fields)
        cls._required = frozenset(name for name in cls.fields if not hasattr(cls, name))
        cls._key_of = attrgetter("__class__", *cls.fields)

    if not TYPE_CHECKING:

        def __init__(self, **options):
            self.__dict__ = options
            if not self._required <= options.keys() <= self._known:
                self._refuse(options)

    def _refuse(self, options: dict[str, Any]) -> NoReturn:
        for name in options.keys() - self._known:
            raise TypeError(f"{type(self).__name__} has no option {name!r}. {suggestion(name, self.fields)}")
        raise TypeError(f"{type(self).__name__} needs the options {listing(sorted(self._required - options.keys()))}")

    @property
    def name(self) -> str:
        return type(self).__name__

    @property
    def code_name(self) -> str:
        """Its name as the file format spells it."""
        return self.name if self.code in ("", "CUSTOM") else self.code

    @property
    def has_effects(self) -> bool:
        """Whether it writes state, and so must run even if nothing uses its results."""
        return False

    @property
    def is_stateful(self) -> bool:
        """Whether it reads or writes state. Such operators keep their order and are never folded or merged."""
        return self.has_effects

    @property
    def subgraphs(self) -> Sequence[Graph]:
        return ()

    def options(self) -> dict[str, Any]:
        return {field: getattr(self, field) for field in self.fields}

    def key(self) -> Hashable:
        """Equal for kinds that compute the same function."""
        return type(self)._key_of(self)

    def but(self, **changes: Any) -> Self:
        """A copy with some options changed."""
        return type(self)(**{**self.__dict__, **changes})

    def infer(self, *inputs: Any, **unused: Any) -> Type | list[Type]:
        """The type of the result, or of each result, given the input arrays."""
        raise NotImplementedError

    def evaluate(self, *inputs: Any, **unused: Any) -> Any:
        """The result, or a list of results, given NumPy inputs. NotImplemented if only a kernel can tell."""
        return NotImplemented

    def infer_elements(self, *inputs: Array) -> Any:
        """Like `evaluate`, for small integer results whose elements may be symbolic."""
        if not self.is_symbolic or all(x.is_constant for x in inputs):
            return NotImplemented
        operands = [x.symbolic() for x in inputs]
        return NotImplemented if any(x is None for x in operands) else self.evaluate(*operands)


class Operator:
    """One application of a Kind. Only `Graph` makes and edits operators."""

    __slots__ = ("index", "inputs", "is_stale", "kind", "order", "origin", "outputs")
    __match_args__ = ("kind", "inputs")

    def __init__(self, kind: Kind, inputs: list[Array], index: int, order: tuple[int, ...], origin: str) -> None:
        self.kind = kind
        self.inputs = inputs
        self.outputs: list[Array] = []
        self.index = index  # its slot in the operator list
        self.order = order  # sorts like the time at which it runs; what replaces it sorts right after it
        self.origin = origin  # the source node that it came from
        self.is_stale = False  # an input became more exact since its type was inferred

    def __repr__(self) -> str:
        return f"{self.outputs} = {self.kind.name}({', '.join(x.name for x in self.inputs)})"

    @property
    def output(self) -> Array:
        return self.outputs[0]
