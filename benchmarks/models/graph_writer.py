"""Appends nodes straight to a GraphDef or a FunctionDef: TensorFlow's Python API is slow at 100,000 ops."""

from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike

FLOAT = tf.float32.as_datatype_enum
# Inside a function, a tensor is "node:output_argument:index". The argument is "output" but for these ops.
_OUTPUT_ARGUMENTS = {"AddV2": "z", "Mul": "z", "Sin": "y"}

AttrValue = tf.compat.v1.AttrValue


class GraphWriter:
    def __init__(self, nodes: Any, in_function: bool = False) -> None:
        self._nodes = nodes
        self._in_function = in_function
        self.op_count = 0  # Constants do not count.

    def node(self, op: str, *inputs: str, name: str = "", **attributes: AttrValue) -> str:
        """Add a node and return the name of its first output."""
        name = name or f"{op}_{len(self._nodes)}"
        self._nodes.add(name=name, op=op, input=inputs, attr=attributes)
        self.op_count += op != "Const"
        return f"{name}:{_OUTPUT_ARGUMENTS.get(op, 'output')}:0" if self._in_function else name

    def op(self, op: str, *inputs: str, name: str = "", **integers: int) -> str:
        """Add an op on floats whose other attributes, if any, are integers."""
        attributes = {key: AttrValue(i=value) for key, value in integers.items()}
        return self.node(op, *inputs, name=name, T=AttrValue(type=FLOAT), **attributes)

    def constant(self, value: ArrayLike, dtype: type = np.float32) -> str:
        tensor = tf.make_tensor_proto(np.asarray(value, dtype))
        return self.node("Const", dtype=AttrValue(type=tensor.dtype), value=AttrValue(tensor=tensor))

    def placeholder(self, name: str, shape: tuple[int, ...]) -> str:
        shape_attribute = AttrValue(shape=tf.TensorShape(shape).as_proto())
        return self.node("Placeholder", name=name, dtype=AttrValue(type=FLOAT), shape=shape_attribute)

    def call(self, function: str, argument: str) -> str:
        """Call a function from one float tensor to another."""
        one_float = AttrValue(list={"type": [FLOAT]})
        return self.node(
            "PartitionedCall", argument, Tin=one_float, Tout=one_float, f=AttrValue(func={"name": function})
        )
