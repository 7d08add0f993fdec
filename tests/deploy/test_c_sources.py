import importlib.util
import re
import runpy
import shutil
import subprocess

import numpy as np
import pytest

import toco_py
from tests.support import DIGITS, ROOT
from tests.transforms.targets.micro.networks import inverted_residuals, random_network
from tests.transforms.targets.micro.running import file_of, runtime
from tests.transforms.targets.micro.samples import Sample, sample
from toco_py import ops
from toco_py.api import export_c
from toco_py.cli import main
from toco_py.deploy.firmware.c_sources import resolver_method
from toco_py.exporters.tflite import write_model
from toco_py.model import Model, Signature

needs_compiler = pytest.mark.skipif(not shutil.which("g++"), reason="needs g++")
FLAGS = ["-std=c++11", "-Wall", "-Wextra", "-Werror", "-pedantic"]
ODD = 'a "b"\n*/ ??/ \\ %s \u00e9\\'

PROGRAM = r"""
#include <cstdint>
#include <cstdio>
#include "NAME_data.h"
#include "NAME_ops.h"

struct Resolver {
  int count = 0;
  METHODS
};

int main() {
  Resolver resolver;
  const int shape[UPPER_INPUT_0_RANK] = UPPER_INPUT_0_SHAPE;
  if (!NAME_add_ops(resolver EXTRA) || resolver.count != UPPER_OP_COUNT) return 1;
  if (reinterpret_cast<std::uintptr_t>(NAME_data) % 16) return 2;
  std::printf("%s|%d|%zu|%.6f|%d|%d|", UPPER_INPUT_0_NAME, shape[1], sizeof(UPPER_OUTPUT_0_TYPE),
              UPPER_INPUT_0_SCALE, UPPER_OUTPUT_0_ZERO_POINT, UPPER_ARENA_SIZE);
  std::fwrite(NAME_data, 1, UPPER_DATA_SIZE, stdout);
}
"""


def compile_and_run(folder, name, methods, extra=""):
    """With a resolver that has these methods and no others."""
    members = "".join(f"template <class... T> int {each}(T...) {{ ++count; return 0; }}\n" for each in methods)
    text = PROGRAM.replace("_NAME,", "_name,").replace("NAME", name).replace("_name,", "_NAME,")
    text = text.replace("UPPER", name.upper()).replace("METHODS", members).replace("EXTRA", extra)
    (folder / "main.cc").write_text(text)
    subprocess.run(["g++", *FLAGS, "main.cc", f"{name}_data.cc", "-o", "main"], cwd=folder, check=True)
    return subprocess.check_output([folder / "main"])


def write(graph, path, input_name="x"):
    graph.rename(graph.inputs[0], input_name)
    with path.open("wb") as file:
        write_model(Model([Signature("key", graph, [input_name], ["y"])]), file)
    return path


@needs_compiler
@pytest.mark.parametrize(
    ("stem", "name"),
    [("kws", "kws"), ('3 my "net".v2 \u00e9', "model_3_my_net_v2"), ("\u732b", "model"), ("int", "int")],
)
def test_the_sources_compile_whatever_the_names(stem, name, tmp_path):
    path = write(inverted_residuals().graph, tmp_path / f"{stem}.tflite", ODD)
    result = export_c(path, tmp_path / "new" / "out")
    printed = compile_and_run(tmp_path / "new" / "out", name, ["AddAdd", "AddConv2D", "AddDepthwiseConv2D"])
    assert printed == f"{ODD}|64|1|0.040000|3|{result.arena.size}|".encode() + path.read_bytes()


@needs_compiler
def test_a_custom_op_takes_the_users_kernel(tmp_path):
    s = Sample("q8")
    x = s.x()
    s.add(ops.Custom(custom_code=ODD, custom_options=b"", result_types=(x.type,)), x)
    assert not export_c(write(s.graph, tmp_path / "own.tflite"), tmp_path).arena.is_measured
    assert compile_and_run(tmp_path, "own", ["AddCustom"], extra=", &resolver")


def test_resolver_methods_are_spelt_as_in_micro():
    codes = "L2_POOL_2D CUMSUM BATCH_MATMUL PADV2 SELECT_V2 ADD_N GATHER_ND RELU6 UNIDIRECTIONAL_SEQUENCE_LSTM"
    names = "L2Pool2D CumSum BatchMatMul PadV2 SelectV2 AddN GatherNd Relu6 UnidirectionalSequenceLSTM"
    assert list(map(resolver_method, codes.split())) == [f"Add{name}" for name in names.split()]


@pytest.mark.parametrize("seed", range(3))
def test_the_measured_arena_suffices_and_the_estimate_is_not_below_it(seed, tmp_path, monkeypatch):
    graph = random_network(seed).graph
    graph.sort()
    plain, planned = file_of(graph, tmp_path), tmp_path / "planned.tflite"
    toco_py.convert(plain, planned, target="micro")
    for path in (plain, planned):
        measured = export_c(path, tmp_path).arena
        assert measured.is_measured
        runtime.Interpreter.from_file(str(path), arena_size=measured.size).invoke()
        with monkeypatch.context() as patch:
            patch.setattr(importlib.util, "find_spec", lambda name: None)
            header, *_ = (estimated := export_c(path, tmp_path)).files
        assert measured.size <= estimated.arena.size < 1.6 * measured.size
        assert "An estimate, not measured" in header.read_text()


