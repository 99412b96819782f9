"""Einsum and direct convolution: one contraction, whose right operand is packed in the order that the tiles read it."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache

from nnopt.core import dims
from nnopt.core.dims import Dim, Shape, Symbolic, static
from nnopt.core.dtypes import Array, DType
from nnopt.core.program import Weight
from nnopt.dialects import nn
from nnopt.dialects.nn import Expr
from nnopt.lowering import scalars
from nnopt.lowering.generics import Generic, loop_symbols, stride_along
from nnopt.lowering.groups import operator_of
from nnopt.lowering.kernels.kernel import Epilogue, Kernel
from nnopt.lowering.layouts import flatten
from nnopt.lowering.numbers import Number
from nnopt.lowering.tensors import Index, Tensor
from nnopt.schedule.loops import Loops, Schedule, schedule_loops, typical
from nnopt.schedule.products import lanes_of, panel_width, schedule_product

Loop = Hashable
Point = Mapping[Loop, Dim]


@dataclass(frozen=True)
class Panels:
    """`[outer..., columns / width, depth..., width]`: each tile of columns is one run of memory.

    The source is seen with one axis for each loop that it varies along. With a width of 0 the columns simply come last.
    """

    source: Shape
    outer: nn.Axes
    columns: nn.Axes
    depth: nn.Axes
    width: int
    dtype: DType
    paired: bool = False
    """The last depth axis, of size 2, comes after the columns."""

    def _arrange(self, values: Sequence[Dim], panel: Sequence[Dim], columns: Sequence[Dim]) -> Shape:
        depth = [values[axis] for axis in self.depth]
        end = len(depth) - self.paired
        return (*(values[axis] for axis in self.outer), *panel, *depth[:end], *columns, *depth[end:])

    @property
    def shape(self) -> Shape:
        columns = [self.source[axis] for axis in self.columns]
        if not self.width:
            return self._arrange(self.source, [], columns)
        return self._arrange(self.source, [dims.ceil_div(dims.product(columns), self.width)], [self.width])

    def locate(self, index: Index) -> Index:
        columns = [index[axis] for axis in self.columns]
        if not self.width:
            return self._arrange(index, [], columns)
        column = flatten(columns, [self.source[axis] for axis in self.columns])
        return self._arrange(index, [column // self.width], [column % self.width])

    def pack(self, array: Array) -> Weight:
        def write(out: Array) -> None:
            order = static(self._arrange(range(len(self.source)), [], self.columns))
            source = array.reshape(static(self.source)).transpose(order)
            if not self.width:
                out[...] = source
                return
            first = len(order) - self.paired - len(self.columns)
            source = source.reshape(*source.shape[:first], -1, *source.shape[len(order) - self.paired :])
            lead, before = (slice(None),) * len(self.outer), (slice(None),) * first
            for panel in range(out.shape[len(lead)]):
                part = source[(*before, slice(panel * self.width, (panel + 1) * self.width))]
                out[(*lead, panel)][(*before, slice(part.shape[first]))] = part

        return Weight(static(self.shape), self.dtype, write)


@dataclass(frozen=True, eq=False)
class Factor:
    expr: Expr
    loops: Sequence[Loop]
    """Those that it varies along. For a factor that can be packed they are, in order, the axes of a reshape of it."""
    index: Callable[[Point], Index]
    can_pack: bool


def lower_einsum(epilogue: Epilogue, einsum: nn.Einsum) -> None:
    operands = epilogue.anchor.operands
    *terms, output = einsum.terms

    def factor(expr: Expr, letters: str) -> Factor:
        distinct = list(dict.fromkeys(letters))
        return Factor(expr, distinct, lambda at: [at[letter] for letter in letters], len(distinct) == len(letters))

    extents: dict[Loop, Dim] = {**einsum.sizes(*(x.type for x in operands))}
    summed = [letter for letter in extents if letter not in set(output)]
    left, right = map(factor, operands, terms)
    _lower(epilogue, extents, list(output), summed, left, right, lambda at: [at[letter] for letter in output])


def lower_conv(epilogue: Epilogue, conv: nn.Conv) -> None:
    x, w = epilogue.anchor.operands
    shape = epilogue.anchor.shape
    space = {f"o{i}": dim for i, dim in enumerate(shape[1:-1] if conv.channels_last else shape[2:])}
    taps = {f"t{i}": dim for i, dim in enumerate(w.shape[2:])}
    filters, depth = w.shape[0] // conv.groups, w.shape[1]
    extents: dict[Loop, Dim] = {"n": shape[0], "g": conv.groups, "k": filters, "c": depth, **space, **taps}

    def arranged(batch: Dim, channel: Dim, position: Index) -> Index:
        return [batch, *position, channel] if conv.channels_last else [batch, channel, *position]

    def x_index(at: Point) -> Index:
        geometry = zip(space, conv.strides, taps, conv.dilations)
        return arranged(at["n"], at["g"] * depth + at["c"], [at[o] * s + at[t] * d for o, s, t, d in geometry])

    def w_index(at: Point) -> Index:
        return [at["g"] * filters + at["k"], at["c"], *(at[t] for t in taps)]

    def y_index(at: Point) -> Index:
        return arranged(at["n"], at["g"] * filters + at["k"], [at[o] for o in space])

    left = Factor(x, ["n", "g", "c", *space, *taps], x_index, can_pack=False)
    right = Factor(w, ["g", "k", "c", *taps], w_index, can_pack=True)
    summed = [*taps, "c"] if conv.channels_last else ["c", *taps]
    _lower(epilogue, extents, ["n", *space, "g", "k"], summed, left, right, y_index)


def constant_behind(kernel: Kernel, expr: Expr) -> Expr | None:
    """The constant argument that `expr` is, or is a widening of."""
    is_widened = isinstance(operator_of(expr), nn.Cast) and expr.operands[0].dtype.itemsize == 2
    source = expr.operands[0] if is_widened and expr.dtype.name == "float32" else expr
    return source if source in kernel.constants else None


def _lower(
    epilogue: Epilogue,
    extents: dict[Loop, Dim],
    parallel: Sequence[Loop],
    summed: Sequence[Loop],
    left: Factor,
    right: Factor,
    result: Callable[[Point], Index],
) -> None:
    kernel, dtype = epilogue.kernel, epilogue.anchor.dtype
    probe = dict(zip(extents, loop_symbols(list(extents.values()))))

    def size(loops: Sequence[Loop]) -> Dim:
        return dims.product(extents[loop] for loop in loops)

    @cache
    def address(factor: Factor | None) -> Dim | None:
        access = kernel.access(factor.expr, factor.index(probe)) if factor else epilogue.destination(result(probe))
        return access and access.address

    def stride(factor: Factor | None, loop: Loop) -> Dim | None:
        """In a factor, or in the result."""
        where, position = address(factor), probe[loop]
        return stride_along(where, position) if where is not None and isinstance(position, Symbolic) else None

    def own(factor: Factor, other: Factor) -> list[Loop]:
        return [loop for loop in parallel if loop in factor.loops and loop not in other.loops and extents[loop] != 1]

    def merit(factor: Factor, other: Factor) -> tuple[bool, ...]:
        """As the right operand, whose own loops run along the vectors."""
        loops = own(factor, other)
        is_weights = constant_behind(kernel, factor.expr) is not None and typical(size(loops)) >= 8
        return factor.can_pack, is_weights, any(stride(None, loop) == 1 for loop in loops), bool(loops)

    if merit(left, right) > merit(right, left):
        left, right = right, left
    weights = constant_behind(kernel, right.expr) if right.can_pack else None
    rows, columns = own(left, right), own(right, left)
    shared = [loop for loop in parallel if loop in left.loops and loop in right.loops and extents[loop] != 1]
    summed = [loop for loop in summed if extents[loop] != 1 or loop in right.loops]
    if any(stride(None, loop) == 1 for loop in columns):
        columns.sort(key=lambda loop: -typical(stride(None, loop) or 0))
    while len(columns) > 1 and (
        weights is None
        or any(stride(None, a) != (stride(None, b) or 0) * extents[b] for a, b in zip(columns, columns[1:]))  # noqa: RUF007
    ):
        columns = columns[1:]

    lanes = lanes_of(dtype.itemsize, kernel.target)
    is_depthwise = typical(size(columns)) < 4 and any(stride(None, loop) in (1, size(columns)) for loop in shared)
    is_dot = weights is None and typical(size(rows)) <= 4 and any(stride(right, loop) == 1 for loop in summed)
    is_tiled = right.can_pack and bool(columns) and not is_depthwise and not is_dot and size(list(extents)) != 0
    width = panel_width(size(rows), size(columns), dtype.itemsize, kernel.target) if is_tiled else 0

    last = next((loop for loop in reversed(summed) if extents[loop] != 1), None)
    paired = is_tiled and dtype != right.expr.dtype and last in right.loops and stride(left, last) == 1
    paired = paired and extents[last] % 2 == 0 and lanes > 1
    source_loops = list(right.loops)
    if paired:
        extents = {**extents, last: extents[last] // 2, "pair": 2}
        summed = [*summed, "pair"]
        source_loops.insert(source_loops.index(last) + 1, "pair")

    def point(loops: Sequence[Loop], index: Index) -> Point:
        at = {**dict.fromkeys(extents, 0), **dict(zip(loops, index))}
        return {**at, last: at[last] * 2 + at["pair"]} if paired else at

    packed: Tensor | None = None
    is_in_place = weights is None and is_tiled and stride(right, columns[-1]) == 1 and typical(size(rows)) <= 24
    if (is_tiled and not (is_in_place and not paired)) or (weights is not None and is_depthwise):
        across = columns if is_tiled else [*shared, *own(right, left)]
        depth = [loop for loop in summed if loop in source_loops]
        outer = [loop for loop in source_loops if loop not in (*across, *depth)]
        axes = [tuple(map(source_loops.index, loops)) for loops in (outer, across, depth)]
        source = tuple(extents[loop] for loop in source_loops)
        panels = Panels(source, axes[0], axes[1], axes[2], width, right.expr.dtype, paired)
        if weights is not None:
            packed = kernel.packed(weights, panels).seen_through(panels.locate)
        else:
            packed = kernel.empty(panels.shape, panels.dtype).seen_through(panels.locate)
            order = [*outer, *depth, *across]
            with kernel.generic([extents[loop] for loop in order]) as g:
                value = kernel.element(g, right.expr, right.index(point(order, g.index)))
                g.store(packed[[g.index[order.index(loop)] for loop in source_loops]], value)

    loops = [*parallel, *summed]

    def positions(g: Generic, some: Sequence[Loop]) -> Index:
        return [g.index[loops.index(loop)] for loop in some]

    def step(g: Generic, total: Number) -> Number:
        at = point(loops, g.index)
        a = kernel.element(g, left.expr, left.index(at))
        b = g.load(packed[positions(g, source_loops)]) if packed else kernel.element(g, right.expr, right.index(at))
        return scalars.cast(a, left.expr.dtype, dtype).fma(scalars.cast(b, right.expr.dtype, dtype), total)

    def plan(g: Generic, nest: Loops) -> Schedule:
        if not is_tiled:
            return schedule_loops(nest, kernel.target)
        down = rows if dims.is_static(extents[loop] for loop in rows) or _is_flat(nest, g, rows) else rows[-1:]
        numbers = [g.numbers(positions(g, some)) for some in (down, columns, ["pair"] * paired)]
        return schedule_product(
            nest, kernel.target, *numbers[:2], width, streamed=weights is not None, paired=numbers[2]
        )

    def _is_flat(nest: Loops, g: Generic, rows: Sequence[Loop]) -> bool:
        """Merging open loops costs a division for each row, unless it cancels or the rows are long."""
        numbers = g.numbers(positions(g, rows))
        return len(nest.merged(numbers)) == len(numbers) or nest.size(nest.reduction_loops) >= 64

    sizes = [[extents[loop] for loop in some] for some in (parallel, summed)]
    with kernel.reduction(sizes[0], sizes[1], (0, dtype), step, plan) as (g, total):
        epilogue.store(g, result(point(parallel, g.index)), total)
