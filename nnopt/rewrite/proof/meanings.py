"""What a tensor is, as an array of terms.

Movements, products and pools are their own `evaluate`, run on terms, and composites their own expansions. Only the
scalar primitives are spelt out here, with what is known of them in each arithmetic.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from fractions import Fraction
from functools import partial, reduce
from typing import Any

import numpy as np
from xdsl.ir import Block, OpResult, SSAValue

from nnopt.core import dtypes
from nnopt.core.dtypes import BOOL, I32, Array, DType
from nnopt.core.shapes import dims
from nnopt.core.shapes.types import Type
from nnopt.dialects import nn
from nnopt.rewrite.proof.terms import Algebra, Term, Undecided, name_of

MOST_TERMS = 1024
"""The most elements in a tensor of terms."""
_LARGEST_EXPONENT = 16
_MOST_STEPS = 8
_COMMUTATIVE = ("add", "mul", "eq", "and", "or", "xor")
_ROUNDINGS = ("floor", "ceil", "round")
_RUN_ON_TERMS = (*nn.VIEWS, nn.Concat, nn.Pad, nn.Conv)


class Meanings:
    def __init__(self, algebra: Algebra, open_constants: Mapping[SSAValue, nn.Expr] | None = None) -> None:
        """Each of the open constants stands for its placeholder, which may be a scalar."""
        self.algebra, self.open_constants = algebra, open_constants or {}
        self.known: dict[SSAValue | nn.Expr, Array] = {}
        self.variables: dict[SSAValue | nn.Expr, Array] = {}

    def of(self, thing: SSAValue | nn.Expr) -> Array:
        thing = thing.value if isinstance(thing, nn.Value) else thing
        if thing not in self.known:
            if isinstance(thing, OpResult) and thing in self.open_constants:
                shape = dims.static(nn.type_of(thing).shape)
                self.known[thing] = np.broadcast_to(self.of(self.open_constants[thing]), shape)
            elif isinstance(thing, OpResult):
                self._run(thing.op)
            elif isinstance(thing, nn.Result):
                raise Undecided("it builds a loop, a branch or an op with several results")
            elif isinstance(thing, nn.Apply):
                self.known[thing] = self._apply(thing.operator, [x.type for x in thing.operands], thing.operands)
            else:
                self.known[thing] = self.variables[thing] = self._fresh(type_of(thing))
        return self.known[thing]

    def of_block(self, block: Block, arguments: Sequence[Array]) -> list[Array]:
        self.known.update(zip(block.args, arguments))
        for op in nn.ops_of(block):
            self._run(op)
        return list(map(self.of, nn.yielded(block)))

    def _run(self, op: Any) -> None:
        if isinstance(op.operator, nn.If | nn.Kernel):
            bodies = [partial(self.of_block, region.block) for region in op.regions]
            self.known.update(zip(op.results, op.operator.run(list(map(self.of, op.operands)), bodies)))
        elif isinstance(op.operator, nn.Scan):
            self.known.update(zip(op.results, self._unrolled(op)))
        elif len(op.results) > 1:
            raise Undecided(f"{op.name} has several results")
        else:
            self.known[op.results[0]] = self._apply(op.operator, list(map(nn.type_of, op.operands)), op.operands)

    def _unrolled(self, scan: Any) -> list[Array]:
        """The results of a short scan, whose steps are taken one after another."""
        if not 0 < dims.evaluate(scan.operator.length, {}) <= _MOST_STEPS:
            raise Undecided("a scan is empty, or too long for formulas")

        def step(arguments: list[Array]) -> list[Array]:
            return self.of_block(scan.regions[0].block, [self.of(nn.constant(arguments[0])), *arguments[1:]])

        return scan.operator.run(list(map(self.of, scan.operands)), [step])

    def _fresh(self, type: Type) -> Array:
        sort, first = self.algebra.sort_of(type.dtype), len(self.algebra.atoms)
        terms = [self.algebra.atom("variable", sort, label=first + n) for n in range(_checked_size(type))]
        return np.array(terms, object).reshape(dims.static(type.shape))

    def _apply(self, operator: nn.Operator, types: list[Type], operands: Sequence[Any]) -> Array:
        if isinstance(operator, nn.Structured):
            raise Undecided(f"nn.{operator.name} has no formula")
        result, values = operator.infer(*types), list(map(self.of, operands))
        _checked_size(result)
        sort = self.algebra.sort_of(result.dtype)
        if operator.is_composite and operator is not nn.erfc:  # Its expansion is only a fit.
            self.known.update(zip(arguments := list(map(nn.Placeholder, types)), values))
            return self.of(nn.expand(operator, arguments))  # type: ignore[arg-type]
        if not operands:
            numbers = operator.evaluate().astype(dtypes.working(result.dtype))
            return _each(lambda x: self.algebra.number(x, sort), numbers)
        if operator.computes and not isinstance(operator, nn.Cast | nn.Select):
            is_widened = operator.parameters.get("widen", False)
            values = [
                _each(partial(cast, dtype=I32 if is_widened else dtypes.working(t.dtype)), x)
                for x, t in zip(values, types)
            ]
            operator = replace(operator, widen=False) if is_widened else operator  # type: ignore[call-arg]
        terms = np.asarray(self._evaluate(operator, values, result), object)
        terms = _each(lambda x: x.item() if isinstance(x, np.ndarray) else x, terms)
        return _each(lambda x: cast(x, result.dtype) if isinstance(x, Term) else self.algebra.number(x, sort), terms)

    def _evaluate(self, operator: nn.Operator, values: list[Array], result: Type) -> Any:
        match operator:
            case nn.Cast():
                return values[0]
            case nn.Bitcast(dtype):
                return _each(partial(self.algebra.atom, "bitcast", self.algebra.sort_of(dtype)), values[0])
            case nn.Function() | nn.Select():
                return _each(partial(scalar, operator.name), *values)
            case nn.Einsum():
                return _sum_of_products(operator, *values) if all(x.size for x in values) else _zeros(result)
            case nn.Gather():
                return operator.evaluate(values[0], _each(_index, values[1]).astype(np.int64))
            case nn.Reduce(over):
                rows = np.moveaxis(values[0], over, range(len(over)))
                parts = rows.reshape(math.prod(rows.shape[: len(over)]), *dims.static(result.shape))
                return _folded(operator.function, list(parts), result)
            case nn.Pool():
                start = nn.neutral(operator.function, result.dtype)
                taps = operator.taps(values[0], operator.window, start) if values[0].size else ()
                return _folded(operator.function, [seen for _, seen in taps], result)
            case nn.Cumulative(axis, "add"):
                return np.cumsum(values[0], axis)
        if isinstance(operator, _RUN_ON_TERMS):
            return operator.evaluate(*values)
        raise Undecided(f"nn.{operator.name} has no formula")


def type_of(thing: SSAValue | nn.Expr) -> Type:
    return thing.type if isinstance(thing, nn.Expr) else nn.type_of(thing)


def _checked_size(type: Type) -> int:
    if (count := dims.evaluate(type.size, {})) > MOST_TERMS or dtypes.is_narrow(type.dtype):
        raise Undecided("it fires only on tensors too large for formulas")
    return count


def _each(function: Any, *arrays: Array) -> Array:
    return np.asarray(np.frompyfunc(function, len(arrays), 1)(*arrays), object)


def _zeros(type: Type) -> Array:
    return np.zeros(dims.static(type.shape), object)


def _index(term: Term) -> int:
    if term.constant is None:
        raise Undecided("an index depends on the data")
    return term.constant


def _sum_of_products(einsum: nn.Einsum, a: Array, b: Array) -> Any:
    """NumPy's own plan for a product may sum before it multiplies."""
    return np.einsum(einsum.equation, a, b) if a.ndim + b.ndim else a * b


