"""Telling weights that were written by hand from those that were trained, by their bits.

A product with trained weights rounds every term, so one more rounding of each weight is lost among the others. A
filter such as `[-1, 1]` or Sobel's rounds nothing: it gives the exact difference of two timestamps, and
`[-1 / 3600, 1 / 3600]` does not. Trained weights look like noise down to their last bit, and a person's do not. Each
output is judged apart, since one layer may hold both kinds. To take trained weights for a person's costs only speed.
"""

from __future__ import annotations

import math
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from xdsl.ir import Operation, OpResult, SSAValue

from nnopt.core import dtypes
from nnopt.core.dtypes import Array
from nnopt.core.system.forks import cached_property
from nnopt.dialects import nn

SHORT_BITS = 12
"""A *short* weight has at most this many significant bits, as has every weight that was ever stored in 16 bits."""
ROUND_BITS = 4
"""A *round* weight has at most this many significant bits, as 10 and 3/8 have, or is short and a whole number."""
FEW_WEIGHTS = 64
"""An output with fewer weights than this has too few to show that short ones, or a sum of zero, came from training."""
ROUND_SHARE_OF_SHORT = 1 / 4
"""Training in 16 bits leaves far less than this share of an output's weights round: a sixteenth, in bfloat16."""
ROUND_SHARE_OF_LONG = 1 / 256
"""Training in more bits leaves far less than this share of an output's weights round, apart from a stray one."""
SAMPLE_SIZE = 1 << 16
"""Every layer is asked whether it subtracts, so about this many of its weights are read for the answer."""


class Verdict(NamedTuple):
    """What holds for at least one output of a layer."""

    is_hand_written: bool
    subtracts: bool


class Filter:
    """The constant weights of a product, and the axes along which one output sums them."""

    def __init__(self, weights: Array, summed: tuple[int, ...]) -> None:
        self.weights, self.summed = weights, summed

    @cached_property
    def is_hand_written(self) -> bool:
        """Whether the weights of some output may have been written by hand."""
        return _judge(self.weights, self.summed).is_hand_written

    @cached_property
    def subtracts(self) -> bool:
        """Whether some output was plainly written to cancel a common level, which magnifies any rounding of it."""
        outputs = [axis for axis in range(self.weights.ndim) if axis not in self.summed]
        longest = max(outputs, key=self.weights.shape.__getitem__, default=None)
        step = max(math.ceil(self.weights.size / SAMPLE_SIZE), 1)
        sample = tuple(slice(None, None, step if axis == longest else 1) for axis in range(self.weights.ndim))
        return _judge(self.weights[sample], self.summed).subtracts


def _judge(weights: Array, summed: tuple[int, ...]) -> Verdict:
    w = np.asarray(weights, dtypes.working(weights.dtype))
    limits = dtypes.float_info(w.dtype)

    def count(mask: Array) -> Array:
        return np.asarray(np.count_nonzero(mask, axis=summed))

    def has_at_most(bits: int) -> Array:
        return np.asarray(w.view(f"u{w.itemsize}") & (2 ** (limits.nmant + 1 - bits) - 1) == 0)

    with np.errstate(all="ignore"):
        is_used = np.abs(w) >= limits.smallest_normal  # the weights of a dead channel have no bits left to judge
        is_short = is_used & has_at_most(SHORT_BITS)
        is_round = is_short & (has_at_most(ROUND_BITS) | (w == np.rint(w)))
        axes, kept = list(range(w.ndim)), [axis for axis in range(w.ndim) if axis not in summed]
        total = w.sum(summed, np.float64)
        length = np.sqrt(np.einsum(w, axes, w, axes, kept))
        sums_to_zero = (np.abs(total) <= 2 * limits.eps * length) & np.isfinite(length)

    used, rounds = count(is_used), count(is_round)
    sums_to_zero &= used > 0
    if 2 * np.count_nonzero(sums_to_zero) < np.count_nonzero(used):  # quantized weights do so now and then, by chance
        sums_to_zero &= used < FEW_WEIGHTS
    all_short = count(is_short) == used
    too_round = np.where(
        all_short,
        (used < FEW_WEIGHTS) | (rounds >= ROUND_SHARE_OF_SHORT * used),
        rounds >= 2 + np.floor(ROUND_SHARE_OF_LONG * used),
    )
    rounds_cancel = (rounds > 0) & (w.sum(summed, np.float64, where=is_round) == 0)
    subtracts = np.where(all_short, rounds_cancel & (rounds == used), sums_to_zero | (rounds_cancel & too_round))
    return Verdict(bool(((used > 0) & (too_round | sums_to_zero)).any()), bool(subtracts.any()))


_KNOWN: WeakKeyDictionary[Operation, dict[tuple[int, ...], Filter]] = WeakKeyDictionary()
"""The filters that each constant has served as, so that its weights are read once however many passes ask."""


def filter_of(value: SSAValue) -> Filter | None:
    """The weights of the product that gives this value. None unless it is a float product with constant weights."""
    op = value.owner
    if not isinstance(op, nn.Op) or not isinstance(op.operator, nn.Conv | nn.Einsum | nn.MatMul):
        return None
    if not dtypes.is_float(nn.type_of(value).dtype):
        return None
    for position in (1,) if isinstance(op.operator, nn.Conv) else (1, 0):
        source, rank = op.operands[position], nn.type_of(op.operands[position]).rank
        if isinstance(source, OpResult) and isinstance(nn.operator_of(source), nn.Broadcast):
            source = source.op.operands[0]
        if isinstance(source, OpResult) and (array := nn.constant_of(source)) is not None:
            missing = rank - array.ndim
            summed = tuple(axis - missing for axis in _summed_axes(op.operator, position, rank) if axis >= missing)
            return _KNOWN.setdefault(source.op, {}).setdefault(summed, Filter(nn.stored(array), summed))
    return None


def _summed_axes(product: nn.Conv | nn.Einsum | nn.MatMul, position: int, rank: int) -> list[int]:
    if isinstance(product, nn.Conv):
        return list(range(1, rank))
    if isinstance(product, nn.MatMul):
        return [max(rank - 1 - position, 0)]
    return [axis for axis, letter in enumerate(product.terms[position]) if letter not in product.terms[2]]


def is_hand_written(value: SSAValue) -> bool:
    """Whether it is a product with weights that may have been written by hand, and so may be exact."""
    return (found := filter_of(value)) is not None and found.is_hand_written


def is_trained(value: SSAValue) -> bool:
    """Whether it is a product with trained weights, and so has a rounding of its own size already."""
    return (found := filter_of(value)) is not None and not found.is_hand_written
