"""Rewrites the tables at the end of supported-ops.md. Run it as `python -m docs.generate_supported_ops`."""

import re
from collections.abc import Sequence
from pathlib import Path

from toco_py import ops
from toco_py.schema.dtypes import FLOAT32, INT8, INT16, TO_TFLITE, UINT8, dtype_name
from toco_py.transforms.quantize.kernels import MISSING_KERNELS
from toco_py.transforms.resolve.dialect import find_dialect
from toco_py.transforms.targets.micro import kernels as micro

PAGE = Path(__file__).with_name("supported-ops.md")
MARK = "<!-- Generated from here on by `python -m docs.generate_supported_ops`. -->\n"

DIALECTS = {"tensorflow": "ops", "keras": "layers and operators", "onnx": "ops", "stablehlo": "ops"}
# Each family, and the modules that hold its lowerings in any dialect.
FAMILIES = {
    "Basics": "basics core tensorflow_nodes custom retired",
    "Arithmetic": "arithmetic elementwise integers merging",
    "Activations and special functions": "activations special",
    "Shapes, slices and gathers": "arrays shapes slicing reshaping rearranging indexing scatter packing",
    "Products and convolutions": "matmul products layers convolution convolutions pools",
    "Normalisation": "normalization",
    "Attention": "attention contrib_attention",
    "Recurrent layers": "recurrent",
    "Reductions and losses": "reductions segments statistics losses",
    "Sorting and searching": "searching sorting counting",
    "Images and detection": "images resize sampling patches colours histograms detection regions",
    "Signals": "fourier signals audio",
    "Linear algebra": "matrices linear_algebra",
    "Control flow and lists": "functional control_flow branches loops lists sequences",
    "Variables and tables": "variables state_updates tables",
    "Sparse tensors and strings": "sparse strings",
    "Preprocessing": "preprocessing",
    "Random numbers": "random stateless_random",
    "Quantization and pruning": "fake_quant packed optimization quantized quantized_operators quantized_dynamically"
    " quantized_blocks",
    "Training": "gradients optimizers",
    "Fused by onnxruntime": "contrib",
    "XLA": "xla",
}
# No model holds these: a reader or another lowering adds them.
OWN_OPS = re.compile(r"toco_py\..*|CheckedValue|FunctionCall|\w+Masks?|(Merge|Split)Steps")


def _table(heading: str, columns: Sequence[str], rows: Sequence[Sequence[str]]) -> list[str]:
    return [f"### {heading}", "", *(f"| {' | '.join(row)} |" for row in (columns, ["---"] * len(columns), *rows)), ""]


def _source_ops(package: str, what: str) -> list[str]:
    dialect = find_dialect(f".{package}")
    family_of = {module: family for family, modules in FAMILIES.items() for module in modules.split()}
    families: dict[str, list[str]] = {family: [] for family in FAMILIES}
    for op, entry in sorted(dialect.entries().items()):
        if entry.is_built_in and not OWN_OPS.fullmatch(op):
            families[family_of[entry.function.__module__.rpartition(".")[2]]].append(op.replace("__", r"\_\_"))
    rows = [(family, ", ".join(names)) for family, names in families.items() if names]
    return _table(f"{dialect.name}: {sum(map(len, families.values()))} {what}", ["Family", "Names"], rows)


def _dtypes(cls: type[ops.Builtin]) -> str:
    taken, others = (", ".join(sorted(map(dtype_name, each))) for each in (cls.dtypes, set(TO_TFLITE) - cls.dtypes))
    return "any" if not others else taken if len(taken) < 4 * len(others) else f"any but {others}"


def _quantized_dtypes(cls: type[ops.Builtin]) -> list[str]:
    if cls.scaling is ops.Scaling.NONE or FLOAT32 not in cls.dtypes:
        return []
    return [dtype_name(dtype) for dtype in (INT8, INT16, UINT8) if cls.code not in MISSING_KERNELS[dtype]]


def _builtin(cls: type[ops.Builtin]) -> list[str]:
    in_litert = _quantized_dtypes(cls)
    in_micro = [name for name in in_litert if name != "uint8" and micro.takes(cls.code, f"quantized_{name}")]
    return [cls.code, f"`{cls.__name__}`", _dtypes(cls), ", ".join(in_litert), ", ".join(in_micro)]


def _builtins() -> list[str]:
    classes = {
        cls.code: cls
        for cls in vars(ops).values()
        if isinstance(cls, type) and issubclass(cls, ops.Builtin) and vars(cls).get("code") not in (None, "", "CUSTOM")
    }
    columns = ["Builtin", "Class in `toco_py.ops`", "Unquantized dtypes", "Quantized, LiteRT", "Quantized, Micro"]
    return _table(f"TFLite: {len(classes)} builtins", columns, [_builtin(classes[code]) for code in sorted(classes)])


def page() -> str:
    tables = [line for package, what in DIALECTS.items() for line in _source_ops(package, what)]
    return "\n".join([PAGE.read_text("utf-8").partition(MARK)[0] + MARK, *tables, *_builtins()])


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
