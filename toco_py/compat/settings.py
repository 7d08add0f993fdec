"""The small classes of `tf.lite`. Wherever one of them is expected, TensorFlow's own serves too."""

from collections.abc import Callable, Collection, Iterable, Iterator
from enum import Enum
from typing import Any, ClassVar

from toco_py.errors import ConversionError, suggestion


class Optimize(Enum):
    DEFAULT = "DEFAULT"
    OPTIMIZE_FOR_SIZE = "OPTIMIZE_FOR_SIZE"
    OPTIMIZE_FOR_LATENCY = "OPTIMIZE_FOR_LATENCY"
    EXPERIMENTAL_SPARSITY = "EXPERIMENTAL_SPARSITY"


class OpsSet(Enum):
    TFLITE_BUILTINS = "TFLITE_BUILTINS"
    SELECT_TF_OPS = "SELECT_TF_OPS"
    TFLITE_BUILTINS_INT8 = "TFLITE_BUILTINS_INT8"
    EXPERIMENTAL_TFLITE_BUILTINS_ACTIVATIONS_INT16_WEIGHTS_INT8 = (
        "EXPERIMENTAL_TFLITE_BUILTINS_ACTIVATIONS_INT16_WEIGHTS_INT8"
    )
    EXPERIMENTAL_STABLEHLO_OPS = "EXPERIMENTAL_STABLEHLO_OPS"


class constants:
    """`tf.compat.v1.lite.constants`."""

    FLOAT, FLOAT16, STRING = "float32", "float16", "string"
    INT8, INT16, INT32, INT64, QUANTIZED_UINT8 = "int8", "int16", "int32", "int64", "uint8"
    TFLITE, GRAPHVIZ_DOT = 2, 3


class UnknownSettingError(ConversionError, AttributeError):
    """An attribute that no converter has was set."""


class Settings:
    """Refuses to set an attribute that the class does not declare, since a misspelt one would have no effect."""

    # Attributes of TensorFlow's converter that change nothing here, with their defaults.
    needless: ClassVar[dict[str, Any]] = {}
    # Those that ask for what is not done here, with their defaults, which may be set.
    unsupported: ClassVar[dict[str, Any]] = {}

    def __init_subclass__(cls) -> None:
        for name, default in (cls.needless | cls.unsupported).items():
            setattr(cls, name, default)

    def __setattr__(self, name: str, value: Any) -> None:
        if not hasattr(type(self), name):
            choices = [each for each in dir(self) if not each.startswith("__") and not callable(getattr(self, each))]
            choices.sort(key=lambda each: each in self.needless or each in self.unsupported or each[0] == "_")
            raise UnknownSettingError(f"{type(self).__name__} has no attribute {name!r}. {self._hint(name, choices)}")
        if name in self.unsupported and value not in (self.unsupported[name], None, [], ()):
            raise ConversionError(f"{name} = {value!r} is not supported. Leave it unset")
        super().__setattr__(name, value)

    def _hint(self, name: str, choices: list[str]) -> str:
        return suggestion(name, choices)


class TargetSpec(Settings):
    supported_ops: Collection[Any] = ()
    supported_types: Collection[Any] = ()
    needless = {
        "experimental_select_user_tf_ops": (),
        "experimental_supported_backends": None,
        "_experimental_custom_op_registerers": (),
        "_experimental_supported_accumulation_type": None,
    }

    def __init__(
        self,
        supported_ops: Collection[Any] | None = None,
        supported_types: Collection[Any] | None = None,
        experimental_select_user_tf_ops: Collection[str] | None = None,
        experimental_supported_backends: Collection[str] | None = None,
    ) -> None:
        self.supported_ops = {OpsSet.TFLITE_BUILTINS} if supported_ops is None else supported_ops
        self.supported_types = supported_types or set()
        self.experimental_select_user_tf_ops = experimental_select_user_tf_ops or set()
        self.experimental_supported_backends = experimental_supported_backends


class RepresentativeDataset:
    """Samples for calibration, from a function that starts them afresh."""

    def __init__(self, input_gen: Callable[[], Iterable[Any]]) -> None:
        self.input_gen = input_gen

    def __iter__(self) -> Iterator[Any]:
        return iter(self.input_gen())
