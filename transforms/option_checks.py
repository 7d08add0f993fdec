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
from toco_py.transforms.options import INTEGER_MODES, MODES, BoxFormat, InterfaceType, Options, PerTensor, Task


class Expectation(NamedTuple):
    description: str  # what a value must be
    holds: Callable[[Any], object]
    choices: Sequence[str] = ()


def _is_number(value: object) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool)


def _is_pair(value: Any) -> bool:
    return isinstance(value, Sequence | np.ndarray) and len(value) == 2 and all(map(_is_number, value))


def _numbers_above(least: float) -> Callable[[Any], bool]:
    def holds(value: Any) -> bool:
        values = list(value) if isinstance(value, Sequence) or np.ndim(value) else [value]
        return bool(values) and all(_is_number(each) and least < each < math.inf for each in values)

    return holds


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
BYTES = Expectation("a number of bytes, such as 122880", lambda value: COUNT.holds(value) and value > 0)
PATH = Expectation("a path", lambda value: isinstance(value, str | os.PathLike))
SAMPLES = Expectation(
    "a path, arrays or an iterable of samples",
    lambda value: isinstance(value, os.PathLike | Iterable) or callable(value),
)
_TEXT = Expectation("text", lambda value: isinstance(value, str))
_EXPECTED = {
    "channels_last": SWITCH,
    "narrow_64_bit": SWITCH,
    "flex_ops": SWITCH,
    "sparse_weights": SWITCH,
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
    "task": _one_of(get_args(Task)),
    "labels": Expectation(
        "a path or a list of names",
        lambda value: PATH.holds(value) or (isinstance(value, Sequence | np.ndarray) and _lists(str)(value)),
    ),
    "mean": Expectation("a number, or one for each channel", _numbers_above(-math.inf)),
    "std": Expectation("a number above 0, or one for each channel", _numbers_above(0)),
    "name": _TEXT,
    "author": _TEXT,
    "license": _TEXT,
    "detector_outputs": Expectation(
        "the names of the boxes, classes, scores and count",
        lambda value: (
            isinstance(value, list | tuple) and _lists(str)(value) and len(set(value)) == len(value) in (0, 4)
        ),
    ),
    "box_format": _one_of(get_args(BoxFormat)),
    "target": Expectation("a target's name", lambda value: isinstance(value, str)),
    "runtime_version": Expectation('a text such as "2.14" or "litert-1.2"', lambda value: isinstance(value, str)),
    "arena_limit": BYTES,
    "activation_limit": BYTES,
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


def require_scaling(mean: Any, std: Any) -> None:
    require("--mean", mean, optional(_EXPECTED["mean"]))
    require("--std", std, optional(_EXPECTED["std"]))
    if (mean is None) != (std is None):
        raise ConversionError("--mean and --std go together, as the model takes (pixel - mean) / std. Give both")
    if len({np.size(mean), np.size(std)} - {1}) > 1:
        raise ConversionError("--mean and --std differ in their number of values. Give one, or one for each channel")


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
    require_scaling(options.mean, options.std)
    for message, applies in (_conflicts(options) | _conflicts_for_apps(options)).items():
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
        "--per-tensor needs integer weights, as with --quantize int8": (
            options.per_tensor in ("dense", "all") and mode in (None, "float16")
        ),
        "--arena-limit includes the activations. Drop --activation-limit": options.arena_limit
        and options.activation_limit,
        f"--integer-only {needs_integers}": options.integer_only and not is_integer,
        f"--default-range {needs_integers}": options.default_range is not None and not is_integer,
        f"--output-type {output_type} {needs_integers}": output_type != "float32" and not is_integer,
        f"--input-type {input_type} {needs_integers}, or else --input-stats": (
            input_type != "float32" and not is_integer and not options.input_stats and options.mean is None
        ),
        "--input-stats describes an integer input. Add --input-type uint8": (
            options.input_stats and not is_integer and input_type == "float32"
        ),
        "--keep-float and --integer-only contradict each other. Drop one": options.keep_float and options.integer_only,
        "--max-error is measured on samples. Add --calibration": options.max_error is not None and not is_calibrated,
    }


def _conflicts_for_apps(options: Options) -> dict[str, object]:
    task, input_type, output_type = options.task, options.input_type, options.output_type
    has_credits = (options.name, options.author, options.license) != (None, None, None)
    has_labels, has_samples = options.labels is not None, options.calibration is not None
    takes_bytes = input_type in ("int8", "uint8") or options.quantize == "uint8"
    return {
        "--labels needs a task, such as --task classify": has_labels and not task,
        "--name, --author and --license need a task, such as --task classify": has_credits and not task,
        "an embedding has no classes. Leave out --labels": has_labels and task == "embed",
        "--detector-outputs and --box-format need --task detect": (
            (options.detector_outputs or options.box_format) and task != "detect"
        ),
        "--mean and --std have no effect without --task, --calibration or an 8-bit --input-type": (
            options.mean is not None and not (task or has_samples or takes_bytes)
        ),
        f"apps feed no {input_type}. Choose --input-type uint8": task and input_type in ("int8", "int16"),
        f"apps read no {output_type}. Choose --output-type uint8": task and output_type in ("int8", "int16"),
    }
