"""Positions, ids and lengths that ONNX does not count from the end. A negative one is an error, as in ONNX Runtime."""

import numpy as np
import pytest
from onnx_models import Fed, assert_close, floats, one_node, parse, peer

import nnopt

RNG = np.random.default_rng(0)
ORT = "com.microsoft"


def f(*shape):
    return floats(RNG, *shape)


def ones(*shape, dtype=np.int64):
    return np.ones(shape, dtype)


def embedding(fed):
    inputs = [ones(1, 2, dtype="i4"), ones(1, 2, dtype="i4"), *(f(3, 4) for _ in range(3)), f(4), f(4), None]
    inputs.append(ones(1, 2, dtype="i4"))
    inputs[fed] = Fed(inputs[fed])
    return one_node("EmbedLayerNormalization", inputs, ORT, 2)


def grouped_attention():
    inputs = [f(1, 1, 48), None, None, f(1, 1, 2, 16), f(1, 1, 2, 16), np.int32([2]), np.int32(3), f(9, 8), f(9, 8)]
    return one_node("GroupQueryAttention", [*inputs, Fed(ones(1, 1))], ORT, 3, num_heads=1, kv_num_heads=1, do_rotary=1)


CASES = {
    "rotary": lambda: one_node("RotaryEmbedding", [f(1, 2, 3, 4), f(5, 2), f(5, 2), Fed(ones(1, 3))], opset=23),
    "fused rotary": lambda: one_node("RotaryEmbedding", [f(1, 2, 3, 4), Fed(ones(1, 3)), f(5, 2), f(5, 2)], ORT),
    "first position": lambda: one_node("RotaryEmbedding", [f(1, 2, 3, 4), Fed(ones(1)), f(5, 2), f(5, 2)], ORT),
    "grouped attention": grouped_attention,
    "words": lambda: embedding(0),
    "segments": lambda: embedding(1),
    "positions": lambda: embedding(8),
    "features": lambda: one_node("ArrayFeatureExtractor", [f(2, 3), Fed(ones(2))], "ai.onnx.ml"),
    "regions": lambda: one_node("RoiAlign", [f(2, 1, 4, 4), np.float32([[0, 0, 2, 2]]), Fed(ones(1))]),
    "unpool": lambda: one_node("MaxUnpool", [f(1, 1, 1), Fed(ones(1, 1, 1))], kernel_shape=[2]),
    "scatter": lambda: one_node("TensorScatter", [f(1, 4, 2), f(1, 1, 2), Fed(ones(1))], opset=24),
    "reverse": lambda: one_node("ReverseSequence", [f(3, 2), Fed(ones(2))]),
    "recurrent": lambda: one_node(
        "RNN", [f(3, 2, 2), f(1, 2, 2), f(1, 2, 2), None, Fed(ones(2, dtype="i4"))], hidden_size=2
    ),
    "groups": lambda: one_node(
        "MatMulNBits",
        [f(3, 32), ones(8, 2, 8, dtype="u1"), f(16), None, Fed(ones(32, dtype="i4"))],
        ORT,
        K=32,
        N=8,
        block_size=16,
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_a_number_out_of_range_fails_the_call(case):
    model, feeds = CASES[case]()
    ((name, valid),) = feeds.items()
    compiled = nnopt.compile(model)
    for number, message in (-1, "cannot be negative|must lie between"), (99, "out of range|must lie between"):
        wrong = valid.copy()
        wrong.flat[-1] = number
        with pytest.raises(nnopt.Error, match=message):
            compiled.run({name: wrong})
    assert_close(compiled.run(feeds), peer(model, feeds), model)
    assert compiled.versions == 1


def test_positions_that_come_from_sizes_need_one_version():
    model = parse(
        """g (float[1, 2, n, 4] x, float[9, 2] c) => (y) <int64 zero = {0}, int64 one = {1}, int64 two = {2},
        int64[1] first = {0}> { s = Shape(x)  n = Gather(s, two)  r = Range(zero, n, one)  p = Unsqueeze(r, first)
        y = RotaryEmbedding(x, c, c, p) }""",
        23,
    )
    compiled = nnopt.compile(model)
    for feeds in ({"x": f(1, 2, n, 4), "c": f(9, 2)} for n in (3, 7)):
        assert_close(compiled.run(feeds), peer(model, feeds), model)
    assert compiled.versions == 1
