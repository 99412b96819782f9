"""Arithmetic, comparisons, logic and activations, with PyTorch's promotion of types."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from nnopt.core import dtypes
from nnopt.core.dtypes import BOOL, U8
from nnopt.dialects import nn
from nnopt.dialects.nn import Expr
from nnopt.frontends.aten.casts import converted
from nnopt.frontends.aten.registry import Call, as_tensor, op, widened
from nnopt.frontends.aten.tensors import dtype_of
from nnopt.frontends.common import forms
from nnopt.frontends.common.angles import atan2, is_negative


def _both(name: str) -> str:
    return f"{name}.Tensor {name}.Scalar"


def promoted(call: Call, *operands: Any) -> list[Any]:
    """The operands, cast to the result's type and then to the type that it is computed in.

    So a Python number beside a 16-bit tensor is rounded to 16 bits. Booleans add and multiply as bytes do.
    """
    dtype = U8 if call.dtype == BOOL else dtypes.working(call.dtype)
    return [None if x is None else converted(as_tensor(x, call.dtype), dtype) for x in operands]


def _is_single(x: Any) -> bool:
    return not isinstance(x, Expr) or x.type.size == 1


def factor(call: Call, x: Any) -> Expr:
    """The second operand of a product or a quotient. A single number there is not rounded to 16 bits."""
    if dtypes.is_half(call.dtype) and _is_single(x):
        return as_tensor(x, dtypes.F32)
    return promoted(call, x)[0]


def _declare(names: str, function: Callable[..., Expr]) -> None:
    op(names)(lambda call, *operands: function(*promoted(call, *operands)))


def _truncated(x: Expr) -> Expr:
    return nn.select(x < 0, nn.ceil(x), nn.floor(x))


def _sign(x: Expr) -> Expr:
    return nn.cast(x > 0, x.dtype) - nn.cast(x < 0, x.dtype)


def _clamped(x: Expr, low: Expr | None, high: Expr | None) -> Expr:
    x = x if low is None else nn.maximum(x, low)
    return x if high is None else nn.minimum(x, high)


_OF_ONE_NAME = """
    acos acosh asin asinh atan atanh cos cosh erf exp expm1 log log1p neg relu rsqrt sigmoid silu sin sinh sqrt tan tanh
