"""Compile expressions and compare them with the reference, with every buffer against a guard page."""

import numpy as np
from targets.stand_ins import stand_in

from nnopt import reference
from nnopt.core.block_forms import BLOCK_FORMS
from nnopt.core.dtypes import is_float
from nnopt.core.settings import Settings
from nnopt.core.shapes import dims
from nnopt.core.shapes.types import Type
from nnopt.dialects import nn
from nnopt.pipeline.compiler import Options, compile_module
from nnopt.runtime.executable import Executable

USUAL = stand_in("avx2", 3)
"""A test that names no target gets this one, so that it meets the same plans on every host."""


def tensor(*shape, dtype=np.float32):
    return nn.Placeholder(Type(tuple(dims.symbol(d) if isinstance(d, str) else d for d in shape), np.dtype(dtype)))


def random(*shape, dtype=np.float32, seed=0):
    generator = np.random.default_rng([seed, *shape])
    if is_float(np.dtype(dtype)):
        return generator.normal(size=shape).astype(dtype)
    return generator.integers(-100, 100, shape).astype(dtype) if dtype != np.bool_ else generator.random(shape) < 0.5


def narrow_weights(form, rows, columns, zero):
    """Random operands for an `nn.Narrow`. `zero` is the zero of all blocks, or the dtype of random ones."""
    blocks = -(-columns // form.block)
    codes = random(rows, columns, dtype=np.float16 if form.bits == 16 else np.uint8)
    codes = codes if form.bits == 16 else form.packed(codes & 2**form.bits - 1)
    zeros = np.float32(zero) if isinstance(zero, int) else (np.abs(random(rows, blocks)) * 3).astype(zero)
    return [nn.constant(each) for each in (codes, random(rows, blocks, seed=1) / 8, zeros)]


def block_weights(name, rows, columns):
    """Random bytes for an `nn.Blocks`, but for scales and offsets that are ordinary numbers."""
    form = BLOCK_FORMS[name]
    blocks = np.random.default_rng(rows).integers(0, 256, (rows, columns // form.weights, form.size), np.uint8)
    for byte in {form.scale, form.offset} - {None}:
        blocks[..., byte : byte + 2] = (random(*blocks.shape[:2], 1, dtype=np.float16, seed=byte) / 64).view(np.uint8)
    return nn.constant(blocks.reshape(rows, -1))


def module_of(results):
    results = results if isinstance(results, list | tuple) else [results]
    inputs = [expr for expr in nn.post_order(results) if isinstance(expr, nn.Placeholder)]
    module = nn.build_module(
        [(f"x{i}", x) for i, x in enumerate(inputs)], [(f"y{i}", y) for i, y in enumerate(results)]
    )
    return module, inputs


def assert_close(got, expected, tolerance=2e-5):
    assert (got.shape, got.dtype) == (expected.shape, expected.dtype)
    if not is_float(got.dtype):
        np.testing.assert_array_equal(got, expected)
        return
    tolerance = max(tolerance, {"float16": 2e-3, "bfloat16": 2e-2}.get(got.dtype.name, 0))
    got, expected = got.astype(np.float64), expected.astype(np.float64)
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    np.testing.assert_allclose(got, expected, rtol=0, atol=tolerance * scale)


def check(results, *sizes, given=None, optimize=True, target=USUAL, tolerance=2e-5, plain=False):
    """Each of `sizes` binds the open dimensions for one call. Gives the program, for a look at its kernels.

    `given` maps an input to its array, or to a function that makes one from the shape.
    """
    module, inputs = module_of(results)
    program = compile_module(module.clone(), Options(target, Settings(optimize=optimize), plain=plain, fenced=True))
    executable = Executable.from_program(program, fenced=True)
    for size in sizes or [{}]:
        arrays = [
            given[x] if given and x in given else random(*x.type.bound(size).shape, dtype=x.dtype, seed=i)
            for i, x in enumerate(inputs)
        ]
        arrays = [make(*x.type.bound(size).shape) if callable(make) else make for make, x in zip(arrays, inputs)]
        expected = reference.evaluate(module, {f"x{i}": array for i, array in enumerate(arrays)})
        for got, wanted in zip(executable.run(arrays), expected, strict=True):
            assert_close(got, wanted, tolerance)
    return program


def kinds(program):
    return [step.kind for step in program.launches]
