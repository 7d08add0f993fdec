"""TensorFlow's own checks of a .tflite file, which only its C++ library offers."""

import ctypes
import sys
from functools import cache
from pathlib import Path

import pytest

IS_AVAILABLE = sys.platform == "linux"  # other builds do not export these functions


@cache
def _library():
    if not IS_AVAILABLE:
        pytest.skip("needs TensorFlow's library for Linux")
    import tensorflow as tf  # it loads what the library depends on

    (path,) = Path(tf.sysconfig.get_lib()).glob("libtensorflow_cc*.2*")
    return ctypes.CDLL(str(path))


def is_valid(contents):
    """Whether `tflite::Verify` accepts the file. It says why not on stderr."""
    reporter = _library()["_ZN6tflite20DefaultErrorReporterEv"]
    reporter.restype = ctypes.c_void_p
    verify = _library()["_ZN6tflite6VerifyEPKvmPNS_13ErrorReporterE"]
    verify.argtypes, verify.restype = [ctypes.c_char_p, ctypes.c_size_t, ctypes.c_void_p], ctypes.c_bool
    return verify(contents, len(contents), reporter())


def with_updated_versions(contents):
    """The file after `tflite::UpdateOpVersion`, which edits only the version fields that are present."""
    update = _library()["_ZN6tflite15UpdateOpVersionEPh"]
    update.argtypes, update.restype = [ctypes.c_char_p], None
    buffer = ctypes.create_string_buffer(contents, len(contents))
    update(buffer)
    return buffer.raw
