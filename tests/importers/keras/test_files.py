"""Keras files as old releases and other tools wrote them, and files that must be refused."""

import importlib.util
import json
import os
import subprocess
import sys
import zipfile

import h5py
import numpy as np
import pytest

import toco_py
from tests.importers.keras.support import SUFFIXES, assert_outputs, read, run
from tests.support import ROOT, assert_close, floats
from toco_py.importers.sources import open_model
from toco_py.model import weights

KERNEL, BIAS, X = floats(3, 2), floats(2), floats(4, 3)


def layer(class_name, name, **settings):
    return {"class_name": class_name, "config": {"name": name, "trainable": True, **settings}}


def dense(name="dense", **settings):
    return layer("Dense", name, **{"units": 2, "activation": "linear", "batch_input_shape": [None, 3], **settings})


def write_hdf5(path, layers, listed, version="2.2.4"):
    """`listed` has the weights of each outermost layer, by name."""
    with h5py.File(path, "w") as file:
        file.attrs["keras_version"] = version
        file.attrs["model_config"] = json.dumps({"class_name": "Sequential", "config": layers})
        for name, values in listed.items():
            group = file.create_group(f"model_weights/{name}")
            group.attrs["weight_names"] = list(values)
            group.update(values)
    return path


def dense_file(folder, **settings):
    return write_hdf5(folder / "model.h5", [dense(**settings)], {"dense": {"kernel:0": KERNEL, "bias:0": BIAS}})


def dense_archive(folder, group="layers/dense", compression=zipfile.ZIP_STORED):
    with h5py.File(folder / "weights.h5", "w") as file:
        file[f"{group}/vars/0"], file[f"{group}/vars/1"] = KERNEL, BIAS
    with zipfile.ZipFile(folder / "model.keras", "w", compression) as archive:
        archive.writestr("metadata.json", json.dumps({"keras_version": "2.13.1"}))
        archive.writestr("config.json", json.dumps({"class_name": "Sequential", "config": {"layers": [dense()]}}))
        archive.write(folder / "weights.h5", "model.weights.h5")
    return folder / "model.keras"


def assert_dense(path):
    assert_outputs(read(path), {"dense_input": X}, {"dense": X @ KERNEL + BIAS})


def test_a_file_of_teachable_machine(tmp_path):
    window = {"kernel_size": [1, 1], "strides": [1, 1], "padding": "same", "activation": "linear", "use_bias": False}
    depthwise = layer("DepthwiseConv2D", "depthwise", groups=1, kernel_initializer={"class_name": "X"}, **window)
    start = layer("InputLayer", "input_1", batch_input_shape=[None, 2, 2, 3], dtype="float32", sparse=False)
    wiring = {"input_layers": [["input_1", 0, 0]], "output_layers": [["depthwise", 0, 0]]}
    base = layer("Model", "model1", layers=[start, depthwise | {"inbound_nodes": [[["input_1", 0, 0, {}]]]}], **wiring)
    features = layer("Sequential", "sequential_1", layers=[base, layer("GlobalAveragePooling2D", "pool")])
    head = layer("Sequential", "sequential_3", layers=[dense("dense_Dense1")])
    listed = {
        "sequential_1": {"depthwise/depthwise_kernel:0": np.full((1, 1, 3, 1), 2, np.float32)},
        "sequential_3": {"dense_Dense1_1/kernel:0": KERNEL, "dense_Dense1_1/bias:0": BIAS},
    }
    converted, image = read(write_hdf5(tmp_path / "keras_model.h5", [features, head], listed)), floats(1, 2, 2, 3)
    assert_outputs(converted, {"sequential_1_input": image}, {"sequential_3": image.mean((1, 2)) * 2 @ KERNEL + BIAS})


def test_an_initializer_that_keras_has_dropped(tmp_path):
    assert_dense(dense_file(tmp_path, kernel_initializer={"class_name": "GlorotUniformV2", "config": {"dtype": "f"}}))


@pytest.mark.parametrize("group", ["layers\\dense", "_layer_checkpoint_dependencies\\dense"])
def test_an_archive_from_windows(group, tmp_path):
    assert_dense(dense_archive(tmp_path, group))


@pytest.mark.parametrize(("version", "wanted"), [("2.2.4", 0.7), ("2.15.0", 0.7), ("3.0.0", 2 / 3)])
def test_a_layer_means_what_it_did_in_its_release(version, wanted, tmp_path):
    layers = [
        layer("ReLU", "relu", batch_input_shape=[1], max_value={"type": "ndarray", "value": 1.0}),
        layer("Activation", "gate", activation="hard_sigmoid"),
    ]
    converted = read(write_hdf5(tmp_path / "model.h5", layers, {}, version), inputs="relu", outputs="gate")
    assert_close(run(converted, relu=np.ones(1, np.float32))["gate"], np.float32([wanted]))


def test_filters_of_theano_are_refused(tmp_path):
    layers = [layer("Conv1D", "conv", use_bias=False)]
    with h5py.File(write_hdf5(tmp_path / "model.h5", layers, {"conv": {"kernel": floats(3, 1, 1)}}), "a") as file:
        file.attrs["backend"] = "theano"
    with pytest.raises(toco_py.ConversionError, match="saved with Theano"):
        read(tmp_path / "model.h5")


def test_compressed_weights(tmp_path):
    assert_dense(dense_archive(tmp_path, compression=zipfile.ZIP_DEFLATED))
    with h5py.File(dense_file(tmp_path), "a") as file:
        del file["model_weights/dense/kernel:0"]
        file.create_dataset("model_weights/dense/kernel:0", data=KERNEL.astype(">f8"), compression="gzip")
    assert_dense(tmp_path / "model.h5")


