"""A script that parses a StableHLO artifact with jaxlib. That is native code, which damaged input can crash.

It reads the artifact from the standard input. It writes one line of JSON, and then the bytes of the constants.
"""

import json
import re
import sys
from typing import Any

import numpy as np
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import sdy, stablehlo

_NAME_IN_LOCATION = re.compile(r'loc\("([^"]*)"[()]')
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
        self.constants: list[np.ndarray] = []
        self._stored_bytes = 0
        self._numbers: dict[Any, int] = {}

    def region(self, region: Any) -> dict[str, Any]:
        (block,) = region.blocks
        arguments = self._numbered(block.arguments)
        *nodes, last = [self._node(op.operation) for op in block.operations]
        types = [str(value.type) for value in block.arguments]
        return {"arguments": arguments, "types": types, "nodes": nodes, "returned": last["operands"]}

    def _numbered(self, values: Any) -> list[int]:
        return [self._numbers.setdefault(value, len(self._numbers)) for value in values]

    def _node(self, op: Any) -> dict[str, Any]:
        named = _NAME_IN_LOCATION.match(str(op.location))
        attributes = [op.attributes[index] for index in range(len(op.attributes))]
        return {
            "op": op.name,
            "name": named[1] if named else "",
            "operands": self._numbered(op.operands),
            "results": self._numbered(op.results),
            "types": [str(value.type) for value in op.results],
            "attributes": {each.name: self._attribute(each.attr) for each in attributes},
            "regions": [self.region(region) for region in op.regions],
        }

    def _attribute(self, attribute: Any) -> Any:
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
        """One repeated value is stored once. A dtype that NumPy lacks is not stored: its use is refused."""
        try:
            data = _bfloat16_bits(attribute) if str(attribute.type.element_type) == "bf16" else np.asarray(attribute)
        except (TypeError, ValueError):
            data = np.empty(0)
        data = np.ascontiguousarray(data.flat[:1] if attribute.is_splat else data).reshape(-1)
        start = self._stored_bytes
        self.constants.append(data)
        self._stored_bytes += data.nbytes
        return {"tensor type": str(attribute.type), "start": start, "end": self._stored_bytes}


def _bfloat16_bits(attribute: Any) -> np.ndarray:
    """jaxlib gives no buffer of this dtype. It prints a large constant, and a number that is not finite, as bits."""
    text = str(attribute).removeprefix("dense<").partition(">")[0]
    if text.startswith('"0x'):
        return np.frombuffer(bytes.fromhex(text[3:-1]), np.uint16)

    def bits(number: str) -> int:
        return int(number, 16) if number.startswith("0x") else round(int(np.float32(number).view(np.uint32)) / 2**16)

    return np.array([bits(number) for number in re.findall(r"[^\[\], ]+", text)], np.uint16)


def main() -> None:
    context = ir.Context()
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
        sys.stdout.buffer.write(data.view(np.uint8).data)


if __name__ == "__main__":
    main()
