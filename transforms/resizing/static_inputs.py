"""Fixes the open batch sizes, for a target that never resizes a tensor."""

from __future__ import annotations

from toco_py.errors import ConversionError, listing
from toco_py.importers.request import Request
from toco_py.model import Array, Model, dims
from toco_py.transforms.target import Target


def with_static_inputs(model: Model, request: Request, target: Target) -> tuple[Request, list[str]]:
    """The request with 1 for each unknown batch size, and the summary's line about that."""
    signatures = model.signatures
    keys = {signature.graph: signature.key for signature in reversed(signatures) if signature.key}
    if len(keys) > 1 and target.runs_one_signature:
        raise ConversionError(
            f"{target.name} runs one signature, and the model has {listing(reversed(keys.values()))}."
            " Choose one with --signature KEY"
        )
    shapes = {}
    for signature in signatures[:1] if target.runs_one_signature else signatures:
        for name, x in zip(signature.inputs, signature.graph.inputs, strict=True):
            _check_input(name, x, target)
            if x.static_shape is None:
                shapes[name] = [1, *dims.with_wildcards(x.shape[1:])]
    inputs = {name: shapes.get(name, sizes) for name, sizes in request.inputs.items()}
    notes = [f"batch:     set to 1 for {listing(shapes)}, as {target.name} needs static shapes"] if shapes else []
    return request._replace(inputs=inputs, shapes={**request.shapes, **shapes}), notes


def _check_input(name: str, x: Array, target: Target) -> None:
    if x.known_shape is None or dims.static(x.shape[1:]) is None:
        sizes = dims.with_wildcards(x.known_shape or (1, 96, 96, 3))
        typical = [1, *[96] * (len(sizes) - 1)]
        example = ",".join(str(size if size >= 0 else guess) for size, guess in zip(sizes, typical, strict=True))
        raise ConversionError(
            f"{target.name} needs static shapes, and input {name!r} is {dims.show(x.known_shape)}."
            f" Give its shape, like --input NAME={example}"
        )
