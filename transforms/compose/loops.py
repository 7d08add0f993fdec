"""Branches and loops. Each subgraph is specialised on the types and constants that reach it."""

from collections.abc import Callable, Sequence

from toco_py import ops
from toco_py.errors import NodeError
from toco_py.model import Array, Graph, Shape, dims
from toco_py.ops.source import resource_of
from toco_py.schema.dtypes import RESOURCE, VARIANT
from toco_py.transforms.builder import Builder, Size
from toco_py.transforms.compose.arrays import truth
from toco_py.transforms.compose.lists import TensorList

# Adds operators to a subgraph, given the arguments there, and returns the results.
Block = Callable[[Builder, list[Array]], Sequence[Array]]

Step = Callable[..., Sequence[Array]]
_MOST_UNROLLED_STEPS = 4
_MOST_ATTEMPTS = 200


def _parts(value: Array) -> list[Array]:
    return TensorList.of(value).parts if value.dtype is VARIANT else [value]


def _rebuilt(g: Builder, like: Array, parts: Sequence[Array]) -> Array:
    return TensorList.of(like).with_parts(parts).as_array(g) if like.dtype is VARIANT else parts[0]


def _regrouped(g: Builder, likes: Sequence[Array], parts: Sequence[Array]) -> list[Array]:
    remaining = iter(parts)
    return [_rebuilt(g, like, [next(remaining) for _ in _parts(like)]) for like in likes]


def _capture(graph: Graph, x: Array) -> Array:
    """An outer value that does not change, inside a subgraph. Constants need no operand."""
    if x.is_constant:
        return graph.copy_constant(x)
    inner = graph.add_input(*x.type)
    inner.elements = x.symbolic()
    return inner


def _subgraph(g: Builder, name: str, block: Block, arguments: Callable[[Builder], list[Array]]) -> Builder:
    inner = g.subgraph(name)
    inner.graph.outputs = list(block(inner, arguments(inner)))
    inner.finish()
    return inner


def _widened(g: Builder, value: Array, other: Array, known: Sequence[Array]) -> Array:
    """`value`, in a form that can also hold `other`."""
    if value.dtype != other.dtype:
        raise NodeError(f"one of its values is {value!r} on one path and {other!r} on another")
    if value.dtype is not VARIANT:
        return value
    return TensorList.of(value).widened(g, TensorList.of(other), known).as_array(g)


def _same_resource(a: Array, b: Array) -> None:
    if resource_of(a) is not resource_of(b):
        raise NodeError("it chooses a variable or table at run time, which TFLite cannot. Choose among their values")


def branch(
    g: Builder,
    predicate: Array,
    if_true: Block,
    if_false: Block,
    values: Sequence[Array],
    may_guard_shapes: bool = False,
) -> list[Array]:
    """Runs one of two blocks on `values`."""
    if predicate.is_constant:
        return list((if_true if predicate.data.any() else if_false)(g, list(values)))
    parts = [part for value in values for part in _parts(value)]

    def arguments(inner: Builder) -> list[Array]:
        return _regrouped(inner, values, [_capture(inner.graph, part) for part in parts])

    then, otherwise = _subgraph(g, "then", if_true, arguments), _subgraph(g, "else", if_false, arguments)
    pairs = []
    for a, b in zip(then.graph.outputs, otherwise.graph.outputs, strict=True):
        for _ in range(2):  # allocating one side may make it ragged
            a = _widened(then, a, b, then.graph.inputs)
            b = _widened(otherwise, b, a, otherwise.graph.inputs)
        _same_resource(a, b)
        pairs.append((a, b))
    likes = [a for a, _ in pairs if a.dtype is not RESOURCE]
    for side, inner in enumerate((then, otherwise)):
        inner.graph.outputs = [part for pair in pairs if pair[0].dtype is not RESOURCE for part in _parts(pair[side])]
    kind = ops.If(then_branch=then.graph, else_branch=otherwise.graph, may_guard_shapes=may_guard_shapes)
    op = g.graph.add_operator(kind, [predicate, *(part for part in parts if not part.is_constant)])
    results = iter(_regrouped(g, likes, op.outputs))
    outcome = [g.graph.copy_constant(a) if a.dtype is RESOURCE else next(results) for a, _ in pairs]
    for graph in kind.subgraphs:
        graph.sort()
    return outcome


def loop(
    g: Builder, cond: Block, body: Block, variables: Sequence[Array], captured: Sequence[Array] = ()
) -> list[Array]:
    """Both blocks take the variables and then the captured values. `body` returns the variables' next values."""
    state = _Loop(g, body, variables, captured)
    inner, results = state.settle()
    carried = [part for result in results for part in _parts(result)]
    inner.graph.outputs = carried + inner.graph.inputs[len(carried) :]
    inner.graph.sort()
    test = _subgraph(g, "cond", cond, state.arguments)
    test.graph.outputs = [truth(test, test.graph.outputs[0])]
    test.graph.sort()
    operands = [*state.initial_parts(), *(x for x in state.fixed if not x.is_constant)]
    op = g.graph.add_operator(ops.While(cond=test.graph, body=inner.graph), operands)
    return _regrouped(g, state.variables, op.outputs)


def _shapes(values: Sequence[Array]) -> list[list[Shape | None]]:
    return [[part.known_shape for part in _parts(value)] for value in values]