def test_the_command_reports_what_it_wrote(tmp_path, capsys):
    toco_py.convert(DIGITS, tmp_path / "digits.tflite")  # with an unknown batch size, which the file declares as 1
    assert main(["export-c", str(tmp_path / "digits.tflite"), "-o", str(tmp_path), "--name", "Net"]) == 0
    assert "(measured in tflite-micro)" in capsys.readouterr().out
    assert "#define NET_INPUT_0_SHAPE {1, " in (tmp_path / "Net_data.h").read_text()


def test_refusals_write_nothing(tmp_path):
    good = write(sample(ops.Relu, "f32").graph, tmp_path / "good.tflite")
    out = tmp_path / "out"
    for arguments, message in [
        ((DIGITS, out), "not a .tflite file"),
        ((tmp_path / "missing.tflite", out), "cannot read"),
        ((write(sample(ops.Tile, "f32").graph, tmp_path / "tile.tflite"), out), "no TILE kernel.*\n.*target='micro'"),
        ((good, out, "my-net"), "cannot start the names"),
        ((good, good), "cannot make the folder"),
    ]:
        with pytest.raises(toco_py.ConversionError, match=message):
            export_c(*arguments)
    assert not out.exists()


@needs_compiler
def test_the_worked_example(tmp_path, capsys):
    runpy.run_path(str(ROOT / "examples" / "digits_on_micro.py"))["main"](tmp_path)
    assert int(re.search(r"reads (\d+) of 200", capsys.readouterr().out)[1]) >= 195
    methods = ["AddConv2D", "AddMaxPool2D", "AddReshape", "AddFullyConnected", "AddSoftmax"]
    printed = compile_and_run(
        tmp_path, "digits", [each for each in methods if each in (tmp_path / "digits_ops.h").read_text()]
    )
    assert printed.startswith(b"image|8|1|0.003922|-128|")


# Just enough of Micro's interface. Its model copies the input to the output, and adds DRIFT to the first element.
STAND_IN = r"""
#pragma once
#include <cstddef>
#include <cstdint>
enum TfLiteStatus { kTfLiteOk };
struct TfLiteTensor { struct { char* raw; } data; };
namespace tflite {
inline const void* GetModel(const void* data) { return data; }
template <int> struct MicroMutableOpResolver { int AddReshape() { return 0; } };
struct MicroAllocator { static MicroAllocator* Create(uint8_t*, size_t) { return nullptr; } };
struct MicroResourceVariables { static MicroResourceVariables* Create(MicroAllocator*, int) { return nullptr; } };
struct MicroInterpreter {
  template <class... T> MicroInterpreter(const T&...) {}
  alignas(16) char bytes[1024];
  TfLiteTensor tensor{{bytes}};
  TfLiteStatus AllocateTensors() { return kTfLiteOk; }
  TfLiteStatus Invoke() { *reinterpret_cast<NET_INPUT_0_TYPE*>(bytes) += DRIFT; return kTfLiteOk; }
  TfLiteTensor* input(size_t) { return &tensor; }
  TfLiteTensor* output(size_t) { return &tensor; }
  size_t arena_used_bytes() { return 0; }
};
}
"""


@needs_compiler
@pytest.mark.parametrize(("type_name", "has_samples"), [("q8", False), ("f32", True)])
def test_the_self_test_counts_what_a_board_gets_wrong(type_name, has_samples, tmp_path):
    s = sample(ops.Reshape, type_name)
    np.save(tmp_path / "inputs.npy", s.feeds)
    command = ["export-c", str(write(s.graph, tmp_path / "net.tflite")), "-o", str(tmp_path), "--test-vector"]
    assert main([*command, str(tmp_path / "inputs.npy")] if has_samples else command) == 0
    (headers := tmp_path / "tensorflow" / "lite" / "micro").mkdir(parents=True)
    (tmp_path / "stand_in.h").write_text(STAND_IN, "utf-8")
    for name in ("allocator", "interpreter", "mutable_op_resolver", "resource_variable"):
        (headers / f"micro_{name}.h").write_text('#include "stand_in.h"', "utf-8")
    program = '#include "net_test.h"\nint main() { return static_cast<int>(net_self_test()); }'
    (tmp_path / "main.cc").write_text(program, "utf-8")
    sources = ["main.cc", "net_data.cc", "net_run.cc", "net_test.cc"]
    for drift, wrong in ((0, 0), (9, 1)):
        subprocess.run(["g++", *FLAGS, "-I.", f"-DDRIFT={drift}", *sources, "-o", "main"], cwd=tmp_path, check=True)
        assert subprocess.run([tmp_path / "main"], check=False).returncode == wrong
