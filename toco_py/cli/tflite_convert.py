"""The flags of TensorFlow's `tflite_convert`, given to `toco-py` without a subcommand."""

import argparse
import time
from typing import Any

from toco_py.cli import parsing
from toco_py.cli.convert import print_summary
from toco_py.cli.progress import progress_line
from toco_py.compat.converter import TFLiteConverter
from toco_py.compat.settings import Optimize, constants
from toco_py.errors import ConversionError
from toco_py.schema.protos import CUSTOM_DEFINITIONS, message
from toco_py.transforms.options import Observer

# Flags of the `toco` binary, which came before tflite_convert.
RENAMED = {
    "--input_file": "--graph_def_file",
    "--savedmodel_directory": "--saved_model_dir",
    "--std_value": "--std_dev_values",
    "--std_values": "--std_dev_values",
    "--batch_size": "--input_shapes",
    "--dump_graphviz": "--dump_graphviz_dir",
}
_TYPES = {"FLOAT": "float32", "INT8": "int8", "UINT8": "uint8", "QUANTIZED_UINT8": "uint8"}
_NEEDLESS_SWITCHES = (
    "enable_v1_converter",
    "experimental_new_converter",
    "experimental_new_quantizer",
    "drop_control_dependency",
    "reorder_across_fake_quant",
    "change_concat_input_ranges",
)
# A flag, and another that it makes no sense without.
_NEEDS = (
    ("input_shapes", "input_arrays"),
    ("mean_values", "std_dev_values"),
    ("std_dev_values", "mean_values"),
    ("default_ranges_min", "default_ranges_max"),
    ("default_ranges_max", "default_ranges_min"),
    ("quantize_to_float16", "post_training_quantize"),
    ("dump_graphviz_video", "dump_graphviz_dir"),
    ("custom_opdefs", "allow_custom_ops"),
    ("saved_model_tag_set", "saved_model_dir"),
    ("saved_model_signature_key", "saved_model_dir"),
)


def _words(text: str) -> list[str]:
    return [word.strip() for word in text.split(",") if word.strip()]


def _numbers(text: str) -> list[float]:
    try:
        return [float(word) for word in _words(text)]
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not a list of numbers. Write one like 127.5,127.5") from None


def _shapes(text: str) -> list[list[int | None]]:
    return [parsing.parse_shape(shape) for shape in text.split(":")]


def _truth(text: str) -> bool:
    if text.lower() not in ("true", "false"):
        raise argparse.ArgumentTypeError(f"{text!r} is neither true nor false")
    return text.lower() == "true"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    def switch(*flags: str, help: str) -> None:
        parser.add_argument(*flags, type=_truth, nargs="?", const=True, metavar="true|false", help=help)

    add = parser.add_argument
    add("--output_file", required=True, metavar="FILE", help="the file to write")
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("--graph_def_file", metavar="FILE", help="a frozen GraphDef")
    source.add_argument("--saved_model_dir", metavar="FOLDER", help="a SavedModel")
    source.add_argument("--keras_model_file", metavar="FILE", help="a .keras or .h5 file")
    add("--input_arrays", type=_words, metavar="NAME,...", help="the input tensors")
    add("--input_shapes", type=_shapes, metavar="SHAPE:...", help="their shapes, like 1,224,224,3:1,10")
    add("--output_arrays", type=_words, metavar="NAME,...", help="the output tensors")
    add("--saved_model_tag_set", type=_words, metavar="TAG,...", help="the graph of a SavedModel (default: serve)")
    add("--saved_model_signature_key", type=_words, metavar="KEY,...", help="its signatures (default: all)")
    add("--output_format", type=str.upper, choices=("TFLITE", "GRAPHVIZ_DOT"), help="default: TFLITE")
    add("--inference_type", type=str.upper, choices=_TYPES, default="FLOAT", help="the type to compute in")
    add("--inference_input_type", type=str.upper, choices=_TYPES, help="the inputs' type (default: the same)")
    add("--mean_values", type=_numbers, metavar="X,...", help="for each input: real = (stored - mean) / std_dev")
    add("--std_dev_values", type=_numbers, metavar="X,...", help="for each input")
    add("--default_ranges_min", type=float, metavar="X", help="for activations without a trained range")
    add("--default_ranges_max", type=float, metavar="X", help="likewise")
    switch("--post_training_quantize", "--quantize_weights", help="store weights as int8")
    switch("--quantize_to_float16", help="store them as float16 instead")
    switch("--allow_custom_ops", help="keep ops without builtins as custom ops")
    add("--custom_opdefs", type=_words, metavar="OPDEF,...", help="definitions of custom ops, as protobuf text")
    add("--target_ops", type=_words, metavar="SET,...", help="TFLITE_BUILTINS, SELECT_TF_OPS or both")
    add("--dump_graphviz_dir", metavar="FOLDER", help="draw the graph after each phase")
    switch("--dump_graphviz_video", help="and after each transformation")
    add("--conversion_summary_dir", metavar="FOLDER", help="write those drawings and an HTML report")
    add("--experimental_select_user_tf_ops", metavar="OP,...", help="needless: SELECT_TF_OPS keeps any op")
    for name in _NEEDLESS_SWITCHES:
        switch(f"--{name}", help="needless: it changes nothing")


