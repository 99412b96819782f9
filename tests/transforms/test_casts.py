"""A cast to a 16-bit float gives the nearest value, even from just beside the midpoint of two."""

import ml_dtypes
import numpy as np
import pytest

import nnopt
from nnopt.core.shapes.types import Type
from nnopt.dialects import nn

F16, BF16 = np.dtype(np.float16), np.dtype(ml_dtypes.bfloat16)


def module_of(values, dtype):
    x = nn.Placeholder(Type(values.shape, values.dtype))
    return nn.build_module([("x", x)], [("y", nn.cast(x, dtype))])


def compiled(values, dtype):
    return nnopt.compile(module_of(values, dtype), cache=False).run({"x": values})[0]


def evaluated(values, dtype):
    return nnopt.evaluate(module_of(values, dtype), {"x": values})[0]


def folded(values, dtype):
    module = nn.build_module([], [("y", nn.cast(nn.constant(values), dtype))])
    return nnopt.compile(module).run({})[0]


WAYS = pytest.mark.parametrize("cast", [compiled, evaluated, folded])


@WAYS
@pytest.mark.parametrize("dtype", [F16, BF16], ids=str)
def test_from_float64(cast, dtype):
    bits = np.arange(np.array(np.inf, dtype).view(np.uint16), dtype=np.uint16)
    low, high = (each.view(dtype).astype(np.float64) for each in (bits, bits + 1))
    middle = low + np.append(np.diff(low), low[-1] - low[-2]) / 2
    values = [np.nextafter(middle, 0), middle, np.nextafter(middle, np.inf), low, [1e-300, 1e300, np.inf, np.nan]]
    nearest = [low, np.where(bits % 2, high, low), high, low, [0, np.inf, np.inf, np.nan]]
    values, nearest = (np.concatenate(parts) * [[1], [-1]] for parts in (values, nearest))
    np.testing.assert_array_equal(cast(values, dtype).astype(np.float64), nearest)


@WAYS
@pytest.mark.parametrize("source", ["int32", "uint32", "int64", "uint64"])
def test_from_wide_integers(cast, source):
    limits = np.iinfo(source)
    nearest = {0: 0, 3: 3, limits.min: limits.min, limits.max: limits.max + 1}
    for shift in range(2, limits.max.bit_length() - 7):
        for digits in 128, 129, 254, 255:
            low, high = digits << shift, (digits + 1) << shift
            middle = (low + high) // 2
            nearest |= {middle - 1: low, middle: high if digits % 2 else low, middle + 1: high}
    nearest |= {-value: -result for value, result in nearest.items() if -value >= limits.min and value > 0}
    got = cast(np.array(list(nearest), source), BF16)
    assert list(map(int, got.astype(np.float64))) == list(nearest.values())


@pytest.mark.parametrize(("value", "nearest"), [(1 + 2**-8 + 2**-40, 1 + 2**-7), (2**40 + 2**32 + 1, 2**40 + 2**33)])
def test_an_input_is_converted_with_one_rounding(value, nearest):
    model = nnopt.compile(nnopt.build(lambda x: -x, x=(BF16, [1])))
    assert model([value]).astype(np.float64) == -nearest
