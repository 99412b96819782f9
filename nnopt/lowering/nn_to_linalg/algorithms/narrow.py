"""Products and lookups on narrow weights.

Threads share a product by columns. A few rows wait on memory, so each decodes the weights in registers as they stream
past. Many rows decode a task's columns once, and then run the usual float32 tiles on them. Where the file allows it,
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
from nnopt.lowering.emit.numbers import Number, dot_of_bytes
from nnopt.lowering.nn_to_linalg.algorithms.decoding import Decoder
from nnopt.lowering.nn_to_linalg.epilogue import Epilogue
from nnopt.lowering.nn_to_linalg.generics import Generic
from nnopt.lowering.nn_to_linalg.registry import algorithm
from nnopt.lowering.nn_to_linalg.tensors import Index, Tensor, roots
from nnopt.schedule.loops import Loops, Schedule
from nnopt.schedule.narrow import FEWEST_FOR_PANELS, INTEGER_HEIGHT, integer_tiles, narrow_tasks, row_by_row
from nnopt.schedule.products import lanes_of, schedule_product

Step = Callable[[Generic, Index, Dim, Index, Number], Number]
"""Adds to the total of a row and a column the terms at some position of the reduction's loops."""
Plan = Callable[[list[int], list[int], Loops], Schedule]
"""Given the loops over rows, and that over columns."""

_ROUNDING = 1.5 * 2**23
"""Adding this leaves a small number's nearest integer in the low bits."""
_LEAST_RANGE = 1e-35
"""The reciprocal of a run's scale must not overflow."""


@algorithm(nn.NarrowGather, kind="gather")
def lower_narrow_gather(epilogue: Epilogue, _: nn.NarrowGather) -> None:
    kernel, anchor = epilogue.kernel, epilogue.anchor
    decoder, indices = Decoder(kernel, anchor), anchor.operands[0]
    with kernel.generic(anchor.shape) as g:
        row = g.checked(kernel.element(g, indices, g.index[:-1]), indices.dtype, decoder.rows, kernel.nodes[anchor])
        epilogue.store(g, g.index, decoder.weight(g, row, g.index[-1]))


@algorithm(
    nn.NarrowMatMul, kind="matmul", flops=lambda op: 2 * op.type.size * op.operands[0].shape[-1], stores_tiles=True
)
def lower_narrow_matmul(epilogue: Epilogue, operator: nn.NarrowMatMul) -> None:
    product, target = _Product(epilogue), epilogue.kernel.target
    tasks, count = product.tasks, dims.product(product.rows)
    is_integer = operator.coarse and operator.bits <= 4 and not operator.book
    step, depth = _in_integers(product) if is_integer else _in_floats(product)
    for is_many in product.builder.either(count, INTEGER_HEIGHT if is_integer else FEWEST_FOR_PANELS, product.results):
        plan = partial(integer_tiles if is_many else row_by_row, target=target)
        for first, width in product.columns(tasks.reused if is_many else tasks.streamed):
            if is_many and not is_integer:
                _by_panels(product, first, width)
            else:
                product.reduce(first, width, depth, step, plan)


