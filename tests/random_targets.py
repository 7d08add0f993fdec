"""The random graphs again: quantized, in TFLite Micro and on the GPU accelerator. Each is right, or refused.

For a long run: `python -m tests.random_targets VARIANT FIRST_SEED COUNT`.
"""

import sys
from functools import partial

import numpy as np
import tensorflow as tf

import toco_py
from tests.random_graphs import random_model, random_shape, run_seeds
from tests.support import RUNTIMES, assert_close, convert, invoke, session, trace
from toco_py.runtimes.gpu import GpuError, GpuSession
from toco_py.runtimes.micro import MicroSession

SAMPLE_COUNT = 12
ROUNDING_NOISE = 0.05  # between two kernels for one integer operator
LEAST_RMS = 0.1


def in_litert(contents):
    return [partial(invoke, RUNTIMES[name](contents)) for name in ("LiteRT with XNNPACK", "LiteRT plain")]


def in_micro(contents):
    return [MicroSession(contents).run]


def on_gpu(contents):
    return [*in_litert(contents), GpuSession(contents, in_float32=True).run]


def on_gpu_if_it_loads(contents):
    """The default target promises no more than that the accelerator gives no wrong numbers."""
    try:
        return [GpuSession(contents, in_float32=True).run]
    except GpuError:
        return []


VARIANTS = {
    "int8": (in_litert, {"quantize": "int8"}),
    "int16x8": (in_litert, {"quantize": "int16x8"}),
    "micro": (in_micro, {"target": "micro"}),
    "micro_int8": (in_micro, {"target": "micro", "quantize": "int8"}),
    "micro_int16x8": (in_micro, {"target": "micro", "quantize": "int16x8"}),
    "gpu": (on_gpu, {"target": "gpu"}),
    "gpu_int8": (on_gpu, {"target": "gpu", "quantize": "int8"}),
}
# For long runs only. The default target has known gaps on the GPU, which docs/phones.md lists.
MORE_VARIANTS = {
    "gpu_float16": (on_gpu, {"target": "gpu", "quantize": "float16"}),
    "gpu_default": (on_gpu_if_it_loads, {}),
    "gpu_default_int8": (on_gpu_if_it_loads, {"quantize": "int8"}),
}


def check_variant(variant, rng):
    """Returns False if TensorFlow cannot run the graph, or the converter refuses it."""
    load, options = (VARIANTS | MORE_VARIANTS)[variant]
    shape = (SAMPLE_COUNT, rng.choice([1, 1, 2]), *random_shape(rng))
    runs = list(map(list, (np.random.default_rng(rng.randrange(1000)).integers(-16, 17, shape) / 8).astype(np.float32)))
    graph, inputs, outputs = trace(partial(random_model, rng), runs[0])
    try:
        with session(graph) as running:
            expected = [running.run(outputs, dict(zip(inputs, run, strict=True))) for run in runs]
    except tf.errors.OpError:
        return False
    if "quantize" in options:
        options = {**options, "calibration": runs}
    try:
        converted = convert(graph, inputs=[x.name for x in inputs], outputs=[y.name for y in outputs], **options)
    except toco_py.ConversionError as error:
        assert "bug" not in str(error), error
        return False
    for run_file in load(converted.contents):
        answers = [run_file(run) for run in runs]
        for got, want in zip(zip(*answers, strict=True), zip(*expected, strict=True), strict=True):
            compare(np.array(got), np.array(want), converted)
    return True


def compare(got, want, converted):
    """A quantized file must be about as good as its conversion says."""
    if not np.isfinite(want).all() or not want.size:
        return
    reported = converted.result.quantization_error
    if reported is None:
        assert_close(got.reshape(want.shape), want, 2e-4, converted.text, least_rms=1)
        return
    error = rms(got.reshape(want.shape) - want) / max(rms(want), LEAST_RMS)
    assert error <= 2 * reported + ROUNDING_NOISE, f"{error:.3g}, reported as {reported:.3g}\n{converted.text}"


def rms(x):
    return np.sqrt(np.mean(np.square(x, dtype=float)))


if __name__ == "__main__":
    run_seeds(partial(check_variant, sys.argv[1]), *map(int, sys.argv[2:]))
