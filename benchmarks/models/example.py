"""The trained example model, which shows what start-up alone costs."""

import shutil
from pathlib import Path

import numpy as np

from benchmarks.models.reference import as_samples, record_saved_model
from benchmarks.source import SAVED_MODEL

EXAMPLES = Path(__file__).parents[2] / "examples"


def digits(folder: Path) -> None:
    shutil.copytree(EXAMPLES / "digits", folder / SAVED_MODEL)
    held_out = np.load(EXAMPLES / "digits_samples.npz")
    _, one_of_each_digit = np.unique(np.load(EXAMPLES / "digits_labels.npy"), return_index=True)
    record_saved_model(folder, {name: as_samples(images[one_of_each_digit]) for name, images in held_out.items()})
