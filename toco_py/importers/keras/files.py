"""Opens a Keras model as a source."""

from __future__ import annotations

from collections.abc import Collection
from pathlib import Path

from toco_py.errors import ConversionError
from toco_py.importers.files import refuse_tags
from toco_py.importers.keras.hdf5 import text_of
from toco_py.importers.keras.layers import UnknownModelError, parse_layer
from toco_py.importers.keras.saved import opened
from toco_py.importers.keras.source import KerasSource
from toco_py.importers.keras.weights import bind_listed_weights, bind_weights_by_class
from toco_py.importers.source import Source


def open_source(path: Path, tags: Collection[str] | None) -> Source:
    refuse_tags(path, tags)
    try:
        return _read(path)
    except UnknownModelError as error:
        cause = str(error)
    from toco_py.importers.keras.through_tensorflow import open_keras

    try:
        return open_keras(path)
    except ConversionError as error:
        raise ConversionError(f"in {path}, {cause}.\nThrough its framework: {error}") from None


def _read(path: Path) -> Source:
    with opened(path) as saved:
        if saved.version < (2, 0):
            raise ConversionError(f"{path} is from Keras 1. Load it in Keras 2, and save it again")
        model = parse_layer(saved.config, saved.version)
        if saved.read_part:
            bind_weights_by_class(model, saved.weights, saved.read_part)
        else:
            bind_listed_weights(model, saved.weights)
            has_filters = any(data.ndim > 2 for layer in model.descendants() for data in layer.weights.values())
            if has_filters and text_of(saved.weights.attributes().get("backend")) == "theano":
                raise ConversionError(
                    f"{path} was saved with Theano, which flips filters."
                    " Load it in Keras 2.2 with the TensorFlow backend, and save it again"
                )
        return KerasSource(path, model)
