"""Activations that take attributes or more than one op."""

from nnopt.core import dtypes
from nnopt.dialects import nn
from nnopt.dialects.nn import Expr
from nnopt.frontends.common import forms
from nnopt.frontends.onnx.registry import op


@op("LeakyRelu", widens=True)
def leaky_relu(x: Expr, *, alpha: float) -> Expr:
    return nn.leaky_relu(x, alpha)


op("PRelu", broadcasts=True)(lambda x, slope: nn.leaky_relu(x, slope))


@op("ThresholdedRelu")
def thresholded_relu(x: Expr, *, alpha: float) -> Expr:
    return nn.select(nn.less(alpha, x), x, 0)


@op("Shrink", widens=True)
def shrink(x: Expr, *, bias: float, lambd: float) -> Expr:
    """The attributes keep their fractions even for integers."""
    real = x if dtypes.is_float(x.dtype) else nn.cast(x, dtypes.F64)
    shrunk = nn.select(nn.less(real, -lambd), real + bias, nn.select(nn.less(lambd, real), real - bias, 0))
    return forms.cast(shrunk, x.dtype)


@op("Elu", widens=True)
def elu(x: Expr, *, alpha: float) -> Expr:
    return nn.elu(x, alpha)


@op("Selu", widens=True)
def selu(x: Expr, *, alpha: float, gamma: float) -> Expr:
    return elu(x, alpha=alpha) * gamma


@op("Celu", widens=True)
def celu(x: Expr, *, alpha: float) -> Expr:
    return nn.relu(x) + nn.expm1(nn.minimum(x, 0) / alpha) * alpha


@op("HardSigmoid", widens=True)
def hard_sigmoid(x: Expr, *, alpha: float, beta: float) -> Expr:
    return nn.clamp(x * alpha + beta, 0, 1)


@op("Softsign", widens=True)
def softsign(x: Expr) -> Expr:
    return x / (nn.absolute(x) + 1)


@op("Mish", widens=True)
def mish(x: Expr) -> Expr:
    return x * nn.tanh(nn.softplus(x))


@op("Swish", widens=True)
def swish(x: Expr, *, alpha: float) -> Expr:
    return nn.silu(x) if alpha == 1 else x * nn.sigmoid(x * alpha)


@op("Gelu")
def gelu(x: Expr, *, approximate: str) -> Expr:
    return forms.chosen("approximate", approximate, {"none": nn.gelu, "tanh": nn.gelu_tanh})(x)
