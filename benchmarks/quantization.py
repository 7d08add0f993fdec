"""Compares quantizers on trained models and real inputs: `python -m benchmarks.quantization [MODEL...]`."""

import argparse
import json
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

from benchmarks.cache import DEFAULT_CACHE
from benchmarks.source import CALIBRATION_FILE, EXPECTED_FILE, SAVED_MODEL

FLOAT_FILE = "float.tflite"
RUINED = 0.3  # an error
MODELS = {  # the repository on Hugging Face, and whether it is a CNN
    "resnet50": ("microsoft/resnet-50", True),
    "resnet18": ("timm/resnet18.a1_in1k", True),
    "efficientnet_b0": ("timm/efficientnet_b0.ra_in1k", True),
    "mobilenet_v3_small": ("timm/mobilenetv3_small_100.lamb_in1k", True),
    "minilm": ("sentence-transformers/all-MiniLM-L6-v2", False),
    "distilbert_sst2": ("distilbert/distilbert-base-uncased-finetuned-sst-2-english", False),
}
TOOLS = {
    "int8": ("toco_py", "peer"),
    "dynamic": ("toco_py", "peer", "litert-quantizer"),
    "int4": ("toco_py", "litert-quantizer"),
}


class Result(NamedTuple):
    error: float
    size: int
    inference_seconds: float
    seconds: float


def run(python: str, log: Path, *arguments: object) -> float:
    start = time.perf_counter()
    with log.open("w") as file:
        if subprocess.run([python, "-m", *map(str, arguments)], stdout=file, stderr=file, check=False).returncode:
            sys.exit(f"a step failed: see {log}")
    return time.perf_counter() - start


def quantize(tool: str, mode: str, folder: Path, settings: argparse.Namespace) -> tuple[Path, float]:
    """The file, and the seconds that the whole process took."""
    file, record, log = (folder / f"{tool}_{mode}.{suffix}" for suffix in ("tflite", "seconds", "log"))
    convert = ["toco_py", "convert", folder / SAVED_MODEL, "-o"]
    if tool == "toco_py":
        calibration = ["--calibration", folder / CALIBRATION_FILE] * (mode == "int8")
        return file, run(sys.executable, log, *convert, file, "--quantize", mode, *calibration)
    if settings.again or not record.exists():
        if tool == "litert-quantizer":
            run(sys.executable, log, *convert, folder / FLOAT_FILE)
        python = sys.executable if tool == "peer" else settings.litert_quantizer
        record.write_text(str(run(python, log, "benchmarks.quantization_steps", tool, mode, folder, file)))
    return file, float(record.read_text())


def compare(name: str, mode: str, settings: argparse.Namespace) -> dict[str, Result]:
    folder = settings.cache / name
    if not (folder / EXPECTED_FILE).exists():
        folder.mkdir(parents=True, exist_ok=True)
        run(sys.executable, folder / "build.log", "benchmarks.quantization_models", name, folder)
    tools = [tool for tool in TOOLS[mode] if tool != "litert-quantizer" or settings.litert_quantizer]
    files, seconds = zip(*(quantize(tool, mode, folder, settings) for tool in tools), strict=True)
    record = folder / "measured.json"
    run(sys.executable, folder / "measure.log", "benchmarks.quantization_steps", "measure", record, folder, *files)
    rows = zip(tools, files, json.loads(record.read_text()), seconds, strict=True)
    return {tool: Result(error, file.stat().st_size, call, took) for tool, file, (error, call), took in rows}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.quantization", description=__doc__)
    parser.add_argument("models", nargs="*", metavar="MODEL", default=list(MODELS), help=", ".join(MODELS))
    parser.add_argument("--mode", action="append", choices=TOOLS, help="default: all")
    parser.add_argument("--cache", type=Path, default=DEFAULT_CACHE.expanduser().with_name("quantization"))
    parser.add_argument("--again", action="store_true", help="run the other tools again, though their files are cached")
    parser.add_argument(
        "--litert-quantizer", metavar="PYTHON", help="a Python that has litert-quantizer, which pins its own LiteRT"
    )
    settings = parser.parse_args()
    if unknown := set(settings.models) - set(MODELS):
        parser.error(f"there is no model {min(unknown)}")
    for mode in settings.mode or TOOLS:
        print(f"\n| {mode} | tool | error | file, MB | inference, ms | quantizing, s |\n|---|---|--:|--:|--:|--:|")
        ratios = []
        for name in settings.models:
            results = compare(name, mode, settings)
            for tool, (error, size, call, seconds) in results.items():
                figures = f"{error:.4f} | {size / 1e6:.2f} | {call * 1000:.1f} | {seconds:.1f}"
                print(f"| {name * (tool == 'toco_py')} | {tool} | {figures} |", flush=True)
            if "peer" in results and results["peer"].error <= RUINED:
                ratios.append(results["toco_py"].error / results["peer"].error)
        if ratios:
            mean = statistics.geometric_mean(ratios)
            print(f"\nError against the peer's, on the {len(ratios)} models that it does not ruin: {mean:.2f}x")


if __name__ == "__main__":
    main()