def _folded(function: nn.Function, parts: list[Array], result: Type) -> Any:
    start = nn.neutral(function, result.dtype)

    def step(a: Any, b: Any) -> Any:
        if not (isinstance(a, Term) and isinstance(b, Term)):
            return a if isinstance(a, Term) else b  # the other is the neutral element
        return a + b if function is nn.add else scalar(function.name, a, b)

    return reduce(partial(_each, step), parts, np.full(dims.static(result.shape), start, object))


def cast(x: Term, dtype: DType) -> Term:
    sort = x.algebra.sort_of(dtype)
    if name_of(sort) == name_of(x.sort):
        return x
    if x.constant is not None and x.sort is not None:
        return x.algebra.number(nn.evaluate_operator(nn.Cast(dtype), [np.array(x.constant, x.sort)]).item(), sort)
    if x.is_ieee and dtypes.is_float(dtype) and (atom := x.atom):
        if atom.kind == "neg":
            return scalar("neg", cast(atom.operands[0], dtype))
        if atom.kind == "cast" and dtypes.is_half(dtype) and atom.operands[0].sort == dtype:
            return atom.operands[0] if x.sort == dtypes.F32 else x.algebra.atom("cast", sort, x)
    return x.algebra.atom("cast", sort, x)


def scalar(name: str, *operands: Term) -> Term:
    x, algebra = operands[-1], operands[0].algebra
    if name == "select":
        condition, if_true, if_false = operands
        if condition.constant is None:
            return algebra.atom(name, x.sort, *operands)
        return if_true if condition.constant else if_false
    if name in ("min", "max"):
        return _extreme(name, operands)
    if name in _ROUNDINGS and x.is_ieee and _is_whole(x):
        return x
    if not x.is_ieee and (term := _in_a_ring(name, *operands)) is not None:
        return term
    if x.is_ieee and (term := _with_signs_outside(name, *operands)) is not None:
        return term
    if x.sort is None and (term := _in_the_reals(name, *operands)) is not None:
        return term
    operands = tuple(sorted(operands, key=lambda each: each.order)) if name in _COMMUTATIVE else operands
    return algebra.atom(name, BOOL if name in ("eq", "lt", "le", "is_nan") else x.sort, *operands)


