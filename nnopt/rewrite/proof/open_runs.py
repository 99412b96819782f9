"""Runs a rule's own guards and body with its constants left open, so that one run stands for all their numbers.

A constant arrives as an `OpenArray`, whose arithmetic builds expressions. Where the rule branches on one, the run goes
one way, and notes the condition; other runs go the other ways. A guard that asks for more than that is taken to hold,
which only asks more of the proof.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from xdsl.ir import SSAValue

from nnopt.core import dtypes
from nnopt.core.dtypes import DType
from nnopt.core.settings import Settings
from nnopt.core.shapes.dims import Shape
from nnopt.core.shapes.types import Type
from nnopt.dialects import nn
from nnopt.rewrite import patterns
from nnopt.rewrite.matching import Match, Matcher, Matches, matcher, reach_of
from nnopt.rewrite.patch import Numerics
from nnopt.rewrite.patterns import WILDCARD
from nnopt.rewrite.proof.choices import Enumeration, Picker
from nnopt.rewrite.proof.stand_ins import AnyShape, NeedsNumbers, OpenArray, OpenConstant, Sight, WatchedValue
from nnopt.rewrite.rules import TRACE, Rule
from nnopt.rewrite.trace import Trace

MOST_PATHS = 1024
ROUNDINGS_OF_A_LITERAL = 16
"""In the reals, a `near` that reaches no further than this many roundings stands for its own number."""


class Outcome(NamedTuple):
    new: nn.Expr
    conditions: list[nn.Expr]
    """What the constants satisfy on the way that this run took."""
    constants: dict[SSAValue, nn.Expr]


class OpenRuns:
    """Runs one rule on open constants.

    With `for_any_operands`, the graphs have no axes and stand for all shapes, and a guard that looks at anything but
    dtypes and constants is taken to hold too.
    """

    def __init__(self, rule: Rule, settings: Settings, *, for_any_operands: bool = False) -> None:
        self.rule, self.settings, self.for_any_operands = rule, settings, for_any_operands
        self.looked_at: set[Sight] = set()
        """What the body, the views or the guards that were obeyed have looked at."""
        self.opens_scalars = True
        self._seen: set[Sight] = set()
        self._own_views: set[patterns.View] = set()
        self._match = matcher(rule.pattern, self._adapt)

    def outcomes(self, op: nn.Op) -> Iterator[Outcome]:
        """An outcome for each way through the rule's branches on which it fires."""
        self._placeholders: dict[tuple[SSAValue, bool], nn.Expr] = {}
        self._branches: dict[object, tuple[nn.Expr, nn.Expr]] = {}  # the runs share these, and so their formulas
        for count, picker in enumerate(Enumeration().level()):
            if count == MOST_PATHS:
                raise NeedsNumbers
            self._pick: Picker = picker
            self._decided: dict[object, bool] = {}
            self._conditions: list[nn.Expr] = []
            self._leaves: dict[SSAValue, nn.Expr] = {}
            self._bands: dict[SSAValue, tuple[float, float]] = {}
            self._seen = set()
            try:
                outcomes = list(self._run(op))
            except Exception as error:  # the runs on numbers tell a fault of the rule from a lack of numbers
                raise NeedsNumbers from error
            self.looked_at |= self._seen
            yield from outcomes

    def note(self, sight: Sight) -> None:
        self._seen.add(sight)

    def decide(self, condition: nn.Expr) -> bool:
        if (key := _structure(condition)) not in self._decided:
            self._decided[key] = holds = self._pick([True, False])
            if key not in self._branches:
                self._branches[key] = condition, nn.bit_not(condition)
            self._conditions.append(self._branches[key][0 if holds else 1])
        return self._decided[key]

    def _run(self, op: nn.Op) -> Iterator[Outcome]:
        """The engine takes the first match that fires. If a guard was only taken to hold, that may be the next."""
        root, trace = op.results[0], Trace(self.settings)
        for match in self._match(root, Match({}, (), self.settings)):
            arguments = self._watched(self.rule.arguments(match, op, trace), match)
            answers = []
            for guard in self.rule.guards:
                answers.append(answer := self._answer(guard, arguments))
                if answer is False:
                    break
            if False in answers:
                continue
            if TRACE in self.rule.body.parameters:
                self.note(Sight.SURROUNDINGS)
            if (new := self.rule.body(arguments)) is None:
                continue
            new = new if isinstance(new, nn.Expr) else nn.constant(new, nn.type_of(root).dtype)
            if self.for_any_operands and not self._has_shape_of(root, new):
                self.note(Sight.SHAPES)
            constants = {value: leaf for value, leaf in self._leaves.items() if value.owner in match.ops}
            yield Outcome(new, [*self._conditions, *self._within_bands(constants)], constants)
            if None not in answers:
                return

    def _answer(self, guard: patterns.ByName, arguments: dict[str, Any]) -> bool | None:
        """What a guard says, or None if it is taken to hold."""
        before, self._seen = self._seen, {Sight.SURROUNDINGS} if TRACE in guard.parameters else set()
        try:
            answer = bool(guard(arguments))
        except Exception:
            answer = None
        if self.for_any_operands and self._seen:
            answer, self._seen = None, set()
        self._seen |= before
        return answer

    # Shapes

    def _shape_of(self, value: SSAValue) -> Shape:
        return AnyShape.of(self._sources_of(value), self) if self.for_any_operands else nn.type_of(value).shape

    def _sources_of(self, value: SSAValue) -> set[SSAValue]:
        """The inputs and the constants whose shapes broadcast to a value's. One of a single number widens no shape."""
        if not isinstance(op := value.owner, nn.Op):
            return {value}
        if op.operands:
            return set().union(*map(self._sources_of, op.operands))
        return {value} if value in self._leaves and isinstance(self._leaves[value].shape, AnyShape) else set()

    def _has_shape_of(self, root: SSAValue, new: nn.Expr) -> bool:
        """Whether a replacement has the right shape, and is made element by element, for operands of all shapes."""
        sources = new.shape.sources if isinstance(new.shape, AnyShape) else frozenset()
        operators = (part.operator for part in nn.post_order([new]))
        is_elementwise = all(isinstance(operator, nn.Elementwise | nn.Constant | None) for operator in operators)
        return is_elementwise and sources == self._sources_of(root)

    # Operands

    def _watched(self, bindings: Mapping[str, Any], match: Match | None = None) -> dict[str, Any]:
        """The bindings with stand-ins for their operands. The open constants of other matches are plain in this one."""

        def watched(thing: Any) -> Any:
            if isinstance(thing, list):
                return list(map(watched, thing))
            if type(thing) is not nn.Value:
                return thing
            value = thing.value
            operand = WatchedValue(value, Type(self._shape_of(value), thing.dtype), self)
            is_open = value in self._leaves and (match is None or value.owner in match.ops)
            return OpenConstant(operand, self._leaves[value], self) if is_open else operand

        return {name: watched(thing) for name, thing in bindings.items()}

    def _watching(self, read: Callable[[Mapping[str, Any]], Any]) -> Any:
        return lambda bindings: read(self._watched(bindings))

    def _adapt(self, pattern: nn.Expr, plain: Matcher) -> Matcher:
        match pattern:
            case patterns.ViewApply(view, subject, record) if view not in self._own_views:
                own = replace(view, cases=[replace(case, read=self._watching(case.read)) for case in view.cases])
                self._own_views.add(own)
                return matcher(own(subject, record), self._adapt)
            case nn.Apply(operator=nn.Constant(value=nn.Var() as variable)) | patterns.Known(variable):
                return self._opening(variable.name, plain, is_scalar=False)
            case patterns.Scalar(variable):
                return self._opening(variable.name, plain, is_scalar=True)
            case patterns.Near():
                return self._opening_band(pattern, plain)
        return plain

    # Constants

    def _opened(self, value: SSAValue, so_far: Match, *, is_scalar: bool) -> Match:
        """The constant joins the ops of the match, which is how a match tells the ones that it leaves open."""
        shape, dtype = nn.type_of(value)
        shape = () if is_scalar else AnyShape.of([value], self) if self.for_any_operands else shape
        leaf = self._placeholders.setdefault((value, is_scalar), nn.Placeholder(Type(shape, dtype)))
        self._leaves.setdefault(value, leaf)
        return so_far._replace(ops=(*so_far.ops, value.owner))  # type: ignore[arg-type]

    def _opening(self, name: str, plain: Matcher, *, is_scalar: bool) -> Matcher:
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
                return (so_far,) if so_far.bindings[name].expr is self._leaves.get(value) else ()
            so_far = self._opened(value, so_far, is_scalar=is_scalar)
            array = {} if name == WILDCARD else {name: OpenArray(self._leaves[value], self)}
            return (so_far._replace(bindings=so_far.bindings | array),)

        return match

    def _opening_band(self, pattern: patterns.Near, plain: Matcher) -> Matcher:
        """`near` matches a band of numbers, so its constant is left open within the band."""

        def match(value: SSAValue, so_far: Match) -> Matches:
            if not (found := plain(value, so_far)):
                return ()
            dtype = nn.type_of(value).dtype
            reach, rounding = reach_of(pattern, dtype), float(dtypes.float_info(dtype).eps) * abs(pattern.value)
            if self.rule.numerics is not Numerics.EXACT and reach <= ROUNDINGS_OF_A_LITERAL * rounding:
                return found
            low, high = self._bands.get(value, (pattern.value, pattern.value))
            self._bands[value] = min(low, pattern.value - reach), max(high, pattern.value + reach)
            return (self._opened(value, so_far, is_scalar=True),)

        return match

    def _within_bands(self, constants: Mapping[SSAValue, nn.Expr]) -> Iterator[nn.Expr]:
        for value, (low, high) in self._bands.items():
            if (leaf := constants.get(value)) is not None and not leaf.rank:
                yield from (leaf >= _inward(low, np.inf, leaf.dtype), leaf <= _inward(high, -np.inf, leaf.dtype))


def _inward(end: float, direction: float, dtype: DType) -> Any:
    """The last value of the dtype within a band, at one of its ends."""
    rounded = np.array(end, dtype)
    is_outside = float(rounded) < end if direction > 0 else float(rounded) > end
    return np.nextafter(rounded, np.array(direction, dtype)) if is_outside else rounded


def _structure(expr: nn.Expr) -> object:
    return expr if expr.operator is None else (expr.operator, *map(_structure, expr.operands))
