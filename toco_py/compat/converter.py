"""`tf.lite.TFLiteConverter`, versions 1 and 2, as a thin layer over `toco_py.convert`."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from toco_py import api
from toco_py.compat.settings import Optimize, Settings, TargetSpec, constants
from toco_py.compat.translation import members, options_for, signatures_for
from toco_py.conversion import Conversion
from toco_py.errors import ConversionError
from toco_py.exporters.atomic import check_destination
from toco_py.importers.files import PathLike, check_output
from toco_py.importers.request import Sizes, as_names, make_request
from toco_py.importers.source import Source
from toco_py.importers.sources import open_model
from toco_py.input_files import watch
from toco_py.keywords import public
from toco_py.transforms.options import Observer

Shapes = Mapping[str, Sizes | None]


class _Selection(NamedTuple):
    open: Callable[[], Source]  # called at each conversion, so that a live model's newest weights count
    arguments: dict[str, Any]  # of `toco_py.convert`
    path: PathLike | None = None


class TFLiteConverter(Settings):
    """Make one with a `from_` method, set its attributes, and call `convert`."""

    optimizations: Collection[Any] = ()
    representative_dataset: Any = None
    target_spec = TargetSpec()
    inference_input_type: Any = None
    inference_output_type: Any = None
    allow_custom_ops = False
    _experimental_disable_per_channel = False
    _experimental_disable_per_channel_quantization_for_dense_layers = False

    # Version 1
    inference_type: Any = "float32"
    quantized_input_stats: Mapping[str, tuple[float, float]] = {}
    default_ranges_stats: tuple[float, float] | None = None
    output_format = constants.TFLITE
    dump_graphviz_dir: PathLike | None = None
    dump_graphviz_video = False
    conversion_summary_dir: PathLike | None = None

    # Not in TensorFlow
    options: dict[str, Any] = {}  # further keyword arguments for `toco_py.convert`
    conversion: Conversion | None = None  # what the last `convert` made

    needless = dict.fromkeys(
        """experimental_new_converter experimental_new_quantizer experimental_new_dynamic_range_quantizer
        experimental_enable_mlir_converter experimental_enable_resource_variables experimental_lower_to_saved_model
        _experimental_new_quantizer _experimental_lower_tensor_list_ops _experimental_disable_batchmatmul_unfold
        _experimental_enable_composite_direct_lowering canonicalizing_inf_as_min_max_float
        drop_control_dependency""".split(),  # noqa: SIM905
        True,
    ) | dict.fromkeys(
        """_experimental_default_to_single_batch_in_tensor_list_ops _experimental_unfold_large_splat_constant
        _experimental_enable_dynamic_update_slice _experimental_guarantee_all_funcs_one_use
        _experimental_allow_all_select_tf_ops _experimental_disable_fuse_mul_and_fc _experimental_use_buffer_offset
        _experimental_unsafe_fuse_dynamic_shaped_broadcast _experimental_variable_quantization
        _experimental_reduce_type_precision legalize_custom_tensor_list_ops exclude_conversion_metadata
        serialize_debug_metadata model_origin_framework enable_timing reorder_across_fake_quant
        change_concat_input_ranges""".split(),  # noqa: SIM905
        False,
    )
    unsupported = dict.fromkeys(
        """saved_model_dir unfold_batchmatmul experimental_use_stablehlo_quantizer
        experimental_stablehlo_quantizer_config
        _experimental_calibrate_only _experimental_sparsify_model _experimental_preserve_assert_op
        _experimental_low_bit_qat _experimental_strict_qdq _experimental_qdq_conversion_mode
        _experimental_tf_quantization_mode _experimental_quantization_options
        _experimental_full_integer_quantization_bias_type ir_dump_dir ir_dump_pass_regex ir_dump_func_regex
        print_ir_before print_ir_after print_ir_module_scope elide_elementsattrs_if_larger""".split(),  # noqa: SIM905
        False,
    )

    _selection: _Selection = None  # type: ignore[assignment]

    def __init__(self, selection: _Selection) -> None:
        if not isinstance(selection, _Selection):
            raise ConversionError("make a converter with one of its from_ methods, such as from_saved_model")
        self._selection = selection
        self.optimizations, self.target_spec = set(), TargetSpec()
        self.quantized_input_stats, self.options = {}, {}

    @classmethod
    def from_saved_model(
        cls,
        saved_model_dir: PathLike,
        signature_keys: Sequence[str] | None = None,
        tags: Collection[str] | None = None,
        *,
        input_arrays: Sequence[str] | None = None,
        input_shapes: Shapes | None = None,
        output_arrays: Sequence[str] | None = None,
        tag_set: Collection[str] | None = None,
        signature_key: str | None = None,
    ) -> TFLiteConverter:
        """The arguments after `tags` are version 1's."""
        arguments = _part(input_arrays, output_arrays, input_shapes) | {
            "signatures": signature_keys or signature_key or ()
        }
        return cls(_Selection(lambda: open_model(saved_model_dir, tags or tag_set), arguments, saved_model_dir))

    @classmethod
    def from_frozen_graph(
        cls,
        graph_def_file: PathLike,
        input_arrays: Sequence[str] | None,
        output_arrays: Sequence[str] | None,
        input_shapes: Shapes | None = None,
    ) -> TFLiteConverter:
        arguments = _part(input_arrays, output_arrays, input_shapes)
        return cls(_Selection(lambda: open_model(graph_def_file), arguments, graph_def_file))

    @classmethod
    def from_keras_model(cls, model: Any) -> TFLiteConverter:
        from toco_py.importers.keras.through_tensorflow import trace_keras

        if isinstance(model, str | Path):
            return cls.from_keras_model_file(model)
        return cls(_Selection(lambda: trace_keras(model), {}))

    @classmethod
    def from_keras_model_file(
        cls,
        model_file: PathLike,
        input_arrays: Sequence[str] | None = None,
        input_shapes: Shapes | None = None,
        output_arrays: Sequence[str] | None = None,
        custom_objects: Mapping[str, Any] | None = None,
    ) -> TFLiteConverter:
        from toco_py.importers.keras.through_tensorflow import open_keras

        arguments = _part(input_arrays, output_arrays, input_shapes)
        opener = partial(open_keras, custom_objects=custom_objects) if custom_objects else open_model
        return cls(_Selection(lambda: opener(Path(model_file)), arguments, model_file))

    @classmethod
    def from_concrete_functions(cls, funcs: Sequence[Any], trackable_obj: Any = None) -> TFLiteConverter:
        from toco_py.importers.tensorflow.tracing import trace_functions

        functions = [funcs] if callable(funcs) else list(funcs)
        return cls(_Selection(lambda: trace_functions(functions, trackable_obj), {}))

    @classmethod
    def from_session(cls, sess: Any, input_tensors: Sequence[Any], output_tensors: Sequence[Any]) -> TFLiteConverter:
        from toco_py.importers.tensorflow.tracing import SessionSource

        inputs, outputs = ([x.name.removesuffix(":0") for x in side] for side in (input_tensors, output_tensors))
        shapes = {name: x.shape for name, x in zip(inputs, input_tensors, strict=True)}
        source = SessionSource(sess, outputs)  # at once, as the session may be closed before `convert`
        return cls(_Selection(lambda: source, _part(inputs, outputs, shapes)))

    @property
    def post_training_quantize(self) -> bool:
        return Optimize.DEFAULT in members(Optimize, self.optimizations, "optimizations")

    @post_training_quantize.setter
    def post_training_quantize(self, value: bool) -> None:
        self.optimizations = [Optimize.DEFAULT] if value else []

    @property
    def target_ops(self) -> Collection[Any]:
        return self.target_spec.supported_ops

    @target_ops.setter
    def target_ops(self, value: Collection[Any]) -> None:
        self.target_spec.supported_ops = value

    @public
    def get_input_arrays(self) -> list[str]:
        """The names of the inputs, in order."""
        arguments = self._selection.arguments
        if arguments.get("inputs"):
            return [name.removesuffix(":0") for name in as_names(arguments["inputs"], "--input")]
        request = make_request(outputs=arguments.get("outputs", ()), signatures=arguments.get("signatures", ()))
        return self._selection.open().read(request, {}).signatures[0].inputs

    def convert(self) -> bytes:
        """The .tflite file. Raises ConversionError if there can be none."""
        return self._write(None, Observer()).contents

    def write(self, output: PathLike, observer: Observer = Observer()) -> Conversion:  # noqa: B008
        """Like `convert`, but streams the result to a file, which takes less memory."""
        return self._write(output, observer)

    @public
    def _write(self, output: PathLike | None, observer: Observer) -> Conversion:
        if self.output_format not in (constants.TFLITE, constants.GRAPHVIZ_DOT):
            raise ConversionError("output_format must be constants.TFLITE or constants.GRAPHVIZ_DOT")
        if self.dump_graphviz_video and not self.dump_graphviz_dir:
            raise ConversionError("dump_graphviz_video needs a folder. Set dump_graphviz_dir")
        if self.dump_graphviz_dir or self.conversion_summary_dir:
            from toco_py.deploy.inspect import pictures

            if self.dump_graphviz_dir:
                observer = pictures.drawing_phases(observer, Path(self.dump_graphviz_dir), self.dump_graphviz_video)
            if self.conversion_summary_dir:
                observer = pictures.summarizing(observer, Path(self.conversion_summary_dir))
        if output is not None:  # before opening, which may trace a model
            check_destination(output)
            if self._selection.path is not None:
                check_output(output, self._selection.path)
        if self._selection.path is not None:
            watch(Path(self._selection.path))
        source = self._selection.open()
        output_format = "dot" if self.output_format == constants.GRAPHVIZ_DOT else "tflite"
        arguments: dict[str, Any] = {"observer": observer, "output_format": output_format, **self._selection.arguments}
        arguments |= options_for(self, source)
        if not arguments.get("signatures") and not arguments.get("outputs"):
            arguments["signatures"] = signatures_for(source)
        self.conversion = api.convert(source, output, **arguments)
        return self.conversion

    def _hint(self, name: str, choices: list[str]) -> str:
        return super()._hint(name, choices) if not hasattr(TargetSpec, name) else f"Did you mean 'target_spec.{name}'?"


class TocoConverter(TFLiteConverter):
    """The same, with the arguments of `from_saved_model` in version 1's order."""

    @classmethod
    def from_saved_model(  # type: ignore[override]
        cls,
        saved_model_dir: PathLike,
        input_arrays: Sequence[str] | None = None,
        input_shapes: Shapes | None = None,
        output_arrays: Sequence[str] | None = None,
        tag_set: Collection[str] | None = None,
        signature_key: str | None = None,
    ) -> TFLiteConverter:
        return super().from_saved_model(
            saved_model_dir,
            tags=tag_set,
            input_arrays=input_arrays,
            input_shapes=input_shapes,
            output_arrays=output_arrays,
            signature_key=signature_key,
        )


def _part(inputs: Sequence[str] | None, outputs: Sequence[str] | None, shapes: Shapes | None) -> dict[str, Any]:
    """A shape may be a tf.TensorShape, even one of unknown rank."""
    known = {name: x for name, x in (shapes or {}).items() if x is not None and getattr(x, "rank", 0) is not None}
    return {"inputs": inputs or (), "outputs": outputs or (), "shapes": {name: list(x) for name, x in known.items()}}
