"""AMX's own instructions, which run on the CPU if it has them and otherwise in an emulator, against guard pages."""

import math
import re
from dataclasses import replace

import llvmlite.binding as llvm
import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from lowering.harness import block_weights, check, module_of, narrow_weights, random, tensor
from targets.emulator import can_emulate_amx, emulate_amx
from targets.stand_ins import is_stood_in, stand_in
from targets.workloads import centred_codes, whole_bytes

import nnopt
from nnopt.core import target as targets
from nnopt.core.dtypes import F32, dtype_spelled
from nnopt.core.target import PRESETS, target_named
from nnopt.dialects import nn
from nnopt.dialects.text.modules import format_module
from nnopt.pipeline.compiler import Options, compile_module, lower
from nnopt.runtime.executable import Executable
from nnopt.runtime.jit import emit_assembly

BF16 = dtype_spelled("bf16")
runs_amx = pytest.mark.skipif(is_stood_in("amx") and not can_emulate_amx(), reason="needs AMX, or x86-64 Linux and gcc")


def layer(kind, rows, terms, columns):
    if kind == "bytes":
        return nn.matmul(centred_codes(*rows, terms), random(terms, columns, dtype=np.int16), widen=True)
    return nn.matmul(tensor(*rows, terms, dtype=BF16), random(terms, columns, dtype=BF16), widen=True)


def convolution(kind, image, filters, strides):
    if kind == "bytes":
        x, w = centred_codes(*image, dtype=np.int8), random(*filters, dtype=np.int16)
    else:
        x, w = tensor(*image, dtype=BF16), random(*filters, dtype=BF16)
    return nn.Conv(strides, (1, 1), (1, 0), (1, 1), widen=True, channels_last=True)(x, w)


def check_on_engine(result, *sizes, threads=3, **options):
    target = stand_in("amx", threads)
    before = emulate_amx().value if is_stood_in("amx") else None
    program = check(result, *sizes, target=target, **options)
    assert "llvm.x86.tdpb" in program.llvm_ir
    assert before is None or emulate_amx().value > before


kinds = pytest.mark.parametrize("kind", ["bytes", "bfloat16"])


@runs_amx
@kinds
@pytest.mark.parametrize(
    ("rows", "terms", "columns"),
    [([64], 128, 64), ([8], 32, 8), ([45], 76, 50), ([3, 37], 200, 107), ([17], 64, 17), ([200], 320, 300)],
)
def test_a_layer_of_ragged_sizes(kind, rows, terms, columns):
    check_on_engine(layer(kind, rows, terms, columns))


@runs_amx
@kinds
@pytest.mark.parametrize("threads", [1, 4])
def test_a_layer_with_open_rows(kind, threads):
    sizes = [{"a": a, "b": b} for a, b in [(1, 1), (0, 3), (2, 16), (3, 11), (5, 31)]]
    y = nn.gelu(nn.cast(layer(kind, ["a", "b"], 100, 75), F32) / 99 + random(75))
    check_on_engine(y, *sizes, threads=threads)


@runs_amx
@kinds
def test_convolutions(kind):
    check_on_engine(convolution(kind, (2, 9, 11, 40), (37, 40, 3, 2), (1, 2)))
    sizes = {"h": 7, "w": 6}, {"h": 1, "w": 1}
    check_on_engine(convolution(kind, (1, "h", "w", 64), (16, 64, 3, 2), (2, 1)), *sizes)


@runs_amx
@settings(max_examples=20, deadline=None, derandomize=True, database=None)
@given(st.data())
def test_every_plan_for_the_engine_uses_it(data):
    """A nest that does not suit the engine would still be right, and very slow."""
    extents = {letter: data.draw(st.sampled_from([1, 2, 9, 32, 33])) for letter in "abmnoj"} | {"k": 40}
    rows, columns, summed = (data.draw(st.sampled_from(x)) for x in (["m", "am", "abm"], ["n", "on"], ["k", "jk"]))
    right, result = ("".join(data.draw(st.permutations(x))) for x in (columns + summed, rows + columns))
    assume(math.prod(extents[letter] for letter in rows + columns + summed) < 2_000_000)
    shape = [letter if letter in rows and data.draw(st.booleans()) else extents[letter] for letter in rows + summed]
    x, w = tensor(*shape, dtype=BF16), random(*map(extents.get, right), dtype=BF16)
    y = nn.einsum(x, nn.constant(w), f"{rows}{summed},{right}->{result}", widen=True)
    lower(module := module_of(y)[0], "linalg", Options(PRESETS["amx"], nnopt.Settings(optimize=False)))
    program = check(y, extents, target=stand_in("amx", 2), optimize=False)
    assert ("llvm.x86.tdpb" in program.llvm_ir) == ('method = "matrices"' in format_module(module, elide=True))


@runs_amx
@pytest.mark.parametrize("form", ["Q8_0", "Q4_K", nn.NarrowMatMul(4, 64, coarse=True)], ids=["Q8_0", "Q4_K", "int4"])
def test_a_prompt_against_stored_codes(form):
    x, sizes = whole_bytes("rows", 256), [{"rows": rows} for rows in (1, 31, 32, 45, 141)]
    if isinstance(form, str):
        check_on_engine(nn.BlockMatMul(form, coarse=True)(x, block_weights(form, 75, 256)), *sizes)
    else:
        check_on_engine(form(x, *narrow_weights(form, 75, 256, np.float32)), *sizes)


