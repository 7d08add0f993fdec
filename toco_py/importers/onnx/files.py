"""Opens an ONNX file."""

from __future__ import annotations

from collections.abc import Collection
from pathlib import Path

from google.protobuf.message import DecodeError

from toco_py.errors import damaged
from toco_py.importers.files import refuse_tags
from toco_py.importers.onnx.source import OnnxSource
from toco_py.importers.onnx.tensors import Tensors
from toco_py.importers.source import Source
from toco_py.model import weights
from toco_py.schema.onnx_protos import ModelProto

_MOST_BYTES = 2**31 - 1  # of any protobuf


def open_source(path: Path, tags: Collection[str] | None) -> Source:
    refuse_tags(path, tags)
    contents, model = weights.map_file(path), ModelProto()
    if contents.size > _MOST_BYTES:
        raise damaged(path, "it is over 2 GB, where weights must be saved as external data")
    try:
        model.ParseFromString(contents.data)
    except DecodeError:
        raise damaged(path, "it is cut short, or is not an ONNX model") from None
    weights.release(contents)
    if not model.graph.output:
        raise damaged(path, "it holds no graph with outputs")
    tensors = Tensors(path, contents)
    return OnnxSource(path, tensors.without_large_weights(model), tensors)
