"""Attention within rows of unequal length, and the packing of their tokens."""

import numpy as np
import pytest
from lowering.harness import USUAL, assert_close, random, tensor
from targets.stand_ins import stand_in

import nnopt
from nnopt import reference
from nnopt.dialects import nn
from nnopt.pipeline.compiler import Options, compile_module
from nnopt.runtime.executable import Executable

KEY_HEADS, SHARING, DEPTH, OUTPUTS, PAGE = 2, 3, 20, 12, 24
COUNTS = [[1, 0, 70, 3, 7, 6, 1], [1], [0, 0], [], [130, 2]]


def compiled(module, target=USUAL):
    return Executable.from_program(compile_module(module.clone(), Options(target, fenced=True)), fenced=True)


def evaluated(module, arrays):
    return reference.evaluate(module, {f"x{i}": array for i, array in enumerate(arrays)})


def attention_module(operator, mask_shape, page=None, columns="columns", past_dtype=np.float32):
    operands = [
        tensor(KEY_HEADS, SHARING, "tokens", DEPTH),
        tensor(KEY_HEADS, 1, "tokens", DEPTH),
        tensor(KEY_HEADS, 1, "tokens", OUTPUTS),
        tensor(*mask_shape),
        tensor("rows", dtype=np.int64),
        tensor("tokens", dtype=np.int64),
    ]
    if page is not None:
        operands += [tensor("pages", KEY_HEADS, 1, page, depth, dtype=past_dtype) for depth in (DEPTH, OUTPUTS)]
        operands += [tensor("rows", columns, dtype=np.int64), tensor("rows", dtype=np.int64)]
    return nn.build_module([(f"x{i}", x) for i, x in enumerate(operands)], [("y", operator(*operands))]), operands


def arrays_for(operands, counts, page=PAGE, columns=5):
    """Whatever no row holds of the past is NaN."""
    generator, rows = np.random.default_rng(len(counts)), len(counts)
    sizes = {"tokens": sum(counts), "rows": rows, "n": 140, "pages": rows * columns, "columns": columns, "page": page}
    arrays = [random(*x.type.bound(sizes).shape, dtype=x.dtype, seed=i) for i, x in enumerate(operands)]
    arrays[4], arrays[5] = np.array(counts, np.int64), generator.integers(0, 140, sum(counts))
    if len(operands) > 6:
        arrays[8] = generator.permutation(rows * columns).reshape(rows, columns)
        arrays[9] = generator.integers(0, columns * page + 1, rows)
        arrays[9][2:6] = [0, page, columns * page, 0][: max(rows - 2, 0)]
        for pages, length in zip(arrays[8], arrays[9]):
            for position in range(length, columns * page):
                for pool in arrays[6:8]:
                    pool[pages[position // page], :, :, position % page] = np.nan
            pages[-(-length // page) :] = -5
    return arrays


CASES = {
    "keys are masked": (nn.RowAttention(0.3), ("rows", 1, 1, 1, "n"), {}),
    "all is masked": (nn.RowAttention(1.5, causal=True, window=5), (1, KEY_HEADS, SHARING, "n", "n"), {}),
    "pages": (nn.RowAttention(0.3, causal=True), (), {"page": PAGE}),
    "window and cap": (
        nn.RowAttention(0.3, causal=True, window=30, cap=2.0),
        (),
        {"page": PAGE, "past_dtype": np.float16},
    ),
    "one page each": (nn.RowAttention(0.3, window=250), ("rows", 1, 1, 1, "n"), {"page": "page", "columns": 1}),
}


@pytest.mark.parametrize("case", CASES)
def test_attention_within_rows(case):
    operator, mask_shape, past = CASES[case]
    module, operands = attention_module(operator, mask_shape, **past)
    executable = compiled(module, stand_in("avx512", 2) if case in ("keys are masked", "pages") else USUAL)
    for counts in COUNTS:
        arrays = arrays_for(operands, counts, *((410, 1) if "columns" in past else ()))
        (got,), (expected,) = executable.run(arrays), evaluated(module, arrays)
        assert np.isfinite(expected).all()
        assert_close(got, expected)


def test_the_reference_is_plain_attention_on_each_row():
    module, operands = attention_module(nn.RowAttention(0.3, causal=True, window=30), (), page=PAGE)
    q, k, v, _, counts, _, past_k, past_v, table, lengths = arrays = arrays_for(operands, [4, 9])
    arrays[3] = np.float32(0)
    (got,) = evaluated(module, arrays)
    for row, own in enumerate([slice(0, 4), slice(4, 13)]):
        held = [(table[row, at // PAGE], ..., at % PAGE, slice(None)) for at in range(lengths[row])]
        keys, values = (
            np.concatenate([*(past[at][:, :, None] for at in held), new[:, :, own]], 2)
            for past, new in ((past_k, k), (past_v, v))
        )
        seen = np.tri(counts[row], keys.shape[2], lengths[row]) - np.tri(counts[row], keys.shape[2], lengths[row] - 30)
        plain = nn.attention(*map(nn.constant, (q[:, :, own], keys, values)), np.where(seen, 0, -np.inf), 0.3)
        assert_close(got[:, :, own], nn.folded(plain).array)


def test_bad_sizes_fail_and_a_nan_stays_in_its_row():
    module, operands = attention_module(nn.RowAttention(0.3, causal=True), ("rows", 1, 1, 1, "n"), page=PAGE)
    executable, good = compiled(module), arrays_for(operands, [9, 2, 8])
    good[9][:] = 30, 30, 0
    good[8][:2, :2] = [[0, 1], [2, 3]]
    good[6][:4] = good[7][:4] = 1
    for operand, place, value in [(4, 0, -1), (4, 1, 3), (4, 1, 1), (5, 3, 140), (8, (1, 1), 15), (8, (0, 0), -1),
                                  (9, 0, 5 * PAGE + 1), (9, 2, -1)]:  # fmt: skip
        arrays = [array.copy() for array in good]
        arrays[operand][place] = value
        for run in executable.run, lambda given: evaluated(module, given):
            with pytest.raises(nnopt.Error, match=r"out of range|add up to"):
                run(arrays)
    (before,) = executable.run(good)
    for array in good[:3]:
        array[:, :, 9:11] = np.nan
    (after,) = executable.run(good)
    assert np.isnan(after[:, :, 9:11]).all()
    np.testing.assert_array_equal(np.delete(after, [9, 10], 2), np.delete(before, [9, 10], 2))


def test_packing_and_unpacking():
    x, mask = tensor("rows", "n", 5), tensor("rows", "n", dtype=np.bool_)
    packing = nn.Packing(mask, "tokens")
    packed = packing.pack(x)
    results = [packed, packing.unpack(packed + 1), packing.counts, packing.positions]
    outputs = [(f"y{i}", y) for i, y in enumerate(results)]
    module = nn.build_module([("x0", x), ("x1", mask)], outputs, definitions=[packing.definition])
    executable = compiled(module)
    for real in random(4, 9, dtype=np.bool_), np.zeros((2, 3), bool), np.ones((1, 1), bool), np.ones((0, 3), bool):
        values = random(*real.shape, 5)
        expected = values[real], np.where(real[..., None], values + 1, 0), real.sum(1), real.nonzero()[1]
        for got in executable.run([values, real]), evaluated(module, [values, real]):
            for a, b in zip(got, expected, strict=True):
                assert_close(a, b)
