"""Models in the forms in which they are published."""

import io
import shutil
import sys
import tarfile
import zipfile

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras.src.backend.tensorflow import rnn as keras_rnn

import toco_py
from tests.support import DIGITS, RUNTIMES, assert_close, convert, floats, session, v1
from toco_py.importers import archives, zips
from toco_py.schema.protos import message

needs_links = pytest.mark.skipif(sys.platform == "win32", reason="Windows needs a privilege to make links")


def run(path, **inputs):
    return RUNTIMES["LiteRT with XNNPACK"](convert(path).contents).get_signature_runner(inputs.pop("key"))(**inputs)


@pytest.mark.parametrize("form", ["gztar", "tar", "zip"])
@pytest.mark.parametrize("is_nested", [False, True])
def test_an_archive_gives_the_file_of_its_folder(form, is_nested, tmp_path):
    shutil.copytree(DIGITS, tmp_path / "packed" / ("models/1" if is_nested else ""))
    archive = shutil.make_archive(tmp_path / "download", form, tmp_path / "packed")
    assert toco_py.convert(archive).contents == toco_py.convert(DIGITS).contents


def tar_of(path, members):
    """A member is its bytes, or the target of a link."""
    with tarfile.open(path, "w:gz") as archive:
        for name, contents in members.items():
            member = tarfile.TarInfo(name)
            if isinstance(contents, bytes):
                member.size = len(contents)
                archive.addfile(member, io.BytesIO(contents))
            else:
                member.type, member.linkname = tarfile.SYMTYPE, str(contents)
                archive.addfile(member)
    return path


@pytest.mark.parametrize(
    ("members", "cause"),
    [
        ({"../saved_model.pb": b"x"}, "lies outside it"),
        ({"a\\..\\..\\saved_model.pb": b"x"}, "lies outside it"),
        ({"saved_model.pb": DIGITS / "saved_model.pb"}, "holds no SavedModel"),
        ({"a/saved_model.pb": b"x", "b/saved_model.pb": b"x"}, "several models: 'a', 'b'"),
        ({"zeros": bytes(1 << 20)}, "over 100 times its size"),
        (dict.fromkeys("abcd", b""), "over 3 members"),
    ],
)
def test_archives_that_are_refused(members, cause, tmp_path, monkeypatch):
    monkeypatch.setattr(zips, "FREE_BYTES", 1 << 16)
    monkeypatch.setattr(archives, "MAX_MEMBERS", 3)
    with pytest.raises(toco_py.ConversionError, match=cause):
        toco_py.convert(tar_of(tmp_path / "model.tar.gz", members))


def test_a_download_that_is_cut_short(tmp_path):
    path = tar_of(tmp_path / "model.tar.gz", {"saved_model.pb": (DIGITS / "saved_model.pb").read_bytes()})
    path.write_bytes(path.read_bytes()[:-6])
    with pytest.raises(toco_py.ConversionError, match="is damaged"):
        toco_py.convert(path)


