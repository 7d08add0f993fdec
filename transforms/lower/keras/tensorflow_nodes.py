"""The layers in which TensorFlow 2.0 to 2.3 kept a node of its own graph."""

from __future__ import annotations

from typing import Any

import numpy as np
from google.protobuf import json_format

from toco_py.importers.keras.layers import flatten
from toco_py.importers.tensorflow.attributes import Attributes
from toco_py.importers.tensorflow.functions import has_effects
from toco_py.importers.tensorflow.kinds import FLOW_KINDS, TensorFlowOp
from toco_py.model import Array
from toco_py.schema.dtypes import FLOAT32, INT32
from toco_py.schema.protos import message
from toco_py.transforms.lower.keras.dialect import lowers, refusal
from toco_py.transforms.resolve.lowering import Lowering


@lowers("TensorFlowOpLayer")
def tensorflow_node(g: Lowering, inputs: Any, *, node_def: dict[str, Any], constants: dict[str, Any]) -> list[Array]:
    try:
        node = json_format.ParseDict(node_def, message("NodeDef")())
    except json_format.ParseError:
        raise refusal("its node is not valid") from None
    if has_effects(node.op) or node.op in FLOW_KINDS:
        raise refusal(f"its op {node.op!r} does more than compute")
    operands = flatten(inputs)
    for position in sorted(constants, key=int):
        value = np.asarray(constants[position])
        operands.insert(int(position), g.constant(value, {"f": FLOAT32, "i": INT32}.get(value.dtype.kind)))

    def find_function(name: str) -> Any:
        raise refusal(f"it calls the function {name!r}, which is not in the file")

    kind = TensorFlowOp(op=node.op, attrs=Attributes(node, find_function), result_count=len(g.node.outputs))
    return g.add_all(kind, *operands)
