"""A whole scan as one kernel. Each block of its channels takes all the steps by itself, with its state in L1.

    for each block of channels, in parallel:
        copy the initial state into scratch memory, and compute what is the same in all steps
        for each step:
            a nest for each sum, each carried value, each stacked row, and each value that is read several times
        copy the state to the results

All other work is done where it is used, as in any kernel. A scan without channels is a single block.
"""

from __future__ import annotations

from collections.abc import Sequence

from nnopt.core.errors import Error
from nnopt.core.shapes import dims
from nnopt.core.shapes.dims import Dim
from nnopt.dialects import nn
from nnopt.dialects.nn import Apply, Expr
from nnopt.dialects.nn.channels import Carried, Channels, Last, OfScan, Stacked, StepNumber, row_position, step_shape
from nnopt.lowering.emit.branches import if_positive
from nnopt.lowering.emit.numbers import Number
from nnopt.lowering.nn_to_linalg.epilogue import Epilogue, Rows
from nnopt.lowering.nn_to_linalg.generics import Generic
from nnopt.lowering.nn_to_linalg.kernel import KernelBuilder
from nnopt.lowering.nn_to_linalg.registry import algorithm_for
from nnopt.lowering.nn_to_linalg.tensors import Index, Tensor, roots
from nnopt.schedule.graphs import MOST_FUSED_OPS
from nnopt.schedule.scans import ScanPlan, plan_scan


def lower_scan(kernel: KernelBuilder) -> None:
    # The stacks come first, so that one which reads the old state does so before that is overwritten.
    results = sorted(kernel.results, key=lambda result: isinstance(result.operator, Last))
    channels, scan = Channels(results), results[0].operator
    assert isinstance(scan, OfScan)
    elements, itemsize = channels.elements_per_channel(), channels.itemsize()
    plan = plan_scan(channels.sizes, elements, itemsize, scan.length, kernel.target, may_turn=channels.ends_every_row())
    counts = [dims.ceil_div(size, block) for size, block in zip(channels.sizes, plan.blocks)]
    if any(len(channels.of[result]) < len(counts) for result in results):  # These have elements even with no channels.
        counts = [dims.maximum(count, 1) for count in counts]
    for numbers in kernel.builder.loops(counts, roots(*kernel.outputs), parallel=plan.parallel, barrier=True):
        with kernel.builder.alone():
            _Block(kernel, channels, plan, numbers).lower(scan.length)


