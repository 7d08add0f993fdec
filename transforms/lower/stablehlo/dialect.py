"""The table of StableHLO's lowerings."""

from __future__ import annotations

from collections.abc import Sequence

from toco_py.errors import NodeError, printable
from toco_py.importers.stablehlo.regions import StableHloOp
from toco_py.model import Array, Operator
from toco_py.transforms.refusals import UNSUPPORTED, Refusal
from toco_py.transforms.resolve.dialect import Dialect, Entry
from toco_py.transforms.resolve.lowering import Lowering

_MODULES = ("elementwise", "arrays", "layers", "reductions", "control_flow", "indexing", "sorting", "fourier")
_HARMLESS_BY_REASON = {
    "they restate what the operands show": "result known_expanding_dimensions known_nonexpanding_dimensions",
    "they allow a rougher or a faster answer than ours": "precision_config indices_are_sorted unique_indices is_stable",
    "they say how to call or place native code": """
        api_version operand_layouts result_layouts indices_of_shape_operands sharding no_inline
    """,
}
_HARMLESS = frozenset(name for names in _HARMLESS_BY_REASON.values() for name in names.split())
_REWRITE_THEM = "They are in a JAX program: compute them with other ops there, or outside the model"


class _StableHlo(Dialect):
    function_attributes = ("regions",)

    def lower(self, g: Lowering, entry: Entry | None, inputs: Sequence[Array]) -> list[Array]:
        kind = g.node.kind
        assert isinstance(kind, StableHloOp)
        if entry and kind.unknown_type:
            raise NodeError(f"TFLite has no type like {kind.unknown_type!r}. Export the model in float32 or int32")
        if entry and entry.is_built_in:
            for name, value in kind.attrs.items():
                # An attribute with a dot is another dialect's note, which MLIR lets any pass drop.
                is_accounted = name in entry.attributes or name in entry.also_reads or name in _HARMLESS or "." in name
                if not is_accounted and not (isinstance(value, str | list | dict) and not value):
                    raise NodeError(f"its attribute {name!r} has no TFLite form. Export the model without it")
        return super().lower(g, entry, inputs)

    def unsupported(self, op: Operator) -> Refusal:
        return Refusal(op.origin, printable(op.kind.name), UNSUPPORTED, _REWRITE_THEM)


DIALECT = _StableHlo("StableHLO", "toco_py.transforms.lower.stablehlo", _MODULES)
lowers = DIALECT.lowers
