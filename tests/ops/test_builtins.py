"""What each class declares is true: its shape rule, its evaluator, and the dtypes and ranks of its kernel."""

import numpy as np
import pytest

from tests.ops.samples import builtins, evaluated, sample, single_operator
from tests.support import RUNTIMES, assert_close, invoke
from toco_py import ops
from toco_py.model import dims
from toco_py.schema.dtypes import BFLOAT16, FLOAT32, STRING, dtype_name


def assert_true_to_kernel(cls, dtype, rank):
    kind, operands = sample(cls, dtype, rank)
    op, fed, contents = single_operator(kind, operands)
    wanted = evaluated(op, operands)
    for name, load in RUNTIMES.items():
        label = f"{dtype_name(dtype)} at rank {rank} on {name}"
        for index, (got, declared) in enumerate(zip(invoke(load(contents), fed), op.outputs, strict=True)):
            if declared.known_shape is not None:
                dims.unify(declared.shape, np.shape(got))
            if wanted is not None:
                assert_close(got, wanted[index], label=label)


@pytest.mark.parametrize("cls", builtins(), ids=lambda cls: cls.__name__)
def test_kernel_agrees_for_each_declared_dtype_and_at_the_highest_rank(cls):
    """Handles, and dtypes that are only stored in files, cannot be fed."""
    dtypes = sorted((each for each in cls.dtypes if each.names is None or each == BFLOAT16), key=dtype_name)
    for dtype in dtypes:
        assert_true_to_kernel(cls, dtype, 1 if cls is ops.Gather and dtype == STRING else 3)
    assert_true_to_kernel(cls, FLOAT32 if FLOAT32 in dtypes else dtypes[0], min(cls.max_rank, 8))
