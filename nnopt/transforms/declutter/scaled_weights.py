"""nn-fuse-affine: a constant scale on either side of a product folds into its weights.

The driver keeps these rules from weights that were written by hand, as it keeps any rule from a sensitive value.
"""

from __future__ import annotations

import numpy as np

from nnopt.core import dtypes
from nnopt.core.dtypes import Array
from nnopt.core.shapes import dims
from nnopt.core.shapes.dims import Shape
from nnopt.core.shapes.regrouping import Regrouping
from nnopt.dialects import nn
from nnopt.dialects.nn import constant
from nnopt.rewrite import ROUNDING, RulePass, Trace, either, named, one_of, rule, variables
from nnopt.schedule.graphs import MOST_CROSSED_VIEWS, SMALL_BYTES
from nnopt.transforms.declutter.constants import is_cheap_to_copy
from nnopt.transforms.declutter.floats import is_moderate, largest_cancellation, magnitude
from nnopt.transforms.declutter.scale_and_bias import Affine, affine, collapse_affine_run

x, w, f, weights, shape, _ = variables("x w f weights shape _")
conv, einsum = one_of("conv", nn.Conv), one_of("einsum", nn.Einsum)
view = one_of("view", nn.Reshape, nn.Transpose, nn.Slice)


def scales(f: Affine) -> bool:
    return bool((f.scale != 1).any())


def _is_per_channel(conv: nn.Conv, part: Array) -> bool:
    return not conv.channels_last and part.size == part.shape[1]


def _scaled(w: Array, scale: Array) -> nn.Expr | None:
    """New weights, unless they grow huge, or those that share a factor fade into subnormals.

    Huge weights would make the terms of a sum overflow on ordinary data, even where the sum itself does not.
    They may be large, so they keep their own width. A dead channel is tiny already, and may stay so.
    """
    working, limits = dtypes.working(w.dtype), dtypes.float_info(w.dtype)
    wide, least = w.astype(working, copy=False), float(limits.smallest_normal)
    shared = tuple(axis for axis, size in enumerate(scale.shape) if size == 1)
    before = np.maximum(wide.max(shared, keepdims=True, initial=0), -wide.min(shared, keepdims=True, initial=0))
    after = before * np.abs(scale)
    is_accurate = (
        (after >= least * largest_cancellation(w.dtype))
        | (after >= before)
        | (np.minimum(before, np.abs(scale)) < least)
    )
    largest = np.minimum(np.maximum(before, float(dtypes.float_info(working).max) ** 0.5), float(limits.max))
    if not (is_accurate & (after <= largest)).all():
        return None
    return constant((wide * scale.astype(working)).astype(w.dtype, copy=False))


def _on_weights(product: nn.Operator | None, scale: Array) -> Array | None:
    """A scale of a product's result, arranged to meet its weights. None if it varies along an axis that they lack."""
    if isinstance(product, nn.Conv):
        return scale.swapaxes(0, 1) if _is_per_channel(product, scale) else None
    return _by_letters(scale, product.terms[2], product.terms[1]) if isinstance(product, nn.Einsum) else None


def _by_letters(part: Array, old: str, new: str) -> Array | None:
    """Rearranges an array that broadcasts to one term of an einsum, so that it broadcasts to another, if it can."""
    varying = [letter for letter, size in zip(old, part.shape) if size != 1]
    if any(old.count(letter) != 1 or new.count(letter) != 1 for letter in varying):
        return None
    ordered = part.squeeze().transpose([varying.index(letter) for letter in new if letter in varying])
    return ordered.reshape([part.shape[old.index(letter)] if letter in varying else 1 for letter in new])


def _with_scaled_result(product: nn.Operator, x: nn.Expr, w: Array, scale: Array) -> nn.Expr | None:
    if product.parameters["widen"]:  # its weights have fewer bits than its result
        return None
    scaled = None if (arranged := _on_weights(product, scale)) is None else _scaled(w, arranged)
    return None if scaled is None else product(x, scaled)


def scales_channels(conv: nn.Conv, f: Affine) -> bool:
    return _on_weights(conv, f.scale) is not None


