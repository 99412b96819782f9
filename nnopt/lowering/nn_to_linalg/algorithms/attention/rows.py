"""Attention within rows of unequal length. Each row is taken in tiles or along its keys, by how many queries it has.

One pass over the rows checks their sizes and lists the tasks of both methods, so that the threads share only real work.
"""

import math
from typing import NamedTuple

from nnopt.core.dtypes import F32, I32, I64
from nnopt.core.errors import Unsupported
from nnopt.core.shapes import dims
from nnopt.core.shapes.dims import Dim
from nnopt.core.shapes.regrouping import unflatten
from nnopt.dialects import nn
from nnopt.lowering.emit.branches import branch
from nnopt.lowering.emit.numbers import Number
from nnopt.lowering.nn_to_linalg.algorithms.attention.along_keys import Softmaxes
from nnopt.lowering.nn_to_linalg.algorithms.attention.operands import MOST_KEYS, Keys, Operands
from nnopt.lowering.nn_to_linalg.algorithms.attention.tiles import Tile
from nnopt.lowering.nn_to_linalg.epilogue import Epilogue
from nnopt.lowering.nn_to_linalg.generics import Generic
from nnopt.lowering.nn_to_linalg.tensors import Index, roots
from nnopt.schedule.attention import FEWEST_FOR_TILES, blocks_in_rows


class Row(NamedTuple):
    number: Dim
    start: Dim
    """Its first token has this position among all tokens."""
    tokens: Dim
    past: Dim
    """Its past has this many positions."""


class Tasks:
    """This is a list of tasks, in which those of each row follow each other."""

    def __init__(self, x: Operands, rows: Dim, most: Dim) -> None:
        self.kernel, self.rows = x.kernel, rows
        self.owners = x.kernel.empty([most], I64)
        """This holds the row of each task."""
        self.firsts = x.kernel.empty([rows + 1], I64)
        """This holds the first task of each row, and last the number of all."""
        with self.kernel.generic([]) as g:
            g.store(self.firsts[0,], 0)

    def add(self, row: Dim, count: Dim) -> None:
        first = self.firsts.index_at([row])
        with self.kernel.generic([count]) as g:
            g.store(self.owners[first + g.index[0],], g.integer(row))
        with self.kernel.generic([]) as g:
            g.store(self.firsts[row + 1,], g.integer(first + count))

    def of_row(self, row: Dim) -> tuple[Dim, Dim]:
        """Gives the row's first task, and how many it has."""
        first = self.firsts.index_at([row])
        return first, self.firsts.index_at([row + 1]) - first

    def total(self) -> Dim:
        return self.firsts.index_at([self.rows])


def attend_within_rows(epilogue: Epilogue, attention: nn.RowAttention) -> None:
    _RowAttention(epilogue, attention).lower()


