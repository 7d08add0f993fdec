"""Exports or downloads models, and stores onnxruntime's answers: `python -m benchmarks.pytorch.build CACHE NAME...`."""

import shutil
import sys
import traceback
from pathlib import Path

import numpy as np
import onnxruntime
import torch
from huggingface_hub import hf_hub_download

from benchmarks.arrays import Arrays
from benchmarks.pytorch import architectures
from benchmarks.pytorch.registry import DYNAMO, FIXED, MODEL_FILE, MODELS, PUBLISHED, SAMPLES_FILE, Model

OPSET = 18
PUBLISHED_FILES = {
    "minilm": ("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"),
    "minilm_quantized": ("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"),
    "piper": ("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"),
}


def export(model: Model, file: Path) -> list[Arrays]:
    module, calls, open_axes, outputs = architectures.build(model.family)
    example = calls[1]  # It has no size of 1, which an exporter would take for fixed.
    settings: dict[str, object] = {"dynamo": False, "dynamic_axes": open_axes}
    if model.export == FIXED:
        example, settings = calls[0], {"dynamo": False}
        calls = [example, {name: x.roll(1, -1) for name, x in example.items()}]
    if model.export == DYNAMO:
        shapes = torch.export.ShapesCollection()
        for name, x in example.items():
            shapes[x] = open_axes[name]
        settings = {"dynamo": True, "dynamic_shapes": shapes.dynamic_shapes(module, tuple(example.values()))}
    names = {"input_names": list(example), "output_names": list(outputs)}
    with torch.no_grad():
        torch.onnx.export(module, tuple(example.values()), file, opset_version=OPSET, **names, **settings)
    return [{name: x.numpy() for name, x in call.items()} for call in calls]


def download(model: Model, file: Path) -> list[Arrays]:
    shutil.copyfile(hf_hub_download(*PUBLISHED_FILES[model.family]), file)
    rng = np.random.default_rng(0)
    if model.family == "piper":
        without_noise = np.array([0, 1, 0], np.float32)
        return [
            {"input": rng.integers(3, 60, (1, length)), "input_lengths": np.array([length]), "scales": without_noise}
            for length in (40, 23)
        ]
    return [
        {
            "input_ids": rng.integers(1000, 20000, (batch, length)),
            "attention_mask": np.tile(np.arange(length) < length - 5, (batch, 1)).astype(np.int64),
            "token_type_ids": np.zeros((batch, length), np.int64),
        }
        for batch, length in ((1, 128), (2, 19))
    ]


def build(model: Model, folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    calls = (download if model.export == PUBLISHED else export)(model, folder / MODEL_FILE)
    session = onnxruntime.InferenceSession(folder / MODEL_FILE)
    samples = {}
    for number, inputs in enumerate(calls):
        answers = zip(session.get_outputs(), session.run(None, inputs), strict=True)
        samples |= {f"{number}/in/{name}": value for name, value in inputs.items()}
        samples |= {f"{number}/out/{output.name}": value for output, value in answers}
    np.savez(folder / SAMPLES_FILE, **samples)


def main(cache: str, *names: str) -> None:
    """One process builds them all, as importing PyTorch takes longer than most exports."""
    for model in MODELS:
        if model.name in names:
            print(f"building {model.name}", flush=True)
            try:
                build(model, Path(cache, model.name))
            except Exception:
                traceback.print_exc()


if __name__ == "__main__":
    main(*sys.argv[1:])
