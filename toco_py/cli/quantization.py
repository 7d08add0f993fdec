"""The quantization flags of `toco-py convert`."""

import argparse
import re
from typing import Any

from toco_py.transforms.options import MODES

_INTERFACE_TYPES = ("float32", "int8", "uint8", "int16")


def _pair(text: str) -> tuple[float, float]:
    try:
        first, second = map(float, text.split(","))
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not two numbers. Write them like 0,6") from None
    return first, second


def _stats(text: str) -> tuple[str, tuple[float, float]]:
    name, equals, numbers = text.rpartition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"{text!r} names no input. Write it like image=127.5,127.5")
    return name, _pair(numbers)


class _Collect(argparse.Action):
    def __call__(self, parser: Any, namespace: argparse.Namespace, values: Any, option_string: Any = None) -> None:
        setattr(namespace, self.dest, (getattr(namespace, self.dest) or {}) | dict([values]))


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Each flag's destination is a field of `Options`."""
    parser._negative_number_matcher = re.compile(r"-\.?\d")  # or argparse takes -6,6 for a flag
    add = parser.add_argument_group("quantization").add_argument
    add("--quantize", choices=MODES, help="float16, dynamic and int4 shrink weights; the others compute in integers")
    add("--calibration", metavar="PATH", help="real inputs: images, WAV, CSV, .npy or .npz, in a file or a folder")
    add("--input-type", choices=_INTERFACE_TYPES, help="the dtype of the inputs that were float")
    add("--output-type", choices=_INTERFACE_TYPES, help="the dtype of the outputs that were float")
    add("--integer-only", action="store_true", help="fail rather than leave any operator in float")
    add("--keep-float", action="append", metavar="PATTERN", help="leave the layers with such names unquantized")
    add("--per-tensor", choices=("none", "dense", "all"), help="the layers whose weights get one scale")
    add("--max-error", type=float, metavar="E", help="give layers more bits until the error is within E (default 0.3)")
    add("--input-stats", type=_stats, action=_Collect, metavar="NAME=MEAN,STD", help="real = (stored - MEAN) / STD")
    add("--default-range", type=_pair, metavar="MIN,MAX", help="for activations with no trained or measured range")
