"""Each stage's text stands alone: it compiles again to the same results, and upstream MLIR reads it."""

import subprocess

import numpy as np
import pytest
from lowering.harness import HOST, assert_close, module_of, random, tensor

import nnopt
from nnopt.core import dtypes
from nnopt.core.settings import Settings
from nnopt.core.shapes import dims
from nnopt.dialects import nn
from nnopt.dialects.text.modules import format_module
from nnopt.lowering.linalg_to_affine.conversion import to_affine
from nnopt.pipeline.compiler import lower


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
    x, whole = tensor(length, 10), tensor(5, 10, dtype=np.int16)
    step, state, rows = tensor(dtype=np.int64), tensor(10), tensor(length, 10)
    following = nn.rem(state + nn.gather(rows, step, 0), 100)
    scan = nn.Apply(nn.Scan(x.shape[0], 1), [tensor(10), x], [nn.build_region([step, state, rows], [following] * 2)])
    go, count = tensor(dtype=bool), tensor(dtype=np.int32)
    branches = [nn.build_region([n], [n + k]) for k in (1, 2) for n in [tensor(dtype=np.int32)]]
    more = nn.Apply(nn.If(), [nn.less(count, 0), count], branches)
    body = nn.build_region([go, count], [nn.less(more, 105), more])
    loop = nn.Apply(nn.While(2), [nn.constant(True), tensor(dtype=np.int32)], [body])
    order = nn.arg_sort(x, 1, 3)
    return [
        *scan.results,
        loop.results[1],
        nn.scatter(tensor(10), order, nn.slice_axis(x, 1, 9, 3, -2), 0, "add"),
        nn.cast(nn.cumulative(nn.sin(x), 0), dtypes.F16),
        nn.matmul(whole, random(10, 19, dtype=np.int16), widen=True),
        nn.pad(nn.transpose(x, [1, 0]), 1, [1, 0], [0, 2]),
    ]


MODELS = {
    f"{build.__name__}-{kind}": (build, size)
    for build in (convolutional, transformer, oddities)
    for kind, size in (("fixed", 27), ("open", "n"))
}


@pytest.fixture(params=MODELS, scope="module")
def case(request):
    build, size = MODELS[request.param]
    module, inputs = module_of(build(size))
    shapes = [dims.static(x.type.bound({"n": 27}).shape) for x in inputs]
    feeds = {f"x{i}": random(*shape, dtype=x.dtype, seed=i) for i, (x, shape) in enumerate(zip(inputs, shapes))}
    texts = {}

    def record(name, lowered):
        texts[name] = format_module(lowered)

    lower(module.clone(), "affine", settings=Settings(), target=HOST, after_pass=record)
    return module, feeds, texts


def test_every_stage_compiles_again_to_the_same_results(case):
    module, feeds, texts = case
    first, *others = (nnopt.compile(text.encode(), threads=3, cache=False).run(feeds) for text in texts.values())
    for got, expected in zip(first, nnopt.evaluate(module, feeds), strict=True):
        assert_close(got, expected)
    for results in others:
        for got, expected in zip(results, first, strict=True):
            np.testing.assert_array_equal(got, expected, strict=True)


def test_upstream_mlir_accepts_the_lowered_stages(case, tool):
    for name, text in list(case[2].items())[2:]:
        command = [tool("mlir-opt-22"), "--allow-unregistered-dialect", "-o", "/dev/null"]
        done = subprocess.run(command, input=text, text=True, capture_output=True, check=False)
        assert done.returncode == 0, f"after {name}: {done.stderr[:1500]}"


def test_plain_loops_give_the_same_values(case):
    module, feeds, texts = case
    plain = nnopt.load(texts["nn-bufferize"].encode())
    to_affine(plain, plain=True)
    assert "vector<" not in format_module(plain, elide=True)
    for got, expected in zip(nnopt.compile(plain, cache=False).run(feeds), nnopt.evaluate(module, feeds), strict=True):
        assert_close(got, expected)


def test_lowered_text_of_another_version_is_refused():
    module, _ = module_of(nn.tanh(tensor(3)))
    lower(module, "linalg", settings=Settings(), target=HOST)
    text = format_module(module).replace('nn.compiler = "', 'nn.compiler = "0')
    with pytest.raises(nnopt.Error, match="another version of nnopt"):
        nnopt.compile(text.encode(), cache=False)
