"""A conversion shares its process with a program, and may be stopped at any time."""

import gc
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

import toco_py
from tests.cli.support import in_new_process, toco_in_new_process
from tests.support import DIGITS, ROOT
from toco_py.process import import_quickly, process_wide, without_cycle_collection
from toco_py.silence import without_native_logs

SAMPLES = ROOT / "examples" / "digits_samples.npz"
needs_linux = pytest.mark.skipif(not hasattr(os, "O_TMPFILE"), reason="uses Linux's signals and files")


def test_conversions_in_threads_agree_and_leave_the_process_as_it_was():
    code = """
import gc, os, numpy, toco_py
from concurrent.futures import ThreadPoolExecutor
from threadpoolctl import threadpool_info
pools = threadpool_info()
sys.setswitchinterval(1e-4)
samples = numpy.load(sys.argv[2])["image"][:8]
def convert(number):
    return toco_py.convert(sys.argv[1], quantize="int8", calibration=samples, verify=True).contents
with ThreadPoolExecutor(4) as pool:
    files = set(pool.map(convert, range(8)))
assert files == {convert(0)} and gc.isenabled() and threadpool_info() == pools
os.write(2, b"still heard")
"""
    finished = in_new_process(code, DIGITS, SAMPLES, hidden=["tensorflow"])
    assert finished.returncode == 0 and finished.stderr.endswith("still heard"), finished.stderr


def test_what_other_threads_write_is_not_silenced(capfd):
    with ThreadPoolExecutor(1) as pool:
        pool.submit(threading.get_ident).result()
        with without_native_logs():
            pool.submit(os.write, 2, b"a server's log").result()
    assert capfd.readouterr().err == "a server's log"


def overlapping(setting):
    """Enters twice, and leaves in the same order, as two threads may. Yields after each leaving."""
    blocks = [setting(), setting()]
    for block in blocks:
        block.__enter__()
    for block in blocks:
        yield block.__exit__(None, None, None)


def test_a_shared_setting_lasts_until_the_last_holder_leaves():
    applied = []

    @process_wide
    @contextmanager
    def setting():
        applied.append(True)
        yield
        applied.pop()

    assert [len(applied) for _ in overlapping(setting)] == [1, 0]


def test_overlapping_conversions_do_not_keep_the_collector_off():
    assert [gc.isenabled() for _ in overlapping(without_cycle_collection)] == [True, True]


@pytest.mark.parametrize("start", ["sys.stdout = sys.stderr = None", "sys.stderr.close(); os.close(1); os.close(2)"])
def test_a_program_without_standard_streams(start, tmp_path):
    code = f"""
import os, threading, toco_py
threading.Thread(target=threading.Event().wait, daemon=True).start()  # so that XNNPACK's log is written
{start}
toco_py.convert(sys.argv[1], sys.argv[2], verify=True)
"""
    assert in_new_process(code, DIGITS, tmp_path / "m.tflite", hidden=["tensorflow"]).returncode == 0
    assert (tmp_path / "m.tflite").read_bytes() == toco_py.convert(DIGITS).contents


@needs_linux
def test_commands_with_a_closed_stream(tmp_path):
    def run(closed, *words):
        finished = toco_in_new_process(*words, hidden=["tensorflow"], preexec_fn=lambda: os.close(closed))
        return finished.returncode, finished.stdout + finished.stderr

    output = tmp_path / "m.tflite"
    assert run(1, "convert", DIGITS, "-o", output) == (0, "")
    assert output.read_bytes() == toco_py.convert(DIGITS).contents
    status, text = run(1, "dump", output)
    assert (status, text.count("\n")) == (1, 1) and "standard output is closed" in text
    status, text = run(2, "verify", DIGITS, output)
    assert status == 0 and text.endswith("PASS\n")
    assert run(2, "dump", tmp_path / "missing") == (1, "")


SIGNALLED = """
import os, signal, tempfile, toco_py.conversion, toco_py.cli
def write_model(model, file):
    with tempfile.TemporaryDirectory(dir="."):
        os.kill(os.getpid(), signal.{name})
        return file.write(b"new")
toco_py.conversion.write_model = write_model
"""


@needs_linux
@pytest.mark.parametrize("name", ["SIGTERM", "SIGHUP"])
def test_a_command_that_is_stopped_leaves_no_file(name, tmp_path):
    number = getattr(signal, name)
    (tmp_path / "m.tflite").write_bytes(b"old")
    code = SIGNALLED.format(name=name) + "del os.O_TMPFILE; sys.exit(toco_py.cli.main())"
    words = "convert", DIGITS, "-o", "m.tflite"
    finished = in_new_process(code, *words, cwd=tmp_path, preexec_fn=lambda: signal.signal(number, signal.SIG_DFL))
    assert (finished.returncode, finished.stderr.count("\n")) == (128 + number, 1)
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {"m.tflite": b"old"}
    in_new_process(code, *words, cwd=tmp_path, preexec_fn=lambda: signal.signal(number, signal.SIG_IGN))
    assert (tmp_path / "m.tflite").read_bytes() == b"new"


@needs_linux
def test_a_program_that_is_killed_leaves_no_file(tmp_path):
    code = """
import os, signal, toco_py.conversion
toco_py.conversion.write_model = lambda model, file: os.kill(os.getpid(), signal.SIGTERM)
toco_py.convert(sys.argv[1], "m.tflite")
"""
    assert in_new_process(code, DIGITS, cwd=tmp_path).returncode == -signal.SIGTERM
    assert not list(tmp_path.iterdir())


def test_importing_leaves_frozen_what_the_program_has_frozen():
    gc.freeze()
    try:
        import_quickly("json")
        assert gc.get_freeze_count()
        assert gc.isenabled()
    finally:
        gc.unfreeze()
