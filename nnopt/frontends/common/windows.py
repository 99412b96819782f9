"""The geometry of a sliding window, which convolutions and pools share."""

from dataclasses import dataclass, replace

from nnopt.core.shapes import dims
from nnopt.core.shapes.dims import Dim
from nnopt.dialects import nn
from nnopt.dialects.nn import Expr
from nnopt.frontends.common import forms
from nnopt.frontends.common.forms import Dims, Ints


@dataclass(frozen=True)
class Window:
    """A sliding window along one axis of `size` elements, which is padded by `low` and `high`."""

    size: Dim
    taps: int
    stride: int
    dilation: int
    low: Dim
    high: Dim

    @property
    def reach(self) -> int:
        return (self.taps - 1) * self.dilation + 1

    @property
    def count(self) -> Dim:
        return (self.low + self.size + self.high - self.reach) // self.stride + 1

    @property
    def spread(self) -> Dim:
        """The length that `size` positions of the window cover, as in a transposed convolution before it is cropped."""
        return (self.size - 1) * self.stride + self.reach

    def padded_by(self, total: Dim, odd_at_end: bool) -> "Window":
        """This window with `total` padding, half on either side. An odd element goes to the end, or to the start."""
        low = total // 2 if odd_at_end else total - total // 2
        return replace(self, low=low, high=total - low)

    def rounded_up(self) -> "Window":
        """This window, padded further to fit a last, partial position, provided that it starts before the padding."""
        if dims.is_at_least(self.high, self.reach):
            return replace(self, high=self.high - 1)
        wide = replace(self, high=dims.minimum(self.high + self.stride - 1, self.reach - 1))
        return self if wide.count == self.count else wide

    def trimmed(self) -> "Window":
        """This window without the taps at either end that only ever meet padding, if the sizes are numbers."""
        if not dims.is_static((self.size, self.low, self.high)):
            return self
        size, low, high, travel = dims.static((self.size, self.low, self.high, (self.count - 1) * self.stride))
        before = min(max(low - max(travel, 0), 0) // self.dilation, self.taps - 1)
        after = min(max(min(self.reach - low - size, high), 0) // self.dilation, self.taps - 1 - before)
        low, high = low - before * self.dilation, high - after * self.dilation
        return replace(self, taps=self.taps - before - after, low=low, high=high)

    def taps_inside(self) -> Expr:
        """`[count]`: how many taps meet no padding."""

        def taps_before(end: Dim) -> Expr:
            distance = nn.maximum(end - nn.iota(self.count) * self.stride, 0)
            return nn.minimum((distance + (self.dilation - 1)) / self.dilation, self.taps)

        return taps_before(self.low + self.size) - taps_before(self.low)

    def covered(self) -> Expr:
        """`[count, taps]`: the positions in the padded axis that the window meets."""
        return forms.positions(self.count, 0, 2) * self.stride + nn.iota(self.taps) * self.dilation


def explicit_windows(space: Dims, kernel: Ints, strides: Ints, dilations: Ints, pads: Ints) -> list[Window]:
    """A window for each spatial axis. `pads` holds all the low sides and then all the high ones.

    An empty list of strides or dilations stands for ones, and an empty list of pads for zeros.
    """
    rank = len(space)
    strides, dilations, pads = strides or [1] * rank, dilations or [1] * rank, pads or [0] * 2 * rank
    nn.check(rank > 0, "the data needs a batch axis, a channel axis and at least one more")
    nn.check(len(kernel) == len(strides) == len(dilations) == len(pads) / 2, "its attributes differ in length")
    nn.check(len(kernel) == rank, f"a window of {len(kernel)} axes does not fit data with {rank} spatial axes")
    nn.check(min(*kernel, *strides, *dilations) > 0, "the window's sizes, strides and dilations must be positive")
    return [Window(*axis) for axis in zip(space, kernel, strides, dilations, pads[:rank], pads[rank:])]


def geometry(axes: list[Window]) -> tuple[list[int], list[int], list[Dim], list[Dim]]:
    """Strides, dilations and both paddings, as the dialect takes them."""
    return [w.stride for w in axes], [w.dilation for w in axes], [w.low for w in axes], [w.high for w in axes]
