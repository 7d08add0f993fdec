"""Branches, loops, sequences, functions and recurrent layers."""

import random

import numpy as np
import pytest

from tests.support import RUNTIMES, floats, invoke
from tests.transforms.lower.onnx.cases import Open, check_model, check_node, in_reference, longs, opened, parse, refusal

RUNS = [[floats(3, 4)], [floats(6, 4, low=-3, high=1)]]
NUMBERS = "zero = Constant<value_int=0>() one = Constant<value_int=1>() two = Constant<value_int=2>()"


def check_graph(body, outputs="y", runs=RUNS, inputs="float[n, 4] x", **arguments):
    return check_model(parse(f"g ({inputs}) => ({outputs}) {{ {NUMBERS} {body} }}"), *runs, **arguments)


def test_branches_read_outer_values():
    converted = check_graph("""
        total = ReduceSum<keepdims=0>(x)  limit = Constant<value_float=-9.0>()  is_high = Greater(total, limit)
        doubled = Add(x, x)
        y = If(is_high) <
            then_branch = a () => (r) { r = Concat<axis=0>(x, doubled) },
            else_branch = b () => (s) <float[4] w = {1, 2, 3, 4}> {
                s = If(is_high) <then_branch = c () => (t) { t = Neg(x) }, else_branch = d () => (u) { u = Mul(doubled,
                w) }>
            }>
    """)
    assert converted.operators["IF"] == 2


def test_a_dead_branch_may_hold_anything():
    model = parse("""g (float[3] x, bool flag) => (y) {
        y = If(flag) <then_branch = a () => (r) { r = own.Mystery(x) }, else_branch = b () => (s) { s = Neg(x) }>
    }""")
    assert "own.Mystery" in refusal(model)
    oracle = lambda model, runs: [[-x] for (x,) in runs]
    assert check_model(model, [floats(3)], oracle=oracle, bind={"flag": False}).operators == {"NEG": 1}


SQUEEZE = """sizes = Shape<start=2>(x)  is_one = Equal(sizes, one)  last = Constant<value_ints=[2]>()
    rows = If(is_one) <then_branch = a () => (r) { r = Squeeze(x, last) },
        else_branch = b () => (s) { s = Identity(x) }>
"""


def test_branches_may_differ_in_rank():
    check_graph(SQUEEZE + "y = Neg(rows)", inputs="float[n, 4, t] x", runs=[[floats(2, 4, 1)], [floats(2, 4, 3)]])


@pytest.mark.parametrize(
    "body",
    [
        SQUEEZE + "y = Transpose<perm=[1, 0]>(rows)",
        """sizes = Shape<start=2>(x)  is_long = Greater(sizes, one)  misfit = Constant<value_ints=[5]>()
        six = Constant<value_floats=[1.0, 2.0, 3.0, 4.0, 5.0, 6.0]>()
        y = If(is_long) <then_branch = a () => (r) { r = Reshape(six, misfit) },
            else_branch = b () => (s) { s = Neg(x) }>""",
    ],
)
def test_a_branch_that_cannot_run_fails_as_the_source_does(body):
    converted = check_graph(body, inputs="float[n, 4, t] x", runs=[[floats(2, 4, 1)]])
    for load in RUNTIMES.values():
        with pytest.raises(RuntimeError):
            invoke(load(converted.contents), [floats(2, 4, 3)])


def test_a_branch_that_only_tflite_cannot_run_is_refused():
    body = "y = If(flag) <then_branch = a () => (r) { r = DFT(x) }, else_branch = b () => (s) { s = Neg(x) }>"
    assert "prime length" in refusal(parse(f"g (float[1, 4099, 2] x, bool flag) => (y) {{ {body} }}"))


def test_only_the_taken_branch_needs_to_fit_the_inputs():
    check_graph(
        """y = If(has_past) <then_branch = a () => (r) { r = Concat<axis=0>(past, x) },
            else_branch = b () => (s) { s = Neg(x) }>""",
        inputs="float[n, w] x, float[m, v] past, bool has_past",
        runs=[[floats(2, 4), floats(1, 1), False], [floats(2, 4), floats(3, 4), True]],
    )


