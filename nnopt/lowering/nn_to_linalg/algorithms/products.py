"""Einsum and direct convolution, each as one contraction."""

from __future__ import annotations

from nnopt.core.shapes import dims
from nnopt.core.shapes.dims import Dim
from nnopt.dialects import nn
from nnopt.dialects.nn import Expr
from nnopt.lowering.nn_to_linalg.algorithms.contraction import Contraction, Counters, Factor
from nnopt.lowering.nn_to_linalg.epilogue import Epilogue
from nnopt.lowering.nn_to_linalg.registry import algorithm
from nnopt.lowering.nn_to_linalg.tensors import Index
from nnopt.schedule.plan import Loop


def _einsum_flops(op: nn.Apply) -> Dim:
    assert isinstance(op.operator, nn.Einsum)
    return 2 * dims.product(op.operator.sizes(*(x.type for x in op.operands)).values())


def conv_flops(op: nn.Apply) -> Dim:
    return 2 * op.type.size * dims.product(op.operands[1].shape[1:])


@algorithm(nn.Einsum, kind="matmul", flops=_einsum_flops, widens=True)
def lower_einsum(epilogue: Epilogue, einsum: nn.Einsum) -> None:
    operands = epilogue.anchor.operands
    *terms, output = einsum.terms

    def factor(expr: Expr, letters: str) -> Factor:
        distinct = list(dict.fromkeys(letters))
        return Factor(expr, distinct, lambda at: [at[letter] for letter in letters], len(distinct) == len(letters))

    extents: dict[Loop, Dim] = {**einsum.sizes(*(x.type for x in operands))}
    summed = [letter for letter in extents if letter not in output]
    left, right = map(factor, operands, terms)
    Contraction(epilogue, extents, output, summed, (left, right), lambda at: [at[letter] for letter in output]).lower()


@algorithm(nn.Conv, flops=conv_flops, widens=True, when=lambda conv: not conv.winograd and conv.groups == 1)
@algorithm(nn.Conv, kind="grouped_conv", flops=conv_flops, when=lambda conv: not conv.winograd and conv.groups > 1)
def lower_conv(epilogue: Epilogue, conv: nn.Conv) -> None:
    convolution(epilogue, conv).lower()


def convolution(epilogue: Epilogue, conv: nn.Conv, part: tuple[Index, Index] | None = None) -> Contraction:
    """It may be of only a `part` of the window, with these starts and sizes, from whose start its taps then count."""
    x, w = epilogue.anchor.operands
    shape = epilogue.anchor.shape
    space = {f"o{i}": dim for i, dim in enumerate(shape[1:-1] if conv.channels_last else shape[2:])}
    starts, sizes = part or ([0] * len(space), w.shape[2:])
    taps = {f"t{i}": dim for i, dim in enumerate(sizes)}
    filters, depth = w.shape[0] // conv.groups, w.shape[1]
    extents: dict[Loop, Dim] = {"n": shape[0], "g": conv.groups, "k": filters, "c": depth, **space, **taps}

    def arranged(batch: Dim, channel: Dim, position: Index) -> Index:
        return [batch, *position, channel] if conv.channels_last else [batch, channel, *position]

    def in_window(at: Counters) -> Index:
        return [start + at[t] for start, t in zip(starts, taps)]

    def x_index(at: Counters) -> Index:
        geometry = zip(space, conv.strides, in_window(at), conv.dilations)
        return arranged(at["n"], at["g"] * depth + at["c"], [at[o] * s + t * d for o, s, t, d in geometry])

    def w_index(at: Counters) -> Index:
        return [at["g"] * filters + at["k"], at["c"], *in_window(at)]

    def y_index(at: Counters) -> Index:
        return arranged(at["n"], at["g"] * filters + at["k"], [at[o] for o in space])

    left = Factor(x, ["n", "g", "c", *space, *taps], x_index, can_pack=False)
    right = Factor(w, ["g", "k", "c", *taps], w_index, can_pack=True)
    summed = [*taps, "c"] if conv.channels_last else ["c", *taps]
    return Contraction(epilogue, extents, ["n", *space, "g", "k"], summed, (left, right), y_index)
