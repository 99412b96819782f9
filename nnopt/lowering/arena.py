"""Planning memory: every allocation becomes a view of one arena.

Buffers whose lives do not overlap share a slot, the most recently freed one first, because it is still in the cache.
A slot is as large as its largest buffer, which may depend on the open dimensions. What a kernel allocates is its
workspace, which lives for one call; what it allocates in a parallel loop is there once for each thread.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from xdsl.dialects import memref
from xdsl.dialects.builtin import DYNAMIC_INDEX, ArrayAttr, DictionaryAttr, FunctionType, MemRefType, ModuleOp, i8
from xdsl.dialects.func import CallOp, FuncOp
from xdsl.ir import Attribute, Block, Operation, SSAValue
from xdsl.rewriter import Rewriter

from nnopt.core.program import ALIGNMENT, FENCE_BYTES
from nnopt.core.shapes import dims
from nnopt.core.shapes.dims import Dim, Symbolic
from nnopt.dialects import nn
from nnopt.dialects.lowered import ThreadOp
from nnopt.dialects.xdsl_compat.upstream import op_named
from nnopt.lowering.emit import attributes
from nnopt.lowering.emit.builder import INDEX, Builder, itemsize_of
from nnopt.lowering.emit.indices import Indices
from nnopt.lowering.emit.memrefs import VIEW_OPS
from nnopt.schedule.loops import typical
from nnopt.schedule.memory import suits_slot

BYTES = MemRefType(i8, [DYNAMIC_INDEX])


def plan_arena(module: ModuleOp, *, fenced: bool = False) -> None:
    """With `fenced`, nothing is shared, and each buffer ends at a gap that the runtime can protect."""
    threads = attributes.target_of(module).threads
    *kernels, entry = nn.functions_of(module)
    workspaces: dict[str, Space] = {}
    for kernel in kernels:
        if (workspace := _plan_workspace(kernel, workspaces, threads, fenced)) is not None:
            workspaces[kernel.sym_name.data] = workspace
    _plan_entry(entry, workspaces, fenced)


def largest(size: Dim) -> Dim | None:
    """A bound on a size that holds at every step of the loops around it; None if there is none to be seen."""
    if not any(name.startswith("%") for name in dims.symbols_of(size)):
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

    def take(self, size: Dim) -> Dim:
        if not self.fenced:
            start, self.size = self.size, self.size + dims.round_up(size, ALIGNMENT)
            return start
        self.fences.append(self.size + dims.round_up(size, FENCE_BYTES))
        self.size = self.fences[-1] + FENCE_BYTES
        return self.fences[-1] - size

    def include(self, other: Space) -> Dim:
        start = self.size
        self.fences += [start + fence for fence in other.fences]
        self.size += other.size
        return start


class _Editor:
    """Replaces the allocations of one function by views of a new argument."""

    def __init__(self, function: FuncOp) -> None:
        self.function = function
        self.allocs = [op for op in function.walk() if isinstance(op, memref.AllocOp)]
        self.prelude, indices = Builder(), Indices(function)
        for argument, name in attributes.symbols_of(function).items():
            self.prelude.bind(name, argument)
        shapes = [[largest(dim) or 0 for dim in indices.sizes(op, op.dynamic_sizes)] for op in self.allocs]
        self.sizes = [dims.product(shape) * itemsize_of(op.memref) for shape, op in zip(shapes, self.allocs)]

    def calls_into(self, workspaces: Mapping[str, Space]) -> list[tuple[CallOp, str]]:
        """The calls that must pass a workspace, each with its callee."""
        calls = [(op, op.callee.root_reference.data) for op in self.function.walk() if isinstance(op, CallOp)]
        return [(call, name) for call, name in calls if name in workspaces]

    @contextmanager
    def memory(self, size: Dim) -> Iterator[SSAValue]:
        function, block = self.function, self.function.body.block
        labels = [
            *(entry for _, entry in attributes.arguments_of(function)),
            {attributes.ARENA: nn.DimsAttr((size,))},
        ]
        function.arg_attrs = ArrayAttr([DictionaryAttr(dict(entry)) for entry in labels])
        yield block.insert_arg(BYTES, len(block.args))
        function.function_type = FunctionType.from_lists(block.arg_types, [])
        for op in reversed(list(self.prelude.block.ops)):
            block.insert_op_before(self.prelude.block.detach_op(op), next(iter(block.ops)))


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


def _plan_workspace(kernel: FuncOp, workspaces: Mapping[str, Space], threads: int, fenced: bool) -> Space | None:
    """It holds the kernel's allocations, and the workspaces of the functions that it calls."""
    editor = _Editor(kernel)
    allocs, calls, index = editor.allocs, editor.calls_into(workspaces), editor.prelude.index
    if not allocs and not calls:
        return None
    shared, private = Space(fenced), Space(fenced)
    offsets = [(private if _is_per_thread(op) else shared).take(size) for op, size in zip(allocs, editor.sizes)]
    starts = [(private if _is_per_thread(call) else shared).include(workspaces[name]) for call, name in calls]
    first, *_ = [shared.include(private) for _ in range(threads)]

    def place(op: Operation, offset: Dim) -> SSAValue:
        if not _is_per_thread(op):
            return index(offset)
        own = _insert(op, "arith.muli", [_insert(op, ThreadOp, [], INDEX), index(private.size)], INDEX)
        return _insert(op, "arith.addi", [own, index(first + offset)], INDEX)

    with editor.memory(shared.size) as memory:
        for alloc, offset in zip(allocs, offsets):
            _view(alloc, memory, place(alloc, offset))
        for (call, name), start in zip(calls, starts):
            _pass_workspace(call, memory, place(call, start), index(workspaces[name].size))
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
                    lives[alloc] = min(lives.get(alloc, (start,))[0], start), clock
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


def _plan_entry(entry: FuncOp, needs: Mapping[str, Space], fenced: bool) -> None:
    editor, arena = _Editor(entry), Space(fenced)
    lives = _lives(entry.body.block)
    allocs, sizes, index = editor.allocs, editor.sizes, editor.prelude.index
    if fenced:
        offsets = [arena.take(size) for size in sizes]
        starts = {name: arena.include(space) for name, space in needs.items()}
    else:
        slots, chosen = _share(sizes, [lives.get(alloc, (0, 0)) for alloc in allocs])
        places = [arena.take(dims.maximum(*slot.sizes)) for slot in slots]
        offsets = [places[slot] for slot in chosen]
        starts = dict.fromkeys(needs, arena.take(dims.maximum(0, *(space.size for space in needs.values()))))
    if fenced:
        entry.attributes[attributes.FENCES] = nn.DimsAttr(tuple(arena.fences))
    with editor.memory(arena.size) as memory:
        for alloc, offset in zip(allocs, offsets):
            _view(alloc, memory, index(offset))
        for call, name in editor.calls_into(needs):
            _pass_workspace(call, memory, index(starts[name]), index(needs[name].size))
