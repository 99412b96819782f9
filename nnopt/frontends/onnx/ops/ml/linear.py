"""Linear models, whose scores are the features times a matrix of coefficients."""

from __future__ import annotations

import numpy as np

from nnopt.core.dtypes import F32, Array
from nnopt.dialects import nn
from nnopt.dialects.nn import Expr
from nnopt.frontends.common.forms import Ints
from nnopt.frontends.onnx.ops.ml.scores import best_of, for_both_classes, is_above, labelled, rows_of, transformed
from nnopt.frontends.onnx.registry import ML, Floats, Texts, op
from nnopt.frontends.onnx.values import Value


def matrix_of(values: Floats, rows: int) -> Array:
    return np.array(values, F32).reshape(rows, -1)


def linear_scores(x: Expr, weights: Array, intercepts: Floats) -> Expr:
    y = nn.einsum(x, weights, "mk,nk->mn")
    return y + np.array(intercepts, F32) if len(intercepts) else y


@op(f"{ML}.LinearRegressor")
def linear_regressor(
    x: Expr, *, coefficients: Floats, targets: int, post_transform: str, intercepts: Floats = ()
) -> Expr:
    return transformed(linear_scores(rows_of(x), matrix_of(coefficients, targets), intercepts), post_transform)


@op(f"{ML}.LinearClassifier", ignores=("multi_class",))
def linear_classifier(
    x: Expr,
    *,
    coefficients: Floats,
    post_transform: str,
    intercepts: Floats = (),
    classlabels_ints: Ints = (),
    classlabels_strings: Texts = (),
) -> tuple[Value, Expr]:
    """Two classes may share one row of coefficients, which then gives the score of the second."""
    classes = len(classlabels_ints or classlabels_strings)
    count = len(intercepts) or (len(coefficients) // x.shape[-1] if isinstance(x.shape[-1], int) else classes)
    scores = linear_scores(rows_of(x), matrix_of(coefficients, count), intercepts)
    if (count, classes) == (1, 2):
        winner, scores = is_above(scores, 0), for_both_classes(scores, post_transform in ("NONE", "PROBIT"))
    else:
        winner = best_of(scores)
    return labelled(winner, classlabels_ints, classlabels_strings), transformed(scores, post_transform)
