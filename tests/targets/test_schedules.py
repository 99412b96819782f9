"""The values of each family of kernels for every preset. test_arm.py also runs Arm's own instructions."""

import pytest
from lowering.harness import check, kinds
from targets.stand_ins import is_stood_in, stand_in
from targets.workloads import WORKLOADS

from nnopt.core.target import PRESETS


@pytest.mark.parametrize("name", WORKLOADS)
@pytest.mark.parametrize("preset", PRESETS, ids=lambda name: f"{name}-stood-in" if is_stood_in(name) else name)
def test_kernels(preset, name):
    build, kind, sizes = WORKLOADS[name]
    assert kind in kinds(check(build(), sizes, target=stand_in(preset, 3)))
