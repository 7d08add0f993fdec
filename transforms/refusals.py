"""Reports, all together, the nodes that cannot be converted."""

from collections.abc import Sequence
from typing import NamedTuple

from toco_py.errors import ConversionError, listing

UNSUPPORTED = "has no TFLite form"
_MOST_REASONS = 3


class Refusal(NamedTuple):
    node: str
    op: str
    reason: str
    way_out: str = ""  # only for an op without a lowering; such ops are listed together
    may_be_kept: bool = False  # whether a flag might keep the node as it is


class NodesRefusedError(ConversionError):
    def __init__(self, refusals: list[Refusal], flags: Sequence[str] = ()) -> None:
        """Each of `flags` makes the model convert."""
        self.refusals = list(dict.fromkeys(refusals))
        offer = f", or keep those nodes with {' or '.join(flags)}" if flags else ""
        super().__init__(_message(self.refusals) + offer)
        self.advice: list[str] = []

    def advise(self, line: str) -> None:
        self.advice.append(line)
        self.with_flags += f"\n{line}"
        self.args = (self.with_flags,)


def _message(refusals: list[Refusal]) -> str:
    nodes_by_cause: dict[tuple[str, str, str], list[str]] = {}
    for node, op, reason, way_out, _ in refusals:
        nodes_by_cause.setdefault((op, reason, way_out), []).append(node)
    lines: list[str] = []
    missing: dict[str, list[str]] = {}  # by the way out
    for (op, reason, way_out), nodes in nodes_by_cause.items():
        named = f"{'nodes' if nodes[1:] else 'node'} {listing(nodes, 3)}"
        if way_out:
            remark = "" if reason == UNSUPPORTED else f", {reason.removeprefix('is ')}"
            missing.setdefault(way_out, []).append(f"{op} ({named}{remark})")
        else:
            lines.append(f"{named} ({op}): {reason}")
    if len(lines) > _MOST_REASONS:
        lines[_MOST_REASONS:] = [f"and {len(lines) - _MOST_REASONS} more problems"]
    for way_out, ops in missing.items():
        lines += [f"no TFLite builtins compute {', '.join(ops)}.", way_out]
    return "\n".join(lines)
