"""Draws conversion times from a race's `--json` file: `python -m benchmarks.chart FIGURES.json > chart.svg`."""

import json
import sys
from pathlib import Path

from benchmarks.results import COMMAND_LINE, PEER

LEFT, BAR_WIDTH, ROW_HEIGHT, TOP = 180, 480, 30, 34
COLOURS = {PEER: "#b4b9c2", COMMAND_LINE: "#1769d6"}
TITLES = {PEER: "tf.lite.TFLiteConverter", COMMAND_LINE: "toco-py"}


def chart(figures: Path) -> str:
    results = json.loads(figures.read_text())["results"]
    seconds = {each["model"]: {who: each["entries"][who]["cost"]["seconds"] for who in COLOURS} for each in results}
    longest, height = max(times[PEER] for times in seconds.values()), TOP + ROW_HEIGHT * len(seconds) + 6
    parts = [
        '<rect width="100%" height="100%" fill="white"/>',
        '<text x="8" y="20" font-weight="bold">Seconds to convert</text>',
    ]
    for column, who in enumerate(COLOURS):
        x = LEFT + 190 * column
        parts.append(f'<rect x="{x}" y="10" width="11" height="11" fill="{COLOURS[who]}"/>')
        parts.append(f'<text x="{x + 16}" y="20">{TITLES[who]}</text>')
    for row, (model, times) in enumerate(sorted(seconds.items(), key=lambda item: item[1][PEER])):
        top = TOP + row * ROW_HEIGHT
        parts.append(f'<text x="{LEFT - 8}" y="{top + 16}" text-anchor="end">{model}</text>')
        for line, (who, time) in enumerate(times.items()):
            y, width = top + 12 * line, BAR_WIDTH * time / longest
            parts.append(f'<rect x="{LEFT}" y="{y}" width="{width:.0f}" height="11" fill="{COLOURS[who]}"/>')
            parts.append(f'<text x="{LEFT + width + 4:.0f}" y="{y + 10}" font-size="11">{time:.2f}</text>')
    size = f'width="{LEFT + BAR_WIDTH + 50}" height="{height}"'
    return "\n".join(
        [f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">', *parts, "</svg>"]
    )


if __name__ == "__main__":
    print(chart(Path(sys.argv[1])))
