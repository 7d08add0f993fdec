import pytest

from tests.support import ROOT
from toco_py.schema.generate import GENERATORS


@pytest.mark.parametrize("name", GENERATORS)
def test_generated_files_are_current(name):
    assert (ROOT / "schema" / name).read_bytes() == GENERATORS[name](), "run python -m toco_py.schema.generate"
