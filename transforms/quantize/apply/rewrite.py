"""Builds the quantized model that a plan describes. The float model stays as it is, for the next plan."""

from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np

from toco_py import ops
from toco_py.model import Array, Graph, Model, Operator, Quantization, weights
from toco_py.ops.fused_lstm import FusedLstm
from toco_py.schema.dtypes import FLOAT32, INT8, INT16, INT32, INT64, UINT8
from toco_py.transforms.builder import Builder
from toco_py.transforms.match import reshaped
from toco_py.transforms.quantize import storage
from toco_py.transforms.quantize.apply import stand_ins
from toco_py.transforms.quantize.apply.lstm import integer_lstm
from toco_py.transforms.quantize.apply.weight_store import WeightStore
from toco_py.transforms.quantize.float_weights import every_nth
from toco_py.transforms.quantize.grids import Grid
from toco_py.transforms.quantize.kernels import WHOLE_NUMBERS, has_bias
from toco_py.transforms.quantize.plan.operands import constant_values, operand_grid
from toco_py.transforms.quantize.plan.plan import Plan
from toco_py.transforms.quantize.techniques.rounding import Rounded, unsigned_grid

_LARGEST_BIAS = {INT32: 2.0**30, INT64: 2.0**38}  # in steps
_LEAST_MULTIPLIER = 2.0**-30
_SAMPLED_ROWS = 256


class Rewritten(NamedTuple):
    """The quantized form of each graph, and of each array as its producer leaves it."""

    graphs: dict[Graph, Graph]
    arrays: dict[Array, Array]


def rewritten(model: Model, plan: Plan, store: WeightStore) -> Rewritten:
    result = Rewritten({}, {})
    for signature in model.signatures:
        _rewrite(signature.graph, plan, store, result)
    return result


def _rewrite(source: Graph, plan: Plan, store: WeightStore, result: Rewritten) -> None:
    if source not in result.graphs:
        for op in source:
            for subgraph in op.kind.subgraphs:
                _rewrite(subgraph, plan, store, result)
        rewriter = _Rewriter(source, plan, store, result.graphs)
        result.graphs[source] = rewriter.graph
        result.arrays.update((x, form) for x, (form, _) in rewriter.made.items())


