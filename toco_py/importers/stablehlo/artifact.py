"""Has jaxlib parse an artifact, in a process of its own."""

import importlib.util
import json
import os
import re
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path

from toco_py.errors import MALFORMED, NodeError
from toco_py.importers.stablehlo.regions import Region, main_function

_LEAST_SECONDS = 60  # damaged input can also make the parser spin
_SLOWEST_BYTES_PER_SECOND = 1 << 20
_PRODUCER = re.compile(rb"StableHLO_v([0-9.]+)")


def read_artifact(artifact: bytes) -> Region:
    """The main function of a StableHLO portable artifact."""
    if importlib.util.find_spec("jaxlib") is None:
        raise NodeError("it holds a JAX program, and reading that takes the extra `jax`. Run `pip install jaxlib`")
    output = _parsed(artifact)
    try:
        end = output.index(b"\n")
        return main_function(json.loads(output[:end]), memoryview(output)[end + 1 :])
    except (*MALFORMED, RecursionError):
        raise _unreadable(artifact) from None


def _parsed(artifact: bytes) -> bytes:
    """The parser reads all before it writes, so the pipes can be used in turn. `communicate` moves 4 KiB at a time."""
    with subprocess.Popen(
        [sys.executable, str(Path(__file__).with_name("parser_process.py"))],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env={**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)},
    ) as parser:
        assert parser.stdin and parser.stdout
        watchdog = threading.Timer(_LEAST_SECONDS + len(artifact) / _SLOWEST_BYTES_PER_SECOND, parser.kill)
        watchdog.start()
        try:
            with suppress(OSError), parser.stdin:  # it may have died; its status then tells
                parser.stdin.write(artifact)
            output = parser.stdout.read()
            status = parser.wait()
        finally:
            watchdog.cancel()
            parser.kill()  # does nothing unless the wait was interrupted
    if status:
        raise _unreadable(artifact)
    return output


def _unreadable(artifact: bytes) -> NodeError:
    from jaxlib.version import __version__

    producer = _PRODUCER.search(artifact[:64])
    version = f" {producer[1].decode()}" if producer else ""
    return NodeError(
        f"jaxlib {__version__} cannot read its StableHLO{version} program."
        " If a newer JAX exported it, upgrade jaxlib. Otherwise it is damaged: copy or export it again"
    )
