"""Which weights each layer has. Keras files tell them apart only by their order."""

from __future__ import annotations

import re
from typing import Any, NamedTuple

from toco_py.importers.keras.layers import QUANTIZE_WRAPPERS, Layer

_CONVOLUTION = re.compile(r"(Depthwise)?Conv[123]D(Transpose)?|LocallyConnected[12]D")
_CELL = re.compile(r"(SimpleRNN|GRU|LSTM)Cell")
RNN_LAYERS = frozenset({"SimpleRNN", "GRU", "LSTM", "CuDNNGRU", "CuDNNLSTM", "ConvLSTM1D", "ConvLSTM2D", "ConvLSTM3D"})
# Around which activations quantization-aware training rounds.
_ROUNDED_BEFORE = ("softmax", "sigmoid", "tanh", "gelu")
_ROUNDED_AFTER = ("linear", "relu", "swish", "gelu")


class Slot(NamedTuple):
    role: str  # the keyword that the lowering takes it by
    is_trainable: bool = True
    owner: str = ""  # the attribute of the layer that it lies in, if there is one


def _trained(*roles: str, owner: str = "") -> list[Slot]:
    return [Slot(role, True, owner) for role in roles]


def _fixed(*roles: str) -> list[Slot]:
    return [Slot(role, False) for role in roles]


def _switched_on(settings: dict[str, Any], **switches: str) -> list[str]:
    """The roles whose switch is on, as it is by default."""
    return [role for role, switch in switches.items() if settings.get(switch, True)]


def own_slots(layer: Layer) -> list[Slot]:
    """In the order of a .keras file, without those of its children."""
    name, settings = layer.class_name, layer.settings
    bias = _switched_on(settings, bias="use_bias")
    if name in ("Dense", "TernaryDense") or _CONVOLUTION.fullmatch(name):
        return _projection(layer, bool(bias))
    if name in RNN_LAYERS or _CELL.fullmatch(name):
        return _trained("kernel", "recurrent_kernel", *bias, owner="cell" if name in RNN_LAYERS else "")
    match name:
        case "BatchNormalization":
            renorm = ["moving_stddev", "renorm_mean", "renorm_stddev"] if settings.get("renorm") else []
            affine = _trained(*_switched_on(settings, gamma="scale", beta="center"))
            return affine + _fixed("moving_mean", "moving_variance", *renorm)
        case "LayerNormalization" if settings.get("rms_scaling"):
            return _trained("gamma")
        case "LayerNormalization" | "GroupNormalization":
            return _trained(*_switched_on(settings, gamma="scale", beta="center"))
        case "RMSNormalization" | "LayerScale":
            return _trained("gamma")
        case "SeparableConv1D" | "SeparableConv2D":
            return _trained("kernel", "pointwise_kernel", *bias)
        case "EinsumDense":
            return _projection(layer, bool(settings.get("bias_axes")))
        case "Embedding" | "ReversibleEmbedding":
            if layer.is_int8:
                return _fixed("embeddings", "embeddings_scale")
            return _trained("embeddings", *([] if settings.get("tie_weights", True) else ["reverse_embeddings"]))
        case "PReLU":
            return _trained("alpha")
        case "MultiHeadAttention" | "GroupedQueryAttention":
            parts = ["query", "key", *(["gate"] if settings.get("use_gate") else []), "value", "output"]
            slots = _projection(layer, bool(bias))
            return [Slot(f"{part}_{each.role}", each.is_trainable, f"{part}_dense") for part in parts for each in slots]
        case "Attention" | "AdditiveAttention":
            scale = ["scale"] if settings.get("use_scale") else []
            return _trained(*scale, *(["concat_score_weight"] if settings.get("score_mode") == "concat" else []))
        case "Normalization" if settings.get("mean") is None:
            return _fixed("mean", "variance", "count")
        case "Discretization" if layer.is_keras_2 and settings.get("bin_boundaries") is None:
            return _fixed("summary")
        case "STFTSpectrogram":
            other = {"real": "imag", "imag": "real"}
            return _trained(*(f"{part}_kernel" for part in other if settings.get("mode") != other[part]))
        case "SpectralNormalization":
            return _fixed("vector_u")
        case "PruneLowMagnitude":
            roles = [f"{role}_{part}" for role in pruned_roles(layer) for part in ("mask", "threshold")]
            return _fixed(*roles, "pruning_step")
        case "QuantizeLayer":
            return _fixed(*(["output_min", "output_max"] if settings.get("quantizer") else []), "optimizer_step")
        case _ if name in QUANTIZE_WRAPPERS:
            return _fixed("optimizer_step", *(f"{each}_{end}" for each in _ranges(layer) for end in ("min", "max")))
    return []


def _projection(layer: Layer, has_bias: bool) -> list[Slot]:
    slots = [Slot("kernel", not layer.is_int8), *_trained(*(["bias"] if has_bias else []))]
    return slots + _fixed("kernel_scale") if layer.is_int8 else slots


def pruned_roles(wrapper: Layer) -> list[str]:
    inner = wrapper.children["layer"]
    if inner.class_name.startswith("Depthwise"):
        return []
    if inner.class_name.startswith("Separable"):
        return ["pointwise_kernel"]
    roles = (slot.role for slot in own_slots(inner))
    return [role for role in roles if role.endswith(("kernel", "embeddings"))]


def quantized_roles(wrapper: Layer) -> list[str]:
    attributes = wrapper.settings["quantize_config"]["config"].get("weight_attrs", [])
    return [name.removeprefix("depthwise_") for name in attributes]


def quantized_activation(wrapper: Layer) -> str | None:
    """The name of the activation that quantization-aware training has wrapped."""
    activation = wrapper.children["layer"].settings.get("activation")
    if not isinstance(activation, dict) or activation["class_name"] != "QuantizeAwareActivation":
        return None
    inner = activation["config"]["activation"]
    return str(inner["class_name"] if isinstance(inner, dict) else inner)


def _ranges(wrapper: Layer) -> list[str]:
    """What a quantization wrapper has trained a range for."""
    ranges, activation = quantized_roles(wrapper), quantized_activation(wrapper)
    if activation in _ROUNDED_BEFORE:
        ranges.append("pre_activation")
    if activation in _ROUNDED_AFTER:
        ranges.append("post_activation")
    config = wrapper.settings["quantize_config"]
    rounds_output = config["config"].get("quantize_output", config["class_name"] != "NoOpQuantizeConfig")
    if config["class_name"].endswith("ActivationQuantizeConfig"):
        rounds_output &= wrapper.children["layer"].settings["activation"] in ("relu", "relu6", "swish", "gelu")
    return [*ranges, "output"] if rounds_output else ranges