class _Block:
    """This writes the code for one block of channels, whose position along each channel axis is in `numbers`."""

    def __init__(self, kernel: KernelBuilder, channels: Channels, plan: ScanPlan, numbers: Sequence[Dim]) -> None:
        self.kernel, self.channels, self.plan, self.numbers = kernel, channels, plan, numbers
        self.outputs = dict(zip(kernel.results, kernel.outputs))
        self.updates = _updates_of(channels)
        self.nests = _values_with_nests(channels, self.updates)

    def lower(self, length: Dim) -> None:
        kernel, varying = self.kernel, self.channels.varying
        state = {now: self._scratch(now) for now in self.updates.values()}
        for x, tensor in [*state.items(), *((x, self._scratch(x)) for x in self.nests if x not in varying)]:
            self._compute(x, tensor)
        steps = [x for x in self.nests if x in varying]
        places = {x: self._place(x, steps[number + 1 :], state) for number, x in enumerate(steps)}

        for step in kernel.builder.loop(0, length, roots(*places.values(), *state.values()), barrier=True):
            for x in self.channels.order:
                position = step if isinstance(x.operator, StepNumber) else row_position(x, step)
                if position is not None:
                    kernel.positions[x] = position
            for x, tensor in places.items():
                if isinstance(x.operator, Stacked):
                    self._write_result(x, x, step)
                else:
                    self._compute(x, tensor)
            for x, now in self.updates.items():
                if places[x] is not state[now]:
                    self._map(x, state[now], self._rows(now))

        for last in self.outputs:
            if isinstance(last.operator, Last):
                self._write_result(last, last.operands[0])

    def _place(self, x: Expr, later: Sequence[Expr], state: dict[Expr, Tensor]) -> Tensor:
        """Gives the tensor that a nest of the step writes. A next value replaces the old one at once if it can."""
        if isinstance(x.operator, Stacked):
            return self.outputs[x]
        now = self.updates.get(x)
        if now is None:
            return self._scratch(x)
        is_read_later = any(self._reads(other, now, in_place=True) for other in later)
        return self._scratch(now) if is_read_later or self._reads(x, now, in_place=False) else state[now]

    def _reads(self, nest: Expr, now: Expr, *, in_place: bool) -> bool:
        """Says whether a nest reads a carried value. Without `in_place`, the element that it writes does not count."""
        pending, seen = [(operand, in_place) for operand in _read_by(nest)], set()
        while pending:
            x, counts = pending.pop()
            if x is now and counts:
                return True
            if (x, counts) not in seen and x not in self.nests and not isinstance(x.operator, Carried):
                seen.add((x, counts))
                moves = not isinstance(x.operator, nn.Elementwise)
                pending += [(operand, counts or moves) for operand in x.operands]
        return False

    def _rows(self, x: Expr, step: Dim = 0) -> Rows:
        """Gives the part of a value that belongs to this block."""
        starts: list[Dim] = [0] * x.rank
        sizes, most = list(step_shape(x)), list(step_shape(x))
        if isinstance(x.operator, Stacked):
            starts[0] = step
        for axis, channel in self.channels.of[x].items():
            size, block = self.channels.sizes[channel], self.plan.blocks[channel]
            starts[axis], most[axis] = self.numbers[channel] * block, block
            is_full = isinstance(size, int) and size > 0 and size % block == 0
            sizes[axis] = block if is_full else dims.minimum(block, size - starts[axis])
        return Rows(starts, sizes, most)

    def _scratch(self, x: Expr) -> Tensor:
        rows, own = self._rows(x), self.channels.of[x]
        turned = len(self.channels.sizes) - 1 if self.plan.channels_last else -1
        order = sorted(range(x.rank), key=lambda axis: own.get(axis) == turned)

        def locate(index: Index) -> Index:
            inside = rows.in_box(index)
            return [inside[axis] for axis in order]

        return self.kernel.empty([rows.most[axis] for axis in order], x.dtype).seen_through(locate)

    def _compute(self, x: Expr, tensor: Tensor) -> None:
        """Writes the nest of a value, which later nests then load."""
        if isinstance(x, Apply) and _is_sum(x):
            _lower_sum(Epilogue(self.kernel, x, [(x, tensor)], self._rows(x)))
        else:
            self._map(x, tensor, self._rows(x))
        self.kernel.stored[x] = tensor

    def _write_result(self, result: Expr, value: Expr, step: Dim = 0) -> None:
        """All the blocks along an axis that a result lacks have computed the same, so only the first one writes it."""
        own, tensor = self.channels.of[result].values(), self.outputs[result]
        distance = sum(number for channel, number in enumerate(self.numbers) if channel not in own)
        for _ in if_positive(self.kernel.builder, 1 - distance, roots(tensor)):
            self._map(value, tensor, self._rows(result, step))

    def _map(self, x: Expr, tensor: Tensor, rows: Rows) -> None:
        with self.kernel.generic(rows.sizes, is_in_l1=True) as g:
            index = rows.in_tensor(g.index)
            if isinstance(x, Apply) and isinstance(x.operator, OfScan) and x not in self.kernel.stored:
                value = self.kernel.element(g, x.operands[-1], nn.operand_index(x, -1, index))
            else:
                value = self.kernel.element(g, x, index)
            g.store(tensor[index], value)


def _read_by(x: Expr) -> Sequence[Expr]:
    """Gives the operands whose elements go into a value. A `Last` only names its first operand."""
    return x.operands[-1:] if isinstance(x.operator, Last) else x.operands


def _updates_of(channels: Channels) -> dict[Expr, Expr]:
    """Maps the value whose nest gives the next state to the `Carried` that it replaces.

    That is the step's own result where it is elementwise work, so that other nests can read it in the state's memory.
    Otherwise it is the `Last`, whose nest copies that result.
    """
    updates: dict[Expr, Expr] = {}
    for last in channels.computed:
        if isinstance(last.operator, Last):
            now, following = last.operands
            is_own = isinstance(following.operator, nn.Elementwise) and following in channels.varying
            updates[following if is_own and following.type == now.type and following not in updates else last] = now
    return updates


