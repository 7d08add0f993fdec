"""SavedModels and checkpoints."""

import shutil

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras

import toco_py
from tests.support import DIGITS, RUNTIMES, assert_close, check_saved_model, convert, floats, invoke, session, v1
from toco_py.importers.tensorflow import checkpoint

X, W = floats(2, 200), floats(200, 3)
IMAGES = [{"image": floats(count, 6, 6, 2)} for count in (1, 3)]


def small_cnn(library):
    layers, image = library.layers, library.Input((6, 6, 2), name="image")
    y = layers.ReLU(6)(layers.BatchNormalization()(layers.Conv2D(4, 3)(image)))
    model = library.Model(image, layers.Dense(3, "softmax")(layers.Dropout(0.5)(layers.Flatten()(y))))
    for seed, variable in enumerate(model.weights):
        variable.assign(floats(*variable.shape, low=0.1, high=0.6, seed=seed))
    return model


def test_keras_3_export(tmp_path, golden):
    small_cnn(keras).export(str(tmp_path), verbose=False)
    converted = check_saved_model(tmp_path, IMAGES)
    assert list(converted.result.signatures) == ["serving_default", "serve"]
    golden("models/keras_cnn", converted.text)


def test_keras_3_saved_without_export(tmp_path):
    tf.saved_model.save(small_cnn(keras), str(tmp_path))
    check_saved_model(tmp_path, [{"inputs": run["image"]} for run in IMAGES])


def test_keras_2_with_optimizer_state(tmp_path):
    model = small_cnn(tf_keras)
    model.compile("adam", "mse")
    model.optimizer.build(model.trainable_variables)
    model.save(str(tmp_path))
    assert check_saved_model(tmp_path, IMAGES).operators == {
        "CONV_2D": 1,
        "RESHAPE": 1,
        "FULLY_CONNECTED": 1,
        "SOFTMAX": 1,
    }


def test_the_example_reads_digits(golden):
    images = np.load(DIGITS.with_name("digits_samples.npz"))["image"]
    golden("models/digits", check_saved_model(DIGITS, [{"image": images}]).text)


@pytest.fixture(scope="module")
def two_signatures(tmp_path_factory):
    folder, module = tmp_path_factory.mktemp("module"), tf.Module()
    module.weights = tf.Variable(W)
    spec = lambda name: tf.TensorSpec([None, 200], name=name)
    wide = tf.function(lambda x10, x2: {f"y{k}": x2 @ module.weights + k * x10[:, :1] for k in (10, 2, 1)})
    plain = tf.function(lambda x: {"y": x @ module.weights})
    signatures = {
        "wide": wide.get_concrete_function(spec("x10"), spec("x2")),
        "plain": plain.get_concrete_function(spec("x")),
    }
    policy = tf.train.experimental.MaxShardSizePolicy(max_shard_size=1000)
    tf.saved_model.save(
        module, str(folder), signatures, tf.saved_model.SaveOptions(experimental_sharding_callback=policy)
    )
    assert len(list(folder.glob("variables/*.data-*"))) > 2
    return folder


def test_all_signatures_share_sliced_weights(two_signatures):
    check_saved_model(two_signatures, [{"x10": X, "x2": -X}], "wide")
    converted = check_saved_model(two_signatures, [{"x": X}], "plain")
    assert converted.result.size < 2 * W.nbytes
    assert [[each.name for each in side] for side in converted.result.signatures["wide"]] == [
        ["x2", "x10"],
        ["y1", "y2", "y10"],
    ]


def test_choosing_a_signature_its_order_and_shapes(two_signatures):
    result = convert(two_signatures, signatures="wide", inputs={"x10": [1, 200]}, outputs=["y10", "y1"]).result
    inputs, outputs = result.signatures["wide"]
    assert list(result.signatures) == ["wide"]
    assert [*map(str, inputs), *(y.name for y in outputs)] == ["x10 float32[1,200]", "x2 float32[?,200]", "y10", "y1"]


def test_a_misspelt_signature(two_signatures):
    with pytest.raises(toco_py.ConversionError, match=r"no signature 'plane'\. Did you mean 'plain'"):
        convert(two_signatures, signatures="plane")


