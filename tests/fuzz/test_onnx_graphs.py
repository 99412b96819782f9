"""A fixed sample of the random graphs that start as ONNX, and a fault planted to show that they find it."""

import pytest
from fuzz.onnx_graphs import generate
from fuzz.onnx_trial import faults

from nnopt.core.shapes import dims
from nnopt.onnx.export import reading

BATCH = 30


@pytest.mark.parametrize("batch", [*range(2), *(pytest.param(n, marks=pytest.mark.slow) for n in range(2, 16))])
def test_the_compiled_model_and_the_export_agree_with_onnx_runtime(batch):
    assert [
        (seed, *fault) for seed in range(batch * BATCH, (batch + 1) * BATCH) for fault in faults(generate(seed))
    ] == []


@pytest.mark.parametrize("seed", [310058, 310585, 400667, 403514, 404830])
def test_a_seed_that_once_failed(seed):
    assert list(faults(generate(seed))) == []


def test_an_export_that_takes_sizes_for_at_least_one_is_caught(monkeypatch):
    monkeypatch.setattr(reading._CarryingWalker, "_fresh", lambda self: dims.symbol(f"size{next(self._numbers)}", 1))
    assert any(any(faults(generate(seed), ["exported"])) for seed in range(500))
