"""The forms in which GGUF files store weights, as one table that says where each number of a block lies.

A row of a matrix is a series of *blocks*, each a fixed number of bytes that stand for a fixed number of weights:

    weight = code * (scale * step) + (offset * shift)

`scale` and `offset` are float16, and serve the whole block. `step` and `shift` are small integers, and serve one *run*
of it. The reference and every kernel decode a form from its row here, so a new form needs no code.
"""

from dataclasses import dataclass
from math import prod

from nnopt.core.shapes.dims import Dim


@dataclass(frozen=True)
class Bits:
    """These are `width` bits of each of several integers, which lie at regular distances in a block.

    The number of an integer is written in `digits`, the highest first. Each digit is given by how many values it takes,
    and by how many bits further on its next value lies.
    """

    width: int
    byte: int
    digits: tuple[tuple[int, int], ...]
    bit: int = 0
    """The first integer's bits start at this bit of that `byte`."""

    @property
    def count(self) -> int:
        return prod(values for values, _ in self.digits)

    def position(self, number: Dim) -> Dim:
        """Counts the bits of the block that come before those of one integer."""
        position: Dim = 8 * self.byte + self.bit
        for values, distance in reversed(self.digits):
            position, number = position + number % values * distance, number // values
        return position


@dataclass(frozen=True)
class Integers:
    """Each integer is put together from `parts`, its lowest bits first, and counts from `zero`."""

    parts: tuple[Bits, ...]
    zero: int = 0
    is_signed: bool = False
    """They are in two's complement, which is to count from the middle of the range with the top bit flipped."""

    @property
    def bits(self) -> int:
        return sum(part.width for part in self.parts)

    @property
    def count(self) -> int:
        return self.parts[0].count

    @property
    def flipped(self) -> int:
        """These bits of an integer are flipped before `zero` is taken off."""
        return self.zero if self.is_signed else 0


@dataclass(frozen=True)
class BlockForm:
    name: str
    size: int
    """A block has this many bytes."""
    codes: Integers
    scale: int
    """The byte at which the block's scale starts."""
    steps: Integers | None = None
    """Without these, a block is a single run whose step is 1."""
    offset: int | None = None
    """The byte at which the block's offset starts, if it has one."""
    shifts: Integers | None = None
    """These count downwards. Without them, the shift is 1."""
    book: tuple[int, ...] = ()
    """If it is set, a code stands for the number that this lists for it."""

    @property
    def weights(self) -> int:
        """A block stands for this many weights."""
        return self.codes.count

    @property
    def run(self) -> int:
        """This many neighbouring weights share a step and a shift."""
        return self.weights // (self.steps.count if self.steps else 1)


def _bytes(byte: int, count: int) -> Integers:
    return Integers((Bits(8, byte, ((count, 8),)),), zero=128, is_signed=True)


def _planes(width: int, byte: int, length: int, groups: int = 1) -> Bits:
    """In each group of `length` bytes, their lowest bits hold the first integers, the next bits the next, and so on."""
    return Bits(width, byte, ((groups, 8 * length), (8 // width, width), (length, 8)))


def _in_order(width: int, byte: int, count: int) -> Bits:
    return Bits(width, byte, ((count, width),))


_SIX_BIT_STEPS = Integers((Bits(4, 4, ((2, 64), (4, 8))), Bits(2, 4, ((2, 2), (4, 8)), bit=4)))
_SIX_BIT_SHIFTS = Integers((Bits(4, 8, ((2, 36), (4, 8))), Bits(2, 8, ((2, 2), (4, 8)), bit=4)))
_UNEVEN = (-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113)

BLOCK_FORMS = {
    form.name: form
    for form in (
        BlockForm("Q8_0", 34, _bytes(2, 32), scale=0),
        BlockForm("Q4_0", 18, Integers((_planes(4, 2, 16),), zero=8), scale=0),
        BlockForm("Q4_1", 20, Integers((_planes(4, 4, 16),)), scale=0, offset=2),
        BlockForm("Q5_0", 22, Integers((_planes(4, 6, 16), _in_order(1, 2, 32)), zero=16), scale=0),
        BlockForm("Q5_1", 24, Integers((_planes(4, 8, 16), _in_order(1, 4, 32))), scale=0, offset=2),
        BlockForm(
            "Q2_K",
            84,
            Integers((_planes(2, 16, 32, groups=2),)),
            scale=80,
            steps=Integers((Bits(4, 0, ((16, 8),)),)),
            offset=82,
            shifts=Integers((Bits(4, 0, ((16, 8),), bit=4),)),
        ),
        BlockForm(
            "Q3_K",
            110,
            Integers((_planes(2, 32, 32, groups=2), _planes(1, 0, 32)), zero=4),
            scale=108,
            steps=Integers((_planes(4, 96, 8), _planes(2, 104, 4)), zero=32),
        ),
        BlockForm(
            "Q4_K",
            144,
            Integers((_planes(4, 16, 32, groups=4),)),
            scale=0,
            steps=_SIX_BIT_STEPS,
            offset=2,
            shifts=_SIX_BIT_SHIFTS,
        ),
        BlockForm(
            "Q5_K",
            176,
            Integers((_planes(4, 48, 32, groups=4), _planes(1, 16, 32))),
            scale=0,
            steps=_SIX_BIT_STEPS,
            offset=2,
            shifts=_SIX_BIT_SHIFTS,
        ),
        BlockForm(
            "Q6_K",
            210,
            Integers((_planes(4, 0, 64, groups=2), _planes(2, 128, 32, groups=2)), zero=32),
            scale=208,
            steps=_bytes(192, 16),
        ),
        BlockForm("IQ4_NL", 18, Integers((_planes(4, 2, 16),)), scale=0, book=_UNEVEN),
        BlockForm(
            "IQ4_XS",
            136,
            Integers((_planes(4, 8, 16, groups=8),)),
            scale=0,
            steps=Integers((_in_order(4, 4, 8), _in_order(2, 2, 8)), zero=32),
            book=_UNEVEN,
        ),
    )
}
