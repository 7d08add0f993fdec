"""What the targets for microcontrollers have in common."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

from toco_py import ops
from toco_py.errors import ConversionError
from toco_py.model import Graph, Model, Operator, costs
from toco_py.ops import fused_lstm
from toco_py.ops.opaque import Opaque
from toco_py.transforms import driver
from toco_py.transforms.options import Options
from toco_py.transforms.target import Target
from toco_py.transforms.targets import firmware_forms
from toco_py.transforms.targets.litert import workarounds as xnnpack

if TYPE_CHECKING:
    from toco_py.runtimes.runner import Runtime

ETHOS_U = "ethos-u"  # the custom op that Vela compiles a model into


class FirmwareTarget(Target):
    needs_static_shapes = runs_one_signature = quantizes_to_more_bits = True
    keeps_infinities = has_fast_floats = has_ample_memory = has_flex_delegate = runs_sparse_weights = False
    modes = ("int8", "int16x8")
    preferred_forms = firmware_forms.PREFERRED

    def check_source(self, model: Model) -> None:
        if is_compiled_by_vela(model):
            raise ConversionError(
                "Vela has compiled and planned this model. Use it as it is, or start from Vela's input"
            )

    def restructure_loop(self, graph: Graph, op: Operator) -> bool:
        from toco_py.transforms.targets.rnn.lstm import fuse_lstm
        from toco_py.transforms.targets.rnn.projections import project_step_by_step

        return fuse_lstm(graph, op) or project_step_by_step(graph, op)

    def use_kernels(self, model: Model, options: Options, log: driver.Log | None) -> None:
        for graph in model.graphs:
            trust_declared_shapes(graph)
            if options.quantize == "int16x8" and driver.run(graph, [firmware_forms.gelu_for_16_bits], log):
                graph.sort()
        if _has_fused_lstm(model):
            from toco_py.transforms.targets.rnn.imported import clear_states

            clear_states(model, log)

    def calibration_runtime(self, model: Model) -> Runtime:
        """These files have no workarounds for XNNPACK, so it runs only those that need none."""
        from toco_py.runtimes.litert import Session

        session = partial(Session, uses_xnnpack=not any(map(_needs_workarounds, model.graphs)))
        if not _has_fused_lstm(model):
            return session
        from toco_py.transforms.targets.rnn.stand_in import without_16_bit_lstms

        return lambda contents, threads: session(without_16_bit_lstms(contents), threads)


def is_compiled_by_vela(model: Model) -> bool:
    kinds = (op.kind for graph in model.graphs for op in graph)
    return any(isinstance(kind, ops.Custom) and kind.custom_code == ETHOS_U for kind in kinds)


def trust_declared_shapes(graph: Graph) -> None:
    """An operator that we do not model keeps its file's unknown batch size, which the file declares as 1."""
    for op in graph:
        if any(y.known_shape and y.static_shape is None for y in op.outputs):
            if not isinstance(op.kind, Opaque):
                graph.refine(op)
            elif all(x.static_shape is not None for x in op.inputs):
                for y in op.outputs:
                    y.known_shape = y.known_shape and (*costs.smallest_shape(y)[:1], *y.shape[1:])


def _has_fused_lstm(model: Model) -> bool:
    return any(op.kind.code == fused_lstm.CODE for graph in model.graphs for op in graph)


def _needs_workarounds(graph: Graph) -> bool:
    trial = Graph()
    trial.outputs = trial.inline(graph, [trial.add_input(*x.type) for x in graph.inputs])
    return driver.run(trial, xnnpack.RULES)
