"""Finds the operators of recurrent cells. Their errors add up from step to step, so 8 bits are too few for them."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping

from toco_py import ops
from toco_py.model import Array, Model, Operator, weights
from toco_py.transforms.quantize.kernels import CARRIERS, has_stored_weights, reals, ties

Edges = Mapping[Hashable, list[Hashable]]  # between operators, float arrays and variables
_LEAST_UNROLLED_STEPS = 3
_GATES = ops.Tanh | ops.Logistic


def recurrent_operators(model: Model) -> set[Operator]:
    """Those on a cycle through a loop, a variable or unrolled steps, and those that compute the terms of its gates."""
    operators = [op for graph in model.graphs for op in graph]
    sources = _sources(operators)
    cycles = list(_cycles(sources))
    if steps := _unrolled_steps(operators):
        for first, other in steps:
            sources[first].append(other)
            sources[other].append(first)
        # Transformers share weights between their blocks too.
        unrolled = [cycle for cycle in _cycles(sources) if not _has(cycle, ops.Softmax) and _has(cycle, _GATES)]
        cycles += map(_with_outer_steps, unrolled)
    cells = [cycle for cycle in cycles if _has(cycle, ops.Arithmetic | ops.Layer) and not _has(cycle, ops.FakeQuant)]
    found = {op for cell in cells for op in cell}
    return found | _gate_terms(found, sources)


def _has(operators: list[Operator], kinds: object) -> bool:
    return any(isinstance(op.kind, kinds) for op in operators)  # type: ignore[arg-type]


def _sources(operators: list[Operator]) -> dict[Hashable, list[Hashable]]:
    """For each node, those that its value comes from."""
    sources: dict[Hashable, list[Hashable]] = defaultdict(list)
    for op in operators:
        if isinstance(op.kind, CARRIERS):
            for tie in ties(op):
                first, *others = tie.made
                sources[first] += [reader.inputs[position] for reader, position in tie.read]
                for x in others:
                    sources[x].append(first)
        else:
            sources[op] += [x for x in reals(op.inputs) if not x.is_constant]
            for x in reals(op.outputs):
                sources[x].append(op)
    return sources


def _unrolled_steps(operators: list[Operator]) -> list[tuple[Operator, Operator]]:
    """Pairs of dense layers with the same weights."""
    if sum(isinstance(op.kind, _GATES) for op in operators) < _LEAST_UNROLLED_STEPS:
        return []
    pool, readers = weights.ConstantPool(), defaultdict[Array, list[Operator]](list)
    for op in operators:
        if isinstance(op.kind, ops.FullyConnected) and has_stored_weights(op):
            readers[pool.first_equal(op.inputs[1])].append(op)
    return [
        (first, op) for first, *others in readers.values() if len(others) + 1 >= _LEAST_UNROLLED_STEPS for op in others
    ]


def _with_outer_steps(cycle: list[Operator]) -> list[Operator]:
    """The first step's gates come before the cycle, and the last step's after it."""
    found = dict.fromkeys(cycle)
    for op in cycle:  # which grows
        neighbours = [*(x.producer for x in reals(op.inputs)), *(user for x in reals(op.outputs) for user in x.users)]
        for other in neighbours:
            if other and other not in found and isinstance(other.kind, ops.Arithmetic | ops.Split | _GATES):
                found[other] = None
                cycle.append(other)
    return cycle


def _cycles(sources: Edges) -> Iterator[list[Operator]]:
    """The operators of each strongly connected component, by Kosaraju's algorithm."""
    readers: dict[Hashable, list[Hashable]] = defaultdict(list)
    for node, others in sources.items():
        for other in others:
            readers[other].append(node)
    seen: set[Hashable] = set()
    finished = [node for root in sources for node in _postorder(root, sources, seen)]
    seen = set()
    for root in reversed(finished):
        if len(component := list(_postorder(root, readers, seen))) > 1:
            yield [node for node in component if isinstance(node, Operator)]


def _postorder(root: Hashable, edges: Edges, seen: set[Hashable]) -> Iterator[Hashable]:
    stack = [] if root in seen else [(root, iter(edges.get(root, ())))]
    seen.add(root)
    while stack:
        following = next((node for node in stack[-1][1] if node not in seen), None)
        if following is None:
            yield stack.pop()[0]
        else:
            seen.add(following)
            stack.append((following, iter(edges.get(following, ()))))


def _gate_terms(cells: set[Operator], sources: Edges) -> set[Operator]:
    """The layers that project a cell's input, and the operators that bring their results to the gates."""
    pending: list[Hashable] = [op for op in cells if isinstance(op.kind, ops.Additive)]
    seen, found = {*pending, *cells}, set()
    while pending:
        for node in sources.get(pending.pop(), ()):
            if node in seen:
                continue
            seen.add(node)
            if not isinstance(node, Operator):
                pending.append(node)
            elif isinstance(node.kind, ops.Layer):
                found.add(node)
            elif isinstance(node.kind, ops.Mover | ops.Additive):
                found.add(node)
                pending.append(node)
    return found
