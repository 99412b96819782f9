"""Which layers stay in float. Every trial is a call of one compiled probe."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np

from nnopt.core.dtypes import F32, U8, Array
from nnopt.quantizing.calibration import Ranges, clipped_ranges, whole_ranges
from nnopt.quantizing.distances import Run, measure, worst
from nnopt.quantizing.graphs import Controls
from nnopt.quantizing.layers import Layer, encode
from nnopt.quantizing.samples import Samples
from nnopt.runtime.model import Model, tensors_of

MOST_SAMPLES_TO_RANK = 16
"""Ranking takes a call for each layer and sample, and needs only the order of the costs."""


class Search:
    """The observer gives the data of each layer as its outputs, and the probe takes the controls as inputs."""

    def __init__(
        self, original: Model, observer: Model, probe: Model, controls: Mapping[Layer, Controls], bits: int
    ) -> None:
        self._original, self._observer, self._probe = original, observer, probe
        self._controls, self._bits = controls, bits
        self.ranges: Ranges = {}
        self._floats: dict[str, Array] = {}
        """The probe's inputs with which every layer is in float."""
        self._rounded: dict[Layer, dict[str, Array]] = {}
        """For each layer, the inputs that change when it is quantized."""

    def _use(self, ranges: Ranges) -> None:
        self.ranges = ranges
        for layer, own in self._controls.items():
            span = ranges[layer.data]
            self._floats |= {
                own.is_rounded: np.array(False),
                own.scale: np.array(span.scale, F32),
                own.zero: np.array(span.zero, U8),
                own.weights: np.ascontiguousarray(layer.weights),
            }
            weights = np.ascontiguousarray(encode(layer, self._bits, span.scale).decoded())
            self._rounded[layer] = {own.is_rounded: np.array(True), own.weights: weights}

    def _with_quantized(self, layers: Collection[Layer]) -> Run:
        changes = {name: array for layer in layers for name, array in self._rounded[layer].items()}
        return lambda feeds: tensors_of(self._probe, {**feeds, **self._floats, **changes})

    def _distance(self, layers: Collection[Layer], samples: Samples, purpose: str) -> float:
        return worst(measure(self._original, [self._with_quantized(layers)], samples, purpose)[0])

    def calibrate(self, samples: Samples) -> None:
        """Sets the ranges. They are clipped only if that brings the wholly quantized model nearer."""
        self._use(whole := whole_ranges(self._observer, samples))
        when_whole = self._distance(self._controls, samples, "trying whole ranges")
        self._use(clipped_ranges(self._observer, samples, whole))
        if when_whole <= self._distance(self._controls, samples, "trying clipped ranges"):
            self._use(whole)

    def costs(self, samples: Samples) -> dict[Layer, float]:
        """Gives for each layer the distance when it alone is quantized."""
        runs = [self._with_quantized([layer]) for layer in self._controls]
        found = measure(self._original, runs, samples.at_most(MOST_SAMPLES_TO_RANK), f"ranking {len(runs)} layers")
        return dict(zip(self._controls, map(worst, found)))

    def most_within(self, goal: float, layers: Sequence[Layer], groups: Sequence[Samples]) -> int:
        """Finds by bisection how many of the layers, from the first on, can be quantized. Each group must allow it."""

        def is_within(count: int) -> bool:
            purpose = f"trying {count} of {len(self._controls)} layers"
            return all(self._distance(layers[:count], samples, purpose) <= goal for samples in groups)

        if is_within(len(layers)):
            return len(layers)
        good, bad = 0, len(layers)
        while bad - good > 1:
            middle = (good + bad) // 2
            good, bad = (middle, bad) if is_within(middle) else (good, middle)
        return good
