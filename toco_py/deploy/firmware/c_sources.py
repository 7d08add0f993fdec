"""Writes a .tflite file as sources for firmware that runs it with TFLite Micro."""

import re
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import numpy as np

from toco_py import ops
from toco_py.deploy.firmware.arena import Arena, arena_of
from toco_py.deploy.firmware.c_text import BANNER, element_type, header, string
from toco_py.deploy.firmware.run_sources import run_header, run_source
from toco_py.errors import ConversionError
from toco_py.exporters.atomic import make_folder, replacing
from toco_py.importers.request import Request
from toco_py.importers.tflite.source import is_tflite, open_tflite
from toco_py.input_files import finish_reading
from toco_py.model import Array, Model, costs, weights
from toco_py.transforms.options import SampleSource
from toco_py.transforms.targets.firmware import ETHOS_U, trust_declared_shapes
from toco_py.transforms.targets.micro import kernels

_BYTES_PER_LINE = 16
_BYTES_PER_PIECE = 4096 * _BYTES_PER_LINE
_LONGEST_NAME = 60
_SPELLINGS = {"Cumsum": "CumSum", "Matmul": "MatMul", "Padv2": "PadV2", "Lstm": "LSTM"}
_CUSTOM_METHODS = kernels.CUSTOM_KERNELS | {ETHOS_U: "AddEthosU"}


class Export(NamedTuple):
    """What `export_c` wrote."""

    files: list[Path]
    arena: Arena
    operators: list[str]  # those that the resolver adds


def write_sources(path: Path, folder: Path, name: str | None, test_vector: bool | SampleSource) -> Export:
    """Without `name`, the model's file gives it."""
    if name is not None and not (isinstance(name, str) and re.fullmatch(r"[A-Za-z]\w*", name, re.ASCII)):
        raise ConversionError(f"{name!r} cannot start the names in C. Use a letter, then letters, digits and _")
    name = name or _identifier(path.stem)
    read, contents = _read(path), weights.map_file(path)
    arena = arena_of(path, read)
    kinds = [kernels.builtin(op) for graph in read.graphs for op in graph]
    builtins = sorted({kind.code for kind in kinds if not isinstance(kind, ops.Custom)})
    customs = sorted({kind.custom_code for kind in kinds if isinstance(kind, ops.Custom)})
    texts: dict[Path, Iterable[bytes]] = {
        folder / f"{name}_data.h": [_data_header(name, read, len(contents), arena).encode()],
        folder / f"{name}_data.cc": _array(name, contents),
        folder / f"{name}_ops.h": [_resolver(name, builtins, customs).encode()],
        folder / f"{name}_run.h": [run_header(name, read.graphs[0]).encode()],
        folder / f"{name}_run.cc": [run_source(name, read.graphs[0], _own(customs)).encode()],
    }
    if test_vector is not False:
        from toco_py.deploy.firmware import self_test

        vectors = self_test.make_vectors(contents.tobytes(), read, None if test_vector is True else test_vector)
        texts[folder / f"{name}_test.h"] = [self_test.self_test_header(name).encode()]
        texts[folder / f"{name}_test.cc"] = [self_test.self_test_source(name, read, vectors).encode()]
    make_folder(folder)
    with ExitStack() as stack:
        for target, text in texts.items():
            stack.enter_context(replacing(target)).writelines(text)
        finish_reading()
    return Export(list(texts), arena, builtins + customs)


def _read(path: Path) -> Model:
    """With the sizes that the file declares, which are the ones that Micro uses."""
    if not is_tflite(path):
        raise ConversionError(f"{path} is not a .tflite file. Make one with: toco-py convert --target micro")
    source = open_tflite(path)
    model = source.read(Request(), {})
    first = model.signatures[0]
    declared = {
        name: x.file_fields["shape"].tolist()
        for name, x in zip(first.inputs, first.graph.inputs, strict=True)
        if x.file_fields and "shape" in x.file_fields
    }
    model = source.read(Request(shapes=declared), {}) if declared else model
    for graph in model.graphs:
        trust_declared_shapes(graph)
    try:
        kernels.check_model(model, has_own_kernels=True)
    except ConversionError as error:
        raise ConversionError(f"{error}\nConverting {path} with --target micro rewrites what it can") from None
    return model


def _identifier(text: str) -> str:
    words = "_".join(re.findall("[A-Za-z0-9]+", text))[:_LONGEST_NAME].rstrip("_").lower()
    return words if words[:1].isalpha() else f"model_{words}".rstrip("_")


