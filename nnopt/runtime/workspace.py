"""What a call in flight needs to itself: its working memory and its native arguments."""

import ctypes
import weakref
from collections.abc import Sequence

from nnopt.runtime import pool
from nnopt.runtime.memory import HUGE_PAGE


def table(values: Sequence[int]) -> "ctypes.Array[ctypes.c_int64]":
    return (ctypes.c_int64 * len(values))(*values)


class Region(ctypes.Structure):
    """This mirrors `%Region` in regions.ll."""

    _fields_ = (("start", ctypes.c_void_p), ("capacity", ctypes.c_int64), ("asked", ctypes.c_int64))


class Workspace:
    __slots__ = ("__weakref__", "_last_asked", "buffers", "frame", "pointer", "regions")

    def __init__(self, entry: int, weights: int, threads: int, *, words: int, regions: int, known: int = 0) -> None:
        """`words` is the length of the table of buffers, and `known` what every call will ask of the first region."""
        self.buffers, self.regions = table([0] * words), (Region * regions)()
        self.frame = pool.new_frame(
            entry, ctypes.addressof(self.buffers), ctypes.addressof(self.regions), weights, threads
        )
        self.pointer = ctypes.byref(self.frame)
        weakref.finalize(self, _free_all, self.regions).atexit = False
        self._last_asked = [known, *[0] * regions]

    def trim(self) -> None:
        """Keep a region only while one call after another needs most of it."""
        for number, region in enumerate(self.regions):
            if 2 * min(region.asked, self._last_asked[number]) + HUGE_PAGE < region.capacity:
                self._free(region)
            self._last_asked[number], region.asked = region.asked, 0

    def _free(self, region: Region) -> None:
        start, self.frame.held = region.start, self.frame.held - region.capacity
        region.start, region.capacity = None, 0
        pool.free_pages(start)


def _free_all(regions: "ctypes.Array[Region]") -> None:
    for region in regions:
        pool.free_pages(region.start)
