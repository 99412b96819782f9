"""Slice and Pad, whose bounds may be numbers, open dimensions or data."""

from nnopt.dialects import nn
from nnopt.dialects.nn import Expr
from nnopt.frontends.common import forms, slicing
from nnopt.frontends.common.forms import Ints
from nnopt.frontends.onnx.registry import Entries, Node, op


@op("Slice", moves=True)
def slice_(
    node: Node, x: Expr, starts: Entries, ends: Entries, axes: Ints | None = None, steps: Entries | None = None
) -> Expr:
    axes = forms.axes_in(range(len(starts)) if axes is None else axes, x.rank)
    for axis, start, end, step in zip(axes, starts, ends, steps or [1] * len(axes), strict=True):
        x = slicing.between(node, x, axis, start, end, step)
    return x


@op("Pad")
def pad(node: Node, x: Expr, pads: Entries, value: Expr | None = None, axes: Ints | None = None, *, mode: str) -> Expr:
    forms.one_of("mode", mode, "constant", "reflect", "edge", "wrap")
    axes = forms.axes_in(range(x.rank) if axes is None else axes, x.rank)
    nn.check(len(pads) == 2 * len(axes), f"it needs {2 * len(axes)} pads, not {len(pads)}")
    amounts = {axis: (before, after) for axis, before, after in zip(axes, pads, pads[len(axes) :])}
    if mode == "constant" and isinstance(value, Expr):  # before opset 11 it is an attribute, and so a number
        value = forms.scalar(value) if value.type.size != 0 else None
    return slicing.padded(node, x, amounts, mode, 0 if value is None else value)