class _Product:
    def __init__(self, epilogue: Epilogue) -> None:
        self.epilogue, self.kernel, self.builder = epilogue, epilogue.kernel, epilogue.kernel.builder
        self.x, self.rows = epilogue.anchor.operands[0], epilogue.anchor.shape[:-1]
        self.decoder = decoder = Decoder(self.kernel, epilogue.anchor)
        self.results = epilogue.carried
        sizes = dims.product(self.rows), decoder.rows, decoder.columns, decoder.form.bits
        self.tasks = narrow_tasks(*sizes, self.kernel.target)

    def columns(self, width: int) -> Iterator[tuple[Dim, Dim]]:
        """The loop over the tasks: where the columns of each start, and how many they are."""
        count = self.decoder.rows
        for task in self.builder.loop(0, count // width, self.results, parallel=self.tasks.parallel):
            yield task * width, width
        if count % width:
            yield count - count % width, count % width

    def reduce(self, first: Dim, width: Dim, depth: Index, step: Step, plan: Plan) -> None:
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
        first, *others = (
            (kernel.element(g, product.x, [*row, run * decoder.form.run + place]), code)
            for place, code in decoder.centred(g, column, run, word)
        )
        terms = reduce(lambda so_far, pair: pair[0].fma(pair[1], so_far), others, first[0] * first[1])
        return terms.fma(decoder.scale(g, column, run), total)

    return step, [decoder.runs, decoder.form.words]


def _by_panels(product: _Product, first: Dim, width: Dim) -> None:
    decoder, kernel, panel = product.decoder, product.kernel, product.tasks.panel
    form, lanes = decoder.form, lanes_of(4, kernel.target)
    digits = (decoder.runs, *((1, 1, 1) if form.bits == 16 else (4, form.words, decoder.planes)))
    decoded = kernel.empty([dims.ceil_div(width, panel), *digits, panel], F32)
    decoded = decoded.seen_through(lambda at: [at[0] // panel, *unflatten(at[1], digits), at[0] % panel])
    for vector in product.builder.loop(0, dims.ceil_div(width, lanes), roots(decoded)):
        count = lanes if decoder.is_packed else dims.minimum(lanes, width - vector * lanes)
        with kernel.generic([decoder.runs, form.words, count]) as g:
            run, word, column = *g.index[:2], vector * lanes + g.index[2]
            for place, code in decoder.centred(g, first + column, run, word):
                g.store(decoded[column, run * form.run + place], code * decoder.scale(g, first + column, run))

    def step(g: Generic, row: Index, column: Dim, at: Index, total: Number) -> Number:
        return kernel.element(g, product.x, [*row, *at]).fma(g.load(decoded[column - first, *at]), total)

    def plan(rows: list[int], columns: list[int], loops: Loops) -> Schedule:
        repeats = dims.ceil_div(decoder.rows, product.tasks.reused)
        return replace(
            schedule_product(loops, kernel.target, rows, columns, panel, lanes, repeats=repeats), rows_first=True
        )

    product.reduce(first, width, [decoder.columns], step, plan)


def _in_integers(product: _Product) -> tuple[Step, Index]:
    """A step is one run. Its zero comes off in integers, through the sum of the row's bytes, and so cancels exactly."""
    decoder = product.decoder
    form, is_whole = decoder.form, decoder.zero is not None and decoder.zero in range(16)
    scales, words, sums = _rounded_rows(product, -int(decoder.zero or 0) if is_whole else 1)

    def step(g: Generic, row: Index, column: Dim, at: Index, total: Number) -> Number:
        (run,), pairs = at, []
        for word in range(form.words):
            codes = decoder.word(g, column, run, word)
            for plane in range(decoder.planes):
                masked = (codes.apply("arith.shrui", form.bits * plane) if plane else codes) & (
                    2**form.bits - 1
                ) * 0x01010101
                pairs.append((masked, g.load(words[*row, run, word * decoder.planes + plane])))
        dot, own = dot_of_bytes(pairs), g.load(sums[*row, run])
        if is_whole:
            centred = (dot + own).convert("sitofp", f32)
        else:
            centred = (-decoder.zero_of(g, column, run)).fma(own.convert("sitofp", f32), dot.convert("sitofp", f32))
        return (centred * decoder.scale(g, column, run)).fma(g.load(scales[*row, run]), total)

    return step, [decoder.runs]


def _rounded_rows(product: _Product, factor: int) -> tuple[Tensor, Tensor, Tensor]:
    """For each run of each row: a scale, its elements as signed bytes, and `factor` times their sum.

    The bytes lie in words as the codes do, with one from each quarter of the run. A run that holds a NaN or an infinity
    has that as its scale.
    """
    kernel, length = product.kernel, product.decoder.form.run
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
        return total + dot_of_bytes([(word.like(0x01010101), word)])

    with kernel.reduction(runs, [length // 4], (0, I32), largest) as (g, total):
        size = total.convert("bitcast", f32).at_least(_LEAST_RANGE)
        g.store(scales[g.index], size * (1 / 127))
        g.store(inverses[g.index], size.like(127) / size)
    with kernel.generic(words.shape) as g:
        rounded = [x.fma(g.load(inverses[g.index[:-1]]), _ROUNDING).convert("bitcast", i32) for x in quarters(g)]
        g.store(words[g.index], reduce(Number.__or__, ((x & 0xFF) << 8 * i for i, x in enumerate(rounded))))
    with kernel.reduction(runs, [length // 4], (0, I32), add) as (g, total):
        g.store(sums[g.index], total * factor)
    return scales, words, sums
