"""Finding copied weights in their file."""

import numpy as np

from toco_py.importers.embedded import Locator
from toco_py.model.weights import map_file


def test_tensors_are_found_though_their_starts_also_occur_earlier(tmp_path):
    bias, zeros, embedding = bytes(256), bytes(8192), bytes(512) + np.random.default_rng(0).bytes(8192)
    contents = b"name".join([b"", bias, embedding, zeros])
    (tmp_path / "model").write_bytes(contents)
    locator = Locator(map_file(tmp_path / "model"))
    offsets = [locator.offset_of(raw) for raw in (bias, embedding, zeros)]
    assert offsets == [None, contents.index(embedding), contents.index(zeros)]
