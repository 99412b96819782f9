"""Reshapes move towards the outputs until they cancel, and matrix products take on the axes that they hide."""

from __future__ import annotations

from dataclasses import replace

from nnopt.core.shapes import dims
from nnopt.core.shapes.dims import Shape
from nnopt.core.shapes.regrouping import Regrouping
from nnopt.dialects import nn
from nnopt.dialects.nn import Expr, concat, constant, reshape, reshaped
from nnopt.rewrite import each, either, named, one_of, rule, shorthand, variables
from nnopt.transforms.declutter.products import along_axes, is_portable, with_terms

x, c, w, product, bias, shape, axis, others, _ = variables("x c w product bias shape axis others _")
f, along, sliding = one_of("f", nn.Elementwise), one_of("f", nn.AlongAxes), one_of("f", nn.Pad, nn.Pool)
einsum, conv, norm = one_of("einsum", nn.Einsum), one_of("conv", nn.Conv), one_of("batch_norm", nn.BatchNorm)


def _present(operands: list[Expr | None]) -> list[Expr]:
    return [operand for operand in operands if operand is not None]


def are_reshaped_alike(x: list[Expr | None], shape: list[Shape | None], result: Expr) -> bool:
    return len({own.shape for own in _present(x)}) == 1 and set(shape) - {None} == {result.shape}


def _constants_before(x: list[Expr | None], c: list[Expr | None], result: Expr) -> list[Expr | None]:
    """The operands for the op before the reshape. None for a constant that varies in only part of a merged axis."""
    regrouping = Regrouping(_present(x)[0].shape, result.shape)

    def before(weights: Expr) -> Expr | None:
        shape = regrouping.old_operand_shape(weights.shape) if weights.rank else ()
        return reshaped(weights, shape) if shape is not None and dims.is_static(shape) else None

    return [own if weights is None else before(weights) for own, weights in zip(x, c)]


def constants_follow(x: list[Expr | None], c: list[Expr | None], result: Expr) -> bool:
    return len(_present(_constants_before(x, c, result))) == len(x)


@rule(f(each(either(reshape(x, shape), named(c, constant(_))))), when=[are_reshaped_alike, constants_follow])
def sink_reshapes(f: nn.Operator, x: list[Expr | None], c: list[Expr | None], result: Expr) -> Expr:
    return reshaped(f(*_present(_constants_before(x, c, result))), result.shape)


def covers_old_axes(f: nn.AlongAxes, x: Expr, shape: Shape) -> bool:
    return bool(Regrouping(x.shape, shape).old_axes(f.over))


@rule(along(reshape(x, shape)), when=covers_old_axes)
def reduce_before_reshape(f: nn.AlongAxes, x: Expr, shape: Shape, result: Expr) -> Expr:
    return reshaped(replace(f, over=Regrouping(x.shape, shape).old_axes(f.over) or ())(x), result.shape)


def _geometry_before(f: nn.Operator, x: Expr, shape: Shape) -> dict[str, object]:
    regrouping = Regrouping(x.shape, shape)
    return {
        name: regrouping.per_old_axis(part, int(name not in ("low", "high"))) for name, part in f.parameters.items()
    }


def slides_along_old_axes(f: nn.Operator, x: Expr, shape: Shape) -> bool:
    return all(_geometry_before(f, x, shape).values())


@rule(sliding(reshape(x, shape), *others), when=slides_along_old_axes)
def slide_before_reshape(f: nn.Operator, x: Expr, shape: Shape, others: list[Expr], result: Expr) -> Expr:
    return reshaped(replace(f, **_geometry_before(f, x, shape))(x, *others), result.shape)


def join_along_one_old_axis(x: list[Expr], shape: list[Shape], axis: int) -> bool:
    olds = [Regrouping(part.shape, new).old_axis(axis) for part, new in zip(x, shape)]
    return None not in olds and len({(old, nn.with_dim(part.shape, old or 0)) for part, old in zip(x, olds)}) == 1


@rule(concat([each(reshape(x, shape))], axis), when=join_along_one_old_axis)
def concat_before_reshape(x: list[Expr], shape: list[Shape], axis: int, result: Expr) -> Expr:
    return reshaped(concat(x, Regrouping(x[0].shape, shape[0]).old_axis(axis) or 0), result.shape)


