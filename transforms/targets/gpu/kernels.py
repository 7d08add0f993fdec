"""Which operators the accelerator takes, once they have the forms that the rules give them."""

from toco_py import ops
from toco_py.model import Array, Operator
from toco_py.ops.defects import declared_version
from toco_py.schema.dtypes import ABSENT, BOOL, FLOAT16, FLOAT32, INT8, INT16, INT32, INT64, UINT8, dtype_name
from toco_py.transforms.control_flow.unrolling import Limits
from toco_py.transforms.targets.gpu.building import is_stored
from toco_py.transforms.targets.gpu.compositions import has_slope_for_each_channel
from toco_py.transforms.targets.litert.gpu_operands import FULL_RANK
from toco_py.transforms.targets.spellings import is_static

# The accelerator has no WHILE, so each step of one goes to the GPU and back. It holds the weights again for each copy.
UNROLLED = Limits(operators=4096, weight_bytes=1 << 28)


def _codes(text: str) -> frozenset[str]:
    return frozenset(text.split())


_FOR_ANY_DTYPE = _codes("""
CAST CONCATENATION GATHER PAD PADV2 RESHAPE SELECT_V2 SLICE STRIDED_SLICE TRANSPOSE
""")
_FOR_INTEGERS = _codes("""
ABS ADD ARG_MAX DIV EMBEDDING_LOOKUP EQUAL FLOOR_DIV FLOOR_MOD GREATER GREATER_EQUAL LESS LESS_EQUAL
MAXIMUM MINIMUM MUL NEG NOT_EQUAL REDUCE_MAX REDUCE_MIN REDUCE_PROD RIGHT_SHIFT SIGN SUB SUM TILE
""")
_FOR_REALS_AND_FLAGS = _codes("""
ATAN2 AVERAGE_POOL_2D BATCH_MATMUL CEIL CONV_2D COS CUMSUM DEPTHWISE_CONV_2D DEPTH_TO_SPACE DEQUANTIZE ELU EXP FLOOR
FULLY_CONNECTED GELU HARD_SWISH LEAKY_RELU LOG LOGICAL_AND LOGICAL_NOT LOGICAL_OR LOGISTIC MAX_POOL_2D MEAN MIRROR_PAD
POW PRELU QUANTIZE REDUCE_ALL REDUCE_ANY RELU RELU6 RELU_0_TO_1 RELU_N1_TO_1 RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR
ROUND RSQRT SIN SOFTMAX SPACE_TO_DEPTH SPLIT SQRT SQUARE SQUARED_DIFFERENCE TANH TRANSPOSE_CONV
""")
_CODES = _FOR_ANY_DTYPE | _FOR_INTEGERS | _FOR_REALS_AND_FLAGS
_NEWEST_VERSIONS = {"SUB": 2, "DIV": 2, "FLOOR_MOD": 2, "STRIDED_SLICE": 2, "SELECT_V2": 1, "SIGN": 2, "CONV_2D": 6}
_SIZED_BY_OPERANDS = (
    ops.Reduction, ops.ArgExtremum, ops.StridedSlice, ops.Splitter, ops.Transpose, ops.BatchMover, ops.Resize,
    ops.UnsortedSegment, ops.SegmentSum,
)  # fmt: skip
# The operands of these may all be computed. Of other operators, only the data may be.
_SEVERAL_COMPUTED = (ops.Elementwise, ops.Concatenation, ops.Gather, ops.BatchMatMul, ops.Layer, ops.EmbeddingLookup)


def is_sized_at_run_time(op: Operator) -> bool:
    """Some kernels size their result as they run if any operand but the data is computed, however little it says."""
    assert isinstance(op.kind, ops.Builtin)
    if isinstance(op.kind, ops.Range):
        return not all(x.is_constant for x in op.inputs)
    has_computed_sizes = any(not x.is_constant for at, x in enumerate(op.inputs) if at != op.kind.data_input)
    return not is_static(op) or (has_computed_sizes and isinstance(op.kind, _SIZED_BY_OPERANDS))


def problem(op: Operator) -> str | None:
    """Why the accelerator leaves the operator to the CPU."""
    kind = op.kind
    assert isinstance(kind, ops.Builtin)
    if isinstance(kind, ops.While):
        return f"a loop is unrolled only if its steps are known, and take at most {UNROLLED.operators:,} operators"
    if isinstance(kind, ops.TopK | ops.Bitcast):
        return "the accelerator's kernel gives wrong results"
    if kind.code not in _CODES:
        return "the accelerator has no kernel for it"
    arrays = [x for x in (*op.inputs, *op.outputs) if x.dtype != ABSENT]
    if (rank := max(x.rank for x in arrays)) > FULL_RANK:
        return f"a tensor has {rank} axes, and the accelerator takes {FULL_RANK}"
    for x in arrays:
        if not is_stored(x) and not _takes_dtype(kind, x):
            way_out = ". --narrow-64-bit makes that int32" if x.dtype == INT64 else ""
            return f"the accelerator does not compute it in {dtype_name(x.dtype)}{way_out}"
    computed = [at for at, x in enumerate(op.inputs) if not is_stored(x)]
    if not computed:
        return "its operands are all constants"
    if computed != [kind.data_input] and not isinstance(kind, _SEVERAL_COMPUTED):
        return "its axes, sizes or bounds are computed"
    if isinstance(kind, ops.Layer) and kind.data_input not in computed:
        return "its data are a constant"
    if isinstance(kind, ops.Prelu) and not has_slope_for_each_channel(op):
        return "it does not have one slope for each channel"
    if (version := declared_version(op)) > _NEWEST_VERSIONS.get(kind.code, version):
        return f"the accelerator does not take its version {version}"
    return None


def _takes_dtype(kind: ops.Builtin, x: Array) -> bool:
    if x.dtype in (FLOAT32, FLOAT16, BOOL, INT8, UINT8):
        return True
    if x.quantization:
        return False
    if kind.code in _FOR_ANY_DTYPE:
        return x.dtype.kind in "iu" and x.dtype.itemsize <= 4
    return x.dtype in (INT16, INT32) and kind.code in _FOR_INTEGERS
