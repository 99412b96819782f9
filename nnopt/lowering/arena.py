"""Planning memory: every allocation becomes a view of the arena, which is a few regions.

Buffers whose lives do not overlap share a slot, the most recently freed one first, because it is still in the cache.
A slot is as large as its largest buffer, which may depend on the open dimensions. What a kernel allocates is its
workspace, which lives for one call; what it allocates in a parallel loop is there once for each thread. The first
thread's copy comes last, in a workspace as in a region, so the runtime can add one for each thread that it has.

The first region holds all that the inputs' shapes give a size to. Each computed symbol has another, which is reserved
once the symbol is known, for the buffers whose sizes it completes.
"""

from __future__ import annotations

import math
import sys
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from xdsl.dialects import memref
from xdsl.dialects.builtin import (
    DYNAMIC_INDEX,
    ArrayAttr,
    DictionaryAttr,
    FunctionType,
    IntegerAttr,
    MemRefType,
    i8,
    i64,
)
from xdsl.dialects.func import CallOp, FuncOp
from xdsl.ir import Attribute, Block, Operation, SSAValue
from xdsl.rewriter import Rewriter

from nnopt.core.program import ALIGNMENT, FENCE_BYTES
from nnopt.core.shapes import dims
from nnopt.core.shapes.dims import Dim, Symbolic
from nnopt.core.target import Target
from nnopt.dialects import nn
from nnopt.dialects.lowered import ReserveOp, ResultOp, SizeOp, ThreadOp
from nnopt.dialects.xdsl_compat.upstream import op_named
from nnopt.lowering.emit import attributes
from nnopt.lowering.emit.builder import INDEX, Builder, itemsize_of
from nnopt.lowering.emit.callees import Callees
from nnopt.lowering.emit.indices import Indices
from nnopt.lowering.emit.memrefs import VIEW_OPS
from nnopt.schedule.loops import typical
from nnopt.schedule.memory import suits_slot

BYTES = MemRefType(i8, [DYNAMIC_INDEX])


def plan_arena(functions: Iterable[FuncOp], target: Target, *, fenced: bool = False) -> Iterator[FuncOp]:
    """With `fenced`, nothing is shared, and each buffer ends at a gap that the runtime can protect.

    Every thread's copies are then planned here, for as many threads as the target has.
    """
    workspaces = _Workspaces()
    for function in functions:
        if function.sym_name.data == attributes.ENTRY:
            _plan_entry(function, workspaces, fenced)
        else:
            workspaces.add(function, _plan_workspace(function, workspaces, target.threads, fenced))
        yield function


def largest(size: Dim) -> Dim | None:
    """A bound on a size that holds at every step of the loops around it; None if there is none to be seen."""
    if not dims.locals_of(size):
        return size
    if (most := dims.bounds(size)[1]) < math.inf:
        return int(most)
    atom = size.atom if isinstance(size, Symbolic) else None
    bounds = [bound for arg in atom.args if (bound := largest(arg)) is not None] if atom and atom.kind == "min" else []
    return dims.minimum(*bounds) if bounds else None


@dataclass
class Space:
    """Memory that is handed out from its start."""

    fenced: bool
    size: Dim = 0
    fences: list[Dim] = field(default_factory=list)
    per_thread: Dim = 0
    """What each thread after the first needs, after its end."""

    def take(self, size: Dim) -> Dim:
        size = dims.maximum(size, 0)  # in a branch that is not taken, the formula need not make sense
        if not self.fenced:
            start, self.size = self.size, self.size + dims.round_up(size, ALIGNMENT)
            return start
        self.fences.append(self.size + dims.round_up(size, FENCE_BYTES))
        self.size = self.fences[-1] + FENCE_BYTES
        return self.fences[-1] - size

    def bound(self, sizes: Mapping[str, Dim]) -> Space:
        size, per_thread = dims.substitute_all((self.size, self.per_thread), sizes)
        return Space(self.fenced, size, list(dims.substitute_all(self.fences, sizes)), per_thread)

    def include(self, other: Space) -> Dim:
        start = self.size
        self.fences += [start + fence for fence in other.fences]
        self.size += dims.maximum(other.size, 0)
        return start

    def end_with(self, others: Sequence[Space]) -> Dim:
        """Spaces that are never in use at once start at the same place, and nothing may come after them."""
        self.per_thread = dims.maximum(0, *dict.fromkeys(other.per_thread for other in others))
        return self.take(dims.maximum(0, *dict.fromkeys(other.size for other in others)))


