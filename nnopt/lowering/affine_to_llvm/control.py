"""Branches and loops as LLVM's basic blocks, and parallel loops as functions that the team of threads calls."""

from __future__ import annotations

from xdsl.dialects import scf
from xdsl.dialects.builtin import MemRefType
from xdsl.ir import Block, Operation

from nnopt.core.program import PARALLEL
from nnopt.core.shapes import dims
from nnopt.core.shapes.regrouping import unflatten
from nnopt.dialects.nn import yielded
from nnopt.lowering.affine_to_llvm.code import Code
from nnopt.lowering.affine_to_llvm.frames import CONTEXT, Frame
from nnopt.lowering.affine_to_llvm.instructions import type_text
from nnopt.lowering.affine_to_llvm.vectors import Typed, lanes_in
from nnopt.lowering.emit import attributes
from nnopt.lowering.emit.indices import ForOp, initial_values, is_index_arithmetic
from nnopt.lowering.emit.memrefs import root_of


def _lines(frame: Frame, block: Block) -> tuple[list[str], list[Typed]]:
    with frame.code.nested() as level:
        return level.lines, frame.walk_block(block)


def write_branch(frame: Frame, op: scf.IfOp) -> None:
    code, label = frame.code, frame.code.fresh("if")
    arms = [_lines(frame, region.block) if region.blocks else ([], []) for region in op.regions]
    code.do(f"br i1 {frame.value(op.cond)}, label %{label}.then, label %{label}.else")
    for name, (lines, _) in zip((f"{label}.then", f"{label}.else"), arms):
        code.do(f"{name}:", *lines, f"br label %{name}.done", f"{name}.done:", f"br label %{label}.end")
    code.do(f"{label}.end:")
    merged = [
        code.let(f"phi {a.type} [{a.value}, %{label}.then.done], [{b.value}, %{label}.else.done]")
        for a, b in zip(arms[0][1], arms[1][1])
    ]
    frame.hold(op.results, yielded(op.true_region.block), merged)


def write_while(frame: Frame, op: scf.WhileOp) -> None:
    """The loop stops at the first failure, since the values that would end it can no longer be trusted."""
    code, label = frame.code, frame.code.fresh("while")
    (before, (condition,)), (body, _) = (_lines(frame, region.block) for region in op.regions)
    code.do(f"br label %{label}", f"{label}:", *before)
    is_sound = code.let(f"icmp eq i64 {code.let('load i64, ptr %failure')}, 0")
    code.do(f"br i1 {code.let(f'and i1 {condition.value}, {is_sound}')}, label %{label}.body, label %{label}.end")
    code.do(f"{label}.body:", *body)
    frame.end_step()
    code.do(f"br label %{label}", f"{label}.end:")


def write_loop(frame: Frame, op: ForOp) -> None:
    """An innermost loop steps each multiple of its counter along with it, so that its body multiplies nothing."""
    code, block, inits = frame.code, op.body.block, initial_values(op)
    steps = frame.indices.range(op)
    first, end, label = code.index(steps.start), code.index(steps.stop), code.fresh("loop")
    before = frame.registers(inits)
    carried = [code.fresh() for _ in before]
    frame.hold(block.args[1:], inits, carried)
    is_innermost = not any(inner.regions for inner in block.ops)
    with code.nested(f"%{label}.i" if is_innermost else "") as level:
        frame.indices[block.args[0]] = frame.symbol(f"%{label}.i", steps)
        after = frame.walk_block(block)
        frame.end_step()

    def merge(type: str, at_first: str, later: str) -> str:
        return f"phi {type} [{at_first}, %{label}], [{later}, %{label}.next]"

    merges = [merge(a.type, a.value, b.value) for a, b in zip(before, after)]
    header = [f"{name} = {each}" for name, each in zip(carried, merges)]
    counters = {"1": f"%{label}.i", **level.multiples}
    for stride, name in counters.items():
        start = "0" if steps.start == 0 else code.let(f"mul i64 {first}, {stride}")
        header.append(f"{name} = {merge('i64', start, f'{name}.next')}")

    code.do(f"br label %{label}", f"{label}:")
    may_be_empty = not dims.is_at_least(steps.stop, steps.start + 1)
    if may_be_empty:
        code.do(f"br i1 {code.let(f'icmp slt i64 {first}, {end}')}, label %{label}.body, label %{label}.end")
    else:
        code.do(f"br label %{label}.body")
    code.do(f"{label}.body:", *header, *level.lines, f"br label %{label}.next", f"{label}.next:")
    code.do(*(f"{name}.next = add nsw i64 {name}, {stride}" for stride, name in counters.items()))
    code.do(f"br i1 {code.let(f'icmp slt i64 %{label}.i.next, {end}')}, label %{label}.body, label %{label}.end")
    code.do(f"{label}.end:")
    frame.hold(op.results, inits, [*map(code.let, merges)] if may_be_empty else [last.value for last in after])