@runs_amx
def test_experts_that_have_many_rows_and_few():
    x, chosen = whole_bytes(75, 1, 64), nn.reshape(nn.iota(75) / 35, (75, 1))
    check_on_engine(nn.BlockExperts("Q4_0", coarse=True, experts=3)(x, chosen, block_weights("Q4_0", 3 * 75, 64)))


@runs_amx
def test_the_largest_bytes_are_summed_exactly():
    x = tensor(32, 256, dtype=np.uint8)
    w = np.where(random(256, 32) < 2, -128, 127).astype(np.int8)
    check_on_engine(nn.matmul(x, nn.constant(w), widen=True), given={x: np.full(x.shape, 255, np.uint8)})


@runs_amx
def test_a_long_sum_does_not_drift():
    x, w = tensor(8, 40_000, dtype=BF16), np.broadcast_to(np.abs(random(8, dtype=BF16)), (40_000, 8)).copy()
    check_on_engine(nn.matmul(x, w, widen=True), given={x: np.full(x.shape, 0.7, BF16)})


@runs_amx
def test_a_nan_stays_in_its_row_whatever_fills_the_tiles_up():
    x, w = random(40, 36, dtype=BF16), random(36, 20, dtype=BF16)
    x[5, 0] = np.nan
    module, _ = module_of(nn.matmul(tensor("rows", 36, dtype=BF16), w, widen=True))
    executable = Executable.from_program(compile_module(module, Options(stand_in("amx", 1))))
    executable.run([np.full((64, 36), np.nan, BF16)])
    assert np.isnan(executable.run([x])[0]).any(1).nonzero()[0].tolist() == [5]


@runs_amx
@kinds
@pytest.mark.parametrize("stage", ["linalg", "loops", "affine"])
def test_each_stage_runs_from_its_text(kind, stage):
    options, (module, inputs) = Options(stand_in("amx", 2)), module_of(layer(kind, [40], 76, 50))
    arrays = [random(*x.shape, dtype=x.dtype) for x in inputs]
    (expected,) = Executable.from_program(compile_module(module.clone(), options)).run(arrays)
    lower(module, stage, options)
    program = compile_module(nnopt.load(format_module(module).encode()), options)
    assert "llvm.x86.tdpb" in program.llvm_ir
    np.testing.assert_array_equal(Executable.from_program(program).run(arrays)[0], expected)


@kinds
def test_the_plan_means_the_same_without_the_engine(kind):
    assert "llvm.x86.tdpb" not in check(layer(kind, [9], 76, 20), target=stand_in("amx", 1), plain=True).llvm_ir


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (r'.*"nn.matrix.acquire".*\n', "", "has not been acquired"),
        (r'.*"nn.matrix.release".*\n', "", "must be released"),
        (r"rows = 32", "rows = 48", "must each be 16 or 32"),
        (r"memref<1024xi32>", "memref<1000xi32>", "past the end of its buffer"),
    ],
)
def test_text_that_misuses_the_engine_is_refused(old, new, message):
    module, _ = module_of(layer("bytes", [64], 128, 64))
    lower(module, "loops", Options(PRESETS["amx"]))
    with pytest.raises(nnopt.Error, match=message):
        nnopt.load(re.sub(old, new, format_module(module)).encode())


def test_a_schedule_that_would_start_a_tile_in_the_middle_of_a_packed_one_does_without_the_engine():
    module, _ = module_of(layer("bytes", ["rows"], 64, 32))
    lower(module, "memref", Options(PRESETS["amx"]))
    text = format_module(module)
    for edited, uses_engine in (text, True), (text.replace("repeats_rows = true, ", ""), False):
        program = compile_module(nnopt.load(edited.encode()), Options(PRESETS["amx"]))
        assert ("llvm.x86.tdpb" in program.llvm_ir) == uses_engine


@kinds
@pytest.mark.parametrize("cpu", [PRESETS["amx"].cpu, "sapphirerapids"])
def test_a_step_is_four_loads_and_four_products_with_each_load_just_before_its_use(cpu, kind):
    """A host is compiled for under its own name, by which LLVM orders instructions in another way."""
    target = replace(target_named("amx", 2), cpu=cpu)
    text = emit_assembly(compile_module(module_of(layer(kind, [128], 768, 768))[0], Options(target)).llvm_ir, target)
    steps = " ".join(re.findall(r"\b(tileload|tdp|ldtilecfg|tilestore|tilerelease)", text))
    step = "tileload tileload tdp tileload tdp tileload tdp tdp"
    assert steps == f"ldtilecfg {step} {'tilestore ' * 4}tilerelease" and "prefetcht1" in text
    assert not re.search("pinsr|vperm", text), "the rows are packed in whole vectors"


@pytest.mark.parametrize("is_granted", [True, False])
def test_a_cpu_has_the_engine_only_if_the_system_grants_it(is_granted, monkeypatch):
    monkeypatch.setattr(llvm, "get_process_triple", lambda: PRESETS["amx"].triple)
    monkeypatch.setattr(
        llvm, "get_host_cpu_features", lambda: llvm.FeatureMap(dict.fromkeys(PRESETS["amx"].needs, True))
    )
    monkeypatch.setattr(targets, "request_matrix_engine", lambda: is_granted)
    host = targets._host.__wrapped__()
    assert host.ways == PRESETS["amx" if is_granted else "avx512-bf16"].ways
    assert host.runs(PRESETS["amx"]) == is_granted
