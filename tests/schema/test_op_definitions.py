import pytest
import tensorflow as tf
from tensorflow.python.framework import op_def_registry

from toco_py.schema.protos import op_definition


def test_each_public_op_has_the_arguments_that_tensorflow_gives_it():
    names = [name for name in dir(tf.raw_ops) if op_def_registry.get(name)]
    assert len(names) > 1000
    for name in names:
        ours, theirs = op_definition(name), op_def_registry.get(name)
        assert ours.name == name
        assert [each.name for each in ours.input_arg] == [each.name for each in theirs.input_arg]


@pytest.mark.parametrize("name", ["", "A", "Ad", "AddV", "AddV22", "add", "z" * 200, "Añadir"])
def test_a_name_near_an_op_has_no_definition(name):
    assert op_definition(name) is None