class _Rewriter:
    def __init__(self, source: Graph, plan: Plan, store: WeightStore, graphs: dict[Graph, Graph]) -> None:
        self.plan, self.store, self.graphs = plan, store, graphs
        self.graph = graph = Graph(source.name)
        self.g = Builder(graph)
        self.made: dict[Array, tuple[Array, Grid | None]] = {}  # each array as its producer leaves it
        self.forms: dict[Hashable, Any] = {}  # the other forms that readers asked for
        self.halves: dict[Array, Array] = {}  # the constants that are stored as float16
        for x in source.inputs:
            self._adopt(x, graph.add_input(x.dtype, x.known_shape, x.name), plan.inputs.get(x))
        for op in source:
            graph.anchor = op  # what is added for it takes its origin
            self._copy(op)
        graph.outputs = [self._form(x, plan.wanted.get((source.sink, at))) for at, x in enumerate(source.outputs)]
        graph.sort()

    def _adopt(self, old: Array, new: Array, grid: Grid | None) -> None:
        new.known_shape, new.is_variable, new.file_fields = old.known_shape, old.is_variable, old.file_fields
        new.dtype, new.quantization = (grid.dtype, grid.quantization) if grid else (old.dtype, old.quantization)
        new.elements = None if new.quantization else old.elements
        self.made[old] = new, grid

    def _form(self, x: Array, grid: Grid | None) -> Array:
        """An array on a grid, or in its own dtype."""
        if x.is_constant and grid:
            return self._constant(x.data, grid, x.name)
        if x not in self.made:
            new = self.graph.copy_constant(x) if x.is_constant else self.graph.new_array(x.dtype, x.known_shape)
            self.graph.rename(new, x.name)
            self._adopt(x, new, None)
        array, own = self.made[x]
        if own == grid:
            return array
        if (x, grid) not in self.forms:
            divisors, g = self.plan.divisors.get(x), self.g
            if grid is None:
                array = self._add(ops.Dequantize(), array, x)
                if divisors is not None:
                    array = self._add(ops.Mul(), array, x, g.constant(divisors))
                    self.graph.rename(array, x.name)
            elif own and own.dtype.itemsize < grid.dtype.itemsize and self.plan.widens_by_cast:
                array = stand_ins.widened(self.graph, array, own, grid)
            else:
                if own is None and divisors is not None:
                    array = self._add(ops.Mul(), array, x, g.constant(1 / divisors))
                array = self._add(ops.Quantize(to=grid.dtype), array, x)
                array.quantization, array.elements = grid.quantization, None
            self.forms[x, grid] = array
        return self.forms[x, grid]  # type: ignore[no-any-return]

    def _add(self, kind: ops.Builtin, array: Array, source: Array, *others: Array) -> Array:
        return self.graph.add_operator(
            kind, [array, *others], source.producer.origin if source.producer else source.name
        ).output

    def _constant(self, values: np.ndarray, grid: Grid, name: str) -> Array:
        seed = grid.stored(weights.compact(values))
        array = self.graph.constant(np.broadcast_to(seed, values.shape), name=name)
        array.quantization = grid.quantization
        return array

    def _copy(self, op: Operator) -> None:
        kind, plan = op.kind, self.plan
        if isinstance(kind, ops.Caller):
            fields = {name: getattr(kind, name) for name in kind.fields}
            kind = kind.but(**{name: self.graphs[x] for name, x in fields.items() if isinstance(x, Graph)})
        grids = [plan.grids[x] if op in plan.integer and x.dtype == FLOAT32 else None for x in op.outputs]
        if op not in plan.integer:
            if storage.is_table_lookup(op) and plan.storage.get(op, "float16") != "float16":
                return self._adopt(op.output, self._lookup(op), None)
            kind, inputs = self._float_operands(op, kind)
        elif isinstance(kind, ops.FakeQuant):
            self.made[op.output] = self._form(op.inputs[0], grids[0]), grids[0]
            return None
        elif isinstance(kind, WHOLE_NUMBERS):
            operand = self._integer_operand(op, 0)
            self.made[op.output] = stand_ins.whole_numbers(self.graph, kind, operand, plan.grids[op.output])
            return None
        elif isinstance(kind, ops.Layer):
            inputs = self._layer_operands(op, kind)
        elif isinstance(kind, FusedLstm):
            kind, inputs = integer_lstm(self.graph, op, self._integer_operand(op, 0), plan, self.store.profiles)
        else:
            inputs = [self._integer_operand(op, position) for position in range(len(op.inputs))]
            if isinstance(kind, ops.Cast) and grids[0]:
                kind = kind.but(to=grids[0].dtype)
            elif isinstance(kind, ops.ReadVariable) and grids[0]:
                kind = kind.but(dtype=grids[0].dtype)
            elif isinstance(kind, ops.Additive):
                kind = kind.but(pot_scale_int16=False)
        new = self.graph.add_operator(kind, inputs, op.origin, [x.name for x in op.outputs])
        for old, array, grid in zip(op.outputs, new.outputs, grids, strict=True):
            self._adopt(old, array, grid)
            if grid and old in plan.divisors:  # it no longer holds the values that its name stands for
                self.graph.rename(array, None)
        return None

    def _integer_operand(self, op: Operator, position: int) -> Array:
        x = op.inputs[position]
        if x.dtype != FLOAT32:
            return self._form(x, None)
        grid = operand_grid(self.plan, op, position)
        if x.is_constant:
            return self._constant(constant_values(self.plan, op, position), grid, x.name)
        return self._form(x, grid)

    def _layer_operands(self, op: Operator, kind: ops.Layer) -> list[Array]:
        plan, filters = self.plan, op.inputs[1]
        data = operand_grid(plan, op, kind.data_input)
        inputs = [
            self._integer_operand(op, position) if position in (0, kind.data_input) else x
            for position, x in enumerate(op.inputs)
        ]
        result = plan.grids[op.output]
        bias = op.inputs[-1].data if has_bias(op) else np.zeros(filters.base.shape[kind.channel_axis], FLOAT32)
        bias = bias + plan.bias_offsets.get(op, np.float32(0))
        divisors = plan.divisors.get(op.output, np.float32(1))
        bias_dtype = INT64 if result.dtype == INT16 else INT32
        # Tiny scales would overflow the bias, or vanish from the kernel's multiplier.
        least_for_bias = np.abs(bias / divisors) / _LARGEST_BIAS[bias_dtype]
        least = np.maximum(least_for_bias, result.scale * _LEAST_MULTIPLIER) / data.scale
        if result.dtype == UINT8:
            grid = unsigned_grid(filters.data, float(least.max()), op.origin)
            inputs[1], scales = self._constant(filters.data, grid, filters.name), np.array([grid.scale], FLOAT32)
        else:
            (steps, scales), mean_error = self.store.get(op, filters, kind.channel_axis, 8, plan)
            if mean_error is not None:
                bias = bias - mean_error - self._input_mean_error(op, kind, data, Rounded(steps, scales))
            scales = scales / divisors
            least = least.max() if op in plan.per_tensor else least
            if (scales < least).any():
                steps = np.rint(steps * np.minimum(scales / least, 1).astype(FLOAT32)[:, None, None]).astype(INT8)
                scales = np.maximum(scales, least).astype(FLOAT32)
            scales = scales[:1] if op in plan.per_tensor else scales
            inputs[1] = storage.integer_constant(self.g, filters, Rounded(steps, scales), kind.channel_axis)
        scales = scales * np.float32(data.scale)
        stored = np.rint(bias.astype(float) / divisors / scales).astype(bias_dtype)
        if has_bias(op) or (stored.any() and plan.corrects_biases):
            inputs[-1] = self.graph.constant(stored, name=op.inputs[-1].name)
            inputs[-1].quantization = Quantization(scales, np.zeros(len(scales), np.int64))
        else:
            inputs[-1] = self.graph.absent()
        return inputs

    def _input_mean_error(self, op: Operator, kind: ops.Layer, grid: Grid, rounded: Rounded) -> np.ndarray:
        """A channel that hardly varies always rounds the same way, which shifts each sum that it enters."""
        x = op.inputs[kind.data_input]
        rows = self.store.profiles[x].rows
        rows = rows[every_nth(len(rows), _SAMPLED_ROWS)] / self.plan.divisors.get(x, np.float32(1))
        errors = (grid.stored(rows) - np.float32(grid.zero_point)) * np.float32(grid.scale) - rows
        means = errors.mean(0)
        means *= np.abs(means) > 3 * (errors.std(0) / len(rows) ** 0.5 + grid.scale / len(rows))
        if isinstance(kind, ops.DepthwiseConv2D):
            return np.asarray(
                rounded.steps.sum((1, 2)) * rounded.scales * np.repeat(means, len(rounded.steps) // len(means))
            )
        (steady,) = means.nonzero()
        return np.asarray(rounded.steps[..., steady].sum(1) @ means[steady] * rounded.scales, FLOAT32)

    def _float_operands(self, op: Operator, kind: Any) -> tuple[Any, list[Array]]:
        mode = self.plan.storage.get(op)
        small = storage.half_precision_operands(self.g, op, self.halves) if mode == "float16" else {}
        rounded_axes = storage.shrinkable(op, mode) if mode and mode != "float16" else {}
        for position, axis in rounded_axes.items():
            x = op.inputs[position]
            bits = 4 if mode == "int4" and storage.takes_4_bits(op, x) else 8
            is_hybrid = mode in ("dynamic", "int4") and storage.has_hybrid_kernel(op)
            key = (x, mode, axis, bits, is_hybrid)
            rounded, mean_error = self.store.get(op, x, axis, bits, self.plan)
            if key not in self.forms:
                scales = rounded.scales[:1] if op in self.plan.per_tensor and bits == 8 else rounded.scales
                stored = storage.integer_constant(self.g, x, Rounded(rounded.steps, scales), axis)
                self.forms[key] = stored if is_hybrid else self._add(ops.Dequantize(), stored, op.output)
            small[position] = self.forms[key]
            if mean_error is not None:
                small[len(op.inputs) - 1] = self.g.constant(
                    (op.inputs[-1].data if has_bias(op) else 0) - mean_error, FLOAT32
                )
            if is_hybrid and isinstance(kind, ops.FullyConnected):
                kind = kind.but(asymmetric_quantize_inputs=True)
        if op in self.plan.smoothing:
            small[0] = self._smoothed(op.inputs[0], self.plan.smoothing[op])
        return kind, [small.get(position) or self._form(x, None) for position, x in enumerate(op.inputs)]

    def _smoothed(self, x: Array, smoothing: np.ndarray) -> Array:
        key = (x, smoothing.tobytes())
        if key not in self.forms:
            g, array = self.g, self._form(x, None)
            if smoothing.ndim == 1:
                array = self._add(ops.Mul(), array, x, g.constant(1 / smoothing))
            else:
                blocks = g.reshape(array, [-1, len(smoothing)])
                rotated = self._add(ops.FullyConnected(), blocks, x, g.constant(smoothing), self.graph.absent())
                array = reshaped(self.graph, rotated, x.shape) or g.add(ops.Reshape(), rotated, g.shape(array))
            self.forms[key] = array
        return self.forms[key]  # type: ignore[no-any-return]

    def _lookup(self, op: Operator) -> Array:
        table, indices = op.inputs if isinstance(op.kind, ops.Gather) else op.inputs[::-1]
        bits = 4 if self.plan.storage[op] == "int4" and storage.takes_4_bits(op, table) else 8
        if (table, bits) not in self.forms:
            rounded = self.store.get(op, table, 0, bits, self.plan).rounded
            self.forms[table, bits] = storage.table_lookup(self.g, table, rounded)
        result: Array = self.forms[table, bits](self._form(indices, None))
        self.graph.rename(result, op.output.name)
        return result