class _Loop:
    """Lowers a body for the shapes that the variables start with, and widens those until they hold throughout."""

    def __init__(self, g: Builder, body: Block, variables: Sequence[Array], captured: Sequence[Array]) -> None:
        self.g, self.body, self.captured = g, body, captured
        self.variables = list(variables)
        self.attempts = 0
        self.shapes = _shapes(variables)
        self.fixed = [part for value in captured for part in _parts(value)]

    def initial_parts(self) -> list[Array]:
        return [part for value in self.variables for part in _parts(value)]

    def arguments(self, inner: Builder) -> list[Array]:
        pairs = zip(self.initial_parts(), (shape for shapes in self.shapes for shape in shapes), strict=True)
        parts = [inner.graph.add_input(part.dtype, shape) for part, shape in pairs]
        parts += [_capture(inner.graph, part) for part in self.fixed]
        return _regrouped(inner, [*self.variables, *self.captured], parts)

    def settle(self) -> tuple[Builder, list[Array]]:
        """The body and its results."""
        widened: set[dims.Dim] = set()
        for attempt in range(_MOST_ATTEMPTS):
            inner, results, misfits = self._try_body()
            loose = [
                shapes if index in misfits else [_holding(*pair, widened) for pair in zip(shapes, found, strict=True)]
                for index, (shapes, found) in enumerate(zip(self.shapes, _shapes(results), strict=True))
            ]
            if loose == self.shapes and not misfits:
                return inner, results
            is_uniform = loose != self.shapes and not attempt and self._rows_keep_their_shape(results, misfits)
            is_settled, self.shapes = loose == self.shapes, loose
            for index in misfits if is_settled or is_uniform else ():
                items = TensorList.of(self.variables[index])
                items = items.widened(self.g, TensorList.of(results[index]), [*self.fixed, *self.initial_parts()])
                is_sure = items.is_uniform or (is_uniform and not items.shapes)
                self.variables[index] = items._replace(is_uniform=is_sure).as_array(self.g)
                self.shapes[index] = [part.known_shape for part in items.parts]
        raise NodeError("the shapes of its variables do not settle. Give the loop's inputs static shapes")

    def _try_body(self) -> tuple[Builder, list[Array], list[int]]:
        """Also says which lists the body leaves in a wider form than they had."""
        self.attempts += 1
        with self.g.attempt(self.attempts):
            inner = _subgraph(self.g, "body", self.body, self.arguments)
        pairs = zip(list(inner.graph.outputs), self.variables, strict=True)
        results = [_widened(inner, result, value, inner.graph.inputs) for result, value in pairs]
        lists = [index for index, value in enumerate(self.variables) if value.dtype is VARIANT]
        misfits = [i for i in lists if TensorList.of(self.variables[i]).form != TensorList.of(results[i]).form]
        return inner, results, misfits

    def _rows_keep_their_shape(self, first: list[Array], lists: list[int]) -> bool:
        """Whether the second step gives the shapes that the first gave, so that every step does.

        An RNN's state may have a batch size of its own, which the first step broadcasts with the input's for good.
        """
        if not lists or any(TensorList.of(self.variables[index]).rows for index in lists):
            return False
        before, after = self.shapes, _shapes(first)
        self.shapes = [before[index] if index in lists else shapes for index, shapes in enumerate(after)]
        second = self._try_body()[1]
        self.shapes = before

        def without_lengths(values: list[Array]) -> list[object]:
            return [[shape and shape[i in lists :] for shape in shapes] for i, shapes in enumerate(_shapes(values))]

        return without_lengths(first) == without_lengths(second)


def _holding(shape: Shape | None, result: Shape | None, widened: set[dims.Dim]) -> Shape | None:
    """A variable's shape, with a symbol of its own for each size that the body changes."""
    if shape is None or result is None or len(shape) != len(result):
        return None
    loose = tuple(p if p == q or p in widened else dims.unknown_size() for p, q in zip(shape, result, strict=True))
    widened.update(new for new, old in zip(loose, shape, strict=True) if new != old)
    return loose


def repeat(
    g: Builder, count: Size, step: Step, variables: Sequence[Array], captured: Sequence[Array] = ()
) -> list[Array]:
    """Replaces the variables by `step(g, index, *variables, *captured)`, `count` times. A few steps need no WHILE."""
    if isinstance(count, int) and count <= _MOST_UNROLLED_STEPS:
        for index in range(count):
            variables = step(g, g.array(index), *variables, *captured)
        return list(variables)
    return loop(
        g,
        lambda inner, values: [inner.less(values[0], values[-1])],
        lambda inner, values: [inner.plus(values[0], 1), *step(inner, *values[:-1])],
        [g.array(0), *variables],
        [*captured, g.array(count)],
    )[1:]


def case(g: Builder, index: Array, branches: Sequence[Block], values: Sequence[Array]) -> list[Array]:
    """Runs the block with this index on `values`, by a binary search. An index out of range takes the last one."""

    def among(first: int, end: int) -> Block:
        def block(inner: Builder, arguments: list[Array]) -> Sequence[Array]:
            if end - first == 1:
                return branches[first](inner, arguments[1:])
            middle = (first + end) // 2
            is_early = inner.less(arguments[0], middle)
            return branch(inner, is_early, among(first, middle), among(middle, end), arguments)

        return block

    index = g.where(g.less(index, 0), len(branches), index)
    return list(among(0, len(branches))(g, [index, *values]))
