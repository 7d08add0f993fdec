"""Micro never resizes a tensor, so every shape is fixed in the file."""

from toco_py.errors import ConversionError, listing
from toco_py.importers.request import Request
from toco_py.model import Array, Graph, Model, costs, dims
from toco_py.ops.opaque import Opaque


def with_static_inputs(model: Model, request: Request) -> tuple[Request, list[str]]:
    """The request with 1 for each unknown batch size, and the summary's line about that."""
    signatures = model.signatures
    keys = {signature.graph: signature.key for signature in reversed(signatures) if signature.key}
    if len(keys) > 1:
        raise ConversionError(
            f"TFLite Micro runs one signature, and the model has {listing(reversed(keys.values()))}."
            " Choose one with --signature KEY"
        )
    shapes = {}
    for name, x in zip(signatures[0].inputs, signatures[0].graph.inputs, strict=True):
        _check_input(name, x)
        if x.static_shape is None:
            shapes[name] = [1, *dims.with_wildcards(x.shape[1:])]
    inputs = {name: shapes.get(name, sizes) for name, sizes in request.inputs.items()}
    notes = [f"batch:     set to 1 for {listing(shapes)}, as TFLite Micro needs static shapes"] if shapes else []
    return request._replace(inputs=inputs, shapes={**request.shapes, **shapes}), notes


def _check_input(name: str, x: Array) -> None:
    if x.known_shape is None or dims.static(x.shape[1:]) is None:
        sizes = dims.with_wildcards(x.known_shape or (1, 96, 96, 3))
        example = ",".join(str(size if size >= 0 else 96 if axis else 1) for axis, size in enumerate(sizes))
        raise ConversionError(
            f"TFLite Micro needs static shapes, and input {name!r} is {dims.show(x.known_shape)}."
            f" Give its shape, like --input NAME={example}"
        )


def trust_declared_shapes(graph: Graph) -> None:
    """An operator that we do not model keeps its file's unknown batch size, which the file declares as 1."""
    for op in graph:
        if any(y.known_shape and y.static_shape is None for y in op.outputs):
            if not isinstance(op.kind, Opaque):
                graph.refine(op)
            elif all(x.static_shape is not None for x in op.inputs):
                for y in op.outputs:
                    y.known_shape = y.known_shape and (*costs.smallest_shape(y)[:1], *y.shape[1:])
