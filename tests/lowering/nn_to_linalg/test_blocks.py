"""Products, lookups and experts on the blocks of GGUF files, and experts in the other forms."""

import gguf
import numpy as np
import pytest
from lowering.harness import USUAL, block_weights, check, module_of, narrow_weights, random, tensor
from targets.stand_ins import stand_in

import nnopt
from nnopt.core.block_forms import BLOCK_FORMS
from nnopt.dialects import nn
from nnopt.pipeline.compiler import Options, compile_module


def rows_of_bytes(*shape):
    """Rows that rounding to bytes leaves as they are, with a run at the extreme that would saturate first."""
    values = random(*shape, dtype=np.int8).astype(np.float32)
    values[..., ::16], values[..., :32] = -127, 127
    return values / 64


@pytest.mark.parametrize("name", BLOCK_FORMS)
def test_the_reference_decodes_as_the_formats_own_library(name):
    data, kind = block_weights(name, 5, 512), gguf.GGMLQuantizationType[name]
    assert gguf.GGML_QUANT_SIZES[kind] == (BLOCK_FORMS[name].weights, BLOCK_FORMS[name].size)
    decoded = nn.evaluate_expression(nn.Blocks(name).matrix(data), {})
    np.testing.assert_array_equal(decoded, gguf.dequantize(data.array, kind))


def check_form(name, target, *, exact):
    """One row and seven take the two methods. The columns end in a part of a tile."""
    x, data = tensor("n", 512), block_weights(name, 77, 512)
    lookups = [nn.BlockGather(name)(tensor("n", dtype=np.int8) / 2, data)] if exact else []
    product = nn.BlockMatMul(name, coarse=not exact)(x, data)
    check([product, *lookups], {"n": 1}, {"n": 7}, given={x: rows_of_bytes}, target=target)


@pytest.mark.parametrize("exact", [True, False], ids=["exact", "bytes"])
@pytest.mark.parametrize("name", BLOCK_FORMS)
def test_every_form(name, exact):
    check_form(name, USUAL, exact=exact)


@pytest.mark.slow
@pytest.mark.parametrize("preset", ["x86-64", "avx512-vnni", "neon-dot", "neon-i8mm"])
@pytest.mark.parametrize("name", ["Q4_K", "Q6_K", "IQ4_NL"])
def test_every_way_to_multiply_bytes(name, preset):
    check_form(name, stand_in(preset, 2), exact=False)


def test_blocks_may_be_an_input():
    data = tensor(21, 3 * 22, dtype=np.uint8)
    given = {data: block_weights("Q5_0", 21, 96).array}
    check(nn.BlockMatMul("Q5_0")(tensor("n", 96), data), {"n": 1}, {"n": 7}, given=given)


def experts_in(form, x, chosen):
    """Five experts of 40 outputs and 256 terms."""
    if form == "codes":
        product = nn.NarrowExperts(4, 64, experts=5)
        return product(x, chosen, *narrow_weights(product, 200, 256, np.uint8))
    if form in BLOCK_FORMS:
        return nn.BlockExperts(form, coarse=True, experts=5)(x, chosen, block_weights(form, 200, 256))
    stack = tensor(5, 40, 256) if form == "input" else nn.constant(random(5, 40, 256, dtype=form))
    return nn.expert_matmul(x, chosen, nn.cast(stack, np.dtype(np.float32)))


@pytest.mark.parametrize(
    ("form", "rows"), [("float32", 1), ("float16", 2), ("input", 2), ("codes", 1), ("Q4_K", 1), ("Q8_0", 2)]
)
def test_experts(form, rows):
    """One expert gets more rows than a group holds, one gets a single row, and one gets none."""
    x, chosen = tensor("b", "n", rows, 256), tensor("b", "n", 2, dtype=np.int32)

    def choices(batch, tokens, count):
        both = np.stack([np.full((batch, tokens), -2), random(batch, tokens, dtype=np.int8) % 2], -1)
        both[:1, :1, 1] = 4
        return both.astype(np.int32)

    sizes = [{"b": b, "n": n} for b, n in [(1, 1), (3, 140), (0, 2)]]
    check(nn.relu(experts_in(form, x, chosen)), *sizes, given={x: rows_of_bytes, chosen: choices})


def test_an_expert_that_is_not_chosen_is_not_read_and_a_bad_choice_is_an_error():
    stack = random(3, 40, 32)
    stack[1] = np.nan
    model = nnopt.compile(
        module_of(nn.expert_matmul(tensor("n", 1, 32), tensor("n", 1, dtype=np.int64), nn.constant(stack)))[0]
    )
    assert np.isfinite(model(random(12, 1, 32), np.arange(12)[:, None] % 2 * 2)).all()
    with pytest.raises(nnopt.Error, match="index 3 is out of range"):
        model(random(2, 1, 32), [[0], [3]])


@pytest.mark.parametrize("optimize", [True, False])
def test_exact_activations_decline_the_rounding(optimize):
    module, _ = module_of(nn.BlockMatMul("Q8_0", coarse=True)(tensor(1, 64), block_weights("Q8_0", 9, 64)))
    (exact,) = nnopt.evaluate(module, {"x0": random(1, 64)})
    for declines in True, False:
        model = nnopt.compile(module, settings=nnopt.Settings(exact_activations=declines, optimize=optimize))
        assert np.allclose(model(random(1, 64)), exact, rtol=0, atol=1e-5 * np.abs(exact).max()) == declines


def test_a_tied_table_is_held_once_and_at_its_own_size():
    table = block_weights("Q6_K", 128, 256)
    logits = nn.BlockMatMul("Q6_K", coarse=True)(nn.BlockGather("Q6_K")(tensor(1, dtype=np.int64), table), table)
    program = compile_module(module_of(logits)[0], Options(USUAL))
    assert sum(weight.nbytes for weight in program.weights) == table.array.nbytes


def test_a_row_that_is_not_finite_spoils_no_other():
    x, chosen = tensor("n", 1, 256), tensor("n", 2, dtype=np.int64)
    model = nnopt.compile(module_of(experts_in("Q4_K", x, chosen))[0])
    rows, choices = random(11, 1, 256), np.arange(22).reshape(11, 2) % 5
    clean = model(rows, choices)
    rows[4, 0, 7], rows[9, 0, 100] = np.nan, np.inf
    spoiled, is_bad = model(rows, choices), np.isin(np.arange(11), [4, 9])
    assert not np.isfinite(spoiled[is_bad]).any()
    np.testing.assert_array_equal(spoiled[~is_bad], clean[~is_bad])
