"""Whether TensorFlow, in running a model, could do more than compute: a graph can write files and call servers."""

from collections.abc import Iterator

from toco_py.importers.request import Request
from toco_py.importers.tensorflow.functions import named_functions, writes_state
from toco_py.importers.tensorflow.scope import TABLE_FILLER_PREFIXES, TABLE_OPS, VARIABLE_OPS, port
from toco_py.importers.tensorflow.source import TensorFlowSource
from toco_py.schema.protos import Message, op_definitions
from toco_py.transforms.lower.registry import find_lowering

_HARMLESS = {*VARIABLE_OPS, *TABLE_OPS, "Restore", "RestoreSlice", "RestoreV2", "CudnnRNN", "CudnnRNNV3"}


def has_side_effects(source: TensorFlowSource, request: Request) -> bool:
    return any(map(_reaches_outside, _nodes_that_may_run(source, request)))


def _reaches_outside(node: Message) -> bool:
    if "debug_urls" in node.attr and node.attr["debug_urls"].list.s:
        return True
    if "output_stream" in node.attr and node.attr["output_stream"].s.startswith(b"file://"):
        return True
    is_stateful = node.op in op_definitions() and op_definitions()[node.op].is_stateful
    return is_stateful and not (node.op in _HARMLESS or writes_state(node.op) or find_lowering(node.op))


def _nodes_that_may_run(source: TensorFlowSource, request: Request) -> Iterator[Message]:
    """All that loading the model or asking for an output can reach. That leaves out the ops that saved it."""
    meta, scope = source.meta, source.scope
    roots = [*request.outputs, meta.saver_def.restore_op_name]
    roots += [info.name for signature in meta.signature_def.values() for info in signature.outputs.values()]
    for key, collection in meta.collection_def.items():
        roots += collection.node_list.value if "init" in key or "main_op" in key else ()
    roots += [name for name, node in scope.nodes.items() if node.op.startswith(TABLE_FILLER_PREFIXES)]
    nodes = scope.upstream(*(port(name)[0] for name in roots))
    unseen = dict(scope.library.definitions)

    def body_of(name: str) -> Message:
        return unseen.pop(name).node_def if name in unseen else ()

    for name in meta.object_graph_def.concrete_functions:
        nodes += body_of(name)
    for node in nodes:
        yield node
        for name in (node.op, *named_functions(node)):
            nodes += body_of(name)
