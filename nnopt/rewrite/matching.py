"""What patterns mean. Each is turned once into a function from a value to the ways in which it matches."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from xdsl.ir import Operation, SSAValue

from nnopt.core import dtypes
from nnopt.core.dtypes import Array, DType
from nnopt.core.settings import Settings
from nnopt.core.shapes import dims
from nnopt.dialects import nn
from nnopt.rewrite import patterns
from nnopt.rewrite.patterns import WILDCARD, Each


class Match(NamedTuple):
    bindings: dict[str, Any]
    ops: tuple[Operation, ...]
    """The ops that the pattern spelt out, constants aside, outermost first."""
    settings: Settings

    @property
    def shared_op(self) -> Operation | None:
        """An inner op that serves others too, so that replacing the match's root would compute it twice."""
        inside = set(self.ops)
        inner = (op for op in self.ops[1:] if op is not self.ops[0])
        return next((op for op in inner if any(use.operation not in inside for use in op.results[0].uses)), None)


Matches: TypeAlias = Sequence[Match]
Matcher: TypeAlias = Callable[[SSAValue, Match], Matches]
"""Extends a match so far in every way that covers the value too."""
OperandsMatcher: TypeAlias = Callable[[Sequence[SSAValue], Match], Matches]
Adapter: TypeAlias = Callable[[nn.Expr, Matcher], Matcher]
"""It is given each part of a pattern with its matcher, and gives the matcher to use in its place."""
_Maker: TypeAlias = Callable[[nn.Expr], Matcher]


def matcher(pattern: nn.Expr, adapt: Adapter | None = None) -> Matcher:
    plain = _matcher(pattern, partial(matcher, adapt=adapt))
    return plain if adapt is None else adapt(pattern, plain)


def _matcher(pattern: nn.Expr, make: _Maker) -> Matcher:
    match pattern:
        case nn.Var():
            return lambda value, so_far: _bind(so_far, pattern.name, nn.Value(value))
        case nn.Apply(operator=nn.Constant(value=nn.Var() as variable)):
            return _reading(nn.constant_of, variable.name)
        case nn.Apply(operator=nn.Constant(value=literal)):
            return _number(lambda number: _is_literal(number, literal.array.item()))
        case patterns.Near():
            return _number(lambda number: _is_near(number, pattern))
        case patterns.Scalar(variable):
            return _scalar(variable.name)
        case patterns.Known(variable):
            return _reading(_known_array, variable.name)
        case nn.Apply():
            return _op(pattern, make)
        case patterns.FamilyApply():
            return _family(pattern, make)
        case patterns.ViewApply():
            return _view(pattern, make)
        case patterns.Either(options):
            choices = [make(option) for option in options]
            if len(choices) == 1:
                return choices[0]
            return lambda value, so_far: [found for choice in choices for found in choice(value, so_far)]
        case patterns.Named(variable, inner):
            first, second = make(inner), make(variable)
            return lambda value, so_far: [both for found in first(value, so_far) for both in second(value, found)]
        case patterns.OtherThan(inner):
            unwanted = matcher(inner)
            return lambda value, so_far: () if unwanted(value, so_far) else (so_far,)
    raise TypeError(f"a pattern cannot hold a {type(pattern).__name__} here")


def _bind(so_far: Match, name: str, thing: Any) -> Matches:
    if name == WILDCARD:
        return (so_far,)
    if name not in so_far.bindings:
        return (Match({**so_far.bindings, name: thing}, so_far.ops, so_far.settings),)
    return (so_far,) if _is_same(so_far.bindings[name], thing) else ()


def _is_same(a: Any, b: Any) -> bool:
    if isinstance(a, nn.Value) and isinstance(b, nn.Value):
        return a.value is b.value
    return np.array_equal(a, b) if isinstance(a, np.ndarray) else bool(a == b)


