"""How the converter refuses, and how its messages show what a model holds."""

from collections.abc import Iterable
from pathlib import Path

# What a node with the wrong number, kind or range of operands or attributes makes a lowering or a shape rule raise.
MALFORMED = (TypeError, ValueError, LookupError, ArithmeticError, StopIteration)


class ConversionError(Exception):
    """The model cannot be converted as asked. The message names the cause and the way out."""

    def __init__(self, message: str) -> None:
        super().__init__(message)
        self.with_flags = message  # for the command line; a Python caller sees keywords in their place


class InternalError(ConversionError):
    """A rule or phase, ours or a user's, has a bug. The model is not at fault."""

    @staticmethod
    def of(culprit: str, node: str, problem: object) -> "InternalError":
        cause = f"{type(problem).__name__}: {problem}" if isinstance(problem, Exception) else problem
        return InternalError(
            f"{culprit} has a bug, which shows at node {node!r}: {cause}. Unless that code is yours, please report it"
        )


class NodeError(ConversionError):
    """A refusal raised where the node's name is not at hand; the driver adds it."""


class UnknownRankError(NodeError):
    """Something needed the shape of an array whose rank is only known at run time."""


def listing(names: Iterable[str], most: int = 8) -> str:
    """Quoted names for a message, cut short when there are many."""
    quoted = [repr(name) for name in names]
    rest = f" and {len(quoted) - most} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + rest if quoted else "none"


def suggestion(name: str, choices: Iterable[str]) -> str:
    """A sentence that offers the choice nearest to a misspelt name, or else lists the choices."""
    import difflib

    choices = list(choices)
    if "," in name and set(name.split(",")) <= set(choices):
        return "Give each name on its own."
    by_spelling = {choice.lower(): choice for choice in choices}
    nearest = difflib.get_close_matches(name.lower(), by_spelling, n=1)
    return f"Did you mean {by_spelling[nearest[0]]!r}?" if nearest else f"The choices are {listing(choices)}."


def damaged(path: Path, problem: str) -> ConversionError:
    """The error for a file that cannot be what its name says."""
    with path.open("rb") as file:
        if file.read(40).startswith(b"version https://git-lfs"):
            return ConversionError(f"{path} is a Git LFS pointer, not the file itself. Run `git lfs pull`")
    return ConversionError(f"{path} is damaged: {problem}. Copy or export it again")


def printable(name: str) -> str:
    """A name from a model, safe to show on a terminal."""
    return name if name.isprintable() else repr(name)
