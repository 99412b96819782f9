"""The list of supported operators, from the importer itself. As a program, it prints docs/operators.md."""

import textwrap
from collections import defaultdict

from onnx import defs

import nnopt.frontends.onnx.ops  # noqa: F401 (registers the ops)
from nnopt.core.errors import Unsupported
from nnopt.frontends.onnx.registry import CONVERTERS
from nnopt.frontends.onnx.schemas import Schema, qualified, schema_of
from nnopt.onnx import limits

_PAGE = """\
# Operators

nnopt compiles these ONNX operators, each in all its versions from opset {oldest} to {newest}.
[ONNX models](onnx.md) says how. This page is the output of `python -m nnopt.onnx.support`.

{domains}

## Through ONNX's function bodies

These are written out as the operators that ONNX defines them by.

{composites}

## Conditions

A *known* input decides a rank, an axis or a stride. It must be a constant, come from shapes, or be a short input
of the model.

| Operators | Condition |
|---|---|
{conditions}

## Refused

| Operators | Reason |
|---|---|
{refused}
"""
_WIDTH = 140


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


def _condition(schemas: list[Schema]) -> str:
    """What limits an op, given its schemas from the oldest to the newest. It is empty if nothing does."""
    notes = [schema.converter.note for schema in schemas if schema.converter and schema.converter.note]
    newest = schemas[-1]
    if newest.converter is not None:
        inputs = enumerate(newest.definition.inputs)
        notes += [f"`{x.name}` must be known." for position, x in inputs if newest.converter.needs_values(position)]
    return " ".join(dict.fromkeys(notes))


def _paragraph(names: list[str]) -> str:
    return textwrap.fill(", ".join(names), _WIDTH)


def _rows(names_by_text: dict[str, list[str]]) -> str:
    return "\n".join(f"| {', '.join(names)} | {text} |" for text, names in names_by_text.items())


def page() -> str:
    domains: dict[str, list[str]] = defaultdict(list)
    conditions: dict[str, list[str]] = defaultdict(list)
    refused: dict[str, list[str]] = defaultdict(list)
    composites = []
    for (domain, op_type), opsets in versions().items():
        name = qualified(domain, op_type)
        try:
            schemas = [schema_of(domain, op_type, opset) for opset in opsets]
        except Unsupported as reason:
            refused[f"{str(reason).capitalize()}."].append(name)
            continue
        if schemas[-1].converter is None:
            composites.append(name)
        else:
            domains[f"`{domain}`" if domain else "The standard domain"].append(op_type)
        if condition := _condition(schemas):
            conditions[condition].append(name)
    return _PAGE.format(
        oldest=limits.OLDEST_OPSET,
        newest=limits.NEWEST_OPSET,
        domains="\n\n".join(f"## {title}\n\n{_paragraph(names)}" for title, names in domains.items()),
        composites=_paragraph(composites),
        conditions=_rows(conditions),
        refused=_rows(refused),
    )


if __name__ == "__main__":
    print(page(), end="")
