"""Arithmetic, comparisons, logic and casts."""

from functools import reduce

import numpy as np
from onnx import TensorProto

from nnopt.core import dtypes
from nnopt.core.dtypes import DType
from nnopt.core.errors import Unsupported
from nnopt.dialects import nn
from nnopt.dialects.nn import Expr
from nnopt.frontends.common import forms
from nnopt.frontends.onnx import strings
from nnopt.frontends.onnx.ops.narrow import bits_of, narrowed, widened
from nnopt.frontends.onnx.registry import Node, op
from nnopt.frontends.onnx.values import Labels, Strings, Value
from nnopt.onnx.format.tensors import dtype_coded

_UNARY = {
    **{"Abs": nn.absolute, "Neg": nn.neg, "Floor": nn.floor, "Ceil": nn.ceil, "Round": nn.round_even},
    **{"Sqrt": nn.sqrt, "Exp": nn.exp, "Expm1": nn.expm1, "Log": nn.log, "Log1p": nn.log1p},
    **{"Sin": nn.sin, "Cos": nn.cos, "Tan": nn.tan, "Asin": nn.asin, "Acos": nn.acos, "Atan": nn.atan},
    **{"Sinh": nn.sinh, "Cosh": nn.cosh, "Tanh": nn.tanh, "Asinh": nn.asinh, "Acosh": nn.acosh, "Atanh": nn.atanh},
    **{"Not": nn.bit_not, "BitwiseNot": nn.bit_not},
    **{"Relu": nn.relu, "Sigmoid": nn.sigmoid, "Softplus": nn.softplus, "HardSwish": nn.hard_swish},
}
_BINARY = {
    **{"Add": nn.add, "Sub": nn.sub, "Mul": nn.mul, "Div": nn.div},
    **{"And": nn.bit_and, "Or": nn.bit_or, "Xor": nn.bit_xor},
    **{"BitwiseAnd": nn.bit_and, "BitwiseOr": nn.bit_or, "BitwiseXor": nn.bit_xor},
    **{"Less": nn.less, "LessOrEqual": nn.less_equal},
}

for name, function in (_UNARY | _BINARY).items():
    op(name, broadcasts=True)(lambda *operands, function=function: function(*operands))

op("Greater", broadcasts=True)(lambda a, b: nn.less(b, a))
op("GreaterOrEqual", broadcasts=True)(lambda a, b: nn.less_equal(b, a))
op("IsNaN")(lambda x: nn.is_nan(widened(x)))
op("Reciprocal")(lambda x: 1 / x)
op("Max", broadcasts=True)(lambda *xs: reduce(nn.maximum, xs))
op("Min", broadcasts=True)(lambda *xs: reduce(nn.minimum, xs))
op("Sum", widens=True, broadcasts=True)(lambda *xs: reduce(nn.add, xs))
op("Mean", widens=True, broadcasts=True)(lambda *xs: reduce(nn.add, xs) / len(xs))
op("Where", broadcasts=True, moves=slice(1, 3))(lambda condition, a, b: nn.select(condition, a, b))


@op("Equal", broadcasts=True, note="Strings can be compared only with constants.")
def equal(node: Node, a: Value, b: Value) -> Expr:
    if isinstance(a, Expr) and isinstance(b, Expr):
        return nn.equal(a, b)
    nn.check(isinstance(a, Labels | Strings) or isinstance(b, Labels | Strings), "it compares only tensors")
    return nn.equal(*node.computed.aligned(strings.comparable(a, b)))


@op("Erf")
def erf(x: Expr) -> Expr:
    return nn.erf(x) if dtypes.is_float(x.dtype) else nn.cast(nn.erf(nn.cast(x, dtypes.F64)), x.dtype)


@op("Pow", broadcasts=True)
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


@op("Mod", broadcasts=True)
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
    x = widened(x)
    if detect_negative and detect_positive:
        return nn.equal(nn.absolute(x), np.inf)
    if detect_negative or detect_positive:
        return nn.equal(x, np.inf if detect_positive else -np.inf)
    return forms.full(x.shape, False, dtypes.BOOL)


@op("BitShift", broadcasts=True)
def bit_shift(x: Expr, y: Expr, *, direction: str) -> Expr:
    return forms.chosen("direction", direction, {"LEFT": nn.shift_left, "RIGHT": nn.shift_right})(x, y)


@op("Clip")
def clip(x: Expr, min: Expr | None = None, max: Expr | None = None) -> Expr:
    low, high = (forms.scalar(bound) if isinstance(bound, Expr) else bound for bound in (min, max))
    if low is not None and high is not None:
        return nn.clamp(x, low, high)
    if low is not None:
        return nn.maximum(x, low)
    return x if high is None else nn.minimum(x, high)


def _cast(node: Node, x: Expr, dtype: DType, saturate: int, round_mode: str) -> Expr:
    if x.dtype == dtype:
        return x
    x = widened(x)
    if not dtypes.is_narrow(dtype):
        return forms.cast(x, dtype)
    if node.opset < 24 and "fnuz" in dtype.name and dtypes.is_float(x.dtype):  # an infinity did not yet saturate
        x = nn.select(nn.equal(nn.absolute(x), np.inf), np.nan, x)
    return narrowed(x, dtype, saturate=bool(saturate), round_mode=round_mode)


@op("Cast", note="Strings can be cast only to strings, and nothing else can.")
def cast(node: Node, x: Value, *, to: int, saturate: int = 1, round_mode: str = "up") -> Value:
    if isinstance(x, Labels | Strings) and to == TensorProto.STRING:
        return x
    if not isinstance(x, Expr):
        raise Unsupported("only tensors of numbers can be cast")
    if to == TensorProto.STRING:
        raise Unsupported("numbers cannot be cast to strings")
    return _cast(node, x, dtype_coded(to), saturate, round_mode)


@op("CastLike")
def cast_like(node: Node, x: Expr, like: Expr, *, saturate: int = 1, round_mode: str = "up") -> Expr:
    return _cast(node, x, like.dtype, saturate, round_mode)


@op("BitCast")
def bit_cast(x: Expr, *, to: int) -> Expr:
    dtype = dtype_coded(to)
    nn.check(bits_of(x.dtype) == bits_of(dtype), "the two types must have one width")
    if dtypes.BOOL in (x.dtype, dtype) and x.dtype.itemsize == dtype.itemsize:
        byte = nn.cast(x, dtypes.U8) if x.dtype == dtypes.BOOL else nn.bitcast(x, dtypes.U8)
        return nn.cast(byte, dtype) if dtype == dtypes.BOOL else nn.bitcast(byte, dtype)
    return nn.bitcast(x, dtype)
