"""Runs transformations on each operator until none applies."""

from collections import Counter, deque
from collections.abc import Callable, Sequence
from functools import lru_cache
from heapq import heappop, heappush
from operator import attrgetter

from toco_py.errors import ConversionError, InternalError, NodeError, UnknownRankError
from toco_py.model import Graph, Kind, Operator
from toco_py.ops.source import SourceOp

Rule = Callable[[Graph, int], bool]
Log = Callable[[str], None]

_REWRITES_PER_OPERATOR = 200


class Transformation:
    """A named rule. `run(graph, op_index)` rewrites around one operator and says whether it did.

    A rule may add operators and then decline; they are removed. One that meets an array of unknown rank declines.
    """

    def __init__(self, name: str, kinds: tuple[type[Kind], ...], run: Rule) -> None:
        self.name = name
        self.kinds = kinds
        self.run = run


def display_name(function: Callable[..., object]) -> str:
    return function.__name__.title().replace("_", "")


def transformation(*kinds: type[Kind]) -> Callable[[Rule], Transformation]:
    """Makes `function(graph, op_index) -> bool` a transformation that is offered each operator of these kinds."""
    return lambda run: Transformation(display_name(run), kinds, run)


def run(graph: Graph, rules: Sequence[Transformation], log: Log | None = None) -> bool:
    """Applies the rules to a fixed point, always at the earliest operator that is due. Says whether any applied."""
    driver = _Driver(graph, rules, log)
    while driver.sweep():
        pass
    graph.anchor = None
    return bool(driver.rewrites)


class _RulesByKind(dict[type[Kind], list[int]]):
    """The positions of the rules that take each kind. A rule may hold its model, so the cache must not hold rules."""

    def __init__(self, kinds_by_rule: Sequence[tuple[type[Kind], ...]]) -> None:
        self.kinds_by_rule = kinds_by_rule

    def __missing__(self, kind: type[Kind]) -> list[int]:
        self[kind] = [position for position, kinds in enumerate(self.kinds_by_rule) if issubclass(kind, kinds)]
        return self[kind]


_rules_by_kind = lru_cache(maxsize=32)(_RulesByKind)  # a model may have thousands of small subgraphs


class _Driver:
    def __init__(self, graph: Graph, rules: Sequence[Transformation], log: Log | None) -> None:
        self.graph = graph
        self.log = log
        self.rules = rules
        self.rules_by_kind = _rules_by_kind(tuple(map(attrgetter("kinds"), rules)))
        self.rewrites = 0
        self.last_rules: deque[str] = deque(maxlen=50)
        self.source_operators = len(graph.operators) + 50

    def sweep(self) -> bool:
        """Visits every operator, and again those that a rewrite touches."""
        graph, before, rules_by_kind = self.graph, self.rewrites, self.rules_by_kind
        waiting = [op for op in graph if op.is_stale or rules_by_kind[type(op.kind)]]
        waiting.sort(key=attrgetter("order", "index"), reverse=True)
        queued = set(waiting)
        revisits: list[tuple[tuple[int, ...], int, Operator]] = []  # a heap, which stays small
        graph.touched.clear()
        while waiting or revisits:
            is_revisit = revisits and (not waiting or revisits[0] < (waiting[-1].order, waiting[-1].index))
            op = heappop(revisits)[2] if is_revisit else waiting.pop()
            queued.remove(op)
            if graph.operators[op.index] is None:
                continue
            self._visit(op)
            if graph.touched:
                for each in graph.touched:
                    if each not in queued and (each.is_stale or rules_by_kind[type(each.kind)]) and each in graph:
                        queued.add(each)
                        heappush(revisits, (each.order, each.index, each))
                graph.touched.clear()
        return self.rewrites > before

    def _visit(self, op: Operator) -> None:
        graph, index, operators = self.graph, op.index, self.graph.operators
        if not (op.outputs and op.outputs[0].uses):
            graph.remove_dead([op])
            if op not in graph:
                return
        graph.anchor = op
        rule = None
        try:
            if op.is_stale:
                graph.refine(op)
            count, touched = len(operators), len(graph.touched)
            for position in self.rules_by_kind[type(op.kind)]:
                rule = self.rules[position]
                try:
                    if rule.run(graph, index):
                        self._record(rule, op, count)
                        return
                except UnknownRankError:
                    pass
                if len(operators) > count:  # it added some and then declined
                    graph.remove_dead(filter(None, operators[count:]))
                    del graph.touched[touched:]
                    count = len(operators)
        except NodeError as error:
            raise ConversionError(f"node {op.origin!r} ({op.kind.name}): {error}") from error
        except (ConversionError, MemoryError, OSError):
            raise
        except Exception as error:
            culprit = f"the rule {rule.name}" if rule else f"the shape rule of {op.kind.name}"
            raise InternalError.of(culprit, op.origin, error) from error

    def _record(self, rule: Transformation, op: Operator, first_added: int) -> None:
        added = list(filter(None, self.graph.operators[first_added:]))
        self.graph.remove_dead(added)
        self.rewrites += 1
        self.last_rules.append(rule.name)
        for each in added:  # inlining brings in operators that the budget has yet to allow for; it has its own limit
            self.source_operators += isinstance(each.kind, SourceOp)
        if self.rewrites > _REWRITES_PER_OPERATOR * self.source_operators:
            looping = Counter(self.last_rules).most_common(1)[0][0]
            raise InternalError.of(f"the rule {looping}", op.origin, "it keeps rewriting")
        if self.log:
            self.log(f"{rule.name}: {op.kind.name} {op.origin!r}")
