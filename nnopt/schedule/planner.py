"""The planner of products: a pure function from sizes, types and a machine to a list of plans.

As a rule the right factor is packed in panels, and its own loops, the *columns*, run along the vectors. That wastes
lanes if the columns are few, and a copy if the *rows* are, which are the left factor's own loops. So few of either
make dot products, whose vectors run along the sum, or leave the right factor where it lies.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from nnopt.core.dtypes import DType
from nnopt.core.machine import Machine, cheapest
from nnopt.core.shapes import dims
from nnopt.core.shapes.dims import Dim
from nnopt.core.ways import ENGINE_SIDE, ENGINE_TILE, WAYS, Way, largest_magnitude
from nnopt.schedule.alternatives import Alternative, possible
from nnopt.schedule.loops import Loops, typical
from nnopt.schedule.matrices import fills_engine, schedule_matrices
from nnopt.schedule.plan import DOTS, IN_PLACE, LOOPS, MATRICES, PANELS, TWO_ROWS, Loop, Operand, Plan, Product
from nnopt.schedule.products import Tiling, schedule_inner_product, schedule_product
from nnopt.schedule.schedule import Schedule
from nnopt.schedule.thin_products import (
    dots_margin,
    schedule_dots,
    schedule_two_rows,
    schedule_unpacked,
    two_rows_margin,
    unpacked_rows,
)
from nnopt.schedule.tiles import panel_width

FEWEST_PACKED_COLUMNS = 8
"""Weights with fewer columns would leave most lanes idle, so the other factor may be the better one to pack."""
GROUPS_PER_TILE = 2
"""A tile of a convolution with narrow groups has this many vectors, which together cover whole cache lines."""
NARROWEST_VECTOR = 4
"""A group with fewer columns than this shares a vector with its neighbours, since a shuffle then costs less."""
SMALLEST_BY_PANEL = 192 * 1024
"""A factor of fewer bytes stays in the cache even if it is packed whole."""
MOST_ROWS_BY_PANEL = 512
"""With more rows, packing takes a small part of the time, and blocks of rows make better use of the cache."""
PANEL_SHARE_OF_L2 = 5 / 8
"""A panel that has just been packed takes at most this share of L2, so that it stays there while the rows pass."""
TASKS_PER_THREAD = 4
"""Unless the panels divide evenly among the threads, each thread needs this many for none to wait long."""
FEWEST_BESIDE_A_REST = 12
"""One thread alone takes the columns that are left over, which shows unless there are this many whole panels."""


def plan_product(product: Product, machine: Machine) -> list[Alternative[Plan]]:
    """A product of fixed sizes gets one plan. Open sizes may get several, of which each call takes one."""
    sides = max(_Sides(product, swapped=False), _Sides(product, swapped=True), key=_Sides.merit)
    if sides.groups and sides.columns and typical(product.size(sides.columns)) <= machine.lanes(product.dtype.itemsize):
        return [Alternative(_narrow_groups(sides, machine))]
    if sides.is_depthwise:
        plan = sides.plan(LOOPS, machine)
        return [Alternative(replace(plan, packs=True, across=sides.shared) if sides.has_weights else plan)]
    if not sides.right.can_pack or product.size(product.extents) == 0:
        return [Alternative(sides.plan(LOOPS, machine))]
    on_engine = _on_engine(sides, machine)
    if on_engine is not None:
        return [Alternative(on_engine)]
    return possible([*_without_panels(sides, machine), *_with_panels(sides, machine)])


def schedule_for(
    plan: Plan, loops: Loops, machine: Machine, rows: Sequence[int], columns: Sequence[int], *, has_weights: bool
) -> Schedule:
    """Schedules the nest that was written for a plan, in which its rows and columns have these numbers."""
    if plan.method == DOTS:
        return schedule_dots(loops, machine, rows, columns)
    if plan.method == IN_PLACE:
        return schedule_unpacked(loops, machine, rows, columns, plan.most_rows)
    if plan.method == MATRICES:
        return schedule_matrices(loops, machine, rows, columns)
    if plan.method == TWO_ROWS:
        return schedule_two_rows(loops, machine, rows, columns, plan.panel)
    assert plan.method == PANELS, "plain loops are scheduled as any other reduction is"
    tiling = Tiling(rows, columns, plan.panel, plan.lanes, WAYS[plan.way], has_weights or plan.fetches_source)
    if plan.by_panel:
        return schedule_inner_product(loops, machine, tiling, repeats=FEWEST_BESIDE_A_REST)
    return schedule_product(loops, machine, tiling)


def way_for(types: tuple[DType, DType, DType], largest_product: int, machine: Machine, terms: Dim = 0) -> Way:
    """Gives the cheapest way that is exact for these types, given a bound on the magnitude of each product.

    Its step must divide the number of `terms` that lie side by side. Every step divides the default.
    """
    fitting = (way for way in machine.word_ways if way.types == types and terms % way.terms == 0)
    return cheapest([machine.plain_way, *(way for way in fitting if way.is_exact(largest_product))])


@dataclass(frozen=True)
class _Sides:
    """This is a product, once it is settled which factor is the left one."""

    product: Product
    swapped: bool

    @property
    def left(self) -> Operand:
        return self.product.factors[1 if self.swapped else 0]

    @property
    def right(self) -> Operand:
        return self.product.factors[0 if self.swapped else 1]

    @property
    def has_weights(self) -> bool:
        return self.right.can_pack and self.right.weights is not None

    def _parallel(self, *, in_left: bool, in_right: bool) -> tuple[Loop, ...]:
        loops = (loop for loop in self.product.parallel if self.product.extents[loop] != 1)
        return tuple(x for x in loops if (x in self.left.loops, x in self.right.loops) == (in_left, in_right))

    @property
    def rows(self) -> tuple[Loop, ...]:
        return self._parallel(in_left=True, in_right=False)

    @property
    def shared(self) -> tuple[Loop, ...]:
        """Gives the loops that both factors vary along, such as a batch or the groups of a convolution."""
        return self._parallel(in_left=True, in_right=True)

    @property
    def columns(self) -> tuple[Loop, ...]:
        """Gives the right factor's own loop that is densest in the result, and for weights those that continue it."""
        strides, extents = self.product.strides, self.product.extents
        loops = sorted(self._parallel(in_left=False, in_right=True), key=lambda loop: -typical(strides.get(loop) or 1))
        columns = loops[-1:]
        if self.has_weights:
            for outer in reversed(loops[:-1]):
                if strides.get(outer) != strides.get(columns[0], 0) * extents[columns[0]]:
                    break
                columns.insert(0, outer)
        return tuple(columns)

    @property
    def groups(self) -> tuple[Loop, ...]:
        """Gives the shared loops of weights that lie side by side in the result, as a convolution's groups do."""
        width = self.product.size(self.columns)
        return tuple(loop for loop in self.shared if self.has_weights and self.product.strides.get(loop) == width)

    @property
    def is_depthwise(self) -> bool:
        return not self.columns and any(self.left.strides.get(loop) == 1 for loop in self.shared)

    def merit(self) -> tuple[bool, ...]:
        """Ranks a choice of sides. The right factor runs along the vectors, and weights are packed for nothing."""
        own = self._parallel(in_left=False, in_right=True)
        is_wide = typical(self.product.size(own)) >= FEWEST_PACKED_COLUMNS
        is_dense = any(self.product.strides.get(loop) == 1 for loop in own)
        return self.right.can_pack, self.right.weights is not None and is_wide, is_dense, bool(own)

    def adjacent_terms(self, factor: Operand) -> Dim:
        """Counts the terms of the sum that lie side by side in a factor, or gives 0 if none do."""
        count: Dim = 1
        for loop in reversed([loop for loop in self.product.summed if self.product.extents[loop] != 1]):
            if factor.strides.get(loop) != count:
                break
            count *= self.product.extents[loop]
        return 0 if count == 1 else count

    def plan(self, method: str, machine: Machine) -> Plan:
        return Plan(method, self.rows, self.columns, self.swapped, machine.plain_way.name)


