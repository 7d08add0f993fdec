"""The XLA ops that older versions of jax2tf wrote. TensorFlow's compiler gives the answers."""

import numpy as np
import tensorflow as tf
from tensorflow.compiler.tf2xla.ops import gen_xla_ops
from tensorflow.compiler.tf2xla.python import xla
from tensorflow.compiler.xla import xla_data_pb2 as numbers

from tests.support import floats
from tests.transforms.lower.cases import case, differential, i32

EDITED = ("XlaCallModule",)  # in stablehlo/
X, IMAGE, ROWS = floats(3, 4), floats(2, 5, 6, 4), i32([2], [9], [0])
DOT = numbers.DotDimensionNumbers(
    lhs_contracting_dimensions=[3], rhs_contracting_dimensions=[3], lhs_batch_dimensions=[1], rhs_batch_dimensions=[1]
)
CONV = numbers.ConvolutionDimensionNumbers(
    input_feature_dimension=3, input_spatial_dimensions=[1, 2], output_feature_dimension=1,
    output_spatial_dimensions=[2, 3], kernel_spatial_dimensions=[0, 1], kernel_input_feature_dimension=2,
    kernel_output_feature_dimension=3,
)  # fmt: skip
GATHER = numbers.GatherDimensionNumbers(
    offset_dims=[1], collapsed_slice_dims=[0], start_index_map=[0], index_vector_dim=1
)
SCATTER = numbers.ScatterDimensionNumbers(
    update_window_dims=[1], inserted_window_dims=[0], scatter_dims_to_operand_dims=[0], index_vector_dim=1
)


def body(function):
    return tf.function(function, autograph=False).get_concrete_function(*[tf.TensorSpec([])] * 2)


def layers(x):
    window = floats(3, 2, 2, 6), [2, 1], [[1, 1], [0, 2]], [1, 1], [1, 2], CONV, 2
    return [
        [xla.dot_general(x, x, DOT, use_v2=is_new) for is_new in (False, True)],
        [xla.conv(x, *window, use_v2=is_new) for is_new in (False, True)],
        xla.einsum(x, x, "abcd,abed->ace"),
        xla.reduce_window(
            x, -np.inf, body(tf.maximum), [1, 2, 2, 1], [1, 2, 2, 1], padding=[[0, 0], [0, 1], [1, 0], [0, 0]]
        ),
    ]


def arrays(x, rows):
    add = body(tf.add)
    return [
        xla.gather(x, rows, GATHER, [1, 3]),
        xla.scatter(x, rows, x, add, SCATTER),
        xla.pad(x, 2.0, [1, -1], [0, 2], [1, 0]),
        xla.dynamic_slice(x, rows[1:, 0], [2, 2]),
        xla.dynamic_update_slice(x, x[:1, :2], rows[:2, 0]),
        xla.reduce(x, 0.0, [1], add),
        xla.variadic_reduce([x], [0.0], [0], add),
        gen_xla_ops.xla_variadic_reduce([x], [0.0], [0, 1], add),
        xla.variadic_sort([x], 1, body(lambda a, b: a > b), True),
        xla.optimization_barrier(x, rows),
    ]


def compiled(function):
    return tf.function(function, jit_compile=True, autograph=False)


CASES = [case("layers", compiled(layers), IMAGE, static=True), case("arrays", compiled(arrays), X, ROWS, static=True)]

test_agrees_with_tensorflow = differential(CASES)
