"""Keras 2 and 3, live and from files."""

import json
import zipfile

import h5py
import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras

import toco_py
import toco_py as lite
from tests.cli.support import toco_in_new_process
from tests.support import assert_close, floats, invoke
from toco_py.importers.keras.through_tensorflow import load_keras
from toco_py.importers.tensorflow.tracing import import_extra

pytestmark = pytest.mark.filterwarnings("ignore:You are saving your model as an HDF5")
both = pytest.mark.parametrize("k", [keras, tf_keras], ids=["Keras 3", "Keras 2"])


def run(contents, *inputs):
    return invoke(lite.Interpreter(model_content=contents), inputs)


def two_way_model(k):
    """Its names are not in alphabetical order, and it computes something else when it trains."""
    z, a = k.Input((4,), name="Zeta-1"), k.Input((3,), name="alpha")
    hidden = k.layers.Dropout(0.5)(k.layers.BatchNormalization()(k.layers.Dense(3)(z)))
    return k.Model(
        [z, a],
        [k.layers.Add(name="sum")([hidden, a]), k.layers.Dense(2, name="head")(hidden if k is keras else hidden * 2.0)],
    )


def assert_same(contents, model):
    inputs = [floats(2, 4), floats(2, 3)]
    for got, want in zip(run(contents, *inputs), model(inputs), strict=True):
        assert_close(got, want)


@both
def test_a_live_model_keeps_its_order_and_names_and_does_not_train(k):
    model = two_way_model(k)
    converter = lite.TFLiteConverter.from_keras_model(model)
    assert_same(converter.convert(), model)
    inputs, outputs = converter.conversion.signatures["serving_default"]
    assert [(x.name, x.shape) for x in inputs] == [("Zeta-1", (None, 4)), ("alpha", (None, 3))]
    assert [x.name for x in outputs] == (["output_0", "output_1"] if k is keras else ["sum", "head"])


@both
@pytest.mark.parametrize("suffix", [".keras", ".h5"])
def test_files_whatever_their_names(k, suffix, tmp_path):
    model = two_way_model(k)
    model.save(tmp_path / f"model{suffix}")
    path = (tmp_path / f"model{suffix}").rename(tmp_path / "MODEL.BIN")
    assert_same(lite.convert(path, verify=suffix == ".keras").contents, model)


@both
def test_sequential_and_subclassed_models(k):
    class Residual(k.Model):
        def __init__(self):
            super().__init__()
            self.dense = k.layers.Dense(4)

        def call(self, x):
            return {"y": x + self.dense(x)}

    sequential, subclassed = k.Sequential([k.layers.Dense(2)]), Residual()
    for model in (sequential, subclassed):
        with pytest.raises(lite.ConversionError, match="Call it once"):
            lite.TFLiteConverter.from_keras_model(model).convert()
        (want,) = tf.nest.flatten(model(floats(3, 4)))
        assert_close(run(lite.TFLiteConverter.from_keras_model(model).convert(), floats(3, 4))[0], want)


@both
def test_inputs_by_key_and_a_vocabulary(k):
    inputs = {"word": k.Input((1,), dtype="string", name="word"), "size": k.Input((1,), name="size")}
    lookup = k.layers.StringLookup(vocabulary=["a", "b"])(inputs["word"])
    model = k.Model(inputs, {"y": k.layers.Multiply()([k.layers.Embedding(3, 1)(lookup)[:, 0], inputs["size"]])})
    interpreter = lite.Interpreter(model_content=lite.TFLiteConverter.from_keras_model(model).convert())
    feeds = {"word": np.array([[b"b"], [b"?"]]), "size": floats(2, 1)}
    assert_close(
        interpreter.get_signature_runner()(**feeds)["y"], model(tf.nest.map_structure(tf.constant, feeds))["y"]
    )


