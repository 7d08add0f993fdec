"""LiteRT's GPU accelerator, which computes in float16 unless it is told otherwise. What it leaves runs on the CPU."""

from __future__ import annotations

from typing import TYPE_CHECKING

from toco_py import ops
from toco_py.model import Graph, Model, Operator
from toco_py.schema.dtypes import DType
from toco_py.transforms.control_flow.unrolling import unroll
from toco_py.transforms.driver import Log
from toco_py.transforms.options import Observer, Options
from toco_py.transforms.targets.gpu import kernels, phase
from toco_py.transforms.targets.litert import LiteRT
from toco_py.transforms.targets.litert import workarounds as xnnpack

if TYPE_CHECKING:
    from toco_py.runtimes.runner import Runtime

_HALF_PRECISION_ERROR = 0.05


class _Gpu(LiteRT):
    name = "the GPU accelerator"
    needs_static_shapes = True
    runs_sparse_weights = False
    modes = ("float16", "dynamic", "int8")
    preferred_forms = ()
    workarounds = xnnpack.RULES

    def restructure_loop(self, graph: Graph, op: Operator) -> bool:
        return unroll(graph, op, kernels.UNROLLED) or super().restructure_loop(graph, op)

    def use_kernels(self, model: Model, options: Options, log: Log | None) -> None:
        phase.rewrite_arithmetic(model, options, self, log)

    def has_integer_kernel(self, op: Operator, dtype: DType, is_strict: bool) -> bool:
        """The accelerator compares floats. Near a tie it would differ from the integer kernel that is measured."""
        return is_strict or not isinstance(op.kind, ops.Comparison)

    def runtime(self, model: Model) -> Runtime:
        from toco_py.runtimes import gpu

        return gpu.GpuSession if gpu.has_driver() else self.calibration_runtime(model)

    def runtime_name(self) -> str:
        from toco_py.runtimes import gpu

        return "the GPU accelerator (float16)" if gpu.has_driver() else "LiteRT on the CPU (no GPU driver was found)"

    def runtime_error(self) -> float:
        from toco_py.runtimes import gpu

        return _HALF_PRECISION_ERROR if gpu.has_driver() else 0.0

    def finish(self, model: Model, options: Options, observer: Observer) -> None:
        phase.fit(model, options, observer.log)


TARGET = _Gpu()
