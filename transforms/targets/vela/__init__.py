"""Arm's Vela compiler for Ethos-U. It has kernels and a memory plan of its own."""

from __future__ import annotations

from toco_py.transforms.targets.firmware import FirmwareTarget


class _Vela(FirmwareTarget):
    name = "Vela"


TARGET = _Vela()
