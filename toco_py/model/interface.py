"""A model's inputs and outputs, as plain values for its user."""

from __future__ import annotations

from typing import NamedTuple

from toco_py.errors import printable
from toco_py.model import dims
from toco_py.model.array import Array
from toco_py.model.model import Model
from toco_py.schema.dtypes import dtype_name


class TensorInfo(NamedTuple):
    name: str
    dtype: str
    shape: tuple[int | None, ...] | None  # None for an unknown size, or for an unknown rank

    def __str__(self) -> str:
        shape = None if self.shape is None else dims.declared_shape(self.shape)
        return f"{printable(self.name)} {self.dtype}{dims.show(shape)}"


class SignatureInfo(NamedTuple):
    inputs: list[TensorInfo]
    outputs: list[TensorInfo]


def describe_signatures(model: Model) -> dict[str, SignatureInfo]:
    def infos(names: list[str], arrays: list[Array]) -> list[TensorInfo]:
        return [
            TensorInfo(
                name,
                dtype_name(x.dtype),
                None if x.known_shape is None else tuple(dim if isinstance(dim, int) else None for dim in x.shape),
            )
            for name, x in zip(names, arrays, strict=True)
        ]

    return {
        key: SignatureInfo(infos(ins, graph.inputs), infos(outs, graph.outputs))
        for key, graph, ins, outs in model.signatures
    }
