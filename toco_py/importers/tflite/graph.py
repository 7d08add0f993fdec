"""Turns a subgraph of a .tflite file into a graph, inferring its shapes afresh from those of its inputs."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from enum import Enum
from functools import cache
from typing import Any

import numpy as np

from toco_py import ops
from toco_py.errors import MALFORMED, ConversionError, NodeError, UnknownRankError
from toco_py.importers.tflite.file import TableReader, TfliteFile
from toco_py.model import Array, Graph, Shape, Type, dims
from toco_py.model.operator import as_list
from toco_py.ops.constraints import scale_problem
from toco_py.ops.opaque import Opaque, OpaqueCustom
from toco_py.schema import litert
from toco_py.schema.dtypes import ABSENT, FLOAT32, FROM_TFLITE, INT32, PACKED_BITS, RESOURCE, VARIANT

Sizes = list[int] | None  # -1 for an unknown size, None for an unknown rank

_OPTION_TABLES = {(union, member): table for table, (union, member) in litert.OPTION_UNIONS.items()}
_RESTATED_BY_TENSORS = {"new_shape", "in_data_type", "out_data_type"}
_MOST_NESTED_CALLS = 64


@cache
def _modelled_kinds() -> dict[str, type[ops.Builtin]]:
    def family(kind: type[ops.Builtin]) -> Iterator[type[ops.Builtin]]:
        yield kind
        for subclass in kind.__subclasses__():
            yield from family(subclass)

    kinds = [kind for kind in family(ops.Builtin) if vars(kind).get("code") and kind.__module__.startswith("toco_py.")]
    return {kind.code: kind for kind in reversed(kinds) if not issubclass(kind, ops.Custom | ops.Caller)}


def shape_of(sizes: Sizes) -> Shape | None:
    return None if sizes is None else dims.declared_shape(sizes)


def _sizes_of(x: Array) -> Sizes:
    return None if x.known_shape is None else dims.with_wildcards(x.shape)


def _widened(a: Sizes, b: Sizes) -> Sizes:
    if a is None or b is None or len(a) != len(b):
        return None
    return [p if p == q else -1 for p, q in zip(a, b, strict=True)]


def _contradict(a: Sizes, b: Sizes) -> bool:
    if a is None or b is None:
        return False
    return len(a) != len(b) or any(p != q and min(p, q) >= 0 for p, q in zip(a, b, strict=True))


class GraphReader:
    """`arrays` maps the file's tensor numbers to the graph's arrays. What is put there before reading is a cut."""

    def __init__(
        self, file: TfliteFile, index: int, called: dict[int, Graph], is_resized: bool, depth: int = 0
    ) -> None:
        if depth > _MOST_NESTED_CALLS:
            raise ValueError("subgraphs call each other without end")
        self.file, self.index, self.subgraph, self.tensors = file, index, file.subgraphs[index], file.tensors[index]
        self.graph = Graph(self.subgraph.text("name"))
        self.arrays: dict[int, Array] = {}
        self._called = called  # gains the subgraphs that are called, by number
        self._is_resized = is_resized  # whether the user overrode sizes that the file declares
        self._depth = depth

    def add_input(self, index: int, sizes: Sizes) -> Array:
        tensor = self.tensors[index]
        array = self.graph.add_input(self.file.dtype(tensor), shape_of(sizes), tensor.text("name") or None)
        self.file.annotate(array, self.index, index)
        self.arrays[index] = array
        return array

    def array(self, index: int) -> Array:
        if index < 0:
            return self.graph.absent()
        if index not in self.arrays:
            self.arrays[index] = self.file.stored_array(self.graph, self.index, index)
        return self.arrays[index]

    def results(self, indices: Sequence[int]) -> list[Array]:
        arrays = list(map(self.array, indices))
        if any(x.dtype == ABSENT for x in arrays):
            raise ValueError("a subgraph lacks a result")
        return arrays

    def read_operators(self) -> None:
        cuts = set(self.arrays)
        for table in self.subgraph.tables("operators", "Operator"):
            results = table.ints("outputs")
            if results and cuts.issuperset(results):
                continue
            names = [self.tensors[index].text("name") or "#" for index in results]
            code = self.file.codes[table["opcode_index"]][0]
            origin = names[0] if names else code
            try:
                kind, inputs = self._operator(table)
            except NodeError as error:
                raise ConversionError(
                    f"node {origin!r} ({code}) does not take the new input shapes: {error}."
                    " Keep the shapes that the file declares, or convert the model that it was made from"
                ) from None
            op = self.graph.add_operator(kind, inputs, origin, names)
            for index, array in zip(results, op.outputs, strict=True):
                self.file.annotate(array, self.index, index)
                if array.quantization:
                    array.elements = None
                if array.static_shape is None and not self._is_resized and not isinstance(kind, Opaque | ops.Caller):
                    self._adopt_declared_sizes(array, index)
                if index not in cuts:
                    self.arrays[index] = array
            if scale_problem(op):  # the writer refuses that in our own work, but this is the file's
                op.kind = self._opaque(table, *self._options(table), inputs).but(
                    result_types=tuple(x.type for x in op.outputs)
                )

    def _adopt_declared_sizes(self, array: Array, index: int) -> None:
        sizes = self.file.sizes(self.tensors[index])
        if sizes is not None and not _contradict(sizes, _sizes_of(array)):
            declared = dims.declared_shape(sizes)
            array.known_shape = declared if array.known_shape is None else dims.unify(array.shape, declared)

    def _operator(self, table: TableReader) -> tuple[ops.Builtin, list[Array]]:
        code = self.file.codes[table["opcode_index"]][0]
        inputs = [self.array(index) for index in table.ints("inputs")]
        option_table, settings = self._options(table)
        if code in ("IF", "WHILE", "CALL_ONCE"):
            return self._caller(code, settings, inputs), inputs
        return self._modelled(code, settings, inputs, table) or (
            self._opaque(table, option_table, settings, inputs),
            inputs,
        )

    def _options(self, table: TableReader) -> tuple[str, dict[str, Any]]:
        for union in ("builtin_options", "builtin_options2"):
            if table[f"{union}_type"] and table[union]:
                name = _OPTION_TABLES.get((union, table[f"{union}_type"]))
                options = table.table(union, name) if name else None
                if options is None or options.has_unknown_fields:
                    raise self.file.cannot_keep(f"new options of {self.file.codes[table['opcode_index']][0]}")
                return options.name, options.options()
        return "", {}

    def _modelled(
        self, code: str, settings: dict[str, Any], inputs: list[Array], table: TableReader
    ) -> tuple[ops.Builtin, list[Array]] | None:
        """The operator as one of our classes, if that class says all that the file does."""
        kind_class = _modelled_kinds().get(code)
        if kind_class is None or table.ints("intermediates"):
            return None
        if any(x.is_variable or "sparsity" in (x.file_fields or ()) or x.dtype == VARIANT for x in inputs):
            return None
        if any(x.dtype in PACKED_BITS for x in inputs) and not issubclass(kind_class, ops.FullyConnected):
            return None
        results = [self.tensors[index] for index in table.ints("outputs")]
        if any(tensor["is_variable"] for tensor in results):  # it sets a kernel's state, and must run on every call
            return None
        declared = [self._declared_type(tensor) for tensor in results]
        kind = _as_kind(kind_class, settings, declared)
        if kind is None:
            return None
        if isinstance(kind, ops.Reshape) and not (inputs[1:] and inputs[1].dtype == INT32 and _is_vector(inputs[1])):
            sizes = settings.get("new_shape", np.empty(0, INT32)).tolist()
            inputs = [inputs[0], self.graph.constant([] if sizes == [0] else sizes, INT32)]  # [0] was a scalar's
        if isinstance(kind, ops.Layer) and len(inputs) == max(kind.data_input + 1, 2):
            inputs = [*inputs, self.graph.absent()]
        if any(x.dtype == ABSENT for x in (inputs[:-1] if isinstance(kind, ops.Layer) else inputs)):
            return None
        try:
            _check_operand_count(type(kind).evaluate, len(inputs))  # `infer` may not look at every operand
            inferred = kind.infer(*inputs)
        except NodeError as error:
            if self._is_resized and not isinstance(error, UnknownRankError):
                raise
            return None
        except MALFORMED:  # operands or options that the class lacks
            return None
        types = as_list(inferred)
        if [dtype for dtype, _ in types] != [dtype for dtype, _ in declared]:
            return None
        shapes = [*(x.known_shape for x in inputs), *(shape for _, shape in (*types, *declared))]
        data = inputs[kind.data_input] if inputs else None
        has_kernel = data is None or data.dtype in kind.dtypes or data.quantization
        return (kind, inputs) if has_kernel and all(len(shape or ()) <= kind.max_rank for shape in shapes) else None

    def _declared_type(self, tensor: TableReader) -> Type:
        return self.file.dtype(tensor), shape_of(self.file.sizes(tensor))

    def _opaque(self, table: TableReader, option_table: str, settings: dict[str, Any], inputs: list[Array]) -> Opaque:
        code, custom_code, version = self.file.codes[table["opcode_index"]]
        types = [self._declared_type(self.tensors[index]) for index in table.ints("outputs")]
        has_state = any(x.is_variable for x in inputs)
        if self._is_resized and any(
            index >= 0 and _widened(_sizes_of(x), sizes := self.file.sizes(self.tensors[index])) != sizes
            for x, index in zip(inputs, table.ints("inputs"), strict=False)
        ):
            if has_state or any(map(_names_subgraphs, settings)):
                raise NodeError("it is made for the sizes that the file declares")
            types = [(dtype, shape and dims.unknown_shape(len(shape))) for dtype, shape in types]
        for field, value in settings.items():
            if _names_subgraphs(field):
                is_vector = isinstance(value, np.ndarray)
                settings[field] = tuple(map(self._callee, value.tolist())) if is_vector else self._callee(value)
        uses_resource = any(x.dtype == RESOURCE for x in inputs)
        is_unknown = code == "CUSTOM" and custom_code != ops.DETECTION
        file_fields = {"custom_options_format": table["custom_options_format"]}
        if table["mutating_variable_inputs"]:
            file_fields["mutating_variable_inputs"] = table.vector("mutating_variable_inputs", "u1")
        fields: dict[str, Any] = {
            "code": code,
            "declared_version": version,
            "result_types": tuple(types),
            "file_fields": file_fields,
            "intermediates": tuple(self.array(index) for index in table.ints("intermediates")),
            "reads_state": has_state or any(self.tensors[index]["is_variable"] for index in table.ints("outputs")),
            "writes_state": not types or uses_resource or is_unknown,  # for all that we know
        }
        if code != "CUSTOM":
            return Opaque(table=option_table, settings=settings, **fields)
        options = table.vector("custom_options", "u1")
        if table["large_custom_options_offset"] > 1:
            options = self.file.span(table["large_custom_options_offset"], table["large_custom_options_size"])
        return OpaqueCustom(custom_code=custom_code, custom_options=options.tobytes(), **fields)

    def _caller(self, code: str, settings: dict[str, Any], inputs: list[Array]) -> ops.Caller:
        sizes = list(map(_sizes_of, inputs))
        if any(x.dtype == ABSENT for x in inputs) or (code == "CALL_ONCE") == bool(inputs):
            raise ValueError("a caller lacks an operand")
        if code == "CALL_ONCE":
            return ops.CallOnce(initializer=self._callee(settings["init_subgraph_index"]))
        if code == "IF":
            then, other = (self._callee(settings[f"{side}_subgraph_index"], sizes[1:]) for side in ("then", "else"))
            return ops.If(then_branch=then, else_branch=other)
        while True:  # the carried shapes widen until they settle
            body = self._callee(settings["body_subgraph_index"], sizes)
            widened = [_widened(each, _sizes_of(x)) for each, x in zip(sizes, body.outputs, strict=True)]
            if widened == sizes:
                cond = self._callee(settings["cond_subgraph_index"], sizes)
                if len(cond.outputs) != 1:
                    raise ValueError("a condition has one result")
                return ops.While(cond=cond, body=body)
            sizes = widened

    def _callee(self, index: int, sizes: Sequence[Sizes] | None = None) -> Graph:
        if sizes is None and index in self._called:  # an initializer runs once, however many signatures call it
            return self._called[index]
        reader = GraphReader(self.file, index, self._called, self._is_resized, self._depth + 1)
        for position, tensor in enumerate(reader.subgraph.ints("inputs")):
            declared = self.file.sizes(reader.tensors[tensor])
            given = declared if sizes is None else sizes[position]
            reader._is_resized |= _contradict(given, declared)
            reader.add_input(tensor, given)
        reader.read_operators()
        reader.graph.outputs = reader.results(reader.subgraph.ints("outputs"))
        if sizes is not None and len(sizes) != len(reader.graph.inputs):
            raise ValueError("a subgraph does not take its caller's operands")
        self._called[index] = reader.graph
        return reader.graph


def _names_subgraphs(field: str) -> bool:
    return "subgraph" in field or field == "called_computations"


def _is_vector(x: Array) -> bool:
    return x.known_shape is None or x.rank == 1


def _as_kind(kind: type[ops.Builtin], settings: dict[str, Any], results: list[Type]) -> ops.Builtin | None:
    """None if the file sets an option that the class does not have."""
    layout = litert.TABLES.get(kind.table, {})
    defaults = {field: default for field, (_, form, default) in layout.items() if form != litert.OFFSET}
    if not settings:  # a kernel without an option table sees zeros
        defaults = dict.fromkeys(defaults, 0)
    hints = {
        field: hint for base in reversed(kind.__mro__) for field, hint in vars(base).get("__annotations__", {}).items()
    }
    fields: dict[str, Any] = {}
    for field, value in {**defaults, **settings}.items():
        if field not in kind.fields:
            if field not in _RESTATED_BY_TENSORS and (field not in defaults or value != defaults[field]):
                return None
        elif isinstance(value, np.ndarray):
            fields[field] = tuple((value.view(FLOAT32) if "float" in str(hints[field]) else value).tolist())
        elif isinstance(value, bytes):
            fields[field] = value.decode(errors="replace")
        elif field.endswith("type"):
            fields[field] = FROM_TFLITE[value]
        elif isinstance(hints[field], type) and issubclass(hints[field], Enum | bool):
            if hints[field] is ops.Activation and value not in ops.ACTIVATION_RANGES:
                return None
            fields[field] = hints[field](value)
        else:
            fields[field] = value
    if results:
        dtype, shape = results[0]
        from_results = {"to": dtype, "dtype": dtype, "shape": shape, "output_dtype": dtype, "out_type": dtype}
        from_results["index_type"] = results[-1][0]
        fields |= {field: value for field, value in from_results.items() if field in kind.fields}
    return kind(**fields) if all(field in fields or hasattr(kind, field) for field in kind.fields) else None


@cache
def _check_operand_count(method: Callable[..., object], count: int) -> None:
    """Raises TypeError unless it takes so many, besides `self`."""
    inspect.signature(method).bind(None, *range(count))