@pytest.mark.parametrize("write", [dense_file, dense_archive])
def test_weights_are_views_of_the_file(write, tmp_path):
    (call,) = open_model(write(tmp_path)).network.calls
    assert weights.mapping_of(call.layer.weights["kernel"])


def test_a_weight_that_fails_its_checksum(tmp_path):
    path = dense_archive(tmp_path)
    path.write_bytes(path.read_bytes().replace(BIAS.tobytes(), (BIAS + 1).tobytes()))
    with pytest.raises(toco_py.ConversionError, match="fails its checksum"):
        read(path)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"tied": True}, "settings that are not known: 'tied'"),
        ({"activation": "snake"}, "activation 'snake' is not known"),
        ({"dtype": "float64"}, "dtype policy 'float64' is not known"),
        ({"use_bias": False}, "the file has 2 weights"),
    ],
)
def test_what_is_not_known_is_refused(settings, cause, tmp_path):
    with pytest.raises(toco_py.ConversionError, match=rf"'dense' \(Dense\): .*{cause}"):
        read(dense_file(tmp_path, **settings))


@pytest.mark.parametrize("way", ["link", "storage", "virtual"])
def test_a_file_cannot_read_another(way, tmp_path):
    name, other = "model_weights/dense/bias:0", str(tmp_path / "other.h5")
    with h5py.File(other, "w") as file:
        file["secret"] = BIAS
    with h5py.File(dense_file(tmp_path), "a") as file:
        del file[name]
        if way == "link":
            file[name] = h5py.ExternalLink(other, "secret")
        elif way == "storage":
            file.create_dataset(name, (2,), "f", external=[(other, 0, 8)])
        else:
            layout = h5py.VirtualLayout((2,), "f")
            layout[:] = h5py.VirtualSource(other, "secret", (2,))
            file.create_virtual_dataset(name, layout)
    with pytest.raises(toco_py.ConversionError, match="lies in another file"):
        toco_py.convert(tmp_path / "model.h5")


def test_a_long_chain_listed_backwards(tmp_path):
    count = 2 * sys.getrecursionlimit()
    steps = [
        layer("Rescaling", f"step{at}", scale=1, offset=1) | {"inbound_nodes": [[[f"step{at - 1}", 0, 0]]]}
        for at in range(count, 0, -1)
    ]
    wiring = {"input_layers": [["step0", 0, 0]], "output_layers": [[f"step{count}", 0, 0]]}
    chain = layer("Model", "chain", layers=[*steps, layer("InputLayer", "step0", batch_input_shape=[1])], **wiring)
    converted = toco_py.convert(write_hdf5(tmp_path / "model.h5", [chain], {}))
    assert run(converted, chain_input=np.zeros(1, np.float32))["chain"] == count


def test_neither_framework_is_needed_and_both_ways_out_are_named(tmp_path):
    script = "import sys; sys.modules.update(tensorflow=None, keras=None); from toco_py.cli import main; main()"

    def toco(path):
        command = [sys.executable, "-c", script, "convert", path, "-o", tmp_path / "model.tflite"]
        return subprocess.run(
            command, cwd=ROOT, env=os.environ | {"KERAS_BACKEND": "jax"}, capture_output=True, text=True
        )

    assert "FULLY_CONNECTED" in toco(dense_file(tmp_path)).stdout
    message = toco(write_hdf5(tmp_path / "model.h5", [layer("Hashing", "hash", batch_input_shape=[1])], {})).stderr
    assert all(part in message for part in ("'hash' (Hashing)", "--input or --output", "pip install tensorflow"))


# In a process of its own, as the library switches `tf.keras` to Keras 2.
OPTIMIZE = """
import numpy as np, tensorflow_model_optimization as tfmot, tf_keras as k
k.utils.set_random_seed(0)
L, x = k.layers, np.random.default_rng(0).normal(size=(8, 4, 4, 2)).astype("f")
def model():
    return k.Sequential([
        k.Input((4, 4, 2), name="x"), L.Conv2D(3, 2), L.BatchNormalization(), L.ReLU(), L.DepthwiseConv2D(2),
        L.Activation("relu"), L.Flatten(), L.Dense(4, "relu"), L.Dense(3, "softmax"),
    ])
trained = tfmot.quantization.keras.quantize_model(model())
trained(x, training=True)
pruned = tfmot.sparsity.keras.prune_low_magnitude(model())
for weight in pruned.weights:
    if "mask" in weight.name:
        weight.assign(np.random.default_rng(0).integers(0, 2, weight.shape).astype("f"))
for name, each in {"quantized": trained, "pruned": pruned}.items():
    each.save(name + ".h5"), each.save(name + ".keras")
    np.savez(name, x=x, y=each(x))
"""


@pytest.mark.skipif(not importlib.util.find_spec("tensorflow_model_optimization"), reason="it is not installed")
def test_pruning_and_quantization_wrappers(tmp_path):
    subprocess.run([sys.executable, "-c", OPTIMIZE], cwd=tmp_path, check=True)
    for name in ("quantized", "pruned"):
        with np.load(tmp_path / f"{name}.npz") as saved:
            x, y = saved["x"], saved["y"]
        for suffix in SUFFIXES:
            (got,) = run(read(tmp_path / f"{name}{suffix}"), x=x).values()
            assert_close(got, y, 1e-4)
    converter = toco_py.TFLiteConverter.from_keras_model_file(tmp_path / "quantized.h5")
    converter.optimizations = [toco_py.Optimize.DEFAULT]
    converter.convert()
    assert "QUANTIZE" in converter.conversion.operators and "FAKE_QUANT" not in converter.conversion.operators
    assert_close(*run(converter.conversion, x=x).values(), y, 0.05)
