"""`toco-py export-c`."""

import argparse

from toco_py.api import export_c
from toco_py.errors import printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL.tflite", help="a file that was converted with --target micro")
    parser.add_argument("-o", dest="folder", metavar="DIR", required=True, help="the folder to write into")
    parser.add_argument("--name", help="what the names of files and symbols start with (default: the model's name)")
    parser.add_argument(
        "--test-vector",
        nargs="?",
        const=True,
        default=False,
        metavar="SAMPLES",
        help="also write a self-test, with the first of these samples or else random inputs",
    )


def run(arguments: argparse.Namespace) -> int:
    files, arena, operators = export_c(
        arguments.model, arguments.folder, arguments.name, test_vector=arguments.test_vector
    )
    print(f"resolver:  {', '.join(map(printable, operators)) or 'no ops'}")
    if arena.is_measured:
        print(f"arena:     {arena.size:,} bytes, {arena.activations:,} of them activations (measured in tflite-micro)")
    else:
        print(f"arena:     {arena.size:,} bytes (an estimate; measuring needs tflite-micro, with the model's kernels)")
    print(f"wrote {', '.join(map(str, files))}")
    return 0
