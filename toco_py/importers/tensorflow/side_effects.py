"""Whether TensorFlow, in running a model, could do more than compute: a graph can write files and call servers."""

import re
from collections.abc import Sequence

from toco_py.importers.tensorflow.functions import writes_state
from toco_py.importers.tensorflow.scope import TABLE_FILLER_PREFIXES, TABLE_OPS, VARIABLE_OPS, Scope, port
from toco_py.schema.protos import Message, op_definition

# Stateful ops whose state lies inside the model.
_HARMLESS = re.compile(
    r"Restore(Slice|V2)?|CudnnRNN(V3)?|StatefulPartitionedCall|If|Case|While|Assert|Print(V2)?|Empty|DeepCopy"
    r"|CheckNumerics(V2)?|DebugIdentityV\d|Copy\w*|DeviceIndex|GuaranteeConst|DisableCopyOnRead|ReadVariableOp"
    r"|ResourceGather(Nd)?|VarIsInitializedOp|VariableShape|LookupTable\w+|TensorArray\w+|Multinomial|TruncatedNormal"
    r"|Random(Uniform(Int)?|StandardNormal|Shuffle)|StatelessRandomGetAlg|XlaCallModule"
)


def has_side_effects(meta: Message, scope: Scope, outputs: Sequence[str]) -> bool:
    return any(map(_reaches_outside, _nodes_that_may_run(meta, scope, outputs)))


def is_harmless(op: str) -> bool:
    definition = op_definition(op)
    if not (definition and definition.is_stateful):
        return True
    return op in VARIABLE_OPS or op in TABLE_OPS or writes_state(op) or bool(_HARMLESS.fullmatch(op))


def _reaches_outside(node: Message) -> bool:
    if "debug_urls" in node.attr and node.attr["debug_urls"].list.s:
        return True
    if "output_stream" in node.attr and node.attr["output_stream"].s.startswith(b"file://"):
        return True
    if node.op == "XlaCallModule":
        from toco_py.importers.stablehlo.side_effects import may_call_out

        return may_call_out(node.attr["module"].s)
    return not is_harmless(node.op)


def _nodes_that_may_run(meta: Message, scope: Scope, outputs: Sequence[str]) -> list[Message]:
    """All that loading the model or asking for an output can reach. That leaves out the ops that saved it."""
    roots = [*outputs, meta.saver_def.restore_op_name]
    roots += [info.name for signature in meta.signature_def.values() for info in signature.outputs.values()]
    for key, collection in meta.collection_def.items():
        roots += collection.node_list.value if "init" in key or "main_op" in key else ()
    roots += [name for name, node in scope.nodes.items() if node.op.startswith(TABLE_FILLER_PREFIXES)]
    nodes = scope.upstream(*(port(name)[0] for name in roots))
    functions = scope.library.definitions
    for name in meta.object_graph_def.concrete_functions:
        nodes += functions[name].node_def if name in functions else ()
    return scope.library.with_called(nodes)
