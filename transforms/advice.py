"""Offers a flag in a refusal only once it is known to work."""

from __future__ import annotations

import json
from collections.abc import Callable
from importlib import resources

from toco_py import ops
from toco_py.errors import ConversionError
from toco_py.model import Model
from toco_py.transforms.options import Options
from toco_py.transforms.refusals import NodesRefusedError
from toco_py.transforms.target import Target


def with_working_flags(
    error: NodesRefusedError, options: Options, target: Target, convert: Callable[[Options], Model]
) -> NodesRefusedError:
    """Tries each flag that keeps nodes as they are. Quantizing would only make that slow."""
    in_float = options._replace(quantize=None, input_stats={}, input_type=None, output_type=None)
    flags = []
    if target.has_flex_delegate and not options.flex_ops:
        model = _attempt(convert, in_float._replace(flex_ops=True))
        if model and _flex_ops_in(model) <= _flex_allowlist():
            flags.append("--flex-ops")
    if not options.custom_ops and _attempt(convert, in_float._replace(custom_ops=True)):
        flags.append("--custom-ops")
    offering = NodesRefusedError(error.refusals, flags)
    for line in error.advice:
        offering.advise(line)
    return offering


def _attempt(convert: Callable[[Options], Model], options: Options) -> Model | None:
    try:
        return convert(options)
    except ConversionError:
        return None


def _flex_ops_in(model: Model) -> set[str]:
    codes = {op.kind.custom_code for graph in model.graphs for op in graph if isinstance(op.kind, ops.Custom)}
    return {code.removeprefix("Flex") for code in codes if code.startswith("Flex")}


def _flex_allowlist() -> set[str]:
    """The ops that the Flex delegate has on phones."""
    return set(json.loads(resources.files("toco_py.schema").joinpath("flex_ops.json").read_text("utf-8")))
