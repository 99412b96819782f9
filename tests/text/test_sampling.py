import numpy as np
import pytest

import nnopt
from nnopt.text.pieces import Pieces
from nnopt.text.sampling import Sampling

ODDS = np.array([0.1, 0.4, 0.05, 0.3, 0.15, 0.0])


@pytest.mark.parametrize(
    "options, expected",
    [
        ({}, ODDS),
        ({"temperature": 0.5}, ODDS**2),
        ({"temperature": 0}, ODDS == 0.4),
        ({"temperature": 1e-320}, ODDS == 0.4),
        ({"top_k": 3}, ODDS * (ODDS > 0.12)),
        ({"top_p": 0.6}, ODDS * (ODDS > 0.2)),
        ({"top_p": 0}, ODDS == 0.4),
        ({"min_p": 0.2}, ODDS * (ODDS > 0.08)),
        ({"top_k": 2, "top_p": 0.55}, ODDS == 0.4),
    ],
)
def test_tokens_come_as_often_as_they_should(options, expected):
    sampling = Sampling(**{"temperature": 1, "top_k": None, "top_p": 1, "min_p": 0, "seed": None} | options)
    with np.errstate(divide="ignore"):
        logits, random = np.log(ODDS).astype(np.float32) + 90, np.random.default_rng(0)
    shares = np.bincount([sampling.choose(logits, random) for _ in range(2000)], minlength=6) / 2000
    np.testing.assert_allclose(shares, expected / expected.sum(), atol=0.04)
    assert not shares[expected == 0].any()


def test_a_nan_is_an_error():
    with pytest.raises(nnopt.Error, match="nan as a logit"):
        Sampling(0, None, 1, 0, None).choose(np.array([1, np.nan, 2]), np.random.default_rng())


@pytest.mark.parametrize("size", [1, 2, 5, 100])
@pytest.mark.parametrize(
    "stops, expected", [([], "é🦙 aab語 en"), (["end"], "é🦙 aab語 en"), (["語", "ab語"], "é🦙 a"), (["é"], "")]
)
def test_pieces_hold_whole_characters_and_no_part_of_a_stop_string(size, stops, expected):
    data, pieces, text = " é🦙 aab語 en🦙".encode()[:-1], Pieces(stops, drops_space=True), ""
    for start in range(0, len(data), size):
        text += "" if pieces.has_stopped else pieces.add(data[start : start + size])
    assert text + pieces.rest() == expected
