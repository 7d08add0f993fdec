import itertools

import numpy as np
import pytest

import toco_py
from tests.transforms.targets.micro.networks import Network
from tests.transforms.targets.micro.running import (
    file_of,
    for_micro,
    invoke,
    load,
    measured_activations,
    reported_activations,
)
from toco_py import ops
from toco_py.model import costs
from toco_py.transforms.targets.micro import placement
from toco_py.transforms.targets.micro.plan import check_plan, plan_memory
from toco_py.transforms.targets.micro.schedule import schedule


def compare(net, folder, capfd):
    """The bytes of activations as the graph was written and as it is planned, once the results are known to agree."""
    net.graph.sort()
    count, result = len(net.graph.outputs), for_micro(net.graph, folder)
    before, after = load(file_of(net.graph, folder).read_bytes()), load(result.contents)
    for want, got in zip(invoke(before, net.feeds, count), invoke(after, net.feeds, count), strict=True):
        np.testing.assert_array_equal(got, want)
    assert measured_activations(after, capfd) == reported_activations(result)
    return measured_activations(before, capfd), reported_activations(result)


def test_reshapes_and_elementwise_operators_work_in_place(tmp_path, capfd):
    net = Network()
    x = net.add(ops.Reshape(), net.add(ops.HardSwish(), net.x((1, 32, 32))), [1024])
    net.add(ops.Mul(), x, net.constant(9))
    assert compare(net, tmp_path, capfd) == (2048, 1024)


def test_an_operand_that_is_read_later_or_is_an_output_is_not_overwritten(tmp_path, capfd):
    net = Network()
    x = net.x((1024,))
    first = net.add(ops.Add(), net.add(ops.HardSwish(), x), x)
    net.graph.outputs = [net.add(ops.Relu(), net.add(ops.Reshape(), first, [32, 32])), first]
    assert compare(net, tmp_path, capfd)[1] == 2048


def test_pieces_are_made_where_their_concatenation_wants_them(tmp_path, capfd):
    net = Network()
    x = net.x((1, 4, 4, 1))
    net.add(ops.Concatenation(axis=1), net.conv(x, 64), net.conv(x, 64, 1))
    assert compare(net, tmp_path, capfd) == (4096, 2048 + 16)


def branches(count):
    """All the wide layers come first, which is the worst order."""
    net = Network()
    x = net.x((1, 8, 8, 4))
    wide = [net.conv(x, 32 + 16 * index, 1) for index in range(count)]
    net.add(ops.Concatenation(axis=3), *(net.conv(y, 2 + 9 * index, 1) for index, y in enumerate(wide)))
    return net


def test_branches_run_one_after_the_other(tmp_path, capfd):
    before, after = compare(branches(4), tmp_path, capfd)
    assert (before, after) == (14592, 2 * 8 * 8 * 62)  # no more than the concatenation needs


def test_the_schedule_is_the_best_of_all_orders():
    graph = branches(3).graph
    graph.sort()
    valid = [
        order
        for order in itertools.permutations(graph)
        if all(not x.producer or x.producer in order[:step] for step, op in enumerate(order) for x in op.inputs)
    ]
    assert max(costs.live_bytes(graph, schedule(graph))) == min(max(costs.live_bytes(graph, each)) for each in valid)


def test_the_check_catches_each_overlap_that_would_change_a_result():
    net = Network()
    x = net.x((1, 4, 4, 4))
    y = net.conv(x, 4)
    z = net.add(ops.Relu(), y)
    total = net.add(ops.Add(), z, x)
    net.graph.sort()
    good = {x: 0, y: 64, z: 64, total: 0}
    check_plan(net.graph, good)
    check_plan(net.graph, plan_memory(net.graph, list(net.graph)).offsets)
    for change in ({y: 0}, {y: 48}, {z: 0}, {z: 80}, {total: 16}):
        with pytest.raises(toco_py.ConversionError, match="overlaps"):
            check_plan(net.graph, good | change)
    with pytest.raises(toco_py.ConversionError, match="no aligned place"):
        check_plan(net.graph, good | {total: 1001})


@pytest.mark.parametrize("seed", range(20))
def test_packed_blocks_never_meet(seed):
    rng = np.random.default_rng(seed)
    spans = [sorted(pair) for pair in rng.integers(0, 12, (30, 2)).tolist()]
    extents = [
        placement.Extent(*span, at, at + rng.integers(1, 9)) for span, at in zip(spans, [0, 8] * 15, strict=True)
    ]
    blocks = [extents[index : index + 2] for index in range(0, 30, 2)]
    offsets, size = placement.pack(blocks, max(placement.bytes_in_use(blocks, 12)))
    owners = np.zeros((12, size), int)
    for block, offset in zip(blocks, offsets, strict=True):
        mine = np.zeros_like(owners)
        for first, last, start, stop in block:
            assert offset + stop <= size
            mine[first : last + 1, offset + start : offset + stop] = 1
        owners += mine
    assert owners.max() == 1


@pytest.mark.parametrize("seed", range(20))
def test_refitting_after_a_move_gives_what_fitting_afresh_does(seed):
    rng = np.random.default_rng(seed)
    draws = rng.integers(1, [30, 6, 50], (40, 3)).tolist()
    conflicts = placement._conflicts([[placement.Extent(at, at + steps, 0, size)] for at, steps, size in draws])
    order = rng.permutation(40).tolist()
    offsets = placement._first_fit(order, conflicts)
    for _ in range(20):
        moved = order.pop(rng.integers(40))
        order.insert(rng.integers(40), moved)
        offsets = placement._refit(order, conflicts, offsets, moved)
        assert offsets == placement._first_fit(order, conflicts)
