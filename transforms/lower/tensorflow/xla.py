"""JAX exports: a whole StableHLO program, or the XLA ops of older versions of jax2tf."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any
from weakref import WeakKeyDictionary

from toco_py.errors import NodeError
from toco_py.importers.stablehlo.artifact import Program
from toco_py.importers.stablehlo.regions import StableHloOp, TensorType
from toco_py.importers.tensorflow.attributes import Attributes
from toco_py.importers.tensorflow.functions import LibraryFunction
from toco_py.model import Array, dims
from toco_py.ops.source import Function
from toco_py.schema.dtypes import INT32, DType, dtype_name
from toco_py.schema.xla import xla_fields
from toco_py.transforms.compose.einsum import einsum
from toco_py.transforms.lower.tensorflow.dialect import lowers
from toco_py.transforms.resolve.lowering import Lowering
from toco_py.transforms.resolve.phase import Resolver
from toco_py.transforms.resolve.precision import widened_attribute

# A conversion may read a model several times, and lower a loop's body many times.
_PROGRAMS: WeakKeyDictionary[Resolver, dict[bytes, Program]] = WeakKeyDictionary()


def _program(g: Lowering, artifact: bytes) -> Program:
    programs = _PROGRAMS.setdefault(g.resolver, {})
    if artifact not in programs:
        programs[artifact] = Program(artifact)
    return programs[artifact]


def start_parsing(g: Lowering, function: LibraryFunction) -> None:
    """The function's first program is parsed while its variables are read."""
    node = next(node for node in function.definition.node_def if node.op == "XlaCallModule")
    if "module" in node.attr:
        _program(g, node.attr["module"].s)


def _bytes_of(g: Lowering, attribute: str) -> bytes:
    assert isinstance(g.attributes, Attributes)
    return bytes(g.attributes.raw(attribute).s)


@lowers(
    "XlaCallModule",
    also_reads=["module", "version", "Sout", "disabled_checks", "use_shardy_partitioner", "function_list"],
)
def call_module(g: Lowering, *arguments: Array, platforms: list[str]) -> list[Array]:
    main = _program(g, _bytes_of(g, "module")).main
    if len(platforms) > 1:  # the program then asks first which one it runs on
        index = platforms.index("CPU") if "CPU" in platforms else 0
        arguments = (g.constant(index, main.types[0].dtype if main.types[0] else INT32), *arguments)
    if None in main.types or len(main.types) != len(arguments):
        raise NodeError("its program takes tokens for effects, or types that TFLite lacks. Export it without them")
    fitted = [_fitted(g, x, declared) for x, declared in zip(arguments, main.types, strict=True) if declared]
    return main.instantiate(g.graph, fitted)


def _fitted(g: Lowering, x: Array, declared: TensorType) -> Array:
    """An argument with each size that the program was compiled for."""
    g.assume(x, *[None] * len(declared.shape))
    pairs = list(zip(x.shape, declared.shape, strict=False))
    differs = any(isinstance(size, int) and wanted not in (None, size) for size, wanted in pairs)
    dtype = widened_attribute(declared.dtype) if g.resolver.widens_halves else declared.dtype
    if differs or x.rank != len(declared.shape) or x.dtype != dtype:
        raise NodeError(
            f"JAX compiled it for {dtype_name(declared.dtype)}{dims.show(dims.declared_shape(declared.shape))},"
            f" not {dtype_name(x.dtype)}{dims.show(x.shape)}. Export it for that shape, or with polymorphic_shapes"
        )
    if all(wanted in (None, size) for size, wanted in pairs):
        return x
    return g.reshape(x, [g.dim(x, axis) if wanted is None else wanted for axis, wanted in enumerate(declared.shape)])


def _as_stablehlo(g: Lowering, op: str, *inputs: Array, **attributes: Any) -> list[Array]:
    """Leaves the twin of an XLA op for the driver to lower in its turn."""
    kind = StableHloOp(op=op, attrs=attributes, result_count=len(g.node.outputs))
    return g.graph.add_operator(kind, inputs).outputs


def _dimension_numbers(g: Lowering, message: str) -> dict[str, Any]:
    return xla_fields(message, _bytes_of(g, "dimension_numbers"))


_NUMBERS = ("dimension_numbers", "precision_config", "indices_are_sorted")


