"""Each architecture with seeded random weights, its open sizes, and inputs for two calls."""

from collections.abc import Callable
from typing import NamedTuple

import torch
import transformers
from torch import Tensor, nn

from benchmarks.pytorch import networks

Inputs = dict[str, Tensor]


class Architecture(NamedTuple):
    module: nn.Module
    calls: list[Inputs]  # The first is timed. The second differs in every open size.
    open_axes: dict[str, dict[int, str]]
    outputs: tuple[str, ...] = ("output",)


class FirstOutput(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, x: Tensor) -> Tensor:
        return self.model(x)[0]


class WithCache(nn.Module):
    """Takes and gives the keys and values of each layer as plain tensors."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, ids: Tensor, mask: Tensor, positions: Tensor, *past: Tensor) -> tuple[Tensor, ...]:
        cache = transformers.DynamicCache()
        for layer, (keys, values) in enumerate(zip(past[::2], past[1::2], strict=True)):
            cache.update(keys, values, layer)
        logits = self.model(ids, attention_mask=mask, position_ids=positions, past_key_values=cache).logits
        return logits, *(tensor for layer in cache.layers for tensor in (layer.keys, layer.values))


def _on_images(module: nn.Module, size: int = 224, other_size: tuple[int, int] | None = None) -> Architecture:
    calls = [{"image": torch.randn(1, 3, size, size)}, {"image": torch.randn(2, 3, *(other_size or (size, size)))}]
    axes = {0: "batch", 2: "height", 3: "width"} if other_size else {0: "batch"}
    return Architecture(module, calls, {"image": axes})


def _classifier(config: transformers.PretrainedConfig) -> nn.Module:
    config.num_labels = 1000
    return FirstOutput(transformers.AutoModelForImageClassification.from_config(config))


def _tagger(layer: type[nn.RNNBase], depth: int = 64) -> Architecture:
    calls = [{"features": torch.randn(1, 100, depth)}, {"features": torch.randn(2, 37, depth)}]
    return Architecture(networks.Tagger(layer, depth), calls, {"features": {0: "batch", 1: "time"}})


def _llama(layers: int = 4, kv_heads: int = 2, head_size: int = 64, vocabulary: int = 8000) -> Architecture:
    config = transformers.LlamaConfig(
        vocab_size=vocabulary,
        hidden_size=8 * head_size,
        intermediate_size=1408,
        num_hidden_layers=layers,
        num_attention_heads=8,
        num_key_value_heads=kv_heads,
    )
    cached = [f"{kind}_{layer}" for layer in range(layers) for kind in ("keys", "values")]

    def call(batch: int, length: int, past: int) -> Inputs:
        return {
            "input_ids": torch.randint(vocabulary, (batch, length)),
            "attention_mask": (torch.arange(past + length) >= 2).long().repeat(batch, 1),
            "position_ids": torch.arange(past, past + length).repeat(batch, 1),
            **{f"past_{name}": torch.randn(batch, kv_heads, past, head_size) for name in cached},
        }

    axes = {
        "input_ids": {0: "batch", 1: "length"},
        "attention_mask": {0: "batch", 1: "total"},
        "position_ids": {0: "batch", 1: "length"},
        **{f"past_{name}": {0: "batch", 2: "past"} for name in cached},
    }
    module = WithCache(transformers.LlamaForCausalLM(config))
    return Architecture(module, [call(1, 1, 64), call(2, 5, 9)], axes, ("logits", *cached))


def _whisper_encoder() -> Architecture:
    module = FirstOutput(transformers.WhisperModel(transformers.WhisperConfig(vocab_size=51865)).encoder)
    calls = [{"spectrogram": torch.randn(batch, 80, 3000)} for batch in (1, 2)]
    return Architecture(module, calls, {"spectrogram": {0: "batch"}})


def _on_text(config: transformers.PretrainedConfig) -> Architecture:
    calls = [{"input_ids": torch.randint(config.vocab_size, shape)} for shape in ((1, 128), (2, 19))]
    module = FirstOutput(transformers.AutoModel.from_config(config))
    return Architecture(module, calls, {"input_ids": {0: "batch", 1: "length"}})


def _on_features(module: nn.Module, *shape: int) -> Architecture:
    calls = [{"features": torch.randn(batch, *shape)} for batch in (1, 2)]
    return Architecture(module, calls, {"features": {0: "batch"}})


_BUILDERS: dict[str, Callable[[], Architecture]] = {
    "perceptron": lambda: _on_features(networks.perceptron(), 784),
    "sound_classifier": lambda: _on_features(networks.sound_classifier(), 1, 8000),
    "regnet": lambda: _on_images(_classifier(transformers.RegNetConfig())),
    "poolformer": lambda: _on_images(_classifier(transformers.PoolFormerConfig(layer_scale_init_value=0.5))),
    "mobilevit": lambda: _on_images(_classifier(transformers.MobileViTConfig()), 256),
    "segformer": lambda: _on_images(
        FirstOutput(transformers.SegformerForSemanticSegmentation(transformers.SegformerConfig(num_labels=19))), 256
    ),
    "electra": lambda: _on_text(transformers.ElectraConfig()),
    "albert": lambda: _on_text(
        transformers.AlbertConfig(hidden_size=768, num_attention_heads=12, intermediate_size=3072)
    ),
    "resnet": lambda: _on_images(_classifier(transformers.ResNetConfig()), other_size=(160, 192)),
    "mobilenet_v3": lambda: _on_images(networks.mobilenet_v3_large(), other_size=(160, 192)),
    "convnext": lambda: _on_images(
        _classifier(transformers.ConvNextConfig(layer_scale_init_value=0.5)), other_size=(160, 192)
    ),
    "vit": lambda: _on_images(
        _classifier(transformers.ViTConfig(hidden_size=384, num_attention_heads=6, intermediate_size=1536))
    ),
    "swin": lambda: _on_images(_classifier(transformers.SwinConfig())),
    "yolo": lambda: _on_images(networks.Yolo(), 320, other_size=(160, 224)),
    "unet": lambda: _on_images(networks.UNet(), 256, other_size=(96, 128)),
    "lstm": lambda: _tagger(nn.LSTM),
    "gru": lambda: _tagger(nn.GRU),
    "llama": _llama,
    "whisper_encoder": _whisper_encoder,
}


@torch.no_grad()
def build(family: str) -> Architecture:
    """As after training, no bias is zero and no gain is one, and batch norms hold their inputs' statistics."""
    torch.manual_seed(0)
    architecture = _BUILDERS[family]()
    module = architecture.module.eval()
    for parameter in module.parameters():
        if parameter.ndim == 1 or not parameter.any():
            parameter += 0.05 * torch.randn_like(parameter)
    if norms := [each for each in module.modules() if isinstance(each, nn.BatchNorm2d)]:
        for norm in norms:
            norm.train().momentum = None
        module(*architecture.calls[1].values())
    module.eval()
    return architecture
