"""Between its products, a quantized network keeps bytes in memory and computes the very same codes."""

import numpy as np
import pytest
from lowering.harness import check, module_of, random, tensor
from targets.stand_ins import stand_in

from nnopt.core.dtypes import F32, I8, I16
from nnopt.dialects import nn
from nnopt.pipeline.compiler import Options, lower


def quantized(x, zero, scale):
    return nn.cast(nn.round_even(x / scale) + zero, I8)


def centred(q, zero):
    return nn.cast(q, I16) - zero


def layer(q, zero, seed):
    weights = random(24, 24, 1, 1, dtype=np.int16, seed=seed)
    return nn.cast(nn.conv(centred(q, zero), weights, [1, 1], [1, 1], [0, 0], [0, 0], widen=True), F32) / 2**13


def network():
    stem = nn.cast(centred(quantized(layer(tensor(1, 24, 11, 9, dtype=I8), 5, 0), -7, 0.125), -7), F32) * 0.125
    pooled = nn.max_pool(stem, [1, 1, 3, 3], [1, 1, 2, 2], [1] * 4, [0, 0, 1, 1], [0, 0, 1, 1])
    q = quantized(pooled, -7, 0.125)
    for seed in 1, 2:
        q = quantized(layer(q, -7, seed) + nn.cast(centred(q, -7), F32) * 0.125, -7, 0.125)
    return q


@pytest.mark.parametrize("preset", ["avx2", "avx512-vnni", "neon-dot"])
def test_a_residual_network_stores_no_floats(preset):
    target = stand_in(preset, 2)
    check(network(), target=target)
    lower(module := module_of(network())[0], "kernels", Options(target))
    ops = [op for op in nn.ops_of(nn.entry_of(module).body.block) if op.operands]
    assert F32 not in {nn.type_of(result).dtype for op in ops for result in op.results}
