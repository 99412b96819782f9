"""A sum of products of two factors, in the way that suits its sizes. Open sizes get several, and a call chooses."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import partial, reduce

from xdsl.dialects.builtin import i32

from nnopt.core.dtypes import F16, I8, I32, U8
from nnopt.core.shapes import dims
from nnopt.core.shapes.dims import Dim, Symbolic
from nnopt.core.target import BYTES_PER_WORD
from nnopt.dialects.nn import Expr
from nnopt.lowering.emit.numbers import Number, dot_of_bytes
from nnopt.lowering.nn_to_linalg import scalars
from nnopt.lowering.nn_to_linalg.algorithms.panels import Panels, WordPanels
from nnopt.lowering.nn_to_linalg.epilogue import Epilogue
from nnopt.lowering.nn_to_linalg.generics import Generic, loop_symbols, stride_along
from nnopt.lowering.nn_to_linalg.tensors import Index, Tensor
from nnopt.schedule.loops import Loops, Schedule, typical
from nnopt.schedule.products import (
    FEWEST_PACKED_COLUMNS,
    GROUPS_PER_TILE,
    NARROWEST_VECTOR,
    lanes_of,
    panel_width,
    schedule_product,
)
from nnopt.schedule.thin_products import (
    LONGEST_UNPACKED,
    dots_margin,
    schedule_dots,
    schedule_two_rows,
    schedule_unpacked,
    two_rows_margin,
    unpacked_rows,
)

Loop = str
Counters = Mapping[Loop, Dim]
Numbers = Sequence[int]
Plan = Callable[[Loops, Numbers, Numbers, Numbers], Schedule]
"""A schedule for a nest, given its rows, its columns and its paired loop."""
Way = tuple[Dim, Callable[["Contraction"], None]]
"""A size that is positive where a way suits, and the function that writes it."""

PAIR = "pair"


@dataclass(frozen=True, eq=False)
class Factor:
    expr: Expr
    loops: Sequence[Loop]
    """Those that it varies along. For a factor that can be packed they are, in order, the axes of a reshape of it."""
    index: Callable[[Counters], Index]
    can_pack: bool


class Contraction:
    """Sorts the loops of a sum of products into rows, columns and the rest, and writes it as one nest.

    The *rows* are the left factor's own loops, and the *columns* the right one's. As a rule the right factor is packed
    in panels, and the columns run along the vectors. That wastes lanes if the columns are few, and a copy if the rows
    are. So few of either make dot products, whose vectors run along the sum, or leave the right factor where it lies.
    """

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
        self.lanes = lanes_of(self.dtype.itemsize, self.kernel.target)
        self.rows, self.columns = self._own(self.left, self.right), self._choose_columns()
        self.grouped: Loop | None = None
        self.group = 1
        """A reduction loop of which each step takes so many terms: two in the loop PAIR, or the bytes of a word."""

    @property
    def weights(self) -> Expr | None:
        return self.kernel.constant_behind(self.right.expr) if self.right.can_pack else None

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

    def _dense_run(self, factor: Factor) -> Dim:
        """How many terms of the sum lie side by side in a factor. It is 0 if none do."""
        run: Dim = 1
        for loop in reversed([loop for loop in self.summed if self.extents[loop] != 1]):
            if self._stride(factor, loop) != run:
                break
            run *= self.extents[loop]
        return 0 if run == 1 else run

    def lower(self) -> None:
        columns = self._size(self.columns)
        shared = [x for x in self.parallel if x in self.left.loops and x in self.right.loops and self.extents[x] != 1]
        is_depthwise = not self.columns and any(self._stride(self.left, loop) == 1 for loop in shared)
        groups = [loop for loop in shared if self._stride(None, loop) == columns] if self.weights is not None else []
        if groups and self.columns and typical(columns) <= self.lanes:
            # Narrow groups lie side by side in a tile, so that it covers whole cache lines. Each has its own vector,
            # unless they are so narrow that spreading the left factor over the lanes is cheaper.
            self.columns = [*groups, *self.columns]
            self.lanes = typical(columns) if typical(columns) >= NARROWEST_VECTOR else self.lanes
            self.by_panels(self._pack(self.columns, GROUPS_PER_TILE * self.lanes), GROUPS_PER_TILE * self.lanes)
        elif is_depthwise or not self.right.can_pack or self._size(self.extents) == 0:
            self._reduce(self._pack(shared, 0) if is_depthwise and self.weights is not None else None, None)
        else:
            self._first_that_suits([*self._shortcuts(), (1, lambda each: each._packing(groups))])

    def _shortcuts(self) -> Iterator[Way]:
        rows, columns, terms = map(self._size, (self.rows, self.columns, self.summed))
        left_run, right_run = self._dense_run(self.left), self._dense_run(self.right)
        is_plain = self.dtype == self.right.expr.dtype
        if is_plain and left_run != 0 and (rows != columns or right_run == 0 or not self.columns):
            yield dots_margin(columns, left_run, terms, self.lanes, instead_of_packing=False), Contraction._by_dots
        if self.weights is not None or not self.columns:
            return
        if right_run != 0:
            margin = dots_margin(rows, right_run, terms, self.lanes, instead_of_packing=True)
            yield margin, lambda each: each._swapped()._by_dots()
        elif is_plain and self._stride(self.right, self.columns[-1]) == 1:
            for most in unpacked_rows(rows):
                margin = dims.minimum(most - rows, LONGEST_UNPACKED - terms) + 1
                yield margin, partial(Contraction._unpacked, most=most)

    def _first_that_suits(self, ways: Sequence[Way]) -> None:
        (margin, write), *others = ways
        for suits in self.kernel.builder.either(margin, 1, self.epilogue.carried):
            if suits:
                write(copy(self))
            else:
                self._first_that_suits(others)

    def _swapped(self) -> Contraction:
        self.left, self.right, self.columns = self.right, self.left, self.rows
        self.rows = self._own(self.left, self.right)
        return self

    def _by_dots(self) -> None:
        """The left factor is dense along the sum, and the right one, which is small, is made so."""
        needs_packing = self.right.can_pack and self._dense_run(self.right) == 0
        packed = self._pack([], 0) if needs_packing else None
        self._reduce(packed, lambda nest, rows, columns, _: schedule_dots(nest, self.kernel.target, rows, columns))

    def _unpacked(self, most: int) -> None:
        """For at most so many rows."""
        self.extents = self.extents | {x: dims.minimum(self.extents[x], LONGEST_UNPACKED) for x in self.summed}
        target = self.kernel.target
        self._reduce(None, lambda nest, rows, columns, _: schedule_unpacked(nest, target, rows, columns, most))

    def _packing(self, groups: Sequence[Loop]) -> None:
        if not self.columns:
            self._reduce(None, None)
            return
        rows, columns = self._size(self.rows), self._size(self.columns)
        self._group_terms()
        width = panel_width(rows, columns, self.dtype.itemsize, self.kernel.target, unfused=self._unfused)
        if columns % width == 0:  # a row's groups share its cache lines
            self.columns = [*groups, *self.columns]
        packed, target = self._pack(self.columns, width), self.kernel.target
        ways: list[Way] = [(1, lambda each: each.by_panels(packed, width))]
        nbytes = dims.product(packed.shape) * packed.dtype.itemsize
        if self.weights is not None and self.group == 1 and len(self.rows) == 1:
            ways.insert(0, (two_rows_margin(rows, nbytes, target), lambda each: each._by_two_rows(packed, width)))
        self._first_that_suits(ways)

    def _by_two_rows(self, packed: Tensor, width: int) -> None:
        target = self.kernel.target
        self._reduce(packed, lambda nest, rows, columns, _: schedule_two_rows(nest, target, rows, columns, width))

    def by_panels(self, packed: Tensor, width: int) -> None:
        def plan(nest: Loops, rows: Numbers, columns: Numbers, paired: Numbers) -> Schedule:
            target, streamed = self.kernel.target, self.weights is not None
            tile = rows, columns, width, self.lanes
            schedule = schedule_product(nest, target, *tile, streamed=streamed, paired=paired, unfused=self._unfused)
            return schedule if self.group == 1 else replace(schedule, depth_unroll=1)  # its steps are long already

        self._reduce(packed, plan)

    def _group_terms(self) -> None:
        """CPUs have instructions that take several terms of a widening product at once."""
        last = next((loop for loop in reversed(self.summed) if self.extents[loop] != 1), None)
        if not (last and last in self.right.loops and self._stride(self.left, last) == 1):
            return
        if self._has_exact_dots() and self.extents[last] % BYTES_PER_WORD == 0:
            self.grouped, self.group = last, BYTES_PER_WORD
        elif self.dtype != self.right.expr.dtype and self.kernel.target.is_x86 and self.extents[last] % 2 == 0:
            self.grouped, self.group = last, 2
            self.extents, self.summed = self.extents | {PAIR: 2}, [*self.summed, PAIR]
            loops = [part for loop in self.right.loops for part in ([loop, PAIR] if loop == last else [loop])]
            self.right = replace(self.right, loops=loops)
        self.extents = self.extents | {last: self.extents[last] // self.group}

    def _has_exact_dots(self) -> bool:
        target = self.kernel.target
        are_bytes = (self.left.expr.dtype, self.right.expr.dtype, self.dtype) == (U8 if target.is_x86 else I8, I8, I32)
        is_exact = target.fuses_dots or self.weights in self.kernel.seven_bits
        return are_bytes and self.weights is not None and target.multiplies_bytes and is_exact

    @property
    def _unfused(self) -> int:
        """The registers that a step takes for its products, and for the ones by which x86 adds those of bytes."""
        return {1: 0, 2: 1, BYTES_PER_WORD: 0 if self.kernel.target.fuses_dots else 2}[self.group]

    def _point(self, loops: Sequence[Loop], index: Index, term: int = 0) -> Counters:
        at: dict[Loop, Dim] = {**dict.fromkeys(self.extents, 0), **dict(zip(loops, index))}
        return at | {self.grouped: at[self.grouped] * self.group + at.get(PAIR, term)} if self.grouped else at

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
        panels = Panels(shape, axes[0], axes[1], axes[2], width, dtype, PAIR in loops)
        if self.weights is not None:
            words = self.grouped and self.group == BYTES_PER_WORD and WordPanels(panels, loops.index(self.grouped))
            return kernel.packed(self.weights, words or panels).seen_through(panels.locate)
        packed = kernel.empty(panels.shape, panels.dtype).seen_through(panels.locate)
        order = [*outer, *depth, *across]
        with kernel.generic([self.extents[loop] for loop in order]) as g:
            value = kernel.element(g, self.right.expr, self.right.index(self._point(order, g.index)))
            g.store(packed[[g.index[order.index(loop)] for loop in loops]], value)
        return packed

    def _reduce(self, packed: Tensor | None, schedule: Plan | None) -> None:
        """Without a `schedule` it is scheduled like any other reduction."""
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

        def step_by_words(g: Generic, total: Number) -> Number:
            """LLVM makes one load of the four."""
            assert packed is not None
            terms = (
                kernel.element(g, left.expr, left.index(self._point(loops, g.index, i))) for i in range(self.group)
            )
            first, *others = (term.convert("extui", i32) for term in terms)
            word = reduce(Number.__or__, (term << 8 * i for i, term in enumerate(others, 1)), first)
            return dot_of_bytes([(word, g.load(packed[positions(g, right.loops)]))], total)

        def plan(g: Generic, nest: Loops) -> Schedule:
            nest = replace(nest, itemsize=self.dtype.itemsize)  # as for the panels, whatever the epilogue touches
            pair = [PAIR] if PAIR in loops else []
            assert schedule is not None
            return schedule(nest, *(g.numbers(positions(g, some)) for some in (self.rows, self.columns, pair)))

        parallel, summed = ([self.extents[loop] for loop in some] for some in (self.parallel, self.summed))
        add = step_by_words if self.group == BYTES_PER_WORD else step
        with kernel.reduction(parallel, summed, (0, self.dtype), add, plan if schedule else None) as (g, total):
            self.epilogue.store(g, self.result(self._point(self.parallel, g.index)), total)