def run(flags: argparse.Namespace) -> int:
    start = time.perf_counter()
    given = {name for name, value in vars(flags).items() if value is not None and value is not False}
    for name, needed in _NEEDS:
        if name in given and needed not in given:
            raise ConversionError(f"--{name} has no effect without --{needed}. Add that, or remove it")
    if flags.post_training_quantize and flags.inference_type != "FLOAT":
        raise ConversionError("--post_training_quantize keeps the model float. Remove it or --inference_type")
    _define_ops(flags.custom_opdefs or [])

    converter = _converter(flags)
    converter.inference_type = _TYPES[flags.inference_type]
    converter.inference_input_type = _TYPES.get(flags.inference_input_type)
    if flags.mean_values:
        names = converter.get_input_arrays()
        means, deviations = (_by_input(names, flags, each) for each in ("mean_values", "std_dev_values"))
        converter.quantized_input_stats = {name: (means[name], deviations[name]) for name in names}
    if flags.default_ranges_min is not None:
        converter.default_ranges_stats = flags.default_ranges_min, flags.default_ranges_max
    converter.optimizations = [Optimize.DEFAULT] if flags.post_training_quantize else []
    converter.target_spec.supported_types = ["float16"] if flags.quantize_to_float16 else []
    converter.target_spec.supported_ops = flags.target_ops or ["TFLITE_BUILTINS"]
    converter.output_format = getattr(constants, flags.output_format or "TFLITE")
    for name in ("allow_custom_ops", "dump_graphviz_dir", "dump_graphviz_video", "conversion_summary_dir"):
        setattr(converter, name, getattr(flags, name))
    with progress_line() as progress:
        result = converter.write(flags.output_file, Observer(progress=progress))
    print_summary(result, flags.output_file, time.perf_counter() - start)
    return 0


def _converter(flags: argparse.Namespace) -> TFLiteConverter:
    part = {
        "input_arrays": flags.input_arrays,
        "output_arrays": flags.output_arrays,
        "input_shapes": flags.input_shapes and _by_input(flags.input_arrays, flags, "input_shapes"),
    }
    if flags.graph_def_file is not None:
        return TFLiteConverter.from_frozen_graph(flags.graph_def_file, **part)
    if flags.keras_model_file is not None:
        return TFLiteConverter.from_keras_model_file(flags.keras_model_file, **part)
    keys, tags = flags.saved_model_signature_key, flags.saved_model_tag_set
    return TFLiteConverter.from_saved_model(flags.saved_model_dir, keys, tags, **part)


def _by_input(names: list[str], flags: argparse.Namespace, flag: str) -> dict[str, Any]:
    values = getattr(flags, flag)
    if len(values) != len(names):
        raise ConversionError(f"--{flag} has {len(values)} items for {len(names)} inputs. Give one for each input")
    return dict(zip(names, values, strict=True))


def _define_ops(texts: list[str]) -> None:
    """A definition tells the importer an op's outputs, their dtypes and its attributes' defaults."""
    for text in texts:
        from google.protobuf import text_format

        try:
            definition = text_format.Parse(text, message("OpDef")(), allow_unknown_field=True)
        except (text_format.ParseError, RecursionError) as error:
            raise ConversionError(f"--custom_opdefs is not OpDef text: {error}. Separate OpDefs by commas") from None
        CUSTOM_DEFINITIONS.setdefault(definition.name, definition)
