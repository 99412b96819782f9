"""Faults planted to show that the graphs of edges.py find a difference that is no longer exact."""

import pytest
from fuzz import edges
from fuzz.trial import Court

from nnopt.rewrite.filters import Filter
from nnopt.transforms.declutter.scale_and_bias import Affine


@pytest.mark.parametrize(
    ("owner", "name"), [(Filter, "is_hand_written"), (Filter, "subtracts"), (Affine, "may_subtract_exactly")]
)
def test_a_forgotten_difference_is_found(monkeypatch, owner, name):
    monkeypatch.setattr(owner, name, False)
    with Court() as court:
        faults = (court.judge(edges.generate(seed), ["rewritten"]).fault for seed in range(300))
        assert next(filter(None, faults)).kind == "wrong result"
