"""Which layers make, read and pass on the masks that mark the valid steps of sequences. Keras's releases differ."""

from __future__ import annotations

from typing import Any

from toco_py.importers.keras.layers import MODELS, Layer, flatten, leaves_of_type, map_leaves
from toco_py.importers.keras.slots import RNN_LAYERS
from toco_py.importers.keras.tensors import Calls, Tensor

RECURRENT = frozenset({*RNN_LAYERS, "RNN", "Bidirectional"})
_MERGES_HAVE_MASKS = (3, 4)  # before, a layer with several inputs passed none on
_GIVEN_MASKS_ARE_PASSED_ON = (3, 11)
SEQUENCE_LAYERS_DROP_MASKS = (3, 16)

_MERGES = {"Add", "Subtract", "Multiply", "Average", "Maximum", "Minimum"}
_HEADED_ATTENTION = {"MultiHeadAttention", "GroupedQueryAttention"}
_READING = {*RECURRENT, "GlobalAveragePooling1D", "Softmax", "Attention", "AdditiveAttention"}
_PASSING = {
    "InputLayer", "Dense", "TernaryDense", "Activation", "ReLU", "LeakyReLU", "PReLU", "ELU", "ThresholdedReLU",
    "Softmax", "BatchNormalization", "LayerNormalization", "GroupNormalization", "UnitNormalization", "Dropout",
    "SpatialDropout1D", "SpatialDropout2D", "SpatialDropout3D", "AlphaDropout", "GaussianDropout", "GaussianNoise",
    "ActivityRegularization", "Attention", "AdditiveAttention", *_HEADED_ATTENTION,
}  # fmt: skip
_PASSING_IN_KERAS_3 = {"Identity", "Rescaling", "Normalization"}


def masks_of(structure: Any) -> Any:
    return map_leaves(lambda x: x.mask if isinstance(x, Tensor) else None, structure)


def pass_masks_in(layer: Layer, args: list[Any], kwargs: dict[str, Any]) -> Any:
    """Adds to `kwargs` the masks that the layer reads. Returns those that it may pass on."""
    name, given = layer.class_name, kwargs.pop("mask", None)
    first = args[0] if args else kwargs.get("query", kwargs.get("inputs"))
    mask = masks_of(first) if given is None else given
    if name in _HEADED_ATTENTION:
        for role, x in (dict(zip(("query", "value", "key"), args, strict=False)) | kwargs).items():
            if isinstance(x, Tensor) and x.mask and role in ("query", "value", "key"):
                kwargs[f"{role}_mask"] = kwargs.get(f"{role}_mask") or x.mask
    elif leaves_of_type(mask, Tensor) and _reads_mask(layer):
        # Keras 3 does not hand a mask to a layer that gets a second tensor, such as an initial state.
        is_withheld = not layer.is_keras_2 and given is None and leaves_of_type([args[1:], kwargs], Tensor)
        if not is_withheld:
            kwargs["mask"] = mask
    if layer.is_keras_2 or name in MODELS or name == "InputLayer":
        return mask
    if isinstance(first, list) and layer.version < _MERGES_HAVE_MASKS:
        return None
    return mask if layer.version >= _GIVEN_MASKS_ARE_PASSED_ON else masks_of(first)


def _reads_mask(layer: Layer) -> bool:
    if layer.class_name in ("Multiply", "Maximum", "Minimum"):
        return layer.version >= _MERGES_HAVE_MASKS
    return layer.class_name in _READING or (layer.class_name == "GroupNormalization" and layer.is_keras_2)


def pass_masks_on(calls: Calls, layer: Layer, mask: Any) -> None:
    """Gives masks to the results of the latest call."""
    name, settings, call = layer.class_name, layer.settings, calls[-1]
    result, first = call.results[0], (flatten(mask) or [None])[0]
    mask_name = f"{result.name}/mask"
    if name in ("Embedding", "ReversibleEmbedding"):
        if settings.get("mask_zero") and not call.kwargs.get("reverse"):
            result.mask = calls.add_step("ops.NotEqual", layer, mask_name, call.operands[0], 0)
    elif name == "Masking":
        result.mask = calls.add_step("MaskingMask", layer, mask_name, call.operands[0], **settings)
    elif not any(flatten(mask)):
        return
    elif name in _PASSING or (name in _PASSING_IN_KERAS_3 and not layer.is_keras_2):
        result.mask = first
    elif name in RECURRENT and layer.version < SEQUENCE_LAYERS_DROP_MASKS:
        if layer.children.get("forward_layer", layer).settings.get("return_sequences"):
            for sequence in call.results[: 1 if settings.get("merge_mode", "concat") else 2]:
                sequence.mask = first
    elif name == "Concatenate":
        result.mask = calls.add_step("ConcatenateMasks", layer, mask_name, call.args[0], mask, **settings)
    elif name in _MERGES and (all(mask) or layer.is_keras_2):
        result.mask = calls.add_step("MergeMasks", layer, mask_name, list(dict.fromkeys(filter(None, mask))))
