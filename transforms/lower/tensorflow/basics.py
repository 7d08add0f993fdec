"""Constants, placeholders, calls, and ops that pass their input on."""

import numpy as np

from toco_py import ops
from toco_py.errors import NodeError
from toco_py.importers.tensorflow.functions import LibraryFunction
from toco_py.model import Array, Shape, dims
from toco_py.ops.source import Function, Variable, resource_of
from toco_py.schema.dtypes import RESOURCE, DType
from toco_py.schema.protos import message
from toco_py.transforms.lower.tensorflow.dialect import lowers
from toco_py.transforms.lower.tensorflow.variables import is_reference
from toco_py.transforms.resolve.lowering import Lowering
from toco_py.transforms.resolve.variables import read_variable, values_of


@lowers("Const", "HostConst")
def const(g: Lowering, *, value: np.ndarray) -> Array:
    return g.constant(value)


@lowers("Placeholder", "PlaceholderV2")
def placeholder(g: Lowering) -> Array:
    raise NodeError(
        "the outputs need it, but it is not an input. Add it with --input, or fix it with --bind NAME=VALUE"
    )


@lowers("NoOp", "Assert", "PrintV2", "ControlTrigger", "DisableCopyOnRead", takes_handles=True)
def nothing(g: Lowering, *inputs: Array) -> None:
    return None


@lowers("Identity", "RefIdentity", "IdentityN", takes_handles=True)
def identity(g: Lowering, *inputs: Array) -> list[Array]:
    # TF1 reads a variable through a `read` node that shares its memory, and so sees later writes.
    is_alias = g.op == "RefIdentity" or g.node.origin.endswith("/read")
    variables = [isinstance(resource_of(x), Variable) and is_reference(x) and not is_alias for x in inputs]
    return [read_variable(g, x) if is_read else x for x, is_read in zip(inputs, variables, strict=True)]


@lowers(
    "Snapshot", "StopGradient", "PreventGradient", "PlaceholderWithDefault", "CheckNumerics", "CheckNumericsV2",
    "GuaranteeConst", "DeepCopy", "DebugGradientIdentity", "DebugIdentity", "DebugIdentityV2", "DebugIdentityV3",
    "Print", "Copy", "CopyHost", "XlaSharding",
)  # fmt: skip
def value_of(g: Lowering, x: Array) -> Array:
    return x


@lowers("EnsureShape")
def ensure_shape(g: Lowering, x: Array, *, shape: Shape | None) -> Array:
    if shape is not None:
        g.assume(x, *shape)
        dims.unify(x.shape, shape)
    return x


@lowers("PartitionedCall", "StatefulPartitionedCall", "BatchFunction", takes_handles=True)
def call(g: Lowering, *arguments: Array, f: Function) -> list[Array]:
    marks = getattr(getattr(f, "definition", None), "attr", {})
    if "_implements" in marks and marks["_implements"].func.name == "TFLite_Detection_PostProcess":
        from toco_py.transforms.lower.tensorflow.custom import (
            detect,  # the function's own body is a stand-in that gives zeros
        )

        return detect(g, message("NodeDef")(attr=marks["_implements"].func.attr), values_of(g, *arguments))
    reads_variables = any(x.dtype is RESOURCE for x in arguments)
    if reads_variables and isinstance(f, LibraryFunction) and "XlaCallModule" in f.scope.op_types:
        from toco_py.transforms.lower.tensorflow.xla import start_parsing

        start_parsing(g, f)
    return f.instantiate(g.graph, arguments)


@lowers("DeviceIndex")
def device_index(g: Lowering, *, device_names: list[str]) -> Array:
    return g.array([*device_names, "CPU"].index("CPU"))


@lowers("Cast")
def cast(g: Lowering, x: Array, *, DstT: DType, Truncate: bool) -> Array:
    if Truncate and DstT.kind in "fcV" and DstT.itemsize < x.dtype.itemsize:
        raise NodeError("TFLite rounds where this cast truncates. Export it without Truncate")
    return g.cast(x, DstT)


@lowers("Bitcast")
def bitcast(g: Lowering, x: Array, *, type: DType) -> Array:
    return x if x.dtype == type else g.add(ops.Bitcast(to=type), x)
