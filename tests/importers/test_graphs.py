"""GraphDefs: their spellings, and choosing inputs and outputs."""

from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import toco_py
from tests.support import RUNTIMES, assert_close, check, convert, floats, invoke, v1

X, W = floats(2, 3), floats(3, 4)


def classifier():
    with tf.Graph().as_default() as graph:
        x = v1.placeholder(tf.float32, [None, 3], "x")
        is_training = v1.placeholder(tf.bool, [], "is_training")
        hidden = tf.nn.relu(x @ W, "hidden")
        tf.identity(tf.cond(is_training, lambda: tf.nn.dropout(hidden, 0.5), lambda: hidden * 2), "y")
    return graph


def run(converted, *inputs):
    return invoke(RUNTIMES["LiteRT with XNNPACK"](converted.contents), inputs)


def interface(converted):
    (signature,) = converted.result.signatures.values()
    return [list(map(str, side)) for side in signature]


def refused(model, **arguments):
    with pytest.raises(toco_py.ConversionError) as caught:
        convert(model, **arguments)
    assert len(str(caught.value).splitlines()) <= 6
    return str(caught.value)


def text_of(graph):
    return str(graph.as_graph_def())


SPELLINGS = {
    "model.pbtxt": lambda graph: text_of(graph).encode(),
    "text in.pb": lambda graph: text_of(graph).encode(),
    "MODÈLE.PB": lambda graph: graph.as_graph_def().SerializeToString(),
    "binary.pbtxt": lambda graph: graph.as_graph_def().SerializeToString(),
    "no_extension": lambda graph: graph.as_graph_def().SerializeToString(),
    "notepad.txt": lambda graph: text_of(graph).replace("\n", "\r\n").encode("utf-8-sig"),
    "commented.pbtxt": lambda graph: f"# made by hand\n\n{text_of(graph)}".encode(),
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_every_spelling_gives_the_same_bytes(name, tmp_path):
    graph = classifier()
    (tmp_path / name).write_bytes(SPELLINGS[name](graph))
    bind = {"is_training": "false"}
    assert toco_py.convert(tmp_path / name, bind=bind).contents == convert(graph, bind=bind).contents


@pytest.mark.parametrize("separator", ["\n", "\r\n", " "])
def test_large_weights_in_a_text_graph(separator, tmp_path):
    with tf.Graph().as_default() as graph:
        inner = tf.function(lambda x: x @ tf.constant(floats(40, 30, seed=1)))
        tf.identity(inner(v1.placeholder(tf.float32, [1, 50], "x") @ floats(50, 40)), "y")
    (tmp_path / "model.pbtxt").write_bytes((text_of(graph).replace("\n", separator) + "\n").encode())
    assert toco_py.convert(tmp_path / "model.pbtxt").contents == convert(graph).contents


def test_inputs_and_the_output_are_inferred(golden):
    converted = convert(classifier(), bind={"is_training": False})
    assert interface(converted) == [["x float32[?,3]"], ["y float32[?,4]"]]
    assert_close(run(converted, X)[0], np.maximum(X @ W, 0) * 2)
    golden("models/bound_classifier", converted.dumps["import"] + converted.text)


def test_several_candidates_are_listed():
    with tf.Graph().as_default() as graph:
        x = v1.placeholder(tf.float32, [3], "x")
        tf.sin(x, "sine"), tf.cos(x, "cosine")
    assert "The candidates are 'cosine', 'sine'" in refused(graph)


def test_a_cut_takes_its_shape_from_upstream():
    converted = convert(classifier(), inputs=["hidden:0"], outputs=["y:0"], bind={"is_training": "False"})
    assert interface(converted) == [["hidden float32[?,4]"], ["y float32[?,4]"]]


def test_what_is_not_needed_is_never_looked_at():
    graph_def = classifier().as_graph_def()
    graph_def.node.add(name="broken", op="NoSuchOp", input=["nowhere"])
    graph_def.node.add(name="huge", op="Const").attr["value"].tensor.tensor_content = b"odd"
    assert convert(graph_def, outputs="hidden").operators == {"FULLY_CONNECTED": 1}


def test_order_and_names_are_the_users():
    with tf.Graph().as_default() as graph:
        a, b = v1.placeholder(tf.float32, [2], "a"), v1.placeholder(tf.float32, [2], "b")
        tf.split(a - b, 2, name="halves"), tf.identity(a, "same")
    graph_def = graph.as_graph_def()
    graph_def.node[-1].name = "déjà vu"
    converted = convert(graph_def, inputs=["b", "a"], outputs=["halves:1", "déjà vu", "halves"])
    interpreter = RUNTIMES["LiteRT plain"](converted.contents)
    assert [each["name"] for each in interpreter.get_input_details()] == ["b", "a"]
    assert [each["name"] for each in interpreter.get_output_details()] == ["halves:1", "déjà vu", "halves"]
    assert [y.tolist() for y in invoke(interpreter, np.float32([[1, 2], [5, 9]]))] == [[7], [5, 9], [4]]


def test_a_default_is_taken_unless_it_is_an_input():
    with tf.Graph().as_default() as graph:
        tf.multiply(v1.placeholder(tf.float32, [2, 3], "x"), v1.placeholder_with_default(2.0, [], "gain"), "y")
    assert_close(run(convert(graph), X)[0], X * 2)
    assert_close(run(convert(graph, bind={"gain": "0.5"}), X)[0], X / 2)
    assert_close(run(convert(graph, inputs=["x", "gain"]), X, np.float32(3))[0], X * 3)


def test_function_libraries_are_inlined():
    @tf.function
    def inner(x):
        values, indices = tf.math.top_k(x, 2)
        return tf.cast(indices, tf.float32), values

    check(lambda x: tf.function(lambda y: inner(y)[0] - inner(-y)[1])(x), X)


@pytest.mark.parametrize(
    "dtype", ["float16", "float32", "float64", "int8", "uint8", "int16", "int32", "int64", "bool", "complex64"]
)
def test_constants_of_each_dtype_and_encoding(dtype):
    values = [np.arange(6).reshape(2, 3).astype(dtype), np.ones((), dtype), np.zeros((0, 2), dtype)]
    check(lambda x: [x, *map(tf.constant, values), tf.constant(values[1].item(), dtype, [2, 2])], X)


MISTAKES = {
    "misspelt output": ({"outputs": "hiden"}, "no output 'hiden'. Did you mean 'hidden'?"),
    "misspelt input": ({"inputs": ["x", "is_trainig"]}, "no input 'is_trainig'. Did you mean 'is_training'?"),
    "forgotten input": (
        {"inputs": "x"},
        "node 'is_training' (Placeholder): the outputs need it, but it is not an input",
    ),
    "no such output": ({"outputs": "hidden:1"}, "node 'hidden' has 1 outputs"),
    "contradicting shape": ({"shapes": {"x": [1, 5]}}, "'x' has shape [?,3] in the model, which [1,5] contradicts"),
    "shape that fits no weights": (
        {"inputs": {"matmul/b": [5, 4], "x": None}, "outputs": "hidden"},
        "node 'matmul' (MatMul): shapes [?,3] and [5,4] cannot be multiplied",
    ),
    "bad value": ({"bind": {"is_training": "maybe"}}, "'is_training' cannot be bound to 'maybe': it is bool[]"),
    "signature of a graph": ({"signatures": "serve"}, "has no signature 'serve'. Use outputs=NAME"),
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_mistakes_in_the_request(mistake):
    arguments, message = MISTAKES[mistake]
    assert message in refused(classifier(), **arguments)


def chain(*nodes):
    graph_def = v1.GraphDef()
    graph_def.node.add(name="x", op="Placeholder").attr["dtype"].type = tf.float32.as_datatype_enum
    for name, op, *inputs in nodes:
        graph_def.node.add(name=name, op=op, input=inputs)
    return graph_def


def test_a_cycle():
    assert "node 'y' depends on itself" in refused(chain(("a", "AddV2", "x", "y"), ("y", "Sin", "a")), outputs="y")


def test_a_dangling_input():
    assert "node 'y' reads 'gone', which is not in the graph" in refused(chain(("y", "AddV2", "x", "gone")))


def test_all_unsupported_ops_are_reported_together():
    message = refused(chain(("a", "Frobnicate", "x"), ("b", "Svd", "a"), ("c", "Svd", "b"), ("y", "Sin", "c")))
    assert "Frobnicate (node 'a', not a TensorFlow op), Svd (nodes 'b', 'c')" in message


def test_unsupported_ops_inside_functions_are_reported_too():
    with tf.Graph().as_default() as graph:
        x = tf.linalg.svd(v1.placeholder(tf.float32, [3, 3], "x"))[1]
        tf.identity(tf.function(lambda y: tf.linalg.eigvalsh(y))(x), "y")
    message = refused(graph, outputs="y")
    assert "Svd" in message
    assert "SelfAdjointEigV2" in message


def test_an_unfrozen_graph():
    with tf.Graph().as_default() as graph:
        tf.add(v1.placeholder(tf.float32, [3], "x"), v1.Variable(X[0], name="bias"), "y")
    assert "is not frozen: it has no value for variable 'bias'" in refused(graph, outputs="y")


NOT_MODELS = {
    b"": "is empty",
    b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n": "Git LFS pointer",
    b"\x80\x02\x8a\x0al": "PyTorch",
    b"PK\x03\x04archive/data.pkl": "a zip archive",
    b'node {\n  name: "x"\n  op "Const"\n}\n': "syntax error on line 3",
    b"\n\xff\x01short": "is damaged: it is cut short",
    b"model".ljust(257, b"\0") + b"ustar  \0": "tar archive",
    b"\x93NUMPY\x01\x00": "arrays without a graph",
    b'\x10\0\0\0\0\0\0\0{"weight":{}}': "arrays without a graph",
    b'{"format": "graph-model"}': "TensorFlow.js",
    b"<!DOCTYPE html>": "a web page",
    'node { name: "x" }'.encode("utf-16"): "save it as UTF-8",
    b'model_checkpoint_path: "model.ckpt-9"': "a list of checkpoints",
    b"hello, world": "is damaged",
}


@pytest.mark.parametrize("contents", NOT_MODELS)
def test_files_that_are_no_model(contents, tmp_path):
    path = tmp_path / "model.pb"
    path.write_bytes(contents)
    message = refused(path)
    assert str(path) in message
    assert NOT_MODELS[contents] in message


def test_a_missing_path():
    assert "does not exist" in refused(Path("nowhere/model.pb"))


@pytest.mark.parametrize("name_length", [ord(character) for character in '":<'])
@pytest.mark.parametrize("node_length", [ord(character) for character in "n_{"])
def test_a_binary_graph_whose_lengths_look_like_text(name_length, node_length, tmp_path):
    graph_def = chain(("y", "Sin", "x" * name_length))
    first = graph_def.node[0]
    first.name = "x" * name_length
    first.device = "d" * (node_length - first.ByteSize() - 2)
    (tmp_path / "model.pb").write_bytes(graph_def.SerializeToString())
    assert (tmp_path / "model.pb").read_bytes()[:4] == bytes([10, node_length, 10, name_length])
    assert convert(tmp_path / "model.pb").operators == {"SIN": 1}


def test_large_constants_that_start_alike_keep_their_own_values(tmp_path):
    """They are sought in the file by their first bytes."""
    matrices = [floats(700, 700, seed=seed) for seed in range(4)]
    for matrix in matrices[1:3]:
        matrix[0] = 0
    matrices[1][350] = 0
    with tf.Graph().as_default() as graph:
        x = v1.placeholder(tf.float32, [1, 700], "x")
        tf.concat([x @ matrix for matrix in matrices], 0, "y")
    (tmp_path / "model.pb").write_bytes(graph.as_graph_def().SerializeToString())
    (got,) = run(toco_py.convert(tmp_path / "model.pb"), floats(1, 700))
    assert_close(got, np.concatenate([floats(1, 700) @ matrix for matrix in matrices]))


@pytest.mark.parametrize("batch_dims", [2, -3])
def test_a_gather_with_more_batch_axes_than_it_has(batch_dims):
    with tf.Graph().as_default() as graph:
        tf.gather(tf.shape(v1.placeholder("float32", [None, 3], "x")), [0, 1], name="y")
    graph_def = graph.as_graph_def()
    graph_def.node[-1].attr["batch_dims"].i = batch_dims
    assert "batch axes do not fit" in refused(graph_def)


def test_crops_for_more_axes_than_the_block_has():
    with tf.Graph().as_default() as graph:
        tf.constant([[0, 0]] * 3, name="crops")
        tf.batch_to_space(v1.placeholder("float32", [4, 3, 3, 1], "x"), [2, 2], [[0, 0]] * 2, name="y")
    graph_def = graph.as_graph_def()
    graph_def.node[-1].input[2] = "crops"
    assert "need 4 paddings or crops, not 6" in refused(graph_def, outputs=["y"])
