"""Groups the activations that must share a grid, and finds the groups whose grid is fixed."""

from collections.abc import Collection, Hashable
from typing import NamedTuple

from toco_py import ops
from toco_py.model import Array, Model, Operator
from toco_py.schema.dtypes import FLOAT32, INT16, UINT8, DType
from toco_py.transforms.match import made_by
from toco_py.transforms.partition import Partition
from toco_py.transforms.quantize.goal import Goal
from toco_py.transforms.quantize.grids import Grid, fixed_grid, trained_grid
from toco_py.transforms.quantize.kernels import Tie, Use, activations, reals, ties
from toco_py.transforms.quantize.precisions import Precisions


class ScaleGroup(NamedTuple):
    members: list[Array]
    dtype: DType
    fixed: Grid | None  # by a kernel, by training or by the user
    is_trained: bool
    is_used: bool  # by an integer operator or interface; the grid of a float input or output may not be


class Requantized(NamedTuple):
    """An array as it is read by operators with more or fewer bits than its producer."""

    array: Array
    dtype: DType


class ScaleGroups:
    def __init__(self, model: Model, integer: Collection[Operator], wide: Collection[Operator], goal: Goal) -> None:
        operators = [op for graph in model.graphs for op in graph if op in integer]
        self._sets = Partition()
        self._dtype = Precisions(operators, wide, goal).dtype
        self._fixed: dict[Hashable, Grid] = {x: grid.as_dtype(goal.dtype) for x, grid in goal.input_grids.items()}
        self._fixed |= {op.output: grid for op in operators if op.outputs and (grid := self._fixed_result(op))}
        self.tied: dict[Use, Hashable] = {}  # for an operand, a member of the group whose grid it must have

        readers = [*operators, *(graph.sink for graph in model.entry_graphs if goal.output_dtype != FLOAT32)]
        uses = [(op, position) for op in readers if wide for position, x in enumerate(op.inputs) if x.dtype == FLOAT32]
        requantized = {use: form for use in uses if isinstance(form := self._operand(use), Requantized)}
        self.tied |= requantized
        all_ties = [tie for op in operators for tie in ties(op)]
        for tie in all_ties:
            self._sets.join(*tie.made)
            self.tied |= dict.fromkeys(tie.read, tie.made[0])
        for tie in all_ties:
            self._join_operands(tie)

        self.arrays = [x for x in self._arrays(model, operators, all_ties) if not x.is_constant]
        trained_roots = self._join_trained_ranges(operators)
        self.by_root: dict[Hashable, ScaleGroup] = {}
        forms: list[Array | Requantized] = [*self.arrays, *dict.fromkeys(requantized.values())]
        integer_interface = goal.integer_interface(model)
        for root, group in self._sets.groups(forms).items():
            members = [x.array if isinstance(x, Requantized) else x for x in group]
            dtype = group[0].dtype if isinstance(group[0], Requantized) else self._dtype(group[0])
            is_used = any(op in integer for x in members for op in (x.producer, *x.users))
            is_used |= not integer_interface.isdisjoint(members)
            self.by_root[root] = ScaleGroup(members, dtype, self._fixed.get(root), root in trained_roots, is_used)

    def _operand(self, use: Use) -> Array | Requantized:
        op, position = use
        x = op.inputs[position]
        return x if x.is_constant or self._dtype(use) == self._dtype(x) else Requantized(x, self._dtype(use))

    def root(self, x: Hashable) -> Hashable:
        return self._sets.root(x)

    def _join_operands(self, tie: Tie) -> None:
        """Operands that join the results' group need no requantization."""
        result = tie.made[0]
        if self.root(result) in self._fixed:
            return
        operands = list(map(self._operand, tie.read))
        grids = [self._fixed.get(self.root(x)) for x in operands]
        have_one_fixed_grid = len(set(grids)) == 1 and grids[0] is not None
        is_one_to_one = len(tie.made) == 1 or len(operands) == 1
        # Whole numbers have a grid that is too coarse for what is computed from them.
        is_cast = any(isinstance(x, Array) and made_by(x, ops.Cast) for x in operands)
        if have_one_fixed_grid and is_one_to_one and not is_cast:
            self._sets.join(operands[0], result)
        else:
            free = [x for x, grid in zip(operands, grids, strict=True) if not grid]
            self._sets.join(result, *(x for x in free if isinstance(x, Requantized) or not x.is_constant))

    def _arrays(self, model: Model, operators: list[Operator], all_ties: list[Tie]) -> list[Array]:
        arrays = [x for op in operators for x in activations(op)]
        for signature in model.signatures:
            arrays += reals([*signature.graph.inputs, *signature.graph.outputs])
        arrays += [x for tie in all_ties for x in tie.made if isinstance(x, Array)]
        arrays += [op.inputs[position] for op, position in self.tied]
        return list(dict.fromkeys(arrays))

    def _join_trained_ranges(self, operators: list[Operator]) -> set[Hashable]:
        """What only feeds a trained range is computed on its grid. Returns the roots of those groups."""
        trained = [op for op in operators if isinstance(op.kind, ops.FakeQuant)]
        shared = {self.root(x) for x in self.arrays if len(x.uses) > 1}
        for op in trained:
            self.tied[op, 0] = op.output
            source = self.root(self._operand((op, 0)))
            if source not in self._fixed and source not in shared and not op.inputs[0].is_constant:
                self._sets.join(op.output, source)
        return {self.root(op.output) for op in trained}

    def _fixed_result(self, op: Operator) -> Grid | None:
        dtype = self._dtype(op.output)
        match op.kind:
            case ops.FakeQuant():
                return trained_grid(op.kind, dtype)
            case ops.Cast():
                return Grid(UINT8 if op.inputs[0].dtype == UINT8 and dtype != INT16 else dtype, 1.0, 0)
            case ops.Builtin(scaling=ops.Scaling.FIXED):
                return fixed_grid(op.kind, dtype)
        return None
