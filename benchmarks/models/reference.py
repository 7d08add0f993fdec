"""Runs a built model in TensorFlow, and stores the sample inputs and the answers beside it."""

import json
from collections.abc import Callable
from pathlib import Path

import numpy as np
import tensorflow as tf

from benchmarks import source
from benchmarks.arrays import Array, Arrays, relative_error, samples_of

# Answers to different samples must differ by far more than a conversion may, or the error check would prove nothing.
LEAST_DIFFERENCE_BETWEEN_SAMPLES = 0.01


def as_samples(batch: Array) -> Array:
    """The first rows of a batch, each as a batch of one."""
    return batch[: source.SAMPLE_COUNT, None]


def record_saved_model(folder: Path, inputs: Arrays) -> None:
    """Finish a folder that already holds its SavedModel."""
    loaded = tf.saved_model.load(str(folder / source.SAVED_MODEL))
    _record(folder, source.SAVED_MODEL, inputs, lambda sample: loaded.signatures[source.SIGNATURE](**sample))


def record_frozen_graph(
    folder: Path,
    graph_def: tf.compat.v1.GraphDef,
    inputs: Arrays,
    output: str,
    equivalent: tf.compat.v1.GraphDef | None = None,
) -> None:
    """Store the graph and finish its folder. TensorFlow runs `equivalent` in its place, if that is given."""
    (folder / source.FROZEN_GRAPH).write_bytes(graph_def.SerializeToString())
    config = tf.compat.v1.ConfigProto()
    # TensorFlow's optimisers take minutes on the largest graphs, and two calls gain nothing from them.
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    config.graph_options.optimizer_options.opt_level = tf.compat.v1.OptimizerOptions.L0
    with tf.Graph().as_default(), tf.compat.v1.Session(config=config) as session:
        tf.import_graph_def(equivalent or graph_def, name="")

        def run(sample: Arrays) -> Arrays:
            return {output: session.run(f"{output}:0", {f"{name}:0": value for name, value in sample.items()})}

        _record(folder, source.FROZEN_GRAPH, inputs, run)


def _record(folder: Path, file: str, inputs: Arrays, run: Callable[[Arrays], Arrays]) -> None:
    answers = [run(sample) for sample in samples_of(inputs)]
    expected = {name: np.stack([answer[name] for answer in answers]) for name in sorted(answers[0])}
    for name, values in expected.items():
        difference = relative_error(values[0], values[1])
        print(f"{name}: largest value {np.abs(values).max():.3g}, samples differ by {difference:.3g}")
        if not LEAST_DIFFERENCE_BETWEEN_SAMPLES < difference < np.inf:
            raise ValueError(f"output {name} is not finite or hardly depends on the input")
    np.savez(folder / source.INPUTS_FILE, **inputs)
    np.savez(folder / source.EXPECTED_FILE, **expected)
    shapes = {name: list(values.shape[1:]) for name, values in inputs.items()}
    description = source.Source(file=file, inputs=shapes, outputs=list(expected))
    (folder / source.DESCRIPTION_FILE).write_text(json.dumps(description))
