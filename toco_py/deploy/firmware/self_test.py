"""NAME_test.h and NAME_test.cc: inputs with their expected outputs, for checking a board."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np

from toco_py.deploy.firmware.c_text import BANNER, element_type, header
from toco_py.deploy.verify.random_inputs import attempts
from toco_py.errors import ConversionError
from toco_py.model import Array, Model
from toco_py.model.quantized import stored_values
from toco_py.runtimes.samples.reading import read_samples
from toco_py.runtimes.state import has_state
from toco_py.transforms.options import SampleSource
from toco_py.transforms.targets import find_target
from toco_py.transforms.targets.firmware import is_compiled_by_vela

_STREAMING_CALLS = 3
# Of an output's largest magnitude. Optimized kernels round differently.
_QUANTIZED_TOLERANCE, _FLOAT_TOLERANCE = 0.02, 0.001
_LINE_WIDTH = 120


class Vectors(NamedTuple):
    """Each input and output as it is stored, with the calls along a first axis."""

    inputs: list[np.ndarray]
    outputs: list[np.ndarray]
    runtime: str
    calls: int


def make_vectors(contents: bytes, model: Model, samples: SampleSource | None) -> Vectors:
    """From the first samples, or from seeded random inputs. A model with state gets several calls."""
    target = find_target("micro")
    if is_compiled_by_vela(model):
        raise ConversionError("a file that Vela compiled runs only on its NPU. Make the test vector from Vela's input")
    count = _STREAMING_CALLS if has_state(model.graphs[0]) else 1
    failure = ConversionError("there are no inputs for the test vector. Give samples with --test-vector PATH")
    for calls in filter(None, _candidate_calls(model, samples, count)):
        try:
            results = list(map(target.runtime(model)(contents, 1).run, calls))
        except ConversionError as error:  # random inputs may be indices out of range, and the next are more modest
            failure = error
        else:
            return Vectors(_by_tensor(calls), _by_tensor(results), target.runtime_name(), len(calls))
    raise failure


def _candidate_calls(model: Model, samples: SampleSource | None, count: int) -> Iterator[list[list[np.ndarray]]]:
    """Runs of calls, each with its inputs as they are stored."""
    first = Model(model.signatures[:1])
    if samples is not None:
        yield [list(values) for _, values in islice(read_samples(samples, first), count)]
        return
    for _, calls in attempts(first, count, seed=0, shapes={}):
        yield [list(map(stored_values, signature.graph.inputs, values)) for signature, values in calls]


def _by_tensor(calls: list[list[np.ndarray]]) -> list[np.ndarray]:
    return [np.stack(values) for values in zip(*calls, strict=True)]


def self_test_header(name: str) -> str:
    declarations = f"""\
// Runs the model on the stored inputs, and sets it up afresh. Returns how many output elements are not as expected:
// 0 on a board that computes the model correctly, and -1 if the model does not load or run.
long {name}_self_test(void);"""
    return header(f"{name.upper()}_TEST_H_", f'#include "{name}_run.h"', declarations)


def self_test_source(name: str, model: Model, vectors: Vectors) -> str:
    graph = model.graphs[0]
    inputs, outputs = list(enumerate(graph.inputs)), list(enumerate(graph.outputs))
    arrays = [_definition(f"input_{at}", x, vectors.inputs[at]) for at, x in inputs]
    arrays += [_definition(f"expected_{at}", y, vectors.outputs[at]) for at, y in outputs]
    arrays += [f"{element_type(y)} output_{at}[{_elements(y, vectors.outputs[at]).shape[1]}];" for at, y in outputs]
    arguments = [*(f"input_{at}[call]" for at, _ in inputs), *(f"output_{at}" for at, _ in outputs)]
    checks = "".join(
        f"    wrong += count_wrong(output_{at}, expected_{at}[call], {_tolerance(y, vectors.outputs[at]):.6g});\n"
        for at, y in outputs
    )
    definitions = "\n\n".join(arrays)
    return f"""{BANNER}// The expected outputs are from {vectors.runtime}.
#include "{name}_test.h"

#include <math.h>

namespace {{

{definitions}

template <typename T, size_t N>
long count_wrong(const T (&got)[N], const T (&expected)[N], double tolerance) {{
  long wrong = 0;
  for (size_t i = 0; i < N; ++i) {{
    const double a = static_cast<double>(got[i]), b = static_cast<double>(expected[i]);
    const bool are_both_nan = a != a && b != b;
    if (!(a == b || are_both_nan || fabs(a - b) <= tolerance)) ++wrong;
  }}
  return wrong;
}}

}}  // namespace

long {name}_self_test(void) {{
  if (!{name}_setup()) return -1;
  long wrong = 0;
  for (int call = 0; call < {vectors.calls}; ++call) {{
    if (!{name}_run({", ".join(arguments)})) return -1;
{checks}  }}
  return {name}_setup() ? wrong : -1;
}}
"""


def _elements(x: Array, values: np.ndarray) -> np.ndarray:
    """[calls, elements] in the array's C type. C has no empty arrays."""
    rows = np.ascontiguousarray(values, x.dtype).reshape(len(values), values[0].size)
    rows = rows.view(np.uint8) if element_type(x) == "uint8_t" else rows
    return rows if rows.size else np.zeros((len(rows), 1), rows.dtype)


def _definition(name: str, x: Array, values: np.ndarray) -> str:
    rows = _elements(x, values)
    texts = ("{" + ", ".join(map(_literal, row.tolist())) + "}," for row in rows)
    lines = [textwrap.fill(text, _LINE_WIDTH, initial_indent="  ", subsequent_indent="   ") for text in texts]
    return "\n".join([f"const {element_type(x)} {name}[{rows.shape[0]}][{rows.shape[1]}] = {{", *lines, "};"])


def _literal(value: float) -> str:
    if not isinstance(value, float):
        return str(int(value))
    if np.isfinite(value):
        return f"{value:.8e}f"
    return {"nan": "NAN", "inf": "INFINITY", "-inf": "-INFINITY"}[str(value)]


def _tolerance(y: Array, values: np.ndarray) -> float:
    """In stored units. Plain integers must be exact."""
    if y.quantization:
        return max(_QUANTIZED_TOLERANCE * float(np.abs(values - y.quantization.zero_point[:1]).max(initial=0)), 1)
    if y.dtype.kind != "f":
        return 0
    is_quantized_inside = y.producer is not None and any(x.quantization for x in y.producer.inputs)
    share = _QUANTIZED_TOLERANCE if is_quantized_inside else _FLOAT_TOLERANCE
    return share * float(np.abs(values[np.isfinite(values)]).max(initial=0))
