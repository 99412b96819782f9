"""A sum of products of two factors. It is described to the planner, and written once for each plan that comes back."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from nnopt.core.shapes import dims
from nnopt.core.shapes.dims import Dim, Symbolic
from nnopt.core.shapes.regrouping import flatten, unflatten
from nnopt.core.ways import ENGINE_SIDE, ENGINE_TILE, WAYS, Way, largest_magnitude
from nnopt.dialects import nn
from nnopt.dialects.lowered import PlanAttr
from nnopt.dialects.nn import Expr
from nnopt.lowering.emit import attributes
from nnopt.lowering.emit.branches import first_of
from nnopt.lowering.emit.numbers import Number, dot, word_of
from nnopt.lowering.nn_to_linalg import scalars
from nnopt.lowering.nn_to_linalg.algorithms.panels import Panels
from nnopt.lowering.nn_to_linalg.algorithms.stored_forms import stored_type, widened
from nnopt.lowering.nn_to_linalg.epilogue import Epilogue
from nnopt.lowering.nn_to_linalg.generics import Generic, loop_symbols, stride_along
from nnopt.lowering.nn_to_linalg.tensors import Access, Index, Tensor
from nnopt.schedule.loops import Loops
from nnopt.schedule.plan import LOOPS, MATRICES, Loop, Operand, Plan, Product
from nnopt.schedule.planner import plan_product, schedule_for
from nnopt.schedule.schedule import Schedule

Counters = Mapping[Loop, Dim]


@dataclass(frozen=True, eq=False)
class Factor:
    expr: Expr
    loops: Sequence[Loop]
    """It varies along these loops. For a factor that can be packed they are, in order, the axes of its reshape."""
    index: Callable[[Counters], Index]
    can_pack: bool
    panel: int = 0
    """If it is not 0, its packed form must have panels of this width."""


@dataclass(frozen=True)
class Contraction:
    epilogue: Epilogue
    extents: Mapping[Loop, Dim]
    parallel: Sequence[Loop]
    summed: Sequence[Loop]
    factors: tuple[Factor, Factor]
    result: Callable[[Counters], Index]

    def lower(self) -> None:
        kernel = self.epilogue.kernel
        plans = plan_product(self.described(), kernel.target)
        for number, factor in enumerate(self.factors):
            if self._is_widened(factor) and any(plan.rereads(number) for plan, _ in plans):
                kernel.keep(factor.expr)
                plans = plan_product(self.described(), kernel.target)
        for plan in first_of(kernel.builder, plans, self.epilogue.carried):
            if plan.by_panel:
                self._write_by_panel(plan)
            else:
                self.write(plan)

    def write(self, plan: Plan, packed: Tensor | None = None) -> None:
        """A caller who has the right factor in the plan's packed form already passes that."""
        nest = _Nest(self, plan)
        nest.reduce(packed or (nest.pack() if plan.packs else None))

    def _write_by_panel(self, plan: Plan) -> None:
        """Each panel's columns are a product of their own, and a task."""
        kernel, (loop,) = self.epilogue.kernel, plan.columns
        whole, rest = self.extents[loop] // plan.panel, self.extents[loop] % plan.panel
        for number in kernel.builder.loop(0, whole, self.epilogue.carried, parallel=kernel.target.threads > 1):
            self._part(loop, number * plan.panel, plan.panel).write(plan)
        if rest:
            self._part(loop, whole * plan.panel, rest).write(plan)

    def _part(self, loop: Loop, start: Dim, size: Dim) -> Contraction:
        def shifted(index: Callable[[Counters], Index]) -> Callable[[Counters], Index]:
            return lambda at: index({**at, loop: start + at[loop]})

        first, second = (replace(factor, index=shifted(factor.index)) for factor in self.factors)
        return replace(self, extents={**self.extents, loop: size}, factors=(first, second), result=shifted(self.result))

    def place_of(self, factor: Factor, at: Counters) -> Access | None:
        """Gives the place of an element of a factor, if it is in memory. It may be a 16-bit float there."""
        stored = factor.expr.operands[0] if self._is_widened(factor) else factor.expr
        return self.epilogue.kernel.access(stored, factor.index(at))

    def _is_widened(self, factor: Factor) -> bool:
        """Says whether a factor is an input of 16-bit floats, which has no float32 copy so far."""
        kernel, expr = self.epilogue.kernel, factor.expr
        return not kernel.is_stored(expr) and kernel.constant_behind(expr) is None and kernel.is_widened_view(expr)

    def described(self) -> Product:
        """Gives all that the planner may know of it."""
        kernel = self.epilogue.kernel
        probe = dict(zip(self.extents, loop_symbols(list(self.extents.values()))))

        def strides(access: Access | None) -> dict[Loop, Dim]:
            moving = {loop: at for loop, at in probe.items() if isinstance(at, Symbolic)}
            found = {loop: stride_along(access.address, at) for loop, at in moving.items()} if access else {}
            return {loop: stride for loop, stride in found.items() if stride is not None}

        def operand(factor: Factor) -> Operand:
            known = Operand(factor.loops, factor.expr.dtype, can_pack=factor.can_pack, panel=factor.panel)
            weights = kernel.constant_behind(factor.expr)
            if weights is None:  # Asking where weights lie would make them an argument, beside their packed form.
                return replace(known, strides=strides(self.place_of(factor, probe)))
            return replace(known, weights=stored_type(kernel, factor.expr), largest=kernel.parameters[weights].largest)

        first, second = map(operand, self.factors)
        result = strides(self.epilogue.destination(self.result(probe)))
        dtype, can_cut = self.epilogue.anchor.dtype, self.epilogue.can_store_parts
        return Product(self.extents, self.parallel, self.summed, (first, second), dtype, result, can_cut)


