"""Products and lookups on narrow weights.

Threads share a product by columns. A few rows wait on memory, so each decodes the weights in registers as they stream
past. Many rows decode a task's columns once, and then use the usual float32 tiles on them. Where the file allows it,
the rows are rounded to bytes instead, and each run of codes is one integer dot product.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial, reduce

from xdsl.dialects.builtin import f32, i32

from nnopt.core.dtypes import F32, I32
from nnopt.core.shapes import dims
from nnopt.core.shapes.dims import Dim
from nnopt.core.shapes.regrouping import unflatten
from nnopt.dialects import nn
from nnopt.lowering.emit.branches import first_of
from nnopt.lowering.emit.numbers import Number, dot
from nnopt.lowering.nn_to_linalg.algorithms.codes import Decoder
from nnopt.lowering.nn_to_linalg.epilogue import Epilogue
from nnopt.lowering.nn_to_linalg.generics import Generic
from nnopt.lowering.nn_to_linalg.registry import algorithm
from nnopt.lowering.nn_to_linalg.tensors import Index, Tensor, roots
from nnopt.schedule.loops import Loops
from nnopt.schedule.narrow import (
    DECODED_PANELS,
    INTEGER_TILES,
    NarrowPlan,
    integer_tiles,
    plan_narrow,
    row_by_row,
    way_for_codes,
)
from nnopt.schedule.products import Tiling, schedule_inner_product
from nnopt.schedule.schedule import Schedule
from nnopt.schedule.tiles import usual_panel

Step = Callable[[Generic, Index, Dim, Index, Number], Number]
"""It adds the terms at one position of the reduction's loops to the total of a row and a column."""
Scheduler = Callable[[list[int], list[int], Loops], Schedule]
"""It gives the schedule of a nest from the numbers of its loops over rows and over columns."""

_LARGEST_BYTE = 127
"""The largest element of each run of a row is rounded to this."""
_ROUNDING = 1.5 * 2**23
"""Adding this leaves a small number's nearest integer in the low bits."""
_LEAST_RANGE = 1e-35
"""A run's largest magnitude counts as at least this, so that the reciprocal of its scale cannot overflow."""


def _are_codes(operator: nn.Narrow) -> bool:
    return operator.bits < 16


def matmul_flops(op: nn.Apply) -> Dim:
    return 2 * op.type.size * op.operands[0].shape[-1]


@algorithm(nn.NarrowGather, kind="gather", when=_are_codes)
def lower_narrow_gather(epilogue: Epilogue, _: nn.NarrowGather) -> None:
    kernel, anchor = epilogue.kernel, epilogue.anchor
    decoder, indices = Decoder(kernel, anchor), anchor.operands[0]
    with kernel.generic(anchor.shape) as g:
        row = g.checked(kernel.element(g, indices, g.index[:-1]), indices.dtype, decoder.rows, kernel.nodes[anchor])
        epilogue.store(g, g.index, decoder.weight(g, row, g.index[-1]))


@algorithm(nn.NarrowMatMul, kind="matmul", flops=matmul_flops, stores_tiles=True, when=_are_codes)
def lower_narrow_matmul(epilogue: Epilogue, operator: nn.NarrowMatMul) -> None:
    product, machine = _Product(epilogue), epilogue.kernel.target
    decoder = product.decoder
    in_integers = operator.coarse and decoder.form.multiplies_as_bytes
    step, depth = _in_integers(product) if in_integers else _in_floats(product)
    sizes = dims.product(product.rows), decoder.rows, decoder.columns, operator.bits
    for plan in first_of(product.builder, plan_narrow(*sizes, machine, in_integers=in_integers), epilogue.carried):
        for first, width in product.tasks(plan):
            if plan.method == DECODED_PANELS:
                _by_panels(product, first, width, plan)
            else:
                schedule = integer_tiles if plan.method == INTEGER_TILES else row_by_row
                product.reduce(first, width, depth, step, partial(schedule, machine=machine))


class _Product:
    def __init__(self, epilogue: Epilogue) -> None:
        self.epilogue, self.kernel, self.builder = epilogue, epilogue.kernel, epilogue.kernel.builder
        self.x, self.rows = epilogue.anchor.operands[0], epilogue.anchor.shape[:-1]
        self.decoder = Decoder(self.kernel, epilogue.anchor)

    def tasks(self, plan: NarrowPlan) -> Iterator[tuple[Dim, Dim]]:
        """Writes the loop over the tasks, and gives the first column of each and the number of its columns."""
        whole, rest = divmod(self.decoder.rows, plan.task)
        for task in self.builder.loop(0, whole, self.epilogue.carried, parallel=plan.parallel):
            yield task * plan.task, plan.task
        if rest:
            yield whole * plan.task, rest

    def reduce(self, first: Dim, width: Dim, depth: Index, step: Step, plan: Scheduler) -> None:
        rank = len(self.rows)

        def add(g: Generic, total: Number) -> Number:
            return step(g, g.index[:rank], first + g.index[rank], g.index[rank + 1 :], total)

        def schedule(g: Generic, loops: Loops) -> Schedule:
            return plan(g.numbers(g.index[:rank]), g.numbers(g.index[rank : rank + 1]), replace(loops, itemsize=4))

        with self.kernel.reduction([*self.rows, width], depth, (0, F32), add, schedule) as (g, total):
            self.epilogue.store(g, [*g.index[:rank], first + g.index[rank]], total)


