"""Asks z3 about the terms whose normal forms differ.

Floats are IEEE floats or real numbers, and integers are bit vectors. A function that z3 lacks is left uninterpreted,
with a few true axioms. So "equal" is a proof, while a model may be none of the true functions, and must be tried.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from itertools import count
from typing import Any

import numpy as np
import z3

from nnopt.core import dtypes
from nnopt.core.dtypes import BOOL, DType
from nnopt.rewrite.proof.terms import Algebra, Atom, Sort, Term, Undecided, name_of

EFFORT = 30_000_000
"""The work allowed for one question, in z3's own units, which unlike seconds give one verdict on every machine."""
_NONLINEAR_STEP = 30
"""One of those units takes about this many times as long in the search for real polynomials."""
_BEYOND_LITERALS = int(np.finfo(np.float64).max)

_NEAREST = z3.RNE()
_ROUNDINGS = {"floor": z3.RTN(), "ceil": z3.RTP(), "round": _NEAREST}
_LOGIC = {"and": z3.And, "or": z3.Or, "xor": z3.Xor, "not": z3.Not, "min": z3.And, "max": z3.Or, "eq": operator.eq}
_SIGNS = {"nonzero": operator.ne, "positive": operator.gt, "not negative": operator.ge}


class Problem:
    def __init__(self, algebra: Algebra) -> None:
        self.algebra, self.axioms = algebra, list[Any]()
        self._formulas: dict[Any, Any] = {}
        self._unknowns: list[tuple[str, tuple[Any, ...], Any]] = []
        self._reals: list[Any] = []
        self._infinity: Any = None
        self._is_polynomial = True
        self._names = (f"x{number}" for number in count())

    def counterexample(
        self, given: Iterable[Term], equal: Sequence[tuple[Term, Term]], true: Iterable[Term], inputs: set[int]
    ) -> Callable[[Term, DType], Any] | None:
        """Looks for values that satisfy `given`, but make a pair in `equal` differ or a term in `true` false.

        It gives None if there are none, and otherwise a function that reads each variable's value. The variables that
        `inputs` numbers are taken to be finite if they are real.
        """
        claims = [*(self.of(a) == self.of(b) for a, b in equal), *map(self.of, true)]
        facts, reals = self._against(claims, given, inputs), self._reals
        if (model := self._model(facts)) is None:
            return None
        if reals:  # a counterexample must survive being rounded
            tame = [z3.And(_size(x) <= 2**20, z3.Or(x == 0, _size(x) >= 1 / 64)) for x in reals]
            gaps = [
                _size(self.of(a) - self.of(b)) > 1 / 16 + sum(map(_size, reals)) / 64
                for a, b in equal
                if a.sort is None
            ]
            wide = [z3.Or(gaps)] if gaps else []
            better = (self._model([*facts, *wishes], may_give_up=True) for wishes in ([*tame, *wide], wide) if wishes)
            model = next((each for each in better if each is not None), model)
        return lambda term, dtype: _number(model.eval(self.of(term).translate(model.ctx), model_completion=True), dtype)

    def _against(self, claims: list[Any], given: Iterable[Term], inputs: set[int]) -> list[Any]:
        """All that a counterexample to the claims must satisfy."""
        facts = [*map(self.of, given), z3.Not(z3.And(claims)), *self.axioms]
        if self._infinity is not None:
            terms = [x for x in self._formulas if isinstance(x, Term) and x.sort is None and x.variables <= inputs]
            finite = [_size(self.of(x)) < self._infinity for x in terms]
            facts += [self._infinity > _BEYOND_LITERALS, *finite, *(_size(x) <= self._infinity for x in self._reals)]
        return facts

    def _model(self, facts: list[Any], *, may_give_up: bool = False) -> Any:
        """z3's search depends on all that its context has seen, so each question gets a context of its own."""
        context = z3.Context()
        solver = z3.Tactic("qfnra-nlsat", context).solver() if self._is_polynomial else z3.Solver(ctx=context)
        solver.set(rlimit=EFFORT // (_NONLINEAR_STEP if self._is_polynomial else 1))
        solver.add(z3.And(facts).translate(context))
        if (answer := solver.check()) == z3.unknown and not may_give_up:
            raise Undecided("z3 gave up")
        return solver.model() if answer == z3.sat else None

    def _fresh(self, sort: Sort) -> Any:
        return z3.Const(next(self._names), _sort(sort))

    def _unknown(self, kind: str, *operands: Any) -> Any:
        """A real function's result. It is a fresh variable, since z3's search for polynomials takes no functions."""
        y = self._fresh(None)
        for other, theirs, result in self._unknowns:
            if other == kind and [x.sort() for x in operands] == [x.sort() for x in theirs]:
                self.axioms.append(z3.Implies(z3.And([a == b for a, b in zip(operands, theirs)]), y == result))
        self._unknowns.append((kind, operands, y))
        return y

    def of(self, term: Term) -> Any:
        if term not in self._formulas:
            self._formulas[term] = self._of_atom(term.atom) if term.atom else self._of_polynomial(term)
        return self._formulas[term]

    def _of_polynomial(self, term: Term) -> Any:
        if term.is_ieee:  # a sum, in some order
            return self._fresh(term.sort)
        if term.sort is not None and term.sort == BOOL:
            return z3.BoolVal(bool(term.constant))

        def number(value: Any) -> Any:
            return z3.RealVal(value) if term.sort is None else z3.BitVecVal(value, _sort(term.sort))

        def product(monomial: Any, factor: Any) -> Any:
            atoms = [(self._of_atom(self.algebra.atoms[n]), power) for n, power in monomial]
            factors = [x if power > 0 else 1 / x for x, power in atoms for _ in range(abs(power))]
            return reduce(operator.mul, factors if factor == 1 and factors else [number(factor), *factors])

        return reduce(operator.add, [product(*part) for part in term.parts.items()] or [number(0)])

    def _of_atom(self, atom: Atom) -> Any:
        if (key := (atom.kind, name_of(atom.sort), *atom[2:])) not in self._formulas:
            operands = list(map(self.of, atom.operands))
            if (formula := self._interpreted(atom, *operands)) is None:
                formula = self._unknown(atom.kind, *operands) if atom.sort is None else _uninterpreted(atom, operands)
                self._is_polynomial &= atom.sort is None
            self._is_polynomial &= name_of(atom.sort) in ("real", "i1") and atom.kind not in _ROUNDINGS
            self._formulas[key] = formula
        return self._formulas[key]

    def _interpreted(self, atom: Atom, *xs: Any) -> Any:
        match atom.kind:
            case "variable":
                x = self._fresh(atom.sort)
                if atom.sort is None:
                    self._reals.append(x)
                return x
            case "infinity":
                self._infinity = self._fresh(None)
                return self._infinity
            case "number":
                return z3.FPVal(float.fromhex(str(atom.label)), None, _sort(atom.sort))
            case "select":
                return z3.If(*xs)
            case "bitcast":
                return None
            case "cast":
                source = _before_widening(atom.operands[0])
                return _cast(self.of(source), source.sort, atom.sort)
        sort = atom.operands[0].sort
        if sort is None:
            return self._of_reals(atom, *xs)
        if sort == BOOL:
            return _of_booleans(atom.kind, *xs)
        return _of_floats(atom, *xs) if dtypes.is_float(sort) else _of_integers(atom, sort.kind == "i", *xs)

    def _of_reals(self, atom: Atom, x: Any, *others: Any) -> Any:
        match kind := atom.kind:
            case "sum":
                return x
            case "abs":
                return _size(x)
            case "floor" | "ceil":
                return z3.ToReal(z3.ToInt(x) if kind == "floor" else -z3.ToInt(-x))
            case "round":
                y = self._unknown(kind, x)
                self.axioms.append(z3.And(z3.IsInt(y), 2 * _size(y - x) <= 1))
                return y
            case "min" | "max":
                return reduce(lambda a, b: z3.If(a < b if kind == "min" else a > b, a, b), others, x)
            case "eq" | "lt" | "le":
                return getattr(operator, kind)(x, *others)
            case "nonzero" | "positive" | "not negative":
                return _SIGNS[kind](x, 0)
            case "sqrt":
                y = self._unknown(kind, x)
                self.axioms.append(z3.And(y >= 0, z3.Implies(x >= 0, y * y == x)))
                return y
            case "log":
                y = self._unknown(kind, x)
                self.axioms.append(z3.Implies(x > 0, z3.And((y > 0) == (x > 1), (y == 0) == (x == 1))))
                return y
            case "acos" | "acosh":
                self.axioms.append((y := self._unknown(kind, x)) >= 0)
                return y
            case "exp" | "cos" | "sin" | "erf" | "atan" | "asin" | "tan" | "asinh" | "atanh":
                y = self._unknown(kind, _size(x))  # each is symmetric in its way
                self.axioms.append(z3.Implies(x == 0, y == int(kind in ("exp", "cos"))))
                if kind == "exp":
                    self.axioms.append(z3.Implies(x != 0, y > 1))
                if kind == "erf":
                    self.axioms.append(y >= 0)
                if kind in ("cos", "sin", "erf"):
                    self.axioms.append(_size(y) <= 1)
                return y if kind == "cos" else z3.If(x < 0, 1 / y if kind == "exp" else -y, y)
        return None


class OrderProblem(Problem):
    """Takes integers that are only compared and chosen among as reals within their limits, where z3 is far quicker.

    What holds for those reals holds for the integers, but a counterexample says nothing.
    """

    def holds_by_cases(
        self, given: Iterable[Term], cases: Iterable[tuple[list[list[Term]], Term, Term]], inputs: set[int]
    ) -> bool:
        """Whether the two terms of each case are equal wherever all the conditions in one of its lists hold."""
        claims = [
            z3.Implies(z3.Or([z3.And(list(map(self.of, way))) for way in ways]), self.of(a) == self.of(b))
            for ways, a, b in cases
            if a != b
        ]
        return self._model(self._against(claims, given, inputs)) is None

    def _of_polynomial(self, term: Term) -> Any:
        if term.sort is None or not dtypes.is_integer(term.sort):
            return super()._of_polynomial(term)
        if term.constant is None:
            raise Undecided("it computes with integers")
        return z3.RealVal(term.constant)

    def _interpreted(self, atom: Atom, *xs: Any) -> Any:
        sorts = (atom.sort, *(operand.sort for operand in atom.operands))
        if not any(sort is not None and dtypes.is_integer(sort) for sort in sorts) or atom.kind == "select":
            return super()._interpreted(atom, *xs)
        if atom.kind == "variable" and atom.sort is not None:
            x, (low, high) = self._fresh(None), dtypes.limits(atom.sort)
            self.axioms.append(z3.And(low <= x, x <= high))
            return x
        if atom.kind not in ("min", "max", "eq", "lt", "le"):
            raise Undecided("it computes with integers")
        return self._of_reals(atom, *xs)


def _size(x: Any) -> Any:
    return z3.If(x < 0, -x, x)


def _sort(sort: Sort) -> Any:
    if sort is None or sort == BOOL:
        return z3.RealSort() if sort is None else z3.BoolSort()
    if dtypes.is_float(sort):
        return z3.FPSort(dtypes.float_info(sort).nexp, dtypes.float_info(sort).nmant + 1)
    return z3.BitVecSort(8 * sort.itemsize)


def _uninterpreted(atom: Atom, operands: list[Any]) -> Any:
    return z3.Function(atom.kind, *(x.sort() for x in operands), _sort(atom.sort))(*operands)


def _of_booleans(kind: str, *xs: Any) -> Any:
    if kind in ("lt", "le"):
        return (z3.And if kind == "lt" else z3.Or)(z3.Not(xs[0]), xs[1])
    return _LOGIC[kind](*xs)


def _of_floats(atom: Atom, x: Any, *others: Any) -> Any:
    match kind := atom.kind:
        case "add" | "sub" | "mul" | "div":
            return getattr(z3, f"fp{kind.capitalize()}")(_NEAREST, x, *others)
        case "neg" | "abs" | "is_nan":
            return {"neg": z3.fpNeg, "abs": z3.fpAbs, "is_nan": z3.fpIsNaN}[kind](x)
        case "eq" | "lt" | "le":
            return {"eq": z3.fpEQ, "lt": z3.fpLT, "le": z3.fpLEQ}[kind](x, *others)
        case "sqrt":
            return z3.fpSqrt(_NEAREST, x)
        case "floor" | "ceil" | "round":
            return z3.fpRoundToIntegral(_ROUNDINGS[kind], x)
        case "min" | "max":

            def extreme(a: Any, b: Any) -> Any:
                is_less = z3.Or(z3.fpLT(a, b), z3.And(z3.fpIsNegative(a), z3.fpIsPositive(b)))
                chosen = z3.If(is_less, a, b) if kind == "min" else z3.If(is_less, b, a)
                return z3.If(z3.fpIsNaN(a), a, z3.If(z3.fpIsNaN(b), b, chosen))

            return reduce(extreme, others, x)
        case "pow":
            powers = {0: z3.FPVal(1, None, x.sort()), 1: x, 2: z3.fpMul(_NEAREST, x, x)}
            return powers.get(atom.operands[1].constant)
    return None


def _of_integers(atom: Atom, is_signed: bool, x: Any, *others: Any) -> Any:
    less: Any = operator.lt if is_signed else z3.ULT
    y, zero = others[0] if others else None, z3.BitVecVal(0, x.sort())

    def reciprocal(n: Any, is_odd: bool = True) -> Any:
        return z3.If(n == 1, n, z3.If(z3.And(is_signed, n == -1), n if is_odd else zero + 1, zero))

    match kind := atom.kind:
        case "div" if atom.operands[0].constant == 1:
            return reciprocal(y)
        case "div":
            return z3.If(y == 0, zero, x / y if is_signed else z3.UDiv(x, y))
        case "rem":
            return z3.If(y == 0, zero, z3.SRem(x, y) if is_signed else z3.URem(x, y))
        case "pow" if (atom.operands[1].constant or 0) < 0:
            return reciprocal(x, atom.operands[1].constant % 2 == 1)
        case "abs":
            return z3.If(less(x, zero), -x, x)
        case "min" | "max":
            return reduce(lambda a, b: z3.If(less(a, b) if kind == "min" else less(b, a), a, b), others, x)
        case "and" | "or" | "xor" | "eq":
            return {"and": operator.and_, "or": operator.or_, "xor": operator.xor, "eq": operator.eq}[kind](x, y)
        case "not":
            return ~x
        case "lt" | "le":
            return less(x, y) if kind == "lt" else z3.Not(less(y, x))
        case "shl" | "shr":
            return x << y if kind == "shl" else x >> y if is_signed else z3.LShR(x, y)
    return None


def _before_widening(term: Term) -> Term:
    """A float keeps its value in a wider type. z3 agrees, but would convert bit by bit to see it."""
    while term.is_ieee and (atom := term.atom) and atom.kind == "cast" and atom.operands[0].is_ieee:
        if atom.operands[0].sort.itemsize >= term.sort.itemsize:  # type: ignore[union-attr]
            break
        term = atom.operands[0]
    return term


def _cast(x: Any, old: Sort, new: Sort) -> Any:
    sort = _sort(new)
    if z3.is_bool(x):
        numbers = [z3.FPVal(n, None, sort) if z3.is_fp_sort(sort) else sort.cast(n) for n in (1, 0)]
        return z3.If(x, *numbers)
    if sort == z3.BoolSort():
        return z3.Not(z3.fpIsZero(x)) if z3.is_fp(x) else x != 0
    if old is None or new is None:
        return None
    if dtypes.is_float(new):
        if z3.is_fp(x):
            return z3.fpFPToFP(_NEAREST, x, sort)
        # All integers are converted from one width, so that z3 sees at once where two conversions are the same.
        return z3.fpSignedToFP(_NEAREST, (z3.SignExt if old.kind == "i" else z3.ZeroExt)(65 - x.size(), x), sort)
    if z3.is_bv(x):
        extra = sort.size() - x.size()
        extend = z3.SignExt if old.kind == "i" else z3.ZeroExt
        return extend(extra, x) if extra > 0 else z3.Extract(sort.size() - 1, 0, x)
    x, (low, high) = z3.fpFPToFP(_NEAREST, x, z3.Float64()), dtypes.limits(new)
    inside = (z3.fpToSBV if new.kind == "i" else z3.fpToUBV)(z3.RTZ(), x, sort)
    ends = z3.If(x >= float(high), sort.cast(high), z3.If(x <= float(low), sort.cast(low), inside))
    return z3.If(z3.fpIsNaN(x), sort.cast(0), ends)


def _number(value: Any, dtype: DType) -> Any:
    if z3.is_bool(value):
        return z3.is_true(value)
    if z3.is_real(value):
        exact = (value.approx(20) if z3.is_algebraic_value(value) else value).as_fraction()
        return float(exact) if abs(exact) <= _BEYOND_LITERALS else np.inf * (1 if exact > 0 else -1)
    if z3.is_fp(value) and value.isNaN():
        return np.nan
    bits = z3.simplify(z3.fpToIEEEBV(value, value.ctx)) if z3.is_fp(value) else value
    return np.array(bits.as_long(), f"u{dtype.itemsize}").view(dtype)
