"""Models that between them hold every kind of kernel, with their text at each stage."""

from functools import cache
from typing import NamedTuple

import numpy as np
from lowering.harness import USUAL, module_of, random, tensor

import nnopt
from nnopt.core import dtypes
from nnopt.core.shapes import dims
from nnopt.dialects import nn
from nnopt.dialects.text.modules import format_module
from nnopt.pipeline.compiler import PIPELINE, Options, lower


def layers(rows):
    """Layers of one width, whose buffers look alike to a pass that merges equal ops."""
    x = tensor(rows, 96)
    for i in range(3):
        x = nn.relu(nn.matmul(x, random(96, 96, seed=i) / 8) + random(96, seed=i))
    return [nn.matmul(x, random(96, 96, seed=3)), nn.softmax(x, [1])]


def convolutional(side):
    x = nn.conv(tensor(2, 3, side, 22), random(32, 3, 3, 3), [2, 1], [1, 1], [1, 1], [1, 1])
    x = nn.max_pool(nn.relu(x), [1, 1, 3, 3], [1] * 4, [1] * 4, [0, 0, 1, 1], [0, 0, 1, 1])
    y = nn.conv(x, random(32, 32, 3, 3) / 10, [1, 1], [1, 1], [1, 1], [1, 1]) + x
    y = nn.conv(nn.concat([y, x], 1), random(64, 1, 3, 3), [1, 1], [1, 1], [1, 1], [1, 1], 64)
    return [nn.silu(y), nn.reduce_mean(y, [2, 3])]


def transformer(length):
    ids = tensor(2, length, dtype=np.int64)
    x = nn.layer_norm(nn.gather(nn.constant(random(200, 24)), ids, 0), [2], 1e-5)
    heads = [nn.reshape(nn.matmul(x, random(24, 24, seed=i) / 5), [*ids.shape, 2, 12]) for i in range(3)]
    q, k, v = (nn.transpose(head, [0, 2, 1, 3]) for head in heads)
    places = nn.iota(ids.shape[1])
    mask = nn.select(nn.less(nn.reshape(places, [ids.shape[1], 1]), places), np.float32(-np.inf), np.float32(0))
    y = nn.reshape(nn.transpose(nn.attention(q, k, v, mask, 0.3), [0, 2, 1, 3]), x.shape)
    return [nn.softmax(nn.gelu(nn.matmul(y, random(24, 37))), [2])]


def oddities(length):
    def shift(carried, rows):
        return [nn.concat([nn.sliced(carried[0], 0, 10, 10), rows[0]], 0)], carried

    x, whole = tensor(length, 10), tensor(5, 10, dtype=np.int16)
    step, state, rows = tensor(dtype=np.int64), tensor(10), tensor(length, 10)
    following = nn.rem(state + nn.gather(rows, step, 0), 100)
    scan = nn.Apply(nn.Scan(x.shape[0], 1), [tensor(10), x], [nn.build_region([step, state, rows], [following] * 2)])
    # That scan is one kernel. A step that joins tensors stays a loop in the entry function.
    _, shifted = nn.loop_over(shift, [tensor(20)], [x])
    go, count = tensor(dtype=bool), tensor(dtype=np.int32)
    branches = [nn.build_region([n], [n + k]) for k in (1, 2) for n in [tensor(dtype=np.int32)]]
    more = nn.Apply(nn.If(), [nn.less(count, 0), count], branches)
    body = nn.build_region([go, count], [nn.less(more, 105), more])
    loop = nn.Apply(nn.While(2), [nn.constant(True), tensor(dtype=np.int32)], [body])
    order = nn.arg_sort(x, 1, 3)
    return [
        *scan.results,
        *shifted,
        loop.results[1],
        nn.scatter(tensor(10), order, nn.slice_axis(x, 1, 9, 3, -2), 0, "add"),
        nn.cast(nn.cumulative(nn.sin(x), 0), dtypes.F16),
        nn.matmul(whole, random(10, 19, dtype=np.int16), widen=True),
        nn.pad(nn.transpose(x, [1, 0]), 1, [1, 0], [0, 2]),
    ]


MODELS = {
    f"{build.__name__}-{kind}": (build, size)
    for build in (layers, convolutional, transformer, oddities)
    for kind, size in (("fixed", 27), ("open", "n"))
}


class Lowered(NamedTuple):
    feeds: dict
    expected: list
    texts: dict
    """This maps the name of each stage to the model's text there."""


@cache
def lowered(name, target=USUAL):
    build, size = MODELS[name]
    module, inputs = module_of(build(size))
    shapes = [dims.static(x.type.bound({"n": 27}).shape) for x in inputs]
    feeds = {f"x{i}": random(*shape, dtype=x.dtype, seed=i) for i, (x, shape) in enumerate(zip(inputs, shapes))}
    texts = []
    lower(module.clone(), "affine", Options(target), lambda _, module: texts.append(format_module(module)))
    return Lowered(
        feeds, nnopt.evaluate(module, feeds), {phase.gives.name: text for phase, text in zip(PIPELINE, texts)}
    )
