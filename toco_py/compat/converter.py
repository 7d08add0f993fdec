"""`tf.lite.TFLiteConverter`, as a thin layer over `toco_py.convert`."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from toco_py import api
from toco_py.importers.request import Sizes


class TFLiteConverter:
    def __init__(self, model: api.PathLike, **arguments: Any) -> None:
        self._model = model
        self._arguments = arguments

    @classmethod
    def from_saved_model(
        cls,
        saved_model_dir: api.PathLike,
        signature_keys: Sequence[str] | None = None,
        tags: Collection[str] | None = None,
    ) -> TFLiteConverter:
        return cls(saved_model_dir, signatures=signature_keys or (), tags=tags)

    @classmethod
    def from_frozen_graph(
        cls,
        graph_def_file: api.PathLike,
        input_arrays: Sequence[str],
        output_arrays: Sequence[str],
        input_shapes: Mapping[str, Sizes | None] | None = None,
    ) -> TFLiteConverter:
        shapes = {name: shape for name, shape in (input_shapes or {}).items() if shape is not None}
        return cls(graph_def_file, inputs=input_arrays, outputs=output_arrays, shapes=shapes)

    def convert(self) -> bytes:
        return api.convert(self._model, **self._arguments).contents
