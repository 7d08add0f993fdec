"""The models that are raced, and what their folders hold. The racing process imports this, so it stays small."""

from dataclasses import dataclass

MODEL_FILE = "model.onnx"
SAMPLES_FILE = "samples.npz"  # "{call}/in/{name}" and "{call}/out/{name}". Written last, so it marks a finished build.
CALL_COUNT = 2  # Where sizes are open, the second call has other sizes.

ARCHITECTURES = (
    "resnet", "mobilenet_v3", "convnext", "vit", "swin", "yolo", "unet", "lstm", "gru", "llama", "whisper_encoder",
)  # fmt: skip
# Chosen before any was converted. Never profile one, or write a rule for it: the published figures come from them.
HELD_OUT = ("perceptron", "sound_classifier", "regnet", "poolformer", "mobilevit", "segformer", "electra", "albert")
# The TorchScript exporter with fixed sizes, and each exporter with open sizes.
FIXED, SCRIPT, DYNAMO = "fixed", "script", "dynamo"
PUBLISHED = "published"


@dataclass(frozen=True)
class Model:
    family: str
    export: str  # FIXED, SCRIPT, DYNAMO or PUBLISHED
    most_error: float = 1e-3  # A file with more is wrong.

    @property
    def name(self) -> str:
        return self.family if self.export == PUBLISHED else f"{self.family}_{self.export}"

    @property
    def group(self) -> str:
        return "held_out" if self.family in HELD_OUT else self.export

    @property
    def labels(self) -> set[str]:
        return {self.name, self.family, self.group}


MODELS = (
    *(Model(family, export) for export in (FIXED, DYNAMO) for family in HELD_OUT),
    *(Model(family, export) for export in (FIXED, SCRIPT, DYNAMO) for family in ARCHITECTURES),
    Model("minilm", PUBLISHED),
    Model("minilm_quantized", PUBLISHED, most_error=0.15),  # Each runtime rounds its activations in its own way.
    Model("piper", PUBLISHED, most_error=0.01),
)
