"""Gives images at a model's inputs and outputs their channels last, and records which in the file's metadata."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeVar

from toco_py import ops
from toco_py.errors import ConversionError, listing
from toco_py.model import Array, Graph, Model, Operator, Signature, dims
from toco_py.transforms.builder import Builder
from toco_py.transforms.simplify.layout.operators import MOVABLE_KINDS
from toco_py.transforms.simplify.layout.storing import permutation
from toco_py.transforms.simplify.transposes import as_transpose

METADATA_NAME = "toco_py.channels_last"
TO_CHANNELS_LAST, TO_CHANNELS_FIRST = (0, 2, 3, 1), (0, 3, 1, 2)
_IMAGE_KINDS = (ops.Windowed, ops.Resize, ops.BlockMover, ops.LocalResponseNormalization)
_COLOUR_COUNTS = (1, 3, 4)
_Item = TypeVar("_Item")


class Moved(NamedTuple):
    """The names of a signature's inputs and outputs whose channels were moved."""

    inputs: Sequence[str] = ()
    outputs: Sequence[str] = ()


def permuted(items: Sequence[_Item], perm: Sequence[int]) -> list[_Item]:
    return [items[axis] for axis in perm]


def recorded(model: Model) -> dict[str, Moved]:
    """By the signature's key."""
    try:
        entries = json.loads(model.metadata.get(METADATA_NAME, b"{}"))
        return {
            key: Moved(*([str(name) for name in each[side]] for side in Moved._fields)) for key, each in entries.items()
        }
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError):
        raise ConversionError(f"the metadata {METADATA_NAME!r} is damaged. Convert the model again") from None


def put_channels_last(model: Model) -> None:
    """Needs builtins, whose use of an array tells whether it is an image with its channels first."""
    found = {each.key: _channels_first_images(each) for each in model.signatures}
    for each in {each.graph: each for each in model.signatures}.values():
        move_channels(each, found[each.key])
    names = list(dict.fromkeys(name for moved in found.values() for name in (*moved.inputs, *moved.outputs)))
    if not names:
        model.notes.append("layout:    unchanged, as no input or output is an image with its channels first")
        return
    model.notes.append(f"layout:    channels last in {listing(names)}")
    entries = recorded(model) | {key: moved for key, moved in found.items() if any(moved)}
    model.metadata[METADATA_NAME] = json.dumps({key: moved._asdict() for key, moved in entries.items()}).encode()


def move_channels(signature: Signature, moved: Moved) -> None:
    graph = signature.graph
    inputs, outputs = zip(signature.inputs, graph.inputs, strict=True), signature.outputs
    graph.inputs = [_new_input(graph, x) if name in moved.inputs else x for name, x in inputs]
    results = list(graph.outputs)
    new = {
        y: _new_output(graph, y)
        for name, y in dict(zip(outputs, results, strict=True)).items()
        if name in moved.outputs
    }
    graph.outputs = [new.get(y, y) for y in results]
    graph.sort()


def _transposed(graph: Graph, x: Array, perm: Sequence[int]) -> Array:
    result = Builder(graph).transpose(x, perm)
    result.quantization = x.quantization
    return result


def _new_input(graph: Graph, old: Array) -> Array:
    new = graph.new_array(old.dtype, tuple(permuted(old.shape, TO_CHANNELS_LAST)))
    new.quantization = old.quantization
    if old.file_fields and "shape" in old.file_fields:
        new.file_fields = {**old.file_fields, "shape": permuted(old.file_fields["shape"], TO_CHANNELS_LAST)}
    graph.pass_name(old, new)
    for user in old.users:  # the rules would leave a pair of quantized transposes
        if user.outputs and as_transpose(user.output) == (old, list(TO_CHANNELS_LAST)):
            graph.replace(user.index, new)
    graph.redirect(old, _transposed(graph, new, TO_CHANNELS_FIRST))
    return new


def _new_output(graph: Graph, old: Array) -> Array:
    found = as_transpose(old)
    is_undone = found and found[1] == list(TO_CHANNELS_FIRST) and found[0] not in (*graph.inputs, *graph.outputs)
    new = found[0] if found and is_undone else _transposed(graph, old, TO_CHANNELS_LAST)
    graph.pass_name(old, new)
    return new


def _channels_first_images(signature: Signature) -> Moved:
    graph = signature.graph
    inputs = [name for name, x in zip(signature.inputs, graph.inputs, strict=True) if _is_image(x, _later_arrays)]
    outputs = [name for name, y in zip(signature.outputs, graph.outputs, strict=True) if _is_image(y, _earlier_arrays)]
    return Moved(inputs, outputs)


Step = tuple[Operator, Array, int | None]  # an operator, an array on its other side, and what the axis is there


def _is_image(start: Array, steps: Callable[[Array, int], Iterator[Step]]) -> bool:
    """Whether axis 1 is the channels of the nearest operator on images, or colours that a dense layer reads."""
    if len(start.known_shape or ()) != 4:
        return False
    has_colours = start.shape[1] in _COLOUR_COUNTS and start.shape[3] not in _COLOUR_COUNTS
    reads_patches = has_colours and steps is _later_arrays
    reached, seen = [(start, 1)], {start}
    for x, axis in reached:
        for op, other, other_axis in steps(x, axis):
            if isinstance(op.kind, _IMAGE_KINDS):
                return axis == x.rank - 1
            if isinstance(op.kind, ops.FullyConnected) and reads_patches and axis == x.rank - 1:
                return True
            if other_axis is not None and other not in seen:
                seen.add(other)
                reached.append((other, other_axis))
    return False


def _later_arrays(x: Array, axis: int) -> Iterator[Step]:
    for op in x.users:
        for y in op.outputs:
            perm = _permutation_of(op)
            yield op, y, perm.index(axis) if perm else _same_axis(op, x, axis, y)


def _earlier_arrays(y: Array, axis: int) -> Iterator[Step]:
    if op := y.producer:
        for x in op.inputs:
            perm = _permutation_of(op)
            if not x.is_constant:
                yield op, x, perm[axis] if perm else _same_axis(op, y, axis, x)


def _permutation_of(op: Operator) -> list[int] | None:
    return permutation(op) if isinstance(op.kind, ops.Transpose) and op.inputs[1].is_constant else None


def _same_axis(op: Operator, x: Array, axis: int, other: Array) -> int | None:
    """The axis of `other` in which that of `x` starts."""
    if other.known_shape is None:
        return None
    if not isinstance(op.kind, ops.Reshaping):
        return axis if isinstance(op.kind, MOVABLE_KINDS) and other.rank == x.rank else None
    if x.size != other.size:  # it is the shape operand, or nothing is known
        return None
    if axis == x.rank - 1 and other.rank:
        return other.rank - 1
    before = dims.product(x.shape[:axis])
    starts = [at for at in range(other.rank) if dims.product(other.shape[:at]) == before]
    if not starts:
        return None
    return starts[0] if x.shape[axis] == 1 else starts[-1]