@lowers("XlaDot", "XlaDotV2", also_reads=_NUMBERS)
def dot(g: Lowering, a: Array, b: Array, *, preferred_element_type: DType | None = None) -> list[Array]:
    fields = _dimension_numbers(g, "DotDimensionNumbers")
    numbers = {name.replace("_batch_", "_batching_"): axes for name, axes in fields.items()}
    result = TensorType(a.dtype if preferred_element_type is None else preferred_element_type, ())
    return _as_stablehlo(g, "dot_general", a, b, dot_dimension_numbers=numbers, result=result)


@lowers("XlaEinsum")
def einstein_sum(g: Lowering, a: Array, b: Array, *, equation: str) -> Array:
    return einsum(g, equation, a, b)


@lowers("XlaConv", "XlaConvV2", also_reads=_NUMBERS)
def convolution(
    g: Lowering,
    x: Array,
    filters: Array,
    *window: Array,
    preferred_element_type: DType | None = None,
    batch_group_count: int = 1,
) -> list[Array]:
    strides, padding, lhs_dilation, rhs_dilation, groups = window
    return _as_stablehlo(
        g,
        "dynamic_conv",
        x,
        filters,
        padding,
        dimension_numbers=_dimension_numbers(g, "ConvolutionDimensionNumbers"),
        result=TensorType(x.dtype if preferred_element_type is None else preferred_element_type, ()),
        window_strides=strides.ints(),
        lhs_dilation=lhs_dilation.ints(),
        rhs_dilation=rhs_dilation.ints(),
        feature_group_count=groups.ints()[0],
        batch_group_count=batch_group_count,
    )


@lowers("XlaGather", also_reads=_NUMBERS)
def gather(g: Lowering, *inputs: Array) -> list[Array]:
    numbers = _dimension_numbers(g, "GatherDimensionNumbers")
    return _as_stablehlo(g, "dynamic_gather", *inputs, dimension_numbers=numbers)


@lowers("XlaScatter", also_reads=_NUMBERS)
def scatter(g: Lowering, *inputs: Array, update_computation: Function) -> list[Array]:
    numbers = _dimension_numbers(g, "ScatterDimensionNumbers")
    numbers["scattered_dims_to_operand_dims"] = numbers.pop("scatter_dims_to_operand_dims")
    return _as_stablehlo(g, "scatter", *inputs, scatter_dimension_numbers=numbers, regions=[update_computation])


@lowers("XlaReduceWindow")
def reduce_window(g: Lowering, *inputs: Array, computation: Function) -> list[Array]:
    return _as_stablehlo(g, "@stablehlo.dynamic_reduce_window", *inputs, regions=[computation])


@lowers("XlaReduce", "XlaVariadicReduce", "XlaVariadicReduceV2")
def reduce(g: Lowering, *inputs: Array, dimensions_to_reduce: list[int], reducer: Function) -> list[Array]:
    return _as_stablehlo(g, "reduce", *inputs, dimensions=dimensions_to_reduce, regions=[reducer])


@lowers("XlaVariadicSort", also_reads=["is_stable"])
def sort(g: Lowering, *inputs: Array, comparator: Function) -> list[Array]:
    *arrays, axis = inputs
    return _as_stablehlo(g, "sort", *arrays, dimension=axis.ints()[0], regions=[comparator])


@lowers("XlaPad")
def pad(g: Lowering, *inputs: Array) -> list[Array]:
    return _as_stablehlo(g, "dynamic_pad", *inputs)


def _coordinates(g: Lowering, corner: Array) -> list[Array]:
    return [g.take(corner, 0, axis) for axis in range(len(corner.values()))]


@lowers("XlaDynamicSlice")
def dynamic_slice(g: Lowering, x: Array, corner: Array, sizes: Array) -> list[Array]:
    return _as_stablehlo(g, "dynamic_slice", x, *_coordinates(g, corner), slice_sizes=g.elements(sizes))


@lowers("XlaDynamicUpdateSlice")
def dynamic_update_slice(g: Lowering, x: Array, update: Array, corner: Array) -> list[Array]:
    return _as_stablehlo(g, "dynamic_update_slice", x, update, *_coordinates(g, corner))


@lowers("XlaOptimizationBarrier")
def barrier(g: Lowering, *values: Array) -> Sequence[Array]:
    return values
