"""Reports, all together, the nodes that cannot be converted."""

from typing import NamedTuple

from toco_py.errors import ConversionError, listing

UNSUPPORTED = "has no TFLite form"
UNKNOWN = "is not a TensorFlow op"
_MOST_REASONS = 3


class Refusal(NamedTuple):
    node: str
    op: str
    reason: str


class NodesRefusedError(ConversionError):
    def __init__(self, refusals: list[Refusal]) -> None:
        self.refusals = list(dict.fromkeys(refusals))
        super().__init__(_message(self.refusals))


def _message(refusals: list[Refusal]) -> str:
    nodes_by_cause: dict[tuple[str, str], list[str]] = {}
    for node, op, reason in refusals:
        nodes_by_cause.setdefault((op, reason), []).append(node)
    lines, missing = [], []
    for (op, reason), nodes in nodes_by_cause.items():
        named = f"node{'s' * (len(nodes) > 1)} {listing(nodes, 3)}"
        if reason in (UNSUPPORTED, UNKNOWN):
            missing.append(f"{op} ({named}{', not a TensorFlow op' * (reason == UNKNOWN)})")
        else:
            lines.append(f"{named} ({op}): {reason}")
    if len(lines) > _MOST_REASONS:
        lines[_MOST_REASONS:] = [f"and {len(lines) - _MOST_REASONS} more problems"]
    if missing:
        lines.append(f"no TFLite builtins compute {', '.join(missing)}.")
        lines.append("Cut them off with --input and --output, or keep them with --flex-ops or --custom-ops")
    return "\n".join(lines)
