"""Arithmetic, comparisons, logic and casts."""

from functools import reduce

import numpy as np

from nnopt.core import dtypes
from nnopt.dialects import nn
from nnopt.dialects.nn import Expr
from nnopt.onnx.format.tensors import dtype_coded
from nnopt.onnx.importer.ops import forms
from nnopt.onnx.importer.registry import Node, Stored, op

_UNARY = {
    **{"Abs": nn.absolute, "Neg": nn.neg, "Floor": nn.floor, "Ceil": nn.ceil, "Round": nn.round_even},
    **{"Sqrt": nn.sqrt, "Exp": nn.exp, "Expm1": nn.expm1, "Log": nn.log, "Log1p": nn.log1p},
    **{"Sin": nn.sin, "Cos": nn.cos, "Tan": nn.tan, "Asin": nn.asin, "Acos": nn.acos, "Atan": nn.atan},
    **{"Sinh": nn.sinh, "Cosh": nn.cosh, "Tanh": nn.tanh, "Asinh": nn.asinh, "Acosh": nn.acosh, "Atanh": nn.atanh},
    **{"Not": nn.bit_not, "BitwiseNot": nn.bit_not, "IsNaN": nn.is_nan},
    **{"Relu": nn.relu, "Sigmoid": nn.sigmoid, "Softplus": nn.softplus, "HardSwish": nn.hard_swish},
}
_BINARY = {
    **{"Add": nn.add, "Sub": nn.sub, "Mul": nn.mul, "Div": nn.div},
    **{"And": nn.bit_and, "Or": nn.bit_or, "Xor": nn.bit_xor},
    **{"BitwiseAnd": nn.bit_and, "BitwiseOr": nn.bit_or, "BitwiseXor": nn.bit_xor},
    **{"Equal": nn.equal, "Less": nn.less, "LessOrEqual": nn.less_equal},
}

for name, function in (_UNARY | _BINARY).items():
    op(name)(lambda *operands, function=function: function(*operands))

op("Greater")(lambda a, b: nn.less(b, a))
op("GreaterOrEqual")(lambda a, b: nn.less_equal(b, a))
op("Reciprocal")(lambda x: 1 / x)
op("Max")(lambda *xs: reduce(nn.maximum, xs))
op("Min")(lambda *xs: reduce(nn.minimum, xs))
op("Sum", widens=True)(lambda *xs: reduce(nn.add, xs))
op("Mean", widens=True)(lambda *xs: reduce(nn.add, xs) / len(xs))
op("Where")(lambda condition, a, b: nn.select(condition, a, b))


@op("Erf")
def erf(x: Expr) -> Expr:
    return nn.erf(x) if dtypes.is_float(x.dtype) else nn.cast(nn.erf(nn.cast(x, dtypes.F64)), x.dtype)


@op("Pow")
def power(node: Node, x: Expr, y: Expr) -> Expr:
    """The exponent may have a type of its own, and the result has the base's."""
    if x.dtype == y.dtype:
        return x**y
    if dtypes.is_float(x.dtype):
        common, value = dtypes.working(x.dtype), node.known.certain(y)
        fits = y.dtype.itemsize <= 2 or y.dtype == common
        if not fits and (value is None or value.dtype == object or np.any(value.astype(common) != value)):
            common = dtypes.F64  # a rounded exponent may be whole, or even, where the true one is not
    else:
        common = dtypes.F64 if dtypes.is_float(y.dtype) else dtypes.I64
    return forms.cast(forms.cast(x, common) ** forms.cast(y, common), x.dtype)


@op("Mod")
def mod(a: Expr, b: Expr, *, fmod: int) -> Expr:
    if fmod or a.dtype.kind == "u":
        return nn.rem(a, b)
    result = forms.floor_mod(a, b)
    if not dtypes.is_float(a.dtype):
        return result
    return nn.select(nn.equal(result, 0), nn.select(nn.less(b, 0), nn.constant(-0.0, a.dtype), 0), result)


@op("Sign")
def sign(x: Expr) -> Expr:
    return nn.select(nn.less(0, x), 1, x if x.dtype.kind == "u" else nn.select(nn.less(x, 0), -1, x))


@op("IsInf")
def is_inf(x: Expr, *, detect_negative: int, detect_positive: int) -> Expr:
    if detect_negative and detect_positive:
        return nn.equal(nn.absolute(x), np.inf)
    if detect_negative or detect_positive:
        return nn.equal(x, np.inf if detect_positive else -np.inf)
    return forms.full(x.shape, False, dtypes.BOOL)


@op("BitShift")
def bit_shift(x: Expr, y: Expr, *, direction: str) -> Expr:
    return forms.chosen("direction", direction, {"LEFT": nn.shift_left, "RIGHT": nn.shift_right})(x, y)


@op("Clip")
def clip(x: Expr, min: Expr | None = None, max: Expr | None = None) -> Expr:
    low, high = (forms.scalar(bound) if isinstance(bound, Expr) else bound for bound in (min, max))
    if low is not None and high is not None:
        return nn.clamp(x, low, high)
    return nn.maximum(x, low) if low is not None else nn.minimum(x, high) if high is not None else x


def computed(x: Stored) -> Expr:
    """A constant of a type that is only stored, in the smallest type that holds its values."""
    if isinstance(x, Expr):
        return x
    nn.check(x.dtype.kind != "c", "complex numbers are not supported")
    return nn.constant(x.astype(dtypes.I8 if "int" in x.dtype.name else dtypes.F32))


_FOR_8_BIT_FLOATS = ("saturate", "round_mode")


@op("Cast", ignores=_FOR_8_BIT_FLOATS)
def cast(x: Stored, *, to: int) -> Expr:
    return forms.cast(computed(x), dtype_coded(to))


@op("CastLike", ignores=_FOR_8_BIT_FLOATS)
def cast_like(x: Stored, like: Expr) -> Expr:
    return forms.cast(computed(x), like.dtype)


@op("BitCast")
def bit_cast(x: Expr, *, to: int) -> Expr:
    dtype = dtype_coded(to)
    if dtypes.BOOL in (x.dtype, dtype) and x.dtype.itemsize == dtype.itemsize:
        return forms.cast(x, dtype)
    return nn.bitcast(x, dtype)
