"""How the next token is chosen from a model's logits."""

import math
from dataclasses import dataclass
from numbers import Integral, Real

import numpy as np

from nnopt.core.dtypes import Array
from nnopt.core.errors import Error


@dataclass(frozen=True)
class Sampling:
    """The options that narrow the choice of a token. They apply in this order, as in transformers."""

    temperature: float
    """The logits are divided by it, and 0 takes the likeliest token."""
    top_k: int | None
    """Only this number of the likeliest tokens stay."""
    top_p: float
    """Only the fewest of the likeliest tokens stay that together have this probability."""
    min_p: float
    """Only the tokens stay that have this share of the likeliest one's probability."""
    seed: int | None

    def __post_init__(self) -> None:
        if not (isinstance(self.temperature, Real) and 0 <= self.temperature < math.inf):
            raise Error(f"temperature must be a number, 0 or more; got {self.temperature!r}")
        for name in "top_p", "min_p":
            share = getattr(self, name)
            if not (isinstance(share, Real) and 0 <= float(share) <= 1):
                raise Error(f"{name} must be a number from 0 to 1; got {share!r}")
        for name in "top_k", "seed":
            check_count(name, getattr(self, name))

    def choose(self, logits: Array, random: np.random.Generator) -> int:
        best = int(logits.argmax())  # a NaN counts as the largest
        if not np.isfinite(logits[best]):
            raise Error(f"the model gave {logits[best]} as a logit, so no token can be chosen")
        if self.temperature == 0:
            return best
        tokens = np.arange(len(logits))
        if self.top_k and self.top_k < len(logits):
            tokens = np.sort(np.argpartition(logits, -self.top_k)[-self.top_k :])
            logits = logits[tokens]
        with np.errstate(all="ignore"):
            weights = np.exp((logits.astype(np.float64) - logits.max()) / float(self.temperature))
        if self.top_p < 1:
            kept = _nucleus(weights, self.top_p)
            tokens, weights = tokens[kept], weights[kept]
        if self.min_p > 0:
            kept = np.flatnonzero(weights >= self.min_p)
            tokens, weights = tokens[kept], weights[kept]
        totals = np.cumsum(weights)
        return int(tokens[np.searchsorted(totals, (1 - random.random()) * totals[-1])])


def _nucleus(weights: Array, share: float) -> Array:
    """The places of the fewest weights that make up this share of their sum, and at least of the largest one."""
    total = weights.sum()
    # All weights below this bound together are less than what is left out, so they need not be sorted.
    places = np.flatnonzero(weights >= min((1 - share) * total / len(weights), weights.max()))
    places = places[np.argsort(-weights[places])]
    return np.sort(places[: np.searchsorted(np.cumsum(weights[places]), share * total) + 1])


def check_count(name: str, value: object) -> None:
    if value is not None and (isinstance(value, bool) or not isinstance(value, Integral) or int(value) < 0):
        raise Error(f"{name} must be None or a whole number, 0 or more; got {value!r}")
