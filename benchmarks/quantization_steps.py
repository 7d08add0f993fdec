"""The steps of the quantization benchmark that run in processes of their own.

python -m benchmarks.quantization_steps peer|litert-quantizer MODE FOLDER OUT.tflite
python -m benchmarks.quantization_steps measure RESULT.json FOLDER FILE.tflite...
"""

import json
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.quantization import FLOAT_FILE
from benchmarks.source import CALIBRATION_FILE, EXPECTED_FILE, INPUTS_FILE, SAVED_MODEL


def samples(file: Path) -> Iterator[dict[str, np.ndarray]]:
    arrays = dict(np.load(file))
    for rows in zip(*arrays.values(), strict=True):
        yield {name: row[None] for name, row in zip(arrays, rows, strict=True)}


def peer(mode: str, folder: Path, output: Path) -> None:
    import tensorflow as tf

    converter = tf.lite.TFLiteConverter.from_saved_model(str(folder / SAVED_MODEL))
    if mode != "float":
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
    if mode in ("int8", "integer", "int16x8"):
        converter.representative_dataset = lambda: samples(folder / CALIBRATION_FILE)
    if mode == "float16":
        converter.target_spec.supported_types = [tf.float16]
    if mode == "int16x8":
        converter.target_spec.supported_ops = [
            tf.lite.OpsSet.EXPERIMENTAL_TFLITE_BUILTINS_ACTIVATIONS_INT16_WEIGHTS_INT8
        ]
    if mode == "integer":
        converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS_INT8]
        converter.inference_input_type = converter.inference_output_type = tf.int8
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


def call(interpreter: Any, sample: dict[str, np.ndarray]) -> tuple[np.ndarray, float]:
    """The real output for real inputs, and the seconds that it took."""
    run = interpreter.get_signature_runner()
    inputs = dict(sample)
    for name, details in run.get_input_details().items():
        scale, zero_point = details["quantization"]
        if scale:
            inputs[name] = np.clip(np.rint(sample[name] / scale) + zero_point, -128, 127).astype(np.int8)
    scale, zero_point = run.get_output_details()["output"]["quantization"]
    start = time.perf_counter()
    answer = run(**inputs)["output"]
    took = time.perf_counter() - start
    del run  # it holds on to the interpreter's memory
    interpreter.reset_all_variables()  # the peer's fused LSTM would keep its state
    return (answer.astype(float) - zero_point) * (scale or 1), took


def measure(result: str, folder: Path, *files: Path) -> None:
    """The files take turns on each sample, so that a busy spell on the machine hits all alike."""
    from ai_edge_litert.interpreter import Interpreter

    expected = np.load(folder / EXPECTED_FILE)["output"]
    interpreters = [Interpreter(model_path=str(file), num_threads=1) for file in files]
    answers, seconds = [[] for _ in files], [[] for _ in files]
    for sample in samples(folder / INPUTS_FILE):
        for index, interpreter in enumerate(interpreters):
            answer, took = call(interpreter, sample)
            answers[index].append(answer)
            seconds[index].append(took)
    errors = [float(np.linalg.norm(np.concatenate(each) - expected) / np.linalg.norm(expected)) for each in answers]
    Path(result).write_text(json.dumps([[error, min(each)] for error, each in zip(errors, seconds, strict=True)]))


if __name__ == "__main__":
    step = {"peer": peer, "litert-quantizer": litert_quantizer, "measure": measure}[sys.argv[1]]
    step(sys.argv[2], *map(Path, sys.argv[3:]))
