"""The flags that describe a model to an app, and those that say how samples are scaled."""

import argparse
from typing import get_args

from toco_py.transforms.options import BoxFormat, Task


def _numbers(text: str) -> list[float]:
    try:
        return [float(word) for word in text.strip("[]() ").replace(",", " ").split()]
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not numbers. Write 127.5, or 123.7,116.3,103.5") from None


def add_scaling(group: argparse._ActionsContainer) -> None:
    add = group.add_argument
    add("--mean", type=_numbers, metavar="M[,M,M]", help="the model takes (pixel - M) / S, of pixels from 0 to 255")
    add("--std", type=_numbers, metavar="S[,S,S]", help="like --mean, one value or one for each channel")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Each flag's destination is a field of `Options`."""
    group = parser.add_argument_group("metadata for an app")
    add = group.add_argument
    add("--task", choices=get_args(Task), help="describe the model for MediaPipe, ML Kit and Android Studio")
    add("--labels", metavar="FILE", help="the names of the classes, each on a line")
    add_scaling(group)
    for field in ("name", "author", "license"):
        add(f"--{field}", metavar="TEXT", help=f"the model's {field}")
    add(
        "--detector-outputs",
        type=lambda text: text.split(","),
        metavar="BOXES,CLASSES,SCORES,COUNT",
        help="which output is which (default: worked out from the graph)",
    )
    add("--box-format", choices=get_args(BoxFormat), help="a detector's corners (default: yxyx, as fractions)")
