"""Where PyTorch's ops have corners, the compiled code takes them as eager mode does."""

import math

import pytest
import torch
import torch.nn.functional as F

import nnopt
from nnopt.frontends.aten.dispatcher import keeping_ops_whole

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::UserWarning")]


@pytest.fixture(autouse=True)
def fresh():
    torch.compiler.reset()
    torch.manual_seed(0)


def compiled(function, **options):
    return torch.compile(function, backend="nnopt", fullgraph=True, **options)


def agree(function, *inputs, rtol=0.0, atol=0.0):
    torch.testing.assert_close(compiled(function)(*inputs), function(*inputs), rtol=rtol, atol=atol, equal_nan=True)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_a_number_beside_a_half_is_rounded_unless_it_is_a_factor(dtype):
    def function(x, y, single, whole):
        rounded = x + 0.3, 0.3 - x, x - 0.3 > 0, x % 0.3, x.fmod(0.3), x + single, single * x, x + whole, x * whole
        factors = x * 0.3, (x / 0.003).floor(), x // 0.3, x * single, F.leaky_relu(x, 0.3), F.softshrink(x, 0.3)
        return *rounded, *factors, x // y, x.div(y, rounding_mode="trunc")

    x = torch.cat([torch.tensor([0.3, -0.3, 0.6, 3.0]), torch.randn(252) * 3]).to(dtype)
    y = torch.cat([torch.full([4], 0.3), torch.randn(252) / 8]).to(dtype)
    agree(function, x, y, torch.tensor(0.3), torch.randint(2049, 9999, [256]))


def test_floats_wrap_in_narrow_integers():
    def function(x):
        narrow = [x.to(dtype) for dtype in (torch.uint8, torch.int8, torch.int16)]
        return *narrow, torch.zeros(len(x), dtype=torch.uint8).copy_(x), x.half().byte(), x.sum(dtype=torch.int8)

    agree(function, torch.tensor([-1.0, -0.9, -200.5, 0.0, 127.9, 128.0, 255.9, 256.0, 300.0, 40000.0]))


def test_floats_that_fit_no_integer_go_as_on_this_cpu():
    agree(lambda x: (x.int(), x.long()), torch.tensor([math.nan, math.inf, -math.inf, 3e9, -3e9, 1e30, 2.5]))


@pytest.mark.parametrize(("dtype", "rtol"), [(torch.float32, 3e-7), (torch.float64, 1e-14)])
def test_tails_keep_their_digits(dtype, rtol):
    x = torch.cat([torch.linspace(-9, 26, 141, dtype=dtype), torch.tensor([1e-9, 1e30, math.inf, -math.inf, math.nan])])
    agree(lambda x: (x.erfc(), torch.special.erfcx(x)), x, rtol=rtol, atol=torch.finfo(dtype).tiny)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_logarithms_of_whole_powers_are_whole(dtype):
    most = int(math.log2(torch.finfo(dtype).max)) - 1
    twos, tens = torch.arange(-most - 20, most + 1), torch.arange(0, 11 if dtype == torch.float32 else 23)
    powers = (torch.tensor([base**n for n in each.tolist()], dtype=dtype) for base, each in [(2.0, twos), (10.0, tens)])
    got = compiled(lambda a, b: (a.log2(), b.log10()))(*powers)
    assert [each.tolist() for each in got] == [twos.tolist(), tens.tolist()]
    x = torch.tensor([0, -1, math.inf, math.nan, 0.3, 1.0001, 7e9, 1e-42], dtype=dtype)
    agree(lambda x: (x.log2(), x.log10()), x, rtol=2 * torch.finfo(dtype).eps)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_lengths_neither_overflow_nor_vanish(dtype):
    info = torch.finfo(dtype)
    x = torch.tensor([0, -5, 12, info.max / 2, info.tiny * 3, math.inf, math.nan], dtype=dtype)
    agree(lambda x: (x.hypot(x[:, None]), torch.complex(x, x.flip(0)).abs()), x, rtol=2 * info.eps)


def test_signs_of_zero_and_infinity():
    x = torch.tensor([-0.0, 0.0, -math.inf, math.inf, math.nan, -4.0, 4.0])
    agree(lambda x: (x.angle(), x**0.5, x**-0.5), x)


