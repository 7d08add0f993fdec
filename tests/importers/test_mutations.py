import pytest

from tests.mutations import READERS, try_mutant


@pytest.mark.parametrize("reader", READERS)
def test_a_mutant_converts_or_is_refused(reader, tmp_path):
    mutant = READERS[reader](tmp_path)
    if reader == "stablehlo":  # each mutant starts a process
        assert False in [try_mutant(mutant, seed) for seed in range(3)]
    else:
        count = 60 if reader in ("keras", "archive", "metadata") else 400
        assert {try_mutant(mutant, seed) for seed in range(count)} == {True, False}
