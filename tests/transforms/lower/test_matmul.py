import pytest
import tensorflow as tf

from tests.support import check, floats

SIZES = dict(zip("abcdefhij", (2, 3, 4, 5, 6, 1, 2, 3, 4), strict=True))
EQUATIONS = [
    "ab,bc->ac", "ab,bc->ca", "ba,cb->ac", "abc,cde->abde", "abcd,cde->abe", "aecd,abcd->acbe", "acbe,aecd->abcd",
    "ab,ab->", "ab,ab->a", "a,b->ab", "ab,b->a", "b,bc->c", "abc,abc->cab", "abc,de->ad", "abc->ca", "aa->a", "aa->",
    "aab,bc->ac", "afb,bc->afc", "abc,acd->abd", "ab,cd->acbd",
]  # fmt: skip


@pytest.mark.parametrize("equation", EQUATIONS)
@pytest.mark.parametrize("form", ["static", "dynamic", "weights"])
def test_einsum(equation, form):
    terms = equation.partition("->")[0].split(",")
    inputs = [floats(*(SIZES[label] for label in term), seed=seed) for seed, term in enumerate(terms)]
    constants = inputs[1:] if form == "weights" else []
    inputs = inputs[: len(inputs) - len(constants)]
    shapes = [[None] * x.ndim for x in inputs] if form == "dynamic" else None
    check(lambda *xs: tf.raw_ops.Einsum(inputs=[*xs, *constants], equation=equation), *inputs, shapes=shapes)


def test_einsum_broadcasts_its_ellipsis():
    check(lambda a, b: tf.einsum("...ij,...jk->...ik", a, b), floats(2, 1, 3, 4), floats(5, 4, 2))


@pytest.mark.parametrize("transpose_a", [False, True])
@pytest.mark.parametrize("transpose_b", [False, True])
def test_matmul_by_weights_is_one_dense_layer(transpose_a, transpose_b):
    converted = check(lambda x: tf.matmul(x, floats(4, 4), transpose_a, transpose_b), floats(4, 4, seed=1))
    assert converted.operators == {"FULLY_CONNECTED": 1, **({"TRANSPOSE": 1} if transpose_a else {})}


def test_batch_matmul_broadcasts():
    check(lambda a, b: tf.matmul(a, b, adjoint_b=True), floats(2, 1, 3, 4), floats(5, 2, 4))


def test_matmul_gives_an_input_of_unknown_rank_its_shape():
    converted = check(lambda x: tf.raw_ops.MatMul(a=x, b=floats(4, 2)), floats(3, 4), shapes=[None])
    assert converted.result.signatures["serving_default"].inputs[0].shape == (None, 4)
