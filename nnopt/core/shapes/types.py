"""The type of a tensor."""

from collections.abc import Mapping
from typing import NamedTuple

from nnopt.core.dtypes import DType
from nnopt.core.shapes.dims import Dim, Shape, is_static, product, substitute


class Type(NamedTuple):
    shape: Shape
    dtype: DType

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Dim:
        return product(self.shape)

    @property
    def nbytes(self) -> Dim:
        return self.size * self.dtype.itemsize

    @property
    def is_static(self) -> bool:
        return is_static(self.shape)

    def bound(self, sizes: Mapping[str, Dim]) -> "Type":
        return Type(tuple(substitute(dim, sizes) for dim in self.shape), self.dtype)

    def __str__(self) -> str:
        return f"{self.dtype.name}[{', '.join(map(str, self.shape))}]"
