import logging

import pytest
import torch

import nnopt.api
from nnopt.pytorch import measuring, pieces
from nnopt.runtime.executable import Call

# pytest gives a handler to each logger that does not propagate. With one here, PyTorch spells out every graph for it.
logging.getLogger("torch.__trace").propagate = True


@pytest.fixture
def models(monkeypatch):
    """Those that the backend compiles. Each test starts with nothing compiled and nothing logged."""
    made, compile = [], nnopt.api.compile
    monkeypatch.setattr(nnopt.api, "compile", lambda *args, **named: made.append(compile(*args, **named)) or made[-1])
    monkeypatch.setattr(pieces, "_shared", type(pieces._shared)())
    monkeypatch.setattr(measuring, "_logged", set())
    torch.compiler.reset()
    torch.manual_seed(0)
    with torch.no_grad():
        yield made


@pytest.fixture
def addresses(monkeypatch):
    """For each call of compiled code, where its inputs and outputs lay."""
    seen, run_at = [], Call.run_at
    monkeypatch.setattr(Call, "run_at", lambda self, given: seen.append(given) or run_at(self, given))
    return seen
