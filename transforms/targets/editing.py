"""Changes a model that is at hand only as a file's bytes, as it is for a runtime."""

import io
from collections.abc import Callable

from toco_py.exporters.tflite import write_model
from toco_py.importers.tflite.source import read_tflite
from toco_py.input_files import scratch_folder
from toco_py.model import Model


def edited(contents: bytes, edit: Callable[[Model], bool]) -> bytes:
    """`edit` says whether it changed the model."""
    path = scratch_folder() / "model.tflite"
    path.write_bytes(contents)
    model = read_tflite(path)
    if not edit(model):
        return contents
    for graph in model.graphs:
        graph.sort()
    file = io.BytesIO()
    write_model(model, file)
    return file.getvalue()
