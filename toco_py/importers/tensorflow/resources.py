"""Finds the saved values of a graph's variables and tables."""

import re
from collections.abc import Callable, Iterable
from functools import cache, cached_property
from pathlib import Path, PureWindowsPath
from typing import NamedTuple, NoReturn

import numpy as np

from toco_py.errors import ConversionError
from toco_py.importers.links import is_own_file
from toco_py.importers.tensorflow.attributes import decode_tensor, sizes_of
from toco_py.importers.tensorflow.checkpoint import Checkpoint
from toco_py.importers.tensorflow.functions import CALL_OPS, Library
from toco_py.importers.tensorflow.scope import TABLE_OPS, VARIABLE_OPS, Port, Scope, port
from toco_py.model import dims
from toco_py.ops.source import Resource, Table, Variable
from toco_py.schema.dtypes import STRING, dtype_name
from toco_py.schema.protos import Message, message

_OBJECT_GRAPH_KEY = b"_CHECKPOINTABLE_OBJECT_GRAPH"
_RESTORING_OPS = ("Assign", "AssignVariableOp", "LookupTableImport", "LookupTableImportV2")


class _Saved(NamedTuple):
    key: bytes
    slice_spec: bytes  # empty, or the full shape and then `start,length` or `-` for each axis


def is_hub_module(folder: Path) -> bool:
    """TF1's kind, which is a SavedModel without tags and without the ops that restore it."""
    return (folder / "tfhub_module.pb").is_file()


