"""Whether XLA, in running a program, could do more than compute."""

import re

from toco_py.errors import NodeError
from toco_py.importers.stablehlo.artifact import Program
from toco_py.importers.stablehlo.regions import OPS_WITH_EFFECTS

# Any other custom call runs whatever native code has that name.
_HARMLESS_CALLS = re.compile(r"@(shape_assertion|Sharding|LayoutConstraint|mhlo\.(erf|topk)|stablehlo\.dynamic_\w+)")


def may_call_out(artifact: bytes) -> bool:
    """A program that cannot be read may."""
    try:
        regions = [Program(artifact).main]
    except NodeError:
        return True
    seen = set(regions)
    for region in regions:
        for node in region.nodes:
            op, inner = node.kind.op, node.kind.attrs.get("regions", [])
            if op in OPS_WITH_EFFECTS or (op.startswith("@") and not _HARMLESS_CALLS.fullmatch(op)):
                return True
            regions += [each for each in inner if each not in seen]
            seen.update(inner)
    return False
