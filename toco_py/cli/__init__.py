"""The `toco-py` command. Each subcommand is a module here, with `add_arguments(parser)` and `run(arguments)`."""

import importlib
import os
import sys
from collections.abc import Sequence

import toco_py
from toco_py.cli.parsing import Parser
from toco_py.errors import ConversionError

COMMANDS = {
    "convert": "convert a model to a .tflite file",
}


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    try:
        return _run(words)
    except ConversionError as error:
        print(f"toco-py: error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("toco-py: interrupted; no file was changed", file=sys.stderr)
        return 130
    except BrokenPipeError:  # the reader of a pipe has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141


def _run(words: list[str]) -> int:
    parser = Parser(prog="toco-py", description=toco_py.__doc__)
    parser.add_argument("--version", action="version", version=f"toco-py {toco_py.__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    parsers = {name: commands.add_parser(name, help=summary, description=summary) for name, summary in COMMANDS.items()}
    if not words or words[0] not in COMMANDS:
        parser.parse_args(words or ["--help"])
    command = importlib.import_module(f"toco_py.cli.{words[0].replace('-', '_')}")
    command.add_arguments(parsers[words[0]])
    status: int = command.run(parsers[words[0]].parse_args(words[1:]))
    return status
