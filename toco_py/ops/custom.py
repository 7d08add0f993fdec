"""Operators that are not builtins: the runtime finds their kernels by name."""

from toco_py.model import Array, Type
from toco_py.ops.base import Builtin
from toco_py.schema.dtypes import TO_TFLITE

__all__ = ["DETECTION", "Custom"]

DETECTION = "TFLite_Detection_PostProcess"  # LiteRT ships it. It gives boxes, classes, scores and their count


class Custom(Builtin):
    code, dtypes, max_rank = "CUSTOM", frozenset(TO_TFLITE), 32
    custom_code: str
    custom_options: bytes
    result_types: tuple[Type, ...]
    is_pure: bool = False
    acts_outside: bool = False  # it must run even if nothing reads its results

    @property
    def name(self) -> str:
        return self.custom_code

    @property
    def has_effects(self) -> bool:
        return self.acts_outside

    @property
    def is_stateful(self) -> bool:
        return not self.is_pure

    def infer(self, *inputs: Array) -> list[Type]:
        return list(self.result_types)
