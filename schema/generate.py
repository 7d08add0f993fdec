"""Regenerates this folder's data files from the installed `tensorflow`, `onnx` and `tflite` packages.

Run `python -m toco_py.schema.generate`.
"""

import json
import re
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from google.protobuf import descriptor_pb2

# Those of XLA's ops that JAX exports have. None of them is on the public list.
_XLA_OPS = """
    XlaCallModule XlaConv XlaConvV2 XlaDot XlaDotV2 XlaDynamicSlice XlaDynamicUpdateSlice XlaEinsum XlaGather
    XlaOptimizationBarrier XlaPad XlaReduce XlaReduceWindow XlaScatter XlaVariadicReduce XlaVariadicReduceV2
    XlaVariadicSort
"""


def tensorflow_messages() -> bytes:
    from tensorflow.core.protobuf import saved_model_pb2, tensor_bundle_pb2

    return _descriptors(saved_model_pb2, tensor_bundle_pb2)


def xla_messages() -> bytes:
    from tensorflow.compiler.xla import xla_data_pb2

    return _descriptors(xla_data_pb2)


def _descriptors(*modules: Any) -> bytes:
    files: dict[str, descriptor_pb2.FileDescriptorProto] = {}

    def collect(file: Any) -> None:
        for dependency in file.dependencies:
            collect(dependency)
        files.setdefault(file.name, descriptor_pb2.FileDescriptorProto.FromString(file.serialized_pb))

    for module in modules:
        collect(module.DESCRIPTOR)
    return descriptor_pb2.FileDescriptorSet(file=files.values()).SerializeToString(deterministic=True)


def onnx_messages() -> bytes:
    import onnx

    file = descriptor_pb2.FileDescriptorProto.FromString(onnx.ModelProto.DESCRIPTOR.file.serialized_pb)
    return descriptor_pb2.FileDescriptorSet(file=[file]).SerializeToString(deterministic=True)


def _op_definitions() -> list[Any]:
    import tensorflow as tf
    from tensorflow.core.framework import op_def_pb2
    from tensorflow.python.client import pywrap_tf_session
    from tensorflow.python.framework import op_def_registry

    registered = op_def_pb2.OpList.FromString(pywrap_tf_session.TF_GetBuffer(pywrap_tf_session.TF_GetAllOpList()))
    # Libraries that load later register more ops, so the public list decides, with the retired ops of old files.
    names = {op.name for op in registered.op if hasattr(tf.raw_ops, op.name) or op.HasField("deprecation")}
    ops = op_def_pb2.OpList()
    for name in sorted(names.union(_XLA_OPS.split())):
        source = op_def_registry.get(name)
        op = ops.op.add(name=name, is_stateful=source.is_stateful)
        op.input_arg.extend(source.input_arg)
        op.output_arg.extend(source.output_arg)
        for attr in source.attr:
            default = attr.default_value if attr.HasField("default_value") else None
            op.attr.add(name=attr.name, type=attr.type, default_value=default)
    return list(ops.op)


def tensorflow_ops() -> bytes:
    """Each is serialized on its own, so that it can be parsed on its own."""
    from tensorflow.core.protobuf import meta_graph_pb2

    serialized = sorted(op.SerializeToString(deterministic=True) for op in _op_definitions())
    return bytes(meta_graph_pb2.CollectionDef.BytesList(value=serialized).SerializeToString())


def flex_ops() -> bytes:
    """The Flex allowlist is only in TensorFlow's native library, behind a function that takes a std::string."""
    import ctypes

    import tensorflow as tf

    class String(ctypes.Structure):
        _fields_ = [("data", ctypes.c_char_p), ("size", ctypes.c_size_t), ("buffer", ctypes.c_char * 16)]

    library = ctypes.CDLL(str(Path(tf.__file__).with_name("libtensorflow_cc.so.2")))
    is_allowed = library["_ZN6tflite4flex19IsAllowlistedFlexOpERKNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE"]
    is_allowed.restype = ctypes.c_bool
    names = [op.name for op in _op_definitions()]
    allowed = [name for name in names if is_allowed(ctypes.byref(String(name.encode(), len(name))))]
    return (json.dumps(allowed, indent=0) + "\n").encode()


class _SlotRecorder:
    """Stands in for a flatbuffers Builder, to learn a field's slot, type and default from its setter."""

    def __getattr__(self, method: str) -> Any:
        def record(slot: int, _value: int, default: float) -> None:
            self.layout = [slot, method.removeprefix("Prepend").removesuffix("Slot"), default]

        return record


def _members(enum: type) -> dict[str, int]:
    return {name: value for name, value in vars(enum).items() if not name.startswith("_")}


def _fields(table: str) -> dict[str, list[Any]]:
    import importlib

    fields = {}
    for name, setter in vars(importlib.import_module(f"tflite.{table}")).items():
        if field := re.fullmatch(rf"{table}Add(\w+)", name):
            recorder = _SlotRecorder()
            setter(recorder, 0)
            fields[_snake_case(field[1])] = recorder.layout
    return fields


def _vectors(table: str) -> dict[str, int]:
    """The size of an element of each field that is a vector."""
    import importlib

    sizes = SimpleNamespace(StartVector=lambda size, count, alignment: size)
    return {
        f"{table}.{_snake_case(field[1])}": start(sizes, 0)
        for name, start in vars(importlib.import_module(f"tflite.{table}")).items()
        if (field := re.fullmatch(rf"{table}Start(\w+)Vector", name))
    }


def _snake_case(name: str) -> str:
    return re.sub(r"(?<!^)(?=[A-Z])", "_", name).lower()


def tflite_tables() -> bytes:
    import tflite

    unions = {
        "builtin_options": _members(tflite.BuiltinOptions),
        "builtin_options2": _members(tflite.BuiltinOptions2),
    }
    options = {table: [union, code] for union, members in unions.items() for table, code in members.items() if code}
    structure = (
        "Buffer Metadata Model Operator OperatorCode QuantizationParameters SignatureDef SubGraph Tensor TensorMap"
        " SparsityParameters DimensionMetadata Int32Vector Uint16Vector Uint8Vector VariantSubType CustomQuantization"
    )
    sections: dict[str, dict[str, Any]] = {
        "operators": _members(tflite.BuiltinOperator),
        "options": options,
        "tables": {table: _fields(table) for table in [*structure.split(), *options]},
        "vectors": {field: size for table in options for field, size in _vectors(table).items()},
    }
    blocks = (
        f'"{title}": {{\n' + ",\n".join(f'  "{key}": {json.dumps(value)}' for key, value in rows.items()) + "\n}"
        for title, rows in sections.items()
    )
    return ("{\n" + ",\n".join(blocks) + "\n}\n").encode()


GENERATORS = {
    "onnx_messages.binpb": onnx_messages,
    "tensorflow_messages.binpb": tensorflow_messages,
    "tensorflow_ops.binpb": tensorflow_ops,
    "xla_messages.binpb": xla_messages,
    "flex_ops.json": flex_ops,
    "tflite_tables.json": tflite_tables,
}

if __name__ == "__main__":
    for file_name, generate in GENERATORS.items():
        Path(__file__).with_name(file_name).write_bytes(generate())
