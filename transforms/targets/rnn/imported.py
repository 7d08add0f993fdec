"""The fused LSTMs of a .tflite file. Their state lasts from call to call, though the layers that they were had none."""

from __future__ import annotations

from toco_py import ops
from toco_py.errors import listing
from toco_py.model import Array, Graph, Model, Operator, costs
from toco_py.model.quantized import real_values
from toco_py.ops import fused_lstm
from toco_py.ops.fused_lstm import FusedLstm, LstmOperands
from toco_py.ops.opaque import Opaque
from toco_py.schema.dtypes import FLOAT32
from toco_py.transforms import driver
from toco_py.transforms.driver import transformation


def clear_states(model: Model, log: driver.Log | None) -> None:
    """Says in the summary what became of each state that lasted."""
    lasting = _with_lasting_state(model)
    for graph in model.graphs:
        if driver.run(graph, [clear_lstm_state], log):
            graph.sort()
    kept = _with_lasting_state(model)
    if cleared := [name for name in lasting if name not in kept]:
        model.notes.append(f"state:     the LSTM {listing(cleared, 3)} now starts from zeros on every call")
    note = f"state:     the LSTM {listing(kept, 3)} keeps its state between calls, until the interpreter is reset"
    if kept and note not in model.notes:
        model.notes.append(note)


def _with_lasting_state(model: Model) -> list[str]:
    return [op.origin for graph in model.graphs for op in graph if fused_lstm.keeps_state(op)]


@transformation(Opaque)
def clear_lstm_state(graph: Graph, op_index: int) -> bool:
    """Needs a float LSTM of several steps. One of a single step streams, and its state is its purpose."""
    op = graph[op_index]
    if isinstance(op.kind, FusedLstm) or not fused_lstm.is_plain_lstm(op) or op.output.dtype != FLOAT32:
        return False
    x = op.inputs[0]
    if x.rank != 3 or (x.shape[0 if op.kind.options()["time_major"] else 1] == 1 and fused_lstm.keeps_state(op)):
        return False
    result = float_lstm(graph, op, x)
    return result is not None and graph.replace(op_index, result)


def float_lstm(graph: Graph, op: Operator, x: Array) -> Array | None:
    """A plain LSTM's result for a float input. Needs constant weights, and states that nothing else reads."""
    old, options = LstmOperands.of(op), op.kind.options()
    weights = [list(map(_stored, each)) for each in (old.input_weights, old.recurrent_weights, old.biases)]
    is_dense = all(w.is_constant and "sparsity" not in (w.file_fields or ()) for each in weights for w in each)
    if not is_dense or x.static_shape is None or options["fused_activation_function"] != ops.Activation.TANH:
        return None
    if not all(map(_is_own_state, (old.hidden, old.cell))):
        return None
    shape = x.static_shape[1 if options["time_major"] else 0], costs.element_count(old.biases[0])
    hidden, cell = (fused_lstm.cleared_state(graph, shape, op.origin) for _ in range(2))
    of_input, of_state, biases = ([graph.constant(real_values(w, w.data), FLOAT32) for w in each] for each in weights)
    new = LstmOperands(x, of_input, of_state, biases, hidden, cell)
    kind = fused_lstm.lstm_kind(graph, new, bool(options["time_major"]), options["cell_clip"])
    return graph.add(kind, *new.in_order(graph))


def _stored(weights: Array) -> Array:
    op = weights.producer
    return op.inputs[0] if op and isinstance(op.kind, ops.Dequantize) else weights


def _is_own_state(x: Array) -> bool:
    """Whether only one LSTM reads it, and nothing sets it to other than zeros."""
    setter = x.producer
    if setter is None:
        return x.has_one_use
    is_read_once = sum(user.index >= 0 for user in x.users) == 1  # calibration also makes it an output
    source = setter.inputs[0] if setter.kind.code == "SQUEEZE" else x
    return is_read_once and source.is_constant and not real_values(source, source.data).any()
