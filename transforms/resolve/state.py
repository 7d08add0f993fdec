"""The variables and tables that stay in the file."""

from toco_py import ops
from toco_py.model import Array, Graph, Model, Operator
from toco_py.transforms.resolve.phase import Resolver
from toco_py.transforms.resolve.variables import stored_dtype


def _accesses(model: Model, kind: type[ops.Builtin]) -> list[tuple[Graph, Operator, str]]:
    """Each operator of a kind, with the name of its variable."""
    return [
        (graph, op, _variable_name(op.inputs[0])) for graph in model.graphs for op in graph if isinstance(op.kind, kind)
    ]


def _variable_name(handle: Array) -> str:
    assert handle.producer and isinstance(handle.producer.kind, ops.VarHandle)
    return handle.producer.kind.shared_name


def mark_written_variables(model: Model, resolver: Resolver) -> bool:
    """Says whether a variable was taken for a constant but is written. The model must then be read again."""
    written = [resolver.variables[name] for _, _, name in _accesses(model, ops.AssignVariable)]
    mistaken = [variable for variable in written if not variable.is_written]
    for variable in mistaken:
        variable.is_written = True
    return bool(mistaken)


def remove_unread_writes(model: Model) -> None:
    read = {name for _, _, name in _accesses(model, ops.ReadVariable)}
    for graph, op, name in _accesses(model, ops.AssignVariable):
        if name not in read:
            graph.remove(op)
            graph.remove_dead()


def add_initializer(model: Model, resolver: Resolver) -> None:
    """Whichever signature is called first sets the variables and fills the tables, once."""
    kinds = [op.kind for graph in model.graphs for op in graph if isinstance(op.kind, ops.VarHandle | ops.Hashtable)]
    if not kinds:
        return
    initializer = Graph("initializer")
    tables = {table_id: contents for table_id, *contents in resolver.tables.values()}
    for kind in {kind.key(): kind for kind in kinds}.values():
        handle = initializer.add(kind)
        if isinstance(kind, ops.VarHandle):
            variable = resolver.variables[kind.shared_name]
            value = initializer.constant(variable.load().view(stored_dtype(variable)))
            initializer.add_operator(ops.AssignVariable(), [handle, value])
        else:
            initializer.add_operator(ops.HashtableImport(), [handle, *map(initializer.constant, tables[kind.table_id])])
    for graph in model.entry_graphs:
        graph.add_operator(ops.CallOnce(initializer=initializer), []).order = (-1,)
        graph.sort()