def test_gelu_of_infinity_is_infinity():
    """Eager mode says so too, but for float32 it may call oneDNN, which gives NaN on some CPUs."""
    x = torch.tensor([math.inf, -math.inf, math.nan, 1e30, -1e30])
    torch.testing.assert_close(compiled(lambda x: F.gelu(x))(x), F.gelu(x.double()).float(), equal_nan=True)


SCALES = [1.05, 1.2, (1.0, 2.2), (2.05, 0.7), 0.34, 3]


@pytest.mark.parametrize("shape", [(1, 2, 4, 3), (1, 1, 7, 130)], ids=["small", "wide"])
def test_the_nearest_pixel(shape):
    def function(x):
        return [F.interpolate(x, scale_factor=s, mode=mode) for s in SCALES for mode in ("nearest", "nearest-exact")]

    agree(function, torch.randn(shape))


def test_the_nearest_pixel_where_channels_lie_together():
    x = torch.randn(1, 5, 4, 130).contiguous(memory_format=torch.channels_last)
    agree(lambda x: [F.interpolate(x, scale_factor=s) for s in SCALES] + [F.interpolate(x[0], scale_factor=41)], x)


@pytest.mark.parametrize("dtype", [torch.float32, torch.uint8])
def test_filters(dtype):
    def function(x):
        return [
            F.interpolate(x, mode=mode, antialias=antialias, **way)
            for mode, antialias in [("bilinear", False), ("bicubic", False), ("bilinear", True), ("bicubic", True)]
            for way in ({"scale_factor": (1.05, 0.34)}, {"size": (5, 40), "align_corners": True})
        ] + [F.interpolate(x, (4, 9), mode="lanczos", antialias=True)]

    agree(function, (torch.rand(1, 2, 9, 23) * 255).to(dtype), atol=0 if dtype == torch.uint8 else 1e-3)


def test_interpolation_of_open_sizes():
    def function(x):
        ways = [("nearest", False), ("bilinear", False), ("bilinear", True)]
        scaled = [F.interpolate(x, scale_factor=1.05, mode=mode, antialias=antialias) for mode, antialias in ways]
        return *scaled, F.interpolate(x, (6, 5), mode="bicubic", antialias=True)

    fast = compiled(function, dynamic=True)
    for size in (50, 61), (9, 30), (41, 7), (6, 140):
        x = torch.randn(2, 3, *size)
        torch.testing.assert_close(fast(x), function(x))


def test_antialiasing_keeps_an_infinity_within_its_window():
    x = torch.rand(1, 1, 12, 17).index_fill(3, torch.tensor([8]), math.inf)
    agree(lambda x: F.interpolate(x, (12, 5), mode="bilinear", antialias=True), x, atol=1e-6)


def test_pytorchs_kernels_are_put_back():
    targets = torch.ops.aten.upsample_nearest2d.default, torch.ops.aten.upsample_bilinear2d.vec
    before = [dict(target.py_kernels) for target in targets]
    with pytest.raises(KeyError), keeping_ops_whole():
        assert all(target.py_kernels != kernels for target, kernels in zip(targets, before))
        raise KeyError
    assert [target.py_kernels for target in targets] == before


def test_a_padding_that_crops_the_other_side():
    def function(x):
        return F.pad(x, (-2, 3, 2, -3), "reflect"), F.pad(x, (5, -4, -5, 3), "replicate")

    agree(function, torch.randn(2, 5, 4))


def test_a_count_of_differences_keeps_a_nan():
    x = torch.tensor([[0, 1, -2.5], [0, 1.25, math.inf], [math.nan, 1, 3], [0, 1, -2.5]])
    agree(lambda x: (torch.pdist(x, 0), torch.cdist(x, x[:3], 0)), x)


