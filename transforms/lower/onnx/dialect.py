"""The table of ONNX's lowerings. An optional input that a node leaves out reaches its lowering as None."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from toco_py.errors import NodeError
from toco_py.importers.onnx.scope import CALL, Unreadable
from toco_py.model import Array, Graph
from toco_py.schema.dtypes import ABSENT, FLOAT32
from toco_py.transforms.compose.halves import HALVES
from toco_py.transforms.lower.onnx.operands import opset_of, widened
from toco_py.transforms.resolve.dialect import Dialect, Entry
from toco_py.transforms.resolve.lowering import Lowering

# The commonest first.
_MODULES = (
    "basics", "arithmetic", "activations", "shapes", "slicing", "products", "convolution", "pools", "reductions",
    "normalization", "indexing", "resize", "attention", "recurrent", "branches", "loops", "sequences", "sampling",
    "regions", "signals", "random", "losses", "counting", "packing", "quantized", "quantized_operators",
    "quantized_dynamically", "quantized_blocks", "contrib", "contrib_attention", "retired",
)  # fmt: skip
# These get 16-bit floats as they are. All others compute in float32.
_TAKE_HALVES = frozenset({
    CALL, "Identity", "Cast", "CastLike", "BitCast", "Shape", "Size", "If", "Loop", "Scan", "Optional",
    "OptionalGetElement", "SequenceConstruct", "SequenceInsert", "SequenceMap", "SplitToSequence", "EyeLike",
    "OneHot", "LayerNormalization", "RMSNormalization", "LinearAttention", "RandomNormalLike", "RandomUniformLike",
    "Bernoulli",
})  # fmt: skip
_OLDEST_OPSET = 7  # an op of an older one is converted only if it has not changed since
_CHANGED_WITHOUT_AN_ATTRIBUTE = frozenset({"BatchNormalization", "Dropout", "PRelu", "Tile"})
# By the annotation of a lowering's parameter: the attribute's type, and that of its items.
_ATTRIBUTE_TYPES: dict[str, tuple[type, type | None]] = {
    "int": (int, None), "float": (float, None), "str": (str, None),
    "Sequence[int]": (list, int), "Sequence[float]": (list, float), "Sequence[str]": (list, str),
}  # fmt: skip


class _Onnx(Dialect):
    function_attributes = ("then_branch", "else_branch", "body")

    def prepare(self, graph: Graph) -> None:
        if any(op.kind.name == "DynamicQuantizeLinear" for op in graph):
            from toco_py.transforms.lower.onnx.quantized_dynamically import fuse_dynamic_products

            fuse_dynamic_products(graph)

    def lower(self, g: Lowering, entry: Entry | None, inputs: Sequence[Array]) -> list[Array]:
        given: list[Any] = [None if x.dtype == ABSENT else x for x in inputs]
        while given and given[-1] is None:
            given.pop()
        if not entry or not entry.is_built_in:
            return super().lower(g, entry, given)
        _check_attributes(g, entry)
        floats = [x.dtype for x in inputs if x.dtype.kind == "f" or x.dtype in HALVES]
        try:
            if g.op in _TAKE_HALVES or not any(dtype in HALVES for dtype in floats):
                return super().lower(g, entry, given)
            results = super().lower(g, entry, [x and widened(g, x) for x in given])
        except AttributeError as error:  # None in the place of an input that is not optional
            raise TypeError(*error.args) from error
        return [g.cast(y, floats[0]) if y.dtype == FLOAT32 else y for y in results]


def _check_attributes(g: Lowering, entry: Entry) -> None:
    """No attribute goes unread, and none has another type than its lowering expects."""
    if opset_of(g) < _OLDEST_OPSET and (
        g.op in _CHANGED_WITHOUT_AN_ATTRIBUTE or g.attributes.keys() - {*entry.attributes, *entry.also_reads}
    ):
        raise NodeError(
            f"it is written in opset {opset_of(g)}. Raise that to {_OLDEST_OPSET} with onnx.version_converter"
        )
    for name, value in g.attributes.items():
        if isinstance(value, Unreadable):
            raise NodeError(value.reason)
        if name in entry.attributes:
            annotation = str(entry.function.__annotations__.get(name)).removesuffix(" | None")
            kind, item_kind = _ATTRIBUTE_TYPES.get(annotation, (object, None))
            if not isinstance(value, kind) or (item_kind and not _holds(value, item_kind)):
                raise NodeError(f"its attribute {name!r} has the wrong type. Check that the source model runs")
        elif name not in entry.also_reads and not str(name).startswith("_"):
            raise NodeError(f"its attribute {name!r} has no TFLite form. Export the model without it")


def _holds(items: Any, kind: type) -> bool:
    return not items or isinstance(items[0], kind)


DIALECT = _Onnx("ONNX", "toco_py.transforms.lower.onnx", _MODULES)
lowers = DIALECT.lowers
