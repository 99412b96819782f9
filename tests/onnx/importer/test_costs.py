"""Small files whose plain reading would take gigabytes, minutes, or a compile for each size."""

import numpy as np
import pytest
from lowering.harness import USUAL
from onnx_models import agree, assert_close, floats, parse, peer, single

import nnopt
from nnopt.core.shapes import dims
from nnopt.dialects import nn
from nnopt.dialects.text.modules import format_module
from nnopt.frontends.common import sizes
from nnopt.frontends.common.scaling import scaled_size
from nnopt.pipeline.compiler import Options, lower
from nnopt.schedule.algorithms import LONGEST_DENSE_TRANSFORM

RNG = np.random.default_rng(0)


def pairs(z):
    return np.stack([z.real, z.imag], -1).astype(np.float32)


@pytest.mark.parametrize("length", [1, 7, 37, 96, 400, 251, 1009, 2 * 263, 65536])
@pytest.mark.parametrize("parts", [1, 2])
def test_a_fourier_transform_of_any_length_is_small(length, parts):
    x = floats(RNG, 2, length, parts)
    z = x @ np.array([1, 1j])[:parts]
    for inverse, expected in enumerate([np.fft.fft(z), np.fft.ifft(z)]):
        model = single("DFT", {"x": x}, inverse=inverse)
        module = agree(model, {"x": x}, compiled=inverse == parts - 1, oracle=lambda *_, y=expected: [pairs(y)])
        sizes = [nn.type_of(result).size for op in module.walk() for result in op.results]
        assert max(sizes) <= max(16 * length, LONGEST_DENSE_TRANSFORM**2)


def test_one_version_serves_an_octave_of_open_lengths():
    model = single("DFT", {"x": floats(RNG, 1, 5, 1)}, open_axes=[1], onesided=1)
    compiled = nnopt.compile(model)
    for length in 1, 100, 256, 1025, 1500, 2048:
        x = floats(RNG, 1, length, 1)
        assert_close([compiled(x)], [pairs(np.fft.rfft(x[..., 0].astype(float)))], model)
    assert compiled.versions == 2


@pytest.mark.parametrize("scale", [0.6, 1.3, 0.7, 1 / 3, 2.2, 0.123456, 1.0001, 17.9])
def test_a_scaled_size_rounds_as_float32_does(scale):
    with sizes.attempting(sizes.Attempt()):
        formula = scaled_size(dims.symbol("n"), float(np.float32(scale)))
    for size in [*range(1, 1500), *range(1500, 130_000, 730)]:
        assert dims.evaluate(formula, {"n": size}) == int(np.float32(size) * np.float32(scale))


@pytest.mark.parametrize(
    "body",
    [
        'y = Resize<mode = "linear">(x, , odd)',
        'y = Resize<mode = "cubic", antialias = 1>(x, , odd)',
        'y = Resize<mode = "linear", antialias = 1, axes = [2, 3]>(x, , , fixed)',
        'y = Resize<mode = "linear", keep_aspect_ratio_policy = "not_larger", axes = [2, 3]>(x, , , fixed)',
        "s = Shape(x) f = Cast<to = 1>(s) m = Mul(f, odd) l = Floor(m) t = Cast<to = 7>(l) y = Resize(x, , , t)",
        "s = Shape<start = 3>(x)  k = Div(s, two)  y, i = TopK(x, k)",
    ],
)
def test_one_version_serves_every_size(body):
    constants = "float[4] odd = {1, 1, 0.6, 1.3}, int64[2] fixed = {7, 7}, int64[1] two = {2}"
    model = parse(f"g (float[1, 2, h, w] x) => (y) <{constants}> {{ {body} }}")
    compiled = nnopt.compile(model)
    for height, width in (5, 10), (11, 20), (23, 30), (4, 41), (30, 90):
        feeds = {"x": floats(RNG, 1, 2, height, width)}
        assert_close(compiled.run(feeds), peer(model, feeds), model)
    assert compiled.versions <= 1 + ("not_larger" in body)


def test_a_size_that_is_divided_again_and_again_stays_short():
    steps = " ".join(f"a{i} = Div(s{i}, three) b{i} = Div(s{i}, two) s{i + 1} = Add(a{i}, b{i})" for i in range(28))
    constants = "<int64[1] three = {3}, int64[1] two = {2}>"
    for last in "Identity", "ConstantOfShape":
        model = parse(f"g (float[n] x) => (y) {constants} {{ s0 = Shape(x) {steps} y = {last}(s28) }}")
        assert len(format_module(agree(model, {"x": floats(RNG, 9000)}))) < 50_000


def test_a_kernel_takes_only_the_open_sizes_that_it_needs():
    names = [f"x{i}" for i in range(30)]
    model = parse(
        f"g ({', '.join(f'float[?] {x}' for x in names)}) => (y) {{ y = Concat<axis = 0>({', '.join(names)}) }}"
    )
    lower(module := agree(model, {x: floats(RNG, 1 + i % 4) for i, x in enumerate(names)}), "linalg", Options(USUAL))
    assert max(len(kernel.args) for kernel in nn.functions_of(module)[1:-1]) == 3  # the first part may be resident


@pytest.mark.parametrize(
    ("size", "body", "left"),
    [
        (2**38, "k = ReduceSum(c)", "reduce_sum"),
        (2**19, "k = MaxPool<kernel_shape = [262144]>(c)", "max_pool"),
        (2**19, "e0 = Erf(c) " + " ".join(f"e{i + 1} = Erf(e{i})" for i in range(200)) + " k = Neg(e200)", "erf"),
    ],
)
def test_what_would_take_long_to_fold_is_left_to_the_compiled_code(size, body, left):
    model = parse(f"""g (float[1] x) => (y) <int64[3] s = {{1, 1, {size}}}> {{
        c = ConstantOfShape<value = float[1] {{1}}>(s)  {body}  y = Add(x, k) }}""")
    assert f"nn.{left}" in str(nnopt.optimize(model))


def test_loops_in_loops_are_refused_before_they_are_unrolled():
    def body(k, work):
        ports = f"(int64 i{k}, bool c{k}, float[1] s{k}, float[?] g{k}) => (bool d{k}, float[1] u{k}, float[?] h{k})"
        return f"b{k} {ports} {{ d{k} = Identity(c{k})  {work}  h{k} = Concat<axis = 0>(g{k}, u{k}) }}"

    outer = body(1, f"u1, j = Loop<body = {body(0, 'u0 = Sin(s0)')}>(n, go, s1, x)")
    ports = "(float[1] x) => (y, z) <int64 n = {1000}, bool go = {1}>"
    with pytest.raises(nnopt.Error, match="with its loops unrolled, the model has more nodes than the limit"):
        nnopt.load(parse(f"g {ports} {{ y, z = Loop<body = {outer}>(n, go, x, x) }}"))


def test_a_sum_of_hundreds_of_open_lengths_takes_no_stack():
    feeds = {f"x{i}": floats(RNG, i % 3) for i in range(400)}
    ports = ", ".join(f"float[?] {name}" for name in feeds)
    model = parse(f"g ({ports}) => (float[?] y) {{ y = Concat<axis=0>({', '.join(feeds)}) }}")
    np.testing.assert_array_equal(nnopt.compile(model).run(feeds)[0], np.concatenate(list(feeds.values())))
