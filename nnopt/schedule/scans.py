"""How a scan that runs as one kernel is cut into blocks of channels."""

from collections.abc import Sequence
from typing import NamedTuple

from nnopt.core.machine import Machine
from nnopt.core.shapes import dims
from nnopt.core.shapes.dims import Dim, ceil_div
from nnopt.schedule.loops import PARALLEL_CYCLES, even_block, typical
from nnopt.schedule.nests import MOST_VECTORS

STATE_COPIES = 6
"""L1 holds a block's state this many times, which leaves room for its factors, its temporaries and the passing rows."""
MOST_STEP_OPS = 160
"""A step with more ops than this would make one kernel that is slow to compile, out of many that can be shared."""
MOST_STEPS_WITHOUT_ROWS = 1024
"""A scan that neither reads nor stacks rows is one kernel up to this many steps. A longer one stays interruptible."""
FEWEST_STEPS_TO_TURN = 8
"""With fewer steps than this, moving the channels to the last axis and back takes longer than it saves."""
VECTOR_CYCLES = 8
"""A step is taken to need this many cycles for each vector of its state, in deciding whether threads share a scan."""


class ScanPlan(NamedTuple):
    blocks: tuple[int, ...]
    """A block has this many positions along each of the channel axes."""
    channels_last: bool
    """If it is set, a block's values are stored with the last channel axis last, so that vectors run along it."""
    parallel: bool


def fits_in_cache(channel_bytes: Dim, machine: Machine) -> bool:
    """Says whether the values of a single channel are sure to stay in L1, where one thread is best left with them."""
    return dims.is_at_least(machine.l1_bytes // 2, channel_bytes)


def plan_scan(
    channels: Sequence[Dim], elements: Dim, itemsize: int, steps: Dim, machine: Machine, *, may_turn: bool
) -> ScanPlan:
    """Plans a scan whose largest value has `elements` elements at each position of its channel axes.

    `may_turn` says that the rows of its sequences are dense along the last channel axis.
    """
    if not channels:
        return ScanPlan((), channels_last=False, parallel=False)
    lanes, each, last = machine.lanes(itemsize), typical(elements), channels[-1]
    fills_vectors = last >= lanes if isinstance(last, int) else each < lanes
    is_worth_turning = typical(steps) >= FEWEST_STEPS_TO_TURN and lanes * each * itemsize <= machine.l1_bytes // 2
    channels_last = may_turn and fills_vectors and is_worth_turning
    most_cycles = dims.bounds(dims.product([*channels, elements, steps]))[1] * VECTOR_CYCLES / lanes
    parallel = machine.threads > 1 and most_cycles >= PARALLEL_CYCLES

    room = machine.l1_bytes // (STATE_COPIES * each * itemsize)
    if parallel:
        room = min(room, ceil_div(typical(dims.product(channels)), machine.threads))
    # From the last axis outwards, each takes as many of the `room` channels as it can.
    blocks: list[int] = []
    for number, size in reversed(list(enumerate(channels))):
        unit = 1
        is_along_vectors = not blocks and (channels_last or each == 1)
        if is_along_vectors:  # It takes whole tiles if there is room for one, and otherwise whole vectors.
            unit = MOST_VECTORS * lanes if room >= MOST_VECTORS * lanes else lanes
        shared_by = machine.threads if parallel and number == 0 else 1
        block = _block_along(size, unit, room, shared_by)
        blocks.insert(0, block)
        leaves_room = block == size and not (channels_last and each > 1)
        room = room // block if leaves_room else 1
    return ScanPlan(tuple(blocks), channels_last, parallel)


def _block_along(size: Dim, unit: int, room: int, threads: int) -> int:
    """Gives a block of whole units that fits the room if one unit does, and cuts a fixed axis evenly for threads."""
    units = max(room // unit, 1)
    if not isinstance(size, int):
        return units * unit
    units = even_block(max(ceil_div(size, unit), 1), units, threads)
    return max(min(units * unit, size), 1)
