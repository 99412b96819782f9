"""`nnopt report`: one HTML page that holds its own style, script and data.

Whatever comes from the model enters the page only as JSON, and the script shows it only as text.
"""

import base64
import hashlib
import json
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import asdict
from importlib.resources import files
from pathlib import Path
from string import Template
from typing import Any

import nnopt
from nnopt.core.progress import report_progress
from nnopt.core.system.files import atomic_text
from nnopt.inspection.explain import Explanation
from nnopt.inspection.flow import Flow
from nnopt.inspection.profile import KernelTime
from nnopt.pipeline.catalogue import catalogue
from nnopt.tools.report.layout import NoLayout, lay_out

_SCRIPTS = ("page.js", "graph.js", "tables.js", "listings.js", "search.js", "start.js")


def write_report(explanation: Explanation, title: str, path: Path) -> str | None:
    """Writes the page. If it has no graphs, the result says why."""
    report_progress("drawing the graphs")
    data = _Data(explanation, title)
    folder = files(__name__)
    script = "\n".join((folder / name).read_text("utf-8") for name in _SCRIPTS)
    page = Template((folder / "page.html").read_text("utf-8")).substitute(
        style=(folder / "page.css").read_text("utf-8"),
        script=script,
        digest=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        data=json.dumps(data.content, separators=(",", ":")).replace("<", "\\u003c"),
    )
    with atomic_text(path) as stream:
        stream.write(page)
    return data.content["noGraphs"]


class _Data:
    """What the page's script reads, in `content`. A source node is given as its position in one list of names."""

    def __init__(self, explanation: Explanation, title: str) -> None:
        self.numbers: dict[str, int] = {}
        profile, fired = explanation.profile, {step.rule for step in explanation.steps}
        graphs, reason = self.graphs(explanation)
        self.content: dict[str, Any] = {
            "title": title,
            "version": nnopt.__version__,
            "cpu": explanation.target.cpu,
            "inputs": list(map(str, explanation.inputs)),
            "ops": [
                sum(node.role == "op" for node in flow.nodes)
                for flow in (explanation.before, explanation.after)
                if flow
            ],
            "graphs": graphs,
            "noGraphs": reason,
            "profile": {**asdict(profile), "kernels": [self.record(kernel) for kernel in profile.kernels]},
            "steps": [self.record(step) for step in explanation.steps],
            "rules": {e.name: [e.rule.numerics.value, e.statement] for e in catalogue() if e.name in fired},
            "listings": [
                {
                    "stage": listing.stage,
                    "lines": listing.lines,
                    "spans": [[span.start, span.end, self.numbered(span.sources)] for span in listing.spans],
                }
                for listing in explanation.listings
            ],
        }
        self.content["sources"] = list(self.numbers)

    def numbered(self, sources: Iterable[str]) -> list[int]:
        return [self.numbers.setdefault(name, len(self.numbers)) for name in sources]

    def record(self, record: Any) -> dict[str, Any]:
        return {**asdict(record), "sources": self.numbered(record.sources)}

    def graphs(self, explanation: Explanation) -> tuple[list[dict[str, Any]], str | None]:
        before, after, kernels = explanation.before, explanation.after, explanation.profile.kernels
        if before is None or after is None:
            return [], "This module was already lowered, so it has no graph to draw."
        try:
            times = _times_of_kernels_holding(before, kernels), _own_times(after, kernels)
            return [self.graph(flow, seconds) for flow, seconds in zip((before, after), times)], None
        except NoLayout as error:
            return [], str(error)

    def graph(self, flow: Flow, seconds: list[float]) -> dict[str, Any]:
        layout = lay_out(flow)
        nodes = [
            {**self.record(node), "seconds": time, "box": box}
            for node, time, box in zip(flow.nodes, seconds, layout.boxes)
        ]
        return {"width": layout.width, "height": layout.height, "nodes": nodes, "edges": layout.edges}


def _nodes_by_source(flow: Flow) -> dict[str, list[int]]:
    nodes = defaultdict(list)
    for i, node in enumerate(flow.nodes):
        for source in node.sources:
            nodes[source].append(i)
    return nodes


def _times_of_kernels_holding(flow: Flow, kernels: list[KernelTime]) -> list[float]:
    """An op that was fused has no time of its own, so it shows its kernel's."""
    times, nodes = [0.0] * len(flow.nodes), _nodes_by_source(flow)
    for kernel in kernels:
        for i in {i for source in kernel.sources for i in nodes[source]}:
            times[i] += kernel.seconds
    return times


def _own_times(flow: Flow, kernels: list[KernelTime]) -> list[float]:
    """The time of each op after fusion.

    A call's time goes to the op whose source nodes are most like its own. Among equals, ops that compute come before
    views, and those that remain share it.
    """
    times, nodes = [0.0] * len(flow.nodes), _nodes_by_source(flow)
    for kernel in kernels:
        own = set(kernel.sources)
        related = {i for source in own for i in nodes[source]}
        distances = {i: (len(own.symmetric_difference(flow.nodes[i].sources)), flow.nodes[i].is_view) for i in related}
        nearest = [i for i, distance in distances.items() if distance == min(distances.values())]
        for i in nearest:
            times[i] += kernel.seconds / len(nearest)
    return times
