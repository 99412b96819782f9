"""Quantized tensors stay integers: a product of two is summed exactly, and quantizing one again changes nothing.

nn-use-integers runs before constants are folded, which would turn the weights into floats.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from nnopt.core import dtypes
from nnopt.core.dtypes import Array
from nnopt.core.shapes import dims
from nnopt.core.shapes.dims import Dim, Shape
from nnopt.dialects import nn
from nnopt.dialects.nn import Expr, cast, constant
from nnopt.rewrite import ROUNDING, RulePass, View, either, named, one_of, rule, shorthand, variables
from nnopt.transforms.declutter.floats import is_normal, is_normal_product

LONGEST_EXACT_SUM = (2**31 - 1) // 255**2
"""This is the longest sum of products of differences of 8-bit integers that always fits in int32."""

x, w, q, zero, scale, a, b, codes, _ = variables("x w q zero scale a b codes _")
product = one_of("product", nn.MatMul, nn.Einsum, nn.Conv)
Product = nn.MatMul | nn.Einsum | nn.Conv


class Scaled(NamedTuple):
    """A tensor is `cast(integers) * scale`."""

    scale: Expr
    rank: int

    @property
    def axes(self) -> dict[int, Dim]:
        """The tensor's axes along which the scale varies, with their sizes."""
        return {axis: dim for axis, dim in enumerate(self.scale.shape, self.rank - self.scale.rank) if dim != 1}

    @property
    def known_scale(self) -> Array | None:
        """The scale's numbers, if they are constant. Nothing is folded yet, so a reshape may stand before them."""
        if isinstance(self.scale, nn.Value) and isinstance(op := self.scale.value.owner, nn.Op):
            return nn.constant_of(op.operands[0]) if isinstance(op.operator, nn.Reshape) else self.scale.array
        return None


dequantized = View("dequantized", x)


@dequantized.case(
    cast(named(x, either(cast(q, dtypes.I16) - cast(zero, dtypes.I16), cast(q, dtypes.I16))), dtypes.F32) * scale
)
def _of_bytes(x: Expr, q: Expr, scale: Expr, zero: Expr | None = None) -> Scaled | None:
    is_byte = dtypes.is_integer(q.dtype) and q.dtype.itemsize == 1 and (zero is None or zero.dtype == q.dtype)
    fits = scale.rank <= x.rank and all(own in (1, dim) for own, dim in zip(scale.shape[::-1], x.shape[::-1]))
    return Scaled(scale, x.rank) if is_byte and fits else None


def _channel_axes(product: Product, x: Expr, w: Expr, result: Expr) -> dict[int, int]:
    """For each axis of the weights that no sum runs along, the axis of the result that it becomes."""
    if isinstance(product, nn.Conv):
        return {0: result.rank - 1 if product.channels_last else 1}
    if isinstance(product, nn.MatMul):
        return {w.rank - 1: result.rank - 1} if w.rank > 1 else {}
    return {own: axis for axis, (_, own) in product.axes(result.type, x.type, w.type).items() if own is not None}


def scales_can_wait(product: Product, x: Expr, w: Expr, a: Scaled, b: Scaled, result: Expr) -> bool:
    """The data has one scale, and the weights have one or one for each output channel."""
    return not a.axes and len(b.axes) <= 1 and b.axes.keys() <= _channel_axes(product, x, w, result).keys()


def sum_fits_int32(product: Product, x: Expr, w: Expr) -> bool:
    if isinstance(product, nn.Einsum):
        sizes = product.sizes(x.type, w.type)
        terms = dims.product(size for letter, size in sizes.items() if letter not in product.terms[2])
    else:
        terms = dims.product(w.shape[1:]) if isinstance(product, nn.Conv) else x.shape[-1]
    return dims.is_at_least(LONGEST_EXACT_SUM, terms)


def scales_merge_safely(a: Scaled, b: Scaled) -> bool:
    """Two constant scales must not overflow or fade together, since a sum of 0 times infinity is NaN."""
    first, second = a.known_scale, b.known_scale
    return first is None or second is None or is_normal_product(first.ravel(), second.ravel(), dtypes.F32)


@rule(
    product(dequantized(x, a), dequantized(w, b)),
    when=[scales_can_wait, sum_fits_int32, scales_merge_safely],
    numerics=ROUNDING,
    shared=True,
)
def sum_in_integers(product: Product, x: Expr, w: Expr, a: Scaled, b: Scaled, result: Expr) -> Expr:
    shape: Shape = ()
    if b.axes:
        ((own_axis, channels),) = b.axes.items()
        axes_after = result.rank - 1 - _channel_axes(product, x, w, result)[own_axis]
        shape = (channels, *[1] * axes_after)
    scale = nn.reshaped(a.scale, ()) * nn.reshaped(b.scale, shape)
    return cast(replace(product, widen=True)(x, w), result.dtype) * scale


USE_INTEGERS = RulePass("nn-use-integers", [sum_in_integers], priority=300)


@shorthand
def from_codes(q: Expr, zero: nn.Var, scale: nn.Var) -> Expr:
    centred = either(named(codes, cast(q, _)) - constant(zero), named(codes, cast(q, _)))
    return either(cast(centred, dtypes.F32), named(codes, cast(q, dtypes.F32))) * constant(scale)


@shorthand
def to_codes(x: Expr, zero: nn.Var, scale: nn.Var) -> Expr:
    steps = nn.round_even(x / constant(scale))
    return cast(either(steps + constant(zero), steps), _)


def returns_to_its_codes(q: Expr, codes: Expr, result: Expr, a: Array | int = 0, b: Array | int = 0) -> bool:
    """The codes are so short, and are centred in so wide a type, that only the scale rounds them."""
    if q.type != result.type or not dtypes.is_integer(q.dtype) or q.dtype.itemsize > 2:
        return False
    low, high = dtypes.limits(q.dtype)
    is_wide = codes.dtype == dtypes.F32 or (codes.dtype.kind == "i" and codes.dtype.itemsize > q.dtype.itemsize)
    return is_wide and bool(np.all((a == b) & (a == np.rint(a)) & (low <= a) & (a <= high)))


def has_ordinary_scale(scale: Array) -> bool:
    return is_normal(scale, dtypes.F32) and is_normal(scale.astype(np.float64) * 2**17, dtypes.F32)


@rule(to_codes(from_codes(q, a, scale), b, scale), when=[returns_to_its_codes, has_ordinary_scale], shared=True)
def drop_requantization(q: Expr) -> Expr:
    return q
