"""`nnopt report`: one HTML page that holds its own style, script and data.

Whatever comes from the model enters the page only as JSON, and the script shows it only as text.
"""

import base64
import hashlib
import json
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
        profile = explanation.profile
        kernels = [{**self.record(kernel), "op": explanation.callers.get(kernel.step)} for kernel in profile.kernels]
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
            "profile": {**asdict(profile), "kernels": kernels},
            "steps": [self.record(step) for step in explanation.steps],
            "rules": _rules(explanation),
            "fates": [[*self.numbered([fate.source]), fate.step, fate.is_removed] for fate in explanation.fates],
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
        before, after = explanation.before, explanation.after
        if before is None or after is None:
            return [], "This module was already lowered, so it has no graph to draw."
        try:
            return [self.graph(before), self.graph(after)], None
        except NoLayout as error:
            return [], str(error)

    def graph(self, flow: Flow) -> dict[str, Any]:
        layout = lay_out(flow)
        nodes = [{**self.record(node), "box": box} for node, box in zip(flow.nodes, layout.boxes)]
        return {"width": layout.width, "height": layout.height, "nodes": nodes, "edges": layout.edges}


def _rules(explanation: Explanation) -> list[dict[str, str]]:
    """Each rule that fired, the user's own included. A pass that makes its own patches has only an example."""
    rules = {name: {"name": name, "example": example} for name, example in explanation.examples.items()}
    for entry in catalogue(explanation.passes):
        if entry.name in rules:
            rules[entry.name] |= {"label": entry.rule.numerics.value, "statement": entry.statement}
    return list(rules.values())
