"""Races the converters on one model, each as a whole process."""

import filecmp
import importlib.util
import json
import subprocess
import sys
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from benchmarks.process import Cost, ProcessError, run_python
from benchmarks.registry import Model
from benchmarks.results import API, COMMAND_LINE, PEER, Entry, FileFacts
from benchmarks.source import SAVED_MODEL, SIGNATURE, read_source


def precompile() -> None:
    """Compile our bytecode, as pip did the peer's, so that compiling is not timed."""
    folders = [Path(__file__).parent]
    spec = importlib.util.find_spec("toco_py")
    for package in map(Path, (spec and spec.submodule_search_locations) or []):
        folders += [package, *(child for child in package.iterdir() if child.is_symlink())]  # compileall skips links.
    subprocess.run([sys.executable, "-m", "compileall", "-qq", *folders], check=False)


@dataclass(frozen=True)
class Race:
    model: Model
    folder: Path
    repeats: int
    timeout: float
    reuse_peer: bool

    def run(self) -> dict[str, Entry]:
        self._warm_page_cache()
        entries = {COMMAND_LINE: self._enter(COMMAND_LINE)}
        entries[API] = self._enter(API, command_line=entries[COMMAND_LINE])
        if self.model.races_peer:
            entries[PEER] = self._enter_peer()
        self._time_inference({name: entries[name] for name in entries if name != API and entries[name].facts})
        return entries

    def _file(self, converter: str) -> Path:
        return self.folder / f"{converter}.tflite"

    def _warm_page_cache(self) -> None:
        """Read the model once, so that whoever goes first does not pay for the disk."""
        path = self.folder / read_source(self.folder)["file"]
        for file in filter(Path.is_file, [path, *path.rglob("*")]):
            with file.open("rb") as opened:
                while opened.read(1 << 20):
                    pass

    def _enter_peer(self) -> Entry:
        record = self.folder / f"{PEER}.json"
        if self.reuse_peer and record.exists():
            return Entry.from_json(json.loads(record.read_text()))
        record.unlink(missing_ok=True)
        entry = self._enter(PEER)
        record.write_text(json.dumps(asdict(entry)))
        return entry

    def _enter(self, converter: str, command_line: Entry | None = None) -> Entry:
        entry, file = Entry(), self._file(converter)
        try:
            entry.cost = min((self._convert(converter) for _ in range(self.repeats)), key=lambda cost: cost.seconds)
            if command_line and command_line.facts and filecmp.cmp(file, self._file(COMMAND_LINE), shallow=False):
                entry.facts = command_line.facts
            else:
                entry.facts = FileFacts(**self._ask_runtime("examine", [converter]))
        except ProcessError as error:
            entry.failure = f"{'does not run' if entry.cost else 'not converted'}: {error}"
        return entry

    def _convert(self, converter: str) -> Cost:
        self._file(converter).unlink(missing_ok=True)
        return run_python(self._arguments(converter), self.folder / f"{converter}.log", self.timeout)

    def _arguments(self, converter: str) -> list[str | Path]:
        output = self._file(converter)
        if converter != COMMAND_LINE:
            library = "tensorflow" if converter == PEER else "toco_py"
            return ["-m", "benchmarks.convert_through_api", library, self.folder, output]
        source = read_source(self.folder)
        arguments: list[str | Path] = ["-m", "toco_py", "convert", self.folder / source["file"], "-o", output]
        if source["file"] == SAVED_MODEL:
            return [*arguments, "--signature", SIGNATURE]
        for name, shape in source["inputs"].items():
            arguments += ["--input", f"{name}={','.join(map(str, shape))}"]
        for name in source["outputs"]:
            arguments += ["--output", name]
        return arguments

    def _time_inference(self, runnable: dict[str, Entry]) -> None:
        if not runnable:
            return
        try:
            times = self._ask_runtime("time", list(runnable))
        except ProcessError as error:
            for entry in runnable.values():
                entry.failure = f"inference not timed: {error}"
            return
        for entry, seconds in zip(runnable.values(), times, strict=True):
            entry.inference_seconds = seconds

    def _ask_runtime(self, action: str, converters: list[str]) -> Any:
        answer = self.folder / f"{action}_{'_'.join(converters)}.json"
        arguments: list[str | Path] = ["-m", "benchmarks.runtime", action, answer, self.folder]
        run_python([*arguments, *map(self._file, converters)], answer.with_suffix(".log"), self.timeout)
        return json.loads(answer.read_text())
