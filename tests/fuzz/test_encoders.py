"""With `skip_padding`, random encoders give zeros for the padding of ragged batches, and all else as before."""

import pytest
from fuzz.encoder_trial import SKIPPING, check
from fuzz.encoders import Encoder

import nnopt
from nnopt.dialects import nn
from nnopt.transforms.padding.demand import Demands

BATCH = 20


def check_rules(seed):
    """Tells whether the padding was skipped wherever it could be."""
    encoder = Encoder(seed)
    module = nnopt.optimize(encoder.module, SKIPPING)
    check(encoder, lambda feeds: nnopt.evaluate(module, feeds))
    return encoder.mixes or bool(nn.ops_of(nn.entry_of(module).body.block, nn.Define))


@pytest.mark.parametrize("batch", [0, *(pytest.param(n, marks=pytest.mark.slow) for n in range(1, 3))])
def test_the_rules_keep_the_values(batch):
    assert [seed for seed in range(batch * BATCH, (batch + 1) * BATCH) if not check_rules(seed)] == []


@pytest.mark.parametrize("seed", [0, *(pytest.param(n, marks=pytest.mark.slow) for n in range(1, 3))])
def test_one_compile_serves_every_mask(seed):
    encoder = Encoder(seed)
    model = nnopt.compile(encoder.module, settings=SKIPPING, threads=2)
    check(encoder, model.run, calls=12)
    assert model.versions == 1


def test_a_reader_that_is_overlooked_is_found(monkeypatch):
    monkeypatch.setattr(Demands, "_reads_some", lambda *_: True)
    with pytest.raises(AssertionError, match="Not equal to tolerance"):
        all(map(check_rules, range(BATCH)))
