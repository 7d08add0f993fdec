import numpy as np
import pytest

import toco_py
from tests.support import RUNTIMES, assert_close
from tests.support import invoke as invoke_litert
from tests.transforms.targets.micro.running import (
    file_of,
    for_micro,
    invoke,
    load,
    measured_activations,
    reported_activations,
    reported_arena,
)
from tests.transforms.targets.micro.samples import TYPES, Sample, sample, scaled
from toco_py import ops
from toco_py.errors import NodeError
from toco_py.importers.tflite.graph import _modelled_kinds
from toco_py.model.quantized import real_values, stored_values
from toco_py.schema.dtypes import BOOL, FLOAT16, FLOAT32, INT8, INT16, INT32, INT64
from toco_py.transforms.refusals import NodesRefusedError
from toco_py.transforms.targets.micro import kernels

KINDS = _modelled_kinds()
WITHOUT_SAMPLE = {"QUANTIZE", "DEQUANTIZE", "ASSIGN_VARIABLE", "SHAPE"}
CODES = [code for code, types in kernels.KERNELS.items() if code in KINDS and types and code not in WITHOUT_SAMPLE]


def agrees_with_numpy(s, folder, **options):
    """Converts a one-operator sample, and compares TFLite Micro's result with the operator's definition."""
    (op,) = s.graph
    fed = dict(zip(s.graph.inputs, s.feeds, strict=True))
    want = op.kind.evaluate(*(real_values(x, x.data if x.is_constant else fed[x]) for x in op.inputs))
    want, y = np.asarray(want[0] if isinstance(want, list) else want), op.output
    result = for_micro(s.graph, folder, **options)
    interpreter = load(result.contents)
    got = real_values(y, invoke(interpreter, s.feeds)[0])
    label = f"{op} as {dict(result.operators)}"
    if y.quantization:
        limits = np.iinfo(y.dtype)
        want = np.clip(want, *real_values(y, np.array([limits.min, limits.max], y.dtype)))
        np.testing.assert_allclose(got, want, atol=0.07, err_msg=label)
    else:
        assert_close(got, want.astype(got.dtype), label=label)
    return result, interpreter


@pytest.mark.parametrize("code", CODES)
def test_each_listed_kernel_computes_its_operator_within_the_planned_bytes(code, tmp_path, capfd):
    samples = [sample(KINDS[code], name) for name in TYPES if code != "FILL" or name in ("f32", "i32")]
    listed = [s for s in samples if kernels.takes_data(s.graph[0]) and is_legal_in_litert(s.graph[0])]
    listed = [s for s in listed if code != "CAST" or not s.is_quantized]  # that gives the stored values
    assert listed
    for s in listed:
        result, interpreter = agrees_with_numpy(s, tmp_path)
        assert measured_activations(interpreter, capfd) == reported_activations(result)
        assert measured_activations(interpreter, capfd, "total") <= reported_arena(result)


def rescaled(s):
    """Gives each operand and the result a scale and a zero point of its own, where the operator allows that."""
    (op,) = s.graph
    if op.kind.scaling is ops.Scaling.SAME:
        return s
    has_zero_point = s.dtype != INT16
    if len(s.graph.inputs) > 1 and s.graph.inputs[1].quantization:
        second = s.graph.inputs[1]
        values = real_values(second, s.feeds[1])
        second.quantization = scaled(0.7 * s.scale.scale[0], -9 if has_zero_point else 0)
        s.feeds[1] = stored_values(second, values)
    if op.output.quantization and op.kind.scaling is ops.Scaling.FREE:
        op.output.quantization = scaled(1.3 * s.scale.scale[0], -20 if has_zero_point else 0)
    return s


def admitted(kind, type_name, folder):
    """The operator's sample with unequal scales, if the target takes it, by its own kernel or another's."""
    try:
        s = sample(kind, type_name)
    except (NodeError, TypeError, ValueError, IndexError):  # the operator needs other operands, or has no such form
        return None
    op = s.graph[0]
    if op.kind.is_stateful or not is_legal_in_litert(op):
        return None
    if s.is_quantized and (op.kind.scaling is ops.Scaling.NONE or not has_quantized_kernel(op, s.dtype)):
        return None
    try:
        for_micro(rescaled(s).graph if s.is_quantized else s.graph, folder)
    except NodesRefusedError:
        return None
    return s


def has_quantized_kernel(op, dtype):
    return dtype in (INT8, INT16) and op.output.dtype != FLOAT32


@pytest.mark.parametrize("type_name", ["q8", "q16", "f32", "i32", "i64", "i8", "i16", "u8", "b"])
def test_every_operator_that_the_target_admits_is_right_with_unequal_scales(type_name, tmp_path):
    is_quantized, count = TYPES[type_name][1], 0
    for code in sorted(KINDS.keys() - WITHOUT_SAMPLE):
        is_tested_above = code in CODES and not is_quantized and kernels.takes(code, TYPES[type_name][0].name)
        if not is_tested_above and (s := admitted(KINDS[code], type_name, tmp_path)):
            agrees_with_numpy(s, tmp_path)
            count += 1
    assert count


def is_legal_in_litert(op):
    x = op.inputs[op.kind.data_input]
    return x.quantization or x.dtype in op.kind.dtypes


