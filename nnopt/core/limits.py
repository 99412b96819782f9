"""Limits on a model, far above real use. Past one it is refused at once, before time or memory goes into it."""

from math import prod

from nnopt.core.errors import Error
from nnopt.core.shapes.dims import bounds
from nnopt.core.shapes.types import Type

MAX_RANK = 32
MAX_NESTING = 32
"""Of regions in ops, and of brackets in a dimension."""
MAX_OPS = 1_000_000
MAX_TENSOR_BYTES = 2**40
MAX_FACTORS = 256
"""Of a written dimension, once its products are multiplied out."""


class LimitError(Error):
    """Nothing that is tried instead can make up for it."""


def check_limits(type: Type) -> None:
    if type.rank > MAX_RANK:
        raise LimitError(f"a tensor has {type.rank} axes; the limit is {MAX_RANK}")
    # An axis of 0 does not excuse the others: strides are computed from them all the same.
    if prod(max(bounds(dim)[0], 1) for dim in type.shape) * type.dtype.itemsize > MAX_TENSOR_BYTES:
        raise LimitError(f"a tensor of {type} is larger than the limit of {MAX_TENSOR_BYTES >> 30} GiB")
