"""Times each target, quantization mode and command on a small and a large model: `python -m benchmarks.paths`.

Each is a whole process: our command line, our Python functions, and the peer where it does the same job.
"""

import argparse
import os
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.cache import DEFAULT_CACHE, ensure_built
from benchmarks.driver import select
from benchmarks.process import Cost, run_python
from benchmarks.race import precompile
from benchmarks.registry import MODELS
from benchmarks.report import MEGABYTE, number, table
from benchmarks.source import CALIBRATION_FILE, INPUTS_FILE, SAVED_MODEL

ACTIVATION_LIMITS = {"cifar_cnn": 40_000, "xception": 1_200_000}  # the models, each with a limit that splits layers
TIMEOUT_SECONDS = 600
FLOAT, INT8, MICRO, SCRATCH = "float.tflite", "int8.tflite", "micro.tflite", "out.tflite"

# Run in another process, so that this one stays small.
WRITE_16_SAMPLES = """
import numpy, sys
numpy.savez(sys.argv[2], **{key: numpy.concatenate([*rows] * 8) for key, rows in numpy.load(sys.argv[1]).items()})
"""


class Job(NamedTuple):
    command: str
    files: list[str]
    options: dict[str, Any] = {}
    peer_mode: str | None = None

    def command_line(self) -> list[str]:
        *sources, last = self.files
        files = [*sources, "-o", last] if self.command in ("convert", "export-c") else self.files
        flags = [f"--{name.replace('_', '-')}={value}" for name, value in self.options.items()]
        return ["-m", "toco_py", self.command, *files, *flags]

    def api(self) -> list[str] | None:
        call = f"import toco_py; toco_py.{self.command.replace('-', '_')}(*{self.files}, **{self.options})"
        return None if self.command == "dump" or "html" in self.options else ["-c", call]

    def peer(self) -> list[str] | None:
        return ["-m", "benchmarks.quantization_steps", "peer", self.peer_mode, ".", SCRATCH] if self.peer_mode else None


def _jobs(activation_limit: int) -> dict[str, Job]:
    """In the order in which they need each other's files."""

    def convert(source: str = SAVED_MODEL, output: str = SCRATCH, peer: str | None = None, **options: Any) -> Job:
        return Job("convert", [source, output], options, peer)

    return {
        "convert": convert(output=FLOAT, peer="float"),
        "--target gpu": convert(target="gpu"),
        "--runtime-version 2.10": convert(runtime_version="2.10"),
        "--task classify": convert(task="classify", mean=0, std=255),
        ".tflite as input": convert(FLOAT),
        "--quantize float16": convert(peer="float16", quantize="float16"),
        "--quantize dynamic": convert(peer="dynamic", quantize="dynamic"),
        "--quantize int4": convert(quantize="int4"),
        "--quantize int8, 16 samples": convert(output=INT8, peer="int8", quantize="int8", calibration=CALIBRATION_FILE),
        "--quantize int16x8, 16 samples": convert(peer="int16x8", quantize="int16x8", calibration=CALIBRATION_FILE),
        "--target vela, of the int8 .tflite": convert(INT8, target="vela"),
        "--target micro, of the int8 .tflite": convert(INT8, MICRO, target="micro"),
        "--activation-limit, of the same": convert(INT8, target="micro", activation_limit=activation_limit),
        "export-c, of the file for Micro": Job("export-c", [MICRO, "sources"]),
        "verify, against NumPy": Job("verify", [SAVED_MODEL, FLOAT], {"reference": "numpy"}),
        "verify, against TensorFlow": Job("verify", [SAVED_MODEL, FLOAT]),
        "inspect": Job("inspect", [SAVED_MODEL]),
        "inspect --html, of the .tflite": Job("inspect", [FLOAT], {"html": "page.html"}),
        "dump, of the .tflite": Job("dump", [FLOAT]),
    }


def _run(arguments: list[str] | None) -> Cost | None:
    return run_python(arguments, Path("log"), TIMEOUT_SECONDS) if arguments else None


def _row(name: str, job: Job) -> list[str]:
    ours, _, peer = costs = [_run(arguments) for arguments in (job.command_line(), job.api(), job.peer())]
    seconds = " / ".join(number(cost and cost.seconds) for cost in costs)
    megabytes = " / ".join(number(cost and cost.peak_bytes / MEGABYTE) for cost in costs)
    return [name, seconds, number(ours and peer and peer.seconds / ours.seconds, "x"), megabytes]


def _table(model: Path) -> str:
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        Path(SAVED_MODEL).symlink_to(model / SAVED_MODEL)
        _run(["-c", WRITE_16_SAMPLES, str(model / INPUTS_FILE), CALIBRATION_FILE])
        rows = [_row(name, job) for name, job in _jobs(ACTIVATION_LIMITS[model.name]).items()]
        os.chdir(model)
    return table([model.name, "Seconds", "Speed-up, CLI", "Peak MB"], rows)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.paths", description=__doc__)
    parser.add_argument("--cache", type=Path, default=DEFAULT_CACHE, help="the models (default: %(default)s)")
    cache = parser.parse_args().cache.expanduser().absolute()
    folders = [ensure_built(model, cache) for model in select(MODELS, ACTIVATION_LIMITS)]
    precompile()
    os.environ["PYTHONPATH"] = str(Path(__file__).parents[1])
    print("Our command line / our API / the peer.", *map(_table, folders), sep="\n\n")


if __name__ == "__main__":
    main()
