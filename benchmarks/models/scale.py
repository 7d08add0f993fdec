"""Synthetic frozen graphs of a given number of ops, in the shapes that tempt a converter into quadratic time."""

from pathlib import Path

import numpy as np
import tensorflow as tf

from benchmarks.models.graph_writer import FLOAT, GraphWriter
from benchmarks.models.reference import record_frozen_graph
from benchmarks.source import SAMPLE_COUNT

OUTPUT = "y"
WIDTH = 8
OPS_PER_NUDGE = 3
OPS_PER_FUNCTION = 33 * OPS_PER_NUDGE
OPS_PER_RNN_STEP = 6


def build(folder: Path, shape: str, op_count: int) -> None:
    """`shape` names a method of ScaleGraph."""
    graph = ScaleGraph(op_count, input_rows=op_count // OPS_PER_RNN_STEP if shape == "unrolled_rnn" else 1)
    graph_def = runnable = graph.write(shape)
    if shape == "nested_calls":
        # TensorFlow runs out of memory on calls 1,000 deep, so it answers from the same ops written as a chain.
        runnable = ScaleGraph(op_count - op_count % OPS_PER_FUNCTION, input_rows=1).write("chain")
    samples = graph.rng.standard_normal((SAMPLE_COUNT, *graph.input_shape), np.float32)
    record_frozen_graph(folder, graph_def, {graph.input: samples}, OUTPUT, equivalent=runnable)


class ScaleGraph:
    """Writes a graph in one of several shapes. Constants are seeded and all differ, so that no ops merge."""

    def __init__(self, op_count: int, input_rows: int) -> None:
        self.op_count = op_count
        self.rng = np.random.default_rng(0)
        self.graph_def = tf.compat.v1.GraphDef(versions={"producer": tf.version.GRAPH_DEF_VERSION})
        self.main = GraphWriter(self.graph_def.node)
        self.input_shape = (input_rows, WIDTH)
        self.input = self.main.placeholder("x", self.input_shape)

    def write(self, shape: str) -> tf.compat.v1.GraphDef:
        self.main.op("Identity", getattr(self, shape)(), name=OUTPUT)
        return self.graph_def

    def chain(self) -> str:
        return self._nudges(self.main, self.input, self.op_count)

    def fan_out(self) -> str:
        total = self._branch()
        while self.main.op_count < self.op_count:
            total = self.main.op("AddV2", total, self._branch())
        return total

    def wide_concat(self) -> str:
        branches = [self._branch() for _ in range(self.op_count // 2)]
        return self.main.op("ConcatV2", *branches, self.main.constant(1, np.int32), N=len(branches))

    def conds(self) -> str:
        """TF1 conds in a row, decided at run time. They test the input, so that rounding cannot flip one."""
        main, x = self.main, self.input
        input_sum = main.op("Sum", x, main.constant([0, 1], np.int32))
        while main.op_count < self.op_count:
            switch = main.op("Switch", x, main.op("Greater", input_sum, main.constant(self.rng.normal(0, 3))))
            if_false = main.op("Mul", switch, main.constant(self.rng.normal(1, 0.002, WIDTH)))
            x = main.op("Merge", if_false, self._nudge(main, f"{switch}:1"), N=2)
        return x

    def nested_calls(self) -> str:
        """Each function calls the one before it, so the depth grows with the size."""
        callee = ""
        for depth in range(self.op_count // OPS_PER_FUNCTION):
            function = self.graph_def.library.function.add()
            function.signature.name = f"level_{depth}"
            function.signature.input_arg.add(name="argument", type=FLOAT)
            function.signature.output_arg.add(name="result", type=FLOAT)
            body = GraphWriter(function.node_def, in_function=True)
            x = body.call(callee, "argument") if callee else "argument"
            function.ret["result"] = self._nudges(body, x, OPS_PER_FUNCTION)
            callee = function.signature.name
        return self.main.call(callee, self.input)

    def unrolled_rnn(self) -> str:
        """One step per input row, with shared weights. The sum of all states makes every step count."""
        main, steps = self.main, self.input_shape[0]
        kernel, recurrent_kernel = (main.constant(self.rng.normal(0, 0.2, (WIDTH, WIDTH))) for _ in range(2))
        bias = main.constant(self.rng.normal(0, 0.01, WIDTH))
        rows = main.op("Split", main.constant(0, np.int32), self.input, num_split=steps)
        state = total = main.constant(np.zeros((1, WIDTH)))
        for step in range(steps):
            from_input = main.op("BiasAdd", main.op("MatMul", f"{rows}:{step}", kernel), bias)
            state = main.op("Tanh", main.op("AddV2", from_input, main.op("MatMul", state, recurrent_kernel)))
            total = main.op("AddV2", total, state)
        return total

    def _branch(self) -> str:
        return self.main.op("Tanh", self.main.op("Mul", self.input, self.main.constant(self.rng.normal(size=WIDTH))))

    def _nudge(self, writer: GraphWriter, x: str) -> str:
        """x + c sin(x) for a small c: thousands in a row neither forget the input nor amplify rounding errors."""
        strength = writer.constant(self.rng.normal(0, 0.005, WIDTH))
        return writer.op("AddV2", x, writer.op("Mul", writer.op("Sin", x), strength))

    def _nudges(self, writer: GraphWriter, x: str, op_count: int) -> str:
        for _ in range(op_count // OPS_PER_NUDGE):
            x = self._nudge(writer, x)
        return x