def _in_floats(product: _Product) -> tuple[Step, Index]:
    """A step is one word of codes, whose sum is scaled once."""
    decoder, kernel = product.decoder, product.kernel

    def step(g: Generic, row: Index, column: Dim, at: Index, total: Number) -> Number:
        run, word = at
        pairs = []
        for place, code in decoder.centred(g, column, run, word):
            pairs.append((kernel.element(g, product.x, [*row, run * decoder.layout.run + place]), code))
        terms = pairs[0][0] * pairs[0][1]
        for element, code in pairs[1:]:
            terms = element.fma(code, terms)
        return terms.fma(decoder.scale(g, column, run), total)

    return step, [decoder.runs, decoder.layout.words]


def _by_panels(product: _Product, first: Dim, width: Dim, plan: NarrowPlan) -> None:
    decoder, kernel = product.decoder, product.kernel
    layout, lanes, panel = decoder.layout, kernel.target.lanes(), usual_panel(kernel.target)
    digits = decoder.runs, 4, layout.words, decoder.planes
    decoded = kernel.empty([dims.ceil_div(width, panel), *digits, panel], F32)
    decoded = decoded.seen_through(lambda at: [at[0] // panel, *unflatten(at[1], digits), at[0] % panel])
    for vector in product.builder.loop(0, dims.ceil_div(width, lanes), roots(decoded)):
        count = lanes if decoder.is_packed else dims.minimum(lanes, width - vector * lanes)
        with kernel.generic([decoder.runs, layout.words, count]) as g:
            run, word, column = *g.index[:2], vector * lanes + g.index[2]
            for place, code in decoder.centred(g, first + column, run, word):
                g.store(decoded[column, run * layout.run + place], code * decoder.scale(g, first + column, run))

    def step(g: Generic, row: Index, column: Dim, at: Index, total: Number) -> Number:
        return kernel.element(g, product.x, [*row, *at]).fma(g.load(decoded[column - first, *at]), total)

    def schedule(rows: list[int], columns: list[int], loops: Loops) -> Schedule:
        tiling, tasks = Tiling(rows, columns, panel, lanes), dims.ceil_div(decoder.rows, plan.task)
        return replace(schedule_inner_product(loops, kernel.target, tiling, tasks), rows_first=True)

    product.reduce(first, width, [decoder.columns], step, schedule)


def _in_integers(product: _Product) -> tuple[Step, Index]:
    """A step is one run. Its zero comes off in integers, through the sum of the row's bytes, and so cancels exactly."""
    decoder = product.decoder
    layout, is_whole = decoder.layout, decoder.zero is not None and decoder.zero in range(16)
    way, largest_code = way_for_codes(product.kernel.target), 2**layout.bits - 1
    scales, words, sums = _rounded_rows(product, -int(decoder.zero or 0) if is_whole else 1)

    def step(g: Generic, row: Index, column: Dim, at: Index, total: Number) -> Number:
        (run,), pairs = at, []
        for word in range(layout.words):
            codes = decoder.word(g, column, run, word)
            for plane in range(decoder.planes):
                shifted = codes.apply("arith.shrui", layout.bits * plane) if plane else codes
                masked = shifted & largest_code * 0x01010101
                pairs.append((masked, g.load(words[*row, run, word * decoder.planes + plane])))
        products, own = dot(way, largest_code * (_LARGEST_BYTE + 1), pairs), g.load(sums[*row, run])
        if is_whole:
            centred = (products + own).convert("sitofp", f32)
        else:
            zero = decoder.zero_of(g, column, run)
            centred = (-zero).fma(own.convert("sitofp", f32), products.convert("sitofp", f32))
        return (centred * decoder.scale(g, column, run)).fma(g.load(scales[*row, run]), total)

    return step, [decoder.runs]


def _rounded_rows(product: _Product, factor: int) -> tuple[Tensor, Tensor, Tensor]:
    """Gives for each run of each row its scale, its elements as signed bytes, and `factor` times their sum.

    The bytes lie in words as the codes do, with one from each quarter of the run. A run that holds a NaN or an infinity
    has that as its scale.
    """
    kernel, length = product.kernel, product.decoder.layout.run
    runs = [*product.rows, product.decoder.runs]
    scales, inverses, sums = kernel.empty(runs, F32), kernel.empty(runs, F32), kernel.empty(runs, I32)
    words = kernel.empty([*runs, length // 4], I32)

    def quarters(g: Generic) -> list[Number]:
        *row, run, place = g.index
        return [kernel.element(g, product.x, [*row, run * length + i * length // 4 + place]) for i in range(4)]

    def largest(g: Generic, total: Number) -> Number:
        """As integers, magnitudes keep their order, and NaN is the largest."""
        sizes = [x.convert("bitcast", i32) & 0x7FFFFFFF for x in quarters(g)]
        return total.apply("arith.maxui", reduce(lambda a, b: a.apply("arith.maxui", b), sizes))

    def add(g: Generic, total: Number) -> Number:
        word = g.load(words[g.index])
        return total + dot(way_for_codes(kernel.target), _LARGEST_BYTE + 1, [(word.like(0x01010101), word)])

    with kernel.reduction(runs, [length // 4], (0, I32), largest) as (g, total):
        size = total.convert("bitcast", f32).at_least(_LEAST_RANGE)
        g.store(scales[g.index], size * (1 / _LARGEST_BYTE))
        g.store(inverses[g.index], size.like(_LARGEST_BYTE) / size)
    with kernel.generic(words.shape) as g:
        rounded = [x.fma(g.load(inverses[g.index[:-1]]), _ROUNDING).convert("bitcast", i32) for x in quarters(g)]
        g.store(words[g.index], reduce(Number.__or__, ((x & 0xFF) << 8 * i for i, x in enumerate(rounded))))
    with kernel.reduction(runs, [length // 4], (0, I32), add) as (g, total):
        g.store(sums[g.index], total * factor)
    return scales, words, sums
