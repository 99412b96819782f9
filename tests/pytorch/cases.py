"""A call of each core ATen op, and of those that are kept whole, with the arguments that change what it does."""

import torch
import torch.nn.functional as F

aten = torch.ops.aten
torch.manual_seed(0)
INPUTS = {
    "x": torch.randn(5, 7) * 2,
    "y": torch.randn(7),
    "u": torch.rand(5, 7) * 0.9 + 0.05,
    "s": torch.tensor([0.0, -0.0, 1, -1, 2.5, -2.5, torch.inf, -torch.inf, torch.nan]),
    "n": torch.randint(-9, 10, (5, 7)),
    "i": torch.tensor([3, 0, 4, 1]),
    "at": torch.stack([torch.randperm(7)[:3] for _ in range(5)]),
    "b": torch.rand(5, 7) < 0.4,
    "im": torch.randn(3, 4, 9, 10),
    "vol": torch.randn(2, 3, 5, 6, 7),
    "w": torch.randn(6, 4, 3, 2),
    "c": torch.rand(4) + 0.5,
}
MASK = (torch.arange(81).reshape(9, 9) % 4 > 0) & (torch.arange(9)[:, None] != 2)


def written(x, where, value):
    x = x.clone()
    x[where] = value
    return x


CASES = {
    "functions": lambda u, x: [
        *(f(u) for f in (torch.acos, torch.asin, torch.atanh, torch.log, torch.log2, torch.log10, torch.log1p)),
        *(f(u) for f in (torch.sqrt, torch.rsqrt, torch.reciprocal, torch.tan)),
        *(f(x) for f in (torch.abs, torch.asinh, torch.atan, torch.cos, torch.cosh, torch.erf, torch.erfc, torch.exp)),
        *(f(x) for f in (torch.exp2, torch.expm1, torch.neg, torch.sigmoid, torch.sin, torch.sinh, torch.tanh)),
        torch.acosh(u + 1),
    ],
    "special values": lambda s: [
        *(f(s) for f in (torch.ceil, torch.floor, torch.round, torch.trunc, torch.sign, torch.isnan, torch.isinf)),
        *(
            f(s[:, None], s)
            for f in (torch.atan2, torch.maximum, torch.minimum, torch.eq, torch.ne, torch.ge, torch.lt)
        ),
        *(s.relu(), s.signbit(), s.nan_to_num(), s.sort()[0], s.argmax(), s.clamp(-1, 1)),
    ],
    "activations": lambda x, y: [
        *(
            f(x)
            for f in (F.gelu, F.silu, F.hardswish, F.hardsigmoid, F.mish, F.selu, F.relu6, F.logsigmoid, F.softsign)
        ),
        *(F.gelu(x, approximate="tanh"), F.elu(x, 0.5), F.celu(x, 2.0), F.leaky_relu(x, 0.2), F.prelu(x, y)),
        *(F.softplus(x, 2, 3), F.hardtanh(x, -0.5, 2), F.glu(x[:, 1:]), x.softmax(0), x.log_softmax(-1)),
    ],
    "arithmetic": lambda x, y, u: [
        *(x + y, x - 2, 3 - x, torch.add(x, y, alpha=2), torch.sub(x, y, alpha=0.5), x * y, x / y, 2 / u),
        *(x**2, u**x, 2**x, u**-0.5, x.fmod(y), x % y, x % -1.5, x // y, torch.div(x, y, rounding_mode="trunc")),
        *(x.clamp(min=y), x.clamp(y, u), torch.where(x > y, x, 0.5), x.lerp(u, 0.3), x.addcmul(u, y)),
    ],
    "integers and promotion": lambda n, x, b: [
        *(n + 1, n * x, n / 2, n // 4, n // -4, n % 4, n % -4, n.fmod(4), torch.div(n, 3, rounding_mode="trunc")),
        *(n**2, n + 0.5, n.sin(), n.floor(), n.sign(), n.abs(), n > 0.5, n <= x, n.to(torch.uint8) - 3, x.long()),
        *(n & 6, n | n.flip(0), n ^ 5, ~n, n << 2, n >> 1, n.bool(), x.double() * n.int(), x.view(torch.int32)),
        *(
            b + b.flip(0),
            b * b.flip(1),
            b & (x > 0),
            ~b,
            b.logical_xor(n),
            n.logical_and(x),
            n.logical_or(b),
            n.logical_not(),
            b * x,
        ),
    ],
    "reductions": lambda x, n, b: [
        *(
            x.sum(),
            x.sum(1, keepdim=True),
            x.mean(),
            x.mean((0, -1)),
            x.prod(0),
            x[0].prod(),
            x.amax(0),
            x.amin(),
            x.max(),
        ),
        *(*x.max(1), *x.min(0, keepdim=True), x.argmax(), x.argmin(1), x.var(1), x.var(correction=0), x.std(0)),
        *(
            *torch.var_mean(x, 0),
            x.logsumexp(1),
            x.cumsum(1),
            n.cumsum(0),
            b.cumsum(-1),
            x.cumprod(0),
            n.int().sum(0),
            b.sum(),
        ),
        *(
            b.any(),
            b.any(1),
            b.all(0),
            n.any((0, 1)),
            *x.topk(3),
            *x.topk(2, 0, largest=False),
            *n.sort(stable=True, descending=True),
        ),
        *(x.norm(), x.norm(1, 1), x.norm(torch.inf, 0), F.normalize(x), x.sum().sum(0), x.argsort(0)),
    ],
    "distances": lambda x, u: [torch.cdist(x, u), torch.cdist(x, u, 1), torch.cdist(x[None], u[None], 3), F.pdist(x)],
    "views": lambda x, y, im: [
        *(
            x.t() * 1,
            im.permute(0, 2, 3, 1) + 1,
            im.flatten(1) * 2,
            x[None, :, None].squeeze() * 2,
            y.expand(3, -1) + 1,
        ),
        *(
            x[1:, ::2] * 1,
            x[-3:, :-1] + x[0, 1:],
            x[:, 9:] * 1,
            x[-1] * 1,
            x.flip(0, 1),
            x.repeat(2, 1, 3),
            x.roll(2, 1),
        ),
        *(torch.cat([x, y[None], x[:0]]), torch.stack([x, -x], -1), *(part * 2 for part in x.split([2, 5], 1))),
        *(x.diagonal(1) * 1, im.diagonal(-2, 3, 2) * 1, x.tril(1), x.triu(), F.pixel_shuffle(im, 2), y.diag()),
    ],
    "strides": lambda x, im: [
        (x * 2).as_strided((3, 4), (2, 5), 1) + 1,
        (x * 2)[1:].as_strided((2, 2), (7, 1)) + 1,
        (x.t() * 2).as_strided((4,), (3,)) + 1,
        x.unfold(1, 3, 2) * 1,
        F.unfold(im, (3, 2), padding=1, stride=2),
        F.fold(im.reshape(3, 12, 30), (7, 8), (3, 2), padding=(0, 2), stride=(1, 2)),
    ],
    "paddings": lambda im, vol: [
        F.pad(im, (1, 2, -1, 3), value=0.5),
        *(F.pad(im[0], (2, 1), mode) for mode in ("reflect", "replicate")),
        *(F.pad(im, (2, 1, 0, 3), mode) for mode in ("reflect", "replicate", "circular")),
        *(F.pad(vol, (1, 2, 0, 1, 2, 2), mode) for mode in ("reflect", "replicate")),
    ],
    "gathers": lambda x, i, at, im: [
        *(
            x[i],
            x[:, i - 5],
            x[i, i],
            x[i[:, None], i],
            im[i[:, None] % 3, :, i],
            im[:, i % 4, i],
            x.index_select(1, i),
            x.gather(1, at),
        ),
        *(F.embedding(at % 5, x), F.one_hot(i, 6), x.take_along_dim(at, 1)),
        *(F.embedding_bag(i, x, torch.tensor([0, 1, 1]), mode=mode) for mode in ("sum", "mean", "max")),
        F.embedding_bag(
            i,
            x,
            torch.tensor([0, 3, 4]),
            mode="sum",
            per_sample_weights=i * 0.5,
            include_last_offset=True,
            padding_idx=0,
        ),
    ],
    "scatters": lambda x, u, i, at, b, y: [
        *(
            x.scatter(1, at, u),
            x.scatter(1, at, 2.5),
            x.scatter_add(1, at // 2, u),
            x.masked_scatter(b, u),
            x.masked_fill(b, 3),
        ),
        *(
            x.scatter_reduce(1, at // 2, u, how, include_self=own)
            for how in ("sum", "prod", "mean", "amax", "amin")
            for own in (True, False)
        ),
        *(
            x.index_put((i // 2,), y, accumulate=True),
            x.index_add(0, i, u[:4]),
            x.index_copy(0, i, u[:4]),
            x.index_fill(1, i, 1),
        ),
        *(
            written(x, where, 9.0)
            for where in (b, i, (i, i), 2, (slice(None), -1), (slice(1, 4), slice(None, None, 3)))
        ),
        *(written(x, slice(1, 3), y), torch.select_scatter(x, y, 0, -2), torch.diagonal_scatter(x, y[:5])),
    ],
    "sources": lambda x: [
        *(
            torch.arange(x.shape[0]),
            torch.arange(1, 2, 0.3),
            torch.arange(9, 2, -2),
            torch.full((2, x.shape[1]), 3.5),
            torch.eye(3),
        ),
        *(
            torch.ones_like(x),
            torch.zeros(2, dtype=torch.bool),
            torch.scalar_tensor(4),
            torch.linspace(0, 1, 5),
            x.new_ones(2),
        ),
        *(
            torch.empty(2, 3).fill_(1),
            torch.empty_strided((2, 3), (1, 2)).copy_(x[0, :3]),
            x + torch.tensor([1.0] * 7),
            x * x.numel(),
        ),
    ],
    "products": lambda x, u, y, im: [
        *(
            x @ u.t(),
            x @ y,
            y @ y,
            im @ im.mT,
            F.linear(x, u, x[:, 0]),
            torch.addmm(y[:5], x, u.t(), beta=0.5, alpha=2),
        ),
        *(torch.baddbmm(y[:1], im[0], im[1].mT), torch.einsum("abij,abkj->aik", im, im), y.outer(y)),
    ],
    "convolutions": lambda im, vol, w, c, y: [
        F.conv2d(im, w, y[:6], (2, 1), (1, 2), (1, 2)),
        F.conv2d(im, w[:, :2], groups=2, padding="same"),
        F.conv1d(im[:, :, 0], w[..., 0], stride=2),
        F.conv3d(vol, w[:, :3, None], padding=1),
        F.conv_transpose2d(im, w[:4], c, stride=2, padding=1, output_padding=(1, 0)),
        F.conv_transpose1d(im[:, :, 0], w[:4, :, 0], stride=3, groups=2, dilation=2),
    ],
    "norms": lambda im, c, x, y: [
        *(
            *aten.native_layer_norm(x, [7], y, y, 1e-3),
            F.layer_norm(x, (7,)),
            F.rms_norm(x, (7,), y),
            F.group_norm(im, 2, c, c),
        ),
        *(
            F.batch_norm(im, c, c, c, c),
            F.batch_norm(im, c, c),
            F.batch_norm(im, None, None, c, training=True),
            F.instance_norm(im),
        ),
    ],
    "attention": lambda im: [
        F.scaled_dot_product_attention(im, -im, im * 2),
        F.scaled_dot_product_attention(im[:, :, :5], im, im, is_causal=True, scale=0.2),
        F.scaled_dot_product_attention(im, im, im, MASK),
        F.scaled_dot_product_attention(im, im[:, :2], im[:, 2:], im[0, 0, :, :9], enable_gqa=True),
        F.scaled_dot_product_attention(im[0], im[1], im[2, ..., :3], MASK),
    ],
    "pools": lambda im, vol: [
        *F.max_pool2d(im, 3, 2, 1, return_indices=True, ceil_mode=True),
        *F.max_pool3d(vol, 2, return_indices=True),
        *(F.max_pool2d(im[0], (2, 3), dilation=2), F.max_pool1d(im[0], 3), F.avg_pool1d(im[0], 3, 2, 1)),
        *(F.avg_pool2d(im, 3, 2, 1, ceil, counts) for ceil in (True, False) for counts in (True, False)),
        *(F.avg_pool2d(im, 2, divisor_override=3), F.avg_pool3d(vol, (2, 3, 2)), F.adaptive_avg_pool1d(im[0], 4)),
        *(
            F.adaptive_avg_pool2d(im, 1),
            F.adaptive_avg_pool2d(im, (4, 5)),
            F.adaptive_avg_pool3d(vol, (2, 7, 3)),
            F.adaptive_max_pool2d(im, (4, 3)),
        ),
    ],
    "interpolation": lambda im, vol: [
        *(
            F.interpolate(im, mode=mode, **to)
            for mode in ("nearest", "nearest-exact", "bilinear", "bicubic")
            for to in ({"scale_factor": 2}, {"scale_factor": 1.7}, {"size": (4, 13)})
        ),
        *(F.interpolate(im, (5, 14), mode=mode, align_corners=True) for mode in ("bilinear", "bicubic")),
        *(F.interpolate(im, (4, 3), mode=mode, antialias=True) for mode in ("bilinear", "bicubic")),
        *(
            F.interpolate(im[0], 7, mode="linear"),
            F.interpolate(vol, (3, 8, 7), mode="trilinear"),
            F.interpolate(vol, scale_factor=2),
        ),
        *(
            F.grid_sample(im, im[:, :, :5, :2], mode, padding, False)
            for mode, padding in zip(("bilinear", "nearest", "bicubic"), ("zeros", "border", "reflection"))
        ),
    ],
    "complex numbers": lambda x, u: [
        *(torch.fft.rfft(x), torch.fft.rfft2(x, norm="ortho").abs(), torch.fft.irfft(torch.fft.rfft(x) * u[:, :4], 7)),
        *(
            torch.fft.ifft(torch.complex(x, u), dim=0),
            torch.fft.fft(x).angle()[:, 1:],
            torch.polar(u, x).t() / torch.complex(u, x).t() + 1j,
        ),
        torch.view_as_real(torch.view_as_complex(torch.stack([x, u], -1)) * torch.polar(u, u)),
    ],
    "casts of complex numbers": lambda x, u: [
        torch.complex(x.relu(), (u - 0.5).relu()).to(dtype) for dtype in (torch.bool, torch.float64, torch.complex128)
    ],
    "halves": lambda x, u: [
        f(x.to(dtype), u.to(dtype))
        for dtype in (torch.float16, torch.bfloat16)
        for f in (
            torch.mul,
            lambda a, b: (a @ b.t()).softmax(1),
            lambda a, b: F.layer_norm(a, (7,), b[0]),
            lambda a, b: a.sum(0),
        )
    ],
    "branches": lambda x, y: [
        torch.cond(sign * x.sum() > 0, lambda a, b: a + b, lambda a, b: a * 2, (x, y)) for sign in (1, -1)
    ],
}
ONLY_EXPORTED = {
    "scales that keep a size": lambda im, vol: [
        *(F.interpolate(im, scale_factor=scale, mode="bilinear") for scale in (1.05, (1.05, 1.5), (2, 1.05))),
        F.interpolate(im, scale_factor=1.05, mode="bicubic"),
        F.interpolate(im[0], scale_factor=1.05, mode="linear"),
        F.interpolate(vol, scale_factor=1.15, mode="trilinear"),
    ],
    "resizing": lambda x: [x.clone().resize_(3, 4), -x],
    "selections": lambda x, b, y: [b.nonzero(), x[b] * 2, x[b[:, 0]].sum(0), x.masked_select(b), x[x > 0].sum()],
    "numbers": lambda x, i: [x * x[0, 0].item(), x + i[0].item(), torch.ones(i[2].item()), x[: i[0].item()] * 1],
}
