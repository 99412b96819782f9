"""Planning a kernel's workspace, which has one part that its threads share and one part for each thread."""

from __future__ import annotations

from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, SSAValue

from nnopt.core.shapes.dims import Dim
from nnopt.dialects.lowered import ThreadOp
from nnopt.lowering.arena.editing import Editor, insert_before, pass_workspace, replace_by_view
from nnopt.lowering.arena.spaces import Space, Workspaces
from nnopt.lowering.emit import attributes
from nnopt.lowering.emit.builder import INDEX


def plan_workspace(kernel: FuncOp, workspaces: Workspaces, threads: int, fenced: bool) -> Space | None:
    """Plans the space for a kernel's allocations and its callees' workspaces, or gives None if it needs none."""
    editor = Editor(kernel)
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
        own = insert_before(op, "arith.muli", [insert_before(op, ThreadOp, [], INDEX), index(private.size)], INDEX)
        return insert_before(op, "arith.addi", [own, index(first + offset)], INDEX)

    with editor.workspace(shared) as memory:
        for alloc, offset in zip(allocs, offsets):
            replace_by_view(alloc, memory, place(alloc, offset))
        for call, space in calls.items():
            pass_workspace(call, memory, place(call, starts[call]), index(space.size))
    return shared


def _is_per_thread(op: Operation) -> bool:
    parent = op.parent_op()
    return parent is not None and (attributes.PARALLEL in parent.attributes or _is_per_thread(parent))