class _Workspaces:
    """The workspaces of the functions that have been planned, and of those that were compiled apart."""

    def __init__(self) -> None:
        self._callees = Callees()
        self._planned: dict[str, Space | None] = {}
        self._bound: dict[Hashable, Space] = {}

    def add(self, function: FuncOp, space: Space | None) -> None:
        self._callees.add(function)
        self._planned[function.sym_name.data] = space

    def for_call(self, call: CallOp, indices: Indices) -> Space | None:
        """The workspace that a call must pass, in the caller's symbols. None if it passes none."""
        callee = self._callees.of(call)
        space = self._planned.get(callee.name)
        if callee.name not in self._planned and callee.scratch:
            space = Space(fenced=False, size=callee.scratch[0], per_thread=callee.scratch[1])
        if space is None:
            return None
        sizes = callee.sizes_at(call, indices)
        if (key := (callee.name, *sizes.values())) not in self._bound:
            self._bound[key] = space.bound(sizes)
        return self._bound[key]


class _Editor:
    """Replaces the allocations of one function by views."""

    def __init__(self, function: FuncOp) -> None:
        self.function = function
        found = [op for op in function.walk() if op.name in (memref.AllocOp.name, CallOp.name)]
        self.allocs = [op for op in found if isinstance(op, memref.AllocOp)]
        self._calls = [op for op in found if isinstance(op, CallOp)]
        self.prelude, self.indices = Builder(), Indices(function)
        for argument, name in attributes.symbols_of(function).items():
            self.prelude.bind(name, argument)
        shapes = [[largest(dim) or 0 for dim in self.indices.sizes(op, op.dynamic_sizes)] for op in self.allocs]
        self.sizes = [dims.product(shape) * itemsize_of(op.memref) for shape, op in zip(shapes, self.allocs)]

    def calls_into(self, workspaces: _Workspaces) -> dict[CallOp, Space]:
        """The calls that must pass a workspace, each with that space in this function's symbols."""
        spaces = {call: workspaces.for_call(call, self.indices) for call in self._calls}
        return {call: space for call, space in spaces.items() if space is not None}

    @contextmanager
    def workspace(self, space: Space) -> Iterator[SSAValue]:
        """Gives the function a new argument for that space."""
        function, block = self.function, self.function.body.block
        labels = [
            *(entry for _, entry in attributes.arguments_of(function)),
            {attributes.ARENA: nn.DimsAttr((space.size, space.per_thread))},
        ]
        function.arg_attrs = ArrayAttr([DictionaryAttr(dict(entry)) for entry in labels])
        yield block.insert_arg(BYTES, len(block.args))
        function.function_type = FunctionType.from_lists(block.arg_types, [])
        _move_before(next(iter(block.ops)), self.prelude)


def _move_before(position: Operation, builder: Builder) -> None:
    assert position.parent is not None
    position.parent.insert_ops_before([builder.block.detach_op(op) for op in list(builder.block.ops)], position)


def _insert(before: Operation, op: type[Operation] | str, operands: Sequence[SSAValue], type: Attribute) -> SSAValue:
    new = (op_named(op) if isinstance(op, str) else op).create(operands=operands, result_types=[type])
    assert before.parent is not None
    before.parent.insert_op_before(new, before)
    return new.results[0]


def _view(alloc: Operation, memory: SSAValue, offset: SSAValue) -> None:
    (buffer,) = alloc.results
    buffer.replace_all_uses_with(_insert(alloc, "memref.view", [memory, offset, *alloc.operands], buffer.type))
    Rewriter.erase_op(alloc)


def _is_per_thread(op: Operation) -> bool:
    parent = op.parent_op()
    return parent is not None and (attributes.PARALLEL in parent.attributes or _is_per_thread(parent))