def multiplies_rows(einsum: nn.Einsum) -> bool:
    """It takes the last axis through a matrix, so the others may be grouped in any way."""
    left, right, result = einsum.terms
    rows, matrix = left[:-1], left[-1:] + result[-1:]
    return rows == result[:-1] and sorted(right) == sorted(matrix) and len(set(rows + matrix)) == len(rows) + 2


def _for_rank(einsum: nn.Einsum, rank: int) -> nn.Einsum:
    left, right, result = einsum.terms
    rows = "".join([letter for letter in nn.LETTERS if letter not in "mkn"][: rank - 2]) + "m"
    return with_terms(einsum, rows + "k", right.translate({ord(left[-1]): "k", ord(result[-1]): "n"}), rows + "n")


def _keeps_rows(old: Shape, new: Shape) -> bool:
    """Rows of no elements can change in number."""
    return old[-1:] == new[-1:] and old[-1:] != (0,)


def flattens_rows(x: Expr, shape: Shape) -> bool:
    return x.rank > len(shape) and _keeps_rows(x.shape, shape)


@rule(einsum(reshape(x, shape), w), when=[multiplies_rows, flattens_rows])
def multiply_before_flattening(einsum: nn.Einsum, x: Expr, w: Expr, result: Expr) -> Expr:
    return reshaped(_for_rank(einsum, x.rank)(x, w), result.shape)


@shorthand
def with_optional_bias(x: Expr, bias: nn.Var) -> Expr:
    return either(x + named(bias, constant(_)), x)


def unflattens_rows(x: Expr, shape: Shape, product: Expr, bias: Expr | None = None) -> bool:
    return (
        len(shape) > x.rank
        and _keeps_rows(product.shape, shape)
        and (bias is None or bias.shape in ((), (1,), shape[-1:]))
    )


@rule(
    reshape(with_optional_bias(named(product, einsum(x, w)), bias), shape),
    when=[multiplies_rows, unflattens_rows],
)
def unflatten_before_multiplying(einsum: nn.Einsum, x: Expr, w: Expr, shape: Shape, bias: Expr | None = None) -> Expr:
    rows = _for_rank(einsum, len(shape))(reshaped(x, (*shape[:-1], x.shape[-1])), w)
    return rows if bias is None else rows + bias


def _idle_axis(conv: nn.Conv, x: Expr, shape: Shape, w: Expr) -> int | None:
    """A unit axis of the image that the reshape adds, and that the convolution passes through."""
    idle = [i + 2 for i, part in enumerate(zip(shape[2:], w.shape[2:], conv.low, conv.high)) if part == (1, 1, 0, 0)]
    return next((axis for axis in idle if x.rank >= 3 and nn.with_dim(shape, axis) == x.shape), None)


def adds_an_idle_axis(conv: nn.Conv, x: Expr, shape: Shape, w: Expr) -> bool:
    return _idle_axis(conv, x, shape, w) is not None


@rule(conv(reshape(x, shape), named(w, constant(_))), when=[is_portable, adds_an_idle_axis])
def convolve_without_unit_axis(conv: nn.Conv, x: Expr, shape: Shape, w: Expr, result: Expr) -> Expr:
    axis = _idle_axis(conv, x, shape, w) or 0
    narrow = along_axes(conv, [i for i in range(2, len(shape)) if i != axis])
    return reshaped(narrow(x, reshaped(w, nn.with_dim(w.shape, axis))), result.shape)


def keeps_channels(x: Expr, shape: Shape) -> bool:
    return x.shape[:2] == shape[:2]


@rule(norm(reshape(x, shape), *others), when=keeps_channels)
def normalize_before_reshape(batch_norm: nn.BatchNorm, x: Expr, shape: Shape, others: list[Expr]) -> Expr:
    return reshape(batch_norm(x, *others), shape)


SINKING_RULES = [sink_reshapes, reduce_before_reshape, slide_before_reshape, concat_before_reshape]
"""The rules that move a reshape past its user, which nn-expand-dims uses too."""

RESHAPE_RULES = [
    *SINKING_RULES,
    multiply_before_flattening,
    unflatten_before_multiplying,
    convolve_without_unit_axis,
    normalize_before_reshape,
]