def _is_whole(x: Term) -> bool:
    """Whether a term is an integer or a rounded float, after any casts. z3 would round bit by bit to see it."""
    if not x.is_ieee:
        return True
    atom = x.atom
    return atom is not None and (atom.kind in _ROUNDINGS or (atom.kind == "cast" and _is_whole(atom.operands[0])))


def _extreme(name: str, operands: Sequence[Term]) -> Term:
    x = operands[0]
    parts = {part for y in operands for part in (y.atom.operands if y.atom and y.atom.kind == name else [y.snapped()])}
    if x.sort is None or x.is_ieee:
        parts = parts - {x.like(math.inf if name == "min" else -math.inf)} or parts
    return x.algebra.atom(name, x.sort, *sorted(parts, key=lambda y: y.order)) if len(parts) > 1 else parts.pop()


def _under_minus(term: Term | None) -> Term | None:
    """The `x` of a term that is `-x`."""
    return term.atom.operands[0] if term is not None and term.atom and term.atom.kind == "neg" else None


def _with_signs_outside(name: str, x: Term, y: Any = None) -> Term | None:
    """IEEE arithmetic is symmetric in its signs. z3 agrees, but would multiply bit by bit to see it."""
    a, b = _under_minus(x), _under_minus(y)
    match name:
        case "neg":
            return a
        case "sub":
            return scalar("add", x, scalar("neg", y))
        case "mul" if -1 in (x.constant, y.constant):
            return scalar("neg", x if y.constant == -1 else y)
        case "mul" | "div" if a is not None or b is not None:
            return scalar("neg", scalar(name, a, y) if a is not None else scalar(name, x, b))  # type: ignore[arg-type]
    return None


def _in_a_ring(name: str, x: Term, y: Any = None) -> Term | None:
    match name:
        case "add":
            return x + y
        case "sub":
            return x - y
        case "mul":
            return x * y
        case "neg":
            return x * -1
        case "pow" if y.constant in range(_LARGEST_EXPONENT + 1):
            return x ** int(y.constant)
    return None


def _in_the_reals(name: str, x: Term, y: Any = None) -> Term | None:
    algebra = x.algebra
    match name:
        case "div":
            return x * y.inverse()
        case "pow" if y.constant is not None and abs(2 * y.constant) in range(2 * _LARGEST_EXPONENT + 1):
            base, times = (x, y.constant) if y.constant % 1 == 0 else (scalar("sqrt", x), 2 * y.constant)
            return (base if times > 0 else base.inverse()) ** int(abs(times))
        case "is_nan":
            return algebra.number(False, BOOL)
        case "exp":
            return reduce(Term.__mul__, (_exp(x, *part) for part in x.snapped().parts.items()), x.like(1))
        case "erfc":
            return scalar("erf", x) * -1 + 1
        case "expm1":
            return scalar("exp", x) - 1
        case "log1p":
            return scalar("log", x + 1)
        case "tanh":
            return (scalar("exp", x * -2) + 1).inverse() * 2 - 1
        case "sinh" | "cosh":
            return (scalar("exp", x) + scalar("exp", x * -1) * (1 if name == "cosh" else -1)) * Fraction(1, 2)
        case "log":
            x.require("positive")
            return x.atom.operands[0] if x.atom and x.atom.kind == "exp" else None
        case "sqrt":
            x.require("not negative")
    return None


def _exp(like: Term, monomial: Any, factor: Any) -> Term:
    """The exponential of one term of a sum. That of a whole multiple is written as a power."""
    times = abs(int(factor)) if factor % 1 == 0 and abs(factor) <= _LARGEST_EXPONENT else 1
    x = Term(like.algebra, None, {monomial: Fraction(abs(factor)) / times})
    base = x.atom.operands[0] if x.atom and x.atom.kind == "log" else like.algebra.atom("exp", None, x)
    return (base if factor > 0 else base.inverse()) ** times