def test_a_counted_loop_collects_rows():
    converted = check_graph(
        """shape = Shape(x)  count = Gather(shape, zero)  first = Gather(x, zero)  always = Constant<value=bool{1}>()
        y, z = Loop(count, always, first) <body = b (int64 i, bool go, float[4] total) => (more, next, shown) {
            row = Gather(x, i)  next = Add(total, row)  shown = Tanh(next)  more = Identity(go)
        }>""",
        "y, z",
    )
    assert converted.result.signatures["serving_default"].outputs[1].shape == (None, 4)


@pytest.mark.parametrize("most", ['""', "two"])
def test_a_loop_with_a_condition_grows_its_results(most):
    check_graph(
        f"""always = Constant<value=bool{{1}}>()  limit = Constant<value_int=60>()
        y, z = Loop({most}, always, x) <body = b (int64 i, bool go, float[?, 4] rows) => (more, longer, size) {{
            longer = Concat<axis=0>(rows, x)  size = Size(longer)  more = Less(size, limit)
        }}>""",
        "y, z",
    )


def test_nested_loops_and_no_steps():
    check_graph(
        """y = Loop(count, "", x) <body = outer (int64 i, bool go, float[n, 4] a) => (more, b) {
            more = Identity(go)
            b = Loop(i, "", a) <body = inner (int64 j, bool on, float[n, 4] c) => (still, d) {
                still = Identity(on)  d = Add(c, x)
            }>
        }>""",
        inputs="float[n, 4] x, int64 count",
        runs=[[floats(2, 4), np.int64(count)] for count in (4, 0, -2)],
    )


def test_scan_along_any_axis_in_either_direction():
    check_graph(
        """first = ReduceSum<keepdims=0>(x)
        y, z = Scan(first, x) <num_scan_inputs=1, scan_input_axes=[1], scan_input_directions=[1], scan_output_axes=[-1],
            scan_output_directions=[1], body = b (float total, float[n] column) => (float next, float[n] shown) {
            shown = Mul(column, total)  part = ReduceMean<keepdims=0>(column)  next = Add(total, part)
        }>""",
        "y, z",
    )


def test_the_scan_of_opset_8_has_a_length_for_each_sample():
    model = parse(
        """g (int64[2] lengths, float[2, 3] first, float[2, 4, 3] x) => (y, z) {
        y, z = Scan(lengths, first, x) <num_scan_inputs=1, directions=[1],
            body = b (float[3] total, float[3] row) => (float[3] next, float[3] shown) {
            next = Add(total, row)  shown = Neg(next)
        }>}""",
        opset=8,
    )
    check_model(model, [longs(4, 2), floats(2, 3), floats(2, 4, 3)])


SEQUENCES = {
    "constant positions": """parts = SplitToSequence<axis=1>(x)  a = SequenceAt(parts, two)
        more = SequenceInsert(parts, a, one)  fewer = SequenceErase(more)  y = ConcatFromSequence<axis=1>(fewer)""",
    "an open length": """rows = SplitToSequence<keepdims=0>(x)  count = SequenceLength(rows)  last = Sub(count, one)
        a = SequenceAt(rows, last)  more = SequenceInsert(rows, a, one)  fewer = SequenceErase(more, zero)
        y = ConcatFromSequence<axis=1, new_axis=1>(fewer)""",
    "uneven parts": """parts = SplitToSequence(x, two)  fewer = SequenceErase(parts, zero)
        y = ConcatFromSequence<axis=0>(fewer)""",
    "a computed position": """twice = Concat<axis=1>(x, x)  pair = SequenceConstruct(x, twice)
        shape = Shape(x)  count = Gather(shape, zero)  position = Mod(count, two)  y = SequenceAt(pair, position)""",
    "filled by a loop": """none = SequenceEmpty()  shape = Shape(x)  count = Gather(shape, zero)
        all = Loop(count, "", none) <body = b (int64 i, bool go, seq(float) items) => (more, longer) {
            more = Identity(go)  end = Add(i, one)  places = Range(zero, end, one)  rows = Gather(x, places)
            turned = Transpose(rows)  longer = SequenceInsert(items, turned)
        }>
        y = ConcatFromSequence<axis=1>(all)""",
    "mapped": """rows = SplitToSequence(x)
        mapped = SequenceMap(rows, x) <body = b (float[1, 4] row, float[n, 4] whole) => (float[n, 4] r) { r = Mul(row,
        whole) }>
        y = ConcatFromSequence<axis=0>(mapped)""",
    "optional": """some = Optional(x)  has = OptionalHasElement(some)  a = OptionalGetElement(some)
        b = Neg(a)  y = Where(has, a, b)""",
}


