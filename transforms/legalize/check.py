"""The last word before writing: every operator has a kernel for its operands."""

from toco_py import ops
from toco_py.errors import ConversionError
from toco_py.model import Model, Operator
from toco_py.schema.dtypes import COMPLEX128, FLOAT64, INT64, RESOURCE, STRING, TO_TFLITE, VARIANT, DType, dtype_name
from toco_py.transforms.refusals import NodesRefusedError, Refusal


def check_interface(model: Model) -> None:
    for signature in model.signatures:
        graph = signature.graph
        for name, x in zip([*signature.inputs, *signature.outputs], [*graph.inputs, *graph.outputs], strict=True):
            if x.dtype in (RESOURCE, VARIANT) or x.dtype not in TO_TFLITE:
                raise ConversionError(
                    f"{name!r} is a {dtype_name(x.dtype)}, which cannot enter or leave a TFLite model."
                    " Choose a plain tensor with --input or --output"
                )


def check_kernels(model: Model) -> None:
    refusals = [
        Refusal(op.origin, op.kind.name, reason) for graph in model.graphs for op in graph if (reason := problem(op))
    ]
    if refusals:
        raise NodesRefusedError(refusals)


def missing_dtype(op: Operator) -> DType | None:
    """The dtype of an operand or result that the kernel does not take."""
    kind = op.kind
    assert isinstance(kind, ops.Builtin)
    if not op.inputs:
        return None
    x = op.inputs[kind.data_input]
    if x.dtype not in kind.dtypes:
        return None if x.quantization else x.dtype
    if isinstance(kind, ops.Cast) and kind.to not in kind.dtypes:
        return kind.to
    return STRING if isinstance(kind, ops.Gather) and x.dtype == STRING and len(x.known_shape or ()) > 1 else None


def excess_rank(op: Operator) -> int | None:
    """The highest rank of an operand or result, if the kernel does not take it."""
    kind = op.kind
    assert isinstance(kind, ops.Builtin)
    rank = max([len(x.known_shape or ()) for x in op.inputs + op.outputs], default=0)
    return rank if rank > kind.rank_limit(op) else None


def problem(op: Operator) -> str | None:
    kind = op.kind
    if not isinstance(kind, ops.Builtin) or not kind.code:
        return "it has no kernel. Cut it off with --input or --output"
    if (dtype := missing_dtype(op)) is not None:
        if dtype in (FLOAT64, INT64):
            way_out = "Compute it in 32 bits with --narrow-64-bit, if the values allow that"
        elif dtype == STRING:
            way_out = "Work on integer ids, and look the strings up last"
        else:
            way_out = f"Cast its operands to {'complex64' if dtype == COMPLEX128 else 'float32'}"
        return f"TFLite has no kernel for {dtype_name(dtype)}. {way_out}"
    if rank := excess_rank(op):
        return f"TFLite's kernel takes rank {kind.max_rank} at most, not {rank}. Merge some axes"
    return None
