"""`toco-py convert`, and the mistakes that any command must survive."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest

import toco_py
from tests.cli.support import dense_answer, dense_graph, freeze, in_new_process, run_file, toco_in_new_process
from tests.support import DIGITS, assert_close, floats, v1

needs_full_device = pytest.mark.skipif(not os.path.exists("/dev/full"), reason="no /dev/full")


@pytest.mark.parametrize("shape", ["3,64", "3x64", "[3, 64]", "(3, 64)", "3, 64"])
def test_every_spelling_of_a_shape(toco, shape):
    summary = toco.succeeds("convert", dense_graph(), "-o", "m.tflite", "--input", f"x={shape}", "--input", "scale=")
    assert "x float32[3,64], scale float32[]" in summary
    assert_close(run_file("m.tflite", floats(3, 64), np.float32(2))[0], dense_answer(floats(3, 64), 2))


@pytest.mark.parametrize("shape", ["[None, 64]", "?x64", "-1,64"])
def test_every_spelling_of_an_unknown_size(toco, shape):
    words = "--input", f"x={shape}", "--bind", "scale=2"
    assert "x float32[?,64]" in toco.succeeds("convert", dense_graph(), "-o", "m.tflite", *words)


def test_paths_and_names_with_spaces_and_accents(toco):
    shutil.copytree(DIGITS, "mod\u00e8le 1")
    assert "wrote r\u00e9sultat 1.TFLITE" in toco.succeeds("convert", "mod\u00e8le 1/", "-o", "r\u00e9sultat 1.TFLITE")
    assert Path("r\u00e9sultat 1.TFLITE").read_bytes() == toco_py.convert(DIGITS).contents


def test_a_saved_model_in_upper_case(toco):
    Path(shutil.copytree(DIGITS, "digits"), "saved_model.pb").rename("digits/SAVED_MODEL.PB")
    toco.succeeds("convert", "digits", "-o", "m.tflite")
    assert Path("m.tflite").read_bytes() == toco_py.convert(DIGITS).contents
    assert "is an input itself" in toco.refuses("convert", "digits", "-o", "digits/SAVED_MODEL.PB")


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["convert", "m.pb", "-o", "x", "--ouptut", "y"], "Did you mean '--output'?"),
        (["convert", "m.pb", "--output_file=x"], "Use -o."),
        (["convert", "m.pb", "-o", "x", "--target", "mikro"], "Did you mean 'micro'?"),
        (["convert", "m.pb"], "required: -o"),
        (["convert", "m.pb", "-o", "x", "--input", "x=1,two"], "'1,two' is not a shape"),
        (["convert", "m.pb", "-o", "x", "--bind", "scale"], "has no value"),
        (["convert", "m.pb", "-o", "x", "--output", "hiden"], "Did you mean 'hidden'?"),
        (["convert", "m.pb", "-o", "nowhere/m.tflite"], "the folder nowhere does not exist"),
        (["convert", "m.pb", "-o", "."], "is a folder"),
        (["convert", "m.pb", "-o", "new/"], "is a folder"),
        (["convert", "m.pb", "-o", "x", "--output", "y,hidden"], "each name on its own"),
        (["convert", "m.pb", "-o", "x", "--input", "x:1,64"], "like x=1,224,224,3"),
        (["convert", "m.pb", "-o", "x", "--input", "x=1,64", "--input", "x=2,64"], "'x' twice"),
        (["convert", "m.pb", "-o", "x", "--quantize", "INT8"], "Did you mean 'int8'?"),
        (["convert", "m.pb", "-o", "x", "--activation-limit", "120KB"], "not a number of bytes"),
        (["convert", "gs://bucket/model", "-o", "x"], "Download the model first"),
        (["convert", DIGITS / "fingerprint.pb", "-o", "x"], "Name its folder"),
        (["convert", "n.pb", "-o", "x"], "n.pb does not exist"),
        (["convret", "m.pb"], "Did you mean 'convert'?"),
        (["m.pb", "-o", "x"], "toco-py convert m.pb"),
        (["--verison"], "Did you mean '--version'?"),
        (["inspect", "m.pb", "--jsno"], "Did you mean '--json'?"),
    ],
)
def test_a_mistake_gets_its_cause_and_the_way_out(toco, words, expected):
    dense_graph()
    assert expected in toco.refuses(*words)


@pytest.mark.parametrize(
    ("model", "output"),
    [
        ("m.pb", "./m.pb"),
        ("m.pb", "link"),
        ("digits/variables/variables", "digits/variables/variables.index"),
        ("digits", "digits/saved_model.pb"),
        ("digits", "digits/variables/variables.index"),
        ("digits/saved_model.pb", "digits/variables/variables.data-00000-of-00001"),
    ],
)
def test_the_output_is_never_the_input(toco, model, output):
    Path("link").symlink_to(dense_graph())
    shutil.copytree(DIGITS, "digits")
    assert "is an input itself" in toco.refuses("convert", model, "-o", output)
    assert "is an input itself" in toco.refuses("inspect", model, "--html", output)
    assert "is an input itself" in toco.refuses(f"--saved_model_dir={model}", f"--output_file={output}")


def test_the_output_is_never_the_calibration_data(toco):
    np.save("samples.npy", floats(4, 8, 8, 1))
    flags = "--quantize", "int8", "--calibration", "samples.npy"
    assert "is an input itself" in toco.refuses("convert", DIGITS, "-o", "samples.npy", *flags)


def test_an_earlier_output_inside_the_model_folder_is_replaced(toco):
    shutil.copytree(DIGITS, "digits")
    for _ in range(2):
        toco.succeeds("convert", "digits", "-o", "digits/model.lite")


def test_many_unknown_ops_make_a_short_message(toco):
    def build():
        x = v1.placeholder("string", [2], "x")
        v1.strings.join([v1.strings.lower(x), v1.strings.upper(x), v1.strings.strip(x), v1.encode_base64(x)], name="y")

    assert "StringLower" in toco.refuses("convert", freeze("m.pb", build), "-o", "m.tflite")


def test_ctrl_c_leaves_the_old_file(toco, monkeypatch):
    def interrupted(model, file):
        file.write(b"half")
        raise KeyboardInterrupt

    monkeypatch.setattr("toco_py.conversion.write_model", interrupted)
    Path("m.tflite").write_bytes(b"old")
    status, _, message = toco("convert", DIGITS, "-o", "m.tflite")
    assert (status, message.count("\n")) == (130, 1)
    assert os.listdir() == ["m.tflite"]
    assert Path("m.tflite").read_bytes() == b"old"


def test_a_disk_that_fills_up_leaves_the_old_file(tmp_path):
    resource = pytest.importorskip("resource")
    output = tmp_path / "m.tflite"
    output.write_bytes(b"old")
    limit = lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))
    finished = toco_in_new_process("convert", DIGITS, "-o", output, preexec_fn=limit)
    assert finished.returncode == 1
    assert finished.stderr.count("\n") == 1 and "Free space" in finished.stderr
    assert list(tmp_path.iterdir()) == [output]
    assert output.read_bytes() == b"old"


@needs_full_device
def test_a_full_disk_behind_the_standard_output():
    with open("/dev/full", "w") as full:
        finished = toco_in_new_process("dump", DIGITS, stdout=full)
    assert finished.returncode == 1
    assert finished.stderr.count("\n") == 1 and "No space left" in finished.stderr


@needs_full_device
def test_a_model_in_a_pipe_is_not_mixed_with_the_summary():
    finished = toco_in_new_process("convert", DIGITS, "-o", "/dev/stdout", text=False)
    assert finished.stdout == toco_py.convert(DIGITS).contents


@pytest.mark.parametrize(
    "call",
    [
        "from toco_py.cli import main; main(['convert', sys.argv[1], '-o', sys.argv[2]])",
        "from toco_py.cli import main; main(['--saved_model_dir', sys.argv[1], '--output_file', sys.argv[2]])",
        "import toco_py; toco_py.TFLiteConverter.from_saved_model(sys.argv[1]).convert()",
    ],
)
def test_a_plain_conversion_imports_no_tools(tmp_path, call):
    finished = in_new_process(f"{call}; print(*sys.modules)", DIGITS, tmp_path / "m.tflite")
    assert finished.returncode == 0, finished.stderr
    heavy = ("tensorflow", "keras", "ai_edge_litert", "toco_py.deploy", "toco_py.importers.tensorflow.tracing")
    assert not [name for name in finished.stdout.split() if name.startswith(heavy)]


def test_help_lists_every_command(toco):
    assert all(name in toco.succeeds() for name in toco_py.cli.COMMANDS)
    for name in toco_py.cli.COMMANDS:
        assert toco.succeeds(name, "--help").startswith(f"usage: toco-py {name}")


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({"quantise": "int8"}, "Did you mean 'quantize'"),
        ({"signature": "serve"}, "Did you mean 'signatures'"),
        ({"shapes": {"image": "1,8,8,1"}}, "is not a shape"),
    ],
)
def test_python_mistakes_are_conversion_errors(arguments, expected):
    with pytest.raises(toco_py.ConversionError, match=expected):
        toco_py.convert(DIGITS, **arguments)


def test_paths_that_the_system_cannot_follow(toco):
    Path("loop").symlink_to("loop")
    Path("m.tflite").write_bytes(b"old")
    for output in ("loop", "loop/m.tflite", "m" * 300):
        assert "cannot write" in toco.refuses("convert", DIGITS, "-o", output)
        assert "cannot write" in toco.refuses("inspect", DIGITS, "--html", output)
        assert "cannot write" in toco.refuses(f"--saved_model_dir={DIGITS}", f"--output_file={output}")
    assert "cannot make the folder" in toco.refuses("convert", DIGITS, "-o", "m.tflite", "--dump-graphviz", "loop")
    assert "loop does not exist" in toco.refuses("convert", "loop", "-o", "m.tflite")
    assert "cannot read loop" in toco.refuses("export-c", "loop", "-o", "firmware")


@pytest.mark.parametrize("depth", [10, 40, 90, 150, 300, 5000])
@pytest.mark.parametrize(("opening", "levels"), [("unknown {", 1), ('func { name: "f" attr { key: "a" value {', 3)])
def test_a_deeply_nested_text_graph(toco, opening, levels, depth):
    Path("m.pbtxt").write_text(
        f"""node {{ name: "x" op: "Placeholder" attr {{ key: "dtype" value {{ type: DT_FLOAT }} }} }}
        node {{ name: "y" op: "If" input: "x" attr {{ key: "then_branch" value {{
        {opening * depth} {"}" * levels * depth} }} }} }}"""
    )
    message = toco.refuses("convert", "m.pbtxt", "-o", "m.tflite")
    assert depth < 5000 or "m.pbtxt is damaged: its messages are nested too deeply" in message
