"""Matrix products and Einsum."""

import re

from nnopt.core import dtypes
from nnopt.core.shapes.guards import require_equal
from nnopt.dialects import nn
from nnopt.dialects.nn import Expr
from nnopt.frontends.common import forms
from nnopt.frontends.onnx.registry import Node, op

Term = tuple[Expr, str]


@op("MatMul")
def matmul(node: Node, a: Expr, b: Expr) -> Expr:
    a, b = node.computed.aligned([a, b], skip=2)
    return nn.matmul(a, b)


def _gemm_equation(rank: int, transposes_left: int, transposes_right: int) -> str:
    """The left operand has this rank. It may be a vector, or have batch axes."""
    right = "nk" if transposes_right else "kn"
    if rank < 2:
        return f"k,{right}->n"
    batch = "".join(letter for letter in nn.LETTERS if letter not in "kmn")[: rank - 2]
    return f"{batch}{'km' if transposes_left else 'mk'},{right}->{batch}mn"


@op("Gemm", widens=True)
def gemm(a: Expr, b: Expr, c: Expr | None = None, *, alpha: float, beta: float, transA: int, transB: int) -> Expr:
    """As in BLAS, `c` is not read if `beta` is 0."""
    y = nn.einsum(a, b, _gemm_equation(a.rank, transA, transB))
    exact = dtypes.is_float(a.dtype) or (alpha.is_integer() and beta.is_integer() and min(alpha, beta) >= 0)
    dtype = a.dtype if exact else dtypes.F64
    y = forms.cast(y, dtype) if alpha == 1 else forms.cast(y, dtype) * alpha
    if c is not None and beta != 0:
        nn.broadcast(c, y.shape)  # only `c` may stretch
        y = y + (forms.cast(c, dtype) if beta == 1 else forms.cast(c, dtype) * beta)
    return forms.cast(y, a.dtype)


def squared_distances(a: Expr, b: Expr) -> Expr:
    """The squared distance from each row of `a` to each row of `b`.

    Expanding the square into a product would cancel for rows that are close.
    """
    return forms.squeeze(nn.reduce_sum(nn.square(forms.unsqueeze(a, 1) - b), [2]), [2])


def _spelled_out(equation: str, operands: tuple[Expr, ...]) -> tuple[list[str], str]:
    """The letters of each operand and of the result, with an unused letter for each axis of an ellipsis."""
    term = r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*"
    equation = "".join(equation.split())
    left, arrow, result = equation.partition("->")
    terms = left.split(",")
    nn.check(all(re.fullmatch(term, part) for part in (*terms, result)), f"the equation {equation!r} is malformed")
    nn.check(len(terms) == len(operands), f"the equation {equation!r} does not have {len(operands)} operands")
    hidden = [x.rank - len(letters) + 3 if "..." in letters else 0 for letters, x in zip(terms, operands)]
    spare = "".join(letter for letter in nn.LETTERS if letter not in equation)[: max(hidden)]
    if not arrow:
        result = "..." + "".join(sorted(letter for letter in left if letter.isalpha() and left.count(letter) == 1))
    terms = [letters.replace("...", spare[len(spare) - count :]) for letters, count in zip(terms, hidden)]
    for letters, x in zip(terms, operands):
        nn.check(len(letters) == x.rank, f"the equation {equation!r} does not fit an operand of {x.rank} axes")
    return terms, result.replace("...", spare)


def _diagonal(x: Expr, letters: str) -> Term:
    """The operand and its letters after the diagonal is taken for each letter that is repeated."""
    for letter in dict.fromkeys(letters):
        while letters.count(letter) > 1:
            first, second = letters.index(letter), letters.rindex(letter)
            size = require_equal(x.shape[first], x.shape[second], f"'{letter}' is both {{0}} and {{1}}")
            square = forms.merge_axes(forms.move_axis(x, second, first + 1), first, first + 2)
            x = nn.gather(square, nn.iota(size) * (size + 1), first)
            letters = letters[:second] + letters[second + 1 :]
    return x, letters


def _without(x: Expr, letters: str, dropped: list[int]) -> Term:
    return forms.squeeze(x, dropped), "".join(letter for axis, letter in enumerate(letters) if axis not in dropped)


def _without_stretching_axes(terms: list[Term]) -> list[Term]:
    """Drop each axis of size 1 whose letter has another size elsewhere, since `nn.einsum` does not broadcast."""
    wide = {letter for x, letters in terms for letter, dim in zip(letters, x.shape) if dim != 1}
    result = []
    for x, letters in terms:
        stretching = [axis for axis, letter in enumerate(letters) if x.shape[axis] == 1 and letter in wide]
        result.append(_without(x, letters, stretching))
    return result


@op("Einsum")
def einsum(*operands: Expr, equation: str) -> Expr:
    """Contracts from left to right, a pair at a time."""
    spelled, result = _spelled_out(equation, operands)
    terms = [_diagonal(x, letters) for x, letters in zip(operands, spelled)]
    (x, letters), *rest = _without_stretching_axes(terms)
    if not rest:
        over = [axis for axis, letter in enumerate(letters) if letter not in result]
        x, letters = _without(nn.reduce_sum(x, over) if over else x, letters, over)
        return forms.transpose(x, [letters.index(letter) for letter in result])
    for done, (y, others) in enumerate(rest, 1):
        needed = result + "".join(later for _, later in rest[done:])
        kept = "".join(c for c in dict.fromkeys(letters + others) if c in needed) if rest[done:] else result
        x, letters = nn.einsum(x, y, f"{letters},{others}->{kept}"), kept
    return x
