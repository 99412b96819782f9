"""The ranges of the values that layers take. Each sample adds to a few totals, and is then forgotten."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from nnopt.core.dtypes import Array
from nnopt.core.progress import report_progress
from nnopt.quantizing.layers import SMALLEST_SCALE
from nnopt.quantizing.samples import Samples
from nnopt.runtime.model import Model, tensors_of

_STEPS = 255
"""The steps from the least code of a uint8 to the greatest."""
_BINS = 2048
"""A histogram has this many bins, so that they are finer than the steps of all but the narrowest range."""
_SHARES = np.geomspace(1, 1 / 16, 33)
"""Each end of a range is tried at these shares of the extreme that was seen."""


@dataclass(frozen=True)
class Range:
    """The values that 256 codes cover. It holds 0, which padding and ReLU need exactly."""

    low: float
    high: float

    @property
    def scale(self) -> float:
        return max((self.high - self.low) / _STEPS, SMALLEST_SCALE) if self.high > self.low else 1 / _STEPS

    @property
    def zero(self) -> int:
        return round(-self.low / self.scale)


Ranges = dict[str, Range]


def _observed(observer: Model, samples: Samples, purpose: str) -> Iterator[tuple[str, Array]]:
    for done, feeds in enumerate(samples):
        report_progress(f"{purpose}, sample {done + 1} of {len(samples)}")
        yield from tensors_of(observer, feeds)


def whole_ranges(observer: Model, samples: Samples) -> Ranges:
    """Gives the extremes of each of the observer's outputs. One that is not always finite is left out."""
    extremes: dict[str, tuple[float, float]] = {}
    for name, array in _observed(observer, samples, "finding ranges"):
        low, high = extremes.get(name, (0.0, 0.0))
        extremes[name] = float(array.min(initial=low)), float(array.max(initial=high))
    return {name: Range(*ends) for name, ends in extremes.items() if np.isfinite(ends).all()}


def clipped_ranges(observer: Model, samples: Samples, whole: Ranges) -> Ranges:
    """Gives the ranges with the least squared error, which give up a few extreme values for finer steps."""
    counts = {name: np.zeros(_BINS + 1, np.int64) for name in whole}
    for name, array in _observed(observer, samples, "taking histograms"):
        if name in whole:
            width = np.float32(whole[name].scale * _STEPS / _BINS)
            bins = array[array != 0] / width - np.float32(whole[name].low) / width  # since 0 is never rounded
            counts[name] += np.bincount(np.clip(bins, 0, _BINS).astype(np.intp), minlength=_BINS + 1)
    return {name: _best_within(whole[name], counts[name]) for name in whole}


def _best_within(whole: Range, counts: Array) -> Range:
    values = np.minimum(whole.low + (np.arange(_BINS + 1) + 0.5) * whole.scale * _STEPS / _BINS, whole.high)
    lows, highs = whole.low * _SHARES[:, np.newaxis], whole.high * _SHARES[:, np.newaxis]
    below = np.square(np.maximum(lows - values, 0)) @ counts
    above = np.square(np.maximum(values - highs, 0)) @ counts
    rounding = np.square((highs.T - lows) / _STEPS) / 12 * counts.sum()
    errors = below[:, np.newaxis] + above + rounding
    low, high = np.unravel_index(errors.argmin(), errors.shape)
    return Range(float(lows[low, 0]), float(highs[high, 0]))