class Resources:
    """Makes one Variable or Table for each such node, bound to the checkpoint the way the restore op binds it."""

    def __init__(self, graph_def: Message, path: Path, checkpoint: Path | None, meta: Message) -> None:
        self.scope = Scope(graph_def.node, Library(graph_def.library, self._find))
        self._path = path
        self._checkpoint_prefix = checkpoint
        self._restore_op = meta.saver_def.restore_op_name
        self._objects = meta.object_graph_def
        self._found: dict[str, Resource] = {}
        self._values: dict[str, np.ndarray] = {}

    def _find(self, node: Message) -> Resource:
        name = node.name
        if self.scope.nodes.get(name) != node:  # a function names a resource of the main graph by its shared name
            name = self._by_shared_name.get(node.attr["shared_name"].s, name)
        if name not in self._found:
            self._found[name] = self._table(name, node) if node.op in TABLE_OPS else self._variable(name, node)
        return self._found[name]

    def _variable(self, name: str, node: Message) -> Variable:
        attrs = self.scope.attributes(node)
        dtype, shape = attrs.dtype("dtype"), next(iter(attrs.shapes("shape")), None)
        if dtype is None:
            raise ConversionError(f"variable {name!r} in {self._path} has no dtype. Export the model again")

        def load() -> np.ndarray:
            if name in self._values:
                return self._values[name]
            value = self._restore(name, "variable")[0]
            sizes = dims.static(shape) if shape else None  # old graphs write an unknown shape as a scalar's
            if value.dtype != dtype or sizes not in (None, value.shape):
                raise ConversionError(
                    f"variable {name!r} is {dtype_name(dtype)}{dims.show(shape)} in the graph, but"
                    f" {dtype_name(value.dtype)}{dims.show(value.shape)} in {self._checkpoint_prefix}."
                    " Use the checkpoint saved with this graph"
                )
            self._values[name] = value
            return value

        return Variable(name, dtype, shape, node.op != "VarHandleOp", load)

    def _table(self, name: str, node: Message) -> Table:
        def load() -> tuple[np.ndarray, np.ndarray]:
            keys, values = self._restore(name, "table")
            return keys, values

        attrs = self.scope.attributes(node)
        return Table(
            name,
            attrs.dtype("key_dtype") or STRING,
            attrs.dtype("value_dtype") or STRING,
            "Mutable" in node.op,
            load,
            self._read_asset,
        )

    def _restore(self, name: str, what: str) -> list[np.ndarray]:
        if self._checkpoint_prefix and not self._restore_op and is_hub_module(self._path.parent):
            return [self._saved_under_its_name(name)]
        entries = self._bindings.get(name) or self._captured.get(name) or self._refuse_unsaved(name, what)
        return [_cut(self._checkpoint.read(saved.key), saved.slice_spec) for saved in entries]

    def _saved_under_its_name(self, name: str) -> np.ndarray:
        """The parts of a partitioned variable are saved as one."""
        found = re.fullmatch(r"(.+)/part_(\d+)", name)
        if not found:
            return self._checkpoint.read(name.encode())
        whole, parts = self._checkpoint.read(found[1].encode()), list[list[int]]()
        while (node := self.scope.nodes.get(f"{found[1]}/part_{len(parts)}")) is not None:
            parts.append(sizes_of(node.attr["shape"].shape))
        axis = next((axis for axis, size in enumerate(whole.shape) if [size] != parts[0][axis : axis + 1]), 0)
        return np.split(whole, np.cumsum([shape[axis] for shape in parts]), axis)[int(found[2])]

    def _refuse_unsaved(self, name: str, what: str) -> NoReturn:
        if self._checkpoint_prefix is None:
            raise ConversionError(
                f"{self._path} is not frozen: it has no value for {what} {name!r}."
                " Convert the SavedModel, or the .meta file that lies beside the checkpoint"
            )
        raise ConversionError(f"{self._path} neither restores nor initialises {what} {name!r}. Save it with the model")

    def _read_asset(self, name: bytes) -> bytes:
        """Only the model's own files are read, whatever path the graph names."""
        folder = self._path.parent.resolve()
        file_name = PureWindowsPath(name.decode(errors="replace").replace("\0", "")).name
        for path in (folder / "assets" / file_name, folder / file_name):
            if is_own_file(folder, path):
                return path.read_bytes()
        raise ConversionError(f"the model needs the file {file_name!r}. Copy it into {folder / 'assets'}")

    @cached_property
    def _checkpoint(self) -> Checkpoint:
        assert self._checkpoint_prefix is not None
        return Checkpoint(self._checkpoint_prefix)

    @cached_property
    def _by_shared_name(self) -> dict[bytes, str]:
        nodes = [node for node in self.scope.nodes.values() if node.op in VARIABLE_OPS or node.op in TABLE_OPS]
        return {node.attr["shared_name"].s or node.name.encode(): node.name for node in nodes}

    @cached_property
    def _bindings(self) -> dict[str, list[_Saved]]:
        """For each resource node, the checkpoint entries that the restore op puts into it."""
        bindings: dict[str, list[_Saved]] = {}
        if self._checkpoint_prefix is None or not self._restore_op:
            return bindings
        library = self.scope.library
        pending: list[tuple[Scope, Iterable[Message], dict[str, str]]] = [
            (self.scope, self.scope.upstream(port(self._restore_op)[0]), {})
        ]
        while pending:
            scope, nodes, arguments = pending.pop()
            saved_at = _saved_tensor_finder(scope)
            for node in nodes:
                if node.op in CALL_OPS or node.op in _RESTORING_OPS:
                    sources = [_through_identities(scope, each) for each in scope.ports(node) if each[1] >= 0]
                    targets = [arguments.get(name, name) for name, _ in sources]
                    if node.op in CALL_OPS:
                        function = library.function(node.attr["f"].func.name)
                        if function.has_effects:
                            passed = dict(zip(function.parameters, targets, strict=False))
                            pending.append((function.scope, function.scope.nodes.values(), passed))
                    elif saved := [each for source in sources[1:] if (each := saved_at(*source))]:
                        bindings[targets[0]] = saved
        return bindings

    @cached_property
    def _captured(self) -> dict[str, list[_Saved]]:
        """The same by way of the object graph. `tf.saved_model.save` of a Keras 3 model restores only copies."""
        functions, found = self._objects.concrete_functions, {}
        if self._checkpoint_prefix is None or not functions:
            return {}
        saved = message("TrackableObjectGraph").FromString(self._checkpoint.read(_OBJECT_GRAPH_KEY).item()).nodes
        for node in self.scope.nodes.values():
            if node.op in CALL_OPS and node.attr["f"].func.name in functions:
                objects = functions[node.attr["f"].func.name].bound_inputs
                inputs = [tensor for tensor in node.input if not tensor.startswith("^")]
                for tensor, index in zip(reversed(inputs), reversed(objects), strict=False):
                    keys = [each.checkpoint_key for each in saved[index].attributes if each.name == "VARIABLE_VALUE"]
                    found[port(tensor)[0]] = [_Saved(key.encode(), b"") for key in keys]
        return found


def _through_identities(scope: Scope, source: Port) -> Port:
    for _ in range(16):
        if scope.ops.get(source[0]) != "Identity" or not (ports := scope.ports(scope.nodes[source[0]])):
            break
        source = ports[0]
    return source


def _saved_tensor_finder(scope: Scope) -> Callable[[str, int], _Saved | None]:
    @cache
    def restored_by(name: str) -> list[_Saved]:
        node = scope.nodes.get(name)
        if node is None or node.op != "RestoreV2":
            return []
        lists = [scope.nodes.get(_through_identities(scope, each)[0]) for each in scope.ports(node)[1:3]]
        tensors = [decode_tensor(each.attr["value"].tensor) for each in lists if each and each.op == "Const"]
        columns = [tensor.flat for tensor in tensors if tensor.dtype == STRING]
        return [_Saved(*row) for row in zip(*columns, strict=False)] if len(columns) == 2 else []

    return lambda name, index: restored_by(name)[index] if index < len(restored_by(name)) else None


def _cut(whole: np.ndarray, slice_spec: bytes) -> np.ndarray:
    if not slice_spec:
        return whole
    extents = [
        None if text == b"-" else list(map(int, text.split(b","))) for text in slice_spec.split()[-1].split(b":")
    ]
    return whole[tuple(slice(None) if extent is None else slice(extent[0], sum(extent)) for extent in extents)]
