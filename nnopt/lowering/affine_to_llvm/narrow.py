"""`nn.dot` and `nn.lookup`, in the instructions that each CPU has for them."""

import struct
from collections.abc import Sequence
from functools import reduce

from nnopt.core.target import Target
from nnopt.lowering.affine_to_llvm.code import Code

_MOST_IN_16_BITS = 8
"""So many sums of two products of a 4-bit code and a byte cannot overflow an int16."""


def _resized(code: Code, value: str, element: str, old: int, new: int) -> str:
    """The lanes that it gains are copies. A width of 1 is a scalar."""
    if old == new:
        return value
    if new == 1:
        return code.let(f"extractelement <{old} x {element}> {value}, i32 0")
    if old == 1:
        value = code.let(f"insertelement <1 x {element}> poison, {element} {value}, i32 0")
    return _lanes(code, value, f"<{old} x {element}>", [lane % old for lane in range(new)])


def _lanes(code: Code, value: str, type: str, lanes: Sequence[int]) -> str:
    mask = ", ".join(f"i32 {lane}" for lane in lanes)
    return code.let(f"shufflevector {type} {value}, {type} poison, <{len(lanes)} x i32> <{mask}>")


def _sum(code: Code, type: str, terms: Sequence[str]) -> str:
    return reduce(lambda a, b: code.let(f"add {type} {a}, {b}"), terms)


def dot(code: Code, values: Sequence[str], width: int, target: Target) -> str:
    """`nn.dot`, at the narrowest of the CPU's widths that holds it."""
    lanes = max(1 << (width - 1).bit_length(), 4)
    words, shorts, octets = (f"<{lanes * 32 // bits} x i{bits}>" for bits in (32, 16, 8))
    resized = [_resized(code, x, "i32", width, lanes) for x in values]
    start = [resized.pop()] if len(values) % 2 else []
    operands = [code.let(f"bitcast {words} {x} to {octets}") for x in resized]
    pairs = [((octets, a), (octets, b)) for a, b in zip(operands[::2], operands[1::2])]
    parts = [pairs[i : i + _MOST_IN_16_BITS] for i in range(0, len(pairs), _MOST_IN_16_BITS)]
    if fused := _fused_dot(lanes, target):
        total = start[0] if start else "zeroinitializer"
        for pair in pairs:
            total = code.call(words, fused, (words, total), *pair)
    elif names := _paired_dot(lanes, target):
        halves = [_sum(code, shorts, [code.call(shorts, names[0], *pair) for pair in part]) for part in parts]
        terms = [code.call(words, names[1], (shorts, x), (shorts, "splat (i16 1)")) for x in halves]
        total = _sum(code, words, [*start, *terms])
    else:
        terms = [_plain_dot(code, [(a, b) for (_, a), (_, b) in part], lanes, target) for part in parts]
        total = _sum(code, words, [*start, *terms])
    return _resized(code, total, "i32", lanes, width)


def _fused_dot(lanes: int, target: Target) -> str | None:
    """The intrinsic that adds four products of bytes to each word."""
    if target.has("dotprod") and lanes == 4:
        return "llvm.aarch64.neon.sdot.v4i32.v16i8"
    is_wide = target.has("avx512vnni") and target.has("avx512vl") and lanes <= 16
    return f"llvm.x86.avx512.vpdpbusd.{32 * lanes}" if is_wide or (target.has("avxvnni") and lanes <= 8) else None


def _paired_dot(lanes: int, target: Target) -> tuple[str, str] | None:
    """The intrinsics that add two products of bytes, and two of 16-bit integers."""
    if lanes == 16 and target.has("avx512bw"):
        return "llvm.x86.avx512.pmaddubs.w.512", "llvm.x86.avx512.pmaddw.d.512"
    if lanes == 8 and target.has("avx2"):
        return "llvm.x86.avx2.pmadd.ub.sw", "llvm.x86.avx2.pmadd.wd"
    is_narrow = lanes == 4 and (target.has("ssse3") or target.has("avx"))
    return ("llvm.x86.ssse3.pmadd.ub.sw.128", "llvm.x86.sse2.pmadd.wd") if is_narrow else None


def _plain_dot(code: Code, pairs: Sequence[tuple[str, str]], lanes: int, target: Target) -> str:
    octets, shorts, words = (f"<{4 * lanes} x i{bits}>" for bits in (8, 16, 32))
    casts = "zext" if target.is_x86 else "sext", "sext"
    wide = [[code.let(f"{cast} {octets} {x} to {shorts}") for cast, x in zip(casts, pair)] for pair in pairs]
    products = _sum(code, shorts, [code.let(f"mul {shorts} {a}, {b}") for a, b in wide])
    products = code.let(f"sext {shorts} {products} to {words}")
    return _sum(code, f"<{lanes} x i32>", [_lanes(code, products, words, range(i, 4 * lanes, 4)) for i in range(4)])


def lookup(code: Code, index: str, width: int, table: Sequence[float], target: Target) -> str:
    """`nn.lookup`. One of x86's permutations reads only the low bits of each index."""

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
