"""How far a model's outputs are from the original's. Only sums are kept, so no sample's outputs outlive its call."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence

import numpy as np

from nnopt.core import dtypes
from nnopt.core.dtypes import Array
from nnopt.core.errors import Error
from nnopt.core.progress import report_progress
from nnopt.inspection.subject import Feeds
from nnopt.quantizing.samples import Samples
from nnopt.runtime.model import Model, tensors_of

Run = Callable[[Feeds], list[tuple[str, Array]]]
Distances = dict[str, float]
"""For each output, the norm of its error over the norm of the original, with all the samples taken together.

For an output that is not of floats, such as a class, it is the share of the elements that differ.
"""


class _Sums:
    def __init__(self) -> None:
        self.error, self.size, self.is_float = 0.0, 0.0, False

    def add(self, got: Array | None, expected: Array) -> None:
        self.is_float = dtypes.is_float(expected.dtype)
        if got is None or got.shape != expected.shape:
            self.error = math.inf
        elif self.is_float:
            wide = expected.astype(np.float64)
            self.error += float(np.square(got.astype(np.float64) - wide).sum())
            self.size += float(np.square(wide).sum())
        else:
            self.error += int(np.count_nonzero(got != expected))
            self.size += expected.size

    @property
    def distance(self) -> float:
        if self.error == 0:
            return 0.0
        if not math.isfinite(self.error) or self.size == 0:
            return math.inf
        return math.sqrt(self.error / self.size) if self.is_float else self.error / self.size


def require_finite_outputs(original: Model, samples: Samples) -> None:
    for number, feeds in zip(samples.numbers, samples):
        report_progress(f"running the original, sample {number + 1} of {len(samples)}")
        try:
            outputs = tensors_of(original, feeds)
        except Error as error:
            raise Error(f"sample {number}: {error}") from None
        for name, array in outputs:
            if dtypes.is_float(array.dtype) and not np.isfinite(array).all():
                raise Error(f"sample {number} gives NaN or infinity in output {name!r}, so no distance can be measured")


def measure(original: Model, runs: Sequence[Run], samples: Samples, purpose: str) -> list[Distances]:
    """Gives the distances of each of the runs. The original runs once for each sample."""
    totals: list[dict[str, _Sums]] = [defaultdict(_Sums) for _ in runs]
    for done, feeds in enumerate(samples):
        report_progress(f"{purpose}, sample {done + 1} of {len(samples)}")
        expected = tensors_of(original, feeds)
        for run, sums in zip(runs, totals):
            got = dict(run(feeds))
            for name, array in expected:
                sums[name].add(got.get(name), array)
    return [{name: each.distance for name, each in sums.items()} for sums in totals]


def worst(distances: Distances) -> float:
    return max(distances.values(), default=0.0)
