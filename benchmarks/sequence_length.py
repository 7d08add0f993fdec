"""Times one step of a converted LSTM at several sequence lengths: `python -m benchmarks.sequence_length`."""

import tempfile
import timeit

import keras
import numpy as np
from ai_edge_litert.interpreter import Interpreter

import toco_py
from benchmarks.report import number, table

LENGTHS = (100, 1000, 10_000, 100_000)
FEATURES, UNITS = 40, 128


def main() -> None:
    frames = keras.Input((None, FEATURES), name="frames")
    with tempfile.TemporaryDirectory() as folder:
        keras.Model(frames, keras.layers.LSTM(UNITS, return_sequences=True)(frames)).export(folder, verbose=False)
        contents = toco_py.convert(folder).contents
    run = Interpreter(model_content=contents, num_threads=1).get_signature_runner("serving_default")
    cells = []
    for length in LENGTHS:
        x = np.random.default_rng(0).standard_normal((1, length, FEATURES), np.float32)
        cells.append(number(min(timeit.repeat(lambda x=x: run(frames=x), number=1, repeat=5)) / length * 1e6))
    print(table(["Steps", *(f"{length:,}" for length in LENGTHS)], [["Microseconds a step", *cells]]))


if __name__ == "__main__":
    main()