def _narrow_groups(sides: _Sides, machine: Machine) -> Plan:
    """Narrow groups lie side by side in a tile. Each has a vector of its own, unless they are very narrow."""
    width, columns = typical(sides.product.size(sides.columns)), (*sides.groups, *sides.columns)
    lanes = width if width >= NARROWEST_VECTOR else machine.lanes(sides.product.dtype.itemsize)
    plan = sides.plan(PANELS, machine)
    return replace(plan, columns=columns, lanes=lanes, packs=True, across=columns, panel=GROUPS_PER_TILE * lanes)


def _on_engine(sides: _Sides, machine: Machine) -> Plan | None:
    """A matrix engine takes a layer with weights, whose data is then packed too."""
    product, (way, words) = sides.product, _way(sides, machine)
    engine = machine.engine_way(way.types) if words else None
    if engine is None or not sides.has_weights or sides.shared or sides.right.panel:
        return None
    is_summed_in_both = all(loop in sides.left.loops and loop in sides.right.loops for loop in product.summed)
    sizes = product.size(sides.rows), product.size(sides.columns), product.extents[words] // engine.terms
    if words != product.summed[-1] or not is_summed_in_both or not fills_engine(*sizes):
        return None
    plan = Plan(MATRICES, sides.rows, sides.columns, sides.swapped, engine.name, words, ENGINE_SIDE)
    return replace(plan, packs=True, across=sides.columns, panel=ENGINE_TILE)


