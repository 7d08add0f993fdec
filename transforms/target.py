"""What the phases ask of the runtime that a file is for. The targets themselves are in `targets/`."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING

from toco_py.errors import ConversionError
from toco_py.model import Graph, Model, Operator
from toco_py.schema.dtypes import DType
from toco_py.transforms.driver import Log, Transformation
from toco_py.transforms.options import MODES, Observer, Options

if TYPE_CHECKING:
    from toco_py.runtimes.runner import Runtime


class Target:
    """A target's package has one of these, named TARGET. The defaults suit a runtime with LiteRT's own kernels."""

    name = "the runtime"  # in messages
    needs_static_shapes = False  # an open batch then becomes 1
    runs_one_signature = False
    keeps_infinities = True  # it has the operators that give an empty reduction or Rsqrt(0) the source's value
    has_fast_floats = True  # leaving a layer in float for accuracy is affordable
    has_ample_memory = True  # an RNN may project all its inputs before its loop, and each result gets a name
    quantizes_to_more_bits = False  # its QUANTIZE takes int8 to int16, which TensorFlow's interpreter refuses
    plans_memory = False
    has_flex_delegate = True
    runs_sparse_weights = True
    has_releases = False  # it is TensorFlow Lite or LiteRT, whose releases --runtime-version names
    modes: Collection[str] = MODES  # of quantization
    per_tensor = "none"  # the default of that option

    preferred_forms: Sequence[Transformation] = ()  # what it is fast at; they run once all else is simplified
    workarounds: Sequence[Transformation] = ()  # for what it rejects or misreads; they run while legalizing

    def check_source(self, model: Model) -> None:
        """Refuses a model as it is read. It is called only if the target needs static shapes."""

    def restructure_loop(self, graph: Graph, op: Operator) -> bool:
        """Gives a simplified WHILE the form that runs best, and says whether it changed it."""
        return False

    def use_kernels(self, model: Model, options: Options, log: Log | None) -> None:
        """Rewrites a legal model for the kernels that the target has. It runs before quantizing, and after it.

        The second time, `options.quantize` is None.
        """

    def has_integer_kernel(self, op: Operator, dtype: DType, is_strict: bool) -> bool:
        """Whether a float operator that LiteRT could compute in this dtype may be quantized. If strict, all must be."""
        return True

    def calibration_runtime(self, model: Model) -> Runtime:
        """Where the float model is calibrated, and ways to quantize it are compared."""
        from toco_py.runtimes.litert import Session

        return Session

    def measuring_runtime(self, options: Options) -> Runtime | None:
        """Where the reported error is measured, if elsewhere. It gets files that the target has yet to rewrite."""
        return None

    def runtime(self, model: Model) -> Runtime:
        """Where the finished model is verified."""
        return self.calibration_runtime(model)

    def runtime_name(self) -> str:
        """What reports call that runtime."""
        return "LiteRT"

    def runtime_error(self) -> float:
        """The relative RMS error to allow for that runtime's own rounding, if it is coarser than float32's."""
        return 0.0

    def finish(self, model: Model, options: Options, observer: Observer) -> None:
        """The last step before writing: refuses what cannot run, and adds what the runtime wants besides."""

    def check_options(self, options: Options) -> None:
        if (options.arena_limit or options.activation_limit) and not self.plans_memory:
            flag = "--arena-limit" if options.arena_limit else "--activation-limit"
            raise ConversionError(f"{flag} needs the memory plan that TFLite Micro follows. Use --target micro")
        if options.runtime_version is not None and not self.has_releases:
            raise ConversionError(f"--runtime-version is for TensorFlow Lite and LiteRT, not {self.name}. Leave it out")
        if options.quantize and options.quantize not in self.modes:
            raise ConversionError(
                f"{self.name} has no kernels for --quantize {options.quantize}. Choose {' or '.join(self.modes)}"
            )
        if options.flex_ops and not self.has_flex_delegate:
            raise ConversionError(f"{self.name} has no Flex delegate. Leave out --flex-ops")
