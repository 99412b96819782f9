"""nn-merge-layers: linear layers in series or in parallel become one, where that is cheaper.

So low-rank adapters join the weights that they adapt, and the branches of a convolution its largest filter. The
weights then cancel before they meet the data, so an infinite input may give a number where the layers gave NaN, and
`x + u` may overflow where `x @ w + u @ w` did not. That is why all these rules wait for `fast_math`.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from nnopt.core import dtypes
from nnopt.core.shapes import dims
from nnopt.core.shapes.dims import Dim
from nnopt.dialects import nn
from nnopt.dialects.nn import Expr, constant
from nnopt.rewrite import ASSUMES_FINITE, RulePass, Trace, View, either, named, one_of, rule, shorthand, variables
from nnopt.transforms.declutter.constants import is_cheap_to_copy
from nnopt.transforms.declutter.floats import magnitude
from nnopt.transforms.declutter.linear_maps import Linear, in_series, weights_within
from nnopt.transforms.declutter.reshapes import with_optional_bias

WEIGHT_LIMIT = 2.0**40
"""A product of two weights within this factor of 1 neither overflows nor fades."""

x, u, w, v, bias, rest, p, q, _ = variables("x u w v bias rest p q _")
first, second = (one_of(name, nn.Einsum, nn.Conv) for name in ("first", "second"))
Product = nn.Einsum | nn.Conv
f = one_of("f", nn.add, nn.sub)


class Layer(NamedTuple):
    """What a few ops compute from x, as `linear(x) + bias`, and what they spend on it."""

    linear: Linear
    bias: Expr | None
    stored: list[Expr]
    """The weights that they read."""
    work: Dim


@shorthand
def weights(w: nn.Var) -> Expr:
    return named(w, constant(_))


def _layer(x: Expr, steps: list[Linear], bias: Expr | None) -> Layer | None:
    """One or two products as a layer, if they can merge. Merged weights of 16 bits would be rounded once more."""
    if x.dtype not in (dtypes.F32, dtypes.F64) or not all(step.is_plain and step.weights.type.size for step in steps):
        return None
    whole, work = steps[0], steps[0].work(x)
    if len(steps) == 1:
        return Layer(whole, bias, [whole.weights], work)
    merged = in_series(*steps)
    return merged and Layer(merged, bias, [step.weights for step in steps], work + steps[1].work(whole(x)))


layer = View("layer", x)


@layer.case(with_optional_bias(second(first(x, weights(w)), weights(v)), bias))
def _two_products(x: Expr, first: Product, w: Expr, second: Product, v: Expr, bias: Expr | None = None) -> Layer | None:
    return _layer(x, [Linear(first, w), Linear(second, v)], bias)


@layer.case(with_optional_bias(first(x, weights(w)), bias))
def _product(x: Expr, first: Product, w: Expr, bias: Expr | None = None) -> Layer | None:
    return _layer(x, [Linear(first, w)], bias)


@layer.case(with_optional_bias(either(x * weights(w), x), bias))
def _shortcut(x: Expr, w: Expr | None = None, bias: Expr | None = None) -> Layer:
    return Layer(Linear(None, constant(1, x.dtype) if w is None else w), bias, [] if w is None else [w], 0)


def _is_cheaper(merged: Linear, x: Expr, parts: list[Layer]) -> bool:
    """Whether the merged layer multiplies no more, reads no more weights, and doubles no large shared ones."""
    stored = [each for part in parts for each in part.stored]
    return (
        dims.is_usually_at_least(sum(part.work for part in parts), merged.work(x))
        and dims.is_at_least(sum(each.type.size for each in stored), merged.weights.type.size)
        and all(is_cheap_to_copy(each) for each in stored if isinstance(each, nn.Value))
    )


def _computed(merged: Linear, x: Expr, parts: list[Layer], trace: Trace) -> Expr | None:
    if not _is_cheaper(merged, x, parts) or not trace.allowance.spend(nn.work_to_fold(merged.weights)):
        return None
    return merged._replace(weights=nn.folded(merged.weights))(x)


def _are_ordinary(*stored: Expr) -> bool:
    sizes = (magnitude(each.array) for each in stored if each.array is not None)
    return all(size == 0 or 1 / WEIGHT_LIMIT <= size <= WEIGHT_LIMIT for size in sizes)


def has_ordinary_weights(w: Expr, v: Expr) -> bool:
    return _are_ordinary(w, v)


@rule(second(first(x, weights(w)), weights(v)), when=has_ordinary_weights, numerics=ASSUMES_FINITE)
def merge_layers_in_series(x: Expr, first: Product, w: Expr, second: Product, v: Expr, trace: Trace) -> Expr | None:
    both = _two_products(x, first, w, second, v)
    return None if both is None else _computed(both.linear, x, [both], trace)


def are_products_of_one_type(x: Expr, p: Layer, q: Layer) -> bool:
    """At least one has a product, and neither result is broadcast to the other."""
    return bool(p.linear.product or q.linear.product) and p.linear(x).type == q.linear(x).type


def have_ordinary_weights(p: Layer, q: Layer) -> bool:
    return _are_ordinary(*p.stored, *q.stored)


@rule(
    either(f(layer(x, p), layer(x, q)), rest + layer(x, p) + layer(x, q)),
    when=[are_products_of_one_type, have_ordinary_weights],
    numerics=ASSUMES_FINITE,
)
def merge_layers_in_parallel(
    x: Expr, p: Layer, q: Layer, trace: Trace, f: nn.Function = nn.add, rest: Expr | None = None
) -> Expr | None:
    for whole in p.linear, q.linear:
        a, b = (part.weights if part is whole else weights_within(part, whole, x) for part in (p.linear, q.linear))
        if whole.product and a is not None and b is not None:
            if (y := _computed(Linear(whole.product, f(a, b)), x, [p, q], trace)) is None:
                return None
            y = y if p.bias is None else y + p.bias
            y = y if q.bias is None else f(y, q.bias)
            return y if rest is None else y + rest
    return None


def takes_alike(first: Product, x: Expr, u: Expr) -> bool:
    """Integers that a product widens would wrap around in their own type, and 16-bit floats overflow."""
    return x.type == u.type and not first.widen and not dtypes.is_half(x.dtype)


def has_finite_weights(w: Expr) -> bool:
    """An infinite one makes a NaN of two terms that cancel, which their difference would not."""
    return w.array is not None and bool(np.isfinite(w.array).all())


@rule(f(first(x, weights(w)), first(u, w)), when=[takes_alike, has_finite_weights], numerics=ASSUMES_FINITE)
def add_before_multiplying(f: nn.Function, first: nn.Operator, x: Expr, u: Expr, w: Expr) -> Expr:
    return first(f(x, u), w)


MERGE_LAYERS = RulePass(
    "nn-merge-layers", [merge_layers_in_series, merge_layers_in_parallel, add_before_multiplying], waits=True
)
