"""Transformations that a user registers. They run with the built-in simplifications."""

from collections.abc import Callable

from toco_py.model import Kind
from toco_py.transforms.driver import Rule, Transformation, transformation

USER_RULES: list[Transformation] = []


def rewrites(*kinds: type[Kind]) -> Callable[[Rule], Transformation]:
    """Registers `function(graph, op_index) -> bool`, which is offered each operator of these kinds."""

    def register(function: Rule) -> Transformation:
        USER_RULES.append(transformation(*kinds)(function))
        return USER_RULES[-1]

    return register
