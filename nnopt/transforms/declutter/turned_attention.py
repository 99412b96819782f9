"""Recognition of attention whose products have their operands and their axes in any order.

JAX writes it so. Its einsum may swap the two operands, and `vmap` moves an axis about between one op and the next.
"""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

from nnopt.core.shapes import dims
from nnopt.dialects import nn
from nnopt.dialects.nn import Expr, reshape, reshaped, transpose, transposed
from nnopt.rewrite import ROUNDING, View, either, named, one_of, rule, variables
from nnopt.transforms.declutter.attention import Weighting, scaled, weighted

x, q, k, v, a, b, c, how, perm, shape = variables("x q k v a b c how perm shape")
scores, before, after = variables("scores before after")
first, second = one_of("first", nn.Einsum), one_of("second", nn.Einsum)

Origins = tuple[int | None, ...]
"""For each axis of a view, the axis of its operand that it shows. An axis of one element has None."""
Labels = Sequence[Hashable]
"""A name for each axis of a tensor. An axis of one element has None."""

turned = View("turned", x)


@turned.case(transpose(x, perm))
def _transposed(x: Expr, perm: nn.Axes) -> Origins:
    return tuple(None if x.shape[axis] == 1 else axis for axis in perm)


@turned.case(reshape(x, shape))
def _with_other_unit_axes(x: Expr, shape: dims.Shape) -> Origins | None:
    if [size for size in shape if size != 1] != [size for size in x.shape if size != 1]:
        return None
    axes = (axis for axis, size in enumerate(x.shape) if size != 1)
    return tuple(None if size == 1 else next(axes) for size in shape)


@turned.case(x)
def _unturned(x: Expr) -> Origins:
    return tuple(None if size == 1 else axis for axis, size in enumerate(x.shape))


def through(origins: Origins, labels: Labels) -> list[Hashable]:
    """The labels of a view, from those of its operand."""
    return [None if axis is None else labels[axis] for axis in origins]


def _arranged(x: Expr, own: Labels, wanted: Labels) -> Expr:
    """`x` with its axes in the wanted order, and with one element along each that it lacks."""
    sizes = {label: size for label, size in zip(own, x.shape) if size != 1}
    x = transposed(reshaped(x, sizes.values()), [list(sizes).index(label) for label in wanted if label in sizes])
    return reshaped(x, [sizes.get(label, 1) for label in wanted])


class _Roles(NamedTuple):
    """The labels of the operands, the scores and the result. Most are the letters of the first product."""

    left: Labels
    right: Labels
    scores: Labels
    values: Labels
    result: Labels


def _roles(
    first: nn.Einsum, second: nn.Einsum, q: Expr, k: Expr, v: Expr, before: Origins, after: Origins, side: int
) -> _Roles | None:
    """`side` tells which operand of the second product the weights are."""
    if any(len(set(term)) < len(term) for term in (*first.terms, *second.terms)) or first.widen or second.widen:
        return None
    scores = through(before, first.terms[2])
    names = dict(zip(second.terms[side], through(after, scores)))
    for letter, size in zip(second.terms[1 - side], v.shape):
        names.setdefault(letter, None if size == 1 else ("width", letter))
    left, right = (through(_unturned(x), term) for x, term in zip((q, k), first.terms))
    values, result = ([names[letter] for letter in term] for term in (second.terms[1 - side], second.terms[2]))
    return _Roles(left, right, scores, values, result)


def _attention(roles: _Roles, q: Expr, k: Expr, v: Expr, how: Weighting, scale: float) -> Expr | None:
    """The keys' axis must be the one that the softmax and the second product run over, and no other may be summed."""
    key = roles.scores[-1]
    queries, keys = roles.left, roles.right
    if key in queries:
        q, k, queries, keys = k, q, keys, queries
    in_q, in_k, in_scores, in_v, in_result = (set(each) - {None} for each in (queries, keys, *roles[2:]))
    depth, width = in_q - in_scores, in_v - in_scores
    if key not in (in_k & in_v) - in_q or depth != in_k - in_scores or in_result != (in_scores - {key}) | width:
        return None
    if len(depth) != 1 or len(width) != 1:
        return None
    rows = [label for label in roles.scores if label in in_q - in_k - in_v]
    row = max(reversed(rows), key=lambda label: dims.bounds(q.shape[queries.index(label)])[1], default=None)
    heads = [label for label in roles.scores if label not in (None, row, key)]
    if isinstance(how.mask, Expr) and how.mask.rank:
        how = how._replace(mask=_arranged(how.mask, roles.scores[-how.mask.rank :], [*heads, row, key]))
    attended = how.attend(
        _arranged(q, queries, [*heads, row, *depth]),
        _arranged(k, keys, [*heads, key, *depth]),
        _arranged(v, roles.values, [*heads, key, *width]),
        scale,
    )
    return _arranged(attended, [*heads, row, *width], roles.result)


_WEIGHTS = turned(weighted(turned(scaled(first(scaled(q, a), scaled(k, b)), c), before), how), after)


@rule(either(second(v, named(scores, _WEIGHTS)), second(_WEIGHTS, v)), numerics=ROUNDING)
def recognize_turned_attention(
    first: nn.Einsum,
    second: nn.Einsum,
    q: Expr,
    k: Expr,
    v: Expr,
    a: float,
    b: float,
    c: float,
    before: Origins,
    after: Origins,
    how: Weighting,
    scores: Expr | None = None,
) -> Expr | None:
    roles = _roles(first, second, q, k, v, before, after, side=int(scores is not None))
    if roles is None or 1 not in (a, b, c, how.scale):  # Only three scales are sure to have a normal product.
        return None
    return _attention(roles, q, k, v, how, a * b * c)
