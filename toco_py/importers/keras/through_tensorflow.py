"""Keras models as TensorFlow traces them in inference mode: live ones, and files that the reader does not know."""

import builtins
import importlib.util
import json
import re
import shutil
import sys
import tempfile
import zipfile
from collections.abc import Collection, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from toco_py.errors import ConversionError
from toco_py.importers.keras.saved import opened
from toco_py.importers.source import DEFAULT_SIGNATURE
from toco_py.importers.tensorflow.tracing import Endpoint, TracedSource, explaining, import_extra

_PURPOSE = "running a Keras model"
_LOAD_IT_YOURSELF = "If you trust the file, load it in Python and pass it to TFLiteConverter.from_keras_model"
_CHECKED_PARTS = re.compile(r"config\.json|metadata\.json|model\.weights\.h5|assets/.+")
_CHANGED_IN_KERAS_3 = r'"hard_sigmoid"|"mask_zero": true|"Masking"'

# What a file may ask Keras to build and call. Keras's own safe mode differs by release, and skips Keras 2's .h5 files.
_CODE_CLASSES = {"__lambda__", "TorchModuleWrapper", "TFSMLayer", "KerasLayer", "ClassMethod", "InstanceMethod"}
_CLASS_MODULES = re.compile(r"(tf_)?keras(\.\w+)*")
_FUNCTION_MODULES = re.compile(r"builtins|(tf_)?keras(\.src)?\.(activations|ops)(\.\w+)*")
_TENSOR_FUNCTIONS = re.compile(
    r"(compat\.v1\.)?((math|nn|linalg|image|signal|bitwise|quantization|__operators__)\.\w+"
    r"|(reduce_|clip_by_|space_to_|batch_to_|depth_to_|tensor_scatter_nd_)\w+|(ones|zeros)(_like)?|(gather|scatter)(_nd)?"
    r"|arg(max|min|sort)|boolean_mask|broadcast_to|cast|concat|convert_to_tensor|einsum|expand_dims|eye|fill|identity"
    r"|norm|one_hot|pad|range|rank|realdiv|repeat|reshape|reverse|roll|sequence_mask|shape|size|slice|sort|split"
    r"|squeeze|stack|stop_gradient|strided_slice|tensordot|tile|transpose|unstack|where)"
)


def open_keras(path: Path, custom_objects: Mapping[str, Any] | None = None) -> TracedSource:
    return trace_keras(load_keras(path, custom_objects))


def load_keras(path: Path, custom_objects: Mapping[str, Any] | None = None) -> Any:
    """Has Keras load a file, unless that would run code from it or read another file."""
    with opened(path) as saved:
        saved.weights.refuse_outside_data()
        is_archive, is_old, config = saved.read_part is not None, saved.version < (3, 0), saved.config
    trusted = {*(custom_objects or ()), *_registered_names()}
    for danger in _dangers(config, trusted):
        raise ConversionError(f"{path} is not loaded, because {danger}.\n{_LOAD_IT_YOURSELF}")
    keras = _import_keras(is_old)
    is_too_new = is_old and keras.__version__.startswith("3")
    way_out = "It is a Keras 2 file. Run: pip install tf-keras" if is_too_new else _LOAD_IT_YOURSELF
    if is_too_new and re.search(_CHANGED_IN_KERAS_3, json.dumps(config)):
        raise ConversionError(f"Keras 3 would compute something else for {path}.\n{way_out}")
    with tempfile.TemporaryDirectory() as folder, explaining(f"Keras cannot load {path}", way_out):
        copy = Path(folder, "model.keras" if is_archive else "model.h5")  # Keras goes by the name
        if is_archive:
            _copy_checked_parts(path, copy)
        elif path.suffix != copy.suffix:
            shutil.copyfile(path, copy)
        return keras.models.load_model(str(copy if copy.exists() else path), custom_objects, compile=False)


def _import_keras(is_old: bool) -> Any:
    if importlib.util.find_spec("keras") and not importlib.util.find_spec("tensorflow"):
        with explaining("Keras cannot be imported", "Run: pip install tensorflow"):
            return importlib.import_module("keras")  # on the user's own backend, which can run a model too
    import_extra("tensorflow", _PURPOSE)
    return import_extra("tf_keras" if is_old and importlib.util.find_spec("tf_keras") else "keras", _PURPOSE)


