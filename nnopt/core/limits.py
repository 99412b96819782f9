"""Limits on a model, far above real use. Past one it is refused at once, before time or memory goes into it."""

from math import prod

from nnopt.core.errors import Error
from nnopt.core.shapes.dims import bounds
from nnopt.core.shapes.types import Type

MAX_RANK = 32
MAX_NESTING = 32
"""How deep regions may be nested in ops, and brackets in a dimension."""
MAX_OPS = 1_000_000
MAX_TENSOR_BYTES = 2**40
MAX_FACTORS = 256
"""The most factors that a dimension in text may have, once its products are multiplied out."""


class LimitError(Error):
    """A model is past a limit. No other way of reading or compiling it can make up for that."""


def check_limits(type: Type) -> None:
    if type.rank > MAX_RANK:
        raise LimitError(f"a tensor has {type.rank} axes; the limit is {MAX_RANK}")
    # An axis of 0 does not excuse the others: strides are computed from them all the same.
    if prod(max(bounds(dim)[0], 1) for dim in type.shape) * type.dtype.itemsize > MAX_TENSOR_BYTES:
        raise LimitError(f"a tensor of {type} is larger than the limit of {MAX_TENSOR_BYTES >> 30} GiB")
