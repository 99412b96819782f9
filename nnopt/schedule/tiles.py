"""The shape of a product's register tile."""

from nnopt.core.machine import Machine
from nnopt.core.shapes.dims import Dim, ceil_div
from nnopt.core.ways import Way

TALLEST_TILE = 8
"""A tile has at most this many rows, since each row takes an address register."""
TALLEST_NARROW_TILE = 12
"""A tile of one vector may be this tall, since it has so little work for a row that it still gains from more."""
REGISTERS_PER_VECTOR = 8
"""The usual tile gives each of its vectors this many registers, which leaves room for about six rows."""
TYPICAL_ROWS = 840
"""An open number of rows is taken to be this, which every height up to 8 divides, so that no height is favoured."""
LOAD_COST = 0.25
"""A load costs this share of a multiply-add, even where it runs beside one."""
NARROW_ROWS = 6
"""A tile of one vector is slowed down if it has more rows than this, since each waits on the cache for one use."""
NARROW_PENALTY = 1.4
"""Such a tile takes this many times as long as its multiplications would."""
USUAL_PREFERENCE = 0.005
"""Each vector by which a width differs from the usual one adds this share to its cost, which breaks ties."""


def usual_vectors(machine: Machine) -> int:
    return machine.registers // REGISTERS_PER_VECTOR


def usual_panel(machine: Machine) -> int:
    """Gives the columns of the usual tile of float32 totals."""
    return usual_vectors(machine) * machine.lanes()


def tallest(vectors: int, machine: Machine, way: Way | None = None) -> int:
    """Gives the most rows whose totals fit in registers, beside one row of the right factor and a broadcast."""
    spare = 1 + (way or machine.plain_way).spare_registers
    limit = TALLEST_NARROW_TILE if vectors == 1 else TALLEST_TILE
    return max(min((machine.registers - vectors - spare) // vectors, limit), 1)


def panel_width(
    rows: Dim, columns: Dim, itemsize: int, machine: Machine, way: Way | None = None, *, padded: bool = False
) -> int:
    """Chooses the columns of a register tile, which are also those of a panel of the right factor.

    The last tile is narrower if it can be, unless the caller has `padded` the columns to whole tiles.
    """
    lanes, usual = machine.lanes(itemsize), usual_vectors(machine)
    if not isinstance(columns, int):
        return usual * lanes
    needed = max(ceil_div(columns, lanes), 1)
    count = max(rows, 1) if isinstance(rows, int) else TYPICAL_ROWS

    def cost(vectors: int) -> float:
        """Estimates the time of one step of the reduction in all the tiles together, in multiply-adds."""
        tiles = ceil_div(count, tallest(vectors, machine, way))
        height = count / tiles
        total = 0.0
        for start in range(0, needed, vectors):
            width = vectors if padded else min(vectors, needed - start)
            total += tiles * (max(height * width, machine.totals_in_flight) + (height + width) * LOAD_COST)
        if vectors == 1 and height > NARROW_ROWS:
            total *= NARROW_PENALTY
        return total * (1 + USUAL_PREFERENCE * abs(vectors - usual))

    widest = machine.totals_in_flight if rows == 1 else usual + 2
    return lanes * min(range(1, min(needed, widest) + 1), key=cost)
