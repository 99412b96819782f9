"""Filling the border of a padded tensor, whose inside is written by another kernel."""

from nnopt.core.dims import Dim
from nnopt.dialects.nn import Expr
from nnopt.lowering.groups import Padding
from nnopt.lowering.kernels.kernel import Kernel


def fill_border(kernel: Kernel, padding: Padding, value: Expr) -> None:
    (out,) = kernel.outputs
    starts: list[Dim] = [0] * len(out.shape)
    sizes = list(out.shape)
    for axis, (low, high, size) in enumerate(zip(padding.low, padding.high, out.shape)):
        for starts[axis], sizes[axis] in (0, low), (size - high, high):
            if 0 not in sizes:
                with kernel.generic(sizes) as g:
                    g.store(out[[start + i for start, i in zip(starts, g.index)]], kernel.element(g, value, []))
        starts[axis], sizes[axis] = low, size - low - high
