"""Turns the attributes of a `TFLiteConverter` into the options of `toco_py.convert`."""

from __future__ import annotations

import warnings
from collections.abc import Iterable
from enum import Enum
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from toco_py.compat.settings import OpsSet, Optimize, RepresentativeDataset
from toco_py.errors import ConversionError, suggestion
from toco_py.importers.request import Request
from toco_py.importers.source import DEFAULT_SIGNATURE, Source
from toco_py.transforms.options import INTEGER_MODES

if TYPE_CHECKING:
    from toco_py.compat.converter import TFLiteConverter

_Enum = TypeVar("_Enum", bound=Enum)
_INT16X8 = OpsSet.EXPERIMENTAL_TFLITE_BUILTINS_ACTIVATIONS_INT16_WEIGHTS_INT8
_KERAS_ENDPOINT = "serve"
_FLOAT_SETS = {OpsSet.TFLITE_BUILTINS, OpsSet.SELECT_TF_OPS}


def options_for(converter: TFLiteConverter, source: Source) -> dict[str, Any]:
    sets = members(OpsSet, converter.target_spec.supported_ops, "target_spec.supported_ops")
    if OpsSet.EXPERIMENTAL_STABLEHLO_OPS in sets:
        raise ConversionError("StableHLO output is not supported. Use OpsSet.TFLITE_BUILTINS")
    options = {"flex_ops": OpsSet.SELECT_TF_OPS in sets, "custom_ops": bool(converter.allow_custom_ops)}
    if Optimize.EXPERIMENTAL_SPARSITY in members(Optimize, converter.optimizations, "optimizations"):
        options["sparse_weights"] = True
    return options | _quantization(converter, sets, source) | converter.options


def signatures_for(source: Source) -> list[str]:
    """All but Keras's second name for the default signature: `get_signature_runner()` needs a key if there are two."""
    twins = [DEFAULT_SIGNATURE, _KERAS_ENDPOINT]
    if not {*twins} <= {*source.signature_keys}:
        return []
    default, endpoint = source.read(Request(signatures=twins), {}).signatures
    return [key for key in source.signature_keys if key != _KERAS_ENDPOINT or endpoint.graph is not default.graph]


def members(enum: type[_Enum], values: Any, setting: str) -> set[_Enum]:
    """Takes our members, TensorFlow's or their names, alone or in a collection."""
    names = [getattr(value, "name", value) for value in _as_list(values)]
    for name in names:
        if not isinstance(name, str) or name not in enum.__members__:
            raise ConversionError(f"{setting} cannot hold {name!r}. {suggestion(str(name), enum.__members__)}")
    return {enum[name] for name in names}


def _as_list(values: Any) -> list[Any]:
    if isinstance(values, Iterable) and not isinstance(values, str):
        return list(values)
    return [] if values is None else [values]


def _dtype(value: Any, setting: str, choices: tuple[str, ...] = ("float32", "int8", "uint8", "int16")) -> str:
    """Takes TensorFlow's dtypes, NumPy's and their names."""
    name = np.dtype(value).name if isinstance(value, type) else str(getattr(value, "name", value))
    if name not in choices:
        raise ConversionError(f"{setting} cannot be {name}. Choose among {', '.join(choices)}")
    return name


def _quantization(converter: TFLiteConverter, sets: set[OpsSet], source: Source) -> dict[str, Any]:
    optimizations = members(Optimize, converter.optimizations, "optimizations") - {Optimize.EXPERIMENTAL_SPARSITY}
    types = {
        _dtype(each, "target_spec.supported_types", ("float32", "float16", "int8", "uint8", "int16"))
        for each in _as_list(converter.target_spec.supported_types)
    }
    inference_type = _dtype(converter.inference_type or "float32", "inference_type", ("float32", "int8", "uint8"))
    samples = _samples(converter.representative_dataset)
    needs_integers = bool(sets & {OpsSet.TFLITE_BUILTINS_INT8, _INT16X8}) or types == {"int8"}

    options: dict[str, Any] = {}
    boundary = "float32"  # the type of inputs and outputs, where none is named
    if inference_type != "float32" and not (optimizations and samples is not None):  # TOCO's flow
        options["quantize"] = boundary = inference_type
    elif not optimizations:
        if samples is not None or needs_integers or "float16" in types:
            warnings.warn("nothing is quantized, because `optimizations` lacks Optimize.DEFAULT", stacklevel=8)
    elif "float16" in types and not types & {"int8", "uint8"} and not needs_integers:
        options["quantize"] = "float16"
    elif types == {"float32"} and not needs_integers:
        pass
    elif samples is not None or source.has_trained_ranges:
        options = {"quantize": "int16x8" if _INT16X8 in sets else "int8", "calibration": samples}
        options["integer_only"] = (needs_integers and not sets & _FLOAT_SETS) or types == {"int8"}
    elif needs_integers:
        raise ConversionError("integer quantization needs samples. Set representative_dataset")
    else:
        options["quantize"] = "dynamic"

    if options.get("quantize") not in (None, "float16"):
        if converter._experimental_disable_per_channel:
            options["per_tensor"] = "all"
        elif converter._experimental_disable_per_channel_quantization_for_dense_layers:
            options["per_tensor"] = "dense"
    if converter.quantized_input_stats:
        options["input_stats"] = {name: tuple(map(float, x)) for name, x in converter.quantized_input_stats.items()}
    if converter.default_ranges_stats is not None:
        options["default_range"] = tuple(map(float, converter.default_ranges_stats))
    for side in ("input", "output"):
        setting = f"inference_{side}_type"
        dtype = _dtype(getattr(converter, setting) or boundary, setting)
        if dtype != "float32":
            is_integer = converter.options.get("quantize", options.get("quantize")) in INTEGER_MODES
            if not is_integer and not (side == "input" and converter.quantized_input_stats):
                raise ConversionError(
                    f"{setting} = {dtype} needs an integer model. Set optimizations and representative_dataset"
                )
        if dtype != "float32" or boundary != "float32":
            options[f"{side}_type"] = dtype
    return options


def _samples(dataset: Any) -> Iterable[Any] | None:
    function = getattr(dataset, "input_gen", dataset)
    return RepresentativeDataset(function) if callable(function) else function
