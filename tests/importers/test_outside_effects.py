"""An op that acts outside the model is kept as Flex or refused. Only logging and checks are dropped."""

import pytest
import tensorflow as tf

import toco_py
from tests.support import convert, floats, refusal

raw = tf.raw_ops
WRITERS = {
    "Save": lambda path, x: raw.Save(filename=path, tensor_names=["w"], data=[x]),
    "SaveV2": lambda path, x: raw.SaveV2(prefix=path, tensor_names=["w"], shape_and_slices=[""], tensors=[x]),
    "WriteFile": lambda path, x: raw.WriteFile(filename=path, contents="done"),
}


def saved(folder, effect):
    module = tf.Module()
    module.weights = tf.Variable([1.0, 2.0])

    @tf.function(input_signature=[tf.TensorSpec([], tf.string)])
    def save(path):
        effect(path, module.weights.read_value())
        return {"path": path}

    infer = tf.function(lambda x: {"y": x * module.weights}, input_signature=[tf.TensorSpec([2])])
    tf.saved_model.save(module, str(folder), {"save": save, "infer": infer})
    return folder


@pytest.mark.parametrize("op", WRITERS)
@pytest.mark.parametrize("is_in_a_branch", [False, True])
def test_a_signature_that_writes_a_file(op, is_in_a_branch, tmp_path):
    def in_a_branch(path, x):
        tf.cond(path == "", lambda: 0, lambda: (WRITERS[op](path, x), 1)[1])

    folder = saved(tmp_path, in_a_branch if is_in_a_branch else WRITERS[op])
    with pytest.raises(toco_py.ConversionError, match=rf"\({op}\): it acts outside.*`signatures`.*flex_ops=True"):
        convert(folder)
    assert convert(folder, flex_ops=True).result.custom_operators == [f"Flex{op}"]
    assert convert(folder, signatures="infer").operators == {"MUL": 1, "RESHAPE": 1}


def test_a_control_edge_to_python_code():
    def calls_python(x):
        with tf.control_dependencies([tf.numpy_function(lambda x: x, [x], tf.float32)]):
            return x + 1

    assert "(PyFunc): it acts outside" in refusal(calls_python, floats(2))


def test_logging_and_checks_go(tmp_path):
    folder = saved(tmp_path, lambda path, x: (tf.print(x), tf.debugging.assert_positive(x)))
    assert not convert(folder, flex_ops=True).result.custom_operators
