"""The wrappers of tensorflow-model-optimization, for pruning and for quantization-aware training."""

from __future__ import annotations

import re
from typing import Any

from toco_py.importers.keras.slots import pruned_roles, quantized_activation, quantized_roles
from toco_py.model import Array
from toco_py.transforms.builder import Builder
from toco_py.transforms.lower.keras.activations import activate
from toco_py.transforms.lower.keras.dialect import apply_layer, layer_of, lowers, refusal, require
from toco_py.transforms.lower.tensorflow.fake_quant import fake_quant
from toco_py.transforms.resolve.lowering import Lowering

_DEFAULT_CONFIGS = re.compile(
    r"NoOpQuantizeConfig|Default(8|N)Bit(Conv|ConvTranspose|Activation|Output)?QuantizeConfig"
)
_PRUNING_SETTINGS = ("pruning_schedule", "block_size", "block_pooling_type", "sparsity_m_by_n")


def _passed_on(g: Builder, given: dict[str, Any], known: tuple[str, ...]) -> dict[str, Any]:
    """What is not the wrapper's own goes to its layer, which refuses what it does not know."""
    return {key: value for key, value in given.items() if key not in known and key not in layer_of(g).weights}


@lowers("PruneLowMagnitude")
def pruned(g: Builder, *args: Any, **given: Any) -> Any:
    wrapper = layer_of(g)
    inner = wrapper.children["layer"]
    if inner.children:
        raise refusal(f"it prunes a {inner.class_name}, which holds other layers")
    kept = {role: g.mul(inner.weights[role], given[f"{role}_mask"]) for role in pruned_roles(wrapper)}
    return apply_layer(g, inner, args, _passed_on(g, given, _PRUNING_SETTINGS) | kept)


@lowers("QuantizeLayer", also_reads=["optimizer_step"])
def quantized_input(
    g: Lowering, x: Array, *, quantizer: Any, output_min: Array | None = None, output_max: Array | None = None
) -> Array:
    if output_min is None or output_max is None:
        return x
    require("quantizer", quantizer["class_name"], "AllValuesQuantizer", "MovingAverageQuantizer", "LastValueQuantizer")
    config = quantizer["config"]
    return fake_quant(g, x, output_min, output_max, num_bits=config["num_bits"], narrow_range=config["narrow_range"])


@lowers("QuantizeWrapper", "QuantizeWrapperV2")
def quantized(g: Lowering, *args: Any, quantize_config: dict[str, Any], **given: Any) -> Any:
    wrapper, config = layer_of(g), quantize_config["config"]
    inner = wrapper.children["layer"]
    if not _DEFAULT_CONFIGS.fullmatch(quantize_config["class_name"]):
        raise refusal(f"its quantize_config {quantize_config['class_name']!r:.80} is not known")

    def rounded(x: Array, name: str, is_weight: bool = False) -> Array:
        if f"{name}_min" not in given:
            return x
        bits = config.get("num_bits_weight" if is_weight else "num_bits_activation", 8)
        return fake_quant(g, x, given[f"{name}_min"], given[f"{name}_max"], num_bits=bits, narrow_range=is_weight)

    changes: dict[str, Any] = {
        role: rounded(g.constant(inner.weights[role]), role, True) for role in quantized_roles(wrapper)
    }
    if name := quantized_activation(wrapper):
        function = None if name == "NoOpActivation" else name
        changes["activation"] = lambda g, x: rounded(
            activate(g, rounded(x, "pre_activation"), function), "post_activation"
        )
    return rounded(apply_layer(g, inner, args, _passed_on(g, given, ()) | changes), "output")
