"""Reading `--pass-pipeline`."""

import re
from dataclasses import fields

from xdsl.passes import ModulePass
from xdsl.transforms.common_subexpression_elimination import CommonSubexpressionElimination
from xdsl.transforms.dead_code_elimination import DeadCodeElimination
from xdsl.utils.arg_spec import ArgSpec, parse_pipeline
from xdsl.utils.exceptions import ArgSpecParseError

from nnopt.core.errors import Error, suggestion
from nnopt.pipeline import lowering_passes, optimizer_passes

PASSES: dict[str, type[ModulePass]] = {
    "cse": CommonSubexpressionElimination,
    "dce": DeadCodeElimination,
    **optimizer_passes.PASSES,
    **lowering_passes.PASSES,
}

_ANCHOR = re.compile(r"(?:builtin\.module|func\.func|any)\(")
_PIECE = re.compile(rf'\{{(?:"[^"]*"|[^}}"])*\}}|{_ANCHOR.pattern}|\)|\s+')


def parse_passes(pipeline: str) -> list[ModulePass]:
    try:
        return [_build(spec) for spec in parse_pipeline(_flattened(pipeline))]
    except ArgSpecParseError as error:
        _, _, *excerpt = str(error).splitlines()
        raise Error("\n".join(["cannot read the pipeline", *excerpt])) from None


def _flattened(pipeline: str) -> str:
    """Without `builtin.module(...)` and the like, since every pass works on the module, and without spare blanks."""
    depth = 0

    def replace(piece: re.Match[str]) -> str:
        nonlocal depth
        depth += 1 if _ANCHOR.match(piece[0]) else -1 if piece[0] == ")" else 0
        return f"{{{piece[0][1:-1].strip()}}}" if piece[0].startswith("{") else ""

    flat = _PIECE.sub(replace, pipeline)
    if depth:
        raise Error(f"the parentheses of the pipeline '{pipeline}' do not match")
    return flat


def _build(spec: ArgSpec) -> ModulePass:
    if (kind := PASSES.get(spec.name)) is None:
        raise Error(f"unknown pass '{spec.name}'{suggestion(spec.name, PASSES) or '; see --list-passes'}")
    options = options_of(kind)
    for name in spec.parameters:
        if name.replace("_", "-") not in options:
            hint = suggestion(name, options) or f"; it has {', '.join(options) or 'none'}"
            raise Error(f"{spec.name} has no option '{name}'{hint}")
    flags = {field.name for field in fields(kind) if isinstance(field.default, bool)}
    given = spec.normalize_parameter_names().parameters
    values = {name: (True,) if name in flags and not value else value for name, value in given.items()}
    try:
        return kind.from_spec(ArgSpec(spec.name, values))
    except ValueError as error:
        raise Error(f"bad option in '{spec}': {error}") from None


def options_of(kind: type[ModulePass]) -> list[str]:
    return [field.name.replace("_", "-") for field in fields(kind) if field.init and field.name != "name"]
