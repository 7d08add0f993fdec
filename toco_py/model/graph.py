"""A graph: an operator list plus a named array table, and the few methods that edit them."""

from __future__ import annotations

import math
from collections.abc import Container, Iterable, Iterator, Sequence
from operator import attrgetter
from typing import Any

import numpy as np

from toco_py.errors import ConversionError
from toco_py.model.array import ANONYMOUS, MAX_SYMBOLIC_ELEMENTS, Array
from toco_py.model.dims import Shape, Sym
from toco_py.model.operator import Kind, Operator, as_list
from toco_py.schema.dtypes import ABSENT, UNTYPED, DType

_uses = attrgetter("uses")


class Outputs(Kind):
    """The user of a graph's outputs, so that being an output counts as a use."""


class Graph:
    """Within a phase an operator keeps its slot: removing leaves a hole, adding appends, and `sort` compacts."""

    def __init__(self, name: str = "main") -> None:
        self.name = name
        self.operators: list[Operator | None] = []
        self.arrays: dict[str, Array] = {}
        self.inputs: list[Array] = []
        self.sink = Operator(Outputs(), [], -1, (), name)
        self.anchor: Operator | None = None  # new operators take its place in time, and its origin
        self.touched: list[Operator] = []  # operators that the driver should look at again
        self._orphans: dict[Operator, None] = {}  # an ordered set of those that may have lost their last use
        self.generated_bytes = 0  # by folding, beyond what the operands took
        self._serial = 0
        self._has_effects = False

    def __getitem__(self, op_index: int) -> Operator:
        op = self.operators[op_index]
        assert op is not None
        return op

    def __iter__(self) -> Iterator[Operator]:
        return iter(list(filter(None, self.operators)))

    def __contains__(self, op: Operator) -> bool:
        return 0 <= op.index < len(self.operators) and self.operators[op.index] is op

    @property
    def outputs(self) -> list[Array]:
        return self.sink.inputs

    @outputs.setter
    def outputs(self, arrays: Sequence[Array]) -> None:
        self.set_inputs(self.sink, arrays)

    # Making arrays and operators

    def new_array(self, dtype: DType, shape: Shape | None, name: str | None = None) -> Array:
        name = self._free_name(name)
        array = self.arrays[name] = Array(name, dtype, shape)
        return array

    def add_input(self, dtype: DType, shape: Shape | None, name: str | None = None) -> Array:
        self.inputs.append(self.new_array(dtype, shape, name))
        return self.inputs[-1]

    def constant(self, value: Any, dtype: DType | None = None, name: str | None = None) -> Array:
        data = np.asarray(value, dtype)
        array = self.new_array(data.dtype, data.shape, name)
        array.is_constant, array.base = True, data
        return array

    def copy_constant(self, source: Array, factor: np.ndarray | None = None) -> Array:
        """A constant of this graph that shares the data of `source`, times a factor that broadcasts to it."""
        array = self.constant(source.base)
        array.dtype, array.quantization, array.factors = source.dtype, source.quantization, source.factors
        array.known_shape, array.file_fields = source.known_shape, source.file_fields
        if factor is not None:
            array.factors += (np.asarray(factor, source.dtype),)
        return array

    def absent(self) -> Array:
        """An optional operand that is left out."""
        return self.constant(np.empty(0, ABSENT))

    def add(self, kind: Kind, *inputs: Array) -> Array:
        """Appends an operator and returns its first result."""
        return self.add_operator(kind, inputs).outputs[0]

    def add_operator(
        self, kind: Kind, inputs: Sequence[Array], origin: str | None = None, names: Sequence[str] = ()
    ) -> Operator:
        types = as_list(kind.infer(*inputs))
        index, anchor = len(self.operators), self.anchor
        self._has_effects = self._has_effects or kind.has_effects
        # Without effects any order is right, and keys need not grow with the depth of inlined calls.
        order = (*anchor.order[: None if self._has_effects else 4], index) if anchor else (index,)
        op = Operator(kind, list(inputs), index, order, origin or (anchor.origin if anchor else kind.name))
        for position, array in enumerate(inputs):
            array.uses[op, position] = None
        for position, (dtype, shape) in enumerate(types):
            array = self.new_array(dtype, shape, names[position] if names else None)
            array.producer = op
            op.outputs.append(array)
        _follow_elements(op)
        self.operators.append(op)
        self.touched.append(op)
        return op

    def copy_operators(self, ops: Iterable[Operator], mapping: dict[Array, Array]) -> None:
        """Appends copies of operators, in order. `mapping` gives their operands here, and gains their results."""
        for op in ops:
            for x in op.inputs:
                if x not in mapping:
                    mapping[x] = self.copy_constant(x) if x.is_constant else self.new_array(*x.type, x.name)
                    mapping[x].is_variable, mapping[x].quantization = x.is_variable, x.quantization
            copy = self.add_operator(op.kind, [mapping[x] for x in op.inputs], op.origin, [x.name for x in op.outputs])
            for old, new in zip(op.outputs, copy.outputs, strict=True):
                new.quantization = old.quantization
                mapping[old] = new

    def inline(self, source: Graph, arguments: Sequence[Array]) -> list[Array]:
        """Appends a copy of another graph, and returns its results."""
        mapping = dict(zip(source.inputs, arguments, strict=True))
        self.copy_operators(source, mapping)
        return [mapping.get(x) or self.copy_constant(x) for x in source.outputs]

    # Editing

    def replace(self, op_index: int, *results: Array) -> bool:
        """Puts `results` in the place of an operator's outputs and removes it. Returns True, for rules to return."""
        op = self[op_index]
        for old, new in zip(op.outputs, results, strict=True):
            self.redirect(old, new)
        self.remove(op)
        return True

    def redirect(self, old: Array, new: Array) -> None:
        """Makes every user of `old` read `new`, which holds the same value and inherits its name."""
        gains = False
        if old.dtype is not UNTYPED:
            gains = new.is_constant > old.is_constant or _is_more_exact(new, old)
            if not new.is_constant and _is_more_exact(old, new):
                new.known_shape = _most_exact(new.known_shape, old.known_shape)
        for use in old.uses:
            user, position = use
            user.inputs[position] = new
            user.is_stale |= gains
            new.uses[use] = None
            self.touched.append(user)
        old.uses = {}
        if new.is_anonymous and not old.is_anonymous:
            self.pass_name(old, new)
        self._lose_use(old)

    def set_inputs(self, op: Operator, inputs: Sequence[Array]) -> None:
        """Changes an operator's operands in a way that keeps its results."""
        previous, op.inputs = op.inputs, list(inputs)
        for position, array in enumerate(previous):
            del array.uses[op, position]
        for position, array in enumerate(inputs):
            array.uses[op, position] = None
        for array in previous:
            self._lose_use(array)
        self.touched.append(op)

    def rename(self, array: Array, name: str | None) -> None:
        self.arrays.pop(array.name, None)
        array.name = self._free_name(name)
        self.arrays[array.name] = array

    def pass_name(self, old: Array, new: Array) -> None:
        name = old.name
        self.rename(old, None)
        self.rename(new, name)

    def name_results(self) -> None:
        """After their operators' origins, for which a file has no other place."""
        for op in self:
            for array in op.outputs:
                if array.is_anonymous:
                    self.rename(array, op.origin.partition(ANONYMOUS)[0] + array.name)

    def remove(self, op: Operator) -> None:
        """Removes an operator whose results nothing will use."""
        self.operators[op.index] = None
        self.set_inputs(op, ())
        for array in op.outputs:
            self.arrays.pop(array.name, None)
            array.producer = None  # no cycle is left, so the memory is free at once

    def remove_dead(self, candidates: Iterable[Operator] = ()) -> None:
        """Removes the operators that edits have left without a use, and those that only they used."""
        orphans = self._orphans
        for op in candidates:
            orphans[op] = None
        while orphans:
            op, _ = orphans.popitem()
            if not any(map(_uses, op.outputs)) and op in self and not op.kind.has_effects:
                self.remove(op)

    def refine(self, op: Operator) -> None:
        """Infers an operator's types again, and passes on any gain."""
        op.is_stale = False
        for array, (_, shape) in zip(op.outputs, as_list(op.kind.infer(*op.inputs)), strict=True):
            exact = _most_exact(array.known_shape, shape)
            if exact != array.known_shape or array.elements is not None:
                array.known_shape, array.elements = exact, None
                for user, _ in array.uses:
                    user.is_stale = True
                    self.touched.append(user)
        _follow_elements(op)

    def sort(self) -> None:
        """Compacts the live operators into an order in which they can run, and rebuilds the array table."""
        by_time = sorted(self, key=attrgetter("order"))
        self.remove_dead(by_time)
        ordered = dependencies([op for op in by_time if self.operators[op.index]])
        self.operators = list(ordered)
        self.arrays = arrays = {array.name: array for array in (*self.inputs, *self.outputs)}
        for index, op in enumerate(ordered):
            op.index, op.order = index, (index,)
            for array in op.inputs + op.outputs:
                arrays[array.name] = array
        self.anchor, self.touched, self._orphans = None, [], {}

    def dismantle(self) -> None:
        """For a graph that is done with. Without its cycles it is freed many times faster than by the collector."""
        for op in (*self, self.sink):
            op.outputs = []
            for array in op.inputs:
                array.uses.clear()

    def _free_name(self, name: str | None) -> str:
        if name is None or name[:1] == ANONYMOUS:
            name = ""
        elif name not in self.arrays:
            return name
        self._serial += 1
        return f"{name}{ANONYMOUS}{self._serial}"

    def _lose_use(self, array: Array) -> None:
        if len(array.uses) == 1:  # rules that wait for a sole user may now apply
            self.touched.append(next(iter(array.uses))[0])
        elif not array.uses:
            if array.producer:
                self._orphans[array.producer] = None
            elif array.is_constant and self.arrays.get(array.name) is array:
                del self.arrays[array.name]