def _copy_checked_parts(path: Path, copy: Path) -> None:
    """Keras would prefer other weights, such as an .npz file, which may hold a pickle."""
    with opened(path) as saved, zipfile.ZipFile(copy, "w") as archive:
        for name in saved.part_names:
            part = saved.read_part(name) if saved.read_part and _CHECKED_PARTS.fullmatch(name) else None
            if part is not None:
                archive.writestr(name, part.data)


def trace_keras(model: Any) -> TracedSource:
    tf = import_extra("tensorflow", _PURPOSE)
    if not hasattr(model, "layers") or not isinstance(model, tf.__internal__.tracking.Trackable):
        raise ConversionError(
            f"a {type(model).__name__} is not a Keras model on the TensorFlow backend."
            " Pass a keras.Model that was made with KERAS_BACKEND=tensorflow"
        )
    is_keras_2 = hasattr(model, "save_spec")
    if getattr(model, "inputs", None):
        inputs = model.input if is_keras_2 else getattr(model, "_inputs_struct", model.inputs[0])
        arguments: Any = (tf.nest.map_structure(lambda x: tf.TensorSpec(x.shape, x.dtype, x.name), inputs),), {}
    else:  # a subclass knows its inputs from its first call
        arguments = model.save_spec() if is_keras_2 else _first_call(tf, model)
    if not arguments:
        raise ConversionError("the model's input shapes are not known. Call it once, or start it with keras.Input")
    names = []
    places = tf.__internal__.nest.yield_flat_paths(arguments)  # an input in a dict is named by its key
    for index, (place, spec) in enumerate(zip(places, tf.nest.flatten(arguments), strict=True)):
        names.append(place[-1] if isinstance(place[-1], str) else getattr(spec, "name", None) or f"input_{index + 1}")
    output_names = (model.output_names or ()) if is_keras_2 else ()
    endpoint = Endpoint(partial(model, training=False), arguments, names, output_names)
    return TracedSource({DEFAULT_SIGNATURE: endpoint}, model)


def _first_call(tf: Any, model: Any) -> Any:
    def specs(shapes: Any) -> Any:
        if isinstance(shapes, Mapping):
            return {key: specs(each) for key, each in shapes.items()}
        if all(isinstance(size, int | None) for size in shapes):
            return tf.TensorSpec([None, *shapes[1:]] if shapes else [], model.input_dtype)
        return [specs(each) for each in shapes]

    recorded = getattr(model, "_build_shapes_dict", None)
    return recorded and (tuple(map(specs, recorded.values())), {})


def _registered_names() -> list[str]:
    """The classes and functions that the running program has registered with Keras."""
    packages = [sys.modules.get(name) for name in ("keras", "tf_keras")]
    return [name for package in packages if package for name in package.utils.get_custom_objects()]


def _dangers(config: Any, trusted: Collection[str]) -> Iterator[str]:
    pending = [(config, "the model")]
    while pending:
        item, layer = pending.pop()
        if isinstance(item, dict):
            settings = item.get("config")
            if isinstance(settings, dict) and isinstance(settings.get("name"), str):
                layer = f"layer {settings['name']!r}"
            if danger := _danger(item, trusted):
                yield f"{layer} {danger}"
        if isinstance(item, dict | list):
            pending += [(each, layer) for each in (item.values() if isinstance(item, dict) else item)]


def _danger(item: dict[str, Any], trusted: Collection[str]) -> str | None:
    kind, module, settings = str(item.get("class_name")), item.get("module"), item.get("config")
    name = str(settings) if kind == "function" else kind.rpartition(">")[2]
    if name in _CODE_CLASSES or any(item.get(key) == "lambda" for key in ("function_type", "output_shape_type")):
        return "holds Python code"
    if isinstance(item.get("vocabulary"), str):
        return f"reads the file {item['vocabulary']!r}"
    if "function" in item and not isinstance(item["function"], dict):
        # Keras 2 looks a Lambda's function up in any module, and an op layer's anywhere in TensorFlow.
        is_lambda, called = "function_type" in item, str(item["function"])
        if called not in trusted and (is_lambda or not _TENSOR_FUNCTIONS.fullmatch(called)):
            return f"calls {called[:60]!r}"
    if (
        "class_name" not in item
        or module is None
        or (name if kind == "function" else item.get("registered_name")) in trusted
    ):
        return None
    modules = _FUNCTION_MODULES if kind == "function" else _CLASS_MODULES
    if not modules.fullmatch(str(module)) or (module == "builtins" and hasattr(builtins, name)):
        return f"needs {f'{module}.{name}'[:80]!r}, which is not a part of Keras"
    return None
