import random

from hypothesis import assume, given, settings
from hypothesis import strategies as st

from tests.random_graphs import check_random_graph


# Seeds, not `st.randoms()`: hypothesis mixes in numbers from whichever modules are loaded, so runs would differ.
@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(st.sampled_from(range(1000)))
def test_random_graphs_agree_with_tensorflow(seed):
    assume(check_random_graph(random.Random(seed)))