def _values_with_nests(channels: Channels, updates: dict[Expr, Expr]) -> dict[Expr, None]:
    """Chooses the values that are stored, in an order in which they can be computed."""
    chosen: set[Expr] = set()
    # Going from the results backwards, it learns three things of each value before it decides on that: which nests
    # read it, whether one of them reads an element twice, and how many ops lie between it and the furthest of them.
    homes: dict[Expr, set[Expr]] = {x: set() for x in channels.order}
    reread: set[Expr] = set()
    depths = dict.fromkeys(channels.order, 0)
    for x in reversed(channels.order):
        if x in updates or isinstance(x.operator, Stacked) or _is_sum(x):
            chosen.add(x)
        elif isinstance(x.operator, OfScan) or not homes[x]:
            continue
        else:
            is_repeated = x in reread or (x not in channels.varying and not channels.varying.isdisjoint(homes[x]))
            if x in channels.given:
                is_stored = is_repeated and _gains_from_a_copy(x, channels)
            else:
                is_shared = x.type.size != 1 and (is_repeated or len(homes[x]) > 1)
                is_stored = (is_shared and not isinstance(x.operator, nn.VIEWS)) or depths[x] >= MOST_FUSED_OPS
            if is_stored:
                chosen.add(x)
        is_row = x in channels.given and isinstance(x.operator, nn.Gather)
        for operand in x.operands[:1] if is_row else _read_by(x):
            homes[operand] |= {x} if x in chosen else homes[x]
            depths[operand] = max(depths[operand], 1 if x in chosen else depths[x] + 1)
            if _rereads(x, operand) or (x in reread and x not in chosen):
                reread.add(operand)
    return {x: None for x in channels.order if x in chosen}


def _gains_from_a_copy(x: Expr, channels: Channels) -> bool:
    """Says whether a given value lies in memory and runs along the vectors. Its copy is dense along those."""
    is_in_memory = x.operator is None or (bool(x.operands) and not isinstance(x.operator, nn.Broadcast))
    last_channel = len(channels.sizes) - 1
    return is_in_memory and last_channel in channels.of.get(x, {}).values()


def _is_sum(x: Expr) -> bool:
    """Says whether a value needs loops of its own. An outer product sums nothing, and is computed where it is used."""
    if isinstance(x.operator, nn.Einsum) and not x.operator.widen:
        left, right, result = x.operator.terms
        return not set(left + right) <= set(result)
    return x.operator is not None and x.operator.has_loops


def _rereads(x: Expr, operand: Expr) -> bool:
    """Says whether computing all of a value takes some elements of its operand more than once."""
    if isinstance(x.operator, nn.Einsum):
        return dims.product(x.operator.sizes(*(each.type for each in x.operands)).values()) != operand.type.size
    return not dims.is_at_least(operand.type.size, dims.product(step_shape(x)))


def _lower_sum(epilogue: Epilogue) -> None:
    kernel, anchor, rows = epilogue.kernel, epilogue.anchor, epilogue.rows
    operator = anchor.operator
    if isinstance(operator, nn.Reduce):
        algorithm_for(operator).lower(epilogue, operator)
        return
    if not isinstance(operator, nn.Einsum) or operator.widen:
        raise Error(f"nn.{operator.name} cannot be inside a scan that is one kernel")
    # A product within a channel reuses nothing, so it is a plain sum, with none of the planner's tiles and panels.
    *inputs, output = operator.terms
    sizes = operator.sizes(*(operand.type for operand in anchor.operands))
    summed = [letter for letter in sizes if letter not in output]

    def step(g: Generic, total: Number) -> Number:
        at = dict(zip([*output, *summed], rows.in_tensor(g.index)))
        a, b = (kernel.element(g, x, [at[letter] for letter in term]) for x, term in zip(anchor.operands, inputs))
        return a.fma(b, total)

    with kernel.reduction(rows.sizes, [sizes[letter] for letter in summed], (0, anchor.dtype), step) as (g, total):
        epilogue.store(g, rows.in_tensor(g.index), total)
