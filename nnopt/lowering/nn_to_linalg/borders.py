"""Filling the border of a padded tensor, whose inside is written by another kernel."""

from collections.abc import Iterator

from nnopt.core.shapes import dims
from nnopt.core.shapes.dims import Dim, Shape
from nnopt.dialects import nn
from nnopt.dialects.nn import Expr
from nnopt.lowering.nn_to_linalg.kernel import KernelBuilder
from nnopt.lowering.nn_to_linalg.tensors import roots
from nnopt.schedule.algorithms import border_shares


def _boxes(shape: Shape, lows: Shape, highs: Shape) -> Iterator[tuple[Shape, Shape]]:
    """Yields the starts and the sizes of the boxes that make up the border."""
    starts: list[Dim] = [0] * len(shape)
    sizes = list(shape)
    for axis, (low, high, size) in enumerate(zip(lows, highs, shape)):
        for start, width in (0, low), (size - high, high):
            starts[axis], sizes[axis] = start, width
            if 0 not in sizes:
                yield tuple(starts), tuple(sizes)
        starts[axis], sizes[axis] = low, size - low - high


def fill_border(kernel: KernelBuilder, lows: Shape, highs: Shape, value: Expr) -> None:
    (out,) = kernel.outputs
    boxes = list(_boxes(out.shape, lows, highs))
    axis, shares = border_shares(out.shape, sum(dims.product(sizes) for _, sizes in boxes), kernel.target)
    for share in kernel.builder.loop(0, shares, roots(out), parallel=True):
        for starts, sizes in boxes:
            if shares > 1:
                first, end = (out.shape[axis] * number // shares for number in (share, share + 1))
                first, end = dims.maximum(first, starts[axis]), dims.minimum(end, starts[axis] + sizes[axis])
                starts, sizes = nn.with_dim(starts, axis, first), nn.with_dim(sizes, axis, dims.maximum(end - first, 0))
            with kernel.generic(sizes) as g:
                g.store(out[[start + i for start, i in zip(starts, g.index)]], kernel.element(g, value, []))