class _RowAttention:
    def __init__(self, epilogue: Epilogue, attention: nn.RowAttention) -> None:
        if epilogue.anchor.dtype != F32:
            raise Unsupported(f"nn.row_attention has no code for {epilogue.anchor.dtype.name}")
        self.x = x = Operands(epilogue, attention.within_row, attention.cap)
        self.attention, self.kernel, self.builder = attention, x.kernel, x.kernel.builder
        self.counts, self.given_positions, *self.past = epilogue.anchor.operands[4:]
        (self.rows,), self.node = self.counts.shape, x.kernel.nodes[epilogue.anchor]
        self.page: Dim = 0
        self.columns: Dim = 0
        """A page has `page` positions, and a row has at most `columns` pages."""
        if self.past:
            self.page, self.columns = self.past[0].shape[-2], self.past[2].shape[1]
            x.headroom = (MOST_KEYS - 1).bit_length()
        shared_page = self.page if self.past and self.columns != 1 else None
        self.blocks = blocks_in_rows(dims.product(x.heads), x.depth, bool(self.past), shared_page, x.kernel.target)
        self.most_blocks = dims.ceil_div(self.columns * self.page, self.blocks.along_keys) + 1
        """A row with few queries has at most this many blocks of keys: those of its past, and one for the rest."""
        self.starts, self.lengths = x.kernel.empty([self.rows + 1], I64), x.kernel.empty([self.rows], I64)
        self.pages = x.kernel.empty([self.rows, self.columns], I64)
        self.positions = x.kernel.empty([x.queries], I64)
        """These four hold what the operands say, once it has been checked."""

    def lower(self) -> None:
        x = self.x
        with self.builder.alone():
            tiles = Tasks(x, self.rows, self.rows + x.queries // self.blocks.tiles.queries)
            blocks = Tasks(x, self.rows, self.rows * self.most_blocks)
            self._list(tiles, blocks)
        self._attend_in_tiles(tiles)
        self._attend_along_keys(blocks)

    def _list(self, tiles: Tasks, blocks: Tasks) -> None:
        x, kernel = self.x, self.kernel
        mask_size = nn.mask_size(x.mask.shape)
        if mask_size != 1:
            with kernel.generic([x.queries]) as g:
                position = kernel.element(g, self.given_positions, g.index)
                g.store(self.positions[g.index], g.below(position, mask_size, self.node))
        with kernel.generic([]) as g:
            g.store(self.starts[0,], 0)
        written = [self.starts, tiles.owners, tiles.firsts, blocks.owners, blocks.firsts]
        written += [self.lengths, self.pages] if self.past else []
        for number in self.builder.loop(0, self.rows, roots(*written)):
            start = self.starts.index_at([number])
            with kernel.generic([]) as g:
                count = g.below(kernel.element(g, self.counts, [number]), x.queries - start + 1, self.node)
                g.store(self.starts[number + 1,], count + g.integer(start))
            if self.past:
                self._check_past(number)
            row = self._row(number)
            # Each of these two is 1 or 0, so that a row lists tasks of just one method, and an empty row none.
            has_many = dims.minimum(row.tokens // FEWEST_FOR_TILES, 1)
            has_few = dims.minimum(row.tokens, 1) - has_many
            tiles.add(number, has_many * dims.ceil_div(row.tokens, self.blocks.tiles.queries))
            size = self.blocks.along_keys
            blocks.add(number, has_few * (dims.ceil_div(row.past, size) - self._oldest(row, 0) // size + 1))
        # No token may be left over. The check gives 0, which is what the first start holds already.
        left_over = x.queries - self.starts.index_at([self.rows])
        with kernel.generic([]) as g:
            g.store(self.starts[0,], g.below(g.integer(left_over), 1, self.node))

    def _check_past(self, number: Dim) -> None:
        kernel, (keys, _, table, lengths) = self.kernel, self.past
        room = self.columns * self.page * dims.minimum(keys.shape[0], 1)
        with kernel.generic([]) as g:
            g.store(self.lengths[number,], g.below(kernel.element(g, lengths, [number]), room + 1, self.node))
        length = self.lengths.index_at([number])
        with kernel.generic([dims.minimum(length, 1) if self.columns == 1 else self._pages_for(length)]) as g:
            page = kernel.element(g, table, [number, *g.index])
            g.store(self.pages[number, *g.index], g.below(page, keys.shape[0], self.node))

    def _pages_for(self, length: Dim) -> Dim:
        return dims.ceil_div(length, dims.maximum(self.page, 1))

    def _row(self, number: Dim) -> Row:
        start, end = self.starts.index_at([number]), self.starts.index_at([number + 1])
        return Row(number, start, dims.maximum(end - start, 0), self.lengths.index_at([number]) if self.past else 0)

    def _oldest(self, row: Row, query: Dim) -> Dim:
        """Gives the first position of the past that a query sees. Queries are counted from the start of their row."""
        window = self.attention.window
        return dims.minimum(dims.maximum(row.past + query - window + 1, 0), row.past) if window else 0

    def _own_span(self, row: Row, first: Dim, count: Dim) -> tuple[Dim, Dim]:
        """Gives the first of the row's own tokens that any of these queries sees, and the one after the last."""
        window = self.attention.window
        begin = dims.maximum(first - window + 1, 0) if window else 0
        return begin, first + count if self.attention.causal else row.tokens

    def _past_keys(self, row: Row, head: Index, block: Dim, size: int, oldest: Dim, *, hides: bool) -> Keys:
        """Gives a block of the past, from position `oldest` on. It `hides` what a query's window leaves out."""
        start = dims.maximum(block * size, oldest)
        count = self._up_to(size, dims.maximum(dims.minimum(block * size + size, row.past) - start, 0))
        column = 0 if self.columns == 1 else block * size // dims.maximum(self.page, 1)
        page = self.pages.index_at([row.number, column])

        def masked(g: Generic, at: Index, query: Dim, j: Dim, score: Number) -> Number:
            return self._hidden(g, query - row.start + row.past, start + j, score, causal=False)

        within = start - column * self.page
        masking = masked if hides and self.attention.window else None
        return self.x.block_of(self.past[0], self.past[1], [page, *head], within, count, masking)

    def _own_keys(self, row: Row, head: Index, first: Dim, count: Dim, *, hides: bool) -> Keys:
        """Gives some of the row's own tokens. It `hides` those that come after a query or lie outside its window."""
        x, start = self.x, row.start + first
        hides = hides and bool(self.attention.causal or self.attention.window)

        def masked(g: Generic, at: Index, query: Dim, j: Dim, score: Number) -> Number:
            if x.is_masked:
                places = [
                    0 if size == 1 else g.position(g.load(self.positions[token,]))
                    for size, token in zip((1, 1, *x.mask.shape)[-2:], (query, start + j))
                ]
                score = x.masked(score, x.read(g, x.mask, [row.number, *at], *places))
            return self._hidden(g, query, start + j, score, causal=self.attention.causal) if hides else score

        return x.block_of(x.k, x.v, head, start, count, masked if hides or x.is_masked else None)

    def _hidden(self, g: Generic, query: Dim, key: Dim, score: Number, *, causal: bool) -> Number:
        behind = g.integer(query, I32) - g.integer(key, I32)
        if causal:
            score = (behind < 0).choose(-math.inf, score)
        return (behind < self.attention.window).choose(score, -math.inf) if self.attention.window else score

    def _attend_in_tiles(self, tasks: Tasks) -> None:
        x, builder, blocks = self.x, self.builder, self.blocks.tiles
        heads = dims.product(x.heads)
        for task, part in builder.loops([tasks.total(), heads], x.results, parallel=blocks.parallel):
            row = self._row(tasks.owners.index_at([task]))
            # A row's tasks are dealt out anew, so that the tiles of one head follow each other and share its keys.
            first_task, tiles = tasks.of_row(row.number)
            order, tiles = (task - first_task) * heads + part, dims.maximum(tiles, 1)
            head = unflatten(self._named(order // tiles), x.heads)
            first = self._named(order % tiles) * blocks.queries
            queries = self._up_to(blocks.queries, dims.minimum(blocks.queries, row.tokens - first))
            tile = Tile(x, blocks, head, row.start + first, row.start + first + queries)
            if self.past:
                oldest = self._oldest(row, first)
                for block in builder.loop(oldest // blocks.keys, dims.ceil_div(row.past, blocks.keys), tile.carried):
                    tile.add(self._past_keys(row, head, block, blocks.keys, oldest, hides=True))
            begin, end = self._own_span(row, first, tile.count)
            for block in builder.loop(0, dims.ceil_div(end - begin, blocks.keys), tile.carried):
                start = begin + block * blocks.keys
                count = self._up_to(blocks.keys, dims.minimum(blocks.keys, end - start))
                tile.add(self._own_keys(row, head, start, count, hides=True))
            tile.finish()

    def _named(self, index: Dim) -> Dim:
        """Makes a symbol for an index that is not negative, which keeps its formula out of those that use it."""
        return self.builder.name(self.builder.index(index))

    def _up_to(self, most: int, count: Dim) -> Dim:
        """Spells a count by what it lacks of `most`. Schedules take any index for 0, and so suit a full block."""
        return most - self._named(most - count)

    def _attend_along_keys(self, tasks: Tasks) -> None:
        """Each query is taken by itself, with just the keys that it sees. So nothing needs hiding."""
        x, builder, size = self.x, self.builder, self.blocks.along_keys
        few, parallel = dims.minimum(x.queries, FEWEST_FOR_TILES - 1), self.blocks.tiles.parallel
        softmaxes = Softmaxes(x, self.rows * self.most_blocks * few, 1, max(size, FEWEST_FOR_TILES - 1))
        for *head, task in builder.loops([*softmaxes.key_heads, tasks.total()], softmaxes.carried, parallel=parallel):
            row = self._row(tasks.owners.index_at([task]))
            first_task, count = tasks.of_row(row.number)
            from_end = first_task + count - 1 - task
            for query in builder.loop(0, row.tokens, softmaxes.carried):
                number = self._named(first_task * few + query * count + task - first_task)
                for is_past in branch(builder, from_end if self.past else 0, softmaxes.carried):
                    if is_past:
                        block = self._named(dims.ceil_div(row.past, size) - from_end)
                        keys = self._past_keys(row, head, block, size, self._oldest(row, query), hides=False)
                    else:
                        begin, end = self._own_span(row, query, 1)
                        keys = self._own_keys(row, head, begin, end - begin, hides=False)
                    softmaxes.compute(number, head, keys, row.start + query)
        # A row that was taken in tiles has no tasks here, and so no query to merge.
        for number in builder.loop(0, self.rows, x.results, parallel=parallel):
            row, (first_task, count) = self._row(number), tasks.of_row(number)
            with builder.alone():
                for query in builder.loop(0, row.tokens * dims.minimum(count, 1), x.results):
                    start = self._named(first_task * few + query * count)
                    softmaxes.merge(start, count, row.start + query, self.most_blocks)
