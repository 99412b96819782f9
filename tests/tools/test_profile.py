"""What the profile says of a model: whose each kernel is, which kernels ran, and how many parameters there are."""

import numpy as np
import pytest
from ml_dtypes import float8_e4m3fn, int4
from tools.command_line import call, model_of, saved

import nnopt
from nnopt.inspection.parameters import count_parameters
from nnopt.tools import opt

WORDS, WIDTH = 520, 64
random = np.random.default_rng(0)


def floats(*shape):
    return random.uniform(0.5, 1, shape).astype(np.float32)


def codes(*shape, dtype=np.uint8, limit=256):
    return random.integers(0, limit, shape).astype(dtype)


def language_model(body, **weights):
    return model_of(f"g (int64[1, 3] ids) => (float[1, 3, {WORDS}] head) {{ {body} }}", 21, **weights)


def in_blocks(bits):
    body = f"""table = Reshape(q, shape)
        embed = com.microsoft.GatherBlockQuantized<bits = {bits}, block_size = 32>(table, ids, s)
        h = Tanh(embed)
        head = com.microsoft.MatMulNBits<K = {WIDTH}, N = {WORDS}, bits = {bits}, block_size = 32>(h, q, s)"""
    return language_model(body, q=codes(WORDS, 2, 4 * bits), s=floats(WORDS, 2), shape=[WORDS, -1])


TABLE = floats(WORDS, WIDTH)
LAYERS = "embed = Gather(table, ids) h = Tanh(embed) turned = Transpose(table) head = MatMul(h, turned)"
TIED = {
    "float32": language_model(LAYERS, table=TABLE),
    "written twice": language_model(
        "embed = Gather(table, ids) h = Tanh(embed) head = MatMul(h, turned)", table=TABLE, turned=TABLE.T.copy()
    ),
    "float16": language_model(f"table = Cast<to = 1>(halves) {LAYERS}", halves=TABLE.astype(np.float16)),
    "int8": language_model(
        f"table = DequantizeLinear<axis = 0>(q, s, z) {LAYERS}", q=codes(WORDS, WIDTH), s=floats(WORDS), z=codes(WORDS)
    ),
    "8-bit blocks": in_blocks(8),
    "4-bit blocks": in_blocks(4),
}


def profile_of(model, folder, *options):
    return call("profile", saved(model, folder / "m.onnx"), "--seconds", 0, "--threads", 1, "--json", *options).json


@pytest.mark.parametrize(("form", "options"), [*((form, []) for form in TIED), ("float32", ["--weights", "int4"])])
def test_tied_weights_count_once_and_each_layer_keeps_its_name(form, options, tmp_path):
    profile = profile_of(TIED[form], tmp_path, *options)
    assert profile["parameters"] == WORDS * WIDTH
    assert [kernel["sources"] for kernel in profile["kernels"] if kernel["kind"] == "matmul"] == [["make_head"]]


def test_layers_that_widen_the_same_weights_keep_their_names(tmp_path):
    body = "u = Cast<to = 1>(w) a = MatMul(x, u) v = Cast<to = 1>(w) b = MatMul(a, v)"
    model = model_of(f"g (float[3, 200] x) => (float[3, 200] b) {{ {body} }}", w=floats(200, 200).astype(np.float16))
    assert [kernel["sources"] for kernel in profile_of(model, tmp_path)["kernels"]] == [["make_a"], ["make_b"]]


@pytest.mark.parametrize("between", ["Relu", "Transpose<perm = [0, 1, 3, 2]>"])
def test_each_kernel_lists_its_own_layer_alone(between, tmp_path):
    layers = " ".join(f"c{i} = Conv(x{i}, w{i}) t{i} = {between}(c{i}) x{i + 1} = Tanh(t{i})" for i in range(3))
    weights = {f"w{i}": (8, 8, 2, 2) for i in range(3)}
    model = model_of(f"g (float[1, 8, 9, 9] x0) => (float[1, 8, 6, 6] x3) {{ {layers} }}", **weights)
    kernels = profile_of(model, tmp_path)["kernels"]
    layers = [[name for name in k["sources"] if "_c" in name] for k in kernels if k["kind"] == "conv"]
    assert layers == [["make_c0"], ["make_c1"], ["make_c2"]]
    assert sum("make_c0" in kernel["sources"] for kernel in kernels[2:]) == 0


def test_a_copy_to_an_output_belongs_to_the_node_that_it_copies(tmp_path):
    body = "part = Slice(x, start, end) same = Identity(x) y = Tanh(x)"
    model = model_of(f"g (float[5] x) => (float[5] y, float[2] part, float[5] same) {{ {body} }}", start=[1], end=[3])
    assert [kernel["sources"] for kernel in profile_of(model, tmp_path)["kernels"]] == [["make_y"], ["make_part"], []]


