"""The thresholds by which values are placed in memory."""

DEEPEST_VIEW = 16
"""Each use of a view walks all the views that it came from, so a longer chain of them is cut by a copy."""
ROOMIEST_SLOT = 8
"""A buffer prefers a slot of at most this many times its size, and leaves larger ones to others."""
SPARE_BYTES = 4096
"""A slot may be larger by this much in any case, so that all tiny buffers can share."""
LEAST_CAPACITY = 64
"""A stream's buffers start with room for this many positions, so that its first steps do not each move them."""
POSITIONS_IN_PAGE = 96
"""A page of a cache is long enough to repay a softmax of its own, and all heights of register tiles divide it."""
MOST_RESERVED_PAGES = 1024
"""A pool starts with addresses for at most this many pages, since a step that takes a page looks through all."""


def suits_slot(needed: int, slot: int) -> bool:
    return needed <= slot <= ROOMIEST_SLOT * needed + SPARE_BYTES


def capacity_for(length: int) -> int:
    """Gives the number of positions to allocate when a stream's buffers must hold `length` of them.

    A quarter more makes all the moves together cost five times the last. The odd number keeps the heads from
    competing for the same sets of a cache.
    """
    return max(length + length // 4, LEAST_CAPACITY) | 1
