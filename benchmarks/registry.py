"""The models that are raced. Builders are named, not imported, so that the racing process stays small."""

from dataclasses import dataclass

SCALE_GROUP = "scale"
SCALE_SHAPES = ("chain", "fan_out", "wide_concat", "conds", "nested_calls", "unrolled_rnn")
FEW_OPS, MANY_OPS = 10_000, 100_000


@dataclass(frozen=True)
class Model:
    name: str
    group: str
    builder: str  # "module.function" within benchmarks.models
    arguments: tuple[object, ...] = ()
    races_peer: bool = True

    @property
    def labels(self) -> set[str]:
        return {self.name, self.group}


def scale_model_name(shape: str, op_count: int) -> str:
    return f"{shape}_{op_count // 1000}k"


# Held-out models were chosen before any was converted. Never profile one, or write a rule for it: the published
# figures come from them.
HELD_OUT = tuple(
    Model(name, "held_out", builder, tuple(arguments))
    for name, builder, *arguments in (
        ("cifar_cnn", "small.cifar_cnn"),
        ("autoencoder", "small.autoencoder"),
        ("text_classifier", "small.text_classifier"),
        ("forecaster", "small.forecaster"),
        ("xception", "vision.application", "Xception"),
        ("inception_resnet_v2", "vision.application", "InceptionResNetV2"),
        ("efficientnet_v2_b0", "vision.application", "EfficientNetV2B0", 255),
        ("resnet101_v2", "vision.application", "ResNet101V2"),
        ("nasnet_mobile", "vision.application", "NASNetMobile"),
        ("resnet50_v2_frozen", "vision.frozen_application", "ResNet50V2", 224),
        ("regnet_y004_keras2", "vision.keras2_application", "RegNetY004"),
        ("resnet_rs50_keras2", "vision.keras2_application", "ResNetRS50"),
        ("roberta_base", "pretrained.roberta_encoder", "FacebookAI/roberta-base"),
        ("e5_small", "pretrained.text_encoder", "intfloat/e5-small-v2"),
        ("t5_small_encoder", "pretrained.t5_encoder", "google-t5/t5-small"),
        ("distilgpt2", "pretrained.language_model", "distilbert/distilgpt2"),
        ("whisper_base_encoder", "pretrained.speech_encoder", "openai/whisper-base"),
    )
)

MODELS = (
    *HELD_OUT,
    Model("digits", "small", "example.digits"),
    Model("mobilenet_v2", "cnn", "vision.application", ("MobileNetV2",)),
    Model("mobilenet_v3", "cnn", "vision.application", ("MobileNetV3Large", 255)),
    Model("resnet50", "cnn", "vision.application", ("ResNet50",)),
    Model("inception_v3_frozen", "cnn", "vision.frozen_application", ("InceptionV3", 299)),
    Model("efficientnet_b0", "cnn", "vision.application", ("EfficientNetB0", 255)),
    Model("densenet121", "cnn", "vision.application", ("DenseNet121",)),
    Model("convnext_tiny", "cnn", "vision.application", ("ConvNeXtTiny", 255)),
    Model("unet", "cnn", "vision.unet"),
    Model("resnet50_channels_first", "cnn", "pretrained.image_classifier", ("microsoft/resnet-50",)),
    Model("minilm", "transformer", "pretrained.text_encoder", ("sentence-transformers/all-MiniLM-L6-v2",)),
    Model("bert_base", "transformer", "pretrained.text_encoder", ("google-bert/bert-base-uncased",)),
    Model("vit_base", "transformer", "pretrained.image_classifier", ("google/vit-base-patch16-224",)),
    Model("gpt2", "transformer", "pretrained.language_model", ("openai-community/gpt2",)),
    Model("whisper_tiny_encoder", "transformer", "pretrained.speech_encoder", ("openai/whisper-tiny",)),
    Model("perceptron_flax", "held_out_jax", "flax_networks.perceptron"),
    Model("keywords_flax", "held_out_jax", "flax_networks.keyword_spotter"),
    Model("mixer_flax", "held_out_jax", "flax_networks.mixer"),
    Model("vgg16_flax", "held_out_jax", "flax_networks.vgg16"),
    Model("resnet50_flax", "jax", "flax_networks.resnet50"),
    Model("gpt2_flax", "jax", "flax_networks.decoder"),
    *(
        Model(f"{cell.lower()}_{size}", "rnn", "recurrent.keras3_stack", (cell, size))
        for cell in ("LSTM", "GRU")
        for size in ("small", "medium", "large")
    ),
    Model("lstm_medium_keras2", "rnn", "recurrent.keras2_stack", ("LSTM", "medium")),
    Model("dense_3gb", SCALE_GROUP, "huge.dense_stack", races_peer=False),
    *(
        Model(scale_model_name(shape, ops), SCALE_GROUP, "scale.build", (shape, ops), races_peer=ops == FEW_OPS)
        for shape in SCALE_SHAPES
        for ops in (FEW_OPS, MANY_OPS)
    ),
)

# For `python -m benchmarks.keras_files`.
KERAS_FILES = (
    Model("cifar_cnn_keras", "held_out", "small.cifar_cnn"),
    Model("autoencoder_keras", "held_out", "small.autoencoder"),
    Model("text_classifier_keras", "held_out", "small.text_classifier"),
    Model("forecaster_keras", "held_out", "small.forecaster"),
    Model("xception_keras", "held_out", "keras_files.application", ("Xception",)),
    Model("resnet101_v2_keras", "held_out", "keras_files.application", ("ResNet101V2",)),
    Model("regnet_y004_h5", "held_out", "keras_files.keras2_application", ("RegNetY004",)),
    Model("resnet_rs50_h5", "held_out", "keras_files.keras2_application", ("ResNetRS50",)),
    Model("teachable_machine_h5", "keras", "keras_files.teachable_machine"),
    Model("resnet50_keras", "keras", "keras_files.application", ("ResNet50",)),
    Model("efficientnet_b0_keras", "keras", "keras_files.application", ("EfficientNetB0", 255)),
    Model("lstm_medium_keras", "keras", "keras_files.lstm_stack"),
)
