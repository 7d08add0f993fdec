"""Translates between a file that was written with --channels-last and its source."""

from collections.abc import Mapping, Sequence

import numpy as np

from toco_py.importers.request import Request, Sizes
from toco_py.importers.source import Source, Values
from toco_py.model import Model, Signature
from toco_py.transforms.simplify.layout.interface import (
    TO_CHANNELS_FIRST,
    TO_CHANNELS_LAST,
    Moved,
    move_channels,
    permuted,
    recorded,
)


class MovedChannels:
    def __init__(self, source: Source, file: Model) -> None:
        self._moved = recorded(file)
        if self._moved and source.holds_builtins:  # the record may be the source's own
            inherited = recorded(source.read(Request(), {}))
            self._moved = {key: moved for key, moved in self._moved.items() if key not in inherited}

    def request_of_source(self, request: Request) -> Request:
        """Given one with the file's shapes."""
        names = {name for moved in self._moved.values() for name in moved.inputs}

        def of_source(shapes: Mapping[str, Sizes | None]) -> dict[str, Sizes]:
            images = {name: sizes for name, sizes in shapes.items() if name in names and sizes and len(sizes) == 4}
            return {name: permuted(sizes, TO_CHANNELS_FIRST) for name, sizes in images.items()}

        return request._replace(
            inputs={**request.inputs, **of_source(request.inputs)},
            shapes={**request.shapes, **of_source(request.shapes)},
        )

    def inputs_of_source(self, signature: Signature, values: Sequence[np.ndarray]) -> list[np.ndarray]:
        names = self._moved.get(signature.key, Moved()).inputs
        named = zip(signature.inputs, values, strict=True)
        return [_transposed(value, TO_CHANNELS_FIRST) if name in names else value for name, value in named]

    def outputs_of_file(self, signature: Signature, values: Values) -> Values:
        names = self._moved.get(signature.key, Moved()).outputs
        return {
            name: _transposed(value, TO_CHANNELS_LAST) if name in names else value for name, value in values.items()
        }

    def like_file(self, lowered: Model) -> Model:
        """The source in builtins, with its channels moved too."""
        for signature in {each.graph: each for each in lowered.signatures if each.key in self._moved}.values():
            move_channels(signature, self._moved[signature.key])
        return lowered


def _transposed(value: np.ndarray, perm: Sequence[int]) -> np.ndarray:
    """One of another rank is left for the comparison to report."""
    return np.ascontiguousarray(value.transpose(perm)) if value.ndim == len(perm) else value
