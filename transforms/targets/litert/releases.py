"""`--runtime-version`: replaces each operator that a release lacks or gets wrong, or refuses the model."""

import re
from collections.abc import Sequence

import numpy as np

from toco_py import ops
from toco_py.errors import ConversionError
from toco_py.model import Array, Graph, Model, Operator
from toco_py.ops.defects import defects_of, release_needed
from toco_py.ops.opaque import Opaque
from toco_py.schema.dtypes import ABSENT, BOOL, FLOAT32, INT8, INT16, INT32, INT64, LARGEST_INT32, UINT32, dtype_name
from toco_py.schema.runtime_versions import LITERT_RELEASES, Release, with_litert
from toco_py.transforms import driver
from toco_py.transforms.builder import Builder
from toco_py.transforms.driver import Log, Transformation
from toco_py.transforms.legalize.integer_quirks import unfuse_any_activation
from toco_py.transforms.legalize.phase import tidy_up
from toco_py.transforms.legalize.ranks import Merger
from toco_py.transforms.options import Options
from toco_py.transforms.refusals import NodesRefusedError, Refusal
from toco_py.transforms.targets import spellings
from toco_py.transforms.targets.dense_forms import in_older_form

_OLDEST = Release(2, 10)
_SAFE_RANK = 4  # every release broadcasts and transposes this many axes
_WIDER = {BOOL: INT32, INT8: INT32, INT16: INT32, UINT32: INT64}
_EXACT_WHEN_WIDER = (
    ops.Mover, ops.Select, ops.SelectV2, ops.Arithmetic, ops.FloorDiv, ops.FloorMod, ops.Comparison, ops.TopK,
)  # fmt: skip


def chosen_release(text: str) -> Release:
    """Both projects have releases 1.x and 2.x, so LiteRT's are named."""
    found = re.fullmatch(r"(litert[- ]?)?(\d{1,4}\.\d{1,4}(\.\d{1,4})?)", text.strip(), re.IGNORECASE | re.ASCII)
    if not found:
        raise ConversionError(
            f"--runtime-version cannot be {text!r:.80}. Write 2.14 for TensorFlow Lite, or litert-1.2 for LiteRT"
        )
    release = Release.parse(found[2])
    if found[1]:
        equivalents = [equivalent for number, equivalent in LITERT_RELEASES.items() if number <= release]
        if not equivalents:
            raise ConversionError(f"there is no LiteRT {release}. Its first release is litert-1.0")
        return equivalents[-1]
    if release < _OLDEST:
        raise ConversionError(
            f"--runtime-version goes back to TensorFlow Lite {_OLDEST}, not to {release}."
            f" If you mean LiteRT, write litert-{release}"
        )
    return release


def fit_release(model: Model, options: Options, workarounds: Sequence[Transformation], log: Log | None) -> None:
    """`workarounds` apply to the operators that this adds."""
    assert options.runtime_version is not None
    release = chosen_release(options.runtime_version)
    floated: list[str] = []

    @driver.transformation(ops.Builtin)
    def use_older_form(graph: Graph, op_index: int) -> bool:
        op = graph[op_index]
        if isinstance(op.kind, Opaque | ops.Custom) or release_needed(op) <= release:
            return False
        if isinstance(op.kind, ops.TransposeConv) and unfuse_any_activation(graph, op):
            return True
        results = _older_form(Builder(graph), op)
        if results is None and not options.integer_only and (results := _in_float(Builder(graph), op)):
            floated.append(op.kind.code)
        return results is not None and graph.replace(op_index, *results)

    for graph in model.graphs:
        if driver.run(graph, [use_older_form], log):
            driver.run(graph, [*workarounds, use_older_form], log)
    tidy_up(model)
    if floated:
        names = ", ".join(dict.fromkeys(floated))
        model.notes.append(f"float:     {names}, for lack of integer kernels in TensorFlow Lite {release}")
    needs = {op: needed for graph in model.graphs for op in graph if (needed := release_needed(op)) > release}
    if needs:
        raise NodesRefusedError([_refusal(op, release, max(needs.values())) for op in needs])


def _refusal(op: Operator, release: Release, enough: Release) -> Refusal:
    forms = [defect.form for defect in defects_of(op) if Release.parse(defect.fixed_in) > release]
    dtypes = dict.fromkeys(dtype_name(x.dtype) for x in (*op.inputs, *op.outputs) if x.dtype != ABSENT)
    reason = (
        f"TensorFlow Lite {release} cannot run {op.kind.code} ({', '.join(forms or dtypes)}),"
        f" which needs {with_litert(release_needed(op))}. The model converts with --runtime-version {enough}"
    )
    return Refusal(op.origin, op.kind.name, reason)


