"""The function that checks a call's shapes before it runs, and works out what it needs."""

from nnopt.core.program import MISFIT, PLAN, TOO_LARGE
from nnopt.core.shapes import dims
from nnopt.core.shapes.dims import Dim
from nnopt.core.shapes.guards import Guard
from nnopt.core.shapes.signature import Signature
from nnopt.core.tables import Tables
from nnopt.lowering.affine_to_llvm.code import CheckedCode


def plan_function(signature: Signature, arena: tuple[Dim, Dim], declarations: dict[str, None]) -> str:
    code, tables = CheckedCode(declarations), Tables(signature)
    code.stack.append("%failure = alloca i64")
    code.do("store i64 0, ptr %failure")
    guards = list(signature.guards)
    given = [dim for port in signature.inputs for dim in port.shape]
    for number, dim in enumerate(given):
        name = dims.symbol_name(dim)
        if name is None or name in code.symbols:  # This size binds no symbol, and so must be checked.
            name = f"%given{number}"
            guards.append(Guard(dims.symbol(name) - dim, "=="))
        code.bind(name, code.let(f"load i64, ptr {code.address('%shapes', 8 * number)}"))
    for room in signature.members:
        for number, name, least in zip(tables.rooms[room], room.names, (room.length, room.bound, 0)):
            size = code.let(f"load i64, ptr {code.address('%shapes', 8 * number)}")
            code.bind(name, code.call("i64", "llvm.smax.i64", ("i64", size), ("i64", code.index(least))))
    fits = "true"
    for guard in guards:
        holds = code.let(f"icmp {'eq' if guard.relation == '==' else 'sge'} i64 {code.index(guard.value)}, 0")
        fits = code.let(f"and i1 {fits}, {holds}")
    sizes: dict[int, Dim] = {number: dims.symbol(name) for name, number in tables.symbols.items()}
    sizes[tables.arena_bytes], sizes[tables.thread_bytes] = arena
    for position, words in tables.early_shapes.items():
        sizes.update(zip(words, signature.buffer_shapes[1][position]))
    for number, dim in sizes.items():
        code.do(f"store i64 {code.index(dim)}, ptr {code.address('%sizes', 8 * number)}")
    is_exact = code.let(f"icmp ne i64 {code.let('load i64, ptr %failure')}, {TOO_LARGE}")
    status = code.let(f"select i1 {is_exact}, i64 0, i64 {TOO_LARGE}")
    code.do(f"ret i64 {code.let(f'select i1 {fits}, i64 {status}, i64 {MISFIT}')}")
    return code.finish(f"define i64 @{PLAN}(ptr %shapes, ptr %sizes) noinline nounwind optnone")
