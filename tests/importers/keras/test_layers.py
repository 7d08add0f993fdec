"""Every built-in layer, against Keras 2 and 3. The cases of a family make one model, as Keras builds slowly."""

import inspect
import re

import keras
import numpy as np
import pytest
import tensorflow as tf

from tests.importers.keras import cases
from tests.importers.keras.support import SUFFIXES, assert_outputs, both, randomize, read, save

pytestmark = pytest.mark.filterwarnings("ignore:Layer .* was passed an input with a mask")
# Base classes, layers that hold code, and those that work on text or hashes.
NOT_READ = {
    "AbstractRNNCell", "DenseFeatures", "FlaxLayer", "HashedCrossing", "Hashing", "InputLayer", "InputSpec", "JaxLayer",
    "Lambda", "Layer", "StringLookup", "TFSMLayer", "TextVectorization", "TorchModuleWrapper", "Wrapper",
}  # fmt: skip


def cases_for(k, family):
    other = "2 " if k is keras else "3 "
    return [re.sub("^[23] ", "", case) for case in cases.FAMILIES[family] if not case.startswith(other)]


@both
@pytest.mark.parametrize("family", cases.FAMILIES)
def test_layers_compute_what_keras_does(k, family, tmp_path, monkeypatch):
    monkeypatch.setattr(tf.compat.v2, "keras", k)  # Keras 2's SpectralNormalization finds its InputSpec there
    values = cases.inputs()
    inputs = {name: k.Input(x.shape[1:], dtype=x.dtype.name, name=name) for name, x in values.items()}
    pool = lambda x: k.layers.GlobalAveragePooling1D()(x)  # it reads the mask
    names = {"k": k, "L": k.layers, "O": keras.ops, "tf": tf, "np": np, "pool": pool, **inputs}
    outputs, used = {}, set()
    for case in cases_for(k, family):
        used |= inputs.keys() & re.findall(r"\w+", case)
        for index, result in enumerate(tf.nest.flatten(eval(case, names))):
            outputs[f"{case} [{index}]"] = result
    model = randomize(k.Model({name: inputs[name] for name in used}, outputs))
    values = {name: values[name] for name in used}
    wanted = model(tf.nest.map_structure(tf.constant, values), training=False)
    fits_hdf5 = family != "augmentation" or k is not keras
    for suffix in SUFFIXES if fits_hdf5 else [".keras"]:
        assert_outputs(read(save(model, tmp_path, suffix)), values, wanted)


@both
def test_every_layer_has_a_case(k):
    text = " ".join(case for family in cases.FAMILIES for case in cases_for(k, family))
    tested = {getattr(k.layers, name) for name in re.findall(r"\bL\.(\w+)", text)}
    built_in = {each for each in vars(k.layers).values() if inspect.isclass(each)}
    assert {each.__name__ for each in built_in - tested} <= NOT_READ