class _Nest:
    """It writes a contraction by one plan. Where the way takes several terms, a step of the loop `words` is a word."""

    def __init__(self, contraction: Contraction, plan: Plan) -> None:
        self.contraction, self.plan, self.kernel = contraction, plan, contraction.epilogue.kernel
        self.left, self.right = contraction.factors[::-1] if plan.swapped else contraction.factors
        self.way: Way = WAYS[plan.way]
        self.weights = self.kernel.constant_behind(self.right.expr) if self.right.can_pack else None
        self.extents = dict(contraction.extents)
        if plan.words:
            self.extents[plan.words] //= self.way.terms
        self.spare_words = 0
        """A matrix engine takes its words in whole steps, so both factors are filled up with this many zeros."""
        if plan.method == MATRICES:
            self.spare_words = -dims.static([self.extents[plan.words]])[0] % ENGINE_SIDE
            self.extents[plan.words] += self.spare_words

    def _counters(self, loops: Sequence[Loop], index: Index) -> dict[Loop, Dim]:
        return {**dict.fromkeys(self.extents, 0), **dict(zip(loops, index))}

    def _read(self, g: Generic, factor: Factor, at: Counters) -> Number:
        """Reads one element of a factor where it lies, or one word of them."""
        words, count = self.plan.words, self.way.terms
        if not words:
            return self.kernel.element(g, factor.expr, factor.index(at))
        places = (factor.index({**at, words: at[words] * count + term}) for term in range(count))
        return word_of(self.way, [self.kernel.element(g, factor.expr, index) for index in places])

    def pack(self) -> Tensor:
        """Weights are packed at compile time, and anything else at the start of the kernel."""
        kernel, plan, loops = self.kernel, self.plan, list(self.right.loops)
        # An input keeps the order of its terms, so that they are one dense loop for a transpose to run down.
        order = loops if self.weights is None else self.contraction.summed
        depth = [loop for loop in order if loop in loops and loop in self.contraction.summed]
        outer = [loop for loop in loops if loop not in (*plan.across, *depth)]
        panels = Panels(
            tuple(self.extents[loop] for loop in loops),
            outer=tuple(map(loops.index, outer)),
            columns=tuple(map(loops.index, plan.across)),
            depth=tuple(map(loops.index, depth)),
            width=plan.panel,
            dtype=self.way.word if plan.words else stored_type(kernel, self.right.expr),
            words=loops.index(plan.words) if plan.words else None,
            spare_words=self.spare_words,
        )
        if self.weights is not None:
            return kernel.packed(self.weights, panels).seen_through(panels.locate)
        packed = kernel.empty(panels.shape, panels.dtype).seen_through(panels.locate)
        merged = depth if dims.is_static(self.extents[x] for x in depth) else []
        sizes, single = [self.extents[x] for x in merged], [x for x in (*outer, *depth) if x not in merged]
        extents = [*(self.extents[x] for x in single), dims.product(sizes), *(self.extents[x] for x in plan.across)]
        with kernel.generic(extents) as g:
            before, position, after = g.index[: len(single)], g.index[len(single)], g.index[len(single) + 1 :]
            at = self._counters([*single, *merged, *plan.across], [*before, *unflatten(position, sizes), *after])
            g.store(packed[[at[loop] for loop in loops]], self._read(g, self.right, at))
        return packed

    def _pack_rows(self) -> Callable[[Counters], Access]:
        """Packs the left factor for a matrix engine, so that what one step of a tile reads lies in one piece."""
        kernel, plan = self.kernel, self.plan
        taps = [loop for loop in self.contraction.summed if loop != plan.words]
        rows, sizes = ([self.extents[loop] for loop in some] for some in (plan.rows, taps))
        count, steps = dims.product(rows), self.extents[plan.words] // ENGINE_SIDE
        shape = [dims.ceil_div(count, ENGINE_TILE), *sizes, steps, ENGINE_TILE, ENGINE_SIDE]
        packed = kernel.empty(shape, self.way.word)

        def place(row: Dim, tap: Index, word: Dim) -> Access:
            return packed[row // ENGINE_TILE, *tap, word // ENGINE_SIDE, row % ENGINE_TILE, word % ENGINE_SIDE]

        def copy(first: Dim, steps: Dim, words: Dim, *, is_spare: bool = False) -> None:
            """Writes `words` words into each of `steps` steps of every row, from the word numbered `first` on."""
            if steps != 0 and words != 0:
                with kernel.generic([count, *sizes, steps, words]) as g:
                    row, *tap, step, offset = g.index
                    word = first + step * ENGINE_SIDE + offset
                    at = self._counters([*plan.rows, *taps, plan.words], [*unflatten(row, rows), *tap, word])
                    g.store(place(row, tap, word), 0 if is_spare else self._read(g, self.left, at))

        # The whole steps come first. The last one has the remaining words, and then zeros.
        real = self.extents[plan.words] - self.spare_words
        copy(0, real // ENGINE_SIDE, ENGINE_SIDE)
        copy(real - real % ENGINE_SIDE, 1, real % ENGINE_SIDE)
        copy(real, 1, self.spare_words, is_spare=True)
        return lambda at: place(flatten([at[x] for x in plan.rows], rows), [at[x] for x in taps], at[plan.words])

    def reduce(self, packed: Tensor | None) -> None:
        kernel, contraction, plan, left, right = self.kernel, self.contraction, self.plan, self.left, self.right
        loops, dtype = [*contraction.parallel, *contraction.summed], contraction.epilogue.anchor.dtype
        packed_rows = self._pack_rows() if plan.method == MATRICES else None

        def step(g: Generic, total: Number) -> Number:
            at = self._counters(loops, g.index)
            a = self._read(g, left, at) if packed_rows is None else g.load(packed_rows(at))
            if packed is None:
                b = self._read(g, right, at)
            else:
                b = g.load(packed[[at[loop] for loop in right.loops]])
                b = b if packed.dtype == right.expr.dtype else widened(kernel, b, packed.dtype)
            if plan.fetches_source:  # A tile prefetches what lies a panel beyond its last input, used or not.
                start = contraction.place_of(right, self._counters([], []))
                assert start is not None
                g.load(start)
            if plan.words:
                return dot(self.way, self._largest(left) * self._largest(right), [(a, b)], total)
            a, b = (scalars.compute(nn.Cast(dtype), [x], own.expr.dtype, dtype) for x, own in ((a, left), (b, right)))
            return a.fma(b, total)

        def schedule(g: Generic, nest: Loops) -> Schedule:
            at = self._counters(loops, g.index)
            rows, columns = (g.numbers([at[loop] for loop in some]) for some in (plan.rows, plan.columns))
            # The lanes are those of the panels, whatever types the epilogue touches.
            nest = replace(nest, itemsize=dtype.itemsize)
            return schedule_for(plan, nest, kernel.target, rows, columns, has_weights=self.weights is not None)

        parallel, summed = ([self.extents[x] for x in some] for some in (contraction.parallel, contraction.summed))
        own, labels = None if plan.method == LOOPS else schedule, {attributes.PLAN: PlanAttr(plan)}
        with kernel.reduction(parallel, summed, (0, dtype), step, own, labels) as (g, total):
            contraction.epilogue.store(g, contraction.result(self._counters(contraction.parallel, g.index)), total)

    def _largest(self, factor: Factor) -> int:
        parameter = self.kernel.parameters.get(factor.expr)
        if parameter is None or parameter.largest is None:
            return largest_magnitude(factor.expr.dtype)
        return parameter.largest
