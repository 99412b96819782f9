"""Support vector machines. They follow LIBSVM, which trained them."""

from __future__ import annotations

import itertools

import numpy as np

from nnopt.core.dtypes import F32, I32, Array
from nnopt.dialects import nn
from nnopt.dialects.nn import Expr
from nnopt.frontends.common import forms
from nnopt.frontends.common.forms import Ints
from nnopt.frontends.common.regions import repeated, scanned, step_number, traced
from nnopt.frontends.onnx.ops.contraction import squared_distances
from nnopt.frontends.onnx.ops.ml.linear import linear_scores, matrix_of
from nnopt.frontends.onnx.ops.ml.scores import best_of, for_both_classes, is_above, labelled, rows_of, transformed
from nnopt.frontends.onnx.registry import ML, Floats, Node, Texts, op
from nnopt.frontends.onnx.values import Value

_LEAST_PROBABILITY, _TOLERANCE, _MOST_ROUNDS = 1e-7, 0.005, 100


def _similarities(x: Expr, vectors: Array, kernel_type: str, parameters: Floats) -> Expr:
    forms.one_of("kernel_type", kernel_type, "LINEAR", "POLY", "RBF", "SIGMOID")
    gamma, offset, degree = parameters or (0.0, 0.0, 0.0)
    if kernel_type == "RBF":
        return nn.exp(squared_distances(x, nn.constant(vectors)) * -gamma)
    dots = linear_scores(x, vectors, ())
    if kernel_type == "LINEAR":
        return dots
    return (dots * gamma + offset) ** degree if kernel_type == "POLY" else nn.tanh(dots * gamma + offset)


@op(f"{ML}.SVMRegressor")
def svm_regressor(
    x: Expr,
    *,
    coefficients: Floats,
    rho: Floats,
    kernel_type: str,
    n_supports: int,
    one_class: int,
    post_transform: str,
    kernel_params: Floats = (),
    support_vectors: Floats = (),
) -> Expr:
    x = rows_of(x)
    x = _similarities(x, matrix_of(support_vectors, n_supports), kernel_type, kernel_params) if n_supports else x
    y = linear_scores(x, matrix_of(coefficients, 1), rho[:1])
    return nn.select(nn.less(0, y), nn.constant(1, F32), -1) if one_class else transformed(y, post_transform)


def _duel_weights(coefficients: Array, counts: Ints) -> Array:
    """Gives the weight of every vector for each pair of classes. A vector has one for each class but its own."""
    starts, pairs = np.cumsum([0, *counts]), list(itertools.combinations(range(len(counts)), 2))
    weights = np.zeros((len(pairs), starts[-1]), F32)
    for row, (a, b) in zip(weights, pairs):
        for own, other in ((a, b - 1), (b, a)):
            row[starts[own] : starts[own + 1]] = coefficients[other, starts[own] : starts[own + 1]]
    return weights


def _table_of_duels(first_wins: Expr, classes: int) -> Expr:
    """`[a, b, row]` is the share of a in its duel with b, and 0 where they are one class."""
    pairs = first_wins.shape[1]
    places = np.full((classes, classes), 2 * pairs)
    a, b = np.triu_indices(classes, 1)
    places[a, b], places[b, a] = np.arange(len(a)), np.arange(len(a), 2 * len(a))
    by_pair = nn.transpose(first_wins, [1, 0])
    return nn.gather(forms.pad_axis(nn.concat([by_pair, 1 - by_pair], 0), 0, 0, 1), nn.constant(places), 0)


