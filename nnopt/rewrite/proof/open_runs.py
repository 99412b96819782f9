"""Runs a rule's own guards and body with its constants left open, so that one run stands for all their numbers.

A constant arrives as an `OpenArray`, whose arithmetic builds expressions. Where the rule branches on one, the run goes
one way, and notes the condition; other runs go the other ways. A guard that asks for more than that is taken to hold,
which only asks more of the proof.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from xdsl.ir import SSAValue

from nnopt.core import dtypes
from nnopt.core.dtypes import BOOL, DType
from nnopt.core.settings import Settings
from nnopt.core.shapes import dims
from nnopt.core.shapes.types import Type
from nnopt.dialects import nn
from nnopt.rewrite import patterns
from nnopt.rewrite.matching import Match, Matcher, Matches, matcher
from nnopt.rewrite.patterns import WILDCARD
from nnopt.rewrite.proof.choices import Enumeration, Picker
from nnopt.rewrite.rules import RESULT, Rule
from nnopt.rewrite.trace import Trace

SHAPES, ORIGINS = "shapes", "origins"
"""What a rule may look at beyond dtypes: the shapes of its operands, and the ops that compute them."""
MOST_PATHS = 1024


class NeedsNumbers(Exception):
    """The rule computes with a constant in a way that only NumPy can."""


class Outcome(NamedTuple):
    new: nn.Expr
    conditions: list[nn.Expr]
    """What the constants satisfy on the way that this run took."""
    constants: dict[SSAValue, nn.Expr]


class OpenRuns:
    """Runs one rule on open constants. With `for_any_operands`, guards on shapes or origins are taken to hold too."""

    def __init__(self, rule: Rule, settings: Settings, *, for_any_operands: bool = False) -> None:
        self.rule, self.settings, self.for_any_operands = rule, settings, for_any_operands
        self.looked_at: set[str] = set()
        """Which of SHAPES and ORIGINS the body, the views or the guards that were obeyed have looked at."""
        self.opens_scalars = True
        self._match = matcher(rule.pattern, self._adapt)

    def outcomes(self, op: nn.Op) -> Iterator[Outcome]:
        """An outcome for each way through the rule's branches on which it fires."""
        for count, picker in enumerate(Enumeration().level()):
            if count == MOST_PATHS:
                raise NeedsNumbers
            self._pick: Picker = picker
            self._decided: dict[object, bool] = {}
            self.conditions: list[nn.Expr] = []
            self.constants: dict[SSAValue, nn.Expr] = {}
            try:
                outcome = self._run(op)
            except Exception as error:  # the runs on numbers tell a fault of the rule from a lack of numbers
                raise NeedsNumbers from error
            if outcome is not None:
                yield outcome

    def _run(self, op: nn.Op) -> Outcome | None:
        matches = self._match(op.results[0], Match({}, (), self.settings))
        opened, trace = self.constants, Trace(self.settings)  # matching has opened the constants of all the matches
        for match in matches:
            self.constants = {value: leaf for value, leaf in opened.items() if value.owner in match.ops}
            arguments = self.rule.arguments(match, op, trace) | {RESULT: _Watched(op.results[0], self)}
            is_allowed = all(self._holds(guard, arguments) for guard in self.rule.guards)
            if is_allowed and (new := self.rule.body(arguments)) is not None:
                new = new if isinstance(new, nn.Expr) else nn.constant(new, nn.type_of(op.results[0]).dtype)
                return Outcome(new, self.conditions, self.constants)
        return None

    def _holds(self, guard: patterns.ByName, arguments: dict[str, Any]) -> bool:
        before, self.looked_at = self.looked_at, set()
        try:
            holds = bool(guard(arguments))
        except Exception:
            holds = True
        if self.for_any_operands and self.looked_at:
            holds, self.looked_at = True, set()
        self.looked_at |= before
        return holds

    def decide(self, condition: nn.Expr) -> bool:
        if (key := _structure(condition)) not in self._decided:
            self._decided[key] = holds = self._pick([True, False])
            self.conditions.append(condition if holds else nn.bit_not(condition))
        return self._decided[key]

    def _adapt(self, pattern: nn.Expr, plain: Matcher) -> Matcher:
        match pattern:
            case nn.Var(name=name):
                return lambda value, so_far: [_with(m, name, _Watched(value, self)) for m in plain(value, so_far)]
            case nn.Apply(operator=nn.Constant(value=nn.Var() as variable)) | patterns.Known(variable):
                return self._opening(variable.name, plain, is_scalar=False)
            case patterns.Scalar(variable):
                return self._opening(variable.name, plain, is_scalar=True)
        return plain

    def _opening(self, name: str, plain: Matcher, *, is_scalar: bool) -> Matcher:
        """The constant joins the ops of the match, which is how a match tells the ones that it leaves open."""

        def match(value: SSAValue, so_far: Match) -> Matches:
            is_index = any(
                use.index == 1 and isinstance(use.operation, nn.Op) and isinstance(use.operation.operator, nn.Gather)
                for use in value.uses
            )
            if is_index or (is_scalar and not self.opens_scalars):
                return plain(value, so_far)
            if not plain(value, so_far._replace(bindings={})):
                return ()
            if name in so_far.bindings and name != WILDCARD:
                return (so_far,) if so_far.bindings[name].expr is self.constants.get(value) else ()
            shape, dtype = nn.type_of(value)
            leaf = self.constants.setdefault(value, nn.Placeholder(Type(() if is_scalar else shape, dtype)))
            return (_with(so_far._replace(ops=(*so_far.ops, value.owner)), name, OpenArray(leaf, self)),)  # type: ignore[arg-type]

        return match


