"""PyTorch's own files, which only PyTorch can run. They are never unpickled."""

from collections.abc import Collection
from pathlib import Path
from typing import NoReturn

from toco_py.errors import ConversionError


def open_source(path: Path, tags: Collection[str] | None) -> NoReturn:
    raise ConversionError(
        f"{path} is a PyTorch checkpoint, which only PyTorch can run. Load the model there, and export it:\n"
        '    torch.onnx.export(model.eval(), (example_input,), "model.onnx")\n'
        "Then convert model.onnx"
    )
