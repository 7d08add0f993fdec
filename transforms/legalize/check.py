"""The last word before writing: every operator has a kernel for its operands."""

from toco_py import ops
from toco_py.errors import ConversionError
from toco_py.model import Model, Operator
from toco_py.schema.dtypes import RESOURCE, TO_TFLITE, VARIANT, dtype_name
from toco_py.transforms.lower.refusals import NodesRefusedError, Refusal


def check_kernels(model: Model) -> None:
    for signature in model.signatures:
        graph = signature.graph
        for name, x in zip([*signature.inputs, *signature.outputs], [*graph.inputs, *graph.outputs], strict=True):
            if x.dtype in (RESOURCE, VARIANT) or x.dtype not in TO_TFLITE:
                raise ConversionError(
                    f"{name!r} is a {dtype_name(x.dtype)}, which cannot enter or leave a TFLite model."
                    " Choose a plain tensor with --input or --output"
                )
    refusals = [
        Refusal(op.origin, op.kind.name, problem) for graph in model.graphs for op in graph if (problem := _problem(op))
    ]
    if refusals:
        raise NodesRefusedError(refusals)


def _problem(op: Operator) -> str | None:
    kind = op.kind
    if not isinstance(kind, ops.Builtin) or not kind.code:
        return "it has no kernel. Cut it off with --input or --output"
    if op.inputs:
        x = op.inputs[kind.data_input]
        if x.dtype not in kind.dtypes and not x.quantization:
            return f"TFLite has no kernel for {dtype_name(x.dtype)}. Cast its operands to float32 or int32"
    rank = max((len(x.known_shape or ()) for x in (*op.inputs, *op.outputs)), default=0)
    if rank > kind.max_rank:
        return f"TFLite's kernel takes rank {kind.max_rank} at most, not {rank}. Merge some axes"
    return None