def _coupled(node: Node, duels: Expr, classes: int) -> Expr:
    """One probability for each class from those of the duels, by the second method of Wu, Lin and Weng (2004).

    It minimizes p'Qp a class at a time, and each row stops when LIBSVM's would.
    """
    lost, is_own = nn.transpose(duels, [1, 0, 2]), nn.constant(np.eye(classes, dtype=bool)[..., None])
    q = nn.select(is_own, nn.reduce_sum(nn.square(lost), [1]), -duels * lost)

    def gradient(p: Expr) -> tuple[Expr, Expr, Expr]:
        """Qp, p'Qp, and which rows must go on."""
        slopes = forms.squeeze(nn.reduce_sum(q * p, [1]), [1])
        value = nn.reduce_sum(p * slopes, [0])
        return slopes, value, nn.less_equal(_TOLERANCE / classes, nn.reduce_max(nn.absolute(slopes - value), [0]))

    def improve(number: Expr, p: Expr, slopes: Expr, value: Expr) -> list[Expr]:
        row, slope = nn.gather(q, number, 0), nn.gather(slopes, number, 0)
        own = nn.gather(row, number, 0)
        step = (value - slope) / own
        total = step + 1
        p = nn.select(nn.equal(forms.positions(classes, 0, 2), number), p + step, p)
        return [p / total, (slopes + step * row) / total, (value + step * (step * own + slope * 2)) / total / total]

    def one_round(number: Expr, p: Expr) -> list[Expr]:
        slopes, value, goes_on = gradient(p)
        better = scanned(node, classes, [p, slopes, value], improve, outer=[q])[0]
        again = nn.bit_and(forms.scalar(nn.reduce_max(goes_on, [0, 1])), nn.less(number, _MOST_ROUNDS - 1))
        return [again, number + 1, nn.select(goes_on, better, p)]

    start = [nn.constant(True), forms.scalar(forms.int64s([0])), forms.full(duels.shape[1:], 1 / classes, F32)]
    arguments = [step_number(), nn.Placeholder(start[2].type)]
    body = traced(node, arguments, lambda: one_round(*arguments), outer=[q])
    return nn.transpose(repeated(node, start, arguments, body)[1], [1, 0])


@op(f"{ML}.SVMClassifier")
def svm_classifier(
    node: Node,
    x: Expr,
    *,
    coefficients: Floats,
    rho: Floats,
    kernel_type: str,
    post_transform: str,
    kernel_params: Floats = (),
    support_vectors: Floats = (),
    vectors_per_class: Ints = (),
    prob_a: Floats = (),
    prob_b: Floats = (),
    classlabels_ints: Ints = (),
    classlabels_strings: Texts = (),
) -> tuple[Value, Expr]:
    """Each pair of classes has a duel, and the class that wins most is the label. Without vectors it is linear."""
    x, classes = rows_of(x), len(classlabels_ints or classlabels_strings)
    if not sum(vectors_per_class):
        scores = linear_scores(x, matrix_of(coefficients, classes), rho[:1])
        return labelled(best_of(scores), classlabels_ints, classlabels_strings), transformed(scores, post_transform)
    nn.check(len(vectors_per_class) == classes > 1, "vectors_per_class needs a count for each of the classes")
    nn.check(len(rho) == classes * (classes - 1) // 2, "rho needs a number for each pair of classes")
    near = _similarities(x, matrix_of(support_vectors, sum(vectors_per_class)), kernel_type, kernel_params)
    scores = linear_scores(near, _duel_weights(matrix_of(coefficients, classes - 1), vectors_per_class), rho)
    if classes == 2:
        winner = 1 - is_above(scores, 0)
    else:
        votes = nn.reduce_sum(_table_of_duels(nn.cast(nn.less(0, scores), I32), classes), [1])
        winner = best_of(nn.transpose(forms.squeeze(votes, [1]), [1, 0]))
    if prob_a:
        first_wins = nn.sigmoid(-(scores * np.array(prob_a, F32) + np.array(prob_b, F32)))
        first_wins = nn.clamp(first_wins, _LEAST_PROBABILITY, 1 - _LEAST_PROBABILITY)
        scores = _coupled(node, _table_of_duels(first_wins, classes), classes)
    elif classes == 2:
        scores = for_both_classes(scores, is_probability=False)
    return labelled(winner, classlabels_ints, classlabels_strings), transformed(scores, post_transform)