def dependencies(roots: Iterable[Operator], boundary: Container[Array] = ()) -> list[Operator]:
    """The roots and all that they depend on short of `boundary`, each after its operands."""
    ordered: list[Operator] = []
    finished: dict[Operator, bool] = {}
    for root in roots:
        if root in finished:
            continue
        finished[root] = False
        stack = [(root, iter(root.inputs))]
        while stack:
            op, operands = stack[-1]
            for array in operands:
                producer = array.producer
                if producer is None or array in boundary:
                    continue
                state = finished.get(producer)
                if state is None:
                    finished[producer] = False
                    stack.append((producer, iter(producer.inputs)))
                    break
                if not state:
                    raise ConversionError(f"node {op.origin!r} is part of a cycle. Export the model again")
            else:
                finished[op] = True
                ordered.append(op)
                stack.pop()
    return ordered


def _most_exact(shape: Shape | None, other: Shape | None) -> Shape | None:
    if shape is None or other is None or len(shape) != len(other):
        return other if shape is None else shape
    return tuple(q if isinstance(p, Sym) and isinstance(q, int) else p for p, q in zip(shape, other, strict=True))


def _is_more_exact(array: Array, than: Array) -> bool:
    shape = than.known_shape
    return array.known_shape != shape and than.is_typed and _most_exact(shape, array.known_shape) != shape


def _follow_elements(op: Operator) -> None:
    if not op.outputs or op.outputs[0].dtype.kind != "i" or op.outputs[0].dtype.itemsize < 4:
        return
    for array in op.outputs:
        shape = array.static_shape
        if shape is None or math.prod(shape) > MAX_SYMBOLIC_ELEMENTS:
            return
    try:
        results = op.kind.infer_elements(*op.inputs)
    except (TypeError, IndexError, ValueError, ZeroDivisionError):  # NumPy needed a number where there is a symbol
        return
    if results is not NotImplemented:
        for array, elements in zip(op.outputs, as_list(results), strict=True):
            elements, limit = np.array(elements, object), 1 << 8 * array.dtype.itemsize - 1
            if all(isinstance(value, Sym) or -limit <= value < limit for value in elements.flat):
                array.elements = elements
