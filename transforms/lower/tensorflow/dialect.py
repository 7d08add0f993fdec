"""The table of TensorFlow's lowerings, and what its graphs need besides."""

from __future__ import annotations

from collections.abc import Sequence

from toco_py.importers.tensorflow.attributes import Attributes
from toco_py.importers.tensorflow.functions import acts_outside
from toco_py.importers.tensorflow.kinds import FLOW_KINDS, Enter, Switch, TensorFlowOp
from toco_py.model import Array, Graph, Operator
from toco_py.ops.source import operands
from toco_py.schema.protos import op_definition
from toco_py.transforms.lower.tensorflow.attributes import refuse_unread
from toco_py.transforms.lower.tensorflow.flow.switches import resolve_merge, resolve_switch
from toco_py.transforms.refusals import UNSUPPORTED, Refusal
from toco_py.transforms.resolve.dialect import Dialect, Entry
from toco_py.transforms.resolve.lowering import Lowering

# The commonest first.
_MODULES = (
    "basics", "variables", "arithmetic", "arrays", "matmul", "convolution", "normalization", "functional", "lists",
    "xla", "tables", "recurrent", "state_updates", "fake_quant", "special", "matrices", "rearranging",
    "scatter", "segments", "searching", "statistics", "integers", "random", "packed", "fourier", "patches",
    "sampling", "colours", "detection", "linear_algebra", "sparse", "stateless_random", "custom", "strings",
    "gradients", "optimizers",
)  # fmt: skip
_CUT_THEM_OFF = "Cut them off with --input and --output"
_ACTS_OUTSIDE = (
    "it acts outside the model, as by writing a file, and no builtin does. Choose the other signatures with --signature"
)


class _TensorFlow(Dialect):
    rules = (resolve_switch, resolve_merge)
    structural_ops = frozenset({*FLOW_KINDS, "LoopCond"})
    function_attributes = ("f", "then_branch", "else_branch", "branches", "cond", "body")

    def lower(self, g: Lowering, entry: Entry | None, inputs: Sequence[Array]) -> list[Array]:
        options = g.resolver.options
        if (options.flex_ops or options.custom_ops) and not (entry and entry.takes_handles):
            from toco_py.transforms.lower.tensorflow.keeping import lower_or_keep

            return g.completed(lower_or_keep(g, inputs, lambda: self._to_builtins(g, entry, inputs)))
        return self._to_builtins(g, entry, inputs)

    def _to_builtins(self, g: Lowering, entry: Entry | None, inputs: Sequence[Array]) -> list[Array]:
        if entry and isinstance(attributes := g.attributes, Attributes) and entry.is_built_in:
            refuse_unread(attributes.node, entry.attributes + entry.also_reads)
        return super().lower(g, entry, inputs)

    def unsupported(self, op: Operator) -> Refusal:
        name = op.kind.name
        if acts_outside(name):
            return Refusal(op.origin, name, _ACTS_OUTSIDE, may_be_kept=True)
        reason = UNSUPPORTED if op_definition(name) else "is not a TensorFlow op"
        return Refusal(op.origin, name, reason, _CUT_THEM_OFF, may_be_kept=True)

    def prepare(self, graph: Graph) -> None:
        _recover_loops(graph)

    def restructure(self, graph: Graph) -> bool:
        return _recover_loops(graph) or _recover_conds(graph) or _drop_control_edges(graph)

    def written_variables(self, op: Operator) -> list[Array]:
        return operands(op)[:1] if op.kind.name.startswith("Assign") else operands(op)


DIALECT = _TensorFlow("TensorFlow", "toco_py.transforms.lower.tensorflow", _MODULES)
lowers = DIALECT.lowers


def _recover_loops(graph: Graph) -> bool:
    if not any(isinstance(op.kind, Enter) for op in graph):
        return False
    from toco_py.transforms.lower.tensorflow.flow.frames import recover_loops

    return recover_loops(graph)


def _recover_conds(graph: Graph) -> bool:
    if not any(isinstance(op.kind, Switch) for op in graph):
        return False
    from toco_py.transforms.lower.tensorflow.flow.conds import recover_conds

    return recover_conds(graph)


def _drop_control_edges(graph: Graph) -> bool:
    """Once nothing can be dead, nodes need not wait for what only checks or logs, which may have no lowering."""
    waiting = [op for op in graph if isinstance(op.kind, TensorFlowOp) and op.kind.controls]
    if not waiting or any(isinstance(op.kind, Switch) for op in graph):
        return False
    graph.sort()  # from here on, the order says what the edges did
    for op in waiting:
        if op in graph:
            inputs, op.kind = operands(op), op.kind.but(controls=0)
            graph.set_inputs(op, inputs)
    graph.remove_dead()
    return True
