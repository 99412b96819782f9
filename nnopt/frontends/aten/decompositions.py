"""Which ops PyTorch takes apart before nnopt sees them.

An op that has a converter is kept whole. So is one whose decomposition gives other results than eager mode: without a
converter it is an op that nnopt lacks.
"""

from functools import cache
from typing import Any

import torch

import nnopt.frontends.aten.ops  # noqa: F401 (registers them)
from nnopt.frontends.aten.registry import CONVERTERS, name_of

_UNFAITHFUL = {"multi_margin_loss", "multilabel_margin_loss_forward"}
"""The ops without a converter whose decompositions differ from eager mode."""


def _is_kept_whole(target: Any) -> bool:
    return name_of(target) in CONVERTERS or name_of(target) in _UNFAITHFUL


@cache
def decompositions() -> Any:
    """PyTorch's own way down to core ATen, but for the ops that are kept whole."""
    table = torch.export.default_decompositions()
    for target in list(filter(_is_kept_whole, table.keys())):
        del table[target]
    return table
