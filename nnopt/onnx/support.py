"""The table of supported operators, from the importer itself. As a program, it prints docs/operators.md."""

from collections import defaultdict

from onnx import defs

import nnopt.frontends.onnx.ops  # noqa: F401 (registers the ops)
from nnopt.core.errors import Unsupported
from nnopt.frontends.onnx.registry import CONVERTERS
from nnopt.frontends.onnx.schemas import Schema, qualified, schema_of
from nnopt.onnx import limits

_HEADER = """\
# Operators

The ONNX operators that nnopt compiles, in opsets {oldest} to {newest}. [ONNX models](onnx.md) explains the terms.
This page is the output of `python -m nnopt.onnx.support`.

A *known* input decides a shape or an axis, so it is a constant, comes from shapes, or is a short input of the model.

| Operator | From opset | Known inputs | Notes |
|---|---|---|---|
"""


def versions() -> dict[tuple[str, str], list[int]]:
    """For each domain and op, the supported opsets in which its definition begins to apply."""
    found: dict[tuple[str, str], set[int]] = defaultdict(set)
    for definition in defs.get_all_schemas_with_history():
        if definition.since_version <= limits.NEWEST_OPSET:
            oldest = 1 if definition.domain else limits.OLDEST_OPSET
            found[definition.domain, definition.name].add(max(definition.since_version, oldest))
    for domain, _, op_type in (name.rpartition(".") for name in CONVERTERS):
        found.setdefault((domain, op_type), {1})
    return {key: sorted(opsets) for key, opsets in sorted(found.items())}


def _row(name: str, first: int, schemas: list[Schema]) -> str:
    newest = schemas[-1]
    if newest.converter is None:
        return f"| {name} | {first} | | by ONNX's function body |\n"
    known = [f"`{x.name}`" for i, x in enumerate(newest.definition.inputs) if newest.converter.needs_values(i)]
    notes = dict.fromkeys(schema.converter.note for schema in schemas if schema.converter and schema.converter.note)
    return " ".join(f"| {name} | {first} | {', '.join(known)} | {'; '.join(notes)} |".split()) + "\n"


def page() -> str:
    text = _HEADER.format(oldest=limits.OLDEST_OPSET, newest=limits.NEWEST_OPSET)
    refused: dict[str, list[str]] = defaultdict(list)
    for (domain, op_type), opsets in versions().items():
        try:
            text += _row(qualified(domain, op_type), opsets[0], [schema_of(domain, op_type, v) for v in opsets])
        except Unsupported as reason:
            refused[str(reason)].append(f"{domain}.*" if domain else op_type)
    text += "\n## Refused\n\n| Because | Operators |\n|---|---|\n"
    return text + "".join(f"| {reason} | {', '.join(dict.fromkeys(names))} |\n" for reason, names in refused.items())


if __name__ == "__main__":
    print(page(), end="")
