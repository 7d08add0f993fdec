"""Has jaxlib parse an artifact, in a process of its own."""

import importlib.util
import json
import os
import re
import subprocess
import sys
import threading
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from toco_py.errors import MALFORMED, NodeError
from toco_py.importers.stablehlo.regions import Region, main_function

_LEAST_SECONDS = 60  # damaged input can also make the parser spin
_SLOWEST_BYTES_PER_SECOND = 1 << 20
_PRODUCER = re.compile(rb"StableHLO_v([0-9.]+)")


class Program:
    """A StableHLO portable artifact. Parsing starts at once, and runs beside whatever the caller does next."""

    def __init__(self, artifact: bytes) -> None:
        self._artifact = artifact
        self._outcome: bytes | Exception = b""
        self._parsing = threading.Thread(target=self._parse, daemon=True)
        self._parsing.start()

    def _parse(self) -> None:
        try:
            self._outcome = _parsed(self._artifact)
        except Exception as error:  # `main` raises it, in the caller's thread
            self._outcome = error

    @cached_property
    def main(self) -> Region:
        self._parsing.join()
        output = self._outcome
        if isinstance(output, Exception):
            raise output
        try:
            end = output.index(b"\n")
            return main_function(json.loads(output[:end]), memoryview(output)[end + 1 :])
        except (*MALFORMED, RecursionError):
            raise _unreadable(self._artifact) from None


def _parsed(artifact: bytes) -> bytes:
    """The parser reads all before it writes, so the pipes can be used in turn. `communicate` moves 4 KiB at a time."""
    if importlib.util.find_spec("jaxlib") is None:
        raise NodeError("it holds a JAX program, and reading that takes the extra `jax`. Run `pip install jaxlib`")
    most_seconds = _LEAST_SECONDS + len(artifact) / _SLOWEST_BYTES_PER_SECOND
    with subprocess.Popen(
        [sys.executable, str(Path(__file__).with_name("parser_process.py")), str(most_seconds)],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env={**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)},
    ) as parser:
        assert parser.stdin and parser.stdout
        with suppress(OSError), parser.stdin:  # it may have died; its status then tells
            parser.stdin.write(artifact)
        output = parser.stdout.read()
    if parser.returncode:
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
