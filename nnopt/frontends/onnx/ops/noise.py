"""The ops that draw random numbers."""

import numpy as np

from nnopt.core import dtypes
from nnopt.core.dtypes import F64, I32, I64, DType
from nnopt.dialects import nn
from nnopt.dialects.nn import Expr
from nnopt.frontends.common import forms, noise
from nnopt.frontends.common.forms import Dims, Ints
from nnopt.frontends.onnx.registry import Node, op
from nnopt.onnx.format.tensors import dtype_coded


def _like(x: Expr, dtype: int | None) -> DType:
    return x.dtype if dtype is None else dtype_coded(dtype)


@op("RandomUniform")
def random_uniform(node: Node, *, shape: Ints, dtype: int, low: float, high: float, seed: float | None = None) -> Expr:
    return noise.uniform(node, shape, dtype_coded(dtype), low, high, seed)


@op("RandomUniformLike")
def random_uniform_like(
    node: Node, x: Expr, *, low: float, high: float, dtype: int | None = None, seed: float | None = None
) -> Expr:
    return noise.uniform(node, x.shape, _like(x, dtype), low, high, seed)


@op("RandomNormal")
def random_normal(node: Node, *, shape: Ints, dtype: int, mean: float, scale: float, seed: float | None = None) -> Expr:
    return noise.normal(node, shape, dtype_coded(dtype), mean, scale, seed)


@op("RandomNormalLike")
def random_normal_like(
    node: Node, x: Expr, *, mean: float, scale: float, dtype: int | None = None, seed: float | None = None
) -> Expr:
    return noise.normal(node, x.shape, _like(x, dtype), mean, scale, seed)


def _happens(node: Node, shape: Dims, chance: Expr, seed: float | None) -> Expr:
    return nn.less(noise.fractions(node, shape, seed), forms.cast(chance, F64))


@op("Bernoulli")
def bernoulli(node: Node, x: Expr, *, dtype: int | None = None, seed: float | None = None) -> Expr:
    """Its input is the chance of a 1, as the prose says. ONNX's function body has it the other way round."""
    return forms.cast(_happens(node, x.shape, x, seed), _like(x, dtype))


@op("Multinomial")
def multinomial(node: Node, logits: Expr, *, dtype: int, sample_size: int, seed: float | None = None) -> Expr:
    """As in ONNX Runtime, a class whose logit is not finite is never drawn."""
    nn.check(logits.rank == 2, "it needs a matrix")
    nn.check(dtype_coded(dtype) in (I32, I64), "its result must be int32 or int64")
    (rows, classes), wide = logits.shape, forms.cast(logits, F64)
    wide = nn.select(nn.less(nn.absolute(wide), np.inf), wide, -np.inf)
    totals = nn.cumulative(nn.exp(wide - nn.reduce_max(wide, [1])), 1)
    points = noise.fractions(node, (rows, sample_size), seed) * nn.sliced(totals, 1, classes - 1, 1)
    is_passed = nn.less_equal(forms.unsqueeze(totals, 1), forms.unsqueeze(points, 2))
    return forms.squeeze(nn.reduce_sum(nn.cast(is_passed, dtype_coded(dtype)), [2]), [2])


@op("Dropout")
def dropout(
    node: Node, x: Expr, ratio: Expr | None = None, training_mode: Expr | None = None, *, seed: int | None = None
) -> tuple[Expr, Expr]:
    if training_mode is None or node.known.is_all(training_mode, False):
        return x, forms.full(x.shape, 1, dtypes.BOOL if node.opset >= 10 else x.dtype)
    dropped = nn.constant(0.5) if ratio is None else forms.cast(forms.scalar(ratio), F64)
    dropped = nn.select(forms.scalar(training_mode), dropped, 0)
    node.computed.require(nn.bit_and(nn.less_equal(0, dropped), nn.less(dropped, 1)), "the ratio must lie in [0, 1)")
    is_kept, real = nn.bit_not(_happens(node, x.shape, dropped, seed)), dtypes.working(x.dtype)
    scaled = forms.cast(x, real) * nn.cast(is_kept, real) * forms.cast(1 / (1 - dropped), real)
    return forms.cast(scaled, x.dtype), is_kept
