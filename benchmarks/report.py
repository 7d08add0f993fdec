"""Renders results as Markdown."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import geometric_mean

from benchmarks.registry import FEW_OPS, MANY_OPS, SCALE_GROUP, SCALE_SHAPES, scale_model_name
from benchmarks.results import API, COMMAND_LINE, PEER, Entry, Result

MEGABYTE = 1e6
MISSING = "-"

Figure = Callable[[Entry], float | None]


def seconds(entry: Entry) -> float | None:
    return entry.cost.seconds if entry.cost else None


def peak_megabytes(entry: Entry) -> float | None:
    return entry.cost.peak_bytes / MEGABYTE if entry.cost else None


def inference_milliseconds(entry: Entry) -> float | None:
    return entry.inference_seconds * 1e3 if entry.inference_seconds else None


def _fact(name: str, unit: float = 1) -> Figure:
    return lambda entry: getattr(entry.facts, name) / unit if entry.facts else None


def _ratio(numerator: float | None, denominator: float | None) -> float | None:
    return numerator / denominator if numerator and denominator else None


@dataclass(frozen=True)
class Figures:
    """A column with one figure for each of some converters."""

    title: str
    figure: Figure
    converters: tuple[str, ...] = (COMMAND_LINE, PEER)

    def cell(self, result: Result) -> str:
        return " / ".join(number(self.figure(result.entry(converter))) for converter in self.converters)

    def summary(self, results: Sequence[Result]) -> str:
        return ""


@dataclass(frozen=True)
class Ratio:
    """A column that divides one converter's figure by another's."""

    title: str
    figure: Figure
    numerator: str = COMMAND_LINE
    denominator: str = PEER

    def value(self, result: Result) -> float | None:
        return _ratio(self.figure(result.entry(self.numerator)), self.figure(result.entry(self.denominator)))

    def cell(self, result: Result) -> str:
        return number(self.value(result), "x")

    def summary(self, results: Sequence[Result]) -> str:
        values = [value for result in results if (value := self.value(result))]
        if not values:
            return MISSING
        coverage = "" if len(values) == len(results) else f" ({len(values)} of {len(results)})"
        return number(geometric_mean(values), "x") + coverage


CONVERSION_COLUMNS: tuple[Figures | Ratio, ...] = (
    Figures("Seconds", seconds, (COMMAND_LINE, API, PEER)),
    Ratio("Speed-up, CLI", seconds, PEER, COMMAND_LINE),
    Ratio("Speed-up, API", seconds, PEER, API),
    Figures("Peak MB", peak_megabytes, (COMMAND_LINE, API, PEER)),
    Ratio("Memory, CLI", peak_megabytes),
    Ratio("Memory, API", peak_megabytes, API),
)
FILE_COLUMNS: tuple[Figures | Ratio, ...] = (
    Figures("MB", _fact("size_bytes", MEGABYTE)),
    Ratio("Size", _fact("size_bytes")),
    Figures("Operators", _fact("operators")),
    Ratio("Operator ratio", _fact("operators")),
    Figures("Partitions", _fact("partitions")),
    Figures("Not delegated", _fact("undelegated")),
    Figures("Inference ms", inference_milliseconds),
    Ratio("Inference time", inference_milliseconds),
    Figures("Error", _fact("error")),
)


def render(results: Sequence[Result], error_method: str, reused_peer: bool) -> str:
    ours, peers = (sum(_is_right(result.entry(name)) for result in results) for name in (COMMAND_LINE, PEER))
    sections = [
        f"Of {len(results)} models, {ours} of our files are right and {peers} of the peer's.",
        "## Conversion",
        "Whole processes: our command line / our API / the peer. One that ends well counts, even if its file is wrong.",
        comparison(results, CONVERSION_COLUMNS),
        "## Converted files",
        "Ours / the peer's, in LiteRT on one thread. Only right files are timed. Partitions and ops not delegated to "
        f"XNNPACK are those of the main subgraph. Error is the largest difference {error_method}.",
        comparison(results, FILE_COLUMNS),
        *_growth(results),
        *_notes(results, reused_peer),
    ]
    return "\n\n".join(sections)


def _is_right(entry: Entry) -> bool:
    return entry.facts is not None and not entry.failure


def comparison(results: Sequence[Result], columns: Sequence[Figures | Ratio]) -> str:
    rows = [[result.model, *(column.cell(result) for column in columns)] for result in results]
    groups: dict[str, list[Result]] = {}
    for result in results:
        groups.setdefault(result.group, []).append(result)
    if len(groups.keys() - {SCALE_GROUP}) > 1:
        title = f"all but {SCALE_GROUP}" if SCALE_GROUP in groups else "all"
        groups[title] = [result for result in results if result.group != SCALE_GROUP]
    for title, members in groups.items():
        if len(members) > 1:
            rows.append([f"**Geometric mean, {title}**", *(column.summary(members) for column in columns)])
    return table(["Model", *(column.title for column in columns)], rows)


def _growth(results: Sequence[Result]) -> list[str]:
    by_name = {result.model: result for result in results}
    rows = []
    for shape in SCALE_SHAPES:
        few, many = (by_name.get(scale_model_name(shape, ops)) for ops in (FEW_OPS, MANY_OPS))
        if few and many:
            ratios = (_ratio(seconds(many.entry(way)), seconds(few.entry(way))) for way in (COMMAND_LINE, API))
            rows.append([shape, *(number(ratio, "x") for ratio in ratios)])
    caption = f"Our time for {MANY_OPS:,} ops over our time for {FEW_OPS:,}."
    return ["## Growth", caption, table(["Graph", "CLI", "API"], rows)] if rows else []


def _notes(results: Sequence[Result], reused_peer: bool) -> list[str]:
    notes = ["- The peer's conversions may come from an earlier run (`--reuse-peer`)."] if reused_peer else []
    for result in results:
        notes += [
            f"- {result.model}, {name}: {entry.failure}" for name, entry in result.entries.items() if entry.failure
        ]
        command_line, api = result.entry(COMMAND_LINE).facts, result.entry(API).facts
        if command_line and api and command_line != api:
            notes.append(f"- {result.model}: the API's file differs from the command line's: {api}")
    return ["## Notes", "\n".join(notes)] if notes else []


def number(value: float | None, suffix: str = "") -> str:
    if value is None:
        return MISSING
    if 0 < value < 1e-3:
        return f"{value:.1e}{suffix}"
    return f"{value:,.0f}{suffix}" if value >= 100 else f"{value:.3g}{suffix}"


def table(header: list[str], rows: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    rule = ["-" * widths[0], *("-" * (width - 1) + ":" for width in widths[1:])]
    lines = []
    for name, *cells in (header, rule, *rows):
        padded = [name.ljust(widths[0]), *map(str.rjust, cells, widths[1:])]
        lines.append(f"| {' | '.join(padded)} |")
    return "\n".join(lines)
