"""`toco-py verify`."""

import argparse

from toco_py.api import verify
from toco_py.cli import app, parsing
from toco_py.cli.progress import progress_line
from toco_py.transforms.targets import TARGETS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("source", metavar="SOURCE", help=parsing.MODEL_HELP)
    add("converted", metavar="MODEL.tflite", help="the file that was made from it")
    add("--samples", metavar="PATH", help="real inputs: images, WAV, CSV, .npy or .npz, in a file or a folder")
    app.add_scaling(parser)
    add("--runs", type=int, metavar="N", help="calls in a row (default: 3, or all the samples)")
    add("--seed", type=int, default=0, metavar="N", help="for the random inputs that are used without --samples")
    add("--tolerance", type=float, metavar="E", help="the relative error to allow (default: by the model's precision)")
    add("--reference", metavar="NAME", help="what runs the source: numpy, or its framework (the default, if installed)")
    add("--target", choices=TARGETS, help="what runs the file (default: litert, or micro for a file planned for it)")
    parsing.add_selection(parser, can_cut=False)


def run(arguments: argparse.Namespace) -> int:
    selection = parsing.selection(arguments)
    shapes = {name: shape for name, shape in selection.pop("inputs").items() if shape is not None}
    names = ("samples", "mean", "std", "runs", "seed", "tolerance", "reference", "target")
    settings = {name: getattr(arguments, name) for name in names}
    with progress_line() as progress:
        progress("verifying")
        result = verify(arguments.source, arguments.converted, shapes=shapes, **selection, **settings)
    print(result)
    return 0 if result else 1
