"""A .tflite file as a source, whichever converter wrote it."""

import struct
from collections.abc import Collection, Hashable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np

from toco_py import ops
from toco_py.errors import ConversionError, damaged, suggestion
from toco_py.importers.files import refuse_tags
from toco_py.importers.request import Request, bound_value, changed_axes, with_changes_open
from toco_py.importers.source import Reference, Source, SourceFacts
from toco_py.importers.tflite.file import TableReader, TfliteFile
from toco_py.importers.tflite.graph import GraphReader, shape_of
from toco_py.importers.tflite.metadata import move_tensors
from toco_py.model import Graph, Model, Operator, Shape, Signature, Type, dims
from toco_py.model.graph import dependencies
from toco_py.model.model import with_subgraphs
from toco_py.schema.litert import FILE_IDENTIFIER
from toco_py.schema.runtime_versions import least_runtime_version

_MEMORY_PLAN = "OfflineMemoryAllocation"
# The writer says where buffers are, and keeps operators with state in their order.
_REWRITTEN_METADATA = ("buffer_location", "model_control_dependencies")


class _Entry(NamedTuple):
    """A signature, or without a key a subgraph that has none. Inputs and outputs are names and tensor numbers."""

    key: str
    subgraph: int
    inputs: list[tuple[str, int]]
    outputs: list[tuple[str, int]]


def open_source(path: Path, tags: Collection[str] | None) -> Source:
    refuse_tags(path, tags)
    return open_tflite(path)


def open_tflite(path: Path) -> Source:
    with _reading(path):
        return TfliteSource(TfliteFile(path))


def is_tflite(path: Path) -> bool:
    if path.is_dir():
        return False
    with path.open("rb") as file:
        return file.read(8)[4:] == FILE_IDENTIFIER


def read_tflite(path: Path) -> Model:
    if not is_tflite(path):
        raise ConversionError(f"{path} is not a .tflite file. Name the source first, and the converted file second")
    return open_tflite(path).read(Request(), {})


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (struct.error, ValueError, IndexError, KeyError, OverflowError):
        raise damaged(path, "it is cut short, or its tables do not fit together") from None


