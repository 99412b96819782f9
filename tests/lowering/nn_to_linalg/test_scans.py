"""Scans that run as one kernel, and those that must not."""

import numpy as np
import pytest
from lowering.harness import check, kinds, module_of, random, tensor
from targets.stand_ins import stand_in
from tools.command_line import model_of

import nnopt
from nnopt.core.errors import Error
from nnopt.core.shapes import dims
from nnopt.core.target import target_named
from nnopt.dialects import nn
from nnopt.dialects.nn.channels import Channels, as_expressions
from nnopt.dialects.text.modules import format_module
from nnopt.pipeline.compiler import Options, compile_module, lower
from nnopt.schedule.scans import plan_scan


def scan(step, carried, sequences, **options):
    last, stacks = nn.loop_over(step, carried, sequences, **options)
    return [*last, *stacks]


def column(x):
    return nn.reshape(x, (*x.shape, 1))


def selective(steps, *channels, states=5, dtype=np.float32):
    a = tensor(channels[-1], states, dtype=dtype)

    def step(carried, rows):
        x, delta, b, c = rows
        state = nn.exp(-abs(column(delta) * a)) * carried[0] + column(delta * x) * b
        return [state], [nn.reduce_sum(state * c, [state.rank - 1])]

    shapes = [channels, channels, [states], [states]]
    return scan(step, [tensor(*channels, states, dtype=dtype)], [tensor(steps, *s, dtype=dtype) for s in shapes])


def channel_sizes(results):
    op = results[0].operands[0]
    return Channels(as_expressions(op.operator, op.operands, lambda xs: nn.inlined(op.regions[0], xs))).sizes


@pytest.mark.parametrize("name", ["avx2", "avx512"])
def test_a_selective_scan_is_one_kernel(name):
    assert kinds(check(selective(9, 2, 389), target=stand_in(name, 3))) == ["scan"]


def test_a_scan_from_onnx_is_one_kernel_whatever_its_axes_and_directions():
    model = model_of("""g (float[70] h, float[70, n] x, float[m, 70] a) => (last, all) {
        last, all = Scan<num_scan_inputs = 2, scan_input_axes = [1, 0], scan_input_directions = [1, 0],
            body = b (float[70] s, float[70] u, float[70] v) => (float[70] t, float[70] y) {
                kept = Mul(s, v)  t = Add(kept, u)  y = Tanh(t) }>(h, x, a) }""")
    feeds = {"h": random(70), "x": random(70, 9), "a": random(9, 70)}
    states = [feeds["h"]]
    for u, v in zip(feeds["x"].T[::-1], feeds["a"]):
        states.append(states[-1] * v + u)
    for got, wanted in zip(nnopt.compile(model).run(feeds), [states[-1], np.tanh(states[1:])], strict=True):
        np.testing.assert_allclose(got, wanted, atol=1e-4)
    program = compile_module(nnopt.load(model), Options(stand_in("avx2", 3)))
    assert kinds(program) == ["scan"] and not any(failure.kind == "index" for failure in program.failures)


def test_open_sizes_may_be_small_large_or_zero():
    sizes = [{"t": t, "d": d} for t, d in [(1, 1), (9, 301), (0, 5), (3, 0)]]
    assert kinds(check(selective("t", "d"), *sizes)) == ["scan"]


def test_16_bit_floats_round_in_each_step():
    assert kinds(check(selective(8, 19, dtype=np.float16))) == ["scan"]


def test_states_may_read_each_others_old_values():
    def step(carried, rows):
        a, b, c, d = carried
        turned = a * 0.5 - b * rows[0]
        return [turned, a * rows[0] + b * 0.5, d, c], [turned - a]

    results = scan(step, [tensor(2100) for _ in range(4)], [tensor(5, 2100)], reverse=True)
    assert kinds(check(results)) == ["scan", "copy"]  # the copy turns the stack round


def test_a_state_that_is_read_at_other_positions_is_not_overwritten_early():
    def step(carried, rows):
        return [carried[0] * 0.5 + nn.slice_axis(carried[0], 1, 36, 37, -1) * rows[0]], []

    results = scan(step, [tensor(70, 37)], [tensor(4, 70, 37)])
    assert channel_sizes(results) == [70] and kinds(check(results)) == ["scan"]