@rule(
    affine(conv(x, named(weights, constant(w))), f), when=[scales, scales_channels, is_cheap_to_copy], numerics=ROUNDING
)
def fold_scale_after_conv(conv: nn.Conv, x: nn.Expr, w: Array, f: Affine) -> nn.Expr | None:
    return None if (new := _with_scaled_result(conv, x, w, f.scale)) is None else f.shift(new)


def scales_weights(einsum: nn.Einsum, f: Affine) -> bool:
    return _on_weights(einsum, f.scale) is not None


@rule(
    affine(einsum(x, named(weights, constant(w))), f),
    when=[scales, scales_weights, is_cheap_to_copy],
    numerics=ROUNDING,
)
def fold_scale_after_einsum(einsum: nn.Einsum, x: nn.Expr, w: Array, f: Affine) -> nn.Expr | None:
    return None if (new := _with_scaled_result(einsum, x, w, f.scale)) is None else f.shift(new)


def _regrouped(part: Array, old: Shape, new: Shape) -> Array | None:
    """An array that broadcasts to `old`, rearranged to broadcast to its reshape `new`.

    None if it varies beside an open axis, or would become large.
    """
    spread: Shape = ()
    wanted: Shape = ()
    for before, after in Regrouping(old, new).groups:
        varies = any(part.shape[axis] != 1 for axis in before)
        spread += tuple(old[axis] if varies else 1 for axis in before)
        wanted += tuple(new[axis] if varies else 1 for axis in after)
    if not dims.is_static(spread + wanted) or not dims.is_at_least(SMALL_BYTES, dims.product(spread) * part.itemsize):
        return None
    return np.broadcast_to(part, dims.static(spread)).reshape(dims.static(wanted))


def _before_view(scale: Array, view: nn.Op) -> Array | None:
    if isinstance(view.operator, nn.Transpose):
        return scale.transpose(nn.inverse(view.operator.perm))
    if isinstance(view.operator, nn.Slice):
        return scale if scale.shape[view.operator.axis] == 1 else None
    return _regrouped(scale, nn.type_of(view.results[0]).shape, nn.type_of(view.operands[0]).shape)


@rule(affine(named(x, view(_)), f), when=scales, numerics=ROUNDING)
def fold_scale_through_views(x: nn.Value, f: Affine) -> nn.Expr | None:
    """A transposed convolution ends in such views. Nothing else may read them, or the product."""
    views: list[nn.Op] = []
    scale = f.scale
    while True:
        op = x.value.owner
        if not isinstance(op, nn.Op) or x.is_shared:
            return None
        if op.operator not in view:
            break
        earlier = _before_view(scale, op)
        if earlier is None or len(views) == MOST_CROSSED_VIEWS:
            return None
        views.append(op)
        scale, x = earlier, nn.Value(op.operands[0])

    if not isinstance(op.operator, nn.Conv | nn.Einsum):
        return None
    data, weights = map(nn.Value, op.operands)
    if weights.array is None or not is_cheap_to_copy(weights):
        return None
    new = _with_scaled_result(op.operator, data, weights.array, scale)
    if new is None:
        return None
    for each in reversed(views):
        new = nn.copy_of(each, [new])
    return f.shift(new)


