"""Planning memory: every allocation becomes a view of one arena.

Buffers whose lives do not overlap share a slot, the most recently freed one first, because it is still in the cache.
A slot is as large as its largest buffer, which may depend on the open dimensions. What a kernel allocates is its
workspace, which lives for one call; what it allocates in a parallel loop is there once for each thread.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from xdsl.dialects.builtin import DYNAMIC_INDEX, ArrayAttr, DictionaryAttr, FunctionType, MemRefType, ModuleOp, i8
from xdsl.dialects.func import CallOp, FuncOp
from xdsl.ir import Attribute, Block, Operation, SSAValue
from xdsl.rewriter import Rewriter

from nnopt.core.program import ALIGNMENT, FENCE_BYTES
from nnopt.core.shapes import dims
from nnopt.core.shapes.dims import Dim
from nnopt.dialects import nn
from nnopt.dialects.lowered import ThreadOp
from nnopt.dialects.xdsl_compat.upstream import op_named
from nnopt.lowering import conventions
from nnopt.lowering.emit.builder import INDEX, Builder, itemsize_of
from nnopt.lowering.emit.indices import Indices
from nnopt.schedule.loops import typical

BYTES = MemRefType(i8, [DYNAMIC_INDEX])


def plan_arena(module: ModuleOp, *, fenced: bool = False) -> None:
    """With `fenced`, nothing is shared, and each buffer ends at a gap that the runtime can protect."""
    conventions.require_stage(module, "nn-plan-arena", "loops")
    threads = conventions.target_of(module).threads
    *kernels, entry = nn.functions_of(module)
    workspaces = {kernel.sym_name.data: _plan_workspace(kernel, threads, fenced) for kernel in kernels}
    _plan_entry(entry, workspaces, fenced)
    conventions.advance(module, "affine", [*kernels, entry])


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
        self.allocs = [op for op in function.walk() if op.name == "memref.alloc"]
        self.prelude = Builder()
        indices = Indices()
        for argument, labels in conventions.arguments_of(function):
            if name := conventions.text_in(labels, conventions.SYMBOL):
                indices[argument] = dims.symbol(name)
                self.prelude.bind(name, argument)
        self.sizes = [dims.product(indices.sizes(op, op.operands)) * itemsize_of(op.results[0]) for op in self.allocs]

    @contextmanager
    def memory(self, size: Dim) -> Iterator[SSAValue]:
        function, block = self.function, self.function.body.block
        labels = [
            *(entry for _, entry in conventions.arguments_of(function)),
            {conventions.ARENA: nn.DimsAttr((size,))},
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
    return parent is not None and (conventions.PARALLEL in parent.attributes or _is_per_thread(parent))


def _plan_workspace(kernel: FuncOp, threads: int, fenced: bool) -> Space | None:
    editor = _Editor(kernel)
    allocs, index = editor.allocs, editor.prelude.index
    if not allocs:
        return None
    shared, private = Space(fenced), Space(fenced)
    offsets = [(private if _is_per_thread(op) else shared).take(size) for op, size in zip(allocs, editor.sizes)]
    first, *_ = [shared.include(private) for _ in range(threads)]
    with editor.memory(shared.size) as memory:
        for alloc, offset in zip(allocs, offsets):
            if _is_per_thread(alloc):
                own = _insert(alloc, "arith.muli", [_insert(alloc, ThreadOp, [], INDEX), index(private.size)], INDEX)
                _view(alloc, memory, _insert(alloc, "arith.addi", [own, index(first + offset)], INDEX))
            else:
                _view(alloc, memory, index(offset))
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
            if op.name == "memref.alloc":
                owners[op.results[0]] = op
            elif op.name in ("memref.reinterpret_cast", "memref.subview"):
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
        fitting = [number for number in free if needed <= slots[number].typical <= 8 * needed + 4096]
        if fitting:
            chosen[i] = max(fitting, key=lambda number: slots[number].free_after)
        elif free:
            chosen[i] = min(free, key=lambda number: abs(slots[number].typical - needed))
        else:
            chosen[i] = len(slots)
            slots.append(Slot([], 0))
        slots[chosen[i]] = Slot([*dict.fromkeys([*slots[chosen[i]].sizes, sizes[i]])], lives[i][1])
    return slots, chosen


def _plan_entry(entry: FuncOp, workspaces: dict[str, Space | None], fenced: bool) -> None:
    editor, arena = _Editor(entry), Space(fenced)
    lives = _lives(entry.body.block)
    allocs, sizes, index = editor.allocs, editor.sizes, editor.prelude.index
    needs = {name: space for name, space in workspaces.items() if space is not None}
    if fenced:
        offsets = [arena.take(size) for size in sizes]
        starts = {name: arena.include(space) for name, space in needs.items()}
    else:
        slots, chosen = _share(sizes, [lives.get(alloc, (0, 0)) for alloc in allocs])
        places = [arena.take(dims.maximum(*slot.sizes)) for slot in slots]
        offsets = [places[slot] for slot in chosen]
        starts = dict.fromkeys(needs, arena.take(dims.maximum(0, *(space.size for space in needs.values()))))
    if fenced:
        entry.attributes[conventions.FENCES] = nn.DimsAttr(tuple(arena.fences))
    with editor.memory(arena.size) as memory:
        for alloc, offset in zip(allocs, offsets):
            _view(alloc, memory, index(offset))
        for call in list(entry.walk()):
            if isinstance(call, CallOp) and (name := call.callee.root_reference.data) in needs:
                operands = [memory, index(starts[name]), index(needs[name].size)]
                call.operands = [*call.operands, _insert(call, "memref.view", operands, BYTES)]