def _pass_workspace(call: CallOp, memory: SSAValue, offset: SSAValue, size: SSAValue) -> None:
    call.operands = [*call.operands, _insert(call, "memref.view", [memory, offset, size], BYTES)]


def _plan_workspace(kernel: FuncOp, workspaces: _Workspaces, threads: int, fenced: bool) -> Space | None:
    """It holds the kernel's allocations, and the workspaces of the functions that it calls."""
    editor = _Editor(kernel)
    allocs, calls, index = editor.allocs, editor.calls_into(workspaces), editor.prelude.index
    if not allocs and not calls:
        return None
    shared, private = Space(fenced), Space(fenced)
    offsets = [(private if _is_per_thread(op) else shared).take(size) for op, size in zip(allocs, editor.sizes)]
    starts = {call: private.include(space) for call, space in calls.items() if _is_per_thread(call)}
    others = {call: space for call, space in calls.items() if call not in starts}
    if fenced:
        starts |= {call: shared.include(space) for call, space in others.items()}
        first, *_ = [shared.include(private) for _ in range(threads)]
    else:
        private.per_thread = private.size
        first = shared.end_with([private, *others.values()])
        starts |= dict.fromkeys(others, first)

    def place(op: Operation, offset: Dim) -> SSAValue:
        if not _is_per_thread(op):
            return index(offset)
        own = _insert(op, "arith.muli", [_insert(op, ThreadOp, [], INDEX), index(private.size)], INDEX)
        return _insert(op, "arith.addi", [own, index(first + offset)], INDEX)

    with editor.workspace(shared) as memory:
        for alloc, offset in zip(allocs, offsets):
            _view(alloc, memory, place(alloc, offset))
        for call, space in calls.items():
            _pass_workspace(call, memory, place(call, starts[call]), index(space.size))
    return shared


@dataclass
class Slot:
    sizes: list[Dim]
    free_after: int

    @property
    def typical(self) -> int:
        return max(map(typical, self.sizes))


def _lives(block: Block) -> dict[Operation, tuple[int, int]]:
    """From the first use of each allocation to its last. One that is used in a loop around it lives for all of it."""
    owners: dict[SSAValue, Operation] = {}
    lives: dict[Operation, tuple[int, int]] = {}
    clock = 0

    def walk(block: Block) -> Iterator[Operation]:
        """Yields the allocations that the block uses."""
        nonlocal clock
        for op in block.ops:
            used = [owners[operand] for operand in op.operands if operand in owners]
            if isinstance(op, memref.AllocOp):
                owners[op.results[0]] = op
            elif isinstance(op, VIEW_OPS):
                owners.update(dict.fromkeys(op.results, used[0]) if used else {})
            else:
                clock = start = clock + 1
                inner = [alloc for region in op.regions for alloc in walk(region.block)]
                for alloc in used + [alloc for alloc in inner if not op.is_ancestor(alloc)]:
                    first, last = lives.get(alloc, (start, clock))
                    lives[alloc] = min(first, start), sys.maxsize if isinstance(op, ResultOp) else max(last, clock)
                    yield alloc

    for _ in walk(block):
        pass
    return lives


def _share(sizes: Sequence[Dim], lives: Sequence[tuple[int, int]]) -> tuple[list[Slot], list[int]]:
    """Slots, and the slot of each buffer."""
    slots: list[Slot] = []
    chosen = [0] * len(sizes)
    for i in sorted(range(len(sizes)), key=lives.__getitem__):
        needed = typical(sizes[i])
        free = [number for number, slot in enumerate(slots) if slot.free_after < lives[i][0]]
        fitting = [number for number in free if suits_slot(needed, slots[number].typical)]
        if fitting:
            chosen[i] = max(fitting, key=lambda number: slots[number].free_after)
        elif free:
            chosen[i] = min(free, key=lambda number: abs(slots[number].typical - needed))
        else:
            chosen[i] = len(slots)
            slots.append(Slot([], 0))
        slots[chosen[i]] = Slot([*dict.fromkeys([*slots[chosen[i]].sizes, sizes[i]])], lives[i][1])
    return slots, chosen


