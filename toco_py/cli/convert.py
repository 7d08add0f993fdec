"""`toco-py convert`."""

import argparse
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from toco_py import api
from toco_py.cli import app, parsing, quantization
from toco_py.cli.progress import progress_line
from toco_py.conversion import Conversion
from toco_py.schema.runtime_versions import Release, with_litert
from toco_py.transforms.options import Observer, Options
from toco_py.transforms.targets import TARGETS

_MOST_OPERATORS_LISTED = 6
_STANDARD_OUTPUT = ("/dev/stdout", "/dev/fd/1")
RENAMED = {
    "--licence": "--license",
    "--output_file": "-o",
    "--input_arrays": "--input",
    "--input_shapes": "--input",
    "--output_arrays": "--output",
}


def _byte_count(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a number of bytes. Write one like 122880")
    return int(text)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help=parsing.MODEL_HELP)
    parser.add_argument("-o", dest="destination", metavar="OUT.tflite", required=True, help="the file to write")
    parser.add_argument("-v", "--verbose", action="store_true", help="say which transformation did what")
    parser.add_argument("--verify", action="store_true", help="write the file only if it agrees with the source")
    parser.add_argument("--dump-graphviz", type=Path, metavar="FOLDER", help="draw the graph after each phase")
    parser.add_argument("--channels-last", action="store_true", help="make image inputs and outputs NHWC")
    parsing.add_selection(parser)
    group = parser.add_argument_group("operators")
    group.add_argument("--narrow-64-bit", action="store_true", help="compute in 32 bits where no 64-bit kernel exists")
    group.add_argument("--sparse-weights", action="store_true", help="store pruned weights without their zeros")
    group.add_argument("--flex-ops", action="store_true", help="keep ops without builtins for the Flex delegate")
    group.add_argument("--custom-ops", action="store_true", help="keep ops without builtins as custom ops")
    quantization.add_arguments(parser)
    app.add_arguments(parser)
    group = parser.add_argument_group("the runtime")
    group.add_argument("--target", choices=TARGETS, help="the runtime to write for (default: litert)")
    group.add_argument("--runtime-version", metavar="V", help="the oldest release to run on: 2.14, or litert-1.2")
    group.add_argument("--arena-limit", type=_byte_count, metavar="BYTES", help="split layers until the arena fits")
    group.add_argument(
        "--activation-limit", type=_byte_count, metavar="BYTES", help="split layers until activations fit"
    )


def run(arguments: argparse.Namespace) -> int:
    start = time.perf_counter()
    if arguments.destination in _STANDARD_OUTPUT:
        parsing.require_standard_output()
    log = (lambda line: print(line, file=sys.stderr)) if arguments.verbose else None
    options = {name: value for name, value in vars(arguments).items() if name in Options._fields and value is not None}
    with progress_line(not arguments.verbose) as progress:
        observer = Observer(log, progress)
        if arguments.dump_graphviz:
            from toco_py.deploy.inspect.pictures import drawing_phases

            observer = drawing_phases(observer, arguments.dump_graphviz)
        options |= parsing.selection(arguments)
        result = api.convert(
            arguments.model, arguments.destination, verify=arguments.verify, observer=observer, **options
        )
    print_summary(result, arguments.destination, time.perf_counter() - start)
    return 0


def print_summary(result: Conversion, destination: str, seconds: float) -> None:
    stream = sys.stderr if destination in _STANDARD_OUTPUT else sys.stdout  # the model went there
    print(*_summary(result), f"wrote {destination}: {result.size:,} bytes in {seconds:.2f} s", sep="\n", file=stream)


def _summary(result: Conversion) -> Iterator[str]:
    keys_by_interface: dict[str, list[str]] = {}
    for key, (inputs, outputs) in result.signatures.items():
        interface = f"inputs:    {', '.join(map(str, inputs)) or 'none'}\noutputs:   {', '.join(map(str, outputs))}"
        keys_by_interface.setdefault(interface, []).append(key)
    for interface, keys in keys_by_interface.items():
        if len(result.signatures) > 1:
            yield f"signature: {', '.join(map(repr, keys))}"
        yield interface
    counts = [f"{count} {name}" for name, count in result.operators.most_common(_MOST_OPERATORS_LISTED)]
    if len(result.operators) > len(counts):
        counts.append("...")
    yield f"operators: {result.operators.total()}" + (f" ({', '.join(counts)})" if counts else "")
    if result.custom_operators:
        yield f"custom:    {', '.join(map(repr, result.custom_operators))} (the runtime must have kernels for these)"
    if result.least_runtime_version:
        yield f"runtime:   {with_litert(Release.parse(result.least_runtime_version))}, and later"
    yield from result.notes
