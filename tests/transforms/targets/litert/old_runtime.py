"""Runs files in an old wheel, whose Python starts this: `old_runtime.py FOLDER`. Results go beside the inputs."""

import sys
from pathlib import Path

import numpy as np

try:
    from tflite_runtime.interpreter import Interpreter
except ImportError:
    from ai_edge_litert.interpreter import Interpreter

if __name__ == "__main__":
    folder = Path(sys.argv[1])
    interpreter = Interpreter(str(folder / "model.tflite"))
    inputs = list(np.load(folder / "inputs.npz").values())
    for index, detail in enumerate(interpreter.get_input_details()):
        interpreter.resize_tensor_input(detail["index"], inputs[index].shape)
    interpreter.allocate_tensors()
    for index, detail in enumerate(interpreter.get_input_details()):
        interpreter.set_tensor(detail["index"], inputs[index])
    interpreter.invoke()
    np.savez(folder / "outputs.npz", *(interpreter.get_tensor(y["index"]) for y in interpreter.get_output_details()))