def _structure(expr: nn.Expr) -> object:
    return expr if expr.operator is None else (expr.operator, *map(_structure, expr.operands))


def _with(match: Match, name: str, thing: object) -> Match:
    return match if name == WILDCARD else match._replace(bindings={**match.bindings, name: thing})


def _is_asked_by_rule() -> bool:
    """Whether a rule's own code called the caller. The builders and the matcher treat all operands alike."""
    module = sys._getframe(2).f_globals.get("__name__", "")
    return not module.startswith((nn.__name__, "nnopt.rewrite"))


class _Watched(nn.Value):
    """An operand that notes what a rule asks of it."""

    def __init__(self, value: SSAValue, runs: OpenRuns) -> None:
        self._runs = runs
        super().__init__(value)

    def __getattribute__(self, name: str) -> Any:
        if name in ("shape", "rank", "type", "types", "value") and _is_asked_by_rule():
            self._runs.looked_at.add(ORIGINS if name == "value" else SHAPES)
        elif name == "array" and (leaf := self._runs.constants.get(self.value)) is not None:
            return OpenArray(nn.stretched(leaf, self), self._runs) if _is_asked_by_rule() else None
        elif name == "array" and nn.constant_of(self.value) is None and _is_asked_by_rule():
            self._runs.looked_at.add(SHAPES)
        return super().__getattribute__(name)


def _operation(function: Callable[..., nn.Expr], kinds: str = "fi") -> Callable[..., Any]:
    """A method of `OpenArray` that builds `function`, for the kinds of dtype on which NumPy does the same."""

    def method(self: OpenArray, *others: Any) -> Any:
        if any(isinstance(other, nn.Expr) for other in others):
            return NotImplemented
        is_float = dtypes.is_float(self.dtype)
        is_exact = all(
            isinstance(x, OpenArray) or is_float or np.array_equal(x, np.array(x, self.dtype)) for x in others
        )
        if not is_exact or ("f" if is_float else "b" if self.dtype == BOOL else "i") not in kinds:
            raise NeedsNumbers
        return OpenArray(function(self.expr, *others), self.runs)

    return method


class OpenArray(nn.StandIn):
    __array_ufunc__ = None

    def __init__(self, expr: nn.Expr, runs: OpenRuns) -> None:
        self.expr, self.runs, self.dtype = expr, runs, expr.dtype

    def as_expression(self, dtype: DType | None) -> nn.Expr:
        return self.expr if dtype is None or dtype == self.dtype else nn.cast(self.expr, dtype)

    @property
    def shape(self) -> tuple[int, ...]:
        self.runs.looked_at.add(SHAPES)
        return dims.static(self.expr.shape)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return int(np.prod(self.shape))

    def item(self) -> OpenArray:
        if self.expr.rank:
            raise NeedsNumbers
        return self

    def __bool__(self) -> bool:
        return self.runs.decide(self.item().expr if self.dtype == BOOL else nn.cast(self.item().expr, BOOL))

    def __array__(self, *arguments: object, **options: object) -> Any:
        raise NeedsNumbers

    __add__ = __radd__ = _operation(nn.add)
    __mul__ = __rmul__ = _operation(nn.mul)
    __sub__, __rsub__ = _operation(nn.sub), _operation(lambda a, b: nn.sub(b, a))
    __truediv__, __rtruediv__ = _operation(nn.div, "f"), _operation(lambda a, b: nn.div(b, a), "f")
    __neg__, __abs__, __invert__ = _operation(nn.neg), _operation(nn.absolute), _operation(nn.bit_not, "ib")
    __and__, __or__ = _operation(nn.bit_and, "ib"), _operation(nn.bit_or, "ib")
    __lt__, __gt__ = _operation(nn.less, "fib"), _operation(lambda a, b: nn.less(b, a), "fib")
    __le__, __ge__ = _operation(nn.less_equal, "fib"), _operation(lambda a, b: nn.less_equal(b, a), "fib")
    __eq__, __ne__ = _operation(nn.equal, "fib"), _operation(lambda a, b: nn.bit_not(nn.equal(a, b)), "fib")
