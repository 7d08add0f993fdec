"""A script that parses a StableHLO artifact with jaxlib. That is native code, which damaged input can crash.

It reads the artifact from the standard input. It writes one line of JSON, and then the bytes of the constants.
Its argument is the number of seconds after which it ends itself, whether or not anything still waits for it.
"""

# ruff: noqa: E402

import faulthandler
import json
import os
import re
import struct
import sys
from functools import cache
from typing import Any

# NumPy, which `ir` can do without, and the dialects' Python classes take longer to import than a program to parse.
sys.modules["numpy"] = None  # type: ignore[assignment]
from jaxlib.mlir import ir
from jaxlib.mlir._mlir_libs import _mlir as mlir
from jaxlib.mlir._mlir_libs import _sdy as sdy
from jaxlib.mlir._mlir_libs import _stablehlo as stablehlo

del sys.modules["numpy"]  # older releases unpack booleans with it
mlir.globals.dialect_search_modules = []

_STRUCTURES = {
    "#stablehlo.gather<": stablehlo.GatherDimensionNumbers,
    "#stablehlo.scatter<": stablehlo.ScatterDimensionNumbers,
    "#stablehlo.dot<": stablehlo.DotDimensionNumbers,
    "#stablehlo.conv<": stablehlo.ConvDimensionNumbers,
}
_ENUM = re.compile(r"#stablehlo<\w+ (\w+)>")


class _Describer:
    """Values become numbers, and types their text."""

    def __init__(self) -> None:
        self.constants: list[memoryview] = []
        self._stored_bytes = 0
        self._numbers: dict[Any, int] = {}
        self._named_location = ir.Location.name("").attr.typeid
        self._text_of = cache(str)
        self._attribute = cache(self._describe_attribute)

    def region(self, region: Any) -> dict[str, Any]:
        (block,) = region.blocks
        arguments = self._numbered(block.arguments)
        *nodes, last = [self._node(op.operation) for op in block.operations]
        types = [self._text_of(value.type) for value in block.arguments]
        return {"arguments": arguments, "types": types, "nodes": nodes, "returned": last["operands"]}

    def _numbered(self, values: Any) -> list[int]:
        return [self._numbers.setdefault(value, len(self._numbers)) for value in values]

    def _node(self, op: Any) -> dict[str, Any]:
        location, attributes = op.location, [op.attributes[index] for index in range(len(op.attributes))]
        return {
            "op": op.name,
            "name": location.name_str if location.attr.typeid == self._named_location else "",
            "operands": self._numbered(op.operands),
            "results": self._numbered(op.results),
            "types": [self._text_of(value.type) for value in op.results],
            "attributes": {each.name: self._attribute(each.attr) for each in attributes},
            "regions": [self.region(region) for region in op.regions],
        }

    def _describe_attribute(self, attribute: Any) -> Any:
        match attribute:
            case ir.DenseElementsAttr():
                return self._constant(attribute)
            case ir.BoolAttr() | ir.IntegerAttr() | ir.FloatAttr() | ir.FlatSymbolRefAttr():
                return attribute.value
            case ir.StringAttr():
                return attribute.value_bytes.decode(errors="replace")
            case ir.DenseI64ArrayAttr() | ir.DenseBoolArrayAttr():
                return list(attribute)
            case ir.ArrayAttr():
                return [self._attribute(item) for item in attribute]
            case ir.DictAttr():
                items = [attribute[index] for index in range(len(attribute))]
                return {item.name: self._attribute(item.attr) for item in items}
        text = str(attribute)
        for prefix, structure in _STRUCTURES.items():
            if text.startswith(prefix):
                fields = [name for name, member in vars(structure).items() if isinstance(member, property)]
                return {name: getattr(structure(attribute), name) for name in fields}
        return enum[1] if (enum := _ENUM.fullmatch(text)) else text

    def _constant(self, attribute: Any) -> dict[str, Any]:
        """A dtype that Python lacks is not stored: its use is refused."""
        try:
            data = _contents(attribute)
        except (TypeError, ValueError, BufferError):
            data = memoryview(b"")
        start = self._stored_bytes
        self.constants.append(data)
        self._stored_bytes += data.nbytes
        return {"tensor type": str(attribute.type), "start": start, "end": self._stored_bytes}


def _contents(attribute: Any) -> memoryview:
    """One repeated real number is stored once."""
    element_type = attribute.type.element_type
    if str(element_type) == "bf16":
        return memoryview(_bfloat16_bits(attribute))
    if attribute.is_splat and not str(element_type).startswith("complex"):
        single = ir.RankedTensorType.get([1], element_type)
        attribute = ir.DenseElementsAttr.get_splat(single, attribute.get_splat_value())
    view = memoryview(attribute)
    return memoryview(view.tobytes()) if attribute.is_splat else view


def _bfloat16_bits(attribute: Any) -> bytes:
    """jaxlib gives no buffer of this dtype. It prints a large constant, and a number that is not finite, as bits."""
    text = str(attribute).removeprefix("dense<").partition(">")[0]
    if text.startswith('"0x'):
        return bytes.fromhex(text[3:-1])

    def bits(number: str) -> int:
        if number.startswith("0x"):
            return int(number, 16)
        return round(int.from_bytes(struct.pack("<f", float(number)), "little") / 2**16)

    return b"".join(struct.pack("<H", bits(number)) for number in re.findall(r"[^\[\], ]+", text))


def main(context: Any) -> None:
    context.enable_multithreading(False)
    stablehlo.register_dialect(context)
    sdy.register_dialect(context)
    module = stablehlo.deserialize_portable_artifact(context, sys.stdin.buffer.read())
    describer = _Describer()
    functions = {
        op.attributes["sym_name"].value: describer.region(op.regions[0])
        for op in module.body.operations
        if op.operation.name == "func.func"
    }
    sys.stdout.buffer.write(json.dumps(functions).encode() + b"\n")
    for data in describer.constants:
        sys.stdout.buffer.write(data)
    sys.stdout.buffer.flush()
    os._exit(0)  # the reader would otherwise wait while the program is taken apart


if __name__ == "__main__":
    faulthandler.dump_traceback_later(float(sys.argv[1]), exit=True)  # a native thread: it needs no GIL
    with ir.Context() as context, ir.Location.unknown():
        main(context)
