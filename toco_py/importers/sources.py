"""Recognises the format of a model by its first bytes, and opens it."""

from __future__ import annotations

import importlib
import os
import re
from collections.abc import Collection, Mapping
from pathlib import Path

from toco_py.errors import ConversionError
from toco_py.importers.files import PathLike, first_bytes
from toco_py.importers.request import as_names
from toco_py.importers.source import Source

# A pattern for the start of a file, and the module whose `open_source(path, tags)` reads it. The first match wins.
FORMATS = {
    rb".{4}TFL3": "toco_py.importers.tflite.source",
    rb"\x89HDF|PK\x03\x04.{26}metadata\.json": "toco_py.importers.keras.files",
    rb"\x08[\x03-\x1f][\x12\x1a\x22\x28\x32\x3a\x42]": "toco_py.importers.onnx.files",
    rb"PK.{28}[^/]*/(data\.pkl|data/|code/|\.data/|archive_format)|\x80\x02\x8a\x0al": "toco_py.importers.onnx.pytorch",
    rb"PK\x03\x04|\x1f\x8b|.{257}ustar": "toco_py.importers.archives",
}
# A binary graph can start with nearly any bytes. This reader also takes folders and checkpoints.
_LAST_RESORT = "toco_py.importers.tensorflow.files"
_FOREIGN_STARTS = {
    rb"\x93NUMPY|GGUF|.{4}\0{4}\{\"": "a file of arrays without a graph. Export the model to ONNX, or as a SavedModel",
    rb"\s*\{\s*\"": "JSON, such as a TensorFlow.js model. Convert the model that it was made from",
    rb"(?i)\s*<(!doctype|html)": "a web page. Download the model's raw file",
    rb"\xff\xfe|\xfe\xff": "UTF-16 text. If it is a text graph, save it as UTF-8",
    rb"model_checkpoint_path": "a list of checkpoints. Name the .meta file of one of them",
    rb"\x80[\x02-\x05]": "a Python pickle. Export the model to ONNX, or as a SavedModel",
}


def open_model(model: PathLike | Source, tags: Collection[str] | None = None) -> Source:
    """`tags` picks one of the graphs of a SavedModel that has several."""
    if isinstance(model, Source):
        return model
    if not isinstance(model, str | os.PathLike):
        raise ConversionError(
            f"a {type(model).__name__} is not a path. For a live model, use a from_ method of TFLiteConverter"
        )
    path, tags = Path(model), tags and as_names(tags, "--tags")
    start = first_bytes(path) if path.is_file() else b""
    is_keras_folder = (path / "model.weights.h5").is_file() and (path / "config.json").is_file()
    reader = _first_match(FORMATS, b"\x89HDF" if is_keras_folder else start)
    try:
        source: Source = importlib.import_module(reader or _LAST_RESORT).open_source(path, tags)
    except ConversionError:
        if not reader and (what := _first_match(_FOREIGN_STARTS, start)):
            raise ConversionError(f"{path} is not a TensorFlow model but {what}") from None
        raise
    return source


def _first_match(table: Mapping[bytes, str], start: bytes) -> str | None:
    return next((value for pattern, value in table.items() if start and re.match(pattern, start, re.DOTALL)), None)
