"""Finds the float operators whose results must not be rounded at all."""

from toco_py import ops
from toco_py.errors import ConversionError
from toco_py.model import Array, Model, Operator, costs
from toco_py.model.model import with_subgraphs
from toco_py.transforms.match import made_by
from toco_py.transforms.partition import Partition
from toco_py.transforms.quantize.kernels import activations, computes_in_float


def integer_arithmetic(model: Model) -> set[Operator]:
    """Floats that come only from integers and end only in integers, as where an integer kernel is lacking."""
    floats = [op for graph in model.graphs for op in graph if computes_in_float(op)]
    sets = Partition()
    for op in floats:
        sets.join(op, *activations(op))
    real = [op for op in floats if costs.multiply_adds(op) or op.kind.subgraphs or op.kind.is_stateful]
    real += [op for op in floats if isinstance(op.kind, ops.FakeQuant)]
    interfaces = (x for graph in model.graphs for x in (*graph.inputs, *graph.outputs))
    roots = {*map(sets.root, real), *map(sets.root, interfaces)}
    return {op for op in floats if sets.root(op) not in roots}


def deciding_operators(model: Model, is_strict: bool) -> set[Operator]:
    """Those that decide when a loop ends: rounded, `error > 1e-6` might hold for ever. A step count makes it safe."""
    found: set[Operator] = set()
    for op in (op for graph in model.graphs for op in graph):
        if isinstance(op.kind, ops.While):
            causes = [_causes(op.kind, test) for test in _conjuncts(op.kind.cond.outputs[0])]
            exact = [cause for cause in causes if not any(map(computes_in_float, cause))]
            has_counter = any(cause.difference(op.kind.cond) for cause in exact)
            deciding = set() if has_counter else {each for cause in causes for each in cause if computes_in_float(each)}
            if deciding and is_strict:
                raise ConversionError(
                    f"loop {op.origin!r} ends by a test of floats, and might never end in integers."
                    " Give it maximum_iterations, or drop --integer-only"
                )
            found |= deciding
    return found


def _conjuncts(test: Array) -> list[Array]:
    terms = [test]
    for term in terms:
        if both := made_by(term, ops.LogicalAnd):
            terms += [x for x in both.inputs if x not in terms]
    return [term for term in terms if not made_by(term, ops.LogicalAnd)]


def _causes(loop: ops.While, test: Array) -> set[Operator]:
    """The operators inside the loop whose values a test depends on, in this step or by way of earlier ones."""
    sources = {x: [y] for graph in loop.subgraphs for x, y in zip(graph.inputs, loop.body.outputs, strict=True)}
    pending, seen, found = [test], set[Array](), set[Operator]()
    while pending:
        if (x := pending.pop()) in seen:
            continue
        seen.add(x)
        op = x.producer
        if op is None:
            pending += sources.get(x, ())
        elif isinstance(op.kind, ops.While):
            body = op.kind.body
            sources |= {inner: outer for inner, *outer in zip(body.inputs, op.inputs, body.outputs, strict=True)}
            pending.append(body.inputs[op.outputs.index(x)])
        elif isinstance(op.kind, ops.If):
            for branch in op.kind.subgraphs:
                sources |= {inner: [outer] for inner, outer in zip(branch.inputs, op.inputs[1:], strict=True)}
                pending += [op.inputs[0], branch.outputs[op.outputs.index(x)]]
        elif isinstance(op.kind, ops.ReadVariable):  # any step may have written it
            found.update(*with_subgraphs(loop.subgraphs))
        elif not isinstance(op.kind, ops.Measuring):
            found.add(op)
            pending += op.inputs
    return found
