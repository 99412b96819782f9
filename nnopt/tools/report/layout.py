"""Where a graph's boxes and edges go, as Graphviz places them. It is given only sizes, never a name from the model."""

import shutil
import subprocess
from collections import Counter
from dataclasses import dataclass

from nnopt.inspection.flow import Flow

WIDTH, HEIGHT = 216, 56
"""The size of a node's box, in pixels."""
MOST_NODES = 10_000
_TIMEOUT_SECONDS = 120
_PIXELS_PER_INCH = 72
_FARTHEST = 40
"""An edge is far if its ends lie more than this many nodes apart."""
_FEWEST_USERS = 4
"""If a node has at least this many far users, the edges to them are left undrawn."""


class NoLayout(Exception):
    """The graph cannot be laid out. The message says why, and what to do."""


@dataclass(frozen=True)
class Drawing:
    width: int
    height: int
    boxes: list[tuple[int, int, int, int]]
    """Left, top, width and height."""
    edges: list[tuple[int, int, list[int]]]
    """The two nodes, and x and y in turn for the points of a Bézier spline; none for an edge that is left undrawn."""


def lay_out(flow: Flow) -> Drawing:
    if (dot := shutil.which("dot")) is None:
        raise NoLayout("The graphs need Graphviz: apt install graphviz, brew install graphviz, or see graphviz.org.")
    if len(flow.nodes) > MOST_NODES:
        raise NoLayout(f"The graphs are left out, since one has more than {MOST_NODES:,} nodes.")
    # A mask that feeds every layer would run the whole length of the graph many times over.
    far = [(a, b) for a, b in flow.edges if b - a > _FARTHEST]
    users = Counter(a for a, _ in far)
    undrawn = {(a, b) for a, b in far if users[a] >= _FEWEST_USERS}
    size = f"width={WIDTH / _PIXELS_PER_INCH}, height={HEIGHT / _PIXELS_PER_INCH}"
    lines = [
        "digraph { nodesep=0.3; ranksep=0.3; nslimit=8; mclimit=0.5; edge [arrowhead=none];",
        f'node [shape=box, fixedsize=true, label="", {size}];',
        *(f"{i};" for i in range(len(flow.nodes))),
        *(f"{a} -> {b};" for a, b in flow.edges if (a, b) not in undrawn),
        "}",
    ]
    try:
        result = subprocess.run(
            [dot, "-Tplain"],
            input="\n".join(lines),
            text=True,
            capture_output=True,
            check=True,
            timeout=_TIMEOUT_SECONDS,
        )
    except (OSError, subprocess.SubprocessError) as error:
        raise NoLayout(f"The graphs are left out, since Graphviz failed: {error}") from None
    layout = _read_plain(result.stdout)
    layout.edges.extend((a, b, []) for a, b in sorted(undrawn))
    return layout


def _read_plain(text: str) -> Drawing:
    """Reads Graphviz's plain format, in which lengths are inches and y points up."""

    def pixels(inches: str) -> int:
        return round(float(inches) * _PIXELS_PER_INCH)

    graph, *rows = (line.split() for line in text.replace("\\\n", "").splitlines())
    width, height = map(pixels, graph[2:4])
    centres = {int(row[1]): (pixels(row[2]), height - pixels(row[3])) for row in rows if row[0] == "node"}
    boxes = [(x - WIDTH // 2, y - HEIGHT // 2, WIDTH, HEIGHT) for _, (x, y) in sorted(centres.items())]
    edges = []
    for row in (row for row in rows if row[0] == "edge"):
        points = map(pixels, row[4 : 4 + 2 * int(row[3])])
        edges.append((int(row[1]), int(row[2]), [height - p if i % 2 else p for i, p in enumerate(points)]))
    return Drawing(width, height, boxes, edges)
