"""Keras computes the answer, and the file that the reader makes without it must agree."""

import warnings
from unittest import mock

import keras
import numpy as np
import pytest
import tf_keras

from tests.support import RUNTIMES, assert_close, convert
from toco_py import ConversionError
from toco_py.importers.keras import through_tensorflow

both = pytest.mark.parametrize("k", [keras, tf_keras], ids=["Keras 3", "Keras 2"])
SUFFIXES = (".keras", ".h5")
_POSITIVE = ("variance", "stddev", "scale")


def randomize(model, seed=0):
    """Gains of 1 and biases of 0 would hide mistakes."""
    rng = np.random.default_rng(seed)
    for weight in model.weights:
        if weight.dtype == "float32" and not weight.name.startswith(("summary", "vector_u")):
            is_positive = any(word in weight.name for word in _POSITIVE)
            weight.assign(rng.uniform(0.3 if is_positive else -0.7, 0.9, weight.shape).astype(np.float32))
    for layer in model._flatten_layers():
        if type(layer).__name__ == "Normalization":
            layer.finalize_state()
    return model


def save(model, folder, suffix=".keras"):
    path = folder / f"model{suffix}"
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # HDF5 is "legacy"
        model.save(str(path))
    return path


def without_keras():
    def refuse(*arguments):
        raise ConversionError("it is not to be used")

    return mock.patch.object(through_tensorflow, "load_keras", refuse)


def read(path, **options):
    """Converts with the reader alone."""
    with without_keras():
        return convert(path, **options)


def run(converted, runtime="LiteRT with XNNPACK", **inputs):
    return RUNTIMES[runtime](converted.contents).get_signature_runner()(**inputs)


def assert_outputs(converted, inputs, wanted, tolerance=1e-4):
    """Names every output that is wrong."""
    faults = {}
    for runtime in ("LiteRT with XNNPACK", "LiteRT plain"):
        got = run(converted, runtime, **inputs)
        assert got.keys() == wanted.keys()
        for name, want in wanted.items():
            try:
                assert_close(got[name], np.asarray(want), tolerance, least_rms=0.01)
            except AssertionError as error:
                faults[name] = f"{name} on {runtime}: {' '.join(str(error).split())[:200]}"
    assert not faults, "\n".join(faults.values())


def check(model, folder, *inputs, suffixes=SUFFIXES, tolerance=1e-4, **options):
    """For a model of positional inputs. Returns the last conversion."""
    results = model(inputs[0] if len(inputs) == 1 else list(inputs), training=False)
    for suffix in suffixes:
        converted = read(save(model, folder, suffix), **options)
        (signature,) = converted.result.signatures.values()
        names = [[each.name for each in side] for side in signature]
        flat = results if isinstance(results, list | tuple) else [results]
        wanted = results if isinstance(results, dict) else dict(zip(names[1], flat, strict=True))
        assert_outputs(converted, dict(zip(names[0], inputs, strict=True)), wanted, tolerance)
    return converted
