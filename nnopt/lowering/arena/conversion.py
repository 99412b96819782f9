"""The pass over a module's functions, in which each kernel is planned before the functions that call it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from xdsl.dialects.func import FuncOp

from nnopt.core.target import Target
from nnopt.lowering.arena.regions import plan_entry
from nnopt.lowering.arena.spaces import Workspaces
from nnopt.lowering.arena.workspaces import plan_workspace
from nnopt.lowering.emit import attributes


def plan_arena(functions: Iterable[FuncOp], target: Target, *, fenced: bool = False) -> Iterator[FuncOp]:
    """Plans each function's memory. With `fenced`, no buffers share, and each ends at a gap that can be protected.

    Every thread's copies are then planned here, for as many threads as the target has.
    """
    workspaces = Workspaces()
    for function in functions:
        if function.sym_name.data == attributes.ENTRY:
            plan_entry(function, workspaces, fenced)
        else:
            workspaces.add(function, plan_workspace(function, workspaces, target.threads, fenced))
        yield function
