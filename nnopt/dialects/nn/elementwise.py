"""Scalar functions, applied to each element with NumPy's broadcasting."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from nnopt.core import dtypes
from nnopt.core.dtypes import BOOL, Array, DType
from nnopt.core.errors import ShapeError
from nnopt.core.rounding import to_working
from nnopt.core.shapes.types import Type
from nnopt.dialects.nn.axes import Axes, AxisMap, broadcast_axes, broadcast_shapes, check, check_same_dtype
from nnopt.dialects.nn.emission import post_order
from nnopt.dialects.nn.operator import Apply, Expr, Operand, Operator, apply, lift, plain_dtype, register

FLOAT, INTEGER, NUMBER, BITS, ANY = "f", "i", "fi", "ib", "fib"


@dataclass(frozen=True)
class Elementwise(Operator):
    computes = True

    def axes(self, result: Type, *operands: Type) -> AxisMap:
        return broadcast_axes(result, operands)

    def permuted(self, perm: Axes) -> Self:
        return self


class Function(Elementwise):
    """An elementwise operator without parameters. Call it to build an expression.

    It `accepts` the kinds of dtype that a string names: f for floats, i for integers and b for bool.
    """

    def __init__(
        self,
        name: str,
        arity: int,
        accepts: str,
        numpy: Callable[..., Any] | None = None,
        *,
        expansion: Callable[..., Expr] | None = None,
        commutative: bool = False,
        predicate: bool = False,
    ) -> None:
        self.__dict__.update(name=name, arity=arity, commutative=commutative)
        self.accepts, self.numpy, self.expansion, self.predicate = accepts, numpy, expansion, predicate
        register(name, self)

    __eq__ = object.__eq__
    __hash__ = object.__hash__

    def __repr__(self) -> str:
        return self.name

    def __call__(self, *operands: Operand) -> Expr:
        return apply(self, *operands)

    def infer(self, *operands: Type) -> Type:
        check_same_dtype(*operands)
        dtype = operands[0].dtype
        if ("f" if dtypes.is_float(dtype) else "b" if dtype == BOOL else "i") not in self.accepts:
            raise ShapeError(f"it is not defined for {dtype.name}")
        return Type(broadcast_shapes(*(operand.shape for operand in operands)), BOOL if self.predicate else dtype)

    def evaluate(self, *operands: Array) -> Array:
        assert self.numpy is not None
        if isinstance(self.numpy, np.ufunc) and _spreads_over_a_few(*operands):
            many, few = operands
            return np.stack([self.numpy(many[..., 0], each) for each in few], axis=-1)
        return self.numpy(*operands)

    def expand(self, *operands: Expr) -> Expr | None:
        return None if self.expansion is None else self.expansion(*operands)

    @property
    def is_composite(self) -> bool:
        return self.expansion is not None

    def check_expansion(self, expansion: Expr, result: Type) -> None:
        """Rules move slices and transposes past a function, which is right only if it treats all positions alike."""
        super().check_expansion(expansion, result)
        for part in post_order([expansion]):
            is_alike = isinstance(part.operator, Elementwise | None) or (not part.operands and part.rank == 0)
            check(is_alike, "the expansion of a Function must work on each element alone; make it an Operator")


def _spreads_over_a_few(*operands: Array) -> bool:
    """Whether each of many elements meets each of a few, as when bytes are split into their fields.

    NumPy would start its inner loop anew for every one of the many, which takes ten times as long.
    """
    if len(operands) != 2 or operands[0].size < 1024 or operands[1].ndim != 1:
        return False
    return operands[0].shape[-1] == 1 and 1 < operands[1].size <= 4


def _divide(a: Array, b: Array) -> Array:
    """Integers round towards zero, and give 0 for a divisor of 0."""
    return a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b


def _power(a: Array, b: Array) -> Array:
    """A square is a product. An integer to a negative power is the true result rounded towards zero."""
    if a.dtype.kind != "i":
        # For a scalar exponent of 0.5 NumPy takes a root, which differs from a power at these two.
        base = np.where((b == 0.5) & ((a == 0) | np.isinf(a)), np.abs(a), a)
        return np.where(b == 2, a * a, np.power(base, b))
    return np.where((b >= 0) | (np.abs(a) == 1), np.power(a, np.where(b < 0, b & 1, b)), 0)


def _erf(x: Array) -> Array:
    return np.fromiter(map(math.erf, x.ravel().tolist()), np.float64, x.size).reshape(x.shape)


add = Function("add", 2, NUMBER, np.add, commutative=True)
sub = Function("sub", 2, NUMBER, np.subtract)
mul = Function("mul", 2, NUMBER, np.multiply, commutative=True)
div = Function("div", 2, NUMBER, _divide)
rem = Function("rem", 2, NUMBER, np.fmod)  # with the sign of the dividend
power = Function("pow", 2, NUMBER, _power)
minimum = Function("min", 2, ANY, np.minimum, commutative=True)
maximum = Function("max", 2, ANY, np.maximum, commutative=True)
neg = Function("neg", 1, NUMBER, np.negative)
absolute = Function("abs", 1, NUMBER, np.abs)

bit_and = Function("and", 2, BITS, np.bitwise_and, commutative=True)
bit_or = Function("or", 2, BITS, np.bitwise_or, commutative=True)
bit_xor = Function("xor", 2, BITS, np.bitwise_xor, commutative=True)
bit_not = Function("not", 1, BITS, np.invert)
shift_left = Function("shl", 2, INTEGER, np.left_shift)  # a count outside the width shifts every bit out
shift_right = Function("shr", 2, INTEGER, np.right_shift)

equal = Function("eq", 2, ANY, np.equal, commutative=True, predicate=True)
less = Function("lt", 2, ANY, np.less, predicate=True)
less_equal = Function("le", 2, ANY, np.less_equal, predicate=True)
is_nan = Function("is_nan", 1, FLOAT, np.isnan, predicate=True)

floor = Function("floor", 1, FLOAT, np.floor)
ceil = Function("ceil", 1, FLOAT, np.ceil)
round_even = Function("round", 1, FLOAT, np.rint)
sqrt = Function("sqrt", 1, FLOAT, np.sqrt)
exp = Function("exp", 1, FLOAT, np.exp)
expm1 = Function("expm1", 1, FLOAT, np.expm1)
log = Function("log", 1, FLOAT, np.log)
log1p = Function("log1p", 1, FLOAT, np.log1p)
erf = Function("erf", 1, FLOAT, _erf)
sin = Function("sin", 1, FLOAT, np.sin)
cos = Function("cos", 1, FLOAT, np.cos)
tan = Function("tan", 1, FLOAT, np.tan)
asin = Function("asin", 1, FLOAT, np.arcsin)
acos = Function("acos", 1, FLOAT, np.arccos)
atan = Function("atan", 1, FLOAT, np.arctan)
sinh = Function("sinh", 1, FLOAT, np.sinh)
cosh = Function("cosh", 1, FLOAT, np.cosh)
tanh = Function("tanh", 1, FLOAT, np.tanh)
asinh = Function("asinh", 1, FLOAT, np.arcsinh)
acosh = Function("acosh", 1, FLOAT, np.arccosh)
atanh = Function("atanh", 1, FLOAT, np.arctanh)


def _gelu_tanh(x: Expr) -> Expr:
    """(1 + tanh(u)) / 2 is sigmoid(2u), which is cheaper and does not cancel."""
    scale = 2 * math.sqrt(2 / math.pi)
    return x / (exp(x * (x * x * (-0.044715 * scale) - scale)) + 1)


square = Function("square", 1, NUMBER, expansion=lambda x: x * x)
rsqrt = Function("rsqrt", 1, FLOAT, expansion=lambda x: 1 / sqrt(x))
relu = Function("relu", 1, NUMBER, expansion=lambda x: maximum(x, 0))
clamp = Function("clamp", 3, NUMBER, expansion=lambda x, low, high: minimum(maximum(x, low), high))
leaky_relu = Function("leaky_relu", 2, NUMBER, expansion=lambda x, slope: select(less(x, 0), x * slope, x))
elu = Function("elu", 2, FLOAT, expansion=lambda x, alpha: select(less(x, 0), expm1(x) * alpha, x))
sigmoid = Function("sigmoid", 1, FLOAT, expansion=lambda x: 1 / (exp(-x) + 1))
silu = Function("silu", 1, FLOAT, expansion=lambda x: x / (exp(-x) + 1))
softplus = Function("softplus", 1, FLOAT, expansion=lambda x: relu(x) + log1p(exp(-absolute(x))))
hard_swish = Function("hard_swish", 1, FLOAT, expansion=lambda x: x * clamp(x * (1 / 6) + 0.5, 0, 1))
gelu = Function("gelu", 1, FLOAT, expansion=lambda x: x * (erf(x * math.sqrt(0.5)) * 0.5 + 0.5))
gelu_tanh = Function("gelu_tanh", 1, FLOAT, expansion=_gelu_tanh)


@dataclass(frozen=True)
class Select(Elementwise):
    name = "select"
    arity = 3

    def infer(self, *operands: Type) -> Type:
        condition, a, b = operands
        check(condition.dtype == BOOL, "the condition must be boolean")
        check_same_dtype(a, b)
        return Type(broadcast_shapes(condition.shape, a.shape, b.shape), a.dtype)

    def evaluate(self, *operands: Array) -> Array:
        return np.where(operands[0], operands[1], operands[2])


@dataclass(frozen=True)
class Cast(Elementwise):
    """Floats go to integers towards zero, saturating, with NaN as 0. Integers wrap. Anything but zero is true."""

    name = "cast"
    dtype: DType

    def infer(self, *operands: Type) -> Type:
        check(not dtypes.is_narrow(self.dtype), "a type that is only stored can be made only from its bits")
        return Type(operands[0].shape, self.dtype)

    def evaluate(self, *operands: Array) -> Array:
        (x,) = operands
        if x.dtype.kind != "f" or not dtypes.is_integer(self.dtype):
            return to_working(x, self.dtype)
        low, high = (np.array(limit, self.dtype) for limit in dtypes.limits(self.dtype))
        x = x.astype(np.float64)
        inside = np.where((x > float(low)) & (x < float(high)), x, 0).astype(self.dtype)
        return np.where(x >= float(high), high, np.where(x <= float(low), low, inside))


@dataclass(frozen=True)
class Bitcast(Elementwise):
    """The same bits as another type of the same width."""

    name = "bitcast"
    takes_narrow = True
    computes = False
    dtype: DType

    def infer(self, *operands: Type) -> Type:
        (x,) = operands
        check(x.dtype.itemsize == self.dtype.itemsize, "the two types must have one width")
        check(BOOL not in (x.dtype, self.dtype), "booleans have no bits to cast")
        return Type(x.shape, self.dtype)

    def evaluate(self, *operands: Array) -> Array:
        return operands[0].view(self.dtype)


def select(condition: Operand, a: Operand, b: Operand) -> Expr:
    return Apply(Select(), [*lift(condition), *lift(a, b)])


def cast(x: Expr, dtype: DType) -> Expr:
    return Apply(Cast(plain_dtype(dtype)), [x])


def bitcast(x: Expr, dtype: DType) -> Expr:
    return Apply(Bitcast(plain_dtype(dtype)), [x])
