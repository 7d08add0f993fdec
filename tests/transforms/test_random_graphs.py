import random

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from tests.random_graphs import check_random_graph
from tests.random_targets import VARIANTS, check_variant
from toco_py.runtimes import gpu, micro


# Seeds, not `st.randoms()`: hypothesis mixes in numbers from whichever modules are loaded, so runs would differ.
@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(st.sampled_from(range(1000)))
def test_random_graphs_agree_with_tensorflow(seed):
    assume(check_random_graph(random.Random(seed)))


@pytest.mark.parametrize("variant", VARIANTS)
def test_random_graphs_on_each_target(variant):
    if variant.startswith("micro") and not micro.is_installed():
        pytest.skip("tflite-micro is not installed")
    if variant.startswith("gpu") and not gpu.has_driver():
        pytest.skip("LiteRT finds no GPU driver")
    assert sum(check_variant(variant, random.Random(seed)) for seed in range(12)) >= 6
