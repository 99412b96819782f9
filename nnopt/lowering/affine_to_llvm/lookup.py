"""`nn.lookup`, in the instructions that each CPU has for it."""

import struct
from collections.abc import Sequence

from nnopt.core.target import Target
from nnopt.lowering.affine_to_llvm.code import Code


def lookup(code: Code, index: str, width: int, table: Sequence[float], target: Target) -> str:
    """Writes a lookup in a table of 16 floats. x86 reads only the low bits of an index, so it needs no mask."""

    def constant(numbers: Sequence[float]) -> tuple[str, str]:
        listed = ", ".join(f"float 0x{struct.pack('>d', number).hex().upper()}" for number in numbers)
        return f"<{len(numbers)} x float>", f"<{listed}>"

    floats, words = f"<{width} x float>", f"<{width} x i32>"
    if width == 16 and target.has("avx512f"):
        return code.call(floats, "llvm.x86.avx512.permvar.sf.512", constant(table), (words, index))
    if width == 8 and target.has("avx2"):
        low, high = (
            code.call(floats, "llvm.x86.avx2.permps", constant(table[i : i + 8]), (words, index)) for i in (0, 8)
        )
        is_high = code.let(f"icmp slt {words} {code.let(f'shl {words} {index}, splat (i32 28)')}, zeroinitializer")
        return code.let(f"select <8 x i1> {is_high}, {floats} {high}, {floats} {low}")
    result = "poison"
    for lane in range(width):
        own = index if width == 1 else code.let(f"extractelement {words} {index}, i32 {lane}")
        number = code.let(f"extractelement {' '.join(constant(table))}, i32 {code.let(f'and i32 {own}, 15')}")
        result = number if width == 1 else code.let(f"insertelement {floats} {result}, float {number}, i32 {lane}")
    return result
