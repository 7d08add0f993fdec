"""The steps of the quantization benchmark that run in processes of their own.

python -m benchmarks.quantization_steps peer|litert-quantizer MODE FOLDER OUT.tflite
python -m benchmarks.quantization_steps measure RESULT.json FOLDER FILE.tflite...
"""

import json
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.quantization import CALIBRATION_FILE, FLOAT_FILE
from benchmarks.source import EXPECTED_FILE, INPUTS_FILE, SAVED_MODEL


def samples(file: Path) -> Iterator[dict[str, np.ndarray]]:
    arrays = dict(np.load(file))
    for rows in zip(*arrays.values(), strict=True):
        yield {name: row[None] for name, row in zip(arrays, rows, strict=True)}


def peer(mode: str, folder: Path, output: Path) -> None:
    import tensorflow as tf

    converter = tf.lite.TFLiteConverter.from_saved_model(str(folder / SAVED_MODEL))
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    if mode == "int8":
        converter.representative_dataset = lambda: samples(folder / CALIBRATION_FILE)
    output.write_bytes(converter.convert())


def litert_quantizer(mode: str, folder: Path, output: Path) -> None:
    from litert_quantizer import quantizer, recipe

    steps = recipe.dynamic_wi8_afp32()
    if mode == "int4":  # blocks where its kernels have them, and 8 bits elsewhere, as toco_py does
        steps += [
            step
            for op in ("FULLY_CONNECTED", "EMBEDDING_LOOKUP")
            for step in recipe.dynamic_wi4b32_afp32(operation_name=op)
        ]
    output.write_bytes(quantizer.Quantizer(str(folder / FLOAT_FILE), steps).quantize().quantized_model)


def measure(result: str, folder: Path, *files: Path) -> None:
    """The files take turns on each sample, so that a busy spell on the machine hits all alike."""
    from ai_edge_litert.interpreter import Interpreter

    expected = np.load(folder / EXPECTED_FILE)["output"]
    runners = [Interpreter(model_path=str(file), num_threads=1).get_signature_runner() for file in files]
    answers, seconds = [[] for _ in files], [[] for _ in files]
    for sample in samples(folder / INPUTS_FILE):
        for index, run in enumerate(runners):
            start = time.perf_counter()
            answers[index].append(run(**sample)["output"])
            seconds[index].append(time.perf_counter() - start)
    errors = [float(np.linalg.norm(np.concatenate(each) - expected) / np.linalg.norm(expected)) for each in answers]
    Path(result).write_text(json.dumps([[error, min(each)] for error, each in zip(errors, seconds, strict=True)]))


if __name__ == "__main__":
    step = {"peer": peer, "litert-quantizer": litert_quantizer, "measure": measure}[sys.argv[1]]
    step(sys.argv[2], *map(Path, sys.argv[3:]))
