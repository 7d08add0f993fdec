"""What the subcommands' arguments have in common."""

import argparse
import re
import sys
from collections.abc import Mapping
from functools import partial
from itertools import takewhile
from typing import Any, NoReturn

from toco_py.errors import ConversionError, suggestion

_HELP_WIDTH = 80


class Parser(argparse.ArgumentParser):
    """Answers a mistake in two lines, with the nearest flag or command."""

    renamed: Mapping[str, str] = {}  # flags that users may remember, and what they are called here

    def __init__(self, **settings: Any) -> None:
        # Asking for the terminal's width would import shutil, and with it three compressors.
        super().__init__(
            allow_abbrev=False, formatter_class=partial(argparse.HelpFormatter, width=_HELP_WIDTH), **settings
        )

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        """A misspelt flag is reported first, rather than the required one that it was meant to be."""
        known = self._option_string_actions
        for word in takewhile(lambda word: word != "--", args):
            flag = word.partition("=")[0]
            if re.fullmatch(r"--[\w-]+|-[a-zA-Z]", flag) and flag not in known:
                hint = f"Use {self.renamed[flag]}." if flag in self.renamed else suggestion(flag, known)
                self.error(f"there is no flag {flag}. {hint}")
        return super().parse_known_args(args, namespace)

    def error(self, message: str) -> NoReturn:
        if choice := re.match(r"(.*)invalid choice: '(.*)' \(choose from (.*)\)", message):
            choices = choice[3].replace("'", "").split(", ")
            message = f"{choice[1]}{choice[2]!r} is not a choice. {suggestion(choice[2], choices)}"
        self.exit(2, f"toco-py: error: {message}\nSee `{self.prog} --help`.\n")


def parse_shape(text: str) -> list[int | None]:
    """Takes `1,224,224,3`, `1x224x224x3` and `[None, 224, 224, 3]`. No sizes make a scalar."""
    words = [word for word in re.split(r"[,xX\u00d7\s]+", text.strip().strip("[]()")) if word]
    unknown = ("none", "null", "?", "-1")
    if not all(word.isdecimal() or word.lower() in unknown for word in words):
        raise argparse.ArgumentTypeError(f"{text!r} is not a shape. Write one like 1,224,224,3 or None,224,224,3")
    return [int(word) if word.isdecimal() else None for word in words]


def _input(text: str) -> tuple[str, list[int | None] | None]:
    name, equals, shape = text.rpartition("=")
    if not equals and re.fullmatch(r"(.*[:\[])?(\d+|None)(,\s*\d+)+\]?", text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a name, nor NAME=SHAPE. Write it like x=1,224,224,3")
    return (name, parse_shape(shape)) if equals else (text, None)


def _binding(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"{text!r} has no value. Write it like is_training=false")
    return name, value


def require_standard_output() -> None:
    """For a command whose only result is what it prints."""
    if sys.stdout is None:
        raise ConversionError("the standard output is closed. Send it to a terminal, a file or a pipe")


MODEL_HELP = "a SavedModel folder, a GraphDef, a .meta, .keras or .h5 file, or a .tflite file"


def add_selection(parser: argparse.ArgumentParser, can_cut: bool = True) -> None:
    """The flags that choose a part of a model."""
    group = parser.add_argument_group("which part of the model")

    def repeatable(flag: str, **settings: Any) -> None:
        group.add_argument(flag, action="append", default=[], **settings)

    repeatable(
        "--input", type=_input, metavar="NAME[=SHAPE]", help="an input tensor, and its shape, like x=1,224,224,3"
    )
    if can_cut:
        repeatable("--output", metavar="NAME", help="an output tensor")
    repeatable("--signature", metavar="KEY", help="a signature of a SavedModel (default: all)")
    repeatable("--bind", type=_binding, metavar="NAME=VALUE", help="fix a placeholder, like is_training=false")
    group.add_argument("--tags", metavar="TAG,...", help="the graph of a SavedModel that has several (default: serve)")


def _by_name(flag: str, pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for name, value in pairs:
        if found.setdefault(name, value) != value:
            raise ConversionError(f"{flag} gives {name!r} twice, and differently. Remove one")
    return found


def selection(arguments: argparse.Namespace) -> dict[str, Any]:
    """The arguments of `toco_py.convert` that `add_selection`'s flags stand for."""
    return {
        "inputs": _by_name("--input", arguments.input),
        **({"outputs": arguments.output} if "output" in arguments else {}),
        "signatures": arguments.signature,
        "bind": _by_name("--bind", arguments.bind),
        "tags": arguments.tags and arguments.tags.split(","),
    }