def write_parallel_loop(frame: Frame, op: ForOp) -> None:
    """A nest of parallel loops becomes a task function, whose closure holds what it needs from the caller."""
    nest = _parallel_nest(op)
    ranges = [frame.indices.range(loop) for loop in nest]
    caller, name = frame.code, f'"{frame.function.sym_name.data}.{frame.code.fresh("task")}"'
    closure = caller.fresh()
    frame.code = task = Code(frame.translation.declarations, caller.numbers)
    passed = [parameter for parameter in frame.parameters if parameter in CONTEXT or parameter[0] == "ptr"]
    captured = [*passed, *(("i64", value) for value in caller.symbols.values()), *_captured_by(frame, op)]
    symbols, offset = dict(enumerate(caller.symbols, len(passed))), 0
    for slot, (type, value) in enumerate(captured):
        caller.do(f"store {type} {value}, ptr {caller.address(closure, offset)}, align 8")
        load = f"load {type}, ptr {task.address('%closure', offset)}, align 8"
        if slot in symbols:
            task.bind(symbols[slot], task.let(load))
        else:
            task.do(f"{value} = {load}")
        offset += 8 * lanes_in(type)
    caller.stack.append(f"{closure} = alloca [{offset // 8} x i64]")
    stops = [dims.maximum(steps.stop, 0) for steps in ranges]
    for loop, steps, position in zip(nest, ranges, unflatten(frame.symbol("%task"), stops)):
        frame.indices[loop.body.block.args[0]] = frame.symbol(task.index(position), steps)
    frame.thread = "%thread"
    frame.walk_block(nest[-1].body.block)
    task.do("ret void")
    header = f"define internal void @{name}(ptr %closure, i64 %task, i64 %thread) nounwind"
    frame.translation.definitions.append(task.finish(header))
    frame.code, frame.thread = caller, "0"
    count = caller.index(dims.product(stops))
    caller.call("void", PARALLEL, CONTEXT[0], ("ptr", f"@{name}"), ("ptr", closure), ("i64", count))


def _captured_by(frame: Frame, loop: ForOp) -> list[Typed]:
    """Lists the variables from before a loop that its body uses: scalars, vectors, and memory on the stack."""
    operands = dict.fromkeys(operand for op in loop.body.walk() for operand in op.operands)
    used = [root_of(value) if type(value.type) is MemRefType else value for value in operands]
    earlier = [value for value in used if value in frame.values and isinstance(value.owner, Operation)]
    typed = [Typed("ptr" if isinstance(x.type, MemRefType) else type_text(x.type), frame.values[x]) for x in earlier]
    return list(dict.fromkeys(pair for pair in typed if not pair.is_constant))


def _parallel_nest(outermost: ForOp) -> list[ForOp]:
    """Lists the parallel loops that hold nothing but each other, and whose bounds do not depend on each other."""
    nest = [outermost]
    while True:
        *work, _terminator = (op for op in nest[-1].body.ops if not is_index_arithmetic(op))
        inner = work[0] if len(work) == 1 else None
        if not isinstance(inner, ForOp) or attributes.PARALLEL not in inner.attributes:
            return nest
        if any(outermost.is_ancestor(bound.owner) for bound in inner.operands):
            return nest
        nest.append(inner)