"""

for _name in _OF_ONE_NAME.split():
    _declare(_name, getattr(nn, _name))
for _name, _rounding in {"floor": nn.floor, "ceil": nn.ceil, "round": nn.round_even, "trunc": _truncated}.items():
    _declare(_name, lambda x, rounding=_rounding: rounding(x) if dtypes.is_float(x.dtype) else x)
for _names, _function in {
    "reciprocal": lambda x: 1 / x,
    "exp2": lambda x: 2**x,
    "sign": _sign,
    "atan2": atan2,
    "maximum": nn.maximum,
    "minimum": nn.minimum,
    _both("fmod"): nn.rem,
    f"{_both('remainder')} remainder.Scalar_Tensor": forms.floor_mod,
    "pow.Tensor_Tensor pow.Scalar": nn.power,
    "clamp clamp.Tensor hardtanh": _clamped,
    "_prelu_kernel": nn.leaky_relu,
    "hardswish": nn.hard_swish,
    "hardsigmoid": lambda x: nn.clamp(x + 3, 0, 6) / 6,
    "mish": lambda x: x * nn.tanh(nn.softplus(x)),
    f"{_both('__lshift__')} bitwise_left_shift.Tensor bitwise_left_shift.Tensor_Scalar": nn.shift_left,
    f"{_both('__rshift__')} bitwise_right_shift.Tensor bitwise_right_shift.Tensor_Scalar": nn.shift_right,
}.items():
    _declare(_names, _function)  # type: ignore[arg-type]


def _scaled(call: Call, x: Expr, alpha: Any) -> Expr:
    return x if isinstance(alpha, int | float) and alpha == 1 else x * promoted(call, alpha)[0]


@op(_both("add"), linear_in=2)
def add(call: Call, a: Any, b: Any, alpha: Any = 1) -> Expr:
    a, b = promoted(call, a, b)
    return a + _scaled(call, b, alpha)


@op(_both("sub"), linear_in=2)
def sub(call: Call, a: Any, b: Any, alpha: Any = 1) -> Expr:
    a, b = promoted(call, a, b)
    return a - _scaled(call, b, alpha)


@op("div.Tensor_mode div.Scalar_mode")
def rounded_quotient(call: Call, a: Any, b: Any, rounding_mode: str | None = None) -> Expr:
    """Unless the divisor is a single number, each step with 16-bit floats is rounded, as in eager mode."""
    (a,), b = promoted(call, a), factor(call, b)
    if dtypes.is_half(call.dtype) and not _is_single(b):
        a, b = converted(a, call.dtype), converted(b, call.dtype)
    is_float = dtypes.is_float(a.dtype)
    if rounding_mode != "floor":
        return _truncated(a / b) if rounding_mode and is_float else a / b
    rest = nn.rem(a, b)
    is_over = nn.bit_and(nn.bit_xor(rest < 0, b < 0), nn.bit_not(nn.equal(rest, 0)))
    quotient = (a - rest) / b - nn.cast(is_over, a.dtype)
    if not is_float:
        return quotient
    below = nn.floor(quotient)
    return nn.select(nn.equal(b, 0), a / b, nn.select(quotient - below > 0.5, below + 1, below))


@op("floor_divide")
def floor_divide(call: Call, a: Any, b: Any) -> Expr:
    return rounded_quotient(call, a, b, "floor")


@op("pow.Tensor_Scalar")
def power(call: Call, x: Expr, exponent: Any) -> Expr:
    """Eager mode takes a root for an exponent of one half, which differs from a power at -0.0 and minus infinity."""
    if isinstance(exponent, float) and abs(exponent) == 0.5 and call.dtype != dtypes.F16:
        return (nn.sqrt if exponent > 0 else nn.rsqrt)(*promoted(call, x))
    return nn.power(*promoted(call, x, exponent))


@op("leaky_relu")
def leaky_relu(call: Call, x: Expr, slope: Any) -> Expr:
    return nn.leaky_relu(widened(x), factor(call, slope))


@op("softshrink")
def soft_shrink(call: Call, x: Expr, amount: Any) -> Expr:
    x, amount = widened(x), factor(call, amount)
    return x - nn.clamp(x, -amount, amount)


@op("logit")
def logit(call: Call, x: Expr, margin: float | None) -> Expr:
    """With 16-bit floats the limits are rounded too, which matters near 1."""
    x = converted(x, call.dtype)
    if margin is not None and margin >= 0:
        low = as_tensor(margin, call.dtype)
        x = nn.select(x < low, low, nn.select(x > 1 - low, 1 - low, x))
    return nn.log(x / (1 - x))


@op("gelu")
def gelu(x: Expr, approximate: str = "none") -> Expr:
    return forms.chosen("approximate", approximate, {"none": nn.gelu, "tanh": nn.gelu_tanh})(x)


@op("elu")
def elu(x: Expr, alpha: float, scale: float, input_scale: float) -> Expr:
    x = widened(x)
    y = nn.elu(x, alpha) if input_scale == 1 else nn.select(x < 0, nn.expm1(x * input_scale) * alpha, x)
    return y if scale == 1 else y * scale


@op("softplus")
def softplus(x: Expr, beta: float, threshold: float) -> Expr:
    x = widened(x)
    return nn.select(x * beta > threshold, x, nn.softplus(x * beta) / beta)


def _declare_comparison(name: str, compare: Callable[[Expr, Expr], Expr]) -> None:
    @op(_both(name))
    def comparison(call: Call, a: Any, b: Any) -> Expr:
        other = call.traced(1)
        stand_in = {torch.SymInt: 0, torch.SymFloat: 0.0, torch.SymBool: False}.get(type(other), other)
        dtype = dtype_of(torch.result_type(call.traced(0), stand_in))
        return compare(as_tensor(a, dtype), as_tensor(b, dtype))


_declare_comparison("eq", nn.equal)
_declare_comparison("ne", lambda a, b: nn.bit_not(nn.equal(a, b)))
_declare_comparison("lt", nn.less)
_declare_comparison("le", nn.less_equal)
_declare_comparison("gt", lambda a, b: b < a)
_declare_comparison("ge", lambda a, b: b <= a)


def _declare_logic(function: nn.Function, overloads: str) -> None:
    op(overloads)(lambda call, *operands: function(*(as_tensor(x, call.dtype) for x in operands)))


_declare_logic(nn.bit_not, "bitwise_not logical_not")
for _bits in nn.bit_and, nn.bit_or, nn.bit_xor:
    _declare_logic(_bits, f"{_both(f'bitwise_{_bits.name}')} logical_{_bits.name}")


@op("isnan")
def is_nan(x: Expr) -> Expr:
    return nn.is_nan(x) if dtypes.is_float(x.dtype) else forms.full(x.shape, False, BOOL)


@op("isinf")
def is_inf(x: Expr) -> Expr:
    return nn.equal(abs(x), np.inf) if dtypes.is_float(x.dtype) else forms.full(x.shape, False, BOOL)


@op("signbit")
def sign_bit(x: Expr) -> Expr:
    return is_negative(x) if dtypes.is_float(x.dtype) else x < 0


@op("where.self")
def where(call: Call, condition: Expr, a: Any, b: Any) -> Expr:
    return nn.select(forms.cast(condition, BOOL), as_tensor(a, call.dtype), as_tensor(b, call.dtype))
