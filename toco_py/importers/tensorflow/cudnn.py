"""Keras orders the gates in a `CudnnRNN`'s weights for the machine that it runs on: NVIDIA's, AMD's or Apple's."""

from toco_py.importers.tensorflow.scope import Scope
from toco_py.schema.protos import Message

CUDNN_OPS = ("CudnnRNN", "CudnnRNNV2", "CudnnRNNV3")
_WEIGHTS_INPUT = 3


def keras_gates(scope: Scope, node: Message) -> list[int]:
    """For each block of the input weights, which part of Keras's kernel it is. Empty if they were made otherwise."""

    def source(tensor: str, op: str) -> Message:
        found = scope.nodes.get(scope.port(tensor)[0])
        return found if found is not None and found.op == op and found.input else None

    joined = source(node.input[_WEIGHTS_INPUT], "ConcatV2")
    if joined is None:
        return []
    gates = []
    for tensor in joined.input[: 3 if scope.attributes(node)["rnn_mode"] == "gru" else 4]:
        flattened = source(tensor, "Reshape")
        transposed = flattened and source(flattened.input[0], "Transpose")
        if not transposed or not source(transposed.input[0], "Split"):
            return []
        gates.append(scope.port(transposed.input[0])[1])
    return gates
