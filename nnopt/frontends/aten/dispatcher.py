"""Sets aside the decompositions that PyTorch applies whatever the table of decompositions says.

PyTorch registers them as kernels of its Python dispatcher, which only tracing uses. This module imports nothing but
PyTorch, since a start from the cache needs it too.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch._C import DispatchKey

_OPS = """
    upsample_nearest1d upsample_nearest2d upsample_nearest3d
    _upsample_nearest_exact1d _upsample_nearest_exact2d _upsample_nearest_exact3d
    upsample_linear1d upsample_bilinear2d upsample_trilinear3d upsample_bicubic2d
    _upsample_bilinear2d_aa _upsample_bicubic2d_aa _upsample_lanczos2d_aa
    softshrink multi_margin_loss multilabel_margin_loss_forward
"""
"""The ops for which such a kernel gives other results than eager mode."""


@contextmanager
def keeping_ops_whole() -> Iterator[None]:
    """Inside this block, tracing leaves those ops whole. PyTorch's kernels are put back afterwards."""
    packets = [getattr(torch.ops.aten, name) for name in _OPS.split() if hasattr(torch.ops.aten, name)]
    replacements: dict[Any, Callable[..., Any] | None] = {packet.default: None for packet in packets}
    replacements |= {packet.vec: partial(_with_sizes, packet.default) for packet in packets if hasattr(packet, "vec")}
    replacements[torch.ops.aten.dropout.default] = _dropout
    saved = {target: dict(target.py_kernels) for target in replacements}
    try:
        for target, kernel in replacements.items():
            for key in DispatchKey.Autograd, DispatchKey.CompositeImplicitAutograd:
                if kernel is None:
                    target.py_kernels.pop(key, None)
                else:
                    target.py_kernels[key] = kernel
            target._dispatch_cache.clear()
        yield
    finally:
        for target, kernels in saved.items():
            target.py_kernels.clear()
            target.py_kernels.update(kernels)
            target._dispatch_cache.clear()


def _with_sizes(interpolate: Any, x: torch.Tensor, shape: Sequence[int] | None, *rest: Any) -> torch.Tensor:
    """Turn an interpolation by a shape or by scales into the overload that takes both, as eager mode does."""
    *flags, scales = rest
    if shape is None:
        shape = [n * int(s) if int(s) == s else torch.sym_int(n * s) for n, s in zip(x.shape[2:], scales)]
    return interpolate(x, shape, *flags, *scales or ())


def _dropout(x: torch.Tensor, chance: float, is_training: bool | None) -> torch.Tensor:
    """A dropout that drops nothing gives its very operand in eager mode, where PyTorch's kernel gives a copy."""
    return torch.ops.aten.native_dropout(x, chance, is_training)[0] if is_training and chance != 0 else x
