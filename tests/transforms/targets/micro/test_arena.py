import re

import numpy as np
import pytest

import toco_py
from tests.transforms.targets.micro.networks import Network, inverted_residuals, random_network
from tests.transforms.targets.micro.running import file_of, invoke, load, reported_arena, runtime
from tests.transforms.targets.micro.samples import Sample, scaled
from tests.transforms.targets.micro.test_recurrent import gru_graph, lstm_graph
from toco_py import ops
from toco_py.runtimes import micro


@pytest.fixture
def without_tflite_micro(monkeypatch):
    """A limit must hold by the converter's own count, as most users cannot install the runtime."""
    monkeypatch.setattr(micro, "is_installed", lambda: False)


def least_limit(path):
    with pytest.raises(toco_py.ConversionError, match="arena of 16 bytes") as caught:
        toco_py.convert(path, target="micro", arena_limit=16)
    return int(re.search(r"arena_limit=(\d+)", str(caught.value))[1])


def check_limit(path, limit, feeds):
    result = toco_py.convert(path, target="micro", arena_limit=limit)
    assert reported_arena(result) <= limit
    got = invoke(runtime.Interpreter.from_bytes(result.contents, arena_size=limit), feeds)
    np.testing.assert_array_equal(got, invoke(load(path.read_bytes()), feeds))
    return result


@pytest.mark.usefixtures("without_tflite_micro")
@pytest.mark.parametrize("seed", (0, 2, 3))
def test_the_least_limit_is_met_and_is_never_above_the_unsplit_arena(seed, tmp_path):
    net = random_network(seed)
    net.graph.sort()
    path = file_of(net.graph, tmp_path)
    least = least_limit(path)
    check_limit(path, least, net.feeds)
    assert least <= reported_arena(toco_py.convert(path, target="micro"))


def test_a_limit_counts_the_bookkeeping_of_the_stripes(tmp_path):
    net = inverted_residuals()
    path = file_of(net.graph, tmp_path)
    whole = toco_py.convert(path, target="micro")
    assert toco_py.convert(path, target="micro", arena_limit=reported_arena(whole)).contents == whole.contents
    result = check_limit(path, reported_arena(whole) * 7 // 10, net.feeds)
    assert f"flash:     {result.size:,} bytes, without the runtime's code" in result.notes


def wide_dense_layer():
    """Preparing it takes more room than running it."""
    s = Sample("q8")
    matrix, bias = s.weights(600, 4)
    matrix.quantization = matrix.quantization._replace(scale=np.full(600, 0.002, "f4"), zero_point=np.zeros(600, int))
    s.add(ops.FullyConnected(), s.x((1, 4)), matrix, bias)
    return s.graph


def many_small_operators():
    """So does planning these."""
    net = Network()
    x = net.x((1, 4))
    for index in range(60):
        x = net.add(ops.Add(), x, net.constant([index]))
        x.quantization = scaled(0.04 + index / 100)
    return net.graph


@pytest.mark.parametrize(
    "build",
    [wide_dense_layer, many_small_operators, lstm_graph, lambda: gru_graph(30), lambda: lstm_graph(result="cell")],
)
def test_the_reported_arena_suffices_and_is_close(build, tmp_path):
    result = toco_py.convert(file_of(build(), tmp_path), target="micro")
    least = micro.measure_arena(result.contents, reported_arena(result)).least
    assert least <= reported_arena(result) < 1.1 * least


@pytest.mark.usefixtures("without_tflite_micro")
def test_a_loop_is_held_to_the_limit_but_not_split(tmp_path):
    path = file_of(gru_graph(30), tmp_path)
    least = least_limit(path)
    runtime.Interpreter.from_bytes(toco_py.convert(path, target="micro", arena_limit=least).contents, arena_size=least)


def test_the_limits_exclude_each_other():
    with pytest.raises(toco_py.ConversionError, match="includes the activations"):
        toco_py.convert("m", target="micro", arena_limit=9, activation_limit=9)
    with pytest.raises(toco_py.ConversionError, match=r"`arena_limit` needs .*target='micro'"):
        toco_py.convert("m", target="vela", arena_limit=9)
