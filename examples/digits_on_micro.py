"""Takes the trained digits model to int8, checks it, and writes C++ sources for TFLite Micro.

    python examples/digits_on_micro.py FOLDER

Needs ai-edge-litert and tflite-micro.
"""

import sys
from pathlib import Path

import numpy as np
from tflite_micro import runtime

import toco_py

HERE = Path(__file__).parent
SOURCE, SAMPLES = HERE / "digits", HERE / "digits_samples.npz"


def main(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    model = folder / "digits.tflite"
    int8 = {"quantize": "int8", "calibration": SAMPLES, "input_type": "int8", "output_type": "int8"}
    print(*toco_py.convert(SOURCE, model, target="micro", **int8).notes, sep="\n")

    verification = toco_py.verify(SOURCE, model, samples=SAMPLES)
    print(verification)
    if not verification:
        sys.exit(1)

    export = toco_py.export_c(model, folder)
    print(f"wrote {', '.join(path.name for path in export.files)}")

    # What the firmware will do, in the same runtime and with the arena size that the header gives it.
    interpreter = runtime.Interpreter.from_file(str(model), arena_size=export.arena.size)
    stored = interpreter.get_input_details(0)["quantization_parameters"]
    images, labels = np.load(SAMPLES)["image"], np.load(HERE / "digits_labels.npy")
    pixels = np.clip(np.rint(images / stored["scales"]) + stored["zero_points"], -128, 127).astype(np.int8)
    correct = 0
    for image, label in zip(pixels, labels, strict=True):
        interpreter.set_input(image[None], 0)
        interpreter.invoke()
        correct += interpreter.get_output(0).argmax() == label
    print(f"TFLite Micro reads {correct} of {len(labels)} digits correctly in an arena of {export.arena.size:,} bytes")


if __name__ == "__main__":
    main(Path(sys.argv[1]) if sys.argv[1:] else sys.exit(__doc__))
