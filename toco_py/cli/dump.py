"""`toco-py dump`."""

import argparse
from pathlib import Path

from toco_py.cli import parsing
from toco_py.exporters.dot import to_dot
from toco_py.exporters.text import dump
from toco_py.importers.request import make_request
from toco_py.importers.sources import open_model
from toco_py.input_files import reads_files
from toco_py.transforms.options import Observer, Options
from toco_py.transforms.pipeline import convert_source


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", type=Path, metavar="MODEL", help=parsing.MODEL_HELP)
    parser.add_argument("--dot", action="store_true", help="print Graphviz text instead")
    parsing.add_selection(parser)


def run(arguments: argparse.Namespace) -> int:
    parsing.require_standard_output()
    print(_text(arguments), end="")
    return 0


@reads_files
def _text(arguments: argparse.Namespace) -> str:
    """A .tflite file is shown as it is, and anything else as it would be converted."""
    selection = parsing.selection(arguments)
    source = open_model(arguments.model, selection.pop("tags"))
    request = make_request(**selection)
    if source.holds_builtins:
        model = source.read(request, {})
    else:
        model = convert_source(source, request, Options(), Observer())
    return to_dot(model) if arguments.dot else dump(model)
