import pytest

from toco_py import ConversionError
from toco_py.deploy.metadata.labels import Labels

PETS = ["cat", "Zwergspitz é", "7 day chick"]


def read(tmp_path, contents, count, name="labels.txt"):
    (tmp_path / name).write_bytes(contents if isinstance(contents, bytes) else contents.encode())
    return Labels(tmp_path / name).for_classes(count, "y")


@pytest.mark.parametrize(
    "form",
    [
        "{}\n{}\n{}",
        "\ufeff{}\r\n{}\r\n{}\r\n\r\n",
        "{}\r{}\r{}\r",
        "\n  {} \n\n{}\t\n\n{}\n \n",
        "0 {}\n1 {}\n2 {}\n",
        "\ufeff0 {}\r\n1 {}\r\n2 {}\r\n\r\n",
        "2:{2}\n0:{0}\n1:{1}",
        "0,{}\n1,{}\n2,{}",
        "1. {}\n2. {}\n3. {}",
    ],
)
@pytest.mark.parametrize("count", [3, None])
def test_files_as_people_save_them(tmp_path, form, count):
    assert read(tmp_path, form.format(*PETS), count) == PETS


@pytest.mark.parametrize(
    ("contents", "labels"),
    [
        ("0\n1\n2", ["0", "1", "2"]),
        ("0 0\n1 1\n2 2", ["0", "1", "2"]),
        ("1 star\n2 stars\n3 stars", ["1 star", "2 stars", "3 stars"]),
        ("0 mph\n30 mph\n50 mph", ["0 mph", "30 mph", "50 mph"]),
        ("0  person\n2  car", ["person", "???", "car"]),
        ("person\n\ncar", ["person", "???", "car"]),
        ("1: person\n2: car", ["???", "person", "car"]),
    ],
)
def test_the_number_of_classes_decides(tmp_path, contents, labels):
    assert read(tmp_path, contents, 3) == labels


@pytest.mark.parametrize(
    "contents", ['["a", "b"]', '{"1": "b", "0": "a"}', '{"b": 1, "a": 0}', '{"id2label": {"0": "a", "1": "b"}, "n": 5}']
)
def test_json(tmp_path, contents):
    assert read(tmp_path, contents, 2, "labels.json") == ["a", "b"]


@pytest.mark.parametrize(
    ("contents", "count", "message"),
    [
        (" \n", 2, "has no labels"),
        ("a\nb", 3, "has 2 labels, but output 'y' has 3 classes. If class 0 is the background"),
        ("name\na\nb", 2, "first line is a heading"),
        ("cat\ndog", 1, "A single score has one label"),
        ("1 euro\n2 euros", 2, "may or may not be part of the label"),
        ("item {\n id: 1\n}", None, "is a label map"),
        ("a\nb".encode("utf-16"), 2, "not UTF-8"),
        ("a\nb".encode("utf-16-le"), 2, "Save the labels as UTF-8"),
    ],
)
def test_refusals(tmp_path, contents, count, message):
    with pytest.raises(ConversionError, match=message):
        read(tmp_path, contents, count)
