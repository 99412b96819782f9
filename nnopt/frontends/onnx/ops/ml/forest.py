"""From decision trees as ONNX lists them to the table that `nn.forest` walks.

That op has one test, `key > threshold`, on integers. So floats become integers of the same order, and each of ONNX's
tests becomes the cuts that it makes in that order. NaN is the greatest key. A test that sends it the other way reads a
second copy of its feature, in which NaN is the least.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from nnopt.core.dtypes import F32, F64, I32, Array
from nnopt.core.errors import Error
from nnopt.dialects import nn
from nnopt.dialects.nn import Expr
from nnopt.frontends.common import forms
from nnopt.frontends.onnx.ops.ml.scores import rows_of

MODES = ("BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ", "BRANCH_MEMBER")
"""The kinds of test, in the order of the numbers that TreeEnsemble gives them."""
_BELOW, _ABOVE = ("BRANCH_LEQ", "BRANCH_LT"), ("BRANCH_GTE", "BRANCH_GT")


class Test(NamedTuple):
    """An inner node of a tree. A child is the number of another test, or the complement (~) of the number of a leaf."""

    mode: str
    feature: int
    values: range
    """Which of the thresholds it compares with."""
    if_true: int
    if_false: int
    missing_is_true: bool


class Votes(NamedTuple):
    """What the leaves give: three vectors of one length."""

    leaves: Array
    targets: Array
    weights: Array


@dataclass(frozen=True)
class Trees:
    tests: Sequence[Test | None]
    thresholds: Array
    roots: Sequence[int]
    votes: Votes


class _Node(NamedTuple):
    column: int
    threshold: int
    children: int
    """The position of the first of two in the table, or the complement of a leaf's number."""
    depth: int


class _Table:
    """The nodes that `nn.forest` walks, built one tree at a time."""

    def __init__(self, trees: Trees, thresholds: Array) -> None:
        keys = nn.evaluate_expression(nn.sort_key(nn.constant(thresholds)), {})
        self.tests, self.keys, self.dtype = trees.tests, keys.tolist(), keys.dtype
        self.nan = int(np.iinfo(keys.dtype).max)
        self.nodes: list[_Node] = []
        self.columns: dict[tuple[int, bool], int] = {}
        """The column of keys for each pair of a feature and whether NaN is its least value."""
        self.shares_nodes = False
        """Whether a test belongs to two trees."""
        self._built: dict[int, _Node] = {}

    def node(self, child: int) -> _Node:
        return _Node(0, self.nan, child, 0) if child < 0 else self._built[child]

    def add_tree(self, root: int) -> int:
        """Add a tree's nodes, children first, and give the position of its root."""
        self.shares_nodes |= root in self._built
        waiting, entered = [root], set[int]()
        while waiting:
            number = waiting[-1]
            if number < 0 or number in self._built:
                waiting.pop()
                continue
            test = self.tests[number]
            assert test is not None
            if number in entered:
                self._built[number] = self._split(test)
            else:
                entered.add(number)
                children = [child for child in (test.if_false, test.if_true) if child not in self._built]
                self.shares_nodes |= any(
                    child in self._built and child not in entered for child in (test.if_false, test.if_true)
                )
                if not entered.isdisjoint(children):
                    raise Error("a tree has a cycle")
                waiting += children
        self.nodes.append(self.node(root))
        return len(self.nodes) - 1

    def _split(self, test: Test) -> _Node:
        true, false = self.node(test.if_true), self.node(test.if_false)
        missing = true if test.missing_is_true or test.mode == "BRANCH_NEQ" else false
        keys = sorted({self.keys[i] for i in test.values} - {self.nan})
        if test.mode in _BELOW + _ABOVE and keys:
            cuts = [keys[0] - 1 if test.mode in ("BRANCH_LT", "BRANCH_GTE") else keys[0]]
            outcomes = [true, false] if test.mode in _BELOW else [false, true]
        else:
            inside, outside = (false, true) if test.mode == "BRANCH_NEQ" else (true, false)
            cuts, outcomes = [cut for key in keys for cut in (key - 1, key)], [outside, *[inside, outside] * len(keys)]
        if missing not in (outcomes[0], outcomes[-1]):
            cuts, outcomes = [*cuts, self.nan - 1], [*outcomes, missing]
        column = self.columns.setdefault((test.feature, missing != outcomes[-1]), len(self.columns))
        return self._search(column, cuts, outcomes)

    def _search(self, column: int, cuts: list[int], outcomes: list[_Node]) -> _Node:
        """A binary search among sorted cuts. There is an outcome before, between and after them."""
        if not cuts:
            return outcomes[0]
        half = len(cuts) // 2
        low = self._search(column, cuts[:half], outcomes[: half + 1])
        high = self._search(column, cuts[half + 1 :], outcomes[half + 1 :])
        self.nodes += [low, high]
        return _Node(column, cuts[half], len(self.nodes) - 2, max(low.depth, high.depth) + 1)

    def keys_of(self, x: Expr) -> Expr:
        features, is_least = np.array(list(self.columns) or [(0, False)]).T
        nn.check(features.min() >= 0, "a tree tests a negative feature")
        chosen = nn.gather(x, nn.constant(features), 1)
        missing = np.where(is_least, -self.nan - 1, self.nan).astype(self.dtype)
        return nn.select(nn.is_nan(chosen), missing, nn.sort_key(chosen))


