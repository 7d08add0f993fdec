"""What a verification found."""

from __future__ import annotations

from typing import NamedTuple

from toco_py.runtimes.differences import Tolerance


class OutputCheck(NamedTuple):
    signature: str
    name: str
    error: float  # what is held against the tolerance
    largest_difference: float
    passed: bool
    detail: str  # the figures as text, or what else is wrong
    is_shown: bool = True  # false if the source's output should vary, and hardly did on any random inputs


class Verification(NamedTuple):
    """True if every output agrees, on inputs that could have shown a difference."""

    reference: str
    inputs: str
    tolerance: Tolerance
    outputs: list[OutputCheck]
    divergence: str | None  # the first tensor that differs, if an output does
    doubt: str | None = None  # why the agreement shows nothing
    runtime: str = "LiteRT"  # what ran the converted file

    @property
    def passed(self) -> bool:
        return all(output.passed for output in self.outputs) and not self.doubt

    def __bool__(self) -> bool:
        return self.passed

    def __str__(self) -> str:
        has_several = len({output.signature for output in self.outputs}) > 1
        lines = [f"reference: {self.reference}", f"inputs:    {self.inputs}", f"tolerance: {self.tolerance}"]
        if self.runtime != "LiteRT":
            lines.insert(1, f"runtime:   {self.runtime}")
        for output in self.outputs:
            where = f" of {output.signature!r}" if has_several else ""
            agreement = "ok" if output.is_shown else "not shown"
            lines.append(f"{agreement if output.passed else 'DIFFERS':10} {output.name!r}{where}: {output.detail}")
        lines += filter(None, [self.divergence, self.doubt and f"{self.doubt}. Give real inputs with --samples"])
        return "\n".join([*lines, "PASS" if self else "FAIL"])
