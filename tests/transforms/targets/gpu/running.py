"""Converts for the GPU, and compares the file with TensorFlow: on the CPU, and on the accelerator if there is one."""

import numpy as np
import pytest

from tests.support import assert_close, check, session, trace
from tests.transforms.quantize.helpers import relative_error
from toco_py.runtimes.gpu import GpuSession, has_driver


def require_driver():
    if not has_driver():
        pytest.skip("LiteRT finds no GPU driver")


def summary(converted):
    return "\n".join(converted.result.notes)


def expected(function, inputs):
    graph, placeholders, outputs = trace(function, inputs)
    with session(graph) as running:
        return running.run(outputs, dict(zip(placeholders, inputs, strict=True)))


def is_whole(gpu):
    return gpu.delegation.delegated == gpu.delegation.operators


def check_on_gpu(function, *inputs, half_error=None, tolerance=1e-5, target="gpu", whole=True, **options):
    """In float32, or else in float16 to within the relative RMS error `half_error`.

    All that needs no driver is checked before the test skips, so put other assertions in a test of their own.
    """
    inputs = [np.asarray(x) for x in inputs]
    converted = check(function, *inputs, target=target, tolerance=tolerance, **options)
    if whole and target == "gpu":
        assert "GPU:       all" in summary(converted), summary(converted)
    require_driver()
    gpu = GpuSession(converted.contents, in_float32=half_error is None)
    assert is_whole(gpu) or not whole, gpu.delegation
    for index, (got, want) in enumerate(zip(gpu.run(inputs), expected(function, inputs), strict=True)):
        if half_error is None:
            assert_close(got, want, max(tolerance, 1e-4), f"output {index}")
        else:
            assert relative_error([got], [want]) < half_error, f"output {index}"
    return gpu