def _without_panels(sides: _Sides, machine: Machine) -> Iterator[Alternative[Plan]]:
    """Yields the plans for few columns, and for so few rows that packing the right factor would not pay."""
    if sides.right.panel:  # Other kernels share its panels.
        return
    product, lanes = sides.product, machine.lanes(sides.product.dtype.itemsize)
    rows, columns, terms = product.size(sides.rows), product.size(sides.columns), product.size(product.summed)
    in_left, in_right = sides.adjacent_terms(sides.left), sides.adjacent_terms(sides.right)
    is_widening = product.dtype != sides.right.dtype
    if not is_widening and in_left != 0 and (rows != columns or in_right == 0 or not sides.columns):
        plan = replace(sides.plan(DOTS, machine), packs=in_right == 0)
        yield Alternative(plan, dots_margin(columns, in_left, terms, lanes, instead_of_packing=False))
    if sides.has_weights or not sides.columns:
        return
    if in_right != 0:
        turned = replace(sides, swapped=not sides.swapped).plan(DOTS, machine)
        plan = replace(turned, columns=sides.rows, packs=sides.left.can_pack and in_left == 0)
        yield Alternative(plan, dots_margin(rows, in_right, terms, lanes, instead_of_packing=True))
    elif not is_widening and sides.right.strides.get(sides.columns[-1]) == 1:
        for most in unpacked_rows(rows):
            yield Alternative(replace(sides.plan(IN_PLACE, machine), most_rows=most), most - rows + 1)


def _with_panels(sides: _Sides, machine: Machine) -> Iterator[Alternative[Plan]]:
    product, itemsize = sides.product, sides.product.dtype.itemsize
    if not sides.columns:
        yield Alternative(sides.plan(LOOPS, machine))
        return
    rows, width = product.size(sides.rows), product.size(sides.columns)
    way, words = _way(sides, machine)
    panel = sides.right.panel or panel_width(rows, width, itemsize, machine, way)
    columns = (*sides.groups, *sides.columns) if width % panel == 0 else sides.columns  # Groups share cache lines.
    plan = Plan(PANELS, sides.rows, columns, sides.swapped, way.name, words, machine.lanes(itemsize))
    plan = replace(plan, packs=True, across=columns, panel=panel)
    if sides.right.weights is not None and way.terms == 1 and len(sides.rows) == 1:
        others = product.size(loop for loop in sides.right.loops if loop not in columns)
        nbytes = dims.round_up(product.size(columns), panel) * others * sides.right.weights.itemsize
        yield Alternative(replace(plan, method=TWO_ROWS), two_rows_margin(rows, nbytes, machine))
    yield Alternative(_by_panel(sides, plan, machine) or plan)


def _by_panel(sides: _Sides, plan: Plan, machine: Machine) -> Plan | None:
    """A large right factor that is an input, as a layer's weights may be, never goes back to memory in packed form."""
    product = sides.product
    width, terms = product.size(plan.columns), product.size(product.summed)
    is_matrix = len(plan.columns) == 1 and product.size(sides.right.loops) == width * terms
    if sides.has_weights or sides.right.panel or not (product.can_cut and is_matrix):
        return None
    if not isinstance(width, int) or not isinstance(terms, int):
        return None
    column_bytes, rows = terms * product.dtype.itemsize, product.size(plan.rows)
    if width * column_bytes < SMALLEST_BY_PANEL or typical(rows) > MOST_ROWS_BY_PANEL:
        return None
    is_in_one_piece = sides.right.strides.get(plan.columns[0]) == terms
    fitting = int(machine.l2_bytes * PANEL_SHARE_OF_L2) // column_bytes // plan.lanes * plan.lanes
    for panel in range(min(plan.panel, fitting), plan.lanes, -plan.lanes):
        tasks = width // panel
        is_even = tasks % machine.threads == 0 or tasks >= TASKS_PER_THREAD * machine.threads
        if tasks and is_even and (width % panel == 0 or tasks >= FEWEST_BESIDE_A_REST):
            return replace(plan, panel=panel, by_panel=True, fetches_source=is_in_one_piece)
    return None


def _way(sides: _Sides, machine: Machine) -> tuple[Way, Loop]:
    """Gives the way to multiply, and the loop along which it takes its terms if it takes several."""
    product, left, right = sides.product, sides.left, sides.right
    last = next((loop for loop in reversed(product.summed) if product.extents[loop] != 1), "")
    if product.dtype == left.dtype or last not in right.loops or left.strides.get(last) != 1:
        return machine.plain_way, ""
    largest = (left.largest or largest_magnitude(left.dtype)) * (right.largest or largest_magnitude(right.dtype))
    way = way_for((left.dtype, right.dtype, product.dtype), largest, machine, product.extents[last])
    return way, last if way.terms > 1 else ""
