"""What all estimators share: their rows of features, and the way from scores to probabilities and labels."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from nnopt.core.dtypes import F32, I64, DType
from nnopt.dialects import nn
from nnopt.dialects.nn import Expr
from nnopt.frontends.common import forms
from nnopt.frontends.common.forms import Ints
from nnopt.frontends.common.selection import arg_extreme
from nnopt.frontends.onnx.registry import Texts
from nnopt.frontends.onnx.values import Labels

_WINITZKI = 0.147
_NO_SCORE = 1e-7


def rows_of(x: Expr, dtype: DType = F32) -> Expr:
    """The features as a matrix of this dtype. A vector is one row."""
    nn.check(x.rank in (1, 2), "the features must be a vector or a matrix")
    return forms.cast(x if x.rank == 2 else forms.unsqueeze(x, 0), dtype)


def _probit(p: Expr) -> Expr:
    """The probit, by Winitzki's inverse of erf, as in ONNX's reference and ONNX Runtime.

    It is within 0.2% of the true one.
    """
    x = p * 2 - 1
    log = nn.log((1 - x) * (1 + x))
    middle = log * 0.5 + 2 / (math.pi * _WINITZKI)
    size = nn.sqrt(nn.sqrt(middle * middle - log / _WINITZKI) - middle) * math.sqrt(2)
    return nn.select(nn.less(x, 0), -size, size)


def _softmax_of_nonzero(scores: Expr) -> Expr:
    return nn.softmax(nn.select(nn.less(_NO_SCORE, nn.absolute(scores)), scores, -np.inf), [1])


TRANSFORMS: dict[str, Callable[[Expr], Expr]] = {
    "NONE": lambda scores: scores,
    "SOFTMAX": lambda scores: nn.softmax(scores, [1]),
    "LOGISTIC": nn.sigmoid,
    "SOFTMAX_ZERO": _softmax_of_nonzero,
    "PROBIT": _probit,
}
"""The values of `post_transform`, in the order of the numbers that TreeEnsemble gives them."""


def transformed(scores: Expr, post_transform: str) -> Expr:
    return forms.chosen("post_transform", post_transform, TRANSFORMS)(scores)


def for_both_classes(score: Expr, is_probability: bool) -> Expr:
    """The scores of two classes from that of the second, which is a probability or else a margin."""
    return nn.concat([1 - score if is_probability else -score, score], 1)


def best_of(scores: Expr) -> Expr:
    return forms.squeeze(arg_extreme(scores, 1, largest=True), [1])


def is_above(score: Expr, threshold: float) -> Expr:
    """The class that one column of scores chooses among two."""
    return forms.squeeze(nn.cast(nn.less(threshold, score), I64), [1])


def labelled(classes: Expr, numbers: Ints, texts: Texts) -> Expr | Labels:
    nn.check(bool(numbers) != bool(texts), "it needs class labels, as either numbers or strings")
    if texts:
        return Labels(nn.gather(nn.iota(len(texts)), classes, 0), tuple(texts))
    return nn.gather(forms.int64s(numbers), classes, 0)
