"""Values in LLVM's text together with their types, and the few ways in which their lanes are rearranged."""

import struct
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from nnopt.core.target import Target
from nnopt.lowering.affine_to_llvm.code import Code

Instructions = Mapping[int, Sequence[tuple[str, str]]]
"""This maps a number of lanes to the intrinsics of that width, each paired with the CPU feature that it needs."""


class Site(NamedTuple):
    """It holds the code that a translation adds to, and the target that the code is for."""

    code: Code
    target: Target

    def intrinsic(self, instructions: Instructions, lanes: int) -> str | None:
        return next((name for feature, name in instructions.get(lanes, ()) if self.target.has(feature)), None)


class Typed(NamedTuple):
    type: str
    value: str

    @property
    def spelled(self) -> str:
        """Gives the text with which an instruction takes it as an operand."""
        return f"{self.type} {self.value}"

    @property
    def is_constant(self) -> bool:
        return not self.value.startswith("%")


def float_text(number: float) -> str:
    """Spells a float of any type by the bits of a double, as LLVM's text does."""
    return f"0x{struct.pack('>d', number).hex().upper()}"


def vector_of(element: str, lanes: int) -> str:
    """Gives the type of a vector, which for one lane is the scalar's."""
    return f"<{lanes} x {element}>" if lanes > 1 else element


def lanes_in(type: str) -> int:
    return int(type[1:].partition(" ")[0]) if type.startswith("<") else 1


def element_in(type: str) -> str:
    return type.rpartition(" ")[2].removesuffix(">")


def splat(code: Code, scalar: Typed, lanes: int) -> Typed:
    type = vector_of(scalar.type, lanes)
    if lanes == 1:
        return scalar
    if scalar.is_constant:
        return Typed(type, f"splat ({scalar.spelled})")
    first = code.let(f"insertelement {type} poison, {scalar.spelled}, i32 0")
    return Typed(type, code.let(f"shufflevector {type} {first}, {type} poison, <{lanes} x i32> zeroinitializer"))


def picked(code: Code, vector: Typed, lanes: Sequence[int]) -> Typed:
    """Builds a vector from these lanes of another."""
    mask = f"<{len(lanes)} x i32> <{', '.join(f'i32 {lane}' for lane in lanes)}>"
    value = code.let(f"shufflevector {vector.spelled}, {vector.type} poison, {mask}")
    return Typed(vector_of(element_in(vector.type), len(lanes)), value)


def joined(code: Code, first: Typed, second: Typed) -> Typed:
    """Writes a vector of the lanes of both. The second is no longer than the first."""
    count, width = lanes_in(first.type) + lanes_in(second.type), lanes_in(first.type)
    mask = f"<{count} x i32> <{', '.join(f'i32 {lane}' for lane in range(count))}>"
    value = code.let(f"shufflevector {first.spelled}, {resized(code, second, width).spelled}, {mask}")
    return Typed(vector_of(element_in(first.type), count), value)


def resized(code: Code, value: Typed, lanes: int) -> Typed:
    """Cuts a vector down to this number of lanes, or fills it up with copies of its own."""
    old = lanes_in(value.type)
    if old == 1:
        return splat(code, value, lanes)
    if lanes == 1:
        return Typed(element_in(value.type), code.let(f"extractelement {value.spelled}, i32 0"))
    return value if old == lanes else picked(code, value, [lane % old for lane in range(lanes)])
