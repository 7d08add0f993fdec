"""Says which tensors of an 8-bit model have 16 bits, given the operators that compute in 16."""

from collections.abc import Collection, Hashable

from toco_py.model import Operator
from toco_py.schema.dtypes import INT16, DType
from toco_py.transforms.quantize.goal import Goal
from toco_py.transforms.quantize.kernels import CARRIERS, reals, ties


class Precisions:
    """Loops, branches and variables carry a value in 16 bits if any that it is set to has so many."""

    def __init__(self, integer: list[Operator], wide: Collection[Operator], goal: Goal) -> None:
        self._dtype = goal.dtype
        self._wide: set[Hashable] = {x for op in wide for x in reals(op.outputs)}
        self._wide |= {(op, position) for op in wide for position in range(len(op.inputs))}
        pending = [tie for op in integer if wide and isinstance(op.kind, CARRIERS) for tie in ties(op)]
        while True:
            count, waiting = len(self._wide), []
            for tie in pending:
                operands = [op.inputs[position] for op, position in tie.read]
                if self._wide.isdisjoint([*tie.made, *operands]):
                    waiting.append(tie)
                else:
                    self._wide.update(tie.made, tie.read)
            pending = waiting
            if len(self._wide) == count:
                break

    def dtype(self, item: Hashable) -> DType:
        """Of an array as it is made, of a variable, or of an operand as it is read."""
        return INT16 if item in self._wide else self._dtype
