"""The command line and the loop that all races share."""

import argparse
import json
import sys
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Protocol, TypeVar

from benchmarks.race import precompile
from benchmarks.results import Entry, Result


class Listed(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def group(self) -> str: ...

    @property
    def labels(self) -> Collection[str]:
        """The words that choose it."""


_Model = TypeVar("_Model", bound=Listed)


def make_parser(module: str, description: str | None, cache: Path) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(f"python -m {module}", description=description)
    add = parser.add_argument
    add("names", nargs="*", metavar="NAME", help="the models or groups to race (default: everything)")
    add("--list", action="store_true", help="list the models and their groups")
    add("--cache", type=Path, default=cache, help="models and logs (default: %(default)s)")
    add("--reuse-peer", action="store_true", help="reuse the peer's last file and figures; not for published figures")
    add("--no-inference", action="store_true", help="check the files without timing them")
    add("--repeats", type=int, default=1, help="convert this often and keep the fastest run (default: %(default)s)")
    add("--timeout", type=float, default=300, help="seconds allowed to each process (default: %(default)s)")
    add("--json", type=Path, metavar="FILE", help="also write the figures to this file")
    return parser


def select(models: Sequence[_Model], names: Collection[str]) -> list[_Model]:
    """All of them if no name is given."""
    if unknown := set(names).difference(*(model.labels for model in models)):
        raise ValueError(f"no model or group is named {', '.join(sorted(unknown))}; --list shows them")
    return [model for model in models if not names or set(model.labels).intersection(names)]


def parse(parser: argparse.ArgumentParser, models: Sequence[_Model]) -> tuple[argparse.Namespace, list[_Model]]:
    """The options and the chosen models. With --list, it prints those and exits."""
    options = parser.parse_args()
    if options.repeats < 1 or options.timeout <= 0:
        parser.error("--repeats and --timeout must be positive")
    try:
        chosen = select(models, options.names)
    except ValueError as error:
        parser.error(str(error))
    if options.list:
        print("\n".join(f"{model.group:12} {model.name}" for model in chosen))
        parser.exit()
    options.cache = options.cache.expanduser()
    return options, chosen


def race_all(
    models: Sequence[_Model], options: argparse.Namespace, race: Callable[[_Model], dict[str, Entry]]
) -> list[Result]:
    precompile()
    results = [Result(model.name, model.group, race(model)) for model in _announced(models)]
    if options.json:
        figures = {"reused_peer": options.reuse_peer, "results": [asdict(result) for result in results]}
        options.json.write_text(json.dumps(figures, indent=2) + "\n")
    return results


def _announced(models: Sequence[_Model]) -> Iterator[_Model]:
    for number, model in enumerate(models, start=1):
        print(f"[{number}/{len(models)}] {model.name}", file=sys.stderr)
        yield model
