"""One small graph for each family of kernels, with ragged sizes, to be compiled for every CPU."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from lowering.harness import block_weights, narrow_weights, random, tensor

from nnopt.core import dtypes
from nnopt.dialects import nn


class Workload(NamedTuple):
    build: Callable
    kind: str
    """A kind of kernel that the compiled graph must have, or it would test something else."""
    sizes: dict


WORKLOADS = {}


def workload(kind, **sizes):
    def register(build):
        WORKLOADS[build.__name__] = Workload(build, kind, sizes)
        return build

    return register


def conv(x, filters, side, stride=1, groups=1):
    w = random(filters, x.shape[1] // groups, side, side) / side
    return nn.conv(x, w, [stride] * 2, [1, 1], [side // 2] * 2, [side // 2] * 2, groups)


@workload("matmul")
def products():
    y = nn.relu(nn.matmul(tensor(67, 45), random(45, 83)) + random(83))
    return [y, nn.matmul(tensor(1, 67), y), nn.matmul(tensor(5, 7, dtype=np.float64), random(7, 9, dtype=np.float64))]


@workload("matmul", rows=29)
def open_product():
    return [nn.gelu(nn.matmul(tensor("rows", 40), random(40, 70)) / 6)]


@workload("conv")
def convolution():
    return [nn.max_pool(conv(tensor(1, 3, 21, 18), 19, 5, 2), [1, 1, 2, 2], [1, 1, 2, 2], [1] * 4, [0] * 4, [0] * 4)]


@workload("winograd")
def winograd():
    return [nn.relu(conv(tensor(1, 48, 27, 22), 70, 3) + random(70, 1, 1))]


@workload("grouped_conv")
def depthwise():
    return [nn.clamp(conv(tensor(1, 37, 13, 19), 37, 3, groups=37), 0, 6)]


@workload("attention", keys=53)
def attention():
    mask = nn.select(tensor(1, "keys", dtype=np.bool_), nn.constant(0, dtypes.F32), -np.inf)
    return [nn.attention(tensor(3, 70, 24), tensor(3, "keys", 24), tensor(3, "keys", 20), mask, 0.2)]


@workload("normalize")
def norms():
    x = tensor(9, 75)
    return [nn.layer_norm(x, [1], 1e-5) * random(75), nn.softmax(x, [1]), nn.rms_norm(x, [0], 1e-5)]


@workload("matmul")
def int16_product():
    return [nn.matmul(tensor(19, 46, dtype=np.int16) * 300, random(46, 75, dtype=np.int16), widen=True)]


def centred_codes(*shape, dtype=np.uint8):
    return nn.cast(tensor(*shape, dtype=dtype), dtypes.I16) - nn.cast(tensor(dtype=dtype), dtypes.I16)


@workload("matmul", rows=7)
def byte_products():
    layers = [nn.matmul(centred_codes("rows", k), random(k, 75, dtype=np.int16), widen=True) for k in (44, 48)]
    image, filters = centred_codes(1, 7, 9, 11, dtype=np.int8), random(21, 7, 3, 3, dtype=np.int16) // 2
    return [*layers, nn.conv(image, filters, [1, 2], [1, 1], [1, 1], [1, 0], widen=True)]


@workload("matmul", rows=7)
def bfloat16_products():
    """Each product of two such numbers is exact in float32."""
    bfloat16 = dtypes.dtype_spelled("bf16")
    layer = nn.matmul(tensor("rows", 46, dtype=bfloat16), random(46, 75, dtype=bfloat16), widen=True)
    image, filters = tensor(1, 9, 11, 6, dtype=bfloat16), random(21, 6, 3, 3, dtype=bfloat16)
    return [layer, nn.Conv((1, 2), (1, 1), (1, 1), (1, 0), widen=True, channels_last=True)(image, filters)]


@workload("elementwise")
def casts():
    """They are exact, so the results are compared as bits. The scales reach float16's subnormals and its infinity."""
    x = tensor(3, 37) * np.array([[1e-6], [1], [5e4]])
    halves = [nn.cast(x, dtypes.dtype_spelled(name)) for name in ("f16", "bf16")]
    widened = [nn.bitcast(nn.cast(half, dtypes.F32), dtypes.I32) for half in halves]
    return [*widened, *(nn.cast(x, dtype) for dtype in (dtypes.I8, dtypes.U8, dtypes.I64))]


@workload("elementwise")
def functions():
    x = tensor(43)
    return [nn.exp(x), nn.tanh(x), nn.erf(x), nn.log(x), nn.round_even(x * 4), nn.sin(x), nn.maximum(nn.sqrt(x), 0.5)]


def whole_bytes(*shape):
    """Bytes hold these rows exactly, so the integer path is exact too."""
    columns = nn.iota(shape[-1])
    return nn.select(nn.equal(columns / 16 * 16, columns), 127, nn.cast(tensor(*shape, dtype=np.int8), dtypes.F32))


@workload("experts", rows=9)
def experts_in_blocks():
    """The last expert gets a single row, and the others several."""
    x = whole_bytes("rows", 1, 64)
    chosen = nn.reshape(nn.iota(x.shape[0]) / 4, (x.shape[0], 1))
    return [nn.BlockExperts("IQ4_NL", coarse=True, experts=3)(x, chosen, block_weights("IQ4_NL", 3 * 75, 64))]


@workload("matmul", rows=9)
def narrow_products():
    x = whole_bytes("rows", 64)
    forms = [nn.NarrowMatMul(4, 32, coarse=True), nn.NarrowMatMul(8, 32), nn.NarrowMatMul(4, 16, tuple(range(16)))]
    products = [form(x, *narrow_weights(form, 75, 64, 2)) for form in forms]
    return [*products, nn.matmul(x, nn.cast(nn.constant(random(64, 600, dtype=np.float16)), dtypes.F32))]


@workload("attention", keys=401)
def attention_for_one_query():
    return [nn.attention(tensor(2, 3, 1, 24), tensor(2, 1, "keys", 24), tensor(2, 1, "keys", 20), 0, 0.2)]
