"""The `toco-py` command. Each subcommand is a module here, with `add_arguments(parser)` and `run(arguments)`."""

import atexit
import gc
import importlib
import io
import os
import signal
import sys
from collections.abc import Sequence
from contextlib import redirect_stderr, suppress
from typing import NoReturn

import toco_py
from toco_py import input_files
from toco_py.cli.parsing import Parser
from toco_py.errors import ConversionError
from toco_py.process import with_roomy_stack

COMMANDS = {
    "convert": "convert a model to a .tflite file",
    "verify": "run a .tflite file beside its source and compare the outputs",
    "inspect": "describe a model: its interface, operators, costs, and what would not convert",
    "dump": "print a model in a stable text form, for golden files and diffs",
    "export-c": "write a .tflite file as C++ sources for TFLite Micro, with its op resolver and arena size",
}
_STOP_SIGNALS = ("SIGTERM", "SIGHUP")
_SIGNAL_STATUS = 128  # plus the signal's number, as in a shell


class _Stopped(KeyboardInterrupt):
    """Unwinds as Ctrl-C does, so that temporary files are removed. Its argument is the signal."""


def main(argv: Sequence[str] | None = None) -> int:
    """Runs a command and returns its exit status. Without `argv` it takes the process to be its own."""
    if argv is not None:
        return _run_reporting(list(argv))
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")  # idle threads would spin while NumPy loads
    for name in _STOP_SIGNALS:
        number = getattr(signal, name, None)
        if number and signal.getsignal(number) == signal.SIG_DFL:  # `nohup` has one ignored
            signal.signal(number, _stop)
    gc.disable()
    try:
        with input_files.tracking():  # the exit unmaps the files faster than a collection would
            return _run_reporting(sys.argv[1:])
    finally:
        gc.freeze()  # or the interpreter would collect the whole graph as it exits


def run_and_exit() -> NoReturn:
    """The program itself. Taking the interpreter apart would add a twentieth to a small conversion."""
    statuses: list[int] = []
    atexit.register(_exit_at_once, statuses)  # the first to be registered runs last
    statuses.append(with_roomy_stack(main))
    sys.exit(statuses[0])


def _exit_at_once(statuses: list[int]) -> None:
    """There is no status if the command raised."""
    if statuses:
        for stream in filter(None, (sys.stdout, sys.stderr)):
            with suppress(OSError, ValueError):
                stream.flush()
        os._exit(statuses[0])


def _stop(number: int, frame: object) -> NoReturn:
    raise _Stopped(number)


def _run_reporting(words: list[str]) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):  # the same bytes on every system, as users keep them as golden files
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace", newline="\n")
    with redirect_stderr(sys.stderr or io.StringIO()):  # `print` takes None for the standard output
        try:
            status = _run(words)
            print(end="", flush=True)
            return status
        except ConversionError as error:
            _report(f"error: {error.with_flags}")
            return 1
        except KeyboardInterrupt as stop:
            _report("interrupted; no file was changed")
            return _SIGNAL_STATUS + int(stop.args[0] if isinstance(stop, _Stopped) else signal.SIGINT)
        except OSError as error:  # files are reported where they are opened, so this is the standard output
            if sys.stdout:
                os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            if isinstance(error, BrokenPipeError):  # the reader of a pipe has seen enough
                return 141
            _report(f"error: cannot write: {error.strerror}. Free space, or write elsewhere")
            return 1


def _report(text: str) -> None:
    with suppress(OSError):  # the terminal may have hung up
        print(f"toco-py: {text}", file=sys.stderr)


def _run(words: list[str]) -> int:
    if words and words[0] in COMMANDS:
        name, *words = words
        parser = Parser(prog=f"toco-py {name}", description=COMMANDS[name])
    elif words and words[0].startswith("--") and any(word.startswith("--") and "_" in word for word in words):
        name, parser = "tflite_convert", Parser(prog="toco-py", description="The flags of tflite_convert.")
    else:
        _explain(words)
    command = importlib.import_module(f"toco_py.cli.{name.replace('-', '_')}")
    parser.renamed = getattr(command, "RENAMED", {})
    command.add_arguments(parser)
    status: int = command.run(parser.parse_args(words))
    return status


def _explain(words: list[str]) -> NoReturn:
    """Prints the help or the version, or else says what is wrong."""
    epilog = "The flags of tflite_convert work too, without a command: see `toco-py --output_file=x --help`."
    parser = Parser(prog="toco-py", description=toco_py.__doc__, epilog=epilog)
    parser.add_argument("--version", action="version", version=f"toco-py {toco_py.__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        commands.add_parser(name, help=summary)
    if words and os.path.exists(words[0]):
        parser.error(f"a command comes first, as in: toco-py convert {words[0]} -o model.tflite")
    parser.parse_args(words[:1] or ["--help"])
    parser.error("a command comes first")
