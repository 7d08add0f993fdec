"""What the user asked of quantization, checked against itself and against the model."""

import math
from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

import numpy as np

from toco_py import ops
from toco_py.errors import ConversionError, suggestion
from toco_py.model import Array, Model, Operator
from toco_py.runtimes.runner import Runtime
from toco_py.schema.dtypes import FLOAT32, INT8, INT16, UINT8, DType
from toco_py.transforms.options import Options
from toco_py.transforms.quantize import ends
from toco_py.transforms.quantize.exact import deciding_operators, integer_arithmetic
from toco_py.transforms.quantize.grids import Grid
from toco_py.transforms.target import Target

RUINOUS_ERROR = 0.3
_ACTIVATION_DTYPES = {"int8": INT8, "int16x8": INT16, "uint8": UINT8}
_PER_TENSOR: dict[str, Any] = {"none": (), "dense": ops.FullyConnected, "all": ops.Layer | ops.BatchMatMul}


class Goal(NamedTuple):
    mode: str | None
    dtype: DType  # of activations
    input_dtype: DType
    output_dtype: DType
    is_strict: bool  # no operator may compute in float
    may_promote: bool  # operators that have integer kernels may stay in float to be more accurate
    kept: frozenset[Operator]  # in float, with float weights
    per_tensor: frozenset[Operator]  # layers whose weights must have one scale
    input_grids: dict[Array, Grid]
    default_range: tuple[float, float] | None
    max_error: float | None
    target: Target
    runtime: Runtime

    @property
    def error_limit(self) -> float:
        return RUINOUS_ERROR if self.max_error is None else self.max_error

    def integer_interface(self, model: Model) -> set[Array]:
        """The inputs and outputs that are to be integers."""
        inputs = {x for graph in model.entry_graphs for x in graph.inputs if self.input_dtype != FLOAT32}
        return inputs | {y for graph in model.entry_graphs for y in graph.outputs if self.output_dtype != FLOAT32}


def goal_of(model: Model, options: Options, target: Target) -> Goal:
    mode = options.quantize
    dtype = _ACTIVATION_DTYPES.get(mode or "", FLOAT32)
    input_dtype = _interface_dtype(options.input_type, dtype)
    output_dtype = _interface_dtype(options.output_type, dtype)
    is_integer_outside = FLOAT32 not in (input_dtype, output_dtype)
    prefers_integers = is_integer_outside or not target.has_fast_floats
    per_tensor = _PER_TENSOR[options.per_tensor or target.per_tensor]
    kept = _matching(model, options.keep_float)
    if mode not in (None, "float16"):
        kept |= deciding_operators(model, options.integer_only)
    if dtype != FLOAT32 and not options.integer_only:
        kept |= integer_arithmetic(model)
        for graph in model.entry_graphs:
            kept |= {*ends.with_inner(ends.postprocessing(graph))}
    return Goal(
        mode,
        dtype,
        input_dtype,
        output_dtype,
        options.integer_only,
        not options.integer_only and (options.max_error is not None or not prefers_integers),
        kept,
        frozenset(op for graph in model.graphs for op in graph if isinstance(op.kind, per_tensor)),
        _input_grids(model, options, dtype if input_dtype == FLOAT32 else input_dtype),
        options.default_range,
        options.max_error,
        target,
        target.calibration_runtime(model),
    )


def _interface_dtype(name: str | None, activations: DType) -> DType:
    if name is None:
        return UINT8 if activations == UINT8 else FLOAT32
    return np.dtype(name)


def _matching(model: Model, patterns: Sequence[str]) -> frozenset[Operator]:
    """A pattern may match a whole name, or any run of its parts between slashes."""
    if not patterns:
        return frozenset()
    names = [(name, op) for g in model.graphs for op in g for name in (op.origin, *(x.name for x in op.outputs))]
    found: set[Operator] = set()
    for pattern in patterns:
        matches = [op for name, op in names if name == pattern or fnmatchcase(f"/{name}/", f"*/{pattern}/*")]
        if not matches:
            hint = suggestion(pattern, dict.fromkeys(part for _, op in names for part in op.origin.split("/")))
            raise ConversionError(f"--keep-float {pattern!r} matches no layer. {hint}")
        found.update(matches)
    return frozenset(found)


def _input_grids(model: Model, options: Options, dtype: DType) -> dict[Array, Grid]:
    inputs = [
        (name, x)
        for signature in model.signatures
        for name, x in zip(signature.inputs, signature.graph.inputs, strict=True)
        if x.dtype == FLOAT32
    ]
    grids: dict[Array, Grid] = {}
    for wanted, (mean, deviation) in options.input_stats.items():
        arrays = [x for name, x in inputs if name == wanted.removesuffix(":0") or name == wanted]
        if not arrays:
            raise ConversionError(f"the model has no float input {wanted!r}. {suggestion(wanted, dict(inputs))}")
        limits = np.iinfo(dtype)
        least, most = (0, 0) if dtype == INT16 else (limits.min, limits.max)
        if not (0 < deviation < math.inf and least <= mean <= most):
            raise ConversionError(
                f"input {wanted!r} cannot have mean {mean:g} and standard deviation {deviation:g} as {dtype}."
                f" Give a mean from {least} to {most} and a deviation above 0"
            )
        grids |= dict.fromkeys(arrays, Grid(dtype, 1 / deviation, math.floor(mean + 0.5)))
    return grids
