"""A cache in pages, as one value, and the ways to make the next one from it. See `nnopt.core.shapes.paging`.

A *column* is a place in the rectangle of ids that a stream is fed, which may hold a token or padding. An *entry* is a
place in a row's list of pages.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from math import prod

import numpy as np

from nnopt.core.dtypes import I64, Array, DType
from nnopt.core.errors import Error, Transient
from nnopt.core.shapes import paging
from nnopt.core.shapes.dims import ceil_div
from nnopt.core.system.calls import FREE_TO_RESERVE
from nnopt.core.system.machine import require_memory
from nnopt.runtime.memory import allocate, release
from nnopt.schedule.memory import MOST_RESERVED_PAGES

NO_PAGE = -1


class Pool:
    """It has room for a fixed number of pages. A page takes memory only once it is written."""

    def __init__(self, count: int, page: tuple[int, ...], dtype: DType) -> None:
        self.page_bytes, self.page_size = prod(page) * dtype.itemsize, page[-2]
        self._region = allocate(count * self.page_bytes)
        self.pages = self._region.view(dtype).reshape(count, *page)
        self.columns = np.zeros((count, self.page_size), I64)
        """For each token, how many columns the stream had been fed before it, those of padding included."""

    def with_room_for(self, count: int) -> Pool:
        """An empty pool for at least `count` such pages, with enough to spare that few streams ever need another."""
        page, dtype = self.pages.shape[1:], self.pages.dtype
        require_memory(count * self.page_bytes, "the state of this stream")
        try:
            return Pool(max(2 * count, min(FREE_TO_RESERVE // self.page_bytes, MOST_RESERVED_PAGES)), page, dtype)
        except Transient:  # the address space is limited
            return Pool(count + count // 4, page, dtype)

    def copy_page(self, page: int, source: Pool, origin: int, positions: int) -> None:
        self.pages[page, ..., :positions, :] = source.pages[origin, ..., :positions, :]
        self.columns[page, :positions] = source.columns[origin, :positions]

    def release(self, pages: Array) -> None:
        """Gives back the memory of these pages, whose numbers must ascend."""
        for run in np.split(pages, np.flatnonzero(np.diff(pages) != 1) + 1) if pages.size else ():
            release(self._region[run[0] * self.page_bytes : (run[-1] + 1) * self.page_bytes])


@dataclass(frozen=True)
class Pages:
    """No field is ever changed, and nor is a position that some row holds.

    An operation writes only where no row reads, so nothing has happened until its result replaces the stream's state.
    Rows may share pages, and one that adds to a shared page copies it first.
    """

    pool: Pool
    table: Array
    """The pages of each row, and NO_PAGE after them."""
    lengths: Array
    length: int = 0
    """How many columns the stream has been fed."""

    @staticmethod
    def empty(pool: Pool, rows: int = 0) -> Pages:
        return Pages(pool, np.empty((rows, 0), I64), np.zeros(rows, I64))

    @staticmethod
    def of(given: Mapping[str, Array], like: Pool) -> Pages:
        """A copy of a cache that comes from outside. Its rows count as padded on the left."""
        pages, table, lengths = (given[name] for name in paging.HELD)
        if len(table) != len(lengths) or not ((lengths >= 0) & (lengths <= table.shape[1] * like.page_size)).all():
            raise Error(f"'{paging.LENGTHS}' must have a length for each row of '{paging.TABLE}' that its pages hold")
        is_used = np.arange(table.shape[1]) * like.page_size < lengths[:, None]
        if not ((table[is_used] >= 0) & (table[is_used] < len(pages))).all():
            raise Error(f"'{paging.TABLE}' names a page that is not among the {len(pages)} of '{paging.POOL}'")
        state = Pages.empty(like.with_room_for(int(is_used.sum())), len(lengths))
        longest = int(lengths.max(initial=0))
        for row, length in enumerate(lengths):
            own = np.moveaxis(pages[table[row, is_used[row]]], 0, -3)
            tokens = own.reshape(*own.shape[:-3], own.shape[-3] * like.page_size, own.shape[-1])[..., :length, :]
            is_real = np.arange(longest)[None] >= longest - length
            state = replace(state, length=0).extended([row], is_real, tokens)
        return state

    def inputs(self, rows: Array) -> dict[str, Array]:
        pages = self.pool.pages[: self.table.max(initial=NO_PAGE) + 1]
        return dict(zip(paging.HELD, (pages, self.table[rows], self.lengths[rows])))

    def tensors(self) -> dict[str, Array]:
        """A copy of the cache with only the pages in use, and zeros in the positions that no row holds."""
        used = np.unique(self.table[self.table != NO_PAGE])
        moved = self._moved_to(Pool(len(used), self.pool.pages.shape[1:], self.pool.pages.dtype))
        return moved.inputs(np.arange(len(self.lengths)))

    def copied(self, more: int = 0) -> Pages:
        """The same cache in a pool of its own, with room for `more` pages."""
        return self._moved_to(self.pool.with_room_for(int(np.count_nonzero(self._users())) + more))

    def _moved_to(self, pool: Pool) -> Pages:
        size, is_used = pool.page_size, self.table != NO_PAGE
        used, numbers = np.unique(self.table[is_used], return_inverse=True)
        filled = np.zeros(len(used), I64)
        np.maximum.at(filled, numbers, (self.lengths[:, None] - np.arange(self.table.shape[1]) * size)[is_used])
        for page, origin in enumerate(used):
            pool.copy_page(page, self.pool, origin, min(filled[page], size))
        table = self.table.copy()
        table[is_used] = numbers
        return replace(self, pool=pool, table=table)

    def _users(self) -> Array:
        """For each page of the pool, how many rows hold it."""
        return np.bincount(self.table[self.table != NO_PAGE], minlength=len(self.pool.pages))

    def extended(self, rows: Sequence[int], is_real: Array, new: Array) -> Pages:
        """The cache after a step of these rows. `is_real` and `new` are its outputs."""
        real_columns, lengths = [own.nonzero()[0] for own in is_real], self.lengths.tolist()
        state = self._with_room([(row, lengths[row], lengths[row] + len(own)) for row, own in zip(rows, real_columns)])
        pool, token = state.pool, 0
        for row, columns in zip(rows, real_columns):
            while len(columns):
                entry, place = divmod(lengths[row], pool.page_size)
                page, count = state.table[row, entry], min(pool.page_size - place, len(columns))
                pool.pages[page, ..., place : place + count, :] = new[..., token : token + count, :]
                pool.columns[page, place : place + count] = self.length + columns[:count]
                lengths[row], token, columns = lengths[row] + count, token + count, columns[count:]
        return Pages(pool, state.table, np.array(lengths, I64), self.length + is_real.shape[1])

    def _with_room(self, spans: Sequence[tuple[int, int, int]]) -> Pages:
        """The same cache, in which each of these rows has pages of its own from a start to an end."""
        size, wanted = self.pool.page_size, []
        held = Counter(self.table.ravel().tolist())
        for row, start, end in spans:
            if end > start:
                first = start // size
                if start % size != 0 and held[self.table.item(row, first)] == 1:
                    first += 1  # the row's last page is its own already
                wanted += [(row, entry) for entry in range(first, ceil_div(end, size))]
        if not wanted:
            return self
        free = np.flatnonzero(self._users() == 0)
        if len(free) < len(wanted):
            return self.copied(len(wanted))._with_room(spans)
        require_memory(
            (len(self.pool.pages) - len(free) + len(wanted)) * self.pool.page_bytes, "the state of this stream"
        )
        wider = max(max(entry for _, entry in wanted) + 1 - self.table.shape[1], 0)
        table = np.pad(self.table, [(0, 0), (0, wider)], constant_values=NO_PAGE)
        for (row, entry), page in zip(wanted, free.tolist()):
            if table[row, entry] != NO_PAGE:
                self.pool.copy_page(page, self.pool, table[row, entry], self.lengths[row] % size)
            table[row, entry] = page
        return replace(self, table=table)

    def selected(self, rows: Array) -> Pages:
        """The cache with these rows. A number one beyond the last row stands for an empty one."""
        table = np.pad(self.table, [(0, 1), (0, 0)], constant_values=NO_PAGE)[rows]
        lengths = np.append(self.lengths, 0)[rows]
        return replace(self, table=table, lengths=lengths, length=self.length if rows.size else 0)._cut(lengths)

    def cut_to_columns(self, length: int) -> Pages:
        """The cache as it was when the stream had been fed `length` columns."""
        lengths = [np.searchsorted(self._columns_of(row), length) for row in range(len(self.lengths))]
        return replace(self._cut(np.array(lengths, I64)), length=length)

    def cut_to_tokens(self, lengths: Array) -> Pages:
        """The cache with only the first tokens of each row. Its columns end with the last token that is left."""
        cut = self._cut(lengths)
        ends = (int(cut._columns_of(row)[-1]) + 1 for row in range(len(lengths)) if lengths[row])
        return replace(cut, length=max(ends, default=0))

    def _cut(self, lengths: Array) -> Pages:
        """Gives the cache with each row cut to its entry of `lengths`."""
        counts = -(-lengths // self.pool.page_size)
        table = self.table[:, : counts.max(initial=0)]
        table = np.where(np.arange(table.shape[1]) < counts[:, None], table, NO_PAGE)
        return replace(self, table=table, lengths=lengths)

    def _columns_of(self, row: int) -> Array:
        """For each token of a row, how many columns the stream had been fed before it."""
        return self.pool.columns[self.table[row]].ravel()[: self.lengths[row]]

    def release_since(self, old: Pages) -> None:
        """Gives back the pages that only the `old` cache used, but for those that the rows will take next."""
        if old.pool is self.pool:
            unneeded = np.flatnonzero(self._users() == 0)[len(self.lengths) + 1 :]
            self.pool.release(unneeded[unneeded <= old.table.max(initial=NO_PAGE)])