@pytest.mark.parametrize("name", SEQUENCES)
def test_sequences(name):
    check_graph(SEQUENCES[name])


def test_functions_take_attributes_and_optional_inputs():
    model = parse("""g (float[n, 4] x) => (y, z) { y = own.Outer<slope=0.5>(x)  z = own.Outer(y) }
        <domain: "own", opset_import: ["": 21, "own": 1]>
        Outer <slope: float = 0.25> (a) => (b) { c = own.Inner<leak: float = @slope>(a)  b = Add(a, c) }
        <domain: "own", opset_import: ["": 21]>
        Inner <leak> (a, low) => (b) { c = LeakyRelu<alpha: float = @leak>(a)  b = Clip(c, low) }
    """)
    check_model(model, *RUNS)


def test_runaway_functions_are_refused():
    def functions(count, last):
        header = '<domain: "own", opset_import: ["": 21, "own": 1]>'
        calls = [f"{header} F{i} (a) => (c) {{ b = own.F{i + 1}(a)  c = own.F{i + 1}(b) }}" for i in range(count)]
        return parse(
            f"g (float x) => (y) {{ y = own.F0(x) }} {' '.join(calls)} {header} F{count} (a) => (b) {{ {last} }}"
        )

    assert "calls itself" in refusal(functions(2, "b = own.F0(a)"))
    assert "once its calls are inlined" in refusal(functions(40, "b = Neg(a)"))


GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
ACTIVATIONS = {"RNN": ["Relu"], "GRU": ["HardSigmoid", "Softsign"], "LSTM": ["Sigmoid", "LeakyRelu", "Tanh"]}


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("op", GATES)
def test_recurrent_layers(op, seed):
    rng = random.Random(seed)
    direction = ["forward", "reverse", "bidirectional"][seed % 3]
    count, width = 1 + (direction == "bidirectional"), 3 * GATES[op]

    def maybe(x):
        return x if rng.random() < 0.5 else None

    inputs = [opened([5, 2, 4], [3, 3, 4]), floats(count, width, 4) / 3, floats(count, width, 3) / 3]
    inputs += [maybe(floats(count, 2 * width)), maybe(Open(np.int32([5, 2]), np.int32([1, 0, 2])))]
    inputs += [maybe(opened([count, 2, 3], [count, 3, 3], seed=state)) for state in range(1 + (op == "LSTM"))]
    attributes = {"direction": direction, "hidden_size": 3, "outputs": 2 + (op == "LSTM"), "clip": maybe(1.5)}
    if rng.random() < 0.4:
        attributes |= {
            "activations": ACTIVATIONS[op] * count,
            "activation_alpha": [0.3, 0.1],
            "activation_beta": [0.4, 0.6],
        }
    if op == "GRU":
        attributes["linear_before_reset"] = rng.randint(0, 1)
    if op == "LSTM":
        inputs.append(maybe(floats(count, 9)))
        attributes["input_forget"] = int(rng.random() < 0.3)
    assert check_node(op, *inputs, tolerance=1e-4, **attributes).operators["WHILE"] == count


def test_long_sequences_in_both_directions():
    """Their outputs are written in windows, which must line up from either end."""
    weights = floats(2, 9, 4) / 3, floats(2, 9, 3) / 3
    x = opened([1100, 1, 4], [45, 2, 4])
    check_node("GRU", x, *weights, direction="bidirectional", hidden_size=3, outputs=2, tolerance=1e-4)


def test_a_recurrent_layer_with_the_batch_first():
    weights = floats(1, 12, 4) / 3, floats(1, 12, 3) / 3
    check_node("LSTM", opened([2, 5, 4], [3, 2, 4]), *weights, layout=1, hidden_size=3, outputs=2, oracle=in_reference)
