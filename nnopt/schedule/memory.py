"""The thresholds by which values are placed in memory."""

DEEPEST_VIEW = 16
"""Each use of a view walks all the views that it came from, so a longer chain of them is cut by a copy."""
ROOMIEST_SLOT, SPARE_BYTES = 8, 4096
"""A buffer prefers a slot of at most so many times its size and a page more, and leaves larger ones to others."""


def suits_slot(needed: int, slot: int) -> bool:
    return needed <= slot <= ROOMIEST_SLOT * needed + SPARE_BYTES


def capacity_for(length: int) -> int:
    """The positions that a stream's buffers get when they must hold so many.

    A quarter more makes all the moves together cost five times the last. The odd number keeps the heads from
    competing for the same sets of a cache.
    """
    return max(length + length // 4, 64) | 1
