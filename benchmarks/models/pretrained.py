"""Models with published weights, downloaded from Hugging Face and run by the TensorFlow classes of transformers 4."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
import transformers
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file
from transformers.modeling_tf_pytorch_utils import load_pytorch_state_dict_in_tf2_model

from benchmarks.arrays import Arrays
from benchmarks.models.reference import as_samples, record_saved_model
from benchmarks.models.synthetic import random_images
from benchmarks.source import SAMPLE_COUNT, SAVED_MODEL, SIGNATURE

SEQUENCE_LENGTH = 128


def text_encoder(folder: Path, repository: str) -> None:
    model = load_pretrained(transformers.TFAutoModel, repository)
    batch = _random_text(model.config.vocab_size)
    batch["token_type_ids"] = batch["attention_mask"] * (np.arange(SEQUENCE_LENGTH) >= SEQUENCE_LENGTH // 4)
    _export(folder, model, batch, ["last_hidden_state", "pooler_output"])


def roberta_encoder(folder: Path, repository: str) -> None:
    model = load_pretrained(transformers.TFAutoModelForMaskedLM, repository)
    _export(folder, model.roberta, _random_text(model.config.vocab_size), ["last_hidden_state"])


def t5_encoder(folder: Path, repository: str) -> None:
    model = load_pretrained(transformers.TFAutoModelForTextEncoding, repository)
    _export(folder, model, _random_text(model.config.vocab_size), ["last_hidden_state"])


def language_model(folder: Path, repository: str) -> None:
    model = load_pretrained(transformers.TFAutoModelForCausalLM, repository, use_cache=False)
    _export(folder, model, _random_text(model.config.vocab_size), ["logits"])


def image_classifier(folder: Path, repository: str) -> None:
    model = load_pretrained(transformers.TFAutoModelForImageClassification, repository)
    channels_first = random_images(SAMPLE_COUNT, 224).transpose(0, 3, 1, 2)
    _export(folder, model, {"pixel_values": channels_first * 2 - 1}, ["logits"])


def speech_encoder(folder: Path, repository: str) -> None:
    model = load_pretrained(transformers.TFAutoModelForSpeechSeq2Seq, repository)
    shape = (SAMPLE_COUNT, model.config.num_mel_bins, 2 * model.config.max_source_positions)
    spectrograms = np.random.default_rng(0).normal(0, 0.5, shape).astype(np.float32)
    _export(folder, model.get_encoder(), {"input_features": spectrograms}, ["last_hidden_state"])


def load_pretrained(auto_class: Any, repository: str, **settings: object) -> Any:
    """Stands in for `from_pretrained`, which fails on safetensors files in transformers 4.57's TensorFlow classes."""
    model = auto_class.from_config(transformers.AutoConfig.from_pretrained(repository, **settings))
    model.build_in_name_scope()
    weights = load_file(hf_hub_download(repository, "model.safetensors"))
    rename = getattr(model, "tf_to_pt_weight_rename", None)
    return load_pytorch_state_dict_in_tf2_model(model, weights, tf_inputs=False, tf_to_pt_weight_rename=rename)


def _random_text(vocabulary_size: int) -> Arrays:
    rng = np.random.default_rng(0)
    lengths = rng.integers(SEQUENCE_LENGTH // 2, SEQUENCE_LENGTH, (SAMPLE_COUNT, 1))
    return {
        "input_ids": rng.integers(vocabulary_size, size=(SAMPLE_COUNT, SEQUENCE_LENGTH), dtype=np.int32),
        "attention_mask": (np.arange(SEQUENCE_LENGTH) < lengths).astype(np.int32),
    }


def _export(folder: Path, model: Any, batch: Arrays, outputs: Sequence[str]) -> None:
    def serve(inputs: dict[str, tf.Tensor]) -> dict[str, tf.Tensor]:
        results = model(**inputs, training=False)
        return {name: results[name] for name in outputs}

    specs = {name: tf.TensorSpec((None, *values.shape[1:]), values.dtype, name) for name, values in batch.items()}
    # Tracking the weights alone leaves out Keras's traces of every layer, which the peer would be timed loading.
    module = tf.Module()
    module.weights = list(model.weights)
    signature = tf.function(serve, input_signature=[specs])
    tf.saved_model.save(module, str(folder / SAVED_MODEL), signatures={SIGNATURE: signature})
    record_saved_model(folder, {name: as_samples(values) for name, values in batch.items()})
