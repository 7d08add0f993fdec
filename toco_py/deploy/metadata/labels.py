"""Reads the names of a model's classes as people save them."""

import json
import os
import re
from collections.abc import Iterable
from pathlib import Path

from toco_py.errors import ConversionError
from toco_py.importers.files import PathLike
from toco_py.input_files import read_text

UNUSED = "???"  # the usual label of a class number that stands for nothing
_NUMBERED = re.compile(r"(?P<number>\d{1,5})(?P<separator>\s*[:,;)]\s*|\.\s+|\s+)(?P<label>\S.*)")


class Labels:
    """Where a file can be read in several ways, the number of classes decides."""

    def __init__(self, given: PathLike | Iterable[str]) -> None:
        if isinstance(given, str | os.PathLike):
            self.origin = str(given)
            self._readings = _readings_of_file(Path(given))
        else:
            self.origin = "--labels"
            self._readings = [[label.strip() or UNUSED for label in given]]
        if not self._readings[0]:
            raise ConversionError(f"{self.origin} has no labels. Give one for each class, each on a line")
        for label in self._readings[0]:
            if re.search(r"[\0\r\n]", label):
                raise ConversionError(
                    f"{self.origin} has {label!r:.40}, which is not a line of text. Save the labels as UTF-8"
                )

    def for_classes(self, count: int | None, output: str) -> list[str]:
        for labels in self._readings:
            if count in (None, len(labels)):
                return labels
        found = len(self._readings[0])
        if (found, count) == (2, 1):
            way_out = "A single score has one label: that of the class which a high score stands for"
        elif found + 1 == count:
            way_out = "If class 0 is the background, add a first line for it"
        elif found - 1 == count:
            way_out = "If the first line is a heading, or a background that the model lacks, remove it"
        else:
            way_out = "Give one for each class, each on a line, in the order of training"
        raise ConversionError(f"{self.origin} has {found} labels, but output {output!r} has {count} classes. {way_out}")


def _readings_of_file(path: Path) -> list[list[str]]:
    """The likeliest comes first."""
    text = read_text(path)
    if path.suffix.lower() == ".json":
        return [_from_json(path, text)]
    if re.search(r"^\s*item\s*\{", text, re.MULTILINE):
        raise ConversionError(f"{path} is a label map. List its names, each on a line, in the order of their ids")
    lines = [line.strip() for line in text.rstrip().split("\n")]
    filled = list(filter(None, lines))
    plain = [filled, [line or UNUSED for line in lines]]
    matches = [match for line in filled if (match := _NUMBERED.fullmatch(line))]
    by_number = {int(match["number"]): match["label"] for match in matches}
    if not filled or len(by_number) < len(filled):
        return plain
    numbered = _with_gaps_filled(by_number)
    if len(numbered) == len(filled):
        return [numbered]
    if sorted(by_number) != list(range(1, len(filled) + 1)):
        return [numbered, *plain] if 0 in by_number else [*plain, numbered]
    if len(set(by_number.values())) < len(filled):  # "1 star", "2 stars", "3 stars"
        return plain
    if matches[0]["separator"] == " ":
        raise ConversionError(
            f"the number in {filled[0]!r} of {path} may or may not be part of the label."
            " Put numbers from 0 in front of the lines, or remove the numbers"
        )
    return [numbered[1:], numbered]


def _with_gaps_filled(by_number: dict[int, str]) -> list[str]:
    return [by_number.get(number, UNUSED) for number in range(max(by_number) + 1)]


def _from_json(path: Path, text: str) -> list[str]:
    """A list, a dict from class number to label or the reverse, or a Hugging Face configuration."""
    try:
        value = json.loads(text)
        value = value.get("id2label", value) if isinstance(value, dict) else value
        if isinstance(value, dict):
            by_number = dict((b, a) if isinstance(b, int) else (int(a), b) for a, b in value.items())
            value = [by_number[number] for number in range(len(by_number))]
        if not isinstance(value, list):
            raise ValueError
        return [label.strip() or UNUSED for label in value]
    except (ValueError, KeyError, AttributeError):
        raise ConversionError(
            f"{path} is neither a JSON list of labels nor a dict of labels by class number. Give each on a line"
        ) from None
