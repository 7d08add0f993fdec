"""TFLite Micro: its kernels, a schedule, stripes and a memory plan."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

from toco_py.model import Model
from toco_py.transforms.driver import Log
from toco_py.transforms.legalize.phase import legalize
from toco_py.transforms.options import Observer, Options
from toco_py.transforms.refusals import NodesRefusedError
from toco_py.transforms.targets.firmware import FirmwareTarget
from toco_py.transforms.targets.micro import kernels, phase

if TYPE_CHECKING:
    from toco_py.runtimes.runner import Interpreter, Runtime


class _Micro(FirmwareTarget):
    name = "TFLite Micro"
    plans_memory = True
    per_tensor = "dense"  # older releases ignore a dense layer's scales for each channel

    def use_kernels(self, model: Model, options: Options, log: Log | None) -> None:
        super().use_kernels(model, options, log)
        phase.use_micro_kernels(model, options, self, log)

    def runtime(self, model: Model) -> Runtime:
        from toco_py.runtimes import micro

        if not micro.is_installed():
            return self.calibration_runtime(model)
        return lambda contents, threads: micro.MicroSession(contents)

    def measuring_runtime(self, options: Options) -> Runtime | None:
        from toco_py.runtimes import micro

        if not micro.is_installed():
            return None
        from toco_py.runtimes.litert import Session
        from toco_py.transforms.targets.editing import edited
        from toco_py.transforms.targets.rnn.stand_in import without_16_bit_lstms

        def load(contents: bytes, threads: int) -> Interpreter:
            try:
                return micro.MicroSession(edited(contents, partial(self._fit_kernels, options)))
            except NodesRefusedError:  # `finish` will refuse the model too, and can name its nodes
                return Session(without_16_bit_lstms(contents), threads, uses_xnnpack=False)

        return load

    def _fit_kernels(self, options: Options, model: Model) -> bool:
        """As after quantizing."""
        legalize(model, options, self)
        self.use_kernels(model, options._replace(quantize=None), None)
        kernels.check_model(model, options.custom_ops)
        return True

    def runtime_name(self) -> str:
        from toco_py.runtimes import micro

        return self.name if micro.is_installed() else "LiteRT, not TFLite Micro, as tflite-micro is not installed"

    def finish(self, model: Model, options: Options, observer: Observer) -> None:
        if model.quantization_error is not None:
            model.notes.append(f"measured:  in {self.runtime_name()}")
        phase.fit(model, options, observer)


TARGET = _Micro()
