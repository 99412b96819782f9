"""The frequencies by which queries and keys are rotated, and the ways of scaling them for longer texts.

They are worked out in float32, as both transformers and llama.cpp do. An angle is a frequency times a position, so a
frequency that is more exact would still be a different model far into a text.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from nnopt.core.dtypes import F32, Array
from nnopt.core.errors import Error


@dataclass(frozen=True)
class Rotation:
    frequencies: tuple[float, ...]
    """The angle for each position, for each pair of a head's elements."""
    gain: float = 1.0
    """It multiplies the sines and the cosines."""

    @staticmethod
    def plain(base: float, depth: int) -> Rotation:
        exponents = np.arange(0, depth, 2, dtype=F32) / depth
        return Rotation(tuple((1 / (base ** exponents.astype(float)).astype(F32)).tolist()))

    @property
    def array(self) -> Array:
        return np.array(self.frequencies, F32)

    def slowed(self, factor: float | Array, share: float | Array = 1.0) -> Rotation:
        """A `share` of each frequency is divided by the factor, and the rest is kept."""
        with np.errstate(all="ignore"):
            frequencies = (self.array / factor * share + self.array * (1 - share)).astype(F32)
        if not np.isfinite(frequencies).all():
            raise Error("the scaled frequencies of the rotation are not finite")
        return Rotation(tuple(frequencies.tolist()), self.gain)


def llama3(plain: Rotation, factor: float, context: int, fewest_turns: float, most_turns: float) -> Rotation:
    """Slows the pairs that made few turns in the `context` of the training, and blends up to those that made many."""
    if most_turns <= fewest_turns:
        raise Error("the rotation's high_freq_factor must be above its low_freq_factor")
    turns = plain.array.astype(float) * context / (2 * math.pi)
    return plain.slowed(factor, np.clip((most_turns - turns) / (most_turns - fewest_turns), 0, 1).astype(F32))


def yarn(
    base: float, depth: int, factor: float, context: int, fewest_turns: float, most_turns: float, truncates: bool
) -> Rotation:
    """Like `llama3`, but the blend is linear in the pair's number. It comes with no gain: see `yarn_gain`."""
    if base <= 1:
        raise Error("the base of a rotation that is scaled by yarn must be above 1")

    def pair_with(turns: float) -> float:
        return depth * math.log(context / (turns * 2 * math.pi)) / (2 * math.log(base))

    first, last = pair_with(most_turns), pair_with(fewest_turns)
    if truncates:
        first, last = math.floor(first), math.ceil(last)
    first, last = max(first, 0), min(last, depth - 1)
    shares = (np.arange(depth // 2, dtype=F32) - first) / (last - first or 0.001)
    return Rotation.plain(base, depth).slowed(factor, np.clip(shares, 0, 1))


def yarn_gain(factor: float, strength: float = 1.0) -> float:
    return 1 + 0.1 * strength * math.log(max(factor, 1))
