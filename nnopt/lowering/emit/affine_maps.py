"""Dimension expressions as MLIR's affine maps."""

from collections.abc import Callable, Sequence
from functools import lru_cache, reduce
from typing import TypeAlias

from xdsl.dialects.builtin import AffineMapAttr
from xdsl.ir.affine import AffineBinaryOpExpr, AffineBinaryOpKind, AffineExpr, AffineMap

from nnopt.core.shapes.dims import Dim, Monomial

_Form: TypeAlias = "tuple[int, tuple[tuple[int, _Term], ...]]"
"""An affine expression is a constant and its terms, each after its factor. Plain tuples make a quick key of a cache."""
_Term: TypeAlias = "int | tuple[_Form, int]"
"""A term is the number of one of the map's operands, or a form with the divisor by which it is divided."""


def affine_map(
    results: Sequence[Dim], position: Callable[[Monomial], int | None], count: Callable[[], int]
) -> AffineMapAttr | None:
    """Gives the map with these results, or None if one of them is not affine.

    `position` gives the number of the operand that a term is, or None for a term that cannot be one. `count` then gives
    the number of operands.
    """

    def linear(dim: Dim) -> "_Form | None":
        if isinstance(dim, int):
            return dim, ()
        terms = []
        for monomial, factor in dim.terms.items():
            if not monomial:
                continue
            atom = monomial[0]
            term: _Term | None = position(monomial)
            if term is None and len(monomial) == 1 and atom.kind == "floordiv" and isinstance(atom.args[1], int):
                inner = linear(atom.args[0])
                if inner is not None:
                    term = inner, atom.args[1]
            if term is None:
                return None
            terms.append((factor, term))
        return dim.terms.get((), 0), tuple(terms)

    forms = tuple(form for form in map(linear, results) if form is not None)
    return _map_attr(count(), forms) if len(forms) == len(results) else None


@lru_cache(maxsize=8192)
def _map_attr(count: int, results: tuple[_Form, ...]) -> AffineMapAttr:
    return AffineMapAttr(AffineMap(count, 0, tuple(map(_expression, results))))


def _expression(form: _Form) -> AffineExpr:
    constant, factors = form[0], {term: factor for factor, term in form[1]}
    parts: list[tuple[int, AffineExpr]] = []
    # Wherever the terms hold `a - b * (a floordiv b)`, that reads better as `a mod b`.
    for quotient in [term for term in factors if not isinstance(term, int)]:
        (offset, inner), divisor = quotient
        scale, rest = divmod(-factors.get(quotient, 0), divisor)
        if scale > 0 and not rest and all(factors.get(each) == scale * factor for factor, each in inner):
            for each in (quotient, *(each for _, each in inner)):
                del factors[each]
            constant -= scale * offset
            parts.append((scale, _binary(AffineBinaryOpKind.Mod, _expression(quotient[0]), divisor)))
    for term, factor in factors.items():
        if isinstance(term, int):
            parts.append((factor, AffineExpr.dimension(term)))
        else:
            parts.append((factor, _binary(AffineBinaryOpKind.FloorDiv, _expression(term[0]), term[1])))
    addends = [part if factor == 1 else _binary(AffineBinaryOpKind.Mul, part, factor) for factor, part in parts]
    if constant or not parts:
        addends.append(AffineExpr.constant(constant))
    return reduce(lambda a, b: AffineBinaryOpExpr(AffineBinaryOpKind.Add, a, b), addends)


def _binary(kind: AffineBinaryOpKind, left: AffineExpr, right: int) -> AffineExpr:
    return AffineBinaryOpExpr(kind, left, AffineExpr.constant(right))