def _older_form(g: Builder, op: Operator) -> list[Array] | None:
    assert isinstance(op.kind, ops.Builtin)
    if any(len(x.known_shape or ()) > _SAFE_RANK for x in (*op.inputs, *op.outputs)):
        is_merged = isinstance(op.kind, ops.Elementwise | ops.Transpose)
        if is_merged and (merged := Merger(g.graph, op, _SAFE_RANK).results()):
            return merged
    if result := _composition(g, op):
        return [result]
    x = op.inputs[op.kind.data_input]
    if isinstance(op.kind, _EXACT_WHEN_WIDER) and not x.quantization and x.dtype in _WIDER:
        return spellings.in_dtype(g, op, _WIDER[x.dtype])
    if isinstance(op.kind, ops.TopK) and INT16 in (op.inputs[1].dtype, op.kind.index_type):
        values, places = g.add_all(op.kind.but(index_type=INT32), x, g.cast(op.inputs[1], INT32))
        values.quantization = x.quantization
        return [values, g.cast(places, op.kind.index_type)]
    if isinstance(op.kind, ops.Split) and x.dtype == INT64:
        size = g.div(g.array(g.dim(x, op.inputs[0].ints()[0])), op.kind.num_splits)
        lengths = g.vector([size] * op.kind.num_splits)
        return g.add_all(ops.SplitV(num_splits=op.kind.num_splits), x, lengths, op.inputs[0])
    return None


def _composition(g: Builder, op: Operator) -> Array | None:
    dtype = op.output.dtype
    match op:
        case Operator(ops.FullyConnected()):
            return in_older_form(g.graph, op)
        case Operator(ops.Conv2D() | ops.DepthwiseConv2D() as kind, [x, filters, bias]) if dtype == FLOAT32:
            wide = [spellings.without_half(g, each) for each in (filters, bias)]
            return g.add(kind, x, *wide) if wide != [filters, bias] else None
        case Operator(ops.Gather() | ops.GatherNd() as kind, [x, indices]) if indices.dtype == INT16:
            result = g.add(kind, x, g.cast(indices, INT32))
            result.quantization = op.output.quantization
            return result
        case _ if any(x.quantization for x in op.inputs):
            return None
        case Operator(ops.DynamicUpdateSlice() as kind, [x, update, start]) if start.dtype == INT64:
            return g.add(kind, x, update, g.cast(g.clip(start, 0, LARGEST_INT32), INT32))
        case Operator(ops.Sign(), [x]) if dtype in (FLOAT32, INT32):
            return spellings.sign(g, x)
        case Operator(ops.Abs(), [x]) if dtype == INT32:
            return g.maximum(x, g.add(ops.Neg(), x))
        case Operator(ops.RightShift(), [x, count]) if dtype == INT32 and count.is_constant and count.data.max() < 31:
            return g.add(ops.FloorDiv(), x, np.asarray(1 << np.maximum(count.data, 0), INT32))
        case Operator(ops.UnsortedSegmentMin(), [x, ids, count]):
            mirror = -1 if dtype == INT32 else 0  # which also swaps the results for empty segments
            return g.sub(mirror, g.add(ops.UnsortedSegmentMax(), g.sub(mirror, x), ids, count))
        case Operator(ops.UnsortedSegment() as kind, [x, ids, count]) if ids.rank > 1:
            rows = g.reshape(x, [g.product(g.sizes(ids)), *g.sizes(x)[ids.rank :]])
            return g.add(kind, rows, g.reshape(ids, [-1]), count)
        case Operator(ops.Range(), [start, limit, step]) if dtype == INT64 and step.scalar() == 1:
            return g.plus(g.cast(g.range(g.cast(g.sub(limit, start), INT32)), INT64), start)
    return None


def _in_float(g: Builder, op: Operator) -> list[Array] | None:
    """For a quantized operator without weights, whose integer kernel came later."""
    assert isinstance(op.kind, ops.Builtin)
    data = op.inputs[op.kind.data_input]
    if not data.quantization or data.dtype not in (INT8, INT16) or isinstance(op.kind, ops.Converting | ops.Layer):
        return None
    return spellings.in_float(g, op)
