from hypothesis import HealthCheck, assume, given, settings
from hypothesis import strategies as st

from tests.random_graphs import check_random_graph


@settings(max_examples=200, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck))
@given(st.randoms(use_true_random=False))
def test_random_graphs_agree_with_tensorflow(rng):
    assume(check_random_graph(rng))
