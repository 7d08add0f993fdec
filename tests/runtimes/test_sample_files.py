"""Samples as people have them: images, sounds, tables and batches for training."""

import itertools
import struct
import sys
import wave

import numpy as np
import pytest
from PIL import Image

import toco_py
from toco_py import ConversionError, ops
from toco_py.model import Graph, Model, Signature, dims
from toco_py.runtimes.samples import limits
from toco_py.runtimes.samples.reading import SampleSet
from toco_py.runtimes.samples.scaling import Normalization

DIGITS = "examples/digits"
CENTRED, PER_CHANNEL = Normalization.of(127.5, 127.5), Normalization.of([10, 20, 30], [2, 4, 5])
ORANGE = (250, 120, 10)
ROWS = np.float32([[5.1, -3.5, 1400], [4.9, 3, 0.25]])


def model(*shape, dtype=np.float32):
    graph = Graph()
    graph.add_input(np.dtype(dtype), dims.declared_shape(shape))
    return Model([Signature("main", graph, ["x"], [])])


def read(source, *shape, scaling=None, dtype=np.float32):
    return np.stack([x for _, (x,) in SampleSet(source, scaling).read(model(*shape, dtype=dtype))])


def test_images_nested_by_class(tmp_path):
    for name, mode, size in [("a/2.png", "RGBA", (9, 5)), ("a/10.PNG", "P", (3, 3)), ("b/x/1.jpg", "RGB", (40, 30))]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", size, ORANGE).convert(mode, palette=Image.Palette.ADAPTIVE).save(tmp_path / name, quality=99)
    for name in ("a/._2.png", "a/Thumbs.db", "labels.csv"):
        (tmp_path / name).write_text("no image")
    expected = np.broadcast_to([120, 25, -4], (3, 1, 6, 8, 3))
    np.testing.assert_allclose(read(tmp_path, None, 6, 8, 3, scaling=PER_CHANNEL), expected, atol=0.5)
    np.testing.assert_allclose(read(tmp_path, 1, 3, 6, 8, scaling=PER_CHANNEL), np.moveaxis(expected, -1, 2), atol=0.5)
    np.testing.assert_allclose(read(tmp_path, 2, 6, 8, 1, dtype=np.uint8), np.full((2, 2, 6, 8, 1), 146), atol=1)
    assert read(tmp_path, None, 6, 6, scaling=CENTRED).shape == (3, 1, 6, 6)


def test_turned_and_deep_images(tmp_path):
    turn = Image.Exif()
    turn[0x0112] = 6
    Image.fromarray(np.uint8([[0, 255]])).save(tmp_path / "turned.png", exif=turn)
    Image.fromarray(np.uint16([[0x1000], [0xFF00]])).save(tmp_path / "deep.png")
    assert read(tmp_path, 1, 2, 1, 1, dtype=np.uint8).reshape(2, 2).tolist() == [[16, 255], [0, 255]]


