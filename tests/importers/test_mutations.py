import pytest

from tests.mutations import READERS, try_mutant


@pytest.mark.parametrize("reader", READERS)
def test_a_mutant_converts_or_is_refused(reader, tmp_path):
    mutant = READERS[reader](tmp_path)
    assert {try_mutant(mutant, seed) for seed in range(400)} == {True, False}
