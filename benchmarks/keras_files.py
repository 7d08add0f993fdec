"""Race the conversion of Keras files against loading them for the peer, and print the figures as Markdown.

The exit status is 1 if one of our files is missing or wrong.
"""

import sys
from pathlib import Path

from benchmarks import driver, report
from benchmarks.__main__ import ERROR_METHOD
from benchmarks.cache import DEFAULT_CACHE, ensure_built
from benchmarks.process import Cost
from benchmarks.race import CONVERT_THROUGH_API, Arguments, Race
from benchmarks.registry import KERAS_FILES, Model
from benchmarks.results import Entry, any_failed

# As in a plain install, where there is no framework to fall back on.
WITHOUT_FRAMEWORKS = "import sys; sys.modules.update(tensorflow=None, keras=None)"
CONVERT_WITH_PEER = """
import os, pathlib, sys
source, output = sys.argv[1:]
os.environ["TF_USE_LEGACY_KERAS"] = str(int(source.endswith(".h5")))
import tensorflow as tf
model = tf.keras.models.load_model(source, compile=False)
pathlib.Path(output).write_bytes(tf.lite.TFLiteConverter.from_keras_model(model).convert())
"""


class KerasRace(Race):
    def convert_with_peer(self, output: Path) -> Cost:
        return self.timed(["-c", CONVERT_WITH_PEER, self.source, output], output)

    def command_line(self, output: Path) -> Arguments:
        return ["-c", f"{WITHOUT_FRAMEWORKS}; import toco_py.__main__", "convert", self.source, "-o", output]

    def api(self, output: Path) -> Arguments:
        return ["-c", f"{WITHOUT_FRAMEWORKS}; {CONVERT_THROUGH_API}", self.source, output]


def main() -> int:
    options, models = driver.parse(driver.make_parser("benchmarks.keras_files", __doc__, DEFAULT_CACHE), KERAS_FILES)

    def race(model: Model) -> dict[str, Entry]:
        (source,) = ensure_built(model, options.cache).glob("model.*")
        return KerasRace(source, options).run()

    results = driver.race_all(models, options, race)
    print(report.render(results, ERROR_METHOD, options.reuse_peer))
    return int(any_failed(results))


if __name__ == "__main__":
    sys.exit(main())
