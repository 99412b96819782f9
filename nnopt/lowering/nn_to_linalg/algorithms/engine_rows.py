"""Many rows of bytes times one tile of a matrix of codes, on a matrix engine.

Each run has scales of its own, so it is a product by itself, which is filled up with zeros to the engine's step. The
sums are the same integers as without the engine.
"""

from nnopt.core.dtypes import F32, I32
from nnopt.core.shapes import dims
from nnopt.core.shapes.dims import Dim
from nnopt.core.shapes.regrouping import flatten
from nnopt.core.ways import ENGINE_SIDE, ENGINE_TILE, Way
from nnopt.lowering.emit.branches import branch
from nnopt.lowering.emit.numbers import Number, dot
from nnopt.lowering.nn_to_linalg.algorithms.byte_rows import ByteRows
from nnopt.lowering.nn_to_linalg.algorithms.decoders import Row
from nnopt.lowering.nn_to_linalg.algorithms.groups import Group
from nnopt.lowering.nn_to_linalg.generics import Generic
from nnopt.lowering.nn_to_linalg.tensors import Tensor, roots
from nnopt.schedule.loops import Loops
from nnopt.schedule.matrices import matrix_tile
from nnopt.schedule.narrow import FEWEST_FOR_ENGINE, engine_for_codes
from nnopt.schedule.schedule import Schedule


class EngineRows(ByteRows):
    def multiply_many(self, group: Group, first: Row, totals: Tensor) -> None:
        way = engine_for_codes(self.kernel.target, self.decoder.run)
        assert way is not None
        for are_few in branch(self.kernel.builder, FEWEST_FOR_ENGINE - group.rows, roots(totals)):
            if are_few:
                super().multiply_many(group, first, totals)
            else:
                self._multiply_on_engine(way, group, first, totals)

    def _multiply_on_engine(self, way: Way, group: Group, first: Row, totals: Tensor) -> None:
        """The codes beyond a run are 0, so it does not matter what the data holds there."""
        kernel, decoder, words = self.kernel, self.decoder, self.decoder.run // way.terms
        data = kernel.empty([dims.ceil_div(totals.shape[0], ENGINE_TILE), ENGINE_TILE, ENGINE_SIDE], way.word)
        data = data.seen_through(lambda at: [at[0] // ENGINE_TILE, at[0] % ENGINE_TILE, at[1]])
        codes = kernel.empty([self.tile // ENGINE_TILE, ENGINE_SIDE, ENGINE_TILE], way.word)
        with kernel.generic(codes.shape) as g:
            g.store(codes[g.index], 0)
        codes = codes.seen_through(lambda at: [at[1] // ENGINE_TILE, at[0], at[1] % ENGINE_TILE])
        numbers = kernel.empty([self.numbers_per_run, self.tile], F32)
        with kernel.generic([group.rows, self.tile]) as g:
            g.store(totals[g.index], 0)

        def add(g: Generic, total: Number) -> Number:
            row, column, word = g.index
            pair = g.load(data[row, word]), g.load(codes[word, column])
            return dot(way, self.largest_product, [pair], total)

        def schedule(g: Generic, loops: Loops) -> Schedule:
            return matrix_tile(loops, [0], [1])

        for at in kernel.builder.loops(decoder.loops, roots(totals, data, codes, numbers)):
            run: Dim = flatten(at, decoder.loops)
            self.unpack_run(way, first, run, codes, numbers)
            with kernel.generic([group.rows, words]) as g:
                g.store(data[g.index], self.word_of_data(g, way, run, group.start + g.index[0], g.index[1]))
            with kernel.reduction([group.rows, self.tile], [ENGINE_SIDE], (0, I32), add, schedule) as (g, products):
                self.add_to_totals(g, run, group, products, numbers, totals)
