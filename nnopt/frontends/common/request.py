"""What a front end is asked for. It imports no compiler."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from nnopt.core.dtypes import Array
from nnopt.core.shapes.interface import Counts


@dataclass(frozen=True)
class Request:
    """Which module is to be made of a model. By default it keeps its open dimensions and its own outputs."""

    shapes: Mapping[str, Sequence[int]] = field(default_factory=dict)
    """The shapes to pin, by the name of the input."""
    example: Mapping[str, Array] | None = None
    """A call that the module must admit.

    Without one, the likeliest assumptions are made, and NeedsExample is raised where there is none to make. Either way
    the assumptions are recorded as guards.
    """
    fed: Counts | None = None
    """The inputs whose defaults the calls override, and the number of tensors in each sequence and optional."""
    outputs: Sequence[str] | None = None
    """The names of the values to give in place of the model's own outputs."""


AS_DECLARED = Request()
