"""Quantizes a function, and measures the file against TensorFlow on inputs that calibration did not see."""

from typing import NamedTuple

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from tests.support import RUNTIMES, Converted, convert, invoke, session, trace

CALIBRATED = ("int8", "int16x8", "uint8")


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape).astype(np.float32)


def weights(*shape, seed=0):
    return normal(*shape, seed=seed) / np.float32(np.sqrt(np.prod(shape[:-1])))


def uniform(*shapes, low=-2.0, high=2.0):
    return lambda rng: [rng.uniform(low, high, shape).astype(np.float32) for shape in shapes]


def relative_error(got, want):
    got, want = (np.concatenate([np.ravel(x) for x in each]).astype(float) for each in (got, want))
    return np.linalg.norm(got - want) / np.linalg.norm(want)


def run_on_reals(interpreter, inputs):
    """Quantizes the inputs and dequantizes the outputs, as an application would."""

    def stored(value, detail):
        scale, zero_point = detail["quantization"]
        if not scale:
            return value
        limits = np.iinfo(detail["dtype"])
        return np.clip(np.rint(value / scale) + zero_point, limits.min, limits.max).astype(detail["dtype"])

    outputs = invoke(interpreter, list(map(stored, inputs, interpreter.get_input_details())))
    grids = [detail["quantization"] for detail in interpreter.get_output_details()]
    return [(y.astype(float) - zero) * scale if scale else y for y, (scale, zero) in zip(outputs, grids, strict=True)]


def tensors(contents):
    return [tensor for graph in schema.ModelT.InitFromPackedBuf(contents, 0).subgraphs for tensor in graph.tensors]


def has_floats(contents):
    return any(tensor.type == schema.TensorType.FLOAT32 for tensor in tensors(contents))


class Quantized(NamedTuple):
    converted: Converted
    error: float  # the worst of any runtime and output

    @property
    def notes(self):
        return "\n".join(self.converted.result.notes)

    @property
    def contents(self):
        return self.converted.contents

    @property
    def operators(self):
        return self.converted.operators


def quantized(function, draw, mode="int8", samples=None, shapes=None, runtimes=RUNTIMES, **options):
    """`draw(rng)` gives a list of inputs. `samples` calibrate: by default, 30 in the modes that need any."""
    rng = np.random.default_rng(0)
    tests = [draw(rng) for _ in range(8)]
    count = 30 * (mode in CALIBRATED) if samples is None else samples
    graph, inputs, outputs = trace(function, tests[0], shapes)
    with session(graph) as running:
        expected = [running.run(outputs, dict(zip(inputs, each, strict=True))) for each in tests]
    options.setdefault("calibration", (draw(rng) for _ in range(count)) if count else None)
    names = {"inputs": [x.name for x in inputs], "outputs": [y.name for y in outputs]}
    converted, errors = convert(graph, quantize=mode, **names, **options), []
    for name in runtimes:
        interpreter = RUNTIMES[name](converted.contents)
        results = [run_on_reals(interpreter, each) for each in tests]
        errors += map(relative_error, zip(*results, strict=True), zip(*expected, strict=True))
    return Quantized(converted, float(np.max(errors)))
