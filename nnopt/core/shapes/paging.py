"""The ports of a model whose cache lies in pages, by which a stream knows such a model.

The code only reads the cache. It gives what a step adds as an output, and whoever holds the cache stores that. So a
call that fails has changed nothing, and rows can share pages.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from nnopt.core.dtypes import I64, Array
from nnopt.core.shapes.ports import Port

POOL = "cache"
"""An input `[pages, ..., positions in a page, depth]`, which holds the keys and values of all layers."""
TABLE = "cache.pages"
"""An input `[rows, n]`, which lists the pages of each row in order. What follows a row's last page is not read."""
LENGTHS = "cache.lengths"
"""An input `[rows]`, which says how many positions each row holds."""
NEW = "cache.new"
"""An output `[..., tokens, depth]`, with the keys and values of the step's real tokens, row after row."""
REAL = "cache.real"
"""An output `[rows, columns]`, which says which of the step's tokens were real."""
HELD = (POOL, TABLE, LENGTHS)


def has_pages(inputs: Sequence[Port], outputs: Sequence[Port]) -> bool:
    """Whether a model has all these ports, in forms that fit each other."""
    ins, outs = ({port.name: port for port in ports} for ports in (inputs, outputs))
    if not (ins.keys() >= set(HELD) and outs.keys() >= {NEW, REAL}):
        return False
    (pool, table, lengths), new, real = (ins[name] for name in HELD), outs[NEW], outs[REAL]
    page = pool.shape[1:]
    is_pool = len(page) >= 2 and all(isinstance(size, int) and size > 0 for size in page)
    fits_pool = (new.dtype, new.shape[:-2], new.shape[-1:]) == (pool.dtype, page[:-2], page[-1:])
    are_lists = table.dtype == lengths.dtype == I64 and len(table.shape) == len(real.shape) == 2
    return is_pool and fits_pool and are_lists and table.shape[:1] == real.shape[:1] == lengths.shape


def rows_in(inputs: Sequence[Port], arrays: Mapping[str, Array]) -> int:
    """The number of rows in a call, from the inputs that are not the cache's."""
    (rows,) = next(port.shape for port in inputs if port.name == LENGTHS)
    given = (arrays[port.name] for port in inputs if port.name in arrays and port.shape[:1] == (rows,))
    return rows if isinstance(rows, int) else next((len(array) for array in given if array.ndim), 1)


def empty_cache(inputs: Sequence[Port], rows: int) -> dict[str, Array]:
    """Gives the inputs for a number of `rows` that hold nothing yet."""
    pool = next(port for port in inputs if port.name == POOL)
    pages = np.empty((0, *pool.shape[1:]), pool.dtype)  # type: ignore[type-var]
    return {POOL: pages, TABLE: np.empty((rows, 0), I64), LENGTHS: np.zeros(rows, I64)}
