"""`toco-py verify`."""

import argparse

from toco_py.api import verify
from toco_py.cli import parsing
from toco_py.cli.progress import progress_line


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("source", metavar="SOURCE", help=parsing.MODEL_HELP)
    add("converted", metavar="MODEL.tflite", help="the file that was made from it")
    add("--samples", metavar="PATH", help="inputs: an .npz keyed by input name, an .npy, or a folder of them")
    add("--runs", type=int, metavar="N", help="calls in a row (default: 3, or all the samples)")
    add("--seed", type=int, default=0, metavar="N", help="for the random inputs that are used without --samples")
    add("--tolerance", type=float, metavar="E", help="the relative error to allow (default: by the model's precision)")
    add("--reference", metavar="NAME", help="what runs the source: numpy, or its framework (the default, if installed)")
    parsing.add_selection(parser, can_cut=False)


def run(arguments: argparse.Namespace) -> int:
    selection = parsing.selection(arguments)
    shapes = {name: shape for name, shape in selection.pop("inputs").items() if shape is not None}
    settings = {name: getattr(arguments, name) for name in ("samples", "runs", "seed", "tolerance", "reference")}
    with progress_line() as progress:
        progress("verifying")
        result = verify(arguments.source, arguments.converted, shapes=shapes, **selection, **settings)
    print(result)
    return 0 if result else 1
