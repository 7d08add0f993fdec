"""`toco-py convert`."""

import argparse
import sys
import time

from toco_py import api
from toco_py.cli import parsing, quantization
from toco_py.cli.progress import progress_line
from toco_py.transforms.options import Observer, Options

_MOST_OPERATORS_LISTED = 6


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a SavedModel folder, a GraphDef, or a .meta file")
    parser.add_argument("-o", dest="destination", metavar="OUT.tflite", required=True, help="the file to write")
    parser.add_argument("-v", "--verbose", action="store_true", help="say which transformation did what")
    parsing.add_selection(parser)
    group = parser.add_argument_group("operators")
    group.add_argument("--narrow-64-bit", action="store_true", help="compute in 32 bits where no 64-bit kernel exists")
    group.add_argument("--flex-ops", action="store_true", help="keep ops without builtins for the Flex delegate")
    group.add_argument("--custom-ops", action="store_true", help="keep ops without builtins as custom ops")
    quantization.add_arguments(parser)
    group = parser.add_argument_group("microcontrollers")
    group.add_argument("--target", choices=("litert", "micro"), help="the runtime to write for (default: litert)")
    group.add_argument("--activation-limit", type=int, metavar="BYTES", help="split layers until activations fit")


def run(arguments: argparse.Namespace) -> int:
    start = time.perf_counter()
    log = (lambda line: print(line, file=sys.stderr)) if arguments.verbose else None
    options = {name: value for name, value in vars(arguments).items() if name in Options._fields and value is not None}
    with progress_line(not arguments.verbose) as progress:
        observer = Observer(log, progress)
        result = api.convert(
            arguments.model, arguments.destination, observer=observer, **parsing.selection(arguments), **options
        )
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
    for note in result.notes:
        print(note)
    print(f"wrote {destination}: {result.size:,} bytes in {seconds:.2f} s")
