import numpy as np
import pytest

from nnopt import reference
from nnopt.core import dtypes
from nnopt.dialects import nn
from nnopt.transforms.declutter.ranges import range_of

STEPS = [
    *(f for f in nn.OPERATORS.values() if isinstance(f, nn.Function) and f.arity == 1 and "f" in f.accepts),
    *(lambda x, f=f: f(x, -1.5) for f in (nn.add, nn.mul, nn.div, nn.minimum, nn.maximum)),
    *(lambda x, f=f: f(x, nn.slice_axis(x, 0, 15, 16, -1)) for f in (nn.add, nn.sub, nn.mul, nn.div)),
    lambda x: nn.max_pool(x, [2], [1], [1], [1], [0]),
    lambda x: nn.max_pool(x, [1], [1], [1], [0], [0]),
    lambda x: nn.sum_pool(x, [2], [1], [1], [1], [0]),
    lambda x: nn.softmax(x, [0]),
    lambda x: nn.slice_axis(nn.pad(x, 7, [1], [0]), 0, 0, 16),
    lambda x: nn.cast(nn.cast(x, dtypes.U8), x.dtype),
    lambda x: nn.cast(nn.cast(x, dtypes.F16), x.dtype),
]
DATA = np.float32([np.nan, np.inf, -np.inf, 0, -0.0, 1, -1, 3e38, -3e38, 1e-40, 0.3, -0.7, 2.5, -9, 40, -120])


@pytest.mark.parametrize("seed", range(8))
def test_no_value_leaves_its_range(seed):
    random = np.random.default_rng(seed)

    def chain(x):
        for _ in range(5):
            x = random.choice(STEPS)(x)
            x = x if x.dtype == dtypes.F32 else nn.cast(x, dtypes.F32)
        return x

    def observe(op, results):
        low, high = range_of(nn.Value(op.results[0]))
        assert not ((results[0] < low) | (results[0] > high)).any(), op

    for _ in range(100):
        with np.errstate(all="ignore"):
            reference.evaluate(nn.module_from(chain, {"x": ("float32", [16])}), {"x": DATA}, observe)