def test_a_branch_that_was_not_taken_has_no_time_and_no_operations(tmp_path):
    body = """y = If(flag) <then_branch = t () => (float[4, 50] a) { a = MatMul(x, w) },
                            else_branch = e () => (float[4, 50] b) { b = Neg(x) }>"""
    model = model_of(f"g (float[4, 50] x, bool flag) => (float[4, 50] y) {{ {body} }}", w=(50, 50))
    for flag, kind in (True, "matmul"), (False, "elementwise"):
        np.savez(tmp_path / "inputs.npz", x=floats(4, 50), flag=flag)
        profile = profile_of(model, tmp_path, "--inputs", tmp_path / "inputs.npz")
        assert [each["kind"] for each in profile["kernels"]] == [each["kind"] for each in profile["kinds"]] == [kind]
        assert (profile["flops"] >= 2 * 4 * 50 * 50) == flag and profile["parameters"] == 50 * 50


N_BITS = "y = com.microsoft.MatMulNBits<K = 40, N = 6, bits = {}, block_size = 16>(x, q, s, z)"
DECODED = "w = DequantizeLinear<axis = {}>(q, s{}) y = MatMul(x, w)"
MATRICES = {
    **{
        f"{bits} bits, with a block to fill up": (
            N_BITS.format(bits),
            {"q": codes(6, 3, 2 * bits), "s": floats(18), "z": codes(6, -(-3 * bits // 8))},
        )
        for bits in (2, 4, 8)
    },
    "a code book": (
        "y = com.microsoft.MatMulBnb4<K = 40, N = 6, block_size = 16, quant_type = 1>(x, q, s)",
        {"q": codes(120), "s": floats(15)},
    ),
    "int4": (
        DECODED.format("0, block_size = 8", ", z"),
        {"q": codes(40, 6, dtype=int4, limit=8), "s": floats(5, 6), "z": codes(5, 6, dtype=int4, limit=8)},
    ),
    "float8": (DECODED.format(1, ""), {"q": floats(40, 6).astype(float8_e4m3fn), "s": floats(6)}),
    "quantized in the graph": (
        "q = QuantizeLinear(f, t, u) " + DECODED.format(1, ", z"),
        {"f": floats(40, 6), "s": floats(6), "z": codes(6), "t": floats(6), "u": codes(6)},
    ),
    "dynamic": (
        """a, t, u = DynamicQuantizeLinear(x) sums = MatMulInteger(a, q, u, z) f = Cast<to = 1>(sums)
        both = Mul(t, s) y = Mul(f, both)""",
        {"q": codes(40, 6), "s": floats(6), "z": codes(6)},
    ),
    "static": (
        "a = QuantizeLinear(x, t, u) b = QLinearMatMul(a, t, u, q, s, z, t, u) y = DequantizeLinear(b, t, u)",
        {"q": codes(40, 6), "s": floats(6), "z": codes(6), "t": floats(), "u": codes()},
    ),
    "in two parts": (
        "u, v = Split<axis = 1, num_outputs = 2>(w) a = MatMul(x, u) b = MatMul(x, v) y = Concat<axis = 1>(a, b)",
        {"w": floats(40, 6)},
    ),
    "with indices and scalars": (
        "a = MatMul(x, w) b = Gather<axis = 1>(a, order) y = Mul(b, half)",
        {"w": floats(40, 6), "order": np.arange(6, dtype=np.int32)[::-1], "half": floats()},
    ),
}


@pytest.mark.parametrize("form", MATRICES)
def test_a_matrix_has_as_many_parameters_in_any_form(form):
    body, weights = MATRICES[form]
    model = model_of(f"g (float[3, 40] x) => (float[3, 6] y) {{ {body} }}", 21, **weights)
    assert count_parameters(nnopt.load(model)) == 40 * 6


def test_equal_biases_and_what_a_mask_multiplies_all_count():
    body = """e = Gather(table, ids) a = Mul(e, gain) b = Add(a, first) c = Add(b, second)
        m = Cast<to = 1>(mask) y = Mul(m, c)"""
    weights = {"table": (9, 5), "gain": (5,), "first": np.ones(5, np.float32), "second": np.ones(5, np.float32)}
    model = model_of(f"g (int64[1] ids, int64[1, 5] mask) => (float[1, 5] y) {{ {body} }}", **weights)
    assert count_parameters(nnopt.load(model)) == 9 * 5 + 3 * 5


def test_weights_that_are_ready_for_their_kernels_count_the_same(tmp_path):
    call(saved(TIED["4-bit blocks"], tmp_path / "m.onnx"), "--emit=kernels", "-o", tmp_path / "m.mlir", main=opt.main)
    assert count_parameters(nnopt.load(tmp_path / "m.mlir")) == WORDS * WIDTH
