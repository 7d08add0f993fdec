"""Runs graphs of builtins in NumPy, with their loops, branches, variables and tables."""

import sys
from collections.abc import Container, Sequence
from typing import Any, NamedTuple

import numpy as np

from toco_py import ops
from toco_py.errors import ConversionError
from toco_py.model import Array, Graph, Operator
from toco_py.model.graph import dependencies
from toco_py.model.operator import as_list
from toco_py.model.quantized import real_values, stored_values
from toco_py.schema.dtypes import RESOURCE


class EndlessLoopError(ConversionError):
    """A loop went past the evaluator's limit."""


class _Step(NamedTuple):
    op: Operator
    last_used: list[Array]  # the results that nothing needs after it


def _schedule(graph: Graph) -> list[_Step]:
    steps = [_Step(op, []) for op in dependencies(sorted(graph, key=lambda op: op.order))]
    needed = set(graph.outputs)
    for op, last_used in reversed(steps):
        last_used += dict.fromkeys(x for x in (*op.inputs, *op.outputs) if x.producer and x not in needed)
        needed.update(last_used)
    return steps


class Evaluator:
    """Variables and tables carry over from one run to the next. A quantized array holds its real values."""

    def __init__(self, most_iterations: int = sys.maxsize) -> None:
        self._most_iterations = most_iterations
        self._resources: dict[object, Any] = {}
        self._initialized: set[Graph] = set()
        self._schedules: dict[Graph, list[_Step]] = {}

    def run(self, graph: Graph, inputs: Sequence[Any]) -> list[Any]:
        values = self.trace(graph, inputs, kept=())
        return [values[x] for x in graph.outputs]

    def trace(self, graph: Graph, inputs: Sequence[Any], kept: Container[Array] | None = None) -> dict[Array, Any]:
        """The values of the graph's outputs, and of the `kept` arrays that it computes: by default, all."""
        if graph not in self._schedules:
            self._schedules[graph] = _schedule(graph)
        values = dict(zip(graph.inputs, inputs, strict=True))
        for op, last_used in self._schedules[graph]:
            try:
                with np.errstate(all="ignore"):
                    results = self._evaluate(op, [_value(x, values) for x in op.inputs])
                    values.update((x, _typed(x, value)) for x, value in zip(op.outputs, as_list(results), strict=True))
            except (ValueError, TypeError, LookupError, ZeroDivisionError) as error:
                raise ConversionError(
                    f"node {op.origin!r} fails on the inputs: {error}. Give valid ones with --samples"
                ) from None
            for x in last_used:
                if kept is not None and x not in kept:
                    del values[x]
        return values | {x: _value(x, values) for x in graph.outputs}

    def _evaluate(self, op: Operator, operands: list[Any]) -> Any:
        kind, resources = op.kind, self._resources
        match kind:
            case ops.If():
                return self.run(kind.then_branch if operands[0].item() else kind.else_branch, operands[1:])
            case ops.While():
                for _ in range(self._most_iterations):
                    if not self.run(kind.cond, operands)[0].item():
                        return operands
                    operands = self.run(kind.body, operands)
                raise EndlessLoopError(
                    f"loop {op.origin!r} does not end on random inputs. Give valid ones with --samples"
                )
            case ops.CallOnce():
                if kind.initializer not in self._initialized:
                    self._initialized.add(kind.initializer)
                    self.run(kind.initializer, [])
                return []
            case ops.VarHandle() | ops.Hashtable():
                return kind.key()
            case ops.ReadVariable():
                return resources[operands[0]]
            case ops.AssignVariable():
                resources[operands[0]] = operands[1]
                return []
            case ops.HashtableImport():
                resources[operands[0]] = dict(zip(operands[1].flat, operands[2].flat, strict=True))
                return []
            case ops.HashtableFind():
                table, keys, default = resources[operands[0]], operands[1], operands[2].flat[0]
                return np.array([table.get(key, default) for key in keys.flat], op.output.dtype).reshape(keys.shape)
            case ops.HashtableSize():
                return np.array([len(resources[operands[0]])])
            case ops.Quantize() | ops.Dequantize():
                return operands[0]
            case ops.Cast() if op.inputs[0].quantization:  # it reads the stored integers
                return real_values(op.output, stored_values(op.inputs[0], operands[0]))
        results = kind.evaluate(*operands)
        if results is NotImplemented:
            raise ConversionError(
                f"node {op.origin!r} ({kind.name}) has no NumPy form. Verify with --reference tensorflow"
            )
        return results


def _value(x: Array, values: dict[Array, Any]) -> Any:
    return real_values(x, x.data) if x.is_constant else values[x]


def _typed(x: Array, value: Any) -> Any:
    if x.dtype == RESOURCE:
        return value
    if x.quantization:
        return real_values(x, stored_values(x, value))
    return np.asarray(value, x.dtype) if x.dtype.hasobject else np.asarray(value).astype(x.dtype, copy=False)
