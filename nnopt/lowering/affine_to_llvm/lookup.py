"""`nn.lookup`, in the instructions that each CPU has for it."""

from collections.abc import Sequence

from nnopt.lowering.affine_to_llvm.vectors import Instructions, Site, float_text


def lookup(site: Site, index: str, width: int, table: Sequence[float]) -> str:
    """Writes a lookup in a table of 16 floats. x86 reads only the low bits of an index, so it needs no mask."""
    code, target = site

    def constant(numbers: Sequence[float]) -> tuple[str, str]:
        listed = ", ".join(f"float {float_text(number)}" for number in numbers)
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


_BYTE_SHUFFLES: Instructions = {
    16: [("avx512bw", "llvm.x86.avx512.pshuf.b.512")],
    8: [("avx2", "llvm.x86.avx2.pshuf.b")],
    4: [("avx", "llvm.x86.ssse3.pshuf.b.128"), ("neon", "llvm.aarch64.neon.tbl1.v16i8")],
}
"""For each number of words, these instructions look their bytes up in 16 bytes, given the feature that they need."""


def lookup_bytes(site: Site, index: str, width: int, table: Sequence[float]) -> str:
    """Writes a lookup of each byte of some words in a table of 16 bytes."""
    code = site.code
    words, type = f"<{width} x i32>" if width > 1 else "i32", f"<{4 * width} x i8>"
    places = code.let(f"bitcast {words} {index} to {type}")
    name = site.intrinsic(_BYTE_SHUFFLES, width)
    if name is not None:
        listed = ", ".join(f"i8 {entry}" for entry in [*table] * (width // 4))
        result = code.call(type, name, (type, f"<{listed}>"), (type, places))
    else:
        result = f"splat (i8 {table[0]})"
        for place, entry in enumerate(table[1:], 1):
            is_here = code.let(f"icmp eq {type} {places}, splat (i8 {place})")
            result = code.let(f"select <{4 * width} x i1> {is_here}, {type} splat (i8 {entry}), {type} {result}")
    return code.let(f"bitcast {type} {result} to {words}")