@dataclass
class _Region:
    """What lies in one region, by the op that needs it: an allocation, or a call with a workspace."""

    definitions: Sequence[SizeOp]
    """Those that are in scope, of which the last completes its sizes."""
    sizes: dict[Operation, Dim] = field(default_factory=dict)


def _regions_of(entry: FuncOp, sizes: Mapping[Operation, Dim], fenced: bool) -> list[_Region]:
    """When fenced, each buffer of a computed size has a region to itself."""
    regions: dict[Operation | None, _Region] = {None: _Region(())}

    def visit(block: Block, definitions: tuple[SizeOp, ...]) -> None:
        for op in block.ops:
            if isinstance(op, SizeOp):
                definitions += (op,)
            elif op in sizes:
                symbols = dims.symbols_of(sizes[op])
                count = max((i for i, each in enumerate(definitions, 1) if each.symbol.data in symbols), default=0)
                key = None if not count else op if fenced else definitions[count - 1]
                regions.setdefault(key, _Region(definitions[:count])).sizes[op] = sizes[op]
            for inner in (inner for region in op.regions for inner in region.blocks):
                visit(inner, definitions)

    visit(entry.body.block, ())
    return list(regions.values())


def _shared_offsets(
    space: Space,
    sizes: Mapping[Operation, Dim],
    lives: Mapping[Operation, tuple[int, int]],
    callees: Mapping[Operation, Space],
) -> list[Dim]:
    """No two calls run at once, so all their workspaces are one."""
    allocs = [op for op in sizes if not isinstance(op, CallOp)]
    slots, chosen = _share([sizes[op] for op in allocs], [lives.get(op, (0, 0)) for op in allocs])
    places = [space.take(dims.maximum(*slot.sizes)) for slot in slots]
    offsets = {op: places[slot] for op, slot in zip(allocs, chosen)}
    workspace = space.end_with([callees[op] for op in sizes if op in callees])
    return [offsets.get(op, workspace) for op in sizes]


def _plan_entry(entry: FuncOp, needs: _Workspaces, fenced: bool) -> None:
    editor, lives = _Editor(entry), _lives(entry.body.block)
    callees: dict[Operation, Space] = dict(editor.calls_into(needs).items())
    sizes: dict[Operation, Dim] = dict(zip(editor.allocs, editor.sizes))
    sizes.update({call: space.size for call, space in callees.items()})
    for number, region in enumerate(_regions_of(entry, sizes, fenced)):
        space = Space(fenced)
        if not fenced:
            offsets = _shared_offsets(space, region.sizes, lives, callees)
        elif number:
            offsets, space.size = [0], dims.maximum(0, *region.sizes.values())
        else:
            offsets = [space.include(callees[op]) if op in callees else space.take(sizes[op]) for op in region.sizes]
            entry.attributes[attributes.FENCES] = nn.DimsAttr(tuple(space.fences))
        if region.sizes:
            _reserve(entry, number, region, space, offsets)


def _reserve(entry: FuncOp, number: int, region: _Region, space: Space, offsets: Sequence[Dim]) -> None:
    """The first region is reserved at the start, and any other just before its first use, after the checks."""
    builder, top = Builder(), entry.body.block
    for argument, name in attributes.symbols_of(entry).items():
        builder.bind(name, argument)
    for each in region.definitions:
        builder.bind(each.symbol.data, each.result, is_nested=each.parent is not top)
    labels = {"region": IntegerAttr(number, i64)}
    sizes = [builder.index(space.size), builder.index(space.per_thread)]
    (memory,) = builder.add(ReserveOp.create(operands=sizes, result_types=[BYTES], attributes=labels)).results
    starts = [builder.index(offset) for offset in offsets]
    workspaces = {op: builder.index(size) for op, size in region.sizes.items() if isinstance(op, CallOp)}
    block = region.definitions[-1].parent if region.definitions else None
    position = block.find_ancestor_op_in_block(next(iter(region.sizes))) if block else top.first_op
    assert position is not None
    _move_before(position, builder)
    for op, start in zip(region.sizes, starts):
        if isinstance(op, CallOp):
            _pass_workspace(op, memory, start, workspaces[op])
        else:
            _view(op, memory, start)
