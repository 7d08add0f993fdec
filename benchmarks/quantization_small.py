"""Compares quantizers like for like, on small models that tuned nothing: `python -m benchmarks.quantization_small`."""

import argparse
import json
import re
import statistics
import sys
from pathlib import Path
from typing import NamedTuple

from benchmarks.cache import DEFAULT_CACHE
from benchmarks.quantization import RUINED, run
from benchmarks.source import CALIBRATION_FILE, EXPECTED_FILE, SAVED_MODEL

FLAGS = {
    "dynamic": ["--quantize", "dynamic"],
    "integer": ["--quantize", "int8", "--integer-only", "--input-type", "int8", "--output-type", "int8"],
}
LEAST_ERROR = 0.001  # smaller ones count as this, so that a layer that is left in float sways no mean
DONE_FILE = "done"


class Result(NamedTuple):
    error: float
    size: int
    seconds: float


class Row(NamedTuple):
    ours: Result
    peer: Result
    reported: float | None


def compare(folder: Path, mode: str, again: bool) -> Row:
    ours, peer = folder / f"toco_py_{mode}.tflite", folder / f"peer_{mode}.tflite"
    log, record, errors = ours.with_suffix(".log"), peer.with_suffix(".seconds"), folder / "measured.json"
    samples = [] if mode == "dynamic" else ["--calibration", folder / CALIBRATION_FILE]
    seconds = run(sys.executable, log, "toco_py", "convert", folder / SAVED_MODEL, "-o", ours, *FLAGS[mode], *samples)
    steps = "benchmarks.quantization_steps"
    if again or not record.exists():
        record.write_text(str(run(sys.executable, peer.with_suffix(".log"), steps, "peer", mode, folder, peer)))
    run(sys.executable, folder / "measure.log", steps, "measure", errors, folder, ours, peer)
    (our_error, _), (peer_error, _) = json.loads(errors.read_text())
    reported = re.search(r"^error: +(\S+)", log.read_text(), re.MULTILINE)
    return Row(
        Result(our_error, ours.stat().st_size, seconds),
        Result(peer_error, peer.stat().st_size, float(record.read_text())),
        float(reported[1]) if reported else None,
    )


def summary(rows: list[Row]) -> str:
    usable = [row for row in rows if row.peer.error <= RUINED]
    mean = statistics.geometric_mean
    error = mean(max(row.ours.error, LEAST_ERROR) / max(row.peer.error, LEAST_ERROR) for row in usable)
    lines = [
        f"Geometric means against the peer, which ruins {len(rows) - len(usable)} models that are not counted:",
        f"error {error:.2f}x, size {mean(row.ours.size / row.peer.size for row in usable):.2f}x,",
        f"quantizing {mean(row.peer.seconds / row.ours.seconds for row in usable):.1f}x as fast.",
    ]
    if ratios := [row.ours.error / row.reported for row in rows if row.reported]:
        lines.append(
            f"The error is {mean(ratios):.2f}x the reported one, and above it in {sum(r > 1 for r in ratios)}."
        )
    return " ".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.quantization_small", description=__doc__)
    parser.add_argument("--mode", action="append", choices=FLAGS, help="default: all")
    parser.add_argument("--cache", type=Path, default=DEFAULT_CACHE.expanduser().with_name("quantization_small"))
    parser.add_argument("--again", action="store_true", help="run the peer again, though its files are cached")
    settings = parser.parse_args()
    cache = settings.cache
    if not (cache / DONE_FILE).exists():
        cache.mkdir(parents=True, exist_ok=True)
        run(sys.executable, cache / "build.log", "benchmarks.quantization_small_models", cache)
        (cache / DONE_FILE).touch()
    for mode in settings.mode or FLAGS:
        print(f"\n| {mode} | error | peer's | reported | KB | peer's |\n|---|--:|--:|--:|--:|--:|")
        rows = []
        for folder in sorted(file.parent for file in cache.glob(f"*/{EXPECTED_FILE}")):
            rows.append(row := compare(folder, mode, settings.again))
            errors = f"{row.ours.error:.4f} | {row.peer.error:.4f} | {f'{row.reported:.4f}' if row.reported else ''}"
            print(f"| {folder.name} | {errors} | {row.ours.size / 1e3:.1f} | {row.peer.size / 1e3:.1f} |", flush=True)
        print(f"\n{summary(rows)}")


if __name__ == "__main__":
    main()
