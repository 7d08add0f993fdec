"""Race toco_py against onnx2tf ("the peer") and print the figures as Markdown.

Models are built on first use. The exit status is 1 if one cannot be built, or one of our files is missing or wrong.
"""

import argparse
import json
import sys
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from benchmarks import report
from benchmarks.cache import BUILD_TIMEOUT_SECONDS, DEFAULT_CACHE
from benchmarks.process import run_python
from benchmarks.pytorch.race import Race
from benchmarks.pytorch.registry import SAMPLES_FILE, Model, select
from benchmarks.race import precompile
from benchmarks.results import COMMAND_LINE, PEER, Entry, Result


def _cpu_seconds(entry: Entry) -> float | None:
    return entry.cost.cpu_seconds if entry.cost else None


CONVERSION_COLUMNS = (
    report.Figures("Seconds", report.seconds),
    report.Ratio("Speed-up", report.seconds, PEER, COMMAND_LINE),
    report.Figures("CPU seconds", _cpu_seconds),
    report.Ratio("Speed-up, CPU", _cpu_seconds, PEER, COMMAND_LINE),
    report.Figures("Peak MB", report.peak_megabytes),
    report.Ratio("Memory", report.peak_megabytes),
)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python -m benchmarks.pytorch", description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", metavar="NAME", help="models, families or groups to race (default: everything)")
    add("--list", action="store_true", help="list the models and their groups")
    add("--onnx2tf", type=Path, metavar="PYTHON", help="a Python that has onnx2tf; without it, its last figures stand")
    add(
        "--torch",
        default=sys.executable,
        metavar="PYTHON",
        help="a Python that has torch, transformers 5, onnxscript and onnxruntime, to build models (default: this one)",
    )
    add("--cache", type=Path, default=DEFAULT_CACHE.with_name("pytorch"), help="models and logs (default: %(default)s)")
    add("--no-inference", action="store_true", help="check the files without timing them")
    add("--repeats", type=int, default=1, help="convert this often and keep the fastest run (default: %(default)s)")
    add("--timeout", type=float, default=300, help="seconds allowed to each process (default: %(default)s)")
    add("--json", type=Path, metavar="FILE", help="also write the figures to this file")
    return parser


def _build_missing(models: Sequence[Model], cache: Path, python: str) -> None:
    if missing := [model.name for model in models if not (cache / model.name / SAMPLES_FILE).exists()]:
        cache.mkdir(parents=True, exist_ok=True)
        arguments: list[str | Path] = ["-m", "benchmarks.pytorch.build", cache, *missing]
        run_python(arguments, cache / "build.log", BUILD_TIMEOUT_SECONDS, python)


def _render(results: Sequence[Result], reused_peer: bool) -> str:
    right = {name: sum(not result.entry(name).failure for result in results) for name in (COMMAND_LINE, PEER)}
    notes = ["- The peer's conversions come from an earlier run."] if reused_peer else []
    for result in results:
        notes += [f"- {result.model}, {name}: {each.failure}" for name, each in result.entries.items() if each.failure]
    sections = [
        f"Of {len(results)} models, {right[COMMAND_LINE]} of our files are right and {right[PEER]} of the peer's.",
        "## Conversion",
        "Whole processes: ours / the peer's. One that ends without an error counts, even if its file is wrong.",
        report.comparison(results, CONVERSION_COLUMNS),
        "## Converted files",
        "Ours / the peer's, in LiteRT on one thread. Only right files are timed. Error is the largest difference from "
        "onnxruntime over the largest value of that output, in two calls that differ in every open size.",
        report.comparison(results, report.FILE_COLUMNS),
        *(["## Notes", "\n".join(notes)] if notes else []),
    ]
    return "\n\n".join(sections)


def main() -> int:
    parser = _parser()
    options = parser.parse_args()
    try:
        models = select(options.names)
    except ValueError as error:
        parser.error(str(error))
    if options.list:
        print("\n".join(f"{model.group:12} {model.name}" for model in models))
        return 0

    cache = options.cache.expanduser()
    _build_missing(models, cache, options.torch)
    precompile()
    results = []
    for number, model in enumerate(models, start=1):
        print(f"[{number}/{len(models)}] {model.name}", file=sys.stderr)
        folder = cache / model.name
        if (folder / SAMPLES_FILE).exists():
            race = Race(model, folder, options.onnx2tf, options.repeats, options.timeout)
            entries = race.run(times_inference=not options.no_inference)
        else:
            entries = dict.fromkeys((COMMAND_LINE, PEER), Entry(failure=f"not built (see {cache / 'build.log'})"))
        results.append(Result(model.name, model.group, entries))
    print(_render(results, reused_peer=not options.onnx2tf))
    if options.json:
        options.json.write_text(json.dumps([asdict(result) for result in results], indent=2) + "\n")
    return int(any(result.entry(COMMAND_LINE).failure for result in results))


if __name__ == "__main__":
    sys.exit(main())