@pytest.mark.parametrize("uses_resources", [False, True])
def test_tf1_saved_model_and_meta_graph_with_partitions(tmp_path, uses_resources):
    with tf.Graph().as_default() as graph, session(graph) as running:
        x = v1.placeholder(tf.float32, [None, 200], "x")
        settings = {"partitioner": v1.fixed_size_partitioner(3), "use_resource": uses_resources}
        y = tf.identity(x @ v1.get_variable("w", initializer=tf.constant(W), **settings), "y")
        v1.train.AdamOptimizer().minimize(tf.reduce_sum(y))
        running.run(v1.global_variables_initializer())
        v1.saved_model.simple_save(running, str(tmp_path / "served"), {"features": x}, {"scores": y})
        saver = v1.train.Saver()
        saver.save(running, str(tmp_path / "run" / "model"), global_step=7)
        saver.export_meta_graph(str(tmp_path / "run" / "model.meta"), as_text=True)
    check_saved_model(tmp_path / "served", [{"features": X}])
    for name in ("model-7.meta", "model-7", "model-7.index", "model-7.data-00000-of-00001", "model.meta"):
        contents = convert(tmp_path / "run" / name, outputs="y").contents
        assert_close(invoke(RUNTIMES["LiteRT plain"](contents), [X])[0], X @ W)


def test_every_way_to_name_a_saved_model_gives_the_same_bytes(tmp_path):
    folder = shutil.copytree(DIGITS, tmp_path / "mon modèle" / "1")
    paths = [f"{folder}/", folder / "saved_model.pb", folder.parent]
    assert {toco_py.convert(path).contents for path in paths} == {toco_py.convert(DIGITS).contents}


SHARD, INDEX = "variables.data-00000-of-00001", "variables.index"
LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\n"
DAMAGE = {
    "missing shard": (SHARD, None, r"00001 is missing; it holds variable '"),
    "short shard": (SHARD, lambda data: data[:100], r"00001 is damaged: it ends before variable '"),
    "flipped bits": (
        SHARD,
        lambda data: bytes(byte ^ 1 for byte in data),
        r"00001 is damaged: variable '.+' fails its checksum",
    ),
    "pointer for a shard": (SHARD, lambda data: LFS_POINTER, "00001 is a Git LFS pointer"),
    "missing index": (INDEX, None, r"variables\.index is missing"),
    "short index": (INDEX, lambda data: data[:-9], r"variables\.index is damaged"),
    "flipped index": (INDEX, lambda data: data[:30] + b"?" + data[31:], r"variables\.index is damaged"),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_checkpoint_is_refused_and_the_output_kept(damage, tmp_path):
    name, change, message = DAMAGE[damage]
    path = shutil.copytree(DIGITS, tmp_path / "model") / "variables" / name
    path.write_bytes(change(path.read_bytes())) if change else path.unlink()
    (tmp_path / "old.tflite").write_bytes(b"precious")
    with pytest.raises(toco_py.ConversionError, match=message):
        toco_py.convert(tmp_path / "model", tmp_path / "old.tflite")
    assert {each.name for each in tmp_path.iterdir()} == {"model", "old.tflite"}
    assert (tmp_path / "old.tflite").read_bytes() == b"precious"


def test_every_dtype_is_read_as_tensorflow_wrote_it(tmp_path):
    dtypes = ["float16", "float64", "int8", "uint8", "int64", "bool", "complex64"]
    values = {name: np.arange(6).reshape(3, 2).astype(name) for name in dtypes}
    values |= {
        "strings": np.array([b"", b"x" * 300, b"\xff"], object),
        "scalar": np.float32(2),
        "empty": np.zeros((0, 2)),
    }
    tf.raw_ops.SaveV2(
        prefix=str(tmp_path / "all"),
        tensor_names=list(values),
        shape_and_slices=[""] * len(values),
        tensors=list(values.values()),
    )
    reader = checkpoint.Checkpoint(tmp_path / "all")
    for name, value in values.items():
        assert_close(reader.read(name.encode()), value, 0, name)


def test_snappy_blocks():
    long_literal = bytes([60 << 2, 69]) + bytes(range(70))
    short_copy, overlapping_copy = bytes([1 | 1 << 2, 70]), bytes([2 | 5 << 2, 2, 0])
    packed = bytes([81]) + long_literal + short_copy + overlapping_copy
    assert checkpoint._snappy_decompressed(packed) == bytes([*range(70), 0, 1, 2, 3, 4, 3, 4, 3, 4, 3, 4])


def test_checkpoint_keys_that_are_not_strings(tmp_path):
    with tf.Graph().as_default() as graph:
        tf.add(v1.placeholder("float32", [3], "x"), tf.Variable(floats(3), name="w"), "y")
        with session(graph) as running:
            running.run(v1.global_variables_initializer())
            saver = v1.train.Saver()
            saver.save(running, str(tmp_path / "model"))
        meta = saver.export_meta_graph()
    (keys,) = [node for node in meta.graph_def.node if node.name == "save/RestoreV2/tensor_names"]
    keys.attr["value"].tensor.CopyFrom(tf.make_tensor_proto([7], tf.int8))
    (tmp_path / "model.meta").write_bytes(meta.SerializeToString())
    with pytest.raises(toco_py.ConversionError, match="neither restores nor initialises variable 'w'"):
        toco_py.convert(tmp_path / "model.meta", outputs=["y"])
