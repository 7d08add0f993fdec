import re

import numpy as np
import pytest

import toco_py
from tests.support import RUNTIMES
from tests.support import invoke as invoke_litert
from tests.transforms.targets.micro.networks import Network, inverted_residuals, random_network
from tests.transforms.targets.micro.running import file_of, invoke, load, measured_activations, reported_activations
from toco_py import ops
from toco_py.importers.tflite.source import read_tflite
from toco_py.model import costs


def least_limit(path):
    with pytest.raises(toco_py.ConversionError, match="do not fit into 16 bytes") as caught:
        toco_py.convert(path, target="micro", activation_limit=16)
    return int(re.search(r"activation_limit=(\d+)", str(caught.value))[1])


def split(net, path, limit, capfd):
    """Converts with a limit, and checks that it holds and that no bit of the results changes."""
    result, count = toco_py.convert(path, target="micro", activation_limit=limit), len(net.graph.outputs)
    interpreter = load(result.contents)
    wanted = invoke(load(path.read_bytes()), net.feeds, count)
    for _ in range(2):
        for got, want in zip(invoke(interpreter, net.feeds, count), wanted, strict=True):
            np.testing.assert_array_equal(got, want)
    assert len(np.unique(wanted[0])) > 2
    assert measured_activations(interpreter, capfd) == reported_activations(result) <= limit
    return result


def multiply_adds(contents, folder):
    (folder / "counted.tflite").write_bytes(contents)
    return sum(map(costs.multiply_adds, read_tflite(folder / "counted.tflite").graphs[0]))


@pytest.mark.parametrize("type_name", ["q8", "q16", "f32"])
def test_inverted_residuals_fit_into_half(type_name, tmp_path, capfd):
    net = inverted_residuals(type_name)
    path = file_of(net.graph, tmp_path)
    result = split(net, path, measured_activations(load(path.read_bytes()), capfd) // 2, capfd)
    before, after = (multiply_adds(contents, tmp_path) for contents in (path.read_bytes(), result.contents))
    assert after < 1.03 * before
    assert any(f"{after - before:+,} multiply-adds" in note for note in result.notes)
    whole, striped = (RUNTIMES["LiteRT plain"](contents) for contents in (path.read_bytes(), result.contents))
    np.testing.assert_allclose(invoke_litert(striped, net.feeds), invoke_litert(whole, net.feeds), atol=1e-4)


def test_a_looser_limit_never_costs_more(tmp_path, capfd):
    net = inverted_residuals()
    path = file_of(net.graph, tmp_path)
    results = [split(net, path, limit, capfd) for limit in (24000, 32000, 48000, 61440)]
    counts = [multiply_adds(result.contents, tmp_path) for result in results]
    assert counts == sorted(counts, reverse=True)
    assert "SLICE" not in results[-1].operators


@pytest.mark.parametrize("seed", range(24))
def test_random_networks_reach_the_least_that_the_refusal_names(seed, tmp_path, capfd):
    net = random_network(seed)
    net.graph.sort()
    path = file_of(net.graph, tmp_path)
    least = least_limit(path)
    split(net, path, least, capfd)
    assert least <= measured_activations(load(path.read_bytes()), capfd)


def test_a_sequence_is_split_along_time(tmp_path, capfd):
    net = Network()
    x = net.x((1, 200, 16))
    for channels in (64, 16):
        image = net.add(ops.Reshape(), x, [1, 1, 200, -1])
        y = net.add(ops.Conv2D(padding=ops.Border.SAME), image, *net.weights(channels, 1, 5, x.shape[2]))
        x = net.add(ops.Relu(), net.add(ops.Reshape(), y, [1, 200, channels]))
    split(net, file_of(net.graph, tmp_path), 10000, capfd)


def test_a_split_file_can_be_planned_again(tmp_path, capfd):
    net = inverted_residuals()
    (tmp_path / "split.tflite").write_bytes(split(net, file_of(net.graph, tmp_path), 30000, capfd).contents)
    split(net, tmp_path / "split.tflite", 30000, capfd)
