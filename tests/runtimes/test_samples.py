import numpy as np
import pytest

from toco_py import ConversionError
from toco_py.input_files import reads_files
from toco_py.model import Graph, Model, Signature, dims
from toco_py.runtimes.samples.reading import read_samples

X, IDS = np.arange(24, dtype=np.float32).reshape(6, 4), np.arange(12, dtype=np.int32).reshape(6, 2)


def model(batch=None, names=("x", "ids")):
    graph = Graph()
    for like in (X, IDS)[: len(names)]:
        graph.add_input(like.dtype, dims.declared_shape([batch, like.shape[1]]))
    return Model([Signature("main", graph, list(names), [])])


@reads_files
def assert_read(source, count, **settings):
    samples = [sample for _, sample in read_samples(source, model(**settings))]
    assert len(samples) == count
    for values, like in zip(zip(*samples, strict=True), (X, IDS), strict=False):
        np.testing.assert_array_equal(np.concatenate(values), like, strict=True)


def test_files_and_folders(tmp_path):
    np.savez_compressed(tmp_path / "all.npz", x=X.astype(np.float64), ids=IDS.astype(np.int64), labels=IDS)
    assert_read(tmp_path / "all.npz", 6)
    assert_read(str(tmp_path / "all.npz"), 3, batch=2)
    folder = tmp_path / "rows"
    folder.mkdir()
    for index, row in enumerate(X):
        np.save(folder / f"{5 * index}.npy", row)
    assert_read(folder, 6, names=["x"])


def test_iterables():
    assert_read(({"ids": ids, "x:0": x} for x, ids in zip(X, IDS, strict=True)), 6)
    assert_read(lambda: [[X[:4], IDS[:4]], ("main", {"x": X[4:], "ids": IDS[4:]})], 2)
    assert_read(X, 6, names=["x"], batch=1)
    assert_read([[row[None]] for row in X], 6, names=["x"])


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ([], "the calibration data is empty"),
        ({"x": X[:0], "ids": IDS[:0]}, "input 'x' of the calibration data is empty"),
        ([{"x": X}], "sample 0 has nothing for input 'ids'"),
        ([[X]], "sample 0 has 1 arrays"),
        ([[X, IDS], [X.T, IDS]], r"input 'x' of calibration sample 1 has shape \[4,6\], but the model takes \[\?,4\]"),
        ([[X.astype(np.uint8), IDS]], "input 'x' of calibration sample 0 is uint8, but the model takes float32"),
        ([[X, IDS + 0.5]], "input 'ids' .* is float64"),
        ([[X, IDS.astype(np.int64) << 40]], "does not fit int32"),
        ({"x": np.where(X == 9, np.nan, X), "ids": IDS}, "input 'x' .* NaN or infinite in its sample 2"),
        ({"x": X, "ids": IDS[:4]}, "has 4 samples where another has 6"),
        ([("mian", {"x": X})], "Did you mean 'main'"),
        ("missing.npz", "missing.npz does not exist"),
        (7, "must be a path"),
    ],
)
def test_bad_samples_are_refused_by_name(source, message):
    with pytest.raises(ConversionError, match=message):
        list(read_samples(source, model()))


@pytest.mark.parametrize("contents", [b"", b"PK\x03\x04 cut short", b"1,2,3,4"])
def test_damaged_files(tmp_path, contents):
    (tmp_path / "bad.npz").write_bytes(contents)
    with pytest.raises(ConversionError, match=r"bad\.npz is damaged"):
        assert_read(tmp_path, 0)
