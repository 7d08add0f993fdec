"""The table of Keras's lowerings.

A lowering takes the arguments of the layer's call, and by keyword its settings and its weights. One that it neither
takes nor lists in `also_reads` is refused. Those that it lists matter only in training, or follow from the weights.
"""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from functools import cache
from inspect import CO_VARKEYWORDS
from typing import Any

from toco_py.errors import NodeError, listing
from toco_py.importers.keras.layers import Layer, map_leaves
from toco_py.importers.keras.source import DTYPES, KerasOp
from toco_py.importers.keras.tensors import Tensor
from toco_py.model import Array, Operator
from toco_py.schema.dtypes import FLOAT32, FLOAT64, DType
from toco_py.transforms.builder import Builder
from toco_py.transforms.compose.halves import HALVES
from toco_py.transforms.refusals import Refusal
from toco_py.transforms.resolve.dialect import Dialect, Entry
from toco_py.transforms.resolve.lowering import Lowering

# The commonest first.
_MODULES = (
    "core", "activations", "convolutions", "normalization", "merging", "reshaping", "recurrent", "preprocessing",
    "arithmetic", "arrays", "attention", "images", "optimization", "audio", "histograms", "tensorflow_nodes",
)  # fmt: skip
EPSILON = 1e-7  # what `keras.config.epsilon()` gives unless it is changed
_CUT_IT = "Cut it off with --input or --output"
_NEVER_MATTER = frozenset({"name", "seed", "rng_type", "autocast", "dynamic"})
_KNOWN_POLICIES = re.compile(r"(int8_from_)?(float32|(mixed_)?b?float16)|u?int\d+|bool|string")


class _Keras(Dialect):
    def lower(self, g: Lowering, entry: Entry | None, inputs: Sequence[Array]) -> list[Array]:
        if entry is None or not entry.is_built_in:
            return super().lower(g, entry, inputs)
        call, remaining = kind_of(g).call, iter(inputs)
        is_operator = g.op.startswith(("ops.", "tf.", "InputLayer", "TensorFlowOpLayer"))

        def operand(leaf: Any) -> Any:
            if not isinstance(leaf, Tensor):
                return leaf
            x = next(remaining)
            return g.cast(x, FLOAT32) if not is_operator and (x.dtype in HALVES or x.dtype == FLOAT64) else x

        args, kwargs = map_leaves(operand, [call.args, call.kwargs])
        try:
            return g.completed(apply_layer(g, call.layer, args, kwargs))
        except AttributeError as error:
            raise refusal(f"it is given something else in the place of a tensor ({error})") from error

    def unsupported(self, op: Operator) -> Refusal:
        cause = "it holds Python code, which is never run" if op.kind.name == "Lambda" else "its class is not known"
        return Refusal(op.origin, op.kind.name, f"{cause}. {_CUT_IT}")


DIALECT = _Keras("Keras", "toco_py.transforms.lower.keras", _MODULES)
lowers = DIALECT.lowers


def kind_of(g: Builder) -> KerasOp:
    assert isinstance(g, Lowering) and isinstance(g.node.kind, KerasOp)
    return g.node.kind


def layer_of(g: Builder) -> Layer:
    return kind_of(g).call.layer


def unwrapped(layer: Layer) -> Layer:
    """What a wrapper for pruning or quantization holds, or else the layer itself."""
    return layer.children.get("layer", layer)


def apply_layer(
    g: Builder, layer: Layer, args: Sequence[Any], kwargs: Mapping[str, Any], entry: Entry | None = None
) -> Any:
    """`kwargs` take the place of settings and weights of the same names."""
    entry = entry or DIALECT.find(layer.class_name)
    if entry is None:
        raise refusal(f"the class {layer.class_name} of the layer {layer.name!r} inside it is not known")
    if layer.problem:
        raise refusal(layer.problem)
    if not _KNOWN_POLICIES.fullmatch(layer.policy):
        raise refusal(f"its dtype policy {layer.policy!r} is not known")
    given = {**layer.settings, **weights_of(g, layer), **kwargs}
    parameters = _parameters(entry)
    if entry.function.__code__.co_flags & CO_VARKEYWORDS:  # it hands them on to another
        return entry.function(g, *args, **given)
    if "training" not in parameters and given.pop("training", False):
        rates = (each.settings.get(key) for each in layer.descendants() for key in ("dropout", "recurrent_dropout"))
        refuse_training(any(rates))
    unknown = [key for key in given if key not in parameters and key not in entry.also_reads]
    if unknown := [key for key in unknown if key not in _NEVER_MATTER]:
        raise refusal(f"it has settings that are not known: {listing(unknown)}")
    return entry.function(g, *args, **{key: value for key, value in given.items() if key in parameters})


@cache
def _parameters(entry: Entry) -> frozenset[str]:
    code = entry.function.__code__
    return frozenset(code.co_varnames[1 : code.co_argcount + code.co_kwonlyargcount])


def weights_of(g: Builder, layer: Layer) -> dict[str, Array]:
    return {role: g.graph.constant(data, name=f"{layer.name}/{role}") for role, data in layer.weights.items()}


def refusal(cause: str) -> NodeError:
    return NodeError(f"{cause}. {_CUT_IT}")


def refuse_training(is_training: bool) -> None:
    if is_training:
        raise refusal("it is called with training=True")


def choose(table: Mapping[Any, Any], setting: str, value: Any) -> Any:
    if isinstance(value, dict | list) or value not in table:
        raise refusal(f"its {setting} {value!r:.80} is not known")
    return table[value]


def require(setting: str, value: Any, *known: Any) -> None:
    choose(dict.fromkeys(known), setting, value)


def dtype_named(g: Builder, name: Any) -> DType:
    dtype: DType = choose(DTYPES, "dtype", name)
    return FLOAT32 if dtype in HALVES and kind_of(g).widens_halves else dtype


def is_channels_first(data_format: str | None) -> bool:
    require("data_format", data_format, None, "channels_first", "channels_last")
    return data_format == "channels_first"


def per_axis(value: Any, count: int) -> list[Any]:
    return list(value) if isinstance(value, list) else [value] * count


def axes_of(x: Array, axis: int | list[int] | None) -> list[int]:
    """In order, and none negative. None stands for all."""
    every = range(x.rank)
    return list(every) if axis is None else sorted({every[each] for each in per_axis(axis, 1)})


def along(g: Builder, weights: Array, x: Array, axes: Sequence[int]) -> Array:
    """Weights for these axes of `x`, in a shape that broadcasts with it."""
    shape = [g.dim(x, axis) if axis in axes else 1 for axis in range(min(axes, default=x.rank), x.rank)]
    return g.reshape(weights, shape)
