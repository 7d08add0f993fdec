import sys

import pytest

from tests.support import ROOT
from toco_py.schema.generate import GENERATORS


@pytest.mark.parametrize("name", GENERATORS)
def test_generated_files_are_current(name):
    if name == "flex_ops.json" and sys.platform != "linux":
        pytest.skip("it comes from TensorFlow's library for Linux")
    assert (ROOT / "schema" / name).read_bytes() == GENERATORS[name](), "run python -m toco_py.schema.generate"
