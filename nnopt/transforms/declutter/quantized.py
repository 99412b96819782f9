"""nn-use-integers: a product of two dequantized tensors is summed in integers, which is exact, and scaled afterwards.

It runs before constants are folded, which would turn the weights into floats.
"""

from dataclasses import replace
from typing import NamedTuple

from nnopt.core import dtypes
from nnopt.core.shapes import dims
from nnopt.core.shapes.dims import Dim
from nnopt.dialects import nn
from nnopt.dialects.nn import Expr, cast
from nnopt.rewrite import ROUNDING, RulePass, View, either, named, one_of, rule, variables

LONGEST_EXACT_SUM = (2**31 - 1) // 255**2
"""So many products of differences of 8-bit integers always fit in int32."""

x, w, q, zero, scale, a, b = variables("x w q zero scale a b")
product = one_of("product", nn.MatMul, nn.Einsum, nn.Conv)
Product = nn.MatMul | nn.Einsum | nn.Conv


class Scaled(NamedTuple):
    """A tensor is `cast(integers) * scale`."""

    scale: Expr
    rank: int

    @property
    def axes(self) -> dict[int, Dim]:
        """Those of the tensor along which the scale varies, with their sizes."""
        return {axis: dim for axis, dim in enumerate(self.scale.shape, self.rank - self.scale.rank) if dim != 1}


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


@rule(
    product(dequantized(x, a), dequantized(w, b)),
    when=[scales_can_wait, sum_fits_int32],
    numerics=ROUNDING,
    shared=True,
)
def sum_in_integers(product: Product, x: Expr, w: Expr, a: Scaled, b: Scaled, result: Expr) -> Expr:
    """cast(product(x, w, widen = true)) * (a.scale * b.scale)"""
    shape = [(dim, *[1] * (result.rank - 1 - _channel_axes(product, x, w, result)[own])) for own, dim in b.axes.items()]
    scale = nn.reshaped(a.scale, ()) * nn.reshaped(b.scale, shape[0] if shape else ())
    return cast(replace(product, widen=True)(x, w), result.dtype) * scale


USE_INTEGERS = RulePass("nn-use-integers", [sum_in_integers], priority=300)
