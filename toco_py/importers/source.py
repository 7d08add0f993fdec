"""What every reader offers. Whoever needs to know about a source asks it, and never tests its class."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np

from toco_py.errors import ConversionError, suggestion
from toco_py.importers.request import Request
from toco_py.model import Graph, Model, Type

DEFAULT_SIGNATURE = "serving_default"
Values = dict[str, np.ndarray]


class SourceFacts(NamedTuple):
    """What `inspect` says of a source before converting it."""

    format: str
    operators: Counter[str] | None = None  # its own ops, if those are not builtins
    likely_inputs: list[str] | None = None  # if it declares none
    likely_outputs: list[str] | None = None
    least_runtime_version: str | None = None  # as a .tflite file's operators state it


class Reference(Protocol):
    """What a converted file is compared with."""

    name: str

    def run(self, key: str, inputs: Values, watched: Collection[str] = ()) -> Values:
        """The outputs of a signature of the request, and those watched tensors that it can see. State carries over."""


class Source:
    """An opened model. Only `read` and `describe` must be overridden."""

    path: Path
    dialect: str | None = None  # as its ops name it, or None if it holds builtins
    framework: str | None = None  # the module that runs it, for `verify`

    def read(self, request: Request, inferred: Mapping[str, Type]) -> Model:
        """A fresh model of the requested part. `inferred` has the output types of `upstream_of_inputs`."""
        raise NotImplementedError

    def describe(self) -> SourceFacts:
        raise NotImplementedError

    @property
    def holds_builtins(self) -> bool:
        return self.dialect is None

    @property
    def signature_keys(self) -> list[str]:
        """Those that a request may name, the default one first."""
        return []

    def check_signatures(self, request: Request) -> None:
        for key in request.signatures:
            if key not in self.signature_keys:
                raise ConversionError(f"{self.path} has no signature {key!r}. {suggestion(key, self.signature_keys)}")

    @property
    def has_trained_ranges(self) -> bool:
        """Whether it was trained for quantization."""
        return False

    @property
    def hides_tensors(self) -> bool:
        """Whether its framework cannot show the tensors inside it."""
        return True

    def initializer(self) -> Graph | None:
        """The graph that runs once on loading, to fill tables and variables."""
        return None

    def upstream_of_inputs(self, request: Request) -> Model | None:
        """A model whose outputs are the inputs that cut the graph where no shape is declared, to infer them."""
        return None

    def fallback(self) -> Source | None:
        """Another reading of the model, to be tried if nodes of this one are refused."""
        return None

    def cut_after(self, refused: Collection[str], request: Request) -> list[str]:
        """The values of --input that leave out these nodes, if the model starts with them."""
        return []

    def reference(self, request: Request) -> Reference:
        """The requested part, run by its framework."""
        raise NotImplementedError

    def is_safe_to_run(self, request: Request) -> bool:
        """Whether its framework would do nothing but compute."""
        return True
