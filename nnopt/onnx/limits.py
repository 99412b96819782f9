"""The limits that only ONNX needs, and the check of a tensor against the general ones."""

from nnopt.core.dims import bounds
from nnopt.core.errors import Error
from nnopt.core.limits import MAX_RANK, MAX_TENSOR_BYTES
from nnopt.core.types import Type

OLDEST_OPSET, NEWEST_OPSET = 7, 29
UNROLLED = 1024
"""The steps of a loop whose shapes change, and the tensors in a sequence."""
FIXED_ELEMENTS = 64
"""An input whose values decide a shape or an axis is a scalar or a vector of at most this length."""
KNOWN_ELEMENTS = 1 << 20
"""Of any tensor that is computed on the way to a shape."""


class LimitError(Error):
    """Nothing that is tried instead can make up for it."""


def check_type(type: Type) -> None:
    if type.rank > MAX_RANK:
        raise LimitError(f"a tensor has {type.rank} axes; the limit is {MAX_RANK}")
    least = type.dtype.itemsize
    for dim in type.shape:
        least *= max(dim if isinstance(dim, int) else int(max(bounds(dim)[0], 1)), 1)
    if least > MAX_TENSOR_BYTES:
        raise LimitError(f"a tensor of {type} is larger than the limit of {MAX_TENSOR_BYTES >> 30} GiB")
