"""A checkpoint's tensors as places in its files. Nothing is read before the whole checkpoint has been checked."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from math import prod
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from nnopt.core.block_forms import BLOCK_FORMS
from nnopt.core.errors import Error
from nnopt.core.system.held import HeldFile

BLOCKS = {"F32": (1, 4), "F16": (1, 2), "BF16": (1, 2)}
BLOCKS |= {name: (form.weights, form.size) for name, form in BLOCK_FORMS.items()}
"""The types that can be read, each with the numbers of weights and of bytes in one of its blocks."""


class Piece(NamedTuple):
    file: HeldFile
    start: int
    size: int


@dataclass(frozen=True)
class Tensor:
    name: str
    """What its file calls it."""
    type: str
    shape: tuple[int, ...]
    pieces: tuple[Piece, ...]
    """Its bytes, in order. A tensor of a type that cannot be read has none."""

    @staticmethod
    def at(file: HeldFile, start: int, name: str, type: str, shape: Sequence[int]) -> Tensor:
        """A tensor as a header lists it. It must lie inside the file."""
        tensor = Tensor(name, type, tuple(shape), ())
        if type not in BLOCKS:
            return tensor
        if tensor.columns % BLOCKS[type][0]:
            raise Error(f"the tensor {name!r} has rows of {tensor.columns}, which do not fill blocks of {type}")
        if (end := start + tensor.nbytes) > file.size:
            state = "the file is cut short, or its header is wrong"
            raise Error(f"{state}: it has {file.size:,} bytes, and the tensor {name!r} ends at {end:,}")
        return replace(tensor, pieces=(Piece(file, start, tensor.nbytes),))

    @property
    def columns(self) -> int:
        return self.shape[-1] if self.shape else 1

    @property
    def row_bytes(self) -> int:
        weights, size = BLOCKS[self.type]
        return self.columns // weights * size

    @property
    def nbytes(self) -> int:
        return prod(self.shape[:-1]) * self.row_bytes

    def read(self) -> NDArray[np.uint8]:
        """Its bytes, with the last axis running along one row."""
        data, end = np.empty(self.nbytes, np.uint8), 0
        for file, start, size in self.pieces:
            file.read_into(data[end : end + size], start)
            end += size
        return data.reshape(*self.shape[:-1], self.row_bytes)

    def outputs(self, first: int, count: int) -> Tensor:
        """Some elements of a bias, some rows of a matrix, or those rows of each matrix in a stack."""
        ((file, start, size),) = self.pieces
        axis = max(len(self.shape) - 2, 0)
        stride = size // prod(self.shape[:axis])
        step = stride // self.shape[axis]
        pieces = tuple(Piece(file, at + first * step, count * step) for at in range(start, start + size, stride))
        return replace(self, shape=(*self.shape[:axis], count, *self.shape[axis + 1 :]), pieces=pieces)


def stacked(tensors: Sequence[Tensor]) -> Tensor:
    """Tensors of one type and one shape, along a new first axis."""
    first = tensors[0]
    for other in tensors:
        if other.type != first.type:
            raise Error(f"the experts {first.name!r} and {other.name!r} differ in type: {first.type} and {other.type}")
    pieces = tuple(piece for tensor in tensors for piece in tensor.pieces)
    return replace(first, shape=(len(tensors), *first.shape), pieces=pieces)


def require_apart(tensors: Iterable[Tensor]) -> None:
    """The tensors of one file must not overlap, or a small file could ask for any amount of memory."""
    places = sorted((start, start + size, tensor.name) for tensor in tensors for _, start, size in tensor.pieces)
    for (_, end, one), (start, _, other) in pairwise(places):
        if start < end:
            raise Error(f"the header is wrong: the tensors {one!r} and {other!r} overlap")
