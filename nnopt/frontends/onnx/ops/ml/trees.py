"""Tree ensembles, in the old form that names each node by its tree and its id, and in the new one that numbers them."""

from __future__ import annotations

from typing import Any

import numpy as np

from nnopt.core.dtypes import F32, F64, Array
from nnopt.core.errors import Error
from nnopt.dialects import nn
from nnopt.dialects.nn import Expr
from nnopt.frontends.common import forms
from nnopt.frontends.common.forms import Ints
from nnopt.frontends.onnx.ops.ml.forest import MODES, Test, Trees, Votes, scores_of
from nnopt.frontends.onnx.ops.ml.scores import TRANSFORMS, best_of, for_both_classes, is_above, labelled, transformed
from nnopt.frontends.onnx.registry import ML, Texts, op
from nnopt.frontends.onnx.values import Value


def _floats(given: dict[str, Any], name: str) -> Array:
    return np.asarray(given.get(f"{name}_as_tensor", np.array(given.get(name, ()), F32))).ravel()


def _old_form(given: dict[str, Any], prefix: str) -> Trees:
    """Read the trees from the old form's attributes. A node's number also numbers it as a leaf.

    A tree's root is its first node.
    """
    names = ("treeids", "nodeids", "modes", "featureids", "truenodeids", "falsenodeids")
    trees, ids, modes, features, if_true, if_false = (given.get(f"nodes_{name}", ()) for name in names)
    numbers = {key: number for number, key in enumerate(zip(trees, ids, strict=True))}
    nn.check(len(numbers) == len(ids), "two nodes of a tree have one id")

    def child(tree: int, id: int) -> int:
        if (number := numbers.get((tree, id))) is None:
            raise Error(f"tree {tree} has no node {id}")
        return ~number if modes[number] == "LEAF" else number

    for mode in set(modes):
        forms.one_of("a node's mode", mode, *MODES[:-1], "LEAF")
    missing = given.get("nodes_missing_value_tracks_true") or [0] * len(ids)
    rows = enumerate(zip(trees, modes, features, if_true, if_false, missing, strict=True))
    tests = [
        None if mode == "LEAF" else Test(mode, feature, range(i, i + 1), child(tree, a), child(tree, b), bool(is_true))
        for i, (tree, mode, feature, a, b, is_true) in rows
    ]
    roots = dict(zip(reversed(trees), reversed(ids)))
    voters = zip(given.get(f"{prefix}_treeids", ()), given.get(f"{prefix}_nodeids", ()), strict=True)
    leaves = np.array([~child(*voter) for voter in voters], int)
    targets, weights = np.array(given.get(f"{prefix}_ids", ()), int), _floats(given, f"{prefix}_weights")
    votes = Votes(*(column[leaves >= 0] for column in (leaves, targets, weights)))
    return Trees(tests, _floats(given, "nodes_values"), [child(*root) for root in sorted(roots.items())], votes)


def _with_base(scores: Expr, base: Array) -> Expr:
    return scores + base.astype(scores.dtype) if base.size else scores


@op(f"{ML}.TreeEnsembleRegressor")
def regressor(x: Expr, *, n_targets: int, aggregate_function: str, post_transform: str, **given: Any) -> Expr:
    scores = scores_of(x, _old_form(given, "target"), n_targets, aggregate_function)
    return forms.cast(transformed(_with_base(scores, _floats(given, "base_values")), post_transform), F32)


@op(f"{ML}.TreeEnsembleClassifier")
def classifier(
    x: Expr, *, post_transform: str, classlabels_int64s: Ints = (), classlabels_strings: Texts = (), **given: Any
) -> tuple[Value, Expr]:
    """If all leaves vote for the first of two classes, their sum is the score of the second, as converters mean it.

    It is a probability where nothing transforms it and no leaf is negative, and otherwise a margin.
    """
    trees, base = _old_form(given, "class"), _floats(given, "base_values")
    classes, votes = len(classlabels_int64s or classlabels_strings), trees.votes
    nn.check(base.size <= classes, "it has more base values than classes")
    voted = np.unique(votes.targets).tolist() if classes == 2 else []
    is_probability = post_transform in ("NONE", "PROBIT") and bool(np.all(votes.weights >= 0))
    if voted == [0]:
        score = _with_base(scores_of(x, trees, 1, "SUM"), base[:1])
        scores, winner = for_both_classes(score, is_probability), is_above(score, 0.5 if is_probability else 0)
    else:
        scores = _with_base(
            scores_of(x, trees, classes, "SUM"), np.pad(base, (0, classes - base.size)) if base.size else base
        )
        is_lone_probability = voted == [1] and is_probability and base.size < 2  # which would always beat a 0
        winner = is_above(nn.sliced(scores, 1, 1, 1), 0.5) if is_lone_probability else best_of(scores)
    labels = labelled(winner, classlabels_int64s, classlabels_strings)
    return labels, forms.cast(transformed(scores, post_transform), F32)


@op(f"{ML}.TreeEnsemble", widens=True)
def ensemble(
    x: Expr,
    *,
    nodes_modes: Array,
    nodes_splits: Array,
    leaf_weights: Array,
    leaf_targetids: Ints,
    tree_roots: Ints,
    aggregate_function: int,
    post_transform: int,
    n_targets: int | None = None,
    membership_values: Array | None = None,
    **given: Any,
) -> Expr:
    """The sets that BRANCH_MEMBER tests for lie in one list, each ended by NaN."""
    members = np.zeros(0, nodes_splits.dtype) if membership_values is None else membership_values.ravel()
    thresholds = np.concatenate([nodes_splits.ravel(), members])
    ends = [*(nodes_splits.size + np.flatnonzero(np.isnan(members))).tolist(), len(thresholds)]
    sets = [range(start + 1, end) for start, end in zip([nodes_splits.size - 1, *ends], ends)][::-1]

    def children(side: str) -> list[int]:
        pairs = list(zip(given[f"nodes_{side}nodeids"], given[f"nodes_{side}leafs"], strict=True))
        limits = nodes_splits.size, leaf_weights.size
        nn.check(all(0 <= number < limits[bool(is_leaf)] for number, is_leaf in pairs), "a node's child does not exist")
        return [~number if is_leaf else number for number, is_leaf in pairs]

    modes = [MODES[mode] for mode in nodes_modes.ravel().tolist()]
    missing = given.get("nodes_missing_value_tracks_true") or [0] * len(modes)
    rows = zip(modes, given["nodes_featureids"], children("true"), children("false"), missing, strict=True)
    tests = [
        Test(mode, feature, sets.pop() if mode == "BRANCH_MEMBER" else range(i, i + 1), a, b, bool(is_true))
        for i, (mode, feature, a, b, is_true) in enumerate(rows)
    ]
    nn.check(all(0 <= root < len(tests) for root in tree_roots), "a tree's root does not exist")
    votes = Votes(np.arange(leaf_weights.size), np.array(leaf_targetids, int), leaf_weights.ravel())
    aggregate = dict(enumerate(("AVERAGE", "SUM", "MIN", "MAX")))[aggregate_function]
    scores = scores_of(x, Trees(tests, thresholds, tree_roots, votes), n_targets or max(leaf_targetids) + 1, aggregate)
    return forms.cast(transformed(scores, dict(enumerate(TRANSFORMS))[post_transform]), F64 if x.dtype == F64 else F32)
