"""Race toco_py against TensorFlow's converter ("the peer") and print the figures as Markdown.

Needs tensorflow, tf-keras, transformers 4 and ai-edge-litert. Models are built on first use.
The exit status is 1 if a model cannot be built or one of our conversions fails or does not run.
"""

import argparse
import json
import sys
from dataclasses import asdict
from pathlib import Path

from benchmarks.cache import DEFAULT_CACHE, ensure_built
from benchmarks.process import ProcessError
from benchmarks.race import Race, precompile
from benchmarks.registry import Model, select
from benchmarks.report import render
from benchmarks.results import API, COMMAND_LINE, Result


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", metavar="MODEL_OR_GROUP", help="what to race (default: everything)")
    add("--list", action="store_true", help="list the models and their groups")
    add("--build-only", action="store_true", help="build the models and stop")
    add("--cache", type=Path, default=DEFAULT_CACHE, help="models and logs (default: %(default)s)")
    add("--reuse-peer", action="store_true", help="reuse the peer's last file and figures; not for published figures")
    add("--repeats", type=int, default=1, help="convert this often and keep the fastest run (default: %(default)s)")
    add("--timeout", type=float, default=300, help="seconds allowed to each process (default: %(default)s)")
    add("--json", type=Path, metavar="FILE", help="also write the figures to this file")
    return parser


def _build_and_race(model: Model, options: argparse.Namespace) -> Result:
    result = Result(model.name, model.group)
    try:
        folder = ensure_built(model, options.cache.expanduser())
    except ProcessError as error:
        result.build_failure = str(error)
        print(f"{model.name} was not built: {error}", file=sys.stderr)
        return result
    if not options.build_only:
        result.entries = Race(model, folder, options.repeats, options.timeout, options.reuse_peer).run()
    return result


def main() -> int:
    parser = _parser()
    options = parser.parse_args()
    if options.repeats < 1 or options.timeout <= 0:
        parser.error("--repeats and --timeout must be positive")
    try:
        models = select(options.names)
    except ValueError as error:
        parser.error(str(error))
    if options.list:
        print("\n".join(f"{model.group:12} {model.name}" for model in models))
        return 0

    precompile()
    results = []
    for number, model in enumerate(models, start=1):
        print(f"[{number}/{len(models)}] {model.name}", file=sys.stderr)
        results.append(_build_and_race(model, options))
    if not options.build_only:
        print(render(results, options.reuse_peer))
    if options.json:
        figures = {"reused_peer": options.reuse_peer, "results": [asdict(result) for result in results]}
        options.json.write_text(json.dumps(figures, indent=2) + "\n")
    failed = any(r.build_failure or r.entry(COMMAND_LINE).failure or r.entry(API).failure for r in results)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