def test_keras_files_that_were_packed_again(tmp_path):
    keras.Sequential([keras.Input((2,)), keras.layers.Dense(2)]).save(tmp_path / "model.keras")
    with zipfile.ZipFile(tmp_path / "model.keras") as archive:
        archive.extractall(tmp_path / "unpacked")
    with zipfile.ZipFile(tmp_path / "download.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.write(tmp_path / "model.keras", "model.keras")
        archive.writestr("__MACOSX/._model.keras", "")
    with zipfile.ZipFile(tmp_path / "again.keras", "w", zipfile.ZIP_DEFLATED) as archive:
        for name in ("config.json", "model.weights.h5", "metadata.json"):
            archive.write(tmp_path / "unpacked" / name, name)
    for name in ("unpacked", "download.zip", "again.keras"):
        assert (
            toco_py.convert(tmp_path / name, verify=True).contents == toco_py.convert(tmp_path / "model.keras").contents
        )


@needs_links
def test_assets_that_are_links(tmp_path):
    (tmp_path / "words.txt").write_text("a\nb\n", "utf-8")
    owner = tf.Module()
    filler = tf.lookup.TextFileInitializer(str(tmp_path / "words.txt"), tf.string, -2, tf.int64, -1)
    owner.table = tf.lookup.StaticHashTable(filler, -1)
    look_up = tf.function(owner.table.lookup).get_concrete_function(tf.TensorSpec([1], tf.string, "word"))
    folder, blobs = tmp_path / "repository" / "snapshots" / "main", tmp_path / "repository" / "blobs"
    tf.saved_model.save(owner, str(folder), look_up)
    blobs.mkdir()
    for number, file in enumerate([each for each in folder.rglob("*") if each.is_file()]):
        file.symlink_to(file.rename(blobs / str(number)))
    assert run(folder, key="serving_default", word=np.array([b"b"]))["output_0"] == 1
    (folder / "assets" / "words.txt").unlink()
    (folder / "assets" / "words.txt").symlink_to(tmp_path / "words.txt")
    with pytest.raises(toco_py.ConversionError, match=r"needs the file 'words\.txt'"):
        toco_py.convert(folder)


def test_a_hub_module_of_tensorflow_1(tmp_path):
    weights, folder = floats(5, 2), tmp_path / "module"
    (folder / "variables").mkdir(parents=True)
    with tf.Graph().as_default() as graph:
        x = v1.placeholder(tf.float32, [None, 5])
        parts = v1.get_variable("w", partitioner=v1.fixed_size_partitioner(2), initializer=tf.constant(weights))
        y = x @ tf.convert_to_tensor(parts) + v1.get_variable("b", initializer=3.0, use_resource=False)
        meta = v1.train.export_meta_graph()
        meta.signature_def["default"].CopyFrom(v1.saved_model.predict_signature_def({"x": x}, {"y": y}))
        with session(graph) as running:
            running.run(v1.global_variables_initializer())
            v1.train.Saver().save(running, str(folder / "variables" / "variables"), write_meta_graph=False)
    module = message("SavedModel")(meta_graphs=[message("MetaGraphDef").FromString(meta.SerializeToString())])
    (folder / "saved_model.pb").write_bytes(module.SerializeToString())
    (folder / "tfhub_module.pb").write_bytes(b"\x08\x03")
    assert_close(run(folder, key="default", x=floats(2, 5))["y"], floats(2, 5) @ weights + 3)
    assert toco_py.convert(folder, verify=True).size


def test_a_checkpoint_in_one_file_is_called_what_it_is(tmp_path):
    with tf.Graph().as_default() as graph, session(graph) as running:
        tf.identity(v1.get_variable("w", initializer=1.0), name="y")
        running.run(v1.global_variables_initializer())
        v1.train.Saver(write_version=v1.train.SaverDef.V1).save(running, str(tmp_path / "model.ckpt"))
    with pytest.raises(toco_py.ConversionError, match="checkpoint in TensorFlow's first format"):
        toco_py.convert(tmp_path / "model.ckpt", outputs="y")


@pytest.mark.filterwarnings("ignore:Layer .* was passed an input with a mask")
@pytest.mark.parametrize("build", ["is_cuda_build", "is_rocm_build", "neither"])
def test_recurrent_layers_exported_on_a_gpu(build, tmp_path, monkeypatch):
    x, layers = keras.Input((4, 3), name="x"), keras.layers
    masked = layers.Masking()(x)
    outputs = [
        layers.GRU(2, bias_initializer="normal", go_backwards=True)(masked),
        *layers.LSTM(2, bias_initializer="normal", return_sequences=True, return_state=True)(x),
    ]
    model, frames = keras.Model(x, outputs), floats(2, 4, 3)
    frames[0, 2:] = 0
    wanted = model(frames)
    monkeypatch.setattr(keras_rnn, "_is_gpu_available", lambda: True)
    monkeypatch.setattr(
        tf.sysconfig, "get_build_info", lambda: {"is_cuda_build": False, "is_rocm_build": False, build: True}
    )
    tf.saved_model.save(
        model, str(tmp_path), tf.function(lambda x: model(x)).get_concrete_function(tf.TensorSpec([None, 4, 3]))
    )
    assert b"CudnnRNNV3" in (tmp_path / "saved_model.pb").read_bytes()
    got = run(tmp_path, key="serving_default", x=frames)
    for index, want in enumerate(wanted):
        assert_close(got[f"output_{index}"], want, 1e-4)