def test_what_all_channels_share_is_right_even_with_no_channels():
    def step(carried, rows):
        count = carried[1] + 1
        return [carried[0] + rows[0] / count, count], [count]

    results = scan(step, [tensor("d"), nn.constant(np.float32(0))], [tensor(6, "d")])
    assert kinds(check(results, {"d": 3000}, {"d": 0})) == ["scan"]


def test_a_matrix_for_each_head_is_multiplied_in_the_kernel():
    def step(carried, rows):
        q, k, v = rows
        state = carried[0] * 0.9 + nn.einsum(k, v, "hk,hv->hkv")
        return [state], [nn.einsum(q, state, "hk,hkv->hv")]

    results = scan(step, [tensor(3, 7, 40)], [tensor(9, 3, 7), tensor(9, 3, 7), tensor(9, 3, 40)])
    assert channel_sizes(results) == [3, 40] and kinds(check(results)) == ["scan"]


@pytest.mark.parametrize(
    "mix",
    [
        lambda h: h - nn.reduce_max(h, [0, 1]),
        lambda h: h * nn.transpose(h, [1, 0]),
        lambda h: h @ (random(90, 90) / 10),
    ],
    ids=["reduction", "transpose", "product"],
)
def test_a_large_state_whose_positions_mix_keeps_its_kernels(mix):
    assert "scan" not in kinds(
        check(scan(lambda carried, rows: ([mix(carried[0])], []), [tensor(90, 90)], [], length=2))
    )


def test_a_scan_that_may_take_any_time_stays_a_loop_that_can_be_interrupted():
    results = scan(lambda carried, rows: ([-carried[0]], []), [tensor("n")], [], length=dims.symbol("n"))
    assert "scan" not in kinds(check(results, {"n": 3}))


def test_an_index_from_the_data_is_checked():
    table, tokens = tensor(11, 40), tensor(5, dtype=np.int64)
    results = scan(lambda carried, rows: ([carried[0] + nn.gather(table, rows[0], 0)], []), [tensor(40)], [tokens])
    assert kinds(check(results, given={tokens: np.int64([3, -11, 10, 0, 3])})) == ["scan"]
    module, inputs = module_of(results)
    with pytest.raises(Error, match="the index 11 is out of range"):
        nnopt.compile(module)(*(np.full(x.shape, 11, x.dtype) for x in inputs))


def test_a_row_past_the_end_of_a_sequence_is_an_error():
    number, whole = tensor(dtype=np.int64), tensor(3, 20)
    region = nn.build_region([number, whole], [nn.gather(whole, number + 1, 0)])
    module, _ = module_of(nn.Apply(nn.Scan(3, 0), [tensor(3, 20)], [region]))
    with pytest.raises(Error, match="the index 3 is out of range"):
        nnopt.compile(module)(random(3, 20))


def test_what_a_step_requires_of_open_sizes_is_still_checked():
    other = tensor("m")
    module, inputs = module_of(scan(lambda carried, rows: ([carried[0] + other], []), [tensor("n")], [], length=2))
    with pytest.raises(Error):
        nnopt.compile(module)(*(random(5 if x is other else 50) for x in inputs))


@pytest.mark.parametrize("stage", ["kernels", "linalg", "affine"])
def test_its_text_compiles_again(stage):
    module, inputs = module_of(selective(8, 200))
    arrays = [random(*x.shape, seed=i) for i, x in enumerate(inputs)]
    expected = nnopt.evaluate(module, {f"x{i}": array for i, array in enumerate(arrays)})
    lower(module, stage, Options(stand_in("avx2", 3)))
    for got, wanted in zip(nnopt.compile(format_module(module).encode(), trusted=True)(*arrays), expected):
        np.testing.assert_allclose(got, wanted, atol=1e-4)


@pytest.mark.parametrize("threads", [1, 2, 8])
def test_the_blocks_are_whole_vectors_that_fit_l1_and_serve_every_thread(threads):
    machine = target_named("avx512", threads)
    (block,), channels_last, parallel = plan_scan([1000], 16, 4, 512, machine, may_turn=True)
    assert channels_last and parallel == (threads > 1)
    assert block % 16 == 0 and 2 * block * 16 * 4 <= machine.l1_bytes and block * threads <= 1000
