"""The lowerings and transformations that a user registers for the whole process."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

from toco_py.model import Kind
from toco_py.transforms.driver import Rule, Transformation, transformation
from toco_py.transforms.resolve.dialect import LoweringFunction, find_dialect

USER_RULES: list[Transformation] = []
_Function = TypeVar("_Function", bound=LoweringFunction)


def lowers(*ops: str, dialect: str = "tensorflow", takes_handles: bool = False) -> Callable[[_Function], _Function]:
    """Registers `function(g, *inputs, **attributes)` for a source's ops, in the place of any built-in lowering."""
    return find_dialect(f".{dialect}").lowers(*ops, takes_handles=takes_handles)


def rewrites(*kinds: type[Kind]) -> Callable[[Rule], Transformation]:
    """Registers `function(graph, op_index) -> bool`, which is offered each operator of these kinds."""

    def register(function: Rule) -> Transformation:
        USER_RULES.append(transformation(*kinds)(function))
        return USER_RULES[-1]

    return register
