"""Races the converters on one model, each as a whole process."""

import argparse
import filecmp
import importlib.util
import json
import subprocess
import sys
from abc import ABC, abstractmethod
from dataclasses import asdict
from pathlib import Path
from typing import Any

from benchmarks.process import Cost, ProcessError, run_python
from benchmarks.results import API, COMMAND_LINE, PEER, Entry, FileFacts

Arguments = list[str | Path]
CONVERT_THROUGH_API = "import sys, toco_py; toco_py.convert(*sys.argv[1:])"


def precompile() -> None:
    """Compile our bytecode, as pip did the peer's, so that compiling is not timed."""
    folders = [Path(__file__).parent]
    spec = importlib.util.find_spec("toco_py")
    for package in map(Path, (spec and spec.submodule_search_locations) or []):
        folders += [package, *(child for child in package.iterdir() if child.is_symlink())]  # compileall skips links.
    subprocess.run([sys.executable, "-m", "compileall", "-qq", *folders], check=False)


class Race(ABC):
    """A subclass says how each converter is called."""

    runtime = "benchmarks.runtime"  # the module that examines and times the files
    races_peer = True
    most_error = 1e-3  # A file with more is wrong.

    def __init__(self, source: Path, options: argparse.Namespace) -> None:
        """`source` is the model, in its folder of the cache."""
        self.source = source
        self.folder = source.parent
        self.options = options

    @abstractmethod
    def convert_with_peer(self, output: Path) -> Cost: ...

    def command_line(self, output: Path) -> Arguments:
        return ["-m", "toco_py", "convert", self.source, "-o", output]

    def api(self, output: Path) -> Arguments:
        return ["-c", CONVERT_THROUGH_API, self.source, output]

    def run(self) -> dict[str, Entry]:
        self._warm_page_cache()
        entries = {COMMAND_LINE: self._enter(COMMAND_LINE)}
        entries[API] = self._enter(API, command_line=entries[COMMAND_LINE])
        if self.races_peer:
            entries[PEER] = self._enter_peer()
        if not self.options.no_inference:
            self._time_inference({name: entry for name, entry in entries.items() if name != API and not entry.failure})
        return entries

    def timed(self, arguments: Arguments, output: Path, python: str | Path = sys.executable) -> Cost:
        return run_python(arguments, output.with_suffix(".log"), self.options.timeout, python)

    def _file(self, converter: str) -> Path:
        return self.folder / f"{converter}.tflite"

    def _warm_page_cache(self) -> None:
        """Read the model once, so that whoever goes first does not pay for the disk."""
        for file in filter(Path.is_file, [*self.folder.glob(f"{self.source.name}*"), *self.source.rglob("*")]):
            with file.open("rb") as opened:
                while opened.read(1 << 20):
                    pass

    def _enter_peer(self) -> Entry:
        record = self.folder / f"{PEER}.json"
        if self.options.reuse_peer and record.exists():
            return Entry.from_json(json.loads(record.read_text()))
        record.unlink(missing_ok=True)
        entry = self._enter(PEER)
        record.write_text(json.dumps(asdict(entry)))
        return entry

    def _enter(self, converter: str, command_line: Entry | None = None) -> Entry:
        entry, file = Entry(), self._file(converter)
        try:
            costs = [self._convert(converter) for _ in range(self.options.repeats)]
            entry.cost = min(costs, key=lambda cost: cost.seconds)
            if command_line and command_line.facts and filecmp.cmp(file, self._file(COMMAND_LINE), shallow=False):
                entry.facts = command_line.facts
            else:
                entry.facts = FileFacts(**self._ask_runtime("examine", [converter]))
        except ProcessError as error:
            entry.failure = f"{'does not run' if entry.cost else 'not converted'}: {error}"
        if entry.facts and not entry.facts.error <= self.most_error:
            entry.failure = f"wrong: its error is {entry.facts.error:.3g}"
        return entry

    def _convert(self, converter: str) -> Cost:
        output = self._file(converter)
        output.unlink(missing_ok=True)
        if converter == PEER:
            return self.convert_with_peer(output)
        return self.timed(self.api(output) if converter == API else self.command_line(output), output)

    def _time_inference(self, right: dict[str, Entry]) -> None:
        if not right:
            return
        try:
            times = self._ask_runtime("time", list(right))
        except ProcessError as error:
            for entry in right.values():
                entry.failure = f"inference not timed: {error}"
            return
        for entry, seconds in zip(right.values(), times, strict=True):
            entry.inference_seconds = seconds

    def _ask_runtime(self, action: str, converters: list[str]) -> Any:
        answer = self.folder / f"{action}_{'_'.join(converters)}.json"
        self.timed(["-m", self.runtime, action, answer, self.folder, *map(self._file, converters)], answer)
        return json.loads(answer.read_text())
