"""Which ops PyTorch takes apart before nnopt sees them."""

from functools import cache
from typing import Any

import torch

import nnopt.aten.ops  # noqa: F401 (registers them)
from nnopt.aten.registry import CONVERTERS, name_of


@cache
def decompositions() -> Any:
    """PyTorch's own way down to core ATen, but for the ops that are better kept whole."""
    table = torch.export.default_decompositions()
    for target in [target for target in table.keys() if name_of(target) in CONVERTERS]:  # noqa: SIM118 (it is no dict)
        del table[target]
    return table