def _reading(read: Callable[[SSAValue], Any], name: str) -> Matcher:
    return lambda value, so_far: () if (thing := read(value)) is None else _bind(so_far, name, thing)


def _known_array(value: SSAValue) -> Array | None:
    op = value.owner
    if isinstance(op, nn.Op) and isinstance(op.operator, nn.Broadcast) and dims.is_static(op.operator.shape):
        array = nn.constant_of(op.operands[0])
        return None if array is None else op.operator.evaluate(array)
    return nn.constant_of(value)


def _uniform(value: SSAValue, so_far: Match) -> np.generic | None:
    """The one number in a constant, unless the constant's shape matters to its user."""
    array = nn.constant_of(value)
    if array is None or array.size == 0:
        return None
    if array.ndim:
        bits = nn.stored(array).view(f"u{array.itemsize}")
        if bits.flat[0] != bits.flat[-1] or (bits != bits.flat[0]).any():
            return None
        if any(value in op.operands and _takes_its_shape_from_constants(op) for op in so_far.ops):
            return None
    return array.flat[0]


def _takes_its_shape_from_constants(op: Operation) -> bool:
    shapes = [nn.type_of(operand).shape for operand in op.operands if nn.constant_of(operand) is None]
    return isinstance(nn.operator_of(op.results[0]), nn.Elementwise) and nn.type_of(op.results[0]).shape not in shapes


def _scalar(name: str) -> Matcher:
    return lambda value, so_far: () if (number := _uniform(value, so_far)) is None else _bind(so_far, name, number)


def _number(accepts: Callable[[np.generic], bool]) -> Matcher:
    return lambda value, so_far: (so_far,) if (n := _uniform(value, so_far)) is not None and accepts(n) else ()


def _is_literal(number: np.generic, literal: float) -> bool:
    """A literal stands for the nearest float of the constant's dtype, unless it overflows or vanishes there."""
    if number.item() == literal:
        return True
    return (
        dtypes.is_float(number.dtype) and 0 < abs(number.item()) < np.inf and number == np.array(literal, number.dtype)
    )


def _is_single(actual: object, wanted: object) -> bool:
    """Whether a parameter is the wanted float once that is rounded to float32, as ONNX holds its attributes."""
    return isinstance(actual, float) and isinstance(wanted, float) and actual == float(np.float32(wanted))


def reach_of(near: patterns.Near, dtype: DType) -> float:
    """How far a float of this dtype may lie from the pattern's number."""
    own, single = (float(dtypes.float_info(each).eps) for each in (dtype, dtypes.F32))
    return max(near.tolerance * min(own / single, 1), own) * abs(near.value)


def _is_near(number: Any, near: patterns.Near) -> bool:
    return dtypes.is_float(number.dtype) and abs(float(number) - near.value) <= reach_of(near, number.dtype)


def _op(pattern: nn.Apply, make: _Maker) -> Matcher:
    """A commutative op is tried with its operands in both orders."""
    name, commutative = f"nn.{pattern.operator.name}", pattern.operator.commutative
    parameters = list(pattern.operator.parameters.items())
    operands = _operands(pattern.operands, make)

    def match(value: SSAValue, so_far: Match) -> Matches:
        op = value.owner
        if not isinstance(op, nn.Op) or op.name != name or len(op.results) > 1:
            return ()
        so_far = Match(so_far.bindings, (*so_far.ops, op), so_far.settings)
        for field, wanted in parameters:
            actual = getattr(op.operator, field)
            if isinstance(wanted, nn.Var):
                if not (bound := _bind(so_far, wanted.name, actual)):
                    return ()
                so_far = bound[0]
            elif actual != wanted and not _is_single(actual, wanted):
                return ()
        values = tuple(op.inputs)
        found = operands(values, so_far)
        return [*found, *operands(values[::-1], so_far)] if commutative and values[0] is not values[1] else found

    return match


