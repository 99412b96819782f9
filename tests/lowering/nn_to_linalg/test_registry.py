"""A primitive with loops needs only its meaning and its algorithm, and cannot be left without the second."""

from dataclasses import dataclass

import numpy as np
import pytest
from lowering.harness import check, kinds, tensor

import nnopt
from nnopt.dialects import nn
from nnopt.lowering.nn_to_linalg import registry


@pytest.fixture
def row_energy(monkeypatch, own_ops):
    monkeypatch.setattr(registry, "_ALGORITHMS", registry._ALGORITHMS.copy())

    @dataclass(frozen=True)
    class RowEnergy(nn.Operator):
        name = "row_energy"
        computes = has_loops = takes_epilogue = True

        def infer(self, x):
            return x._replace(shape=x.shape[:1])

        def evaluate(self, x):
            return np.square(x).sum(1)

    return RowEnergy()


def test_a_new_primitive_is_fused_compiled_and_profiled(row_energy):
    @registry.algorithm(type(row_energy), flops=lambda op: 2 * op.operands[0].type.size)
    def lower_row_energy(epilogue, operator):
        kernel, (x,) = epilogue.kernel, epilogue.anchor.operands

        def step(g, total):
            return kernel.element(g, x, g.index).fma(kernel.element(g, x, g.index), total)

        with kernel.reduction(x.shape[:1], x.shape[1:], (0, x.dtype), step) as (g, total):
            epilogue.store(g, g.index, total)

    program = check(nn.tanh(row_energy(tensor(5, 19) / 9)))
    assert (kinds(program), program.launches[0].flops) == (["row_energy"], 3 * 5 * 19 + 5)
    check(row_energy(tensor(5, 19, dtype=np.float16)))


def test_one_without_an_algorithm_is_an_error(row_energy):
    with pytest.raises(nnopt.Error, match=r"nn\.row_energy has loops of its own, but no algorithm"):
        check(row_energy(tensor(5, 19)))