def _data_header(name: str, model: Model, size: int, arena: Arena) -> str:
    prefix, first = name.upper(), model.signatures[0]
    variables = {op.kind.key() for graph in model.graphs for op in graph if isinstance(op.kind, ops.VarHandle)}
    origin = "Measured with tflite-micro's" if arena.is_measured else "An estimate, not measured, for"
    tensors = [*_side(f"{prefix}_INPUT", first.inputs, first.graph.inputs)]
    tensors += _side(f"{prefix}_OUTPUT", first.outputs, first.graph.outputs)
    lines = [
        f"#define {prefix}_DATA_SIZE {size}\n",
        f"// {origin} reference kernels on a 64-bit host. Align the arena to 16 bytes.",
        "// Another word size or optimized kernels change it: check arena_used_bytes() on the device.",
        f"#define {prefix}_ARENA_SIZE {arena.size}",
        f"#define {prefix}_ARENA_IS_MEASURED {int(arena.is_measured)}",
        f"#define {prefix}_VARIABLE_COUNT {len(variables)}  // for MicroResourceVariables::Create\n",
        "// Where there is a scale: real value = SCALE * (stored value - ZERO_POINT).",
        *tensors,
        f"extern const unsigned char {name}_data[{prefix}_DATA_SIZE];",
    ]
    return header(f"{prefix}_DATA_H_", "#include <stdint.h>", "\n".join(lines))


def _side(prefix: str, names: list[str], arrays: list[Array]) -> Iterator[str]:
    yield f"#define {prefix}_COUNT {len(arrays)}"
    for index, (name, x) in enumerate(zip(names, arrays, strict=True)):
        yield from _description(f"{prefix}_{index}", name, x)
    yield ""


def _description(prefix: str, name: str, x: Array) -> Iterator[str]:
    shape = costs.smallest_shape(x)
    facts: dict[str, object] = {
        "NAME": string(name),
        "TYPE": element_type(x),
        "RANK": len(shape),
        "SHAPE": f"{{{', '.join(map(str, shape or [1]))}}}",
        "ELEMENTS": costs.element_count(x),
        "BYTES": costs.array_bytes(x),
    }
    if x.quantization and x.quantization.scale.size == 1 and np.isfinite(x.quantization.scale).all():
        facts["SCALE"] = f"{x.quantization.scale.item():.8e}f"
        facts["ZERO_POINT"] = f"({x.quantization.zero_point.item()})"
    return (f"#define {prefix}_{fact} {value}" for fact, value in facts.items())


def _array(name: str, contents: np.ndarray) -> Iterator[bytes]:
    start = f'{BANNER}#include "{name}_data.h"\n\n'
    yield f"{start}alignas(16) const unsigned char {name}_data[{name.upper()}_DATA_SIZE] = {{".encode()
    spelt = np.array([b" 0x%02x," % value for value in range(256)])
    width = spelt.itemsize * _BYTES_PER_LINE
    for at in range(0, len(contents), _BYTES_PER_PIECE):
        text = spelt[contents[at : at + _BYTES_PER_PIECE]].tobytes()
        yield b"\n ".join([b"", *(text[line : line + width] for line in range(0, len(text), width))])
    yield b"\n};\n"


def resolver_method(code: str) -> str:
    """MicroMutableOpResolver's name for adding a builtin."""
    return "Add" + "".join(_SPELLINGS.get(word, word) for word in code.title().split("_"))


def _own(customs: list[str]) -> list[str]:
    """Those whose kernels the user supplies."""
    return [code for code in customs if code not in _CUSTOM_METHODS]


def _resolver(name: str, builtins: list[str], customs: list[str]) -> str:
    """A template, so that it needs none of Micro's headers, whose paths differ between distributions."""
    prefix, own = name.upper(), _own(customs)
    calls = [f"{resolver_method(code)}()" for code in builtins]
    calls += [f"{_CUSTOM_METHODS[code]}()" for code in customs if code not in own]
    calls += [f"AddCustom({string(code)}, custom_{index})" for index, code in enumerate(own)]
    parameters = "".join(f", Registration* custom_{index}" for index in range(len(own)))
    return "\n".join(
        [
            f"{BANNER}#ifndef {prefix}_OPS_H_\n#define {prefix}_OPS_H_\n",
            f"#define {prefix}_OP_COUNT {max(len(calls), 1)}\n",
            f"// Adds the model's ops to a tflite::MicroMutableOpResolver<{prefix}_OP_COUNT>. Returns true on success.",
            f"template <typename Resolver{', typename Registration' if own else ''}>",
            f"bool {name}_add_ops(Resolver&{' resolver' if calls else ''}{parameters}) {{",
            "  return " + (" &&\n         ".join(f"resolver.{call} == 0" for call in calls) or "true") + ";",
            "}\n\n#endif\n",
        ]
    )