class TfliteSource(Source):
    def __init__(self, file: TfliteFile) -> None:
        self.file, self.path = file, file.path
        signed = [
            self._entry(each["subgraph_index"], each) for each in file.root.tables("signature_defs", "SignatureDef")
        ]
        first = [] if any(entry.subgraph == 0 for entry in signed) else [self._entry(0)]
        self._entries = sorted([*first, *signed], key=lambda entry: entry.subgraph)

    @property
    def signature_keys(self) -> list[str]:
        return [entry.key for entry in self._entries if entry.key]

    def describe(self) -> SourceFacts:
        oldest = least_runtime_version((code, version) for code, _, version in self.file.codes)
        return SourceFacts("TFLite", least_runtime_version=oldest)

    def reference(self, request: Request) -> Reference:
        from toco_py.importers.tflite.reference import LiteRTReference

        return LiteRTReference(self, request)

    def read(self, request: Request, inferred: Mapping[str, Type]) -> Model:
        with _reading(self.path):
            model, called = Model([]), dict[int, Graph]()
            entries = self._chosen(request)
            for name in (*request.inputs, *request.shapes, *request.bindings, *request.outputs):
                if not any(name in self._names(entry) for entry in entries):
                    hint = suggestion(name, [each for entry in entries for each in self._names(entry)])
                    raise ConversionError(f"{self.path} has no tensor {name!r}. {hint}")
            self._read_metadata(model)
            shared: dict[Hashable, Signature] = {}
            for entry in entries:
                key = (entry.subgraph, *entry.inputs, *entry.outputs)
                shared[key] = shared.get(key) or self._read_entry(entry, request, model, called)
                model.signatures.append(shared[key]._replace(key=entry.key))
            if not request.signatures and not request.outputs:
                for index in range(len(self.file.subgraphs)):  # a program may run these by their numbers
                    if index not in called and all(index != entry.subgraph for entry in entries):
                        model.signatures.append(self._read_entry(self._entry(index), Request(), model, called))
            return model

    def _entry(self, subgraph: int, signature: TableReader | None = None) -> _Entry:
        """Keeps the subgraph's order, which programs that do not use signatures rely on."""

        def side(field: str) -> list[tuple[str, int]]:
            maps = signature.tables(field, "TensorMap") if signature else []
            keyed = [(each.text("name"), each["tensor_index"]) for each in maps]
            names: dict[str, int] = {}
            for index in self.file.subgraphs[subgraph].ints(field):
                name = next((key for key, at in keyed if at == index and key not in names), None)
                name = name or self.file.tensors[subgraph][index].text("name") or f"tensor_{index}"
                names[name if names.get(name) is None else f"{name}_{len(names)}"] = index
            return list((names | dict(keyed)).items())

        return _Entry(signature.text("signature_key") if signature else "", subgraph, side("inputs"), side("outputs"))

    def _names(self, entry: _Entry) -> dict[str, int]:
        tensors = {tensor.text("name"): index for index, tensor in enumerate(self.file.tensors[entry.subgraph])}
        return tensors | dict(entry.outputs) | dict(entry.inputs)

    def _chosen(self, request: Request) -> list[_Entry]:
        by_key = {entry.key: entry for entry in self._entries if entry.key}
        for key in request.signatures:
            if key not in by_key:
                hint = suggestion(key, by_key) if by_key else "Use --output NAME instead."
                raise ConversionError(f"{self.path} has no signature {key!r}. {hint}")
        entries = [by_key[key] for key in dict.fromkeys(request.signatures)] or self._entries
        if request.outputs:
            having = [entry for entry in entries if all(name in self._names(entry) for name in request.outputs)]
            return having[:1] or entries[:1]
        return entries

    def _read_entry(self, entry: _Entry, request: Request, model: Model, called: dict[int, Graph]) -> Signature:
        file, tensors = self.file, self.file.tensors[entry.subgraph]
        names = self._names(entry) if any(request) else {}
        own = {index: name for name, index in entry.inputs}
        bound = {names[name]: name for name in request.bindings if name in names}
        named = {names[name]: own.get(names[name], name) for name in request.inputs if name in names}
        is_cut = not own.keys() >= named.keys()
        inputs = {index: name for index, name in (named | own if is_cut else own).items() if index not in bound}
        outputs = [(name, dict(entry.outputs).get(name, names[name])) for name in request.outputs] or entry.outputs

        sizes = {index: file.sizes(tensors[index]) for index in inputs}
        resized: dict[int, Shape] = {}
        for name, wanted in (*request.inputs.items(), *request.shapes.items()):
            if name in names and wanted is not None:
                if names[name] not in inputs:
                    raise ConversionError(f"{name!r} has a shape given but is no input. Add it to the inputs")
                before, after = shape_of(file.sizes(tensors[names[name]])), dims.declared_shape(wanted)
                _check_rank(name, before, after)
                if before and changed_axes(before, after):
                    resized[names[name]] = before
                sizes[names[name]] = dims.with_wildcards(after)

        reader = GraphReader(file, entry.subgraph, called, bool(resized))
        graph = reader.graph
        for index in inputs:
            x, declared = reader.add_input(index, sizes[index]), tensors[index].vector("shape", "<i4")
            if -1 in (sizes[index] or ()) and len(declared) == x.rank:
                x.file_fields = {
                    "shape": np.where(np.less(sizes[index] or (), 0), declared, sizes[index] or ()).astype("<i4")
                }
            if index in resized:
                model.resized[x] = resized[index]
                if request.opens_changed_sizes:
                    x.known_shape = with_changes_open(resized[index], x.shape)
        for index, name in bound.items():
            dtype, shape = file.dtype(tensors[index]), shape_of(file.sizes(tensors[index]))
            reader.arrays[index] = graph.constant(bound_value(name, request.bindings[name], dtype, shape))
            file.annotate(reader.arrays[index], entry.subgraph, index)
        reader.read_operators()
        graph.outputs = reader.results([index for _, index in outputs])
        if is_cut or request.outputs:
            _remove_unread_writes(graph)
            inputs = {index: name for index, name in inputs.items() if index in named or reader.arrays[index].uses}
            graph.inputs = [reader.arrays[index] for index in inputs]
        model.tensor_names[graph] = [tensors[index].text("name") for index in (*inputs, *(at for _, at in outputs))]
        if not model.signatures:
            self._describe_interface(model, entry.subgraph, list(inputs), [index for _, index in outputs])
        return Signature(entry.key, graph, list(inputs.values()), [name for name, _ in outputs])

    def _describe_interface(self, model: Model, subgraph: int, inputs: list[int], outputs: list[int]) -> None:
        """Fits the metadata to the tensors that the first subgraph will have."""
        before = [[(0, index) for index in self.file.subgraphs[0].ints(side)] for side in ("inputs", "outputs")]
        after = [[(subgraph, index) for index in side] for side in (inputs, outputs)]
        if before != after:
            moves = [[old.index(x) if x in old else None for x in new] for old, new in zip(before, after, strict=True)]
            move_tensors(model, *moves)

    def _read_metadata(self, model: Model) -> None:
        file = self.file
        for entry in file.root.tables("metadata", "Metadata"):
            name, contents = entry.text("name"), file.buffer(entry["buffer"]).tobytes()
            if name not in _REWRITTEN_METADATA:
                kept = model.stale_metadata if name == _MEMORY_PLAN else model.metadata
                if kept.setdefault(name, contents) != contents:
                    raise file.cannot_keep(f"two metadata entries named {name!r}")
        model.unnamed_metadata = [file.buffer(index).tobytes() for index in file.root.ints("metadata_buffer")]
        model.description = file.root.text("description")
        model.appended_files = file.appended_files()


def _check_rank(name: str, declared: Shape | None, wanted: Shape) -> None:
    if declared is not None and len(declared) != len(wanted):
        raise ConversionError(
            f"input {name!r} has shape {dims.show(declared)} in the model, not {dims.show(wanted)}. Keep its rank"
        )


def _remove_unread_writes(graph: Graph) -> None:
    """After a cut, assignments and custom ops whose results nothing reads would keep the rest of the graph alive."""

    def variable(op: Operator) -> Hashable:
        handle = op.inputs[0].producer
        return handle.kind.key() if handle else None

    writes = [op for op in graph if isinstance(op.kind, ops.AssignVariable) and variable(op)]
    optional = {*writes, *(op for op in graph if isinstance(op.kind, ops.Custom) and op.outputs)}
    roots = [graph.sink, *(op for op in graph if op.kind.has_effects and op not in optional)]
    while True:
        live = dependencies(roots)
        callees = with_subgraphs(g for op in live if not isinstance(op.kind, ops.CallOnce) for g in op.kind.subgraphs)
        handles = [op for op in (*live, *(op for g in callees for op in g)) if isinstance(op.kind, ops.VarHandle)]
        read = {op.kind.key() for op in handles}
        needed = [op for op in writes if variable(op) in read and op not in roots]
        if not needed:
            break
        roots += needed
    for op in optional.difference(live):
        graph.remove(op)
    graph.sort()
