"""Reading `--pass-pipeline`."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields
from pathlib import Path

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp, StringAttr, UnknownLoc
from xdsl.dialects.func import CallOp, FuncOp
from xdsl.passes import ModulePass
from xdsl.rewriter import Rewriter
from xdsl.transforms.canonicalize import CanonicalizePass
from xdsl.transforms.common_subexpression_elimination import CommonSubexpressionElimination
from xdsl.transforms.dead_code_elimination import DeadCodeElimination
from xdsl.utils.arg_spec import ArgSpec, parse_pipeline
from xdsl.utils.exceptions import ArgSpecParseError, InterpretationError, ParseError, VerifyException

from nnopt.core.errors import Error, suggestion
from nnopt.core.system.forks import import_whole
from nnopt.pipeline import optimizer_passes


@dataclass(frozen=True)
class ApplyPdl(ModulePass):
    """xDSL's pass, with errors in place of assertions. The patterns are those of a file, or else of the module."""

    name = "apply-pdl"
    pdl_file: str | None = None

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        from xdsl.transforms.apply_pdl import ApplyPDLPass

        if self.pdl_file is not None and not Path(self.pdl_file).is_file():
            raise Error(f"apply-pdl: there is no file {self.pdl_file}")
        try:
            ApplyPDLPass(self.pdl_file).apply(ctx, op)
        except (AssertionError, InterpretationError, ParseError, ValueError, VerifyException) as error:
            raise Error(f"apply-pdl: {str(error).strip() or 'xDSL cannot run this pattern'}") from None


@dataclass(frozen=True)
class Inline(ModulePass):
    """It has nothing left to do, since calls are written out as the text is read."""

    name = "inline"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        pass


@dataclass(frozen=True)
class SymbolDce(ModulePass):
    """It removes the private functions that no public one calls, directly or through others."""

    name = "symbol-dce"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        functions = {each.sym_name.data: each for each in op.ops if isinstance(each, FuncOp)}
        unused = {name for name, each in functions.items() if each.sym_visibility == StringAttr("private")}
        pending = [name for name in functions if name not in unused]
        while pending:
            calls = (inner for inner in functions[pending.pop()].walk() if isinstance(inner, CallOp))
            called = unused & {call.callee.root_reference.data for call in calls}
            unused -= called
            pending += called
        for name in unused:
            Rewriter.erase_op(functions[name])


@dataclass(frozen=True)
class StripDebuginfo(ModulePass):
    """It makes every op forget its source nodes."""

    name = "strip-debuginfo"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for inner in op.walk():
            inner.location = UnknownLoc()


_NN_PASSES: dict[str, type[ModulePass]] = {
    "apply-pdl": ApplyPdl,
    "canonicalize": CanonicalizePass,
    "cse": CommonSubexpressionElimination,
    "dce": DeadCodeElimination,
    "inline": Inline,
    "strip-debuginfo": StripDebuginfo,
    "symbol-dce": SymbolDce,
    **optimizer_passes.PASSES,
}


class _Passes(Mapping[str, type[ModulePass]]):
    """Every pass by its name. The lowering is imported only for a name that is none of the others."""

    def __getitem__(self, name: str) -> type[ModulePass]:
        return _NN_PASSES.get(name) or _conversions()[name]

    def __iter__(self) -> Iterator[str]:
        return iter([*_NN_PASSES, *_conversions()])

    def __len__(self) -> int:
        return len(_NN_PASSES) + len(_conversions())


def _conversions() -> Mapping[str, type[ModulePass]]:
    return import_whole("nnopt.pipeline.lowering_passes").PASSES


def is_conversion(step: ModulePass) -> bool:
    """Whether the pass lowers a module to a later stage."""
    return step.name not in _NN_PASSES and step.name in _conversions()


PASSES = _Passes()

_ANCHOR = re.compile(r"(?:builtin\.module|func\.func|any)\(")
_PIECE = re.compile(rf'\{{(?:"[^"]*"|[^}}"])*\}}|{_ANCHOR.pattern}|\)|\s+')


def parse_passes(pipeline: str, known: Mapping[str, type[ModulePass]] = PASSES) -> list[ModulePass]:
    try:
        return [_build(spec, known) for spec in parse_pipeline(_flattened(pipeline))]
    except ArgSpecParseError as error:
        _, _, *excerpt = str(error).splitlines()
        raise Error("\n".join(["cannot read the pipeline", *excerpt])) from None


def _flattened(pipeline: str) -> str:
    """Removes spare blanks, and `builtin.module(...)` and the like, since every pass works on the whole module."""
    depth = 0

    def replace(piece: re.Match[str]) -> str:
        nonlocal depth
        depth += 1 if _ANCHOR.match(piece[0]) else -1 if piece[0] == ")" else 0
        return f"{{{piece[0][1:-1].strip()}}}" if piece[0].startswith("{") else ""

    flat = _PIECE.sub(replace, pipeline)
    if depth:
        raise Error(f"the parentheses of the pipeline '{pipeline}' do not match")
    return flat


def _build(spec: ArgSpec, known: Mapping[str, type[ModulePass]]) -> ModulePass:
    if (kind := known.get(spec.name)) is None:
        raise Error(f"unknown pass '{spec.name}'{suggestion(spec.name, known) or '; see --list-passes'}")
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
