"""Races toco_py and onnx2tf on one model, each as a whole process with its default settings."""

import json
import shutil
import tempfile
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from benchmarks.process import Cost, ProcessError, run_python
from benchmarks.pytorch.registry import MODEL_FILE, Model
from benchmarks.results import COMMAND_LINE, PEER, Entry, FileFacts


@dataclass(frozen=True)
class Race:
    model: Model
    folder: Path
    peer_python: Path | None  # Without one, the peer's last file and figures stand.
    repeats: int
    timeout: float

    def run(self, times_inference: bool) -> dict[str, Entry]:
        entries = {PEER: self._enter_peer(), COMMAND_LINE: self._enter(COMMAND_LINE, self._convert)}
        right = {name: entry for name, entry in entries.items() if entry.facts and not entry.failure}
        if right and times_inference:
            for entry, seconds in zip(right.values(), self._ask_runtime("time", *right), strict=True):
                entry.inference_seconds = seconds
        return entries

    def _file(self, converter: str) -> Path:
        return self.folder / f"{converter}.tflite"

    def _enter_peer(self) -> Entry:
        record = self.folder / f"{PEER}.json"
        if self.peer_python:
            record.write_text(json.dumps(asdict(self._enter(PEER, self._convert_with_peer))))
        return Entry.from_json(json.loads(record.read_text())) if record.exists() else Entry(failure="not run")

    def _enter(self, converter: str, convert: Callable[[], Cost]) -> Entry:
        entry = Entry()
        self._file(converter).unlink(missing_ok=True)
        try:
            entry.cost = min((convert() for _ in range(self.repeats)), key=lambda cost: cost.seconds)
            entry.facts = FileFacts(**self._ask_runtime("examine", converter))
        except ProcessError as error:
            entry.failure = f"{'does not run' if entry.cost else 'not converted'}: {error}"
        if entry.facts and not entry.facts.error <= self.model.most_error:
            entry.failure = f"wrong: its error is {entry.facts.error:.3g}"
        return entry

    def _convert(self) -> Cost:
        arguments: list[str | Path] = ["-m", "toco_py", "convert", self.folder / MODEL_FILE]
        log = self.folder / f"{COMMAND_LINE}.log"
        return run_python([*arguments, "-o", self._file(COMMAND_LINE)], log, self.timeout)

    def _convert_with_peer(self) -> Cost:
        """It overwrites its input, so it gets a copy."""
        assert self.peer_python
        with tempfile.TemporaryDirectory() as scratch:
            for file in self.folder.glob(f"{MODEL_FILE}*"):
                shutil.copy(file, scratch)
            arguments: list[str | Path] = ["-m", "onnx2tf", "-i", Path(scratch, MODEL_FILE), "-o", scratch]
            cost = run_python(arguments, self.folder / f"{PEER}.log", self.timeout, self.peer_python)
            for file in Path(scratch).glob("*_float32.tflite"):
                shutil.move(file, self._file(PEER))
        return cost

    def _ask_runtime(self, action: str, *converters: str) -> Any:
        answer = self.folder / f"{action}_{'_'.join(converters)}.json"
        arguments: list[str | Path] = ["-m", "benchmarks.pytorch.runtime", action, answer, self.folder]
        run_python([*arguments, *map(self._file, converters)], answer.with_suffix(".log"), self.timeout)
        return json.loads(answer.read_text())
