"""How generated code notes a failure and ends early. `core/program.py` has the layout of the note."""

from collections.abc import Callable, Sequence

from xdsl.ir import OpResult, SSAValue

from nnopt.core.program import NO_MEMORY, POLL, RESERVE, STOPPED
from nnopt.lowering.affine_to_llvm.code import Code
from nnopt.lowering.affine_to_llvm.instructions import type_text
from nnopt.lowering.affine_to_llvm.vectors import element_in, lanes_in

_VALUE, _LIMIT, _LAUNCH = 1, 2, 3


def _note(code: Code, field: int, value: object) -> None:
    code.do(f"store i64 {value}, ptr {code.address('%failure', 8 * field)}")


def clear(code: Code) -> None:
    """Writes the start of the entry function, at which nothing has failed yet."""
    code.do("%earlier = add i64 0, 0", "store i64 0, ptr %failure")
    _note(code, _LAUNCH, -1)


def check(code: Code, condition: SSAValue, number: int, text_of: Callable[[SSAValue], str]) -> None:
    """Writes a check, whose failure is noted by the first thread that meets it.

    The kernel goes on afterwards, so its safety must not depend on the condition.
    """
    label = code.fresh("check")
    code.do(f"br i1 {text_of(condition)}, label %{label}.end, label %{label}", f"{label}:")
    noted = code.let(f"add i64 %earlier, {number}")
    outcome = code.let(f"cmpxchg ptr %failure, i64 0, i64 {noted} monotonic monotonic")
    is_first = code.let(f"extractvalue {{i64, i1}} {outcome}, 1")
    code.do(f"br i1 {is_first}, label %{label}.note, label %{label}.end", f"{label}.note:")
    for field, value in zip((_VALUE, _LIMIT), _compared(code, condition, text_of)):
        _note(code, field, value)
    code.do(f"br label %{label}.end", f"{label}.end:")


def _compared(code: Code, condition: SSAValue, text_of: Callable[[SSAValue], str]) -> list[str]:
    """Gives the two int64 values that a false condition has compared, or nothing if it is of another kind.

    Of two vectors, it takes the first lane that failed.
    """
    reduced = _operands(condition, "vector.reduction")
    lanes = reduced[0] if reduced else condition
    pair = _operands(lanes, "arith.cmpi")
    if not pair:
        return []
    type = type_text(pair[0].type)
    if element_in(type) != "i64":
        return []
    if not reduced:
        return list(map(text_of, pair))
    bits = f"i{lanes_in(type)}"
    passed = code.let(f"bitcast {type_text(lanes.type)} {text_of(lanes)} to {bits}")
    lane = code.call(bits, f"llvm.cttz.{bits}", (bits, code.let(f"xor {bits} {passed}, -1")), ("i1", "true"))
    return [code.let(f"extractelement {type} {text_of(x)}, {bits} {lane}") for x in pair]


def _operands(value: SSAValue, name: str) -> Sequence[SSAValue]:
    """Gives the operands of the op that computes the value, or nothing if that op has another name."""
    return value.op.operands if isinstance(value, OpResult) and value.op.name == name else ()


def return_if_failed(code: Code, launch: int) -> None:
    label, number = code.fresh("failed"), code.let("load i64, ptr %failure")
    code.do(f"br i1 {code.let(f'icmp eq i64 {number}, 0')}, label %{label}.not, label %{label}", f"{label}:")
    _note(code, _LAUNCH, launch)
    code.do(f"ret i64 {number}", f"{label}.not:")


def return_if_stopped(code: Code) -> None:
    label, must_stop = code.fresh("stopped"), code.call("i1", POLL, ("ptr", "%team"))
    code.do(
        f"br i1 {must_stop}, label %{label}, label %{label}.not", f"{label}:", f"ret i64 {STOPPED}", f"{label}.not:"
    )


def reserve_or_return(code: Code, region: int, nbytes: str, per_thread: str) -> str:
    return_if_failed(code, -1)
    label = code.fresh("denied")
    start = code.call("ptr", RESERVE, ("ptr", "%team"), ("i64", str(region)), ("i64", nbytes), ("i64", per_thread))
    code.do(f"br i1 {code.let(f'icmp eq ptr {start}, null')}, label %{label}, label %{label}.not", f"{label}:")
    _note(code, _VALUE, nbytes)
    code.do(f"ret i64 {NO_MEMORY}", f"{label}.not:")
    return start
