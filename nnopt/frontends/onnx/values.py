"""What a name in a graph can stand for: a tensor, a sequence of them, or one of the few things here."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from nnopt.core.shapes.interface import Wrapping
from nnopt.core.shapes.vocabulary import Vocabulary
from nnopt.dialects import nn
from nnopt.dialects.nn import Expr


@dataclass(frozen=True)
class Labels:
    """A tensor of strings that the model holds itself, such as the names of classes."""

    positions: Expr
    texts: tuple[str, ...]

    @staticmethod
    def of(texts: Sequence[str], shape: Sequence[int] = (-1,)) -> "Labels":
        return Labels(nn.constant(np.arange(len(texts)).reshape(shape)), tuple(texts))


@dataclass(frozen=True)
class Strings:
    """A tensor that holds strings of the caller's, by their codes. It cannot leave the model again."""

    codes: Expr
    vocabulary: Vocabulary
    inputs: frozenset[str]
    """The inputs that they come from."""


@dataclass(frozen=True)
class Maps:
    """A map from the same keys for each row of a matrix. It can only leave the model."""

    rows: Expr
    keys: tuple[int | str, ...]


@dataclass(frozen=True)
class Nothing:
    """An empty optional. One that is not empty is represented by the value that it holds."""


Value: TypeAlias = Expr | list[Expr] | Labels | Strings | Maps | Nothing


def tensors_in(value: object) -> list[Expr]:
    match value:
        case Expr():
            return [value]
        case Labels(tensor) | Strings(tensor) | Maps(tensor):
            return [tensor]
    return value if isinstance(value, list) else []


def wrapping_of(name: str, value: Value) -> Wrapping:
    """How a caller gets the value."""
    match value:
        case list():
            return Wrapping(name, "sequence", len(value))
        case Labels():
            return Wrapping(name, "labels", keys=value.texts)
        case Maps():
            return Wrapping(name, "maps", keys=value.keys)
        case Nothing():
            return Wrapping(name, "optional", None)
    return Wrapping(name)
