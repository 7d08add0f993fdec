"""TFLite Micro: its kernels, a schedule, stripes and a memory plan."""

from __future__ import annotations

from toco_py.model import Model
from toco_py.transforms.driver import Log
from toco_py.transforms.options import Observer, Options
from toco_py.transforms.targets.firmware import FirmwareTarget
from toco_py.transforms.targets.micro import phase


class _Micro(FirmwareTarget):
    name = "TFLite Micro"
    plans_memory = True

    def use_kernels(self, model: Model, options: Options, log: Log | None) -> None:
        phase.use_micro_kernels(model, options, self, log)

    def finish(self, model: Model, options: Options, observer: Observer) -> None:
        phase.fit(model, options, observer)


TARGET = _Micro()
