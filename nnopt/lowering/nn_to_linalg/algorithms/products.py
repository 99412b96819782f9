"""Einsum and direct convolution: one contraction, whose right operand is packed in the order that the tiles read it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from nnopt.core.dtypes import F16
from nnopt.core.shapes import dims
from nnopt.core.shapes.dims import Dim, Symbolic
from nnopt.dialects import nn
from nnopt.dialects.nn import Expr
from nnopt.lowering.emit.numbers import Number
from nnopt.lowering.nn_to_linalg import scalars
from nnopt.lowering.nn_to_linalg.algorithms.panels import Panels
from nnopt.lowering.nn_to_linalg.epilogue import Epilogue
from nnopt.lowering.nn_to_linalg.generics import Generic, loop_symbols, stride_along
from nnopt.lowering.nn_to_linalg.registry import algorithm
from nnopt.lowering.nn_to_linalg.tensors import Index, Tensor
from nnopt.schedule.loops import Loops, Schedule, typical
from nnopt.schedule.products import (
    FEW_ROWS,
    FEWEST_PACKED_COLUMNS,
    GROUPS_PER_TILE,
    MOST_DOT_ROWS,
    NARROWEST_VECTOR,
    lanes_of,
    panel_width,
    schedule_product,
)

Loop = str
Counters = Mapping[Loop, Dim]

PAIR = "pair"


@dataclass(frozen=True, eq=False)
class Factor:
    expr: Expr
    loops: Sequence[Loop]
    """Those that it varies along. For a factor that can be packed they are, in order, the axes of a reshape of it."""
    index: Callable[[Counters], Index]
    can_pack: bool


def _einsum_flops(op: nn.Apply) -> Dim:
    assert isinstance(op.operator, nn.Einsum)
    return 2 * dims.product(op.operator.sizes(*(x.type for x in op.operands)).values())


def conv_flops(op: nn.Apply) -> Dim:
    return 2 * op.type.size * dims.product(op.operands[1].shape[1:])


@algorithm(nn.Einsum, kind="matmul", flops=_einsum_flops)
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


@algorithm(nn.Conv, flops=conv_flops, when=lambda conv: not conv.winograd and conv.groups == 1)
@algorithm(nn.Conv, kind="grouped_conv", flops=conv_flops, when=lambda conv: not conv.winograd and conv.groups > 1)
def lower_conv(epilogue: Epilogue, conv: nn.Conv) -> None:
    x, w = epilogue.anchor.operands
    shape = epilogue.anchor.shape
    space = {f"o{i}": dim for i, dim in enumerate(shape[1:-1] if conv.channels_last else shape[2:])}
    taps = {f"t{i}": dim for i, dim in enumerate(w.shape[2:])}
    filters, depth = w.shape[0] // conv.groups, w.shape[1]
    extents: dict[Loop, Dim] = {"n": shape[0], "g": conv.groups, "k": filters, "c": depth, **space, **taps}

    def arranged(batch: Dim, channel: Dim, position: Index) -> Index:
        return [batch, *position, channel] if conv.channels_last else [batch, channel, *position]

    def x_index(at: Counters) -> Index:
        geometry = zip(space, conv.strides, taps, conv.dilations)
        return arranged(at["n"], at["g"] * depth + at["c"], [at[o] * s + at[t] * d for o, s, t, d in geometry])

    def w_index(at: Counters) -> Index:
        return [at["g"] * filters + at["k"], at["c"], *(at[t] for t in taps)]

    def y_index(at: Counters) -> Index:
        return arranged(at["n"], at["g"] * filters + at["k"], [at[o] for o in space])

    left = Factor(x, ["n", "g", "c", *space, *taps], x_index, can_pack=False)
    right = Factor(w, ["g", "k", "c", *taps], w_index, can_pack=True)
    summed = [*taps, "c"] if conv.channels_last else ["c", *taps]
    Contraction(epilogue, extents, ["n", *space, "g", "k"], summed, (left, right), y_index).lower()


class Contraction:
    """Sorts the loops of a sum of products into rows, columns and the rest, and packs the right factor."""

    def __init__(
        self,
        epilogue: Epilogue,
        extents: Mapping[Loop, Dim],
        parallel: Sequence[Loop],
        summed: Sequence[Loop],
        factors: tuple[Factor, Factor],
        result: Callable[[Counters], Index],
    ) -> None:
        self.epilogue, self.kernel, self.dtype = epilogue, epilogue.kernel, epilogue.anchor.dtype
        self.extents, self.parallel, self.summed, self.result = dict(extents), list(parallel), list(summed), result
        self.probe = dict(zip(extents, loop_symbols(list(extents.values()))))
        # Looking at weights would make them an argument, beside their packed form.
        seen = [factor for factor in factors if self.kernel.constant_behind(factor.expr) is None]
        accesses = {factor: self.kernel.access(factor.expr, factor.index(self.probe)) for factor in seen}
        self.addresses: dict[Factor | None, Dim | None] = {
            f: access and access.address for f, access in accesses.items()
        }
        self.addresses[None] = epilogue.destination(result(self.probe)).address
        self.left, self.right = max(factors, factors[::-1], key=lambda pair: self._merit(*pair))
        self.weights = self.kernel.constant_behind(self.right.expr) if self.right.can_pack else None
        self.rows, self.columns = self._own(self.left, self.right), self._choose_columns()
        self.paired: Loop | None = None
        """The reduction loop that was halved, leaving the loop PAIR."""

    def _size(self, loops: Iterable[Loop]) -> Dim:
        return dims.product(self.extents[loop] for loop in loops)

    def _stride(self, factor: Factor | None, loop: Loop) -> Dim | None:
        """In a factor, or in the result."""
        address, position = self.addresses.get(factor), self.probe[loop]
        return stride_along(address, position) if address is not None and isinstance(position, Symbolic) else None

    def _own(self, factor: Factor, other: Factor) -> list[Loop]:
        return [x for x in self.parallel if x in factor.loops and x not in other.loops and self.extents[x] != 1]

    def _merit(self, left: Factor, right: Factor) -> tuple[bool, ...]:
        """The right factor's own loops run along the vectors. Weights are best, being packed for nothing."""
        loops = self._own(right, left)
        is_weights = (
            self.kernel.constant_behind(right.expr) is not None and typical(self._size(loops)) >= FEWEST_PACKED_COLUMNS
        )
        return right.can_pack, is_weights, any(self._stride(None, loop) == 1 for loop in loops), bool(loops)

    def _choose_columns(self) -> list[Loop]:
        """The right factor's own loop that is densest in the result, and for weights those that continue it."""
        loops = sorted(self._own(self.right, self.left), key=lambda loop: -typical(self._stride(None, loop) or 1))
        columns = loops[-1:]
        for outer in reversed(loops[:-1]) if self.weights is not None else ():
            if self._stride(None, outer) != (self._stride(None, columns[0]) or 0) * self.extents[columns[0]]:
                break
            columns.insert(0, outer)
        return columns

    def lower(self) -> None:
        rows, columns = self._size(self.rows), self._size(self.columns)
        shared = [x for x in self.parallel if x in self.left.loops and x in self.right.loops and self.extents[x] != 1]
        is_depthwise = not self.columns and any(self._stride(self.left, loop) == 1 for loop in shared)
        lanes = lanes_of(self.dtype.itemsize, self.kernel.target)
        groups = [loop for loop in shared if self._stride(None, loop) == columns]
        if groups and self.columns and self.weights is not None and typical(columns) <= lanes:
            # Narrow groups lie side by side in a tile, so that it covers whole cache lines. Each has its own vector,
            # unless they are so narrow that spreading the left factor over the lanes is cheaper.
            self.columns = [*groups, *self.columns]
            lanes = typical(columns) if typical(columns) >= NARROWEST_VECTOR else lanes
            self._reduce(self._pack(self.columns, GROUPS_PER_TILE * lanes), GROUPS_PER_TILE * lanes, lanes)
            return
        is_dense_in_depth = any(self._stride(self.right, loop) == 1 for loop in self.summed)
        is_dot = self.weights is None and typical(rows) <= MOST_DOT_ROWS and is_dense_in_depth
        if is_depthwise or is_dot or not self.right.can_pack or not self.columns or self._size(self.extents) == 0:
            can_transpose = is_depthwise and self.weights is not None
            self._reduce(self._pack(shared, 0) if can_transpose else None, 0, lanes)
            return
        self._pair_up()
        width = panel_width(rows, columns, self.dtype.itemsize, self.kernel.target, fused=self.paired is None)
        if groups and self.weights is not None and columns % width == 0:  # a row's groups share its cache lines
            self.columns = [*groups, *self.columns]
        is_ready = self.weights is None and self.paired is None and self._stride(self.right, self.columns[-1]) == 1
        self._reduce(None if is_ready and typical(rows) <= FEW_ROWS else self._pack(self.columns, width), width, lanes)

    def _pair_up(self) -> None:
        """x86 has an instruction for two steps of a widening product at once."""
        last = next((loop for loop in reversed(self.summed) if self.extents[loop] != 1), None)
        is_widening = self.dtype != self.right.expr.dtype and self.kernel.target.is_x86
        if (
            last
            and is_widening
            and last in self.right.loops
            and self._stride(self.left, last) == 1
            and self.extents[last] % 2 == 0
        ):
            self.paired = last
            self.extents.update({last: self.extents[last] // 2, PAIR: 2})
            self.summed.append(PAIR)
            loops = [part for loop in self.right.loops for part in ([loop, PAIR] if loop == last else [loop])]
            self.right = replace(self.right, loops=loops)

    def _point(self, loops: Sequence[Loop], index: Index) -> Counters:
        at: dict[Loop, Dim] = {**dict.fromkeys(self.extents, 0), **dict(zip(loops, index))}
        return at if self.paired is None else {**at, self.paired: at[self.paired] * 2 + at[PAIR]}

    def _pack(self, across: Sequence[Loop], width: int) -> Tensor:
        """Weights at compile time, and anything else at the start of the kernel."""
        kernel, loops = self.kernel, list(self.right.loops)
        depth = [loop for loop in self.summed if loop in loops]
        outer = [loop for loop in loops if loop not in (*across, *depth)]
        axes = [tuple(map(loops.index, some)) for some in (outer, across, depth)]
        shape = tuple(self.extents[loop] for loop in loops)
        dtype = self.right.expr.dtype
        if self.weights is not None and (self.weights.dtype != F16 or kernel.target.converts_halves):
            dtype = self.weights.dtype  # 16-bit floats stay so, and the tiles widen them
        panels = Panels(shape, axes[0], axes[1], axes[2], width, dtype, self.paired is not None)
        if self.weights is not None:
            return kernel.packed(self.weights, panels).seen_through(panels.locate)
        packed = kernel.empty(panels.shape, panels.dtype).seen_through(panels.locate)
        order = [*outer, *depth, *across]
        with kernel.generic([self.extents[loop] for loop in order]) as g:
            value = kernel.element(g, self.right.expr, self.right.index(self._point(order, g.index)))
            g.store(packed[[g.index[order.index(loop)] for loop in loops]], value)
        return packed

    def _reduce(self, packed: Tensor | None, width: int, lanes: int) -> None:
        """With a width of 0 it is scheduled like any other reduction."""
        kernel, left, right, loops = self.kernel, self.left, self.right, [*self.parallel, *self.summed]

        def positions(g: Generic, some: Sequence[Loop]) -> Index:
            return [g.index[loops.index(loop)] for loop in some]

        def step(g: Generic, total: Number) -> Number:
            at = self._point(loops, g.index)
            a = kernel.element(g, left.expr, left.index(at))
            b = g.load(packed[positions(g, right.loops)]) if packed else kernel.element(g, right.expr, right.index(at))
            b = scalars.widen(b, packed.dtype) if packed else b
            return scalars.cast(a, left.expr.dtype, self.dtype).fma(
                scalars.cast(b, right.expr.dtype, self.dtype), total
            )

        def plan(g: Generic, nest: Loops) -> Schedule:
            nest = replace(nest, itemsize=self.dtype.itemsize)  # as for the panels, whatever the epilogue touches
            pair = [] if self.paired is None else [PAIR]
            rows, columns, paired = (g.numbers(positions(g, some)) for some in (self.rows, self.columns, pair))
            return schedule_product(
                nest, kernel.target, rows, columns, width, lanes, streamed=self.weights is not None, paired=paired
            )

        parallel, summed = ([self.extents[loop] for loop in some] for some in (self.parallel, self.summed))
        with kernel.reduction(parallel, summed, (0, self.dtype), step, plan if width else None) as (g, total):
            self.epilogue.store(g, self.result(self._point(self.parallel, g.index)), total)
