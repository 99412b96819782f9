"""Telling weights that were written by hand from those that were trained, by their bits.

A product with trained weights rounds every term, so one more rounding of each weight is lost among the others. A
filter such as `[-1, 1]` or Sobel's rounds nothing: it gives the exact difference of two timestamps, and
`[-1 / 3600, 1 / 3600]` does not. Trained weights look like noise down to their last bit, and a person's do not. Each
output is judged apart, since one layer may hold both kinds. To take trained weights for a person's costs only speed.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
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
PART_SIZE = 1 << 16
"""About this many weights are judged at a time, so that the work stays in the cache and needs little memory."""


class Census:
    """Counts of the kinds of weights. Each attribute has an entry for each output of a layer."""

    def __init__(self, weights: Array, summed: tuple[int, ...]) -> None:
        w = np.asarray(weights, dtypes.working(weights.dtype))
        terms = math.prod(w.shape[axis] for axis in summed)
        rows = np.moveaxis(w, summed, range(-len(summed), 0)).reshape(w.size // max(terms, 1), terms)
        limits = dtypes.float_info(w.dtype)

        # The weights of a dead channel have no bits left to judge. Few of the others are short, so those are listed.
        is_used = np.abs(rows) >= limits.smallest_normal
        places = np.flatnonzero(is_used & _has_at_most(SHORT_BITS, rows))
        outputs, short = places // max(terms, 1), rows.take(places)
        is_round = _has_at_most(ROUND_BITS, short) | (short == np.rint(short))

        self.used = is_used.sum(1, np.uint32)
        self.all_short = np.bincount(outputs, minlength=len(rows)) == self.used
        self.rounds = np.bincount(outputs[is_round], minlength=len(rows))
        self.sum_of_rounds = np.bincount(outputs[is_round], short[is_round], len(rows))

        length = np.sqrt(np.einsum("ot,ot->o", rows, rows))
        is_zero = np.abs(np.einsum("ot->o", rows, dtype=np.float64)) <= 2 * limits.eps * length
        self.sums_to_zero = is_zero & np.isfinite(length) & (self.used > 0)
        if 2 * np.count_nonzero(self.sums_to_zero) < np.count_nonzero(self.used):
            self.sums_to_zero &= self.used < FEW_WEIGHTS  # quantized weights do so now and then, by chance

    @property
    def too_round(self) -> Array:
        """Whether the weights are rounder than training leaves them."""
        among_short = (self.used < FEW_WEIGHTS) | (self.rounds >= ROUND_SHARE_OF_SHORT * self.used)
        among_long = self.rounds >= 2 + np.floor(ROUND_SHARE_OF_LONG * self.used)
        return np.where(self.all_short, among_short & (self.used > 0), among_long)

    @property
    def cancels(self) -> Array:
        """Whether the weights cancel by design. A few short ones often do so by chance, so those must all be round."""
        rounds_cancel = self.too_round & (self.sum_of_rounds == 0)
        return np.where(self.all_short, rounds_cancel & (self.rounds == self.used), rounds_cancel | self.sums_to_zero)


def _has_at_most(bits: int, w: Array) -> Array:
    spare = dtypes.float_info(w.dtype).nmant + 1 - bits
    return np.asarray(w.view(f"u{w.itemsize}") & (2**spare - 1) == 0)


class Filter:
    """The constant weights of a product, and the axes along which one output sums them."""

    def __init__(self, weights: Array, summed: tuple[int, ...]) -> None:
        self.weights, self.summed = weights, summed

    @cached_property
    def is_hand_written(self) -> bool:
        """Whether the weights of some output may have been written by hand."""
        return any((census.too_round | census.sums_to_zero).any() for census in self._in_parts())

    @cached_property
    def subtracts(self) -> bool:
        """Whether some output was plainly written to cancel a common level, which magnifies any rounding of it.

        Every layer is asked this, so only the first part of a large one is read.
        """
        return bool(next(self._in_parts()).cancels.any())

    def _in_parts(self) -> Iterator[Census]:
        """Each part takes outputs that lie evenly apart, and so is a fair sample of the layer."""
        w = self.weights
        longest = max(
            (axis for axis in range(w.ndim) if axis not in self.summed), key=w.shape.__getitem__, default=None
        )
        count = 1 if longest is None else max(min(w.size // PART_SIZE, w.shape[longest]), 1)
        for first in range(count):
            part = w if longest is None else w[(*[slice(None)] * longest, slice(first, None, count))]
            with np.errstate(all="ignore"):
                census = Census(part, self.summed)
            yield census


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
