"""Turn the JSON file of precision.py into the chart of time against accuracy in docs/precision.md.

python benchmarks/precision_chart.py PRECISION.json OUT.svg
"""

import argparse
import json
import math
import statistics
from pathlib import Path

LEFT, TOP, WIDTH, HEIGHT = 70, 40, 430, 330
LEAST_POWER, MOST_POWER = -7, -1
"""The axis of distances runs between these powers of ten."""
TIMES = (0.25, 0.5, 1, 2, 4)
"""The axis of times has these marks, and is logarithmic too."""
SERIES = {
    "float32": ("nnopt", "#1f6feb"),
    "bfloat16": ("nnopt, bfloat16", "#1a9e8f"),
    "int8": ("nnopt, int8", "#8250df"),
    "ONNX Runtime": ("ONNX Runtime as it comes", "#6e7781"),
    "OpenVINO in float32": ("OpenVINO in float32", "#d4a72c"),
    "OpenVINO as it comes": ("OpenVINO as it comes", "#cf222e"),
}


def across(distance: float) -> float:
    power = math.log10(max(distance, 10.0**LEAST_POWER))
    return LEFT + WIDTH * (power - LEAST_POWER) / (MOST_POWER - LEAST_POWER)


def down(ratio: float) -> float:
    return TOP + HEIGHT * math.log(TIMES[-1] / ratio) / math.log(TIMES[-1] / TIMES[0])


def axes() -> list[str]:
    parts = ['<text x="10" y="20" font-weight="bold">Time against accuracy (lower left is better)</text>']
    for ratio in TIMES:
        parts.append(f'<path d="M{LEFT} {down(ratio):.0f}h{WIDTH}" stroke="#ddd"/>')
        parts.append(f'<text x="{LEFT - 8}" y="{down(ratio) + 4:.0f}" text-anchor="end">{ratio}</text>')
    for power in range(LEAST_POWER, MOST_POWER + 1):
        parts.append(f'<path d="M{across(10.0**power):.0f} {TOP}v{HEIGHT}" stroke="#ddd"/>')
        parts.append(
            f'<text x="{across(10.0**power):.0f}" y="{TOP + HEIGHT + 18}" text-anchor="middle">1e{power}</text>'
        )
    turned = f'transform="translate(18 {TOP + HEIGHT // 2}) rotate(-90)"'
    parts.append(f'<text {turned} text-anchor="middle">time over that of nnopt in float32</text>')
    parts.append(f'<text x="{LEFT + WIDTH // 2}" y="{TOP + HEIGHT + 40}" text-anchor="middle">distance</text>')
    return parts


def dot(x: float, y: float, radius: int, colour: str, opacity: float = 1) -> str:
    return f'<circle cx="{x:.0f}" cy="{y:.0f}" r="{radius}" fill="{colour}" opacity="{opacity}"/>'


def chart(table: dict[str, dict[str, dict]]) -> str:
    """Each model is a small dot, and their geometric mean a large one. A setting that changed nothing has no dot."""
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{LEFT + WIDTH + 220}" height="{TOP + HEIGHT + 52}"',
        ' font-family="sans-serif" font-size="13"><rect width="100%" height="100%" fill="white"/>',
        *axes(),
    ]
    for row, (engine, (label, colour)) in enumerate(SERIES.items()):
        results = [each[engine] for each in table.values() if engine in each]
        points = [(across(x["distance"]), down(x["ratio"])) for x in results if x["changed"] or engine == "float32"]
        if not points:
            continue
        parts += [dot(x, y, 3, colour, 0.55) for x, y in points]
        x, y = map(statistics.mean, zip(*points))
        parts += [dot(x, y, 7, colour), dot(LEFT + WIDTH + 24, TOP + 10 + 22 * row, 7, colour)]
        parts.append(f'<text x="{LEFT + WIDTH + 38}" y="{TOP + 14 + 22 * row}">{label}</text>')
    return "\n".join([*parts, "</svg>"]) + "\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in "json", "svg":
        parser.add_argument(name, type=Path)
    args = parser.parse_args()
    args.svg.write_text(chart(json.loads(args.json.read_text())))


if __name__ == "__main__":
    main()
