"""Einsums and convolutions take in the movements before them. Also nn-concat-then-einsum."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from itertools import accumulate
from operator import add
from typing import TypeVar

from nnopt.core import dtypes
from nnopt.core.shapes import dims
from nnopt.core.shapes.dims import Shape
from nnopt.dialects import nn
from nnopt.dialects.nn import Axes, Expr, broadcast, concat, constant, pad, reshaped, sliced, transpose
from nnopt.rewrite import ROUNDING, RulePass, named, one_of, other_than, rule, variables
from nnopt.schedule.graphs import MOST_PIECES, NARROWEST_PIECE

T = TypeVar("T")

x, w, p, shape, low, high, axis, parts, before, after, _ = variables("x w p shape low high axis parts before after _")
matmul, einsum, conv = one_of("matmul", nn.MatMul), one_of("einsum", nn.Einsum), one_of("conv", nn.Conv)


def with_terms(einsum: nn.Einsum, left: str, right: str, result: str) -> nn.Einsum:
    return replace(einsum, equation=f"{left},{right}->{result}")


def along_axes(conv: nn.Conv, axes: Sequence[int]) -> nn.Conv:
    """The convolution that slides along only these axes of the data, in this order."""

    def chosen(part: tuple[T, ...]) -> tuple[T, ...]:
        return tuple(part[axis - 2] for axis in axes)

    steps = replace(conv, strides=chosen(conv.strides), dilations=chosen(conv.dilations))
    return replace(steps, low=chosen(conv.low), high=chosen(conv.high))


def _with_term(einsum: nn.Einsum, index: int, term: str) -> nn.Einsum:
    return with_terms(einsum, *(term if i == index else old for i, old in enumerate(einsum.terms)))


@rule(matmul(x, w))
def use_einsum(matmul: nn.MatMul, x: Expr, w: Expr) -> Expr:
    return matmul.expand(x, w)


@rule(einsum(named(w, constant(_)), named(x, other_than(constant(_)))))
def move_weights_right(einsum: nn.Einsum, x: Expr, w: Expr) -> Expr:
    left, right, result = einsum.terms
    return with_terms(einsum, right, left, result)(x, w)


@rule(einsum(*before, transpose(x, p), *after))
def absorb_operand_transpose(einsum: nn.Einsum, before: list[Expr], x: Expr, p: Axes, after: list[Expr]) -> Expr:
    term = einsum.terms[len(before)]
    return _with_term(einsum, len(before), "".join(term[i] for i in nn.inverse(p)))(*before, x, *after)


def _own_axes(x: Expr, shape: Shape) -> list[int]:
    """The axes of a broadcast that are not stretched."""
    return [i for i, dim in enumerate(x.shape, len(shape) - x.rank) if dim == shape[i]]


def other_operand_spans_it(einsum: nn.Einsum, before: list[Expr], x: Expr, shape: Shape) -> bool:
    """The other operand still gives each stretched letter its size. A summed letter must stay in both."""
    term, other, result = einsum.terms[len(before)], einsum.terms[1 - len(before)], einsum.terms[2]
    return all(letter in other and letter in result for i, letter in enumerate(term) if i not in _own_axes(x, shape))


@rule(einsum(*before, broadcast(x, shape), *after), when=other_operand_spans_it, shared=True)
def absorb_broadcast(einsum: nn.Einsum, before: list[Expr], x: Expr, shape: Shape, after: list[Expr]) -> Expr:
    term, own = einsum.terms[len(before)], _own_axes(x, shape)
    narrow = reshaped(x, [shape[i] for i in own])
    return _with_term(einsum, len(before), "".join(term[i] for i in own))(*before, narrow, *after)


def is_portable(conv: nn.Conv) -> bool:
    """What code generation has chosen is left alone."""
    return not conv.channels_last and not conv.winograd


def pads_only_the_image(x: Expr, low: Shape, high: Shape) -> bool:
    return low[:2] == high[:2] == (0, 0) and x.type.size != 0


@rule(conv(pad(x, 0, low, high), w), when=[is_portable, pads_only_the_image], shared=True)
def absorb_padding(conv: nn.Conv, x: Expr, w: Expr, low: Shape, high: Shape) -> Expr:
    return replace(conv, low=tuple(map(add, conv.low, low[2:])), high=tuple(map(add, conv.high, high[2:])))(x, w)


def sees_one_position(conv: nn.Conv, x: Expr) -> bool:
    """On a larger image, a 1x1 convolution already has the kernel that an einsum would get."""
    return set(x.shape[2:]) == {1} and not conv.is_padded and conv.groups == 1


@rule(conv(x, w), when=[is_portable, sees_one_position])
def convolve_by_einsum(conv: nn.Conv, x: Expr, w: Expr, result: Expr) -> Expr:
    product = nn.einsum(reshaped(x, x.shape[:2]), reshaped(w, w.shape[:2]), "mk,nk->mn", conv.widen)
    return reshaped(product, result.shape)


PRODUCT_RULES = [
    use_einsum,
    move_weights_right,
    absorb_operand_transpose,
    absorb_broadcast,
    absorb_padding,
    convolve_by_einsum,
]


def joins_a_summed_axis(einsum: nn.Einsum, axis: int) -> bool:
    left, right, result = einsum.terms
    return left.count(left[axis]) == right.count(left[axis]) == 1 and left[axis] not in result


def has_few_wide_parts(parts: list[Expr], axis: int) -> bool:
    return len(parts) <= MOST_PIECES and all(
        dims.is_usually_at_least(part.shape[axis], NARROWEST_PIECE) for part in parts
    )


def sums_at_full_precision(result: Expr) -> bool:
    """Partial sums of 16-bit floats would each be rounded."""
    return not dtypes.is_half(result.dtype)


@rule(
    einsum(concat([*parts], axis), w),
    when=[joins_a_summed_axis, has_few_wide_parts, sums_at_full_precision],
    numerics=ROUNDING,
)
def sum_over_parts(einsum: nn.Einsum, parts: list[Expr], axis: int, w: Expr) -> Expr:
    left, right, _ = einsum.terms
    sizes = [part.shape[axis] for part in parts]
    pieces = [sliced(w, right.index(left[axis]), at, size) for at, size in zip(accumulate([0, *sizes]), sizes)]
    return reduce(add, map(einsum, parts, pieces))


CONCAT_THEN_EINSUM = RulePass("nn-concat-then-einsum", [sum_over_parts])
