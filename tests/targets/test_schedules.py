"""The values of each x86 preset's schedules, whatever the host. test_arm.py runs the Arm preset."""

import pytest
from lowering.harness import check, kinds
from targets.stand_ins import stand_in
from targets.workloads import WORKLOADS


@pytest.mark.parametrize("name", WORKLOADS)
@pytest.mark.parametrize("preset", ["x86-64", "avx512"])
def test_kernels(preset, name):
    build, kind, sizes = WORKLOADS[name]
    assert kind in kinds(check(build(), sizes, target=stand_in(preset, 3)))
