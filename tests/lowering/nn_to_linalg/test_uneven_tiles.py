"""A convolution's output depends on its own window alone, although Winograd's transforms mix a whole tile."""

from dataclasses import replace

import numpy as np
import pytest
from lowering.harness import USUAL, kinds, module_of, random, tensor

from nnopt.dialects import nn
from nnopt.pipeline.compiler import Options, compile_module
from nnopt.runtime.executable import Executable

ONES = (1, 1)


def convolved(image, w, tile, padding=1, is_open=False):
    """By Winograd's algorithm; exactly, in float64; and the size of the terms in each output's window."""
    conv = nn.Conv(ONES, ONES, (padding,) * 2, (padding,) * 2, channels_last=True)
    x = tensor(len(image), *(("h", "w") if is_open else image.shape[1:3]), image.shape[3])
    module, _ = module_of(replace(conv, winograd=tile)(x, w))
    program = compile_module(module, Options(USUAL, fenced=True))
    assert "winograd" in kinds(program)
    wide, weights = image.astype(np.float64), w.astype(np.float64)
    terms = np.sqrt(nn.evaluate_operator(conv, [wide**2, weights**2]))
    got = Executable.from_program(program, fenced=True).run([image])[0]
    return got, nn.evaluate_operator(conv, [wide, weights]), terms


def assert_each_is_accurate(got, exact, terms):
    finite = np.isfinite(exact)
    np.testing.assert_array_equal(got[~finite], exact[~finite])
    assert (np.abs(got[finite] - exact[finite]) <= 1e-4 * terms[finite]).all()


@pytest.mark.parametrize("tile", [2, 4])
@pytest.mark.parametrize(
    ("shape", "padding", "is_open"), [((2, 21, 18), 1, False), ((1, 9, 7), 0, False), ((1, 13, 30), 1, True)]
)
def test_a_stray_pixel_reaches_only_the_windows_that_hold_it(tile, shape, padding, is_open):
    image = random(*shape, 20)
    places = np.random.default_rng(0).choice(image.size, 8, replace=False)
    image.flat[places] = [np.nan, np.inf, -np.inf, -9999, 1e5, 1e12, 1e25, 3e36]
    assert_each_is_accurate(*convolved(image, random(27, 20, 3, 3), tile, padding, is_open))


@pytest.mark.parametrize("tile", [2, 4])
def test_regions_of_every_contrast_keep_their_own_accuracy(tile):
    """Each image has one bright rectangle. The dimmer ones are as uneven as a tile may be and still be transformed."""
    contrasts = np.geomspace(2, 2e4, 48)
    image = random(len(contrasts), 12, 12, 16)
    for number, contrast in enumerate(contrasts):
        image[number, : 1 + number % 7, number % 5 :] *= contrast
    assert_each_is_accurate(*convolved(image, random(16, 16, 3, 3), tile))


def test_an_empty_window_gives_exactly_zero():
    mask = np.ones((1, 24, 24, 16), np.float32)
    mask[:, 5:18, 6:19] = 0
    got, exact, _ = convolved(mask, random(16, 16, 3, 3), 4)
    assert not got[exact == 0].any() and (exact == 0).any()


def test_a_channel_in_large_units_hides_no_outlier_in_another():
    image, w = random(1, 16, 16, 8), random(16, 8, 3, 3)
    image[..., 0], w[:, 0] = image[..., 0] * 1e4, w[:, 0] / 1e4
    image[0, 7, 4, 3] = -9999
    assert_each_is_accurate(*convolved(image, w, 4))
