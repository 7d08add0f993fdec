import itertools

from toco_py.model import dims
from toco_py.transforms.compose.pools import pads_like_same


def test_an_open_length_is_padded_like_same_only_if_every_length_is():
    answers = set()
    for size, stride, before, after in itertools.product(range(1, 8), range(1, 6), range(5), range(5)):
        for_all = all(pads_like_same(length, size, stride, before, after) for length in range(size, 40))
        assert pads_like_same(dims.unknown_size(), size, stride, before, after) == for_all
        answers.add(for_all)
    assert answers == {True, False}


def test_a_huge_stride_is_not_walked_through():
    assert pads_like_same(dims.unknown_size(), 1, 2**62, 0, 0)
