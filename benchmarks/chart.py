"""Turn two of race.py's JSON files into the table and the chart of docs/performance.md.

python benchmarks/chart.py TWO_THREADS.json ONE_THREAD.json OUT.svg
"""

import argparse
import json
import statistics
from pathlib import Path

from race import ratio

LEFT, UNIT, ROW, TOP = 130, 440, 30, 50
TOYS = {"mlp", "kws", "tower"}
"""The small networks with random weights, which the mean of the real models leaves out."""
COLOURS = {"2 threads": "#1f6feb", "1 thread": "#9ec5fe"}


def chart(ratios: dict[str, list[float]]) -> str:
    bottom = TOP + ROW * len(ratios)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{LEFT + UNIT + 90}" height="{bottom + 30}"',
        ' font-family="sans-serif" font-size="13"><rect width="100%" height="100%" fill="white"/>',
        '<text x="10" y="20" font-weight="bold">Time as a share of the faster peer\'s (less is better)</text>',
    ]
    for i, (label, colour) in enumerate(COLOURS.items()):
        parts.append(f'<rect x="{LEFT + 100 * i}" y="30" width="11" height="11" fill="{colour}"/>')
        parts.append(f'<text x="{LEFT + 100 * i + 16}" y="40">{label}</text>')
    for row, (name, pair) in enumerate(ratios.items()):
        y = TOP + ROW * row
        parts.append(f'<text x="{LEFT - 8}" y="{y + 17}" text-anchor="end">{name}</text>')
        for i, (value, colour) in enumerate(zip(pair, COLOURS.values())):
            parts.append(
                f'<rect x="{LEFT}" y="{y + 12 * i + 1}" width="{value * UNIT:.0f}" height="11" fill="{colour}"/>'
            )
            parts.append(
                f'<text x="{LEFT + value * UNIT + 4:.0f}" y="{y + 12 * i + 10}" font-size="10">{value:.2f}</text>'
            )
    parts.append(f'<path d="M{LEFT + UNIT} {TOP}V{bottom}" stroke="#555" stroke-dasharray="4"/>')
    parts.append(f'<text x="{LEFT + UNIT}" y="{bottom + 18}" text-anchor="middle">the faster peer</text></svg>')
    return "\n".join(parts) + "\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in "two", "one", "svg":
        parser.add_argument(name, type=Path)
    args = parser.parse_args()
    two, one = (json.loads(path.read_text()) for path in (args.two, args.one))
    ratios = {name: [ratio(two[name]), ratio(one[name])] for name in sorted(two, key=lambda name: ratio(two[name]))}
    print("| Model | nnopt, ms | ONNX Runtime | OpenVINO | Ratio | On 1 thread | Error | Peak, MB |")
    print("|---" + "|--:" * 7 + "|")
    for name, (both, single) in ratios.items():
        ours, times = two[name]["nnopt"], " | ".join(f"{engine['ms']:.3g}" for engine in two[name].values())
        print(f"| {name} | {times} | {both:.2f} | {single:.2f} | {ours['error']:.0e} | {ours['peak_mb']:.0f} |")
    for title, names in ("the real models", ratios.keys() - TOYS), ("all", ratios.keys()):
        means = [statistics.geometric_mean(column) for column in zip(*(ratios[name] for name in names))]
        print(f"| **geometric mean of {title}** | | | | **{means[0]:.2f}** | **{means[1]:.2f}** | | |")
    args.svg.write_text(chart(ratios))


if __name__ == "__main__":
    main()