def test_many_samples_are_thinned_evenly(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MOST_SAMPLES", 3)
    for value in range(12):
        Image.new("L", (1, 1), value).save(tmp_path / f"{value}.png")
    assert read(tmp_path, 1, 1, 1, 1, dtype=np.uint8).ravel().tolist() == [0, 4, 8]
    rows = table(tmp_path, "\n".join(f"{value},0.5" for value in range(13)))
    assert read(rows, 1, 2, 2)[:, 0, :, 0].tolist() == [[0, 1], [4, 5], [8, 9]]


def test_edits_to_a_mapped_array_survive_reading(tmp_path):
    np.save(tmp_path / "x.npy", np.zeros((3, 2), np.float32))
    edited = np.load(tmp_path / "x.npy", mmap_mode="c")
    edited += 1
    assert read(edited, 1, 2).all() and edited.all()


def test_a_stream_is_thinned_in_runs(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MOST_SAMPLES", 6)
    monkeypatch.setattr("toco_py.runtimes.samples.tables._STREAM_RUN", 3)
    streaming = model(1, 1)
    (graph,) = streaming.graphs
    graph.add_operator(ops.AssignVariable(), [graph.add(ops.VarHandle(shared_name="state")), *graph.inputs], "write")
    samples = SampleSet(table(tmp_path, "\n".join(f"{value}.5" for value in range(20)))).read(streaming)
    assert [int(x.item()) for _, (x,) in samples] == [0, 1, 2, 10, 11, 12]


def test_images_that_cannot_be_used(tmp_path, monkeypatch):
    (tmp_path / "a.jpg").write_text("<html>")
    for shape, scaling, message in [
        ((1, 8, 8, 3), None, "do not say how the model wants its pixels scaled"),
        ((1, 8, 8, 3), CENTRED, r"a\.jpg is damaged"),
        ((1, 64), CENTRED, r"is an image, but the model takes \[1,64\]"),
    ]:
        with pytest.raises(ConversionError, match=message):
            read(tmp_path, *shape, scaling=scaling)
    monkeypatch.setitem(sys.modules, "PIL", None)
    with pytest.raises(ConversionError, match="pip install pillow"):
        read(tmp_path, 1, 8, 8, 3, scaling=CENTRED)


def test_arrays_of_pixels_are_scaled_once():
    pixels = np.random.default_rng(0).integers(0, 256, (3, 4, 4, 3), np.uint8)
    for given in (pixels, np.float32(pixels), pixels / 127.5 - 1, np.moveaxis(pixels, -1, 1)):
        np.testing.assert_allclose(read(given, 1, 4, 4, 3, scaling=CENTRED)[:, 0], pixels / 127.5 - 1, atol=1e-6)
    for given, scaling, message in [
        (pixels, None, "For pixels, add --mean"),
        (pixels / 255, Normalization.of(0, 1), "scale pixels to between 0 and 255"),
        (pixels - 128.0, CENTRED, "scale pixels to between -1 and 1"),
        ([pixels / 255, np.float32(pixels)], CENTRED, "earlier samples look scaled"),
    ]:
        with pytest.raises(ConversionError, match=message):
            read(given, 1, 4, 4, 3, scaling=scaling)


def test_features_are_scaled_unless_they_already_are():
    scaling = Normalization.of(ROWS.mean(0), ROWS.std(0))
    scaled = read(ROWS, None, 3, scaling=scaling)[:, 0]
    np.testing.assert_allclose(scaled, [[1, -1, 1], [-1, 1, -1]], atol=1e-5)
    with pytest.raises(ConversionError, match="looks scaled already"):
        read(scaled, None, 3, scaling=scaling)


def write_sound(path, frames, width=2, rate=16000):
    """`frames` are [time, channel], from -1 to 1."""
    whole = np.int64(np.array(frames) * 2.0 ** (8 * width - 1)) + 128 * (width == 1)
    with wave.open(str(path), "wb") as file:
        file.setparams((whole.shape[1], width, rate, 0, "NONE", ""))
        file.writeframes(whole.astype("<i4")[..., None].view(np.uint8)[..., :width].tobytes())


@pytest.mark.parametrize("width", [1, 2, 3, 4])
def test_sounds(tmp_path, width):
    write_sound(tmp_path / "1.wav", np.arange(-4, 5)[:, None] / 8, width)
    write_sound(tmp_path / "2.wav", [[0.5, 0.25]], width)
    expected = np.array([[-4, -3, -2, -1], [0, 1, 2, 3], [3, 0, 0, 0]]) / 8
    for shape in [(4,), (4, 1), (None, 4), (1, 4, 1), (1, 1, 4)]:
        np.testing.assert_array_equal(read(tmp_path, *shape).reshape(3, 4), expected)
    np.testing.assert_array_equal(read(tmp_path, 1, 4, dtype=np.int16)[:, 0], expected * 32768)
    np.testing.assert_array_equal(read(tmp_path, 1, 4, scaling=Normalization.of(0, 1))[:, 0], expected * 32768)


@pytest.mark.parametrize("is_extensible", [False, True])
def test_sounds_of_floats(tmp_path, is_extensible):
    layout = struct.pack("<HHIIHH", 0xFFFE if is_extensible else 3, 1, 8000, 32000, 4, 32)
    if is_extensible:
        layout += struct.pack("<HHIH14x", 22, 32, 4, 3)
    chunks = {b"fmt ": layout, b"fact": bytes(4), b"data": np.float32([0.1, -0.7, 1]).tobytes()}
    body = b"WAVE" + b"".join(name + struct.pack("<I", len(data)) + data for name, data in chunks.items())
    (tmp_path / "a.wav").write_bytes(b"RIFF" + struct.pack("<I", len(body)) + body)
    np.testing.assert_array_equal(read(tmp_path, 1, 3).ravel(), np.float32([0.1, -0.7, 1]))


def test_sounds_that_cannot_be_used(tmp_path):
    write_sound(tmp_path / "1.wav", [[0.5]])
    with pytest.raises(ConversionError, match="Compute its features"):
        read(tmp_path, 1, 49, 10, 1)
    write_sound(tmp_path / "2.wav", [[0.5]], rate=44100)
    with pytest.raises(ConversionError, match=r"2\.wav is at 44100 Hz"):
        read(tmp_path, 1, 8)
    (tmp_path / "2.wav").write_text("RIFF")
    with pytest.raises(ConversionError, match=r"2\.wav is damaged"):
        read(tmp_path, 1, 8)


def table(tmp_path, text):
    (tmp_path / "t.csv").write_bytes(text.encode())
    return tmp_path / "t.csv"


@pytest.mark.parametrize(
    "text",
    [
        "5.1,-3.5,1400\n4.9,3,.25",
        "\ufeffa,b,c\r\n5.1, -3.5, 1.4e3\r\n\r\n4.9, 3, 0.25\r\n,,\r\n",
        "Flowers 2024\n\na;b;c\n5,1;-3,5;1400\n4,9;3;0,25\n",
        '"a b"\t"c, d"\te\n"5.1"\t-3.5\t1400\n4.9\t3\t0.25',
        "# a b c\n5.1  -3.5  1400\n4.9  3  0.25\n",
        ",0,1,2\n0,5.1,-3.5,1400\n1,4.9,3,0.25\n",
        "0,1,2\n5.1,-3.5,1400\n4.9,3,0.25\n",
        "a,b,c,Label\n5.1,-3.5,1400,0\n4.9,3,0.25,1\n",
        "Flowers,,,\na,b,c,label\ncm,cm,g,\n5.1,\N{MINUS SIGN}3.5,1400,0\n4.9,3,0.25,1\n",
        "5.1,-3.5,1400,setosa\n4.9,3,0.25,virginica\n",
    ],
)
def test_tables(tmp_path, text):
    np.testing.assert_array_equal(read(table(tmp_path, text), None, 3)[:, 0], ROWS)


def test_tables_for_other_inputs(tmp_path):
    path = table(tmp_path, "x,y\n1,2\n3,4\n5,6\n7,8\n9,0")
    assert read(path, None, 2, 2).tolist() == [[[[1, 2], [3, 4]]], [[[5, 6], [7, 8]]]]
    assert read(path, None, 1, dtype=np.int32).ravel().tolist() == [1, 3, 5, 7, 9]
    graph = Graph()
    graph.add_input(np.dtype(np.int64), (1,)), graph.add_input(np.dtype(np.float32), (1, 1))
    _, first = next(SampleSet(path).read(Model([Signature("main", graph, ["y", "x"], [])])))
    assert [each.tolist() for each in first] == [[2], [[1.0]]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,b,c\n", "has no rows"),
        ("1,2,3,0\n4,5,6,1", "has 4 columns of values"),
        ("a,b,c\n1,2,3\n4,,6", "line 3 .* has '' under 'b'"),
        ("1,2,3\n4,N/A,6", "line 2 .* has 'N/A' under 'column 2'"),
        ("1,2,3\n#DIV/0!,5,6", "line 2 .* has '#DIV/0!'"),
        ("1,2,3\n4,5", "line 2 .* has 2 cells"),
        ("1;2;1,400\n4;5;6", "has '1,400'"),
    ],
)
def test_tables_that_cannot_be_used(tmp_path, text, message):
    with pytest.raises(ConversionError, match=message):
        read(table(tmp_path, text), None, 3)


GREY, ANSWERS = np.arange(24, dtype=np.float32).reshape(4, 2, 3), np.arange(4)


@pytest.mark.parametrize(
    "source",
    [
        GREY,
        list(GREY),
        {"anything": GREY},
        {"x_train": GREY, "y_train": ANSWERS},
        (GREY, ANSWERS),
        [(GREY[:2], ANSWERS[:2]), (GREY[2:], ANSWERS[2:], None)],
        [[GREY, ANSWERS]],
        [({"x": GREY}, ANSWERS)],
        [(GREY, GREY)],
    ],
)
def test_arrays_and_batches_without_their_channel(source):
    np.testing.assert_array_equal(read(source, None, 2, 3, 1).reshape(GREY.shape), GREY)


def test_endless_iterables_are_stopped():
    taking = model(None, 3)
    assert len(list(SampleSet(itertools.cycle(ROWS)).read(taking))) == limits.MOST_SAMPLES
    assert "stopped after 2,000" in taking.notes[0]

    class StartingOver:
        def __len__(self):
            return 2

        def __iter__(self):
            return itertools.cycle(ROWS)

    assert len(read(StartingOver(), None, 3)) == 2


@pytest.mark.parametrize("error", [OSError("no camera"), FileNotFoundError(2, "gone", "a.jpg"), KeyError("x")])
def test_a_generators_own_error_reaches_its_author(request, error):
    def samples():
        yield np.zeros((1, 8, 8, 1), np.float32)
        raise error

    with pytest.raises(type(error)) as caught:
        toco_py.convert(request.config.rootpath / DIGITS, quantize="int8", calibration=samples)
    assert caught.value is error and caught.traceback[-1].name == "samples"
