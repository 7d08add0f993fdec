"""Synthetic ONNX models of a given number of nodes, in the shapes that tempt a converter into quadratic time.

python -m benchmarks.models.scale_onnx SHAPE NODES MODEL.onnx [SAMPLE.npz]
"""

import sys
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

WIDTH = 8
OPSETS = [helper.make_opsetid("", 18), helper.make_opsetid("local", 1)]
IR_VERSION = 10
NUDGES_PER_FUNCTION = 10
INPUT_SHAPES = {"residual": (1, WIDTH, 4, 4), "open_batch": ("batch", WIDTH)}


class ScaleModel:
    """Writes a model in one of several shapes. Constants are seeded and all differ, so that no nodes merge."""

    def __init__(self, node_count: int) -> None:
        self.node_count = node_count
        self.written = 0
        self.rng = np.random.default_rng(0)
        self.model = onnx.ModelProto(ir_version=IR_VERSION, opset_import=OPSETS)
        self.graph = self.model.graph

    def write(self, shape: str) -> onnx.ModelProto:
        sizes = INPUT_SHAPES.get(shape, (1, WIDTH))
        self.graph.name = shape
        self.graph.input.append(helper.make_tensor_value_info("x", TensorProto.FLOAT, sizes))
        self.graph.output.add(name=getattr(self, shape)("x"))
        return self.model

    def chain(self, x: str) -> str:
        while self.written < self.node_count:
            x = self._nudge(x, self._weights(0, 0.005, WIDTH))
        return x

    def wide_concat(self, x: str) -> str:
        """The input fans out to half of the nodes."""
        return self._node("Concat", *(self._branch(x) for _ in range(self.node_count // 2)), axis=1)

    def residual(self, x: str) -> str:
        """Channels are first, so that the whole model is one region whose transposes must cancel."""
        while self.written < self.node_count:
            y = self._node("Conv", x, self._weights(0, 0.001, (WIDTH, WIDTH, 3, 3)), pads=[1] * 4)
            gain, variance = (self._weights(1, 0.1, WIDTH) for _ in range(2))
            shift, mean = (self._weights(0, 0.001, WIDTH) for _ in range(2))
            y = self._node("BatchNormalization", y, gain, shift, mean, variance)
            x = self._node("Add", x, self._node("Tanh", y))
        return x

    def open_batch(self, x: str) -> str:
        """Reshapes by a batch size that is read anew each time, as PyTorch exports `x.view(x.size(0), ...)`."""
        first, axes, halves, whole = map(self._constant, (0, [0], [2, WIDTH // 2], [WIDTH]))
        while self.written < self.node_count:
            batch = self._node("Unsqueeze", self._node("Gather", self._node("Shape", x), first), axes)
            x = self._node("Reshape", x, self._node("Concat", batch, halves, axis=0))
            x = self._nudge(x, self._weights(0, 0.005, WIDTH // 2))
            x = self._node("Reshape", x, self._node("Concat", batch, whole, axis=0))
        return x

    def branches(self, x: str) -> str:
        """Ifs in a row, decided at run time. They test the input, so that rounding cannot flip one."""
        input_sum = self._node("ReduceSum", x, keepdims=0)
        while self.written < self.node_count:
            sides = {side: onnx.GraphProto(name=side) for side in ("then_branch", "else_branch")}
            for side in sides.values():
                side.output.add(name=self._nudge(x, self._weights(0, 0.005, WIDTH), side))
            x = self._node("If", self._node("Greater", input_sum, self._weights(0, 3, ())), **sides)
        return x

    def functions(self, x: str) -> str:
        """Each is called once, as PyTorch exports modules."""
        while self.written < self.node_count:
            function = self.model.functions.add(name=f"module_{self.written}", domain="local", opset_import=OPSETS)
            function.input.extend(["argument", "strength"])
            y = "argument"
            for _ in range(NUDGES_PER_FUNCTION):
                y = self._nudge(y, "strength", function)
            function.output.append(y)
            x = self._node(function.name, x, self._weights(0, 0.005, WIDTH), domain="local")
        return x

    def _branch(self, x: str) -> str:
        return self._node("Tanh", self._node("Mul", x, self._weights(0, 1, WIDTH)))

    def _nudge(self, x: str, strength: str, body: Any = None) -> str:
        """x + c sin(x) for a small c: thousands in a row neither forget the input nor amplify rounding errors."""
        change = self._node("Mul", self._node("Sin", x, body=body), strength, body=body)
        return self._node("Add", x, change, body=body)

    def _node(self, op: str, *inputs: str, body: Any = None, **attributes: Any) -> str:
        self.written += 1
        name = f"{op}_{self.written}"
        (self.graph if body is None else body).node.append(helper.make_node(op, inputs, [name], **attributes))
        return name

    def _weights(self, mean: float, deviation: float, shape: int | tuple[int, ...]) -> str:
        return self._constant(self.rng.normal(mean, deviation, shape).astype(np.float32))

    def _constant(self, value: Any) -> str:
        name = f"constant_{len(self.graph.initializer)}"
        self.graph.initializer.append(numpy_helper.from_array(np.asarray(value), name))
        return name


def record_sample(shape: str, model_path: str, sample_path: str) -> None:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    sizes = [3 if size == "batch" else size for size in INPUT_SHAPES.get(shape, (1, WIDTH))]
    x = np.random.default_rng(1).standard_normal(sizes, np.float32)
    (y,) = onnxruntime.InferenceSession(model_path, options).run(None, {"x": x})
    np.savez(sample_path, x=x, y=y)


def main(shape: str, node_count: str, model_path: str, sample_path: str = "") -> None:
    onnx.save(ScaleModel(int(node_count)).write(shape), model_path)
    if sample_path:
        record_sample(shape, model_path, sample_path)


if __name__ == "__main__":
    main(*sys.argv[1:])
