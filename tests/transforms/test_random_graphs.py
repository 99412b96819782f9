"""Rules meet one another, and their near misses, in the checking mode."""

import pytest
from transforms.graphs import Generator

from nnopt import Optimizer, Settings
from nnopt.rewrite.agenda import Agenda
from nnopt.transforms.codegen.expand_dims import EXPAND_DIMS
from nnopt.transforms.declutter.simplify import SIMPLIFY


@pytest.mark.parametrize("first", range(0, 250, 50))
def test_every_patch_keeps_the_values(first):
    patches = 0
    for seed in range(first, first + 50):
        module = Generator(seed).module()
        session = Optimizer.declutter(Settings(force_bias_through_conv=seed % 2 == 0)).checking().session()
        session.optimize(module)
        Optimizer([EXPAND_DIMS, SIMPLIFY]).checking().optimize(module)
        patches += len(session.steps)
    assert patches > 50


def test_the_agenda_skips_no_patch(monkeypatch):
    def steps(seed):
        session = Optimizer.declutter().session()
        session.optimize(Generator(seed).module())
        return session.steps

    usual = list(map(steps, range(40)))
    monkeypatch.setattr(Agenda, "left_at", lambda *arguments: None)
    assert list(map(steps, range(40))) == usual
