"""A runtime in a child process, so that an abort ends only that, and its log can be read.

A request on the child's standard input is a pickled method name with arguments. The reply is the pickled result.
"""

from __future__ import annotations

import importlib
import os
import pickle
import subprocess
import sys
import tempfile
import weakref
from collections.abc import Callable
from contextlib import suppress
from typing import IO, Any

_PROGRAM = f"import sys; sys.path[:] = sys.argv[2:]; from {__name__} import serve; serve(sys.argv[1])"


class Worker:
    """Calls the methods of a module's `Server`. `failure` makes an error of a call's log, and of whether it aborted."""

    def __init__(self, module: str, failure: Callable[[str, bool], Exception]) -> None:
        self._failure = failure
        self._log = tempfile.TemporaryFile("a+b", buffering=0)  # noqa: SIM115
        self._logged_before = 0
        command = [sys.executable, "-c", _PROGRAM, module, *sys.path]
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=self._log)
        self.close = weakref.finalize(self, _stop, self._process, self._log)

    @property
    def has_ended(self) -> bool:
        return self._process.returncode is not None

    def call(self, method: str, *arguments: object) -> Any:
        requests, replies = self._process.stdin, self._process.stdout
        assert requests
        assert replies
        self._logged_before = self._log.seek(0, os.SEEK_END)
        try:
            pickle.dump((method, arguments), requests)
            requests.flush()
            has_succeeded, result = pickle.load(replies)
        except (EOFError, OSError, pickle.UnpicklingError):
            self._process.wait()
            raise self._failure(self.log(), True) from None
        if not has_succeeded:
            raise self._failure(self.log(), False)
        return result

    def log(self) -> str:
        """What the last call printed."""
        self._log.seek(self._logged_before)
        return self._log.read().decode(errors="replace")


def _stop(process: subprocess.Popen[bytes], log: IO[bytes]) -> None:
    process.kill()
    with suppress(OSError):  # a request may be left in the pipe
        process.__exit__(None, None, None)
    log.close()


def serve(module: str) -> None:
    """The child's main loop."""
    requests, replies = os.fdopen(0, "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # whatever native code prints goes to the log
    server = importlib.import_module(module).Server()
    while requests.peek(1):
        method, arguments = pickle.load(requests)
        try:
            reply = True, getattr(server, method)(*arguments)
        except (RuntimeError, ValueError, IndexError) as error:
            print(error, file=sys.stderr, flush=True)
            reply = False, None
        pickle.dump(reply, replies)
        replies.flush()