@both
@pytest.mark.parametrize("suffix", [".keras", ".h5"])
def test_code_in_a_file_never_runs(k, suffix, tmp_path):
    marker = tmp_path / "ran"
    name = str(marker)
    model = k.Sequential([k.Input((2,)), k.layers.Lambda(lambda x: (open(name, "w").close(), x)[1], name="mine")])
    model.save(tmp_path / f"model{suffix}")
    marker.unlink(missing_ok=True)
    with pytest.raises(lite.ConversionError, match="layer 'mine' holds Python code"):
        lite.convert(tmp_path / f"model{suffix}")
    assert not marker.exists()


@pytest.mark.parametrize(
    ("layer", "expected"),
    [
        ({"module": "my_layers", "class_name": "Mine", "config": {}}, "needs 'my_layers.Mine'"),
        ({"module": "builtins", "class_name": "function", "config": "print"}, "needs 'builtins.print'"),
        ({"class_name": "Lambda", "config": {"function": "getcwd", "function_type": "function"}}, "calls 'getcwd'"),
        ({"class_name": "TFOpLambda", "config": {"function": "io.read_file"}}, "calls 'io.read_file'"),
        ({"class_name": "StringLookup", "config": {"vocabulary": "words.txt"}}, "reads the file 'words.txt'"),
    ],
)
def test_a_file_cannot_name_other_code_or_files(tmp_path, layer, expected):
    h5py.File(tmp_path / "weights.h5", "w").close()
    with zipfile.ZipFile(tmp_path / "model.keras", "w") as archive:
        archive.write(tmp_path / "weights.h5", "model.weights.h5")
        archive.writestr("metadata.json", json.dumps({"keras_version": "2.15.0"}))
        archive.writestr("config.json", json.dumps({"class_name": "Sequential", "config": {"layers": [layer]}}))
    with pytest.raises(lite.ConversionError, match=expected):
        load_keras(tmp_path / "model.keras")


def test_custom_objects(tmp_path):
    class Doubled(keras.layers.Layer):
        def call(self, x):
            return x * 2

    keras.Sequential([keras.Input((2,)), Doubled()]).save(tmp_path / "model.keras")
    with pytest.raises(lite.ConversionError, match="from_keras_model"):
        lite.convert(tmp_path / "model.keras")
    converter = lite.TFLiteConverter.from_keras_model_file(
        tmp_path / "model.keras", custom_objects={"Doubled": Doubled}
    )
    assert_close(run(converter.convert(), floats(1, 2))[0], floats(1, 2) * 2)


def test_files_that_hold_no_whole_model(tmp_path):
    model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(2)])
    model.save_weights(tmp_path / "only.weights.h5")
    model.save(tmp_path / "model.keras")
    (tmp_path / "cut.keras").write_bytes((tmp_path / "model.keras").read_bytes()[:-100])
    with h5py.File(tmp_path / "linked.h5", "w") as file:
        file["kernel"] = h5py.ExternalLink("only.weights.h5", "/")
    causes = {"only.weights.h5": "weights but no model", "cut.keras": "not a whole", "linked.h5": "in another file"}
    for name, cause in causes.items():
        with pytest.raises(lite.ConversionError, match=cause):
            lite.convert(tmp_path / name)
    finished = toco_in_new_process("inspect", tmp_path / "model.keras", hidden=["tensorflow", "keras"])
    assert not finished.stderr and "Dense" in finished.stdout


def test_an_extra_that_fails_to_import_is_named(tmp_path, monkeypatch):
    (tmp_path / "broken_extra.py").write_text("raise AttributeError('too new')")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(lite.ConversionError, match=r"needs broken_extra, which fails as it is imported .*too new"):
        import_extra("broken_extra", "tracing")


@pytest.mark.parametrize("library", [keras, tf_keras])
def test_a_model_that_cannot_be_traced_is_refused_with_the_cause(library):
    class Picky(library.layers.Layer):
        def compute_output_shape(self, shape):
            return shape

        def call(self, x):
            if is_built:
                raise ValueError("it wants a batch size")
            return x

    is_built = False
    model = library.Sequential([library.Input([2]), Picky()])
    is_built = True
    with pytest.raises(toco_py.ConversionError, match=r"(?i)picky.*it wants a batch size\.\nCheck") as caught:
        toco_py.TFLiteConverter.from_keras_model(model).convert()
    assert ".py" not in str(caught.value)
