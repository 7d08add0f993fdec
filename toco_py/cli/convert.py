"""`toco-py convert`."""

import argparse
import sys
import time

from toco_py import api
from toco_py.cli import parsing
from toco_py.cli.progress import progress_line
from toco_py.transforms.pipeline import Observer

_MOST_OPERATORS_LISTED = 6


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a SavedModel folder, a GraphDef, or a .meta file")
    parser.add_argument("-o", dest="destination", metavar="OUT.tflite", required=True, help="the file to write")
    parser.add_argument("-v", "--verbose", action="store_true", help="say which transformation did what")
    parsing.add_selection(parser)


def run(arguments: argparse.Namespace) -> int:
    start = time.perf_counter()
    log = (lambda line: print(line, file=sys.stderr)) if arguments.verbose else None
    with progress_line(not arguments.verbose) as progress:
        observer = Observer(log, progress)
        result = api.convert(arguments.model, arguments.destination, observer=observer, **parsing.selection(arguments))
    print_summary(result, arguments.destination, time.perf_counter() - start)
    return 0


def print_summary(result: api.Conversion, destination: str, seconds: float) -> None:
    keys_by_interface: dict[str, list[str]] = {}
    for key, (inputs, outputs) in result.signatures.items():
        interface = f"inputs:    {', '.join(map(str, inputs)) or 'none'}\noutputs:   {', '.join(map(str, outputs))}"
        keys_by_interface.setdefault(interface, []).append(key)
    for interface, keys in keys_by_interface.items():
        if len(result.signatures) > 1:
            print(f"signature: {', '.join(map(repr, keys))}")
        print(interface)
    counts = [f"{count} {name}" for name, count in result.operators.most_common(_MOST_OPERATORS_LISTED)]
    counts += ["..."] * (len(result.operators) > _MOST_OPERATORS_LISTED)
    print(f"operators: {result.operators.total()}" + (f" ({', '.join(counts)})" if counts else ""))
    if result.custom_operators:
        print(f"custom:    {', '.join(map(repr, result.custom_operators))} (the runtime must have kernels for these)")
    print(f"wrote {destination}: {result.size:,} bytes in {seconds:.2f} s")
