"""The algebra of linear layers: one after another, and two side by side, as one."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from nnopt.core.shapes import dims
from nnopt.core.shapes.dims import Dim
from nnopt.dialects import nn
from nnopt.dialects.nn import Expr
from nnopt.transforms.declutter.products import is_portable, with_terms


class Linear(NamedTuple):
    """`product(x, weights)`, or `x * weights` for a shortcut, which has no product."""

    product: nn.Einsum | nn.Conv | None
    weights: Expr

    def __call__(self, x: Expr) -> Expr:
        return (self.product or nn.mul)(x, self.weights)

    def work(self, x: Expr) -> Dim:
        """The number of multiplications."""
        if isinstance(self.product, nn.Einsum):
            return dims.product(self.product.sizes(x.type, self.weights.type).values())
        return self(x).type.size * dims.product(self.weights.shape[1:]) if self.product else 0

    @property
    def is_plain(self) -> bool:
        if isinstance(self.product, nn.Einsum):
            return not self.product.coarse and all(len(set(term)) == len(term) for term in self.product.terms)
        return self.product is None or (is_portable(self.product) and self.product.is_static)


def in_series(first: Linear, second: Linear) -> Linear | None:
    match first.product, second.product:
        case nn.Einsum() as inner, nn.Einsum() as outer:
            return _einsums_in_series(inner, first.weights, outer, second.weights)
        case nn.Conv(groups=1) as inner, nn.Conv(groups=1) as outer:
            return _convs_in_series(inner, first.weights, outer, second.weights)
    return None


def _einsums_in_series(first: nn.Einsum, w: Expr, second: nn.Einsum, v: Expr) -> Linear | None:
    (data, own, middle), (taken, *rest) = first.terms, second.terms
    unused = [letter for letter in nn.LETTERS if letter not in first.equation]
    fresh = [letter for letter in dict.fromkeys("".join(rest)) if letter not in taken]
    if len(fresh) > len(unused):
        return None
    theirs, result = (term.translate(str.maketrans(dict(zip([*taken, *fresh], [*middle, *unused])))) for term in rest)
    merged = "".join(letter for letter in dict.fromkeys(own + theirs) if letter in data + result)
    return Linear(with_terms(first, data, merged, result), nn.einsum(w, v, f"{own},{theirs}->{merged}"))


def _convs_in_series(first: nn.Conv, w: Expr, second: nn.Conv, v: Expr) -> Linear | None:
    """The merged filter is the one convolved with the other. It has no holes, through which a NaN would spread."""
    dilations, lows, highs = [], [], []
    for axis, (inner, outer) in enumerate(zip(w.shape[2:], v.shape[2:])):
        stride, dilation, spacing = first.strides[axis], first.dilations[axis], second.dilations[axis]
        is_padded = (second.low[axis], second.high[axis]) != (0, 0)
        if (is_padded and (inner, stride) != (1, 1)) or (1 not in (inner, outer) and stride * dilation * spacing > 1):
            return None
        dilations.append(stride * spacing if inner == 1 else dilation)
        lows.append(first.low[axis] + second.low[axis])
        highs.append(first.high[axis] + second.high[axis])
    swap, ones, margins = [1, 0, *range(2, w.rank)], [1] * len(dilations), [taps - 1 for taps in v.shape[2:]]
    for axis, margin in enumerate(margins, 2):
        v = nn.sliced(v, axis, margin, margin + 1, -1) if margin else v
    filters = nn.transpose(nn.conv(nn.transpose(w, swap), v, ones, ones, margins, margins), swap)
    strides = [a * b for a, b in zip(first.strides, second.strides)]
    return Linear(nn.Conv(*nn.plain([strides, dilations, lows, highs])), filters)


def weights_within(part: Linear, whole: Linear, x: Expr) -> Expr | None:
    """The weights with which the product of `whole` computes `part`, or None if there are none.

    Both must give results of one type.
    """
    match part.product, whole.product:
        case None, nn.Einsum() as outer:
            return _shortcut_in_einsum(part.weights, outer, whole.weights, x)
        case None, nn.Conv() as outer:
            pointwise = _shortcut_as_conv(part.weights, outer, x)
            return None if pointwise is None else weights_within(pointwise, whole, x)
        case nn.Einsum() as inner, nn.Einsum() as outer:
            return _einsum_within(inner, part.weights, outer, whole.weights)
        case nn.Conv() as inner, nn.Conv() as outer:
            return _conv_within(inner, part.weights, outer, whole.weights)
    return None


def _einsum_within(inner: nn.Einsum, w: Expr, outer: nn.Einsum, v: Expr) -> Expr | None:
    (data, own, result), (their_data, theirs, their_result) = inner.terms, outer.terms
    pairs = set(zip(data + result, their_data + their_result))
    names = dict(pairs)
    if not len(pairs) == len(names) == len(set(names.values())) or not set(own) <= names.keys():
        return None
    renamed = [names[letter] for letter in own]
    return nn.transposed(w, [*map(renamed.index, theirs)]) if sorted(renamed) == sorted(theirs) else None


def _along(scale: Expr, axis: int, x: Expr) -> Expr | None:
    """A scale of x as a column, if it varies along this axis alone."""
    shape = (1,) * (x.rank - scale.rank) + scale.shape
    return nn.reshaped(scale, (shape[axis], 1)) if set(nn.with_dim(shape, axis)) <= {1} else None


def _shortcut_in_einsum(scale: Expr, einsum: nn.Einsum, w: Expr, x: Expr) -> Expr | None:
    data, own, result = einsum.terms
    changed = [axis for axis, (old, new) in enumerate(zip(data, result)) if old != new]
    if len(changed) != 1 or sorted(own) != sorted(data[changed[0]] + result[changed[0]]):
        return None
    column = _along(scale, changed[0], x)
    return None if column is None else column * np.eye(*dims.static(w.shape), dtype=w.dtype)


def _shortcut_as_conv(scale: Expr, like: nn.Conv, x: Expr) -> Linear | None:
    if (column := _along(scale, 1, x)) is None or not isinstance(channels := x.shape[1], int):
        return None
    ones, zeros = (1,) * (x.rank - 2), (0,) * (x.rank - 2)
    identity = np.tile(np.eye(channels // like.groups, dtype=x.dtype), (like.groups, 1))
    filters = nn.reshape(column * identity, (*identity.shape, *ones))
    return Linear(replace(like, strides=ones, dilations=ones, low=zeros, high=zeros), filters)


def _conv_within(inner: nn.Conv, w: Expr, outer: nn.Conv, v: Expr) -> Expr | None:
    if (inner.strides, inner.groups) != (outer.strides, outer.groups):
        return None
    lows, highs = [0, 0], [0, 0]
    for axis, (taps, room) in enumerate(zip(dims.static(w.shape[2:]), dims.static(v.shape[2:]))):
        offset, rest = divmod(dims.evaluate(outer.low[axis] - inner.low[axis], {}), outer.dilations[axis])
        if rest or not 0 <= offset <= room - taps or (taps > 1 and inner.dilations[axis] != outer.dilations[axis]):
            return None
        lows, highs = [*lows, offset], [*highs, room - taps - offset]
    return nn.pad(w, 0, lows, highs)
