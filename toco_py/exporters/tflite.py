"""Writes a model as a .tflite file: first the tables, then each buffer, streamed behind them."""

import io
import struct
from collections.abc import Hashable, Iterator
from itertools import chain
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from toco_py import ops
from toco_py.errors import ConversionError
from toco_py.exporters.streaming import InMemory, write_pieces
from toco_py.exporters.tables import TableWriter
from toco_py.model import Array, Graph, Model, Operator, Shape, Signature, dims, weights
from toco_py.model.graph import Outputs
from toco_py.ops.constraints import scale_problem
from toco_py.ops.defects import defects_of
from toco_py.ops.opaque import Opaque
from toco_py.schema import litert
from toco_py.schema.dtypes import ABSENT, PACKED_BITS, STRING, TO_TFLITE
from toco_py.schema.runtime_versions import least_runtime_version

_LAST_DEPRECATED_CODE = 127
_SMALL_BYTES = 256


class _Buffer(NamedTuple):
    contents: Array | bytes
    size: int

    def pieces(self) -> Iterator[Any]:
        if isinstance(self.contents, bytes):
            yield self.contents
        elif self.size <= _SMALL_BYTES:
            yield self.contents.data.tobytes()
        else:
            yield from (stripe.reshape(-1).view(np.uint8) for stripe in weights.stripes(self.contents))


def write_model(model: Model, file: BinaryIO) -> int:
    """Returns the number of bytes written."""
    return _Writer(model).write(file)


def string_buffer(strings: np.ndarray) -> bytes:
    """The count, then where each string starts and where the last one ends, then the bytes."""
    items = list(strings.flat)
    offsets = np.cumsum([4 * (len(items) + 2), *map(len, items)])
    return np.array([len(items), *offsets], "<i4").tobytes() + b"".join(items)


