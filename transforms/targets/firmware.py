"""What the targets for microcontrollers have in common."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

from toco_py import ops
from toco_py.errors import ConversionError
from toco_py.model import Graph, Model, Operator, dims
from toco_py.transforms import driver
from toco_py.transforms.builder import Builder
from toco_py.transforms.driver import transformation
from toco_py.transforms.match import made_by
from toco_py.transforms.target import Target
from toco_py.transforms.targets.litert import workarounds as xnnpack

if TYPE_CHECKING:
    from toco_py.runtimes.runner import Runtime

ETHOS_U = "ethos-u"  # the custom op that Vela compiles a model into


@transformation(ops.DepthToSpace)
def upsample_in_one_step(graph: Graph, op_index: int) -> bool:
    """Needs copies of one image that are joined and spread out, which is how a file for XNNPACK doubles its size."""
    op = graph[op_index]
    assert isinstance(op.kind, ops.DepthToSpace)
    join, factor = made_by(op.inputs[0], ops.Concatenation), op.kind.block_size
    if not join or join.inputs != join.inputs[:1] * factor**2 or join.kind.options()["axis"] % 4 != 3:
        return False
    size = dims.static(op.output.shape[1:3])
    resize = ops.ResizeNearestNeighbor(half_pixel_centers=True)
    return size is not None and graph.replace(op_index, Builder(graph).add(resize, join.inputs[0], size))


class FirmwareTarget(Target):
    needs_static_shapes = runs_one_signature = True
    keeps_infinities = has_fast_floats = has_ample_memory = has_flex_delegate = False
    modes = ("int8", "int16x8")
    preferred_forms = (upsample_in_one_step,)

    def check_source(self, model: Model) -> None:
        if any(isinstance(op.kind, ops.Custom) and op.kind.custom_code == ETHOS_U for op in model.graphs[0]):
            raise ConversionError(
                "Vela has compiled and planned this model. Use it as it is, or start from Vela's input"
            )

    def restructure_loop(self, graph: Graph, op: Operator) -> bool:
        from toco_py.transforms.targets.rnn.lstm import fuse_lstm
        from toco_py.transforms.targets.rnn.projections import project_step_by_step

        return fuse_lstm(graph, op) or project_step_by_step(graph, op)

    def runtime(self, model: Model) -> Runtime:
        """These files have no workarounds for XNNPACK, so it runs only those that need none."""
        from toco_py.runtimes.litert import Session

        return partial(Session, uses_xnnpack=not any(map(_needs_workarounds, model.graphs)))


def _needs_workarounds(graph: Graph) -> bool:
    trial = Graph()
    trial.outputs = trial.inline(graph, [trial.add_input(*x.type) for x in graph.inputs])
    return driver.run(trial, xnnpack.RULES)
