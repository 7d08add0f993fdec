"""Race toco_py against TensorFlow's converter ("the peer") and print the figures as Markdown.

Needs tensorflow, tf-keras, transformers 4 and ai-edge-litert. Models are built on first use.
The exit status is 1 if a model cannot be built, or one of our files is missing or wrong.
"""

import argparse
import sys
from pathlib import Path

from benchmarks import driver, report
from benchmarks.cache import DEFAULT_CACHE, ensure_built
from benchmarks.process import Cost, ProcessError
from benchmarks.race import Arguments, Race
from benchmarks.registry import MODELS, Model
from benchmarks.results import Entry, any_failed, not_built
from benchmarks.source import SAVED_MODEL, SIGNATURE, read_source

ERROR_METHOD = "from TensorFlow over the largest value of that output, in two consecutive calls"


class TensorFlowRace(Race):
    def convert_with_peer(self, output: Path) -> Cost:
        return self.timed(["-m", "benchmarks.convert_through_api", "tensorflow", self.folder, output], output)

    def api(self, output: Path) -> Arguments:
        return ["-m", "benchmarks.convert_through_api", "toco_py", self.folder, output]

    def command_line(self, output: Path) -> Arguments:
        arguments, source = super().command_line(output), read_source(self.folder)
        if source["file"] == SAVED_MODEL:
            return [*arguments, "--signature", SIGNATURE]
        for name, shape in source["inputs"].items():
            arguments += ["--input", f"{name}={','.join(map(str, shape))}"]
        for name in source["outputs"]:
            arguments += ["--output", name]
        return arguments


def _build_and_race(model: Model, options: argparse.Namespace) -> dict[str, Entry]:
    try:
        folder = ensure_built(model, options.cache)
    except ProcessError as error:
        return not_built(str(error))
    if options.build_only:
        return {}
    race = TensorFlowRace(folder / read_source(folder)["file"], options)
    race.races_peer = model.races_peer
    return race.run()


def main() -> int:
    parser = driver.make_parser("benchmarks", __doc__, DEFAULT_CACHE)
    parser.add_argument("--build-only", action="store_true", help="build the models without racing")
    options, models = driver.parse(parser, MODELS)
    results = driver.race_all(models, options, lambda model: _build_and_race(model, options))
    if not options.build_only or any_failed(results):
        print(report.render(results, ERROR_METHOD, options.reuse_peer))
    return int(any_failed(results))


if __name__ == "__main__":
    sys.exit(main())
