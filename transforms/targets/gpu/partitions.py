"""Orders a graph so that what the accelerator takes is one partition if it can be, and says what is left.

The runtime cuts a graph into turns for the CPU and for the GPU, each as long as its operands allow. It starts with the
side of the first operator, and delegates only the longest of the GPU's turns.
"""

from collections import Counter

from toco_py.errors import listing
from toco_py.model import Array, Graph, Operator
from toco_py.transforms.targets.gpu import kernels
from toco_py.transforms.targets.litert.gpu_merges import computed_copy
from toco_py.transforms.targets.spellings import stored_half

_MOST_REASONS = 6


Turns = dict[Operator | None, int]  # even ones are the CPU's


def _turns(graph: Graph) -> Turns:
    """Needs a sorted graph. Operators with state keep their order. The widening of a float16 constant has no turn."""
    turns: Turns = {}
    stateful_turn = 0
    for op in graph:
        if op.outputs and stored_half(op.output):
            continue
        is_stateful = op.kind.is_stateful
        earliest = max((turns.get(x.producer, 0) for x in op.inputs), default=0)
        earliest = max(earliest, stateful_turn) if is_stateful else earliest
        is_taken = kernels.problem(op) is None
        turns[op] = earliest if earliest % 2 == is_taken else earliest + 1
        stateful_turn = turns[op] if is_stateful else stateful_turn
    return turns


def copy_results_that_leave(graph: Graph) -> None:
    """A tensor with one reader on the GPU may be fused away, even if it is an output or the CPU reads it too."""
    turns = _turns(graph)
    for op in graph:
        turn = turns.get(op, 0)
        if turn % 2 == 0:
            continue
        for y in op.outputs:
            outside = [user for user in y.users if turns.get(user) != turn]
            if outside and len(y.users) - len(outside) == 1:
                graph.anchor = op
                _redirect(graph, outside, y, computed_copy(graph, y))
    graph.anchor = None


def _redirect(graph: Graph, users: list[Operator], old: Array, new: Array) -> None:
    for user in users:
        graph.set_inputs(user, [new if x is old else x for x in user.inputs])


def order_by_turns(graph: Graph) -> Turns:
    """So that what the CPU can do at once does not cut what follows in two."""
    turns = _turns(graph)
    for op in graph:
        op.order = (turns.get(op, 1), op.index)
    graph.sort()
    return turns


def describe(graph: Graph, turns: Turns) -> list[str]:
    """Lines for the summary."""
    operators = [op for op in graph if op in turns]
    problems = {op: reason for op in operators if turns[op] % 2 == 0 and (reason := kernels.problem(op))}
    sizes = Counter(turn for turn in turns.values() if turn % 2)
    count = max(sizes.values(), default=0)
    if count == len(operators):
        return [f"all {count:,} operators"]
    lines = [f"{count:,} of {len(operators):,} operators. The rest run on the CPU:"]
    nodes: dict[str, list[str]] = {}
    for op, reason in problems.items():
        place = _place(turns[op], sizes)
        nodes.setdefault(f"{op.kind.code_name}{place}: {reason}", []).append(op.origin)
    lines += [f"{cause} ({listing(dict.fromkeys(names), 2)})" for cause, names in list(nodes.items())[:_MOST_REASONS]]
    if len(nodes) > _MOST_REASONS:
        lines.append(f"and operators for {len(nodes) - _MOST_REASONS} more reasons")
    if stranded := len(operators) - count - len(problems):
        lines.append(f"{stranded:,} more, which those cut off from the largest partition")
    return lines


def _place(turn: int, sizes: Counter[int]) -> str:
    if not sizes:
        return ""
    if turn < min(sizes):
        return " at the start"
    return " at the end" if turn > max(sizes) else " in the middle"