def scores_of(x: Expr, trees: Trees, targets: int, aggregate: str) -> Expr:
    """The trees' scores for the rows of `x`, as `[rows, targets]`. A target that got no vote has 0."""
    combine = forms.chosen(
        "aggregate_function", aggregate, {"AVERAGE": "add", "SUM": "add", "MIN": "min", "MAX": "max"}
    )
    real = F64 if F64 in (x.dtype, trees.thresholds.dtype) else F32
    table, votes = _Table(trees, trees.thresholds.astype(real)), trees.votes
    nn.check(targets > 0 and np.all((votes.targets >= 0) & (votes.targets < targets)), "a leaf votes for no target")
    silent = int(votes.leaves.max(initial=-1)) + 1  # a further leaf, which casts no vote
    roots = np.array([table.add_tree(root) for root in (*trees.roots, ~silent)])
    columns, thresholds, children, depths = np.array(table.nodes, np.int64).T
    leaves = np.where(children < 0, np.minimum(~children, silent), silent)

    # Boosted trees each serve one target, and then a leaf needs only one number.
    is_simple = len(np.unique(votes.leaves)) == len(votes.leaves) and not table.shares_nodes
    own = _only_targets(votes, leaves, roots, silent) if is_simple else None
    if own is None:
        groups, width, places = roots[None, :-1], targets, votes.targets
    else:
        groups = np.full((targets, np.bincount(own).max(initial=0)), roots[-1])  # the silent leaf fills a short group
        width, places = 1, np.zeros_like(votes.targets)
        for target in np.unique(own):
            groups[target, : np.sum(own == target)] = roots[:-1][own == target]
    function = nn.COMBINERS[combine]
    neutral = nn.neutral(function, real)
    values = np.full((silent + 1, width), neutral, F64 if votes.weights.dtype == F64 else F32)
    function.numpy.at(values, (votes.leaves, places), votes.weights)  # type: ignore[union-attr]

    nodes = np.stack([columns, thresholds, np.where(children < 0, np.arange(len(children)), children)], 1)
    walks = np.stack([groups, depths[groups]], 2).astype(I32)
    found = nn.Forest(combine)(
        table.keys_of(rows_of(x, real)), *map(nn.constant, (nodes.astype(table.dtype), values[leaves], walks))
    )
    scores = forms.merge_axes(found, 1, 3)
    if combine != "add":
        return nn.select(nn.equal(scores, neutral), 0, scores)
    return scores / max(len(trees.roots), 1) if aggregate == "AVERAGE" else scores


def _only_targets(votes: Votes, leaves: Array, roots: Array, silent: int) -> Array | None:
    """The target of each tree, if it has only one.

    In the table, a tree's nodes lie together, and its root is the last.
    """
    target_of = np.full(silent + 1, -1)
    target_of[votes.leaves] = votes.targets
    found = [np.unique(part[part >= 0]) for part in np.split(target_of[leaves], roots + 1)[:-2]]
    return np.array([each[0] for each in found], int) if all(len(each) == 1 for each in found) else None
