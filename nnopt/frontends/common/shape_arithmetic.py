"""Operators on arrays whose elements may be open dimensions: the arithmetic that exporters do on shapes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import reduce
from typing import Any

import numpy as np

from nnopt.core import dtypes
from nnopt.core.dtypes import Array, DType
from nnopt.core.shapes import dims
from nnopt.core.shapes.dims import Dim, Symbolic
from nnopt.dialects import nn
from nnopt.frontends.common.scaling import scaled_size
from nnopt.frontends.common.sizes import at_least, at_most, is_computed, keep_simple, need_numbers, same


@dataclass(frozen=True)
class Ratio:
    """A dimension that went through floating point, as in `floor(height * 0.5)`."""

    numerator: Dim
    denominator: int = 1
    is_floor: bool = False
    """Whether it stands for a rounded product, of which only the floor is known."""


class _Inexpressible(Exception):
    """The result is no expression over the symbols."""


def exact_ratio(x: Any) -> Ratio | None:
    """`x`, if floating point holds it, and its products with sizes, without rounding."""
    if not isinstance(x, Ratio):
        if not np.isfinite(x) or abs((fraction := Fraction(float(x))).numerator) > 1024:
            return None
        x = Ratio(fraction.numerator, fraction.denominator)
    return x if not x.is_floor and x.denominator <= 1024 and x.denominator.bit_count() == 1 else None


def _on_ratios(function: Callable[[Dim, int, Dim, int], Ratio | bool]) -> Callable[[Any, Any], Ratio | bool]:
    """Make an operation on the exact floats `a / b` and `c / d` from a function of those four numbers."""

    def checked(a: Any, b: Any) -> Ratio | bool:
        if (a := exact_ratio(a)) is None or (b := exact_ratio(b)) is None:
            raise _Inexpressible
        return function(a.numerator, a.denominator, b.numerator, b.denominator)

    return checked


def _ratio_quotient(a: Dim, b: int, c: Dim, d: int) -> Ratio:
    """A quotient in floating point may round, but never across an integer, so it can still be floored."""
    if not isinstance(c, int) or c <= 0:
        raise _Inexpressible
    return Ratio(a * d, b * c)


def _ceiling(x: Ratio) -> Ratio:
    if x.is_floor:
        raise _Inexpressible
    return Ratio(dims.ceil_div(x.numerator, x.denominator))


def _rounded_product(a: Any, b: Any) -> Ratio | None:
    """The product in float32 of a size and a scale such as 0.6, or None if the factors are not of those kinds."""
    size, scale = (a, b) if isinstance(a, Ratio) else (b, a)
    if isinstance(scale, Ratio) or not 0 < scale < np.inf or exact_ratio(scale) or size != Ratio(size.numerator):
        return None
    return Ratio(scaled_size(size.numerator, float(scale)), is_floor=True) if at_least(size.numerator, 0) else None


def _sign(a: Dim) -> int:
    return 1 if at_least(a, 0) else -1


def _quotient(a: Dim, b: Dim) -> Dim:
    """The quotient is rounded towards zero, and is 0 if the divisor is."""
    if same(b, 0):
        return 0
    if (exact := dims.exact_quotient(a, b)) is not None:
        return exact
    return _sign(a) * _sign(b) * ((a * _sign(a)) // (b * _sign(b)))


def _minimum(a: Dim, b: Dim) -> Dim:
    """An open size is likely to be above 1, and below any larger number."""
    a, b = (b, a) if isinstance(a, int) else (a, b)
    return at_most(b, a) if isinstance(b, Symbolic) or b <= 1 else at_most(a, b)


def _maximum(a: Dim, b: Dim) -> Dim:
    if is_computed(a - b) or dims.is_at_least(b, a):
        return dims.maximum(a, b)
    return a if at_least(a, b, likely=isinstance(a, Symbolic)) else b


_ON_INTEGERS: dict[nn.Operator, Callable[..., Any]] = {
    nn.add: lambda a, b: a + b,
    nn.sub: lambda a, b: a - b,
    nn.mul: lambda a, b: a * b,
    nn.div: _quotient,
    nn.rem: lambda a, b: 0 if same(b, 0) else a - b * _quotient(a, b),
    nn.neg: lambda a: -a,
    nn.absolute: lambda a: a * _sign(a),
    nn.minimum: _minimum,
    nn.maximum: _maximum,
    nn.relu: lambda a: _maximum(a, 0),
    nn.clamp: lambda a, low, high: _minimum(_maximum(a, low), high),
    nn.equal: same,
    nn.less: lambda a, b: not at_least(a, b, likely=isinstance(a, Symbolic)),
    nn.less_equal: lambda a, b: at_least(b, a, likely=isinstance(b, Symbolic)),
}
_ON_FLOATS: dict[nn.Operator, Callable[..., Any]] = {
    nn.add: _on_ratios(lambda a, b, c, d: Ratio(a * d + c * b, b * d)),
    nn.sub: _on_ratios(lambda a, b, c, d: Ratio(a * d - c * b, b * d)),
    nn.mul: _on_ratios(lambda a, b, c, d: Ratio(a * c, b * d)),
    nn.div: _on_ratios(_ratio_quotient),
    nn.less: _on_ratios(lambda a, b, c, d: _ON_INTEGERS[nn.less](a * d, c * b)),
    nn.floor: lambda x: Ratio(x.numerator // x.denominator),
    nn.ceil: _ceiling,
}


def _cast(x: Symbolic | Ratio, dtype: DType) -> Any:
    if isinstance(x, Ratio) and x.is_floor and not dtypes.is_integer(dtype):
        raise _Inexpressible
    if dtype == dtypes.BOOL:
        return not same(x.numerator if isinstance(x, Ratio) else x, 0)
    if dtype.itemsize < 4 or dtype.kind == "u":
        raise _Inexpressible
    if dtypes.is_float(dtype):
        return x if isinstance(x, Ratio) else Ratio(x)
    return _quotient(x.numerator, x.denominator) if isinstance(x, Ratio) else x


def _element(operator: nn.Operator, elements: Sequence[Any], dtype: DType) -> Any:
    """Apply an elementwise operator to one element of each operand. `dtype` is that of the operands."""
    if not any(isinstance(x, Symbolic | Ratio) for x in elements):
        return nn.evaluate_operator(operator, [np.array(x, dtype) for x in elements]).item()
    if isinstance(operator, nn.Cast):
        return _cast(elements[0], operator.dtype)
    if operator is nn.mul and dtype == dtypes.F32 and (product := _rounded_product(*elements)):
        return product
    if (function := (_ON_FLOATS if dtypes.is_float(dtype) else _ON_INTEGERS).get(operator)) is None:
        raise _Inexpressible
    result = function(*elements)
    if isinstance(size := result.numerator if isinstance(result, Ratio) else result, Symbolic):
        keep_simple((size,))
    constant = isinstance(result, Ratio) and isinstance(result.numerator, int)
    return result.numerator / result.denominator if constant else result


def evaluate_element(operator: nn.Operator, elements: Sequence[Any], dtype: DType) -> Any:
    try:
        return _element(operator, elements, dtype)
    except (_Inexpressible, OverflowError):
        raise need_numbers(*(x for x in elements if isinstance(x, Symbolic))) from None


def _apply(operator: nn.Operator, operands: Sequence[Array], dtype: DType) -> Any:
    indexed_by_numbers = isinstance(operator, nn.Gather) and operands[1].dtype != object
    if indexed_by_numbers or isinstance(operator, nn.Reshape | nn.Transpose | nn.Broadcast | nn.Slice):
        return operator.evaluate(*operands)
    operands = [operand.astype(object) for operand in operands]
    if isinstance(operator, nn.Concat | nn.Select):
        return operator.evaluate(*operands)
    if isinstance(operator, nn.Elementwise):
        return np.frompyfunc(lambda *xs: _element(operator, xs, dtype), len(operands), 1)(*operands)
    if isinstance(operator, nn.Reduce) and len(operator.over) == operands[0].ndim:
        return reduce(lambda a, b: _element(operator.function, (a, b), dtype), operands[0].flat)
    raise _Inexpressible


def open_dims(*arrays: Array) -> list[Dim]:
    elements = (x for array in arrays if array.dtype == object for x in array.flat)
    return [x.numerator if isinstance(x, Ratio) else x for x in elements if isinstance(x, Symbolic | Ratio)]


def evaluate_symbolic(expr: nn.Apply, operands: Sequence[Array]) -> Array:
    """The result has the dtype `object` for as long as it holds a symbol."""
    try:
        result = np.asarray(_apply(expr.operator, operands, expr.operands[0].dtype), object)
        result = result.reshape(dims.static(expr.shape))
        return result if open_dims(result) else result.astype(expr.dtype)
    except (_Inexpressible, OverflowError):
        raise need_numbers(*open_dims(*operands)) from None
