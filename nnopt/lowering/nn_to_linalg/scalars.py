"""Each scalar function of the `nn` dialect, in arith and math ops.

A boolean is an `i1` here and a byte in memory. A 16-bit float is its bits: each op widens it, computes in float32 and
rounds. Where the CPU has no instructions for that it is done in integers, since the JIT has no helper library.
"""

from collections.abc import Callable, Sequence

import numpy as np
from xdsl.dialects.builtin import f16, f32, f64, i1, i8, i16, i32

from nnopt.core import dtypes
from nnopt.core.dtypes import BOOL, F16, F64, DType
from nnopt.core.rounding import DROPPED_BITS, EXACT_IN_FLOAT64, would_round_twice
from nnopt.dialects import nn
from nnopt.lowering.emit.approximations import COMPOSITES
from nnopt.lowering.emit.builder import Builder
from nnopt.lowering.emit.layouts import storage
from nnopt.lowering.emit.numbers import Number

_OPERATORS: dict[str, Callable[..., Number]] = {
    "add": Number.__add__,
    "sub": Number.__sub__,
    "mul": Number.__mul__,
    "neg": Number.__neg__,
    "and": Number.__and__,
    "or": Number.__or__,
    "xor": Number.__xor__,
    "not": Number.__invert__,
    "eq": Number.equals,
    "is_nan": Number.is_nan,
}


def literal(builder: Builder, value: object, dtype: DType) -> Number:
    scalar = np.array(value, dtype)
    element = i1 if dtype == BOOL else nn.element_type(storage(dtype))
    return Number(builder, builder.constant(scalar.view(storage(dtype)).item(), element))


def from_memory(x: Number, dtype: DType) -> Number:
    return x.compare("ne", 0) if dtype == BOOL else x


def to_memory(x: Number, dtype: DType) -> Number:
    return x.convert("extui", i8) if dtype == BOOL else x


def widen(x: Number, dtype: DType) -> Number:
    """Converts a value to the type that its arithmetic is done in."""
    if not dtypes.is_half(dtype):
        return x
    if dtype == F16 and x.builder.converts_halves:
        return x.convert("bitcast", f16).convert("extf", f32)
    bits = x.convert("extui", i32)
    if dtype != F16:
        return (bits << 16).convert("bitcast", f32)
    magnitude = (bits & 0x7FFF) << 13
    finite = (magnitude.convert("bitcast", f32) * 2.0**112).convert("bitcast", i32)
    unsigned = (magnitude >= 0x7C00 << 13).choose(magnitude | 0x7F800000, finite)
    return (unsigned | (bits & 0x8000) << 16).convert("bitcast", f32)


def narrow(x: Number, dtype: DType) -> Number:
    """Rounds a value from the type that its arithmetic is done in to the nearest of `dtype`, with ties to even."""
    if not dtypes.is_half(dtype):
        return x
    if dtype == F16 and x.builder.converts_halves:
        return x.convert("truncf", f16).convert("bitcast", i16)
    bits = x.convert("bitcast", i32)
    if dtype != F16:
        return x.is_nan().choose(0x7FC0, (bits + (bits >> 16 & 1) + 0x7FFF) >> 16).convert("trunci", i16)
    magnitude = bits & 0x7FFFFFFF
    subnormal = (abs(x) + 0.5).convert("bitcast", i32) - 0x3F000000  # The addition rounds at float16's last place.
    normal = (magnitude + (magnitude >> 13 & 1) + (0xFFF - (112 << 23))) >> 13
    finite = (abs(x) < 2.0**-14).choose(subnormal, normal)
    unsigned = x.is_nan().choose(0x7E00, (abs(x) >= 2.0**16).choose(0x7C00, finite))
    return (unsigned | bits >> 16 & 0x8000).convert("trunci", i16)


def _rounded_to_odd(x: Number, dtype: DType) -> Number:
    """Rounds to a float32 from which `narrow` then gives the nearest 16-bit float, as `core/rounding.py` explains."""
    if dtypes.is_integer(dtype) and dtype.itemsize == 8:
        dropped = x & DROPPED_BITS
        odd = dropped.equals(0).choose(x, (x - dropped) | (DROPPED_BITS + 1))
        x = (abs(cast(x, dtype, F64)) < EXACT_IN_FLOAT64).choose(x, odd)
    wide = cast(x, dtype, F64)
    nearest = wide.convert("truncf", f32)
    size, bits = abs(nearest.convert("extf", f64)), nearest.convert("bitcast", i32)
    inexact = (size < abs(wide)).choose(bits | 1, bits)
    return (size > abs(wide)).choose((bits - 1) | 1, inexact).convert("bitcast", f32)


