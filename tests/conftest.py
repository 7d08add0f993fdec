import io
import os
from pathlib import Path

import pytest

from tests import native
from toco_py.exporters import tflite
from toco_py.schema import litert

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ["TF_ENABLE_ONEDNN_OPTS"] = "0"  # some CPUs turn these kernels on, and they take other shapes
os.environ.setdefault("PYTHONWARNINGS", "ignore::FutureWarning")  # LiteRT warns of older Pythons on stderr

GOLDEN = Path(__file__).with_name("golden")
# These convert .tflite files that the verifier rejects already.
DAMAGING_TESTS = (
    "test_a_mutant_converts_or_is_refused[metadata]",
    "test_a_mutant_converts_or_is_refused[tflite]",
    "test_damaged_files_convert_or_are_refused",
)


def pytest_addoption(parser):
    parser.addoption("--update-golden", action="store_true", help="rewrite the files in tests/golden")


@pytest.fixture
def golden(request):
    """Compares a text with the file tests/golden/<name>.txt."""

    def compare(name, text):
        path = GOLDEN / f"{name}.txt"
        if request.config.getoption("--update-golden"):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
        assert text == path.read_text(), "if the change is right, run pytest --update-golden"

    return compare


@pytest.fixture(autouse=True, scope="session")
def verify_each_written_file():
    """The Task library and MediaPipe load only files that pass TensorFlow's strict verifier."""
    write = tflite._Writer.write
    if not native.IS_AVAILABLE:
        yield
        return

    def write_and_verify(writer, file):
        size = write(writer, file)
        is_damaged = any(name in os.environ.get("PYTEST_CURRENT_TEST", "") for name in DAMAGING_TESTS)
        is_huge = size > litert.MAX_FLATBUFFER_BYTES  # the verifier knows no weights behind the flatbuffer
        # Nor does it let an operator set a variable tensor, which clears the LSTM of a microcontroller's file.
        sets_state = any(y.is_variable for graph in writer.model.graphs for op in graph for y in op.outputs)
        if not is_damaged and not is_huge and not sets_state and (contents := _read_back(file)):
            assert native.is_valid(contents), "tflite::Verify rejects the file"
        return size

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tflite._Writer, "write", write_and_verify)
        yield


def _read_back(file):
    """None for a pipe or a device."""
    if isinstance(file, io.BytesIO):
        return file.getvalue()
    file.flush()
    path = Path(str(file.name))
    return path.read_bytes() if path.is_file() else None