def _per_filter(conv: nn.Conv, w: Array, part: Array) -> Array:
    """A number per input channel, arranged as `[K, C / groups, 1, ...]` to meet the filters."""
    by_group = np.broadcast_to(part.ravel(), conv.groups * w.shape[1]).reshape(conv.groups, w.shape[1])
    return by_group.repeat(len(w) // conv.groups, axis=0).reshape(*w.shape[:2], *[1] * (w.ndim - 2))


def is_per_channel(conv: nn.Conv, f: Affine) -> bool:
    return _is_per_channel(conv, f.scale) and _is_per_channel(conv, f.bias)


def bias_meets_no_padding(conv: nn.Conv, f: Affine) -> bool:
    """Padding supplies zeros, not the bias."""
    return not conv.is_padded or not f.bias.any()


def bias_is_moderate(x: nn.Expr, f: Affine) -> bool:
    """Data that a large bias centres would be summed before it cancels."""
    return is_moderate(f.bias, x.dtype)


def keeps_centring_first(x: nn.Expr, f: Affine, trace: Trace) -> bool:
    """`x - m` is exact near m, however small m is, and nothing tells how near the data lies. So it stays in front.

    In `x * s + b` the graph has rounded at the size of b already. A long sum adds many more such roundings, so b may
    cost only half of the bits that a cancellation may cost elsewhere.
    """
    if trace.settings.fast_math:
        return True
    return not f.may_subtract_exactly and magnitude(f.bias) <= largest_cancellation(x.dtype) ** 0.5


CONV_OF_AFFINE = conv(affine(x, f), named(weights, constant(w)))


@rule(
    CONV_OF_AFFINE,
    when=[is_per_channel, bias_meets_no_padding, bias_is_moderate, keeps_centring_first, is_cheap_to_copy],
    numerics=ROUNDING,
)
def fold_affine_before_conv(conv: nn.Conv, x: nn.Expr, w: Array, f: Affine) -> nn.Expr | None:
    taps = w.sum(tuple(range(2, w.ndim)), np.float64, keepdims=True)
    bias = (taps * _per_filter(conv, w, f.bias)).sum(1)
    scaled = _scaled(w, _per_filter(conv, w, f.scale))
    return Affine(np.ones(()), bias).shift(conv(x, scaled)) if scaled is not None else None


def has_fixed_image(conv: nn.Conv, x: nn.Expr) -> bool:
    return conv.is_static and dims.is_static(x.shape[1:])


@rule(
    CONV_OF_AFFINE,
    when=[is_per_channel, has_fixed_image, bias_is_moderate, is_cheap_to_copy],
    numerics=ROUNDING,
    setting="force_bias_through_conv",
)
def force_bias_through_conv(conv: nn.Conv, x: nn.Expr, w: Array, f: Affine) -> nn.Expr | None:
    image = np.broadcast_to(f.bias.astype(w.dtype), (1, *dims.static(x.shape[1:])))
    scaled = _scaled(w, _per_filter(conv, w, f.scale))
    return conv(x, scaled) + nn.evaluate_operator(conv, [image, w]) if scaled is not None else None


def pays_for_new_weights(weights: nn.Value, trace: Trace) -> bool:
    """The op before does the scale for nearly nothing, and scaled weights would lose more by being narrowed."""
    return dims.is_at_least(SMALL_BYTES, weights.type.nbytes) and trace.settings.weights is None


def is_never_summed_alone(einsum: nn.Einsum) -> bool:
    left, right, result = einsum.terms
    return set(left) <= set(right + result) and len(set(right)) == len(right)


@rule(
    einsum(either(affine(x, f), nn.reshape(affine(x, f), shape)), named(weights, constant(w))),
    when=[is_never_summed_alone, bias_is_moderate, keeps_centring_first, pays_for_new_weights],
    numerics=ROUNDING,
)
def fold_affine_before_einsum(
    einsum: nn.Einsum, x: nn.Expr, w: Array, f: Affine, shape: Shape | None = None
) -> nn.Expr | None:
    left, right, result = einsum.terms
    data = x if shape is None else nn.reshape(x, shape)
    parts = (_regrouped(part, x.shape, data.shape) for part in (f.scale, f.bias))
    scale, bias = (None if part is None else _by_letters(part, left, right) for part in parts)
    if scale is None or bias is None or not np.isfinite(w).all() or (scaled := _scaled(w, scale)) is None:
        return None
    kept = "".join(letter for letter in result if letter in right)
    total = np.einsum(f"{right},{right}->{kept}", w.astype(np.float64), bias)
    shift = Affine(np.ones(()), np.expand_dims(total, [i for i, letter in enumerate(result) if letter not in kept]))
    return shift.shift(einsum(data, scaled)) if shift.fits(x.dtype) else None


FUSE_AFFINE = RulePass(
    "nn-fuse-affine",
    [
        collapse_affine_run,
        fold_scale_after_conv,
        fold_scale_after_einsum,
        fold_scale_through_views,
        fold_affine_before_conv,
        fold_affine_before_einsum,
        force_bias_through_conv,
    ],
)
