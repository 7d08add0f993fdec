"""Checks a caller's options once, before any work: each on its own, and then against each other."""

from __future__ import annotations

import math
import numbers
import os
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, get_args

import numpy as np

from toco_py.errors import ConversionError, suggestion
from toco_py.transforms.driver import Transformation
from toco_py.transforms.options import INTEGER_MODES, MODES, InterfaceType, Options, PerTensor


class Expectation(NamedTuple):
    description: str  # what a value must be
    holds: Callable[[Any], object]
    choices: Sequence[str] = ()


def _is_number(value: object) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool)


def _is_pair(value: Any) -> bool:
    return isinstance(value, Sequence | np.ndarray) and len(value) == 2 and all(map(_is_number, value))


def _maps_names_to(holds: Callable[[Any], object]) -> Callable[[Any], bool]:
    return lambda value: isinstance(value, Mapping) and all(isinstance(k, str) and holds(v) for k, v in value.items())


def _lists(kind: type) -> Callable[[Any], bool]:
    return lambda value: isinstance(value, Collection) and all(isinstance(item, kind) for item in value)


def _one_of(choices: Sequence[str]) -> Expectation:
    return Expectation(
        f"one of {', '.join(choices)}", lambda value: isinstance(value, str) and value in choices, choices
    )


SWITCH = Expectation("True or False", lambda value: isinstance(value, bool | np.bool_))
COUNT = Expectation("a whole number", lambda value: isinstance(value, numbers.Integral) and _is_number(value))
NUMBER = Expectation("a number", _is_number)
PATH = Expectation("a path", lambda value: isinstance(value, str | os.PathLike))
SAMPLES = Expectation(
    "a path, arrays or an iterable of samples", lambda value: isinstance(value, os.PathLike | Iterable)
)
_EXPECTED = {
    "channels_last": SWITCH,
    "narrow_64_bit": SWITCH,
    "flex_ops": SWITCH,
    "custom_ops": SWITCH,
    "lowerings": Expectation("a dict from op name to function", _maps_names_to(lambda f: hasattr(f, "__code__"))),
    "rules": Expectation("a list of functions under @toco_py.transformation", _lists(Transformation)),
    "quantize": _one_of(MODES),
    "calibration": SAMPLES,
    "input_type": _one_of(get_args(InterfaceType)),
    "output_type": _one_of(get_args(InterfaceType)),
    "integer_only": SWITCH,
    "keep_float": Expectation("a pattern or a list of them", _lists(str)),
    "per_tensor": _one_of(get_args(PerTensor)),
    "max_error": Expectation("a number above 0, such as 0.05", lambda value: _is_number(value) and value > 0),
    "input_stats": Expectation("a mean and a standard deviation for each input's name", _maps_names_to(_is_pair)),
    "default_range": Expectation(
        "a finite minimum below its maximum, such as 0,6",
        lambda value: _is_pair(value) and -math.inf < value[0] < value[1] < math.inf,
    ),
    "target": Expectation("a target's name", lambda value: isinstance(value, str)),
    "activation_limit": Expectation(
        "a number of bytes, such as 122880", lambda value: COUNT.holds(value) and value > 0
    ),
}


def at_least(least: int, kind: Expectation) -> Expectation:
    return Expectation(f"{kind.description}, at least {least}", lambda value: kind.holds(value) and value >= least)


def optional(kind: Expectation) -> Expectation:
    return kind._replace(holds=lambda value: value is None or kind.holds(value))


def require(flag: str, value: object, expected: Expectation) -> None:
    if expected.holds(value):
        return
    if expected.choices and isinstance(value, str):
        raise ConversionError(f"{flag} cannot be {value!r}. {suggestion(value, expected.choices)}")
    raise ConversionError(f"{flag} must be {expected.description}, and cannot be {value!r:.80}")


def checked_options(given: Mapping[str, Any]) -> Options:
    """`given` may hold other names too. None stands for an option's default."""
    values = {name: given[name] for name in Options._fields if given.get(name) is not None}
    for name in ("input_type", "output_type"):
        if isinstance(values.get(name), np.dtype):
            values[name] = values[name].name
    if isinstance(values.get("keep_float"), str):
        values["keep_float"] = [values["keep_float"]]
    for name, value in values.items():
        require(f"--{name.replace('_', '-')}", value, _EXPECTED[name])
    options = Options(**values)
    for message, applies in _conflicts(options).items():
        if applies:
            raise ConversionError(message)
    return options


def _conflicts(options: Options) -> dict[str, object]:
    """Each message, with whether it applies."""
    mode, is_integer = options.quantize, options.quantize in INTEGER_MODES
    input_type, output_type = options.input_type or "float32", options.output_type or "float32"
    allowed = ("float32", "int16") if mode == "int16x8" else ("float32", "int8", "uint8")
    choose = f"in this mode. Choose among {', '.join(allowed)}"
    needs_mode, needs_integers = "needs a mode, such as --quantize int8", "needs --quantize int8, int16x8 or uint8"
    is_calibrated = options.calibration is not None
    return {
        f"--input-type cannot be {input_type} {choose}": input_type not in allowed,
        f"--output-type cannot be {output_type} {choose}": output_type not in allowed,
        f"--calibration {needs_mode}": is_calibrated and not mode,
        f"--keep-float {needs_mode}": options.keep_float and not mode,
        "--per-tensor needs integer weights, as with --quantize int8": options.per_tensor and mode in (None, "float16"),
        f"--integer-only {needs_integers}": options.integer_only and not is_integer,
        f"--default-range {needs_integers}": options.default_range is not None and not is_integer,
        f"--output-type {output_type} {needs_integers}": output_type != "float32" and not is_integer,
        f"--input-type {input_type} {needs_integers}, or else --input-stats": (
            input_type != "float32" and not is_integer and not options.input_stats
        ),
        "--input-stats describes an integer input. Add --input-type uint8": (
            options.input_stats and not is_integer and input_type == "float32"
        ),
        "--keep-float and --integer-only contradict each other. Drop one": options.keep_float and options.integer_only,
        "--max-error is measured on samples. Add --calibration": options.max_error is not None and not is_calibrated,
    }