def test_a_grid_that_is_not_finite():
    def function(x, grid):
        ways = [("bilinear", "zeros"), ("nearest", "zeros"), ("bilinear", "border"), ("bicubic", "border")]
        return [F.grid_sample(x, grid, mode, padding, False) for mode, padding in ways]

    grid = torch.tensor([[math.nan, 0], [math.inf, 0], [0.2, -math.inf], [0.2, 0.4]]).view(1, 1, 4, 2)
    agree(function, torch.randn(1, 2, 3, 4), grid, atol=1e-5)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_bag_whose_last_offset_is_short(dtype):
    def function(indices, table, offsets):
        return [
            F.embedding_bag(indices, table, offsets, mode=mode, include_last_offset=True, padding_idx=padding)
            for mode in ("sum", "mean", "max")
            for padding in (None, 1)
        ]

    agree(
        function, torch.tensor([4, 1, 0, 2, 3, 1]), torch.randn(5, 3, dtype=dtype), torch.tensor([0, 2, 4]), atol=1e-6
    )


def test_half_attention_keeps_the_range_of_a_float_mask():
    q, mask = torch.randn(1, 2, 3, 8).half(), torch.tensor([[0, 0, -1e9], [-1e9] * 3, [7e4, 7e4 + 1, 0]])
    agree(lambda q, mask: F.scaled_dot_product_attention(q, q, q, mask), q, mask, atol=1e-2)


def test_searches_and_histograms():
    def function(x, rows):
        found = torch.searchsorted(rows, x), torch.searchsorted(rows, x, side="right"), torch.bucketize(x, rows[0])
        return *found, x.histc(7, -1, 2), rows.histc(4), (rows * 0).histc(3), rows[0].bool().prod(dtype=torch.bool)

    x = (torch.randn(3, 20) * 2).round().index_fill(1, torch.tensor([5]), math.nan)
    agree(function, x, (torch.randn(3, 11) * 2).round().sort().values)


def test_each_distribution_has_its_quantiles():
    def draw(x):
        noise, flat = torch.randn(len(x), dtype=torch.cfloat), torch.rand(len(x), dtype=torch.cfloat)
        return [
            *(noise.real, noise.imag, noise.real * noise.imag, flat.real, flat.imag, torch.normal(x, x * 2)),
            *(x.clone().exponential_(2), x.half().exponential_(), x.clone().cauchy_(1, 0.5)),
            *(x.clone().log_normal_(0, 0.5), x.clone().geometric_(0.4), x.clone().bernoulli_(x * 0.3)),
            torch.randint_like(x, -3, 4),
        ]

    x, levels = torch.ones(40000), torch.tensor([0.1, 0.25, 0.5, 0.75, 0.9])
    got, wanted = ([each.float().quantile(levels) for each in f(x)] for f in (compiled(draw), draw))
    torch.testing.assert_close(got, wanted, rtol=0.06, atol=0.06)


def test_wide_integers_use_every_bit():
    least, most = -(2**63), 2**63 - 1
    whole, positive = compiled(lambda: (torch.randint(least, most, [4000]), torch.randint(2**62, [4000])))()
    for numbers, bits in (whole, 64), (positive, 62):
        shares = (numbers[:, None] >> torch.arange(bits) & 1).float().mean(0)
        assert 0.45 < shares.min() < shares.max() < 0.55
    assert 0 <= positive.min() < positive.max() < 2**62


def test_sampling_follows_the_weights_and_the_seed():
    @compiled
    def draw(weights):
        rows = weights.expand(20000, -1)
        return rows.multinomial(1)[:, 0], weights.multinomial(20000, True), rows.multinomial(3)

    weights = torch.tensor([0, 1, 0, 3, 4, 0]) * 1e-30
    torch.manual_seed(1)
    single, many, triples = first = draw(weights)
    for classes in single, many, triples[:, 0]:
        assert classes.unique().tolist() == [1, 3, 4]
        torch.testing.assert_close(classes.bincount(minlength=6) / 20000, weights / 8e-30, rtol=0, atol=0.015)
    assert (triples.sort().values == torch.tensor([1, 3, 4])).all()
    assert (triples[triples[:, 0] == 4, 1] == 3).float().mean() == pytest.approx(0.75, abs=0.02)
    assert not any(map(torch.equal, draw(weights), first))
    torch.manual_seed(1)
    assert all(map(torch.equal, draw(weights), first))
    for bad, message in (math.nan, "NaN"), (-1.0, "negative"), (0.0, "add up to 0"):
        with pytest.raises(nnopt.Error, match=message):
            draw(torch.full([6], bad))