def _family(pattern: patterns.FamilyApply, make: _Maker) -> Matcher:
    family, operands = pattern.family, _operands(pattern.operands, make)

    def match(value: SSAValue, so_far: Match) -> Matches:
        op = value.owner
        if not isinstance(op, nn.Op) or isinstance(op.operator, nn.Structured) or len(op.results) > 1:
            return ()
        if op.operator not in family:
            return ()
        bound = _bind(Match(so_far.bindings, (*so_far.ops, op), so_far.settings), family.name, op.operator)
        return operands(tuple(op.inputs), bound[0]) if bound else ()

    return match


def _view(pattern: patterns.ViewApply, make: _Maker) -> Matcher:
    """A case is matched with variables of its own, so that a view can stand inside itself."""
    cases = [(case, make(case.pattern)) for case in pattern.view.cases]
    subject = make(pattern.subject)

    def match(value: SSAValue, so_far: Match) -> Matches:
        matches: list[Match] = []
        for case, spelling in cases:
            if case.setting is not None and not so_far.settings.has(case.setting):
                continue
            for own in spelling(value, Match({}, so_far.ops, so_far.settings)):
                inner = own.bindings[pattern.view.subject.name].value
                found = subject(inner, Match(so_far.bindings, own.ops, so_far.settings))
                if found and (record := case.read(own.bindings)) is not None:
                    matches += [whole for part in found for whole in _bind(part, pattern.record.name, record)]
        return matches

    return match


def _operands(operands: Sequence[nn.Expr], make: _Maker) -> OperandsMatcher:
    """Fixed operands, with one run among them or a run on either side of them."""
    runs = [index for index, operand in enumerate(operands) if isinstance(operand, Each)]
    fixed = _in_order([make(operand) for operand in operands if not isinstance(operand, Each)])
    if not runs:
        return fixed
    if len(runs) > 1 and runs != [0, len(operands) - 1]:
        raise TypeError("two runs of operands must be the first and the last of a pattern's operands")
    count = len(operands) - len(runs)
    first, last = (_run(operands[index], make) for index in (runs[0], runs[-1]))

    def with_one_run(values: Sequence[SSAValue], so_far: Match) -> Matches:
        start, end = runs[0], runs[0] + len(values) - count
        around = fixed((*values[:start], *values[end:]), so_far) if start <= end else ()
        return [whole for part in around for whole in first(values[start:end], part)]

    def with_two_runs(values: Sequence[SSAValue], so_far: Match) -> Matches:
        return [
            whole
            for start in range(len(values) - count + 1)
            for middle in fixed(values[start : start + count], so_far)
            for part in first(values[:start], middle)
            for whole in last(values[start + count :], part)
        ]

    return with_one_run if len(runs) == 1 else with_two_runs


def _in_order(matchers: Sequence[Matcher]) -> OperandsMatcher:
    def match(values: Sequence[SSAValue], so_far: Match) -> Matches:
        matches: Matches = (so_far,) if len(values) == len(matchers) else ()
        for one, value in zip(matchers, values):
            if not matches:
                break
            matches = one(value, matches[0]) if len(matches) == 1 else [m for part in matches for m in one(value, part)]
        return matches

    return match


def _run(run: nn.Expr, make: _Maker) -> OperandsMatcher:
    """Each operand takes its first match, and may use the variables bound so far. None marks an unmatched variable."""
    assert isinstance(run, Each)
    one, names = make(run.pattern), list(patterns.variables_of(run.pattern))

    def match(values: Sequence[SSAValue], so_far: Match) -> Matches:
        ops, rows = list(so_far.ops), []
        for value in values:
            if not (found := one(value, so_far)):
                return ()
            rows.append(found[0].bindings)
            ops += found[0].ops[len(so_far.ops) :]
        lists = {name: [row.get(name) for row in rows] for name in names if name not in so_far.bindings}
        return (Match(so_far.bindings | lists, tuple(ops), so_far.settings),)

    return match