def _packed(array: Array) -> bytes:
    bits = PACKED_BITS[array.dtype]
    elements = np.ascontiguousarray(array.data).reshape(-1).view(np.uint8) & (2**bits - 1)
    groups = np.pad(elements, (0, -len(elements) % (8 // bits))).reshape(-1, 8 // bits)
    return bytes(sum(groups[:, index] << (bits * index) for index in range(8 // bits)).data)  # type: ignore[union-attr]


class _Tail(io.BytesIO):
    """The end of a file, from position `start` on."""

    start = 0

    def tell(self) -> int:
        return super().tell() + self.start

    def seek(self, position: int, whence: int = 0) -> int:
        return super().seek(position - self.start * (whence == 0), whence) + self.start


def _archive(files: dict[str, bytes], start: int) -> bytes:
    """Readers of model metadata want the files stored, with offsets from the start of the model."""
    import zipfile

    tail = _Tail()
    tail.start = start
    with zipfile.ZipFile(tail, "w") as archive:
        for name, contents in files.items():
            archive.writestr(zipfile.ZipInfo(name), contents)
    return tail.getvalue()


def tensors_of(graph: Graph) -> list[Array]:
    """A graph's arrays in the order in which the file numbers them."""
    used = [*graph.inputs, *(array for op in graph for array in (*op.inputs, *op.outputs)), *graph.outputs]
    used += [array for op in graph if isinstance(op.kind, Opaque) for array in op.kind.intermediates]
    return [array for array in dict.fromkeys(used) if array.dtype != ABSENT]


class _Writer:
    def __init__(self, model: Model) -> None:
        self.model = model
        self.out = TableWriter()
        self.graph_indices = {graph: index for index, graph in enumerate(model.graphs)}
        self.tensor_indices: dict[Array, int] = {}
        self.buffers: list[_Buffer] = []  # the file's buffer 0 is the empty one, so these count from 1
        self.buffer_indices: dict[Array, int] = {}
        self.by_memory: dict[Hashable, Array] = {}
        self.pool = weights.ConstantPool()
        self.operator_codes: dict[tuple[str, str | None, int], int] = {}
        self.fixed_in: set[str] = set()  # the releases that mended what the operators need
        self.shape_vectors: dict[Shape | None, tuple[int, int | None]] = {}
        self.option_tables: dict[Hashable, int] = {}

    def write(self, file: BinaryIO) -> int:
        out = self.out
        subgraphs = out.tables([self._subgraph(graph) for graph in self.graph_indices])
        signatures = out.tables([self._signature(each) for each in self.model.signatures if each.key])
        codes = out.tables([self._operator_code(*key) for key in self.operator_codes])
        oldest = least_runtime_version(((code, version) for code, _, version in self.operator_codes), self.fixed_in)
        self.model.least_runtime_version = oldest
        metadata = self.model.metadata | {"min_runtime_version": oldest.encode().ljust(16, b"\0")}
        payload = sum(buffer.size + 64 for buffer in self.buffers) + sum(map(len, metadata.values()))
        is_huge = out.builder.Offset() + payload + (1 << 20) > litert.MAX_FLATBUFFER_BYTES
        if is_huge:
            metadata["buffer_location"] = b"outside flatbuffers"
        first_metadata = len(self.buffers)
        unnamed = [self._add_buffer(contents, len(contents)) for contents in self.model.unnamed_metadata]
        entries = [
            out.table("Metadata", name=out.string(name), buffer=self._add_buffer(contents, len(contents)))
            for name, contents in metadata.items()
        ]
        outside = [is_huge and index < first_metadata and each.size > 0 for index, each in enumerate(self.buffers)]
        slots = [
            self._buffer_table(buffer, is_outside) for buffer, is_outside in zip(self.buffers, outside, strict=True)
        ]
        root = out.table(
            "Model",
            version=litert.SCHEMA_VERSION,
            operator_codes=codes,
            subgraphs=subgraphs,
            description=out.string(self.model.description),
            metadata_buffer=out.ints(unnamed) if unnamed else None,
            buffers=out.tables([out.table("Buffer"), *(table for table, _ in slots)]),
            metadata=out.tables(entries) if entries else None,
            signature_defs=signatures,
        )
        out.builder.Finish(root, litert.FILE_IDENTIFIER)
        tables = out.builder.Output()

        # What 32-bit offsets must reach comes first.
        order = sorted(range(len(self.buffers)), key=outside.__getitem__)
        position, headers = len(tables), []
        for index in order:
            size, field = self.buffers[index].size, len(tables) - slots[index][1]
            start = -(-(position + 4) // litert.BUFFER_ALIGNMENT) * litert.BUFFER_ALIGNMENT
            if outside[index]:
                struct.pack_into("<Q", tables, field, start)
            else:
                struct.pack_into("<I", tables, field, start - 4 - field)
            headers.append(bytes(start - 4 - position) + struct.pack("<I", 0 if outside[index] else size))
            position = start + size
        if isinstance(file, InMemory):
            file.reserve(position)
        file.write(tables)
        pairs = zip(order, headers, strict=True)
        write_pieces(
            file, chain.from_iterable(chain([header], self.buffers[index].pieces()) for index, header in pairs)
        )
        if self.model.appended_files:
            position += file.write(_archive(self.model.appended_files, position))
        return position

    def _buffer_table(self, buffer: _Buffer, is_outside: bool) -> tuple[int, int]:
        """The table, and the offset of its field that will point at the data once the layout is known."""
        table = self.out.table("Buffer", **({"offset": 1, "size": buffer.size} if is_outside else {"data": 1}))
        return table, table - 4

    def _add_buffer(self, contents: Array | bytes, size: int) -> int:
        self.buffers.append(_Buffer(contents, size))
        return len(self.buffers)

    def _buffer_index(self, array: Array) -> int:
        if not array.is_constant:
            return 0
        # `tflite::Verify` wants a buffer even for an empty operand, but Python cannot fetch an empty output with one.
        if not array.base.size and array.dtype != STRING and all(isinstance(op.kind, Outputs) for op in array.users):
            return 0
        array = self.pool.first_equal(array)
        base = array.base
        if base.nbytes > _SMALL_BYTES and base.flags.c_contiguous and not array.factors:  # one memory, other shapes
            array = self.by_memory.setdefault((base.ctypes.data, base.nbytes, base.dtype), array)
        if array not in self.buffer_indices:
            text = string_buffer(array.data) if array.dtype == STRING else None
            text = _packed(array) if array.dtype in PACKED_BITS else text
            self.buffer_indices[array] = self._add_buffer(text or array, len(text) if text else array.base.nbytes)
        return self.buffer_indices[array]

    def _subgraph(self, graph: Graph) -> int:
        out, indices = self.out, self.tensor_indices
        arrays = tensors_of(graph)
        indices.update((array, index) for index, array in enumerate(arrays))
        names = dict(zip([*graph.inputs, *graph.outputs], self.model.tensor_names.get(graph, ()), strict=False))
        # Blockwise scales are tensors too: they join `arrays` while it is being walked.
        tensors = [self._tensor(array, names.get(array, array.name), arrays) for array in arrays]
        return out.table(
            "SubGraph",
            tensors=out.tables(tensors),
            inputs=out.ints([indices[array] for array in graph.inputs]),
            outputs=out.ints([indices[array] for array in graph.outputs]),
            operators=out.tables([self._operator(op) for op in graph]),
            name=out.string(graph.name),
        )

    def _tensor(self, array: Array, name: str, arrays: list[Array]) -> int:
        out = self.out
        shape, signature = self.shape_vectors.get(array.known_shape) or self._add_shape(array)
        fields = {
            "shape": shape,
            "shape_signature": signature,
            "buffer": self._buffer_index(array),
            "name": out.string(name),
            "quantization": array.quantization and self._quantization(array, arrays),
            "type": TO_TFLITE[array.dtype],
            "is_variable": array.is_variable,
            "has_rank": array.known_shape is not None,
        }
        if array.file_fields:
            fields.update((field, out.carried(value)) for field, value in array.file_fields.items())
        return out.table("Tensor", **fields)

    def _add_shape(self, array: Array) -> tuple[int, int | None]:
        sizes = dims.with_wildcards(array.known_shape or ())
        if max(sizes, default=0) > litert.MAX_SIZE:
            raise ConversionError(f"tensor {array!r} is larger than TFLite allows. Split it, or use a smaller input")
        vectors = self.out.ints([abs(size) for size in sizes]), self.out.ints(sizes) if -1 in sizes else None
        return self.shape_vectors.setdefault(array.known_shape, vectors)

    def _quantization(self, array: Array, arrays: list[Array]) -> int:
        out, quantization = self.out, array.quantization
        assert quantization
        if quantization.block_size:

            def tensor(role: str, values: np.ndarray) -> int:
                arrays.append(Graph().constant(values, name=f"{array.name}/{role}"))
                return len(arrays) - 1

            details = out.table(
                "BlockwiseQuantization",
                scales=tensor("scales", quantization.scale),
                zero_points=tensor("zero_points", quantization.zero_point) if quantization.zero_point.any() else -1,
                block_size=quantization.block_size,
            )
            return out.table(
                "QuantizationParameters",
                details=details,
                quantized_dimension=quantization.axis,
                details_type=litert.BLOCKWISE_DETAILS,
            )
        return out.table(
            "QuantizationParameters",
            scale=out.shared_vector(quantization.scale.astype(np.float32).reshape(-1)),
            zero_point=out.shared_vector(quantization.zero_point.astype(np.int64).reshape(-1)),
            quantized_dimension=quantization.axis,
            **dict(zip(("min", "max"), map(out.vector, quantization.bounds or ()), strict=False)),
        )

    def _operator(self, op: Operator) -> int:
        out, kind = self.out, op.kind
        assert isinstance(kind, ops.Builtin)
        if op.outputs and op.output.quantization and (problem := scale_problem(op)):
            raise ConversionError(f"node {op.origin!r} ({kind.code}): {problem}. Please report this as a bug")
        custom = kind if isinstance(kind, ops.Custom) else None
        version = kind.version(op)
        for defect in defects_of(op):
            version = max(version, defect.version)
            self.fixed_in.add(defect.fixed_in)
        code = (kind.code, custom.custom_code if custom else None, version)
        options = {}
        if custom:
            options["custom_options"] = out.vector(np.frombuffer(custom.custom_options, np.uint8))
        elif kind.table:
            union, member = litert.OPTION_UNIONS[kind.table]
            options = {union: self._options(op.origin, kind), f"{union}_type": member}
        if isinstance(kind, Opaque):
            options.update((field, out.carried(value)) for field, value in kind.file_fields.items())
            if kind.intermediates:
                options["intermediates"] = out.ints([self.tensor_indices[array] for array in kind.intermediates])
        return out.table(
            "Operator",
            opcode_index=self.operator_codes.setdefault(code, len(self.operator_codes)),
            inputs=out.ints([self.tensor_indices.get(array, -1) for array in op.inputs]),
            outputs=out.ints([self.tensor_indices[array] for array in op.outputs]),
            **options,
        )

    def _options(self, origin: str, kind: ops.Builtin) -> int:
        key = kind.key()
        if key not in self.option_tables:
            layout = litert.TABLES[kind.table]
            try:
                fields = {field: self._option(value) for field, value in kind.options().items() if field in layout}
                self.option_tables[key] = self.out.table(kind.table, **fields)
            except (struct.error, OverflowError):
                raise ConversionError(
                    f"node {origin!r} ({kind.code}) has a setting, such as a stride, that is larger than TFLite allows."
                    " Check that the source model runs"
                ) from None
        return self.option_tables[key]

    def _option(self, value: Any) -> Any:
        match value:
            case Graph():
                return self.graph_indices[value]
            case np.dtype():
                return TO_TFLITE[value]
            case (Graph(), *_):
                return self.out.ints([self.graph_indices[graph] for graph in value])
            case (float(), *_):
                return self.out.vector(np.array(value, np.float32))
            case tuple():
                return self.out.ints(value)
        return self.out.carried(value)

    def _operator_code(self, name: str, custom_code: str | None, version: int) -> int:
        code = litert.OPERATOR_CODES[name]
        return self.out.table(
            "OperatorCode",
            custom_code=None if custom_code is None else self.out.string(custom_code),
            version=version,
            builtin_code=code,
            deprecated_builtin_code=min(code, _LAST_DEPRECATED_CODE),
        )

    def _signature(self, signature: Signature) -> int:
        out, graph = self.out, signature.graph

        def tensor_maps(names: list[str], arrays: list[Array]) -> int:
            pairs = dict(zip(names, arrays, strict=True)).items()
            return out.tables(
                [
                    out.table("TensorMap", name=out.string(name), tensor_index=self.tensor_indices[x])
                    for name, x in pairs
                ]
            )

        return out.table(
            "SignatureDef",
            inputs=tensor_maps(signature.inputs, graph.inputs),
            outputs=tensor_maps(signature.outputs, graph.outputs),
            signature_key=out.string(signature.key),
            subgraph_index=self.graph_indices[graph],
        )
