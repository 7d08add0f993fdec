"""The figures that a race yields."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from benchmarks.process import Cost

COMMAND_LINE, API, PEER = "cli", "api", "peer"


@dataclass(frozen=True)
class FileFacts:
    size_bytes: int
    operators: int  # In all subgraphs.
    partitions: int  # This and the next cover the main subgraph: LiteRT reports on no other.
    undelegated: int
    error: float


@dataclass
class Entry:
    """How one converter did on one model. A failure leaves the figures from that step on empty."""

    cost: Cost | None = None
    facts: FileFacts | None = None
    inference_seconds: float | None = None
    failure: str | None = None

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> "Entry":
        """Inference time is left out: it compares only with times taken beside it."""
        cost, facts = data["cost"], data["facts"]
        return cls(Cost(**cost) if cost else None, FileFacts(**facts) if facts else None, failure=data["failure"])


@dataclass
class Result:
    model: str
    group: str
    entries: dict[str, Entry] = field(default_factory=dict)

    def entry(self, converter: str) -> Entry:
        return self.entries.get(converter, Entry())


def not_built(cause: str) -> dict[str, Entry]:
    return {COMMAND_LINE: Entry(failure=f"the model was not built: {cause}")}


def any_failed(results: Iterable[Result]) -> bool:
    """Whether one of our files is missing or wrong."""
    return any(result.entry(converter).failure for result in results for converter in (COMMAND_LINE, API))