def compute(operator: nn.Operator, operands: Sequence[Number], dtype: DType, result: DType) -> Number:
    """Applies an elementwise operator. `dtype` is the type of its last operand, and `result` that of its result."""
    if isinstance(operator, nn.Select):
        return operands[0].choose(operands[1], operands[2])
    if isinstance(operator, nn.Bitcast):
        same = storage(dtype) == storage(result)
        return operands[0] if same else operands[0].convert("bitcast", nn.element_type(storage(result)))
    if isinstance(operator, nn.Cast) and would_round_twice(dtype, result):
        return narrow(_rounded_to_odd(operands[0], dtype), result)
    wide = [widen(operand, dtype) for operand in operands]
    if isinstance(operator, nn.Cast):
        return narrow(cast(wide[0], dtypes.working(dtype), dtypes.working(result)), result)
    return narrow(call(operator.name, wide, dtypes.working(dtype)), result)


def call(name: str, operands: Sequence[Number], dtype: DType) -> Number:
    if name in _OPERATORS:
        return _OPERATORS[name](*operands)
    return _on_floats(name, *operands) if dtype.kind == "f" else _on_integers(name, dtype, *operands)


def _on_floats(name: str, x: Number, *others: Number) -> Number:
    match name:
        case "div":
            return x / others[0]
        case "rem":
            return x.apply("arith.remf", *others)
        case "min" | "max":
            return x.apply(f"arith.{name}imumf", *others)
        case "lt" | "le":
            return x.compare(f"o{name}", *others)
        case "abs":
            return abs(x)
        case "round":
            return x.apply("math.roundeven")
        case "pow" if others[0].value is x.like(2.0).value:
            return x * x
        case "pow":  # x ** 2 - x * x must be 0, even where the square lies midway between two floats
            return others[0].equals(2).choose(x * x, x.apply("math.powf", *others))
        case _ if name in COMPOSITES:
            return COMPOSITES[name](x)
    return x.apply(f"math.{name}", *others)


def _on_integers(name: str, dtype: DType, x: Number, *others: Number) -> Number:
    sign = "s" if dtype.kind == "i" else "u"
    if name == "abs":
        return abs(x) if sign == "s" else x
    (y,) = others
    bits = dtype.itemsize * 8
    match name:
        case "min" | "max":
            return x.apply(f"arith.{name}{sign}i", y)
        case "lt" | "le":
            return x.compare(sign + name, y)
        case "shl":
            return y.compare("ult", bits).choose(x << (y & bits - 1), 0)
        case "shr" if sign == "s":
            return x >> y.apply("arith.minui", bits - 1)
        case "shr":
            return y.compare("ult", bits).choose(x.apply("arith.shrui", y & bits - 1), 0)
        case "pow":
            return _power(x, y, bits, signed=sign == "s")
    # The CPU traps on a divisor of 0, and on the least integer divided by -1.
    is_special = y.equals(0) | y.equals(-1) if sign == "s" else y.equals(0)
    divisor = is_special.choose(1, y)
    if bits <= 32:  # No CPU divides vectors of integers, and these quotients are exact in float64.
        top, bottom = (each.convert(f"{sign}itofp", f64) for each in (x, divisor))
        quotient = (top / bottom).convert(f"fpto{sign}i", x.element)
        result = quotient if name == "div" else x - quotient * divisor
    else:
        result = x.apply(f"arith.{name}{sign}i", divisor)
    return is_special.choose(x * y, result) if name == "div" else result


def _power(base: Number, exponent: Number, bits: int, *, signed: bool) -> Number:
    result, square = base.like(1), base
    for bit in range(bits):
        result = (exponent >> bit & 1).equals(1).choose(result * square, result)
        square = square * square
    return ((exponent < 0) & ~abs(base).equals(1)).choose(0, result) if signed else result


def cast(x: Number, source: DType, result: DType) -> Number:
    if source == result:
        return x
    if result == BOOL:
        return x.compare("une" if source.kind == "f" else "ne", 0)
    element = nn.element_type(storage(result))
    if source.kind == "f" and result.kind == "f":
        return x.convert("extf" if result.itemsize > source.itemsize else "truncf", element)
    if source.kind == "f":
        return _saturate(x, source, result)
    if result.kind == "f":
        return x.convert("sitofp" if source.kind == "i" else "uitofp", element)
    if source != BOOL and source.itemsize >= result.itemsize:
        return x if source.itemsize == result.itemsize else x.convert("trunci", element)
    return x.convert("extsi" if source.kind == "i" else "extui", element)


def _saturate(x: Number, source: DType, result: DType) -> Number:
    low, high = dtypes.limits(result)
    element = nn.element_type(storage(result))
    x = x.is_nan().choose(0, x).at_least(low)
    if result.itemsize < 4:
        return x.at_most(high).convert("fptosi", i32).convert("trunci", element)
    below = float(np.nextafter(source.type(high + 1), source.type(0)))
    converted = x.at_most(below).convert("fptosi" if result.kind == "i" else "fptoui", element)
    return (x > below).choose(high, converted)
