"""Orders a graph so that what the accelerator takes is one partition if it can be, and says what is left.

The runtime cuts a graph into turns for the CPU and for the GPU, each as long as its operands allow. It starts with the
side of the first operator, and delegates only the longest of the GPU's turns.
"""

from collections import Counter

from toco_py.errors import listing
from toco_py.model import Graph, Operator
from toco_py.transforms.targets.gpu import kernels
from toco_py.transforms.targets.gpu.building import stored_half

_MOST_REASONS = 6


def order_and_describe(graph: Graph) -> list[str]:
    """Needs a sorted graph. Returns lines for the summary."""
    operators = [op for op in graph if not (op.outputs and stored_half(op.output))]
    problems = {op: reason for op in operators if (reason := kernels.problem(op))}
    turns: dict[Operator | None, int] = {}  # even ones are the CPU's
    for op in operators:
        earliest = max((turns.get(x.producer, 0) for x in op.inputs), default=0)
        turns[op] = earliest + (earliest + (op not in problems)) % 2
    if not any(op.kind.is_stateful for op in operators):
        for op in graph:
            op.order = (turns.get(op, 1), op.index)
        graph.sort()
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
