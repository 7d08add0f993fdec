"""What a built model's folder holds. Timed processes import this, so it imports next to nothing."""

import json
import os
from typing import TypedDict

SIGNATURE = "serving_default"
SAMPLE_COUNT = 2  # The second call shows whether a converted model wrongly keeps state.
DESCRIPTION_FILE = "source.json"  # Written last: its presence marks a finished build.
SAVED_MODEL = "saved_model"
FROZEN_GRAPH = "frozen_graph.pb"
# Arrays by input or output name, with one entry per sample along an added first axis.
INPUTS_FILE = "inputs.npz"
EXPECTED_FILE = "expected.npz"
CALIBRATION_FILE = "calibration.npz"


class Source(TypedDict):
    file: str  # SAVED_MODEL or FROZEN_GRAPH
    inputs: dict[str, list[int]]
    outputs: list[str]


def read_source(folder: str | os.PathLike[str]) -> Source:
    with open(os.path.join(folder, DESCRIPTION_FILE)) as file:
        source: Source = json.load(file)
    return source
