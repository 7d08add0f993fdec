"""Rewrites the tables at the end of supported-ops.md. Run it as `python -m docs.generate_supported_ops`."""

import sys
from pathlib import Path

from toco_py import ops
from toco_py.schema.dtypes import TO_TFLITE, dtype_name
from toco_py.transforms.lower.tensorflow.dialect import DIALECT

PAGE = Path(__file__).with_name("supported-ops.md")
MARK = "<!-- Generated from here on by `python -m docs.generate_supported_ops`. -->\n"


def _tensorflow_ops() -> list[str]:
    families: dict[str, list[str]] = {}
    for op, entry in sorted(DIALECT.entries().items()):
        families.setdefault(entry.function.__module__, []).append(op)
    rows = [
        f"| {(sys.modules[module].__doc__ or '').splitlines()[0].partition('. ')[0].rstrip('.')} | {', '.join(names)} |"
        for module, names in sorted(families.items(), key=lambda family: family[0].rpartition(".")[2])
    ]
    heading = f"### The {len(DIALECT.entries())} TensorFlow ops that have a lowering"
    return [heading, "", "| Family | Ops |", "| --- | --- |", *rows]


def _dtypes(cls: type[ops.Builtin]) -> str:
    taken, others = (", ".join(sorted(map(dtype_name, each))) for each in (cls.dtypes, set(TO_TFLITE) - cls.dtypes))
    return "any" if not others else taken if len(taken) < 4 * len(others) else f"any but {others}"


def _builtins() -> list[str]:
    classes = {
        cls.code: cls
        for cls in vars(ops).values()
        if isinstance(cls, type) and issubclass(cls, ops.Builtin) and vars(cls).get("code") not in (None, "", "CUSTOM")
    }
    rows = [f"| {code} | `{cls.__name__}` | {_dtypes(cls)} |" for code, cls in sorted(classes.items())]
    columns = ["| Builtin | Class in `toco_py.ops` | Unquantized dtypes used |", "| --- | --- | --- |"]
    return [f"### The {len(classes)} builtins", "", *columns, *rows]


def page() -> str:
    return "\n".join([PAGE.read_text().partition(MARK)[0] + MARK, *_tensorflow_ops(), "", *_builtins(), ""])


if __name__ == "__main__":
    PAGE.write_text(page())