@pytest.mark.parametrize(
    ("code", "type_name", "rank"),
    [
        *((code, "f32", 4) for code in ("TILE", "SELECT", "GELU", "SIGN", "RELU_0_TO_1", "RELU_N1_TO_1", "ONE_HOT")),
        *((code, "i32", 4) for code in ("NEG", "ABS", "ADD_N", "SELECT_V2", "FLOOR_DIV", "FLOOR_MOD", "POW", "SIGN")),
        *((code, "q8", 4) for code in ("TILE", "EXP", "LOG", "SQRT", "GELU", "RELU_N1_TO_1")),
        *((code, "b", 4) for code in ("REDUCE_ANY", "TRANSPOSE", "GATHER", "SELECT_V2")),
        ("RESIZE_BILINEAR", "q16", 4),
        ("TRANSPOSE", "f32", 6),
        ("STRIDED_SLICE", "q8", 5),
    ],
)
def test_what_has_no_kernel_is_rewritten(code, type_name, rank, tmp_path):
    s = sample(KINDS[code], type_name, rank)
    assert kernels.problem(s.graph[0], False)
    agrees_with_numpy(s, tmp_path)


@pytest.mark.parametrize("exponent", [5, -2, 1.7])
def test_powers(exponent, tmp_path):
    s = Sample("f32")
    s.add(ops.Pow(), s.positive(), s.constant(exponent))
    agrees_with_numpy(s, tmp_path)


@pytest.mark.parametrize("kind", [ops.FloorDiv, ops.FloorMod])
def test_integer_division_floors_for_every_sign(kind, tmp_path):
    s = Sample("i32")
    s.add(kind(), s.x((40, 1), low=-50, high=50), s.constant([-7, -2, -1, 1, 3, 5]))
    agrees_with_numpy(s, tmp_path)


def test_a_wide_concatenation_is_joined_in_parts(tmp_path):
    s = Sample("q8")
    s.add(ops.Concatenation(axis=1), *(s.x((2, 3)) for _ in range(21)))
    assert agrees_with_numpy(s, tmp_path)[0].operators == {"CONCATENATION": 3}


def test_slice_masks_that_micro_ignores_are_spelt_out(tmp_path):
    s = Sample("f32")
    kind = ops.StridedSlice(ellipsis_mask=1, new_axis_mask=2, shrink_axis_mask=4, end_mask=8, begin_mask=8)
    s.add(kind, s.x((2, 3, 4)), [0, 0, -1, 0], [0, 0, 0, 0], [1, 1, 1, -1])
    agrees_with_numpy(s, tmp_path)


@pytest.mark.parametrize("kind", [ops.Sub, ops.Greater, ops.SquaredDifference])
def test_scales_on_which_a_kernel_would_abort_are_computed_in_float(kind, tmp_path):
    s = Sample("q8")
    s.scale = scaled(2.0)
    y = s.add(kind(), s.x(low=-9, high=9), s.x(low=-9, high=9))
    y.quantization = y.quantization and scaled(1e-7)
    assert "DEQUANTIZE" in agrees_with_numpy(s, tmp_path)[0].operators


def test_a_cast_to_bool_compares_with_zero(tmp_path):
    s = Sample("i32")
    s.add(ops.Cast(to=BOOL), s.x())
    agrees_with_numpy(s, tmp_path)


def test_float16_and_hybrid_weights_are_widened(tmp_path):
    s = Sample("q8")
    filters, _ = s.weights(3, 4)
    half = s.graph.add(ops.Dequantize(), s.graph.constant([0.5, -1, 2], FLOAT16))
    s.add(ops.Mul(), s.add(ops.FullyConnected(), s.x((2, 4), FLOAT32), filters, s.graph.absent()), half)
    result = for_micro(s.graph, tmp_path)
    want = s.feeds[0] @ real_values(filters, filters.data).T * np.float32([0.5, -1, 2])
    assert_close(invoke(load(result.contents), s.feeds)[0], want)
    assert any("widened" in note for note in result.notes)


def test_an_int64_index_is_refused_and_narrowed_on_request(tmp_path):
    s = Sample("f32")
    s.add(ops.ArgMax(output_type=INT64), s.x(), 3)
    with pytest.raises(toco_py.ConversionError, match=r"ARG_MAX does not take float32 to int64.*narrow_64_bit=True"):
        for_micro(s.graph, tmp_path)
    result, _ = agrees_with_numpy(s, tmp_path, narrow_64_bit=True)
    assert next(iter(result.signatures.values())).outputs[0].dtype == "int32"


def test_an_int64_index_that_is_cast_at_once_needs_no_option(tmp_path):
    s = Sample("f32")
    s.add(ops.Cast(to=INT32), s.add(ops.ArgMax(output_type=INT64), s.x(), 3))
    (got,) = invoke(load(for_micro(s.graph, tmp_path).contents), s.feeds)
    (want,) = invoke_litert(RUNTIMES["LiteRT plain"](file_of(s.graph, tmp_path).read_bytes()), s.feeds)
    assert_close(got, want)


@pytest.mark.parametrize(
    ("code", "type_name", "message"),
    [
        ("REDUCE_PROD", "f32", "node 'out0' .* has no REDUCE_PROD kernel"),
        ("GATHER", "i32", "GATHER does not take int32"),
        ("AVERAGE_POOL_2D", "qu8", "does not take quantized uint8. Quantize the float model"),
    ],
)
def test_refusals_name_the_operator(code, type_name, message, tmp_path):
    s = sample(KINDS[code], type_name)
    s.graph.rename(s.graph.outputs[0], "out0")
    with pytest.raises(toco_py.ConversionError, match=message):
        for_micro(s.graph, tmp_path)
