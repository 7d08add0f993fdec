"""The offline memory plan: an offset in the arena for each activation."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from toco_py import ops
from toco_py.errors import ConversionError
from toco_py.exporters.tflite import tensors_of
from toco_py.model import Array, Graph, Model, Operator
from toco_py.transforms.targets.micro import placement
from toco_py.transforms.targets.micro.overheads import scratch_bytes
from toco_py.transforms.targets.micro.placement import Block, Extent
from toco_py.transforms.targets.micro.sharing import (
    ALIGNMENT,
    Group,
    Lifetimes,
    aligned,
    arena_bytes,
    arena_lifetimes,
    destroys,
    is_carried_over,
    shared_groups,
)

METADATA_NAME = "OfflineMemoryAllocation"
_LEFT_TO_THE_RUNTIME = -1
_MOST_ARRAY_STEPS = 200_000


class Plan(NamedTuple):
    order: Sequence[Operator]
    offsets: dict[Array, int]
    size: int  # with room for the kernels' scratch buffers, which the runtime puts into the gaps


def is_too_large_to_plan(graph: Graph) -> bool:
    """Whether planning would take minutes. No microcontroller has room for the bookkeeping of such a graph."""
    spans = arena_lifetimes(graph, list(graph)).values()
    return sum(last - first + 1 for first, last in spans) > _MOST_ARRAY_STEPS


def plan_memory(graph: Graph, order: Sequence[Operator]) -> Plan:
    lifetimes = arena_lifetimes(graph, order)
    best = None
    for groups in _ways_to_share(order, lifetimes):
        blocks = _blocks(groups, order, lifetimes)
        least = max(placement.bytes_in_use(blocks, len(order) or 1))
        if best is not None and least >= best.size:
            continue
        starts, size = placement.pack(blocks, least)
        if best is None or size < best.size:
            best = Plan(order, _offsets(groups, starts), size)
    assert best
    return best


def _offsets(groups: list[Group], starts: list[int]) -> dict[Array, int]:
    offsets = {}
    for group, start in zip(groups, starts, strict=False):  # the scratch buffers' starts follow
        shift = start - min(group.values())
        offsets.update({x: at + shift for x, at in group.items()})
    return offsets


def _ways_to_share(order: Sequence[Operator], lifetimes: Lifetimes) -> list[list[Group]]:
    """Sharing ties arrays together and can make them harder to pack, so less of it is tried too."""
    most = shared_groups(order, lifetimes)
    in_use = placement.bytes_in_use(_blocks(most, order, lifetimes), len(order) or 1)
    peak = max(in_use)
    partial = {op: step for step, op in enumerate(order) if isinstance(op.kind, ops.Slice | ops.Concatenation)}
    # A copy that there is room for lets its result move to wherever the next operators need it.
    affordable = {
        op
        for op, step in partial.items()
        if isinstance(op.kind, ops.Concatenation)
        and in_use[step] + arena_bytes(op.output) <= peak
        and not any(is_carried_over(x.producer) for x in op.inputs)
    }
    less = [shared_groups(order, lifetimes, copying) for copying in (affordable, partial) if copying]
    none = [{x: 0} for x in lifetimes]
    distinct = {len(groups): groups for groups in (most, *less, none)}
    return list(distinct.values())


def bytes_by_step(graph: Graph, order: Sequence[Operator]) -> list[int]:
    lifetimes = arena_lifetimes(graph, order)
    return placement.bytes_in_use(_blocks(shared_groups(order, lifetimes), order, lifetimes), len(order) or 1)


def _blocks(groups: list[Group], order: Sequence[Operator], lifetimes: Lifetimes) -> list[Block]:
    """One for each group, then one for each operator that needs scratch space."""
    blocks: list[Block] = []
    for group in groups:
        base = min(group.values())
        blocks.append(
            [Extent(*lifetimes[x], at - base, at - base + aligned(arena_bytes(x))) for x, at in group.items()]
        )
    scratch = (sum(map(aligned, scratch_bytes(op))) for op in order)
    return blocks + [[Extent(step, step, 0, size)] for step, size in enumerate(scratch) if size]


def check_plan(graph: Graph, offsets: dict[Array, int]) -> None:
    """Micro obeys a plan blindly, so this looks at the finished graph and trusts nothing that the planner knew."""
    lifetimes = arena_lifetimes(graph, list(graph))
    arrays = list(lifetimes)
    for x in arrays:
        if offsets.get(x, -1) < 0 or offsets[x] % ALIGNMENT:
            raise ConversionError(f"the memory plan has no aligned place for {x.name!r}. Please report this as a bug")
    for i, j in placement.coinciding(list(lifetimes.values())):
        x, y = arrays[i], arrays[j]
        if destroys(x, y, offsets, lifetimes) or destroys(y, x, offsets, lifetimes):
            raise ConversionError(f"the memory plan overlaps {x.name!r} and {y.name!r}. Please report this as a bug")


def embed_plan(model: Model, offsets: dict[Array, int]) -> None:
    check_plan(model.graphs[0], offsets)
    entries = [offsets.get(x, _LEFT_TO_THE_RUNTIME) for graph in model.graphs for x in tensors_of(graph)]
    version = 0
    model.metadata[METADATA_NAME] = np.array([version, len(model.graphs), len(entries), *entries], "<i4").tobytes()
