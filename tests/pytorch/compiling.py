"""What the tests of the backend share. Eager mode is the oracle."""

import copy

import torch
from torch import nn

from nnopt.pytorch import coverage


class Calls(nn.Module):
    """A function as a module that can be exported, with the modules whose weights it uses."""

    def __init__(self, function, *modules):
        super().__init__()
        self.function, self.held = function, nn.ModuleList(modules)

    def forward(self, *inputs):
        return self.function(*inputs)


def network():
    return nn.Sequential(nn.Linear(6, 6), nn.BatchNorm1d(6), nn.ReLU(), nn.Linear(6, 3)).eval()


def compiled(function, dynamic=None, **options):
    return torch.compile(function, backend="nnopt", dynamic=dynamic, options=options)


def same(fast, eager, *arguments):
    """The results agree, and so do the arguments afterwards. It gives the coverage of the compiled call."""
    ours, theirs = copy.deepcopy(arguments), copy.deepcopy(arguments)
    with coverage() as covered:
        results = fast(*ours)
    torch.testing.assert_close((results, ours), (eager(*theirs), theirs), rtol=1e-4, atol=1e-5)
    return covered
