"""What the real machine code of each preset looks like, where the host may be unable to run it."""

import re

import numpy as np
import pytest
from lowering.harness import module_of, random, tensor
from targets.workloads import WORKLOADS, centred_codes

from nnopt.core.dtypes import dtype_spelled
from nnopt.core.target import PRESETS, target_named
from nnopt.dialects import nn
from nnopt.pipeline.compiler import Options, compile_module
from nnopt.runtime.jit import emit_assembly

MULTIPLY = {
    "x86-64": r"mulps\s.*%xmm",
    "avx2": r"vfmadd\d+ps\s.*%ymm",
    "avx512": r"vfmadd\d+ps\s.*%zmm",
    "neon": r"fmla\s+v\d+\.4s",
}
MULTIPLY_PAIRS = {
    "x86-64": r"pmaddwd\s.*%xmm",
    "avx2": r"vpmaddwd\s.*%ymm",
    "avx512": r"vpmaddwd\s.*%zmm",
    "neon": r"sm(ull|lal)2?\s+v\d+\.4s",
}
for wider in PRESETS.keys() - MULTIPLY.keys():
    base = "avx512" if wider == "amx" else wider.partition("-")[0]
    MULTIPLY[wider] = MULTIPLY[base]
    MULTIPLY_PAIRS[wider] = MULTIPLY_PAIRS[base].replace("vpmaddwd", "(vpmaddwd|vpdpwssd)")
MULTIPLY_BYTES = {
    "avx2": r"vpmaddubsw\s.*%ymm",
    "avx2-vnni": r"vpdpbusd\s.*%ymm",
    "avx512": r"vpmaddubsw\s.*%zmm",
    "avx512-vnni": r"vpdpbusd\s.*%zmm",
    "neon-dot": r"sdot\s",
    "neon-i8mm": r"(sdot|smmla)\s",
}
ARITHMETIC = r"^\s+(v(?:fn?m|add|mul|sub|max|min|div|pmadd|cvt)\w+\s.*)$"
CHIEF_INSTRUCTIONS = {"int16_product": "vpmaddwd", "byte_products": "vpmaddubsw", "casts": "vcvtps2ph"}
"""The other workloads multiply and add floats."""
PRODUCTS = {
    "fixed": lambda: nn.matmul(tensor(240, 128), random(128, 384)) + random(384),
    "open": lambda: nn.matmul(tensor("rows", 384), random(384, 384)),
    "convolution": lambda: nn.conv(tensor(1, 64, 28, 28), random(128, 64, 3, 3), [2, 2], [1, 1], [1, 1], [1, 1]),
}


def assembly(results, preset):
    target = target_named(preset, 2)
    return emit_assembly(compile_module(module_of(results)[0], Options(target)).llvm_ir, target)


def hottest_loop(text, pattern):
    """Of the loops without inner branches, the one in which `pattern` is found most."""
    loops = re.findall(r"^(\.LBB\w+):.*\n((?:(?!\.LBB).*\n)*?)\s+(?:j\w+|b\.\w+|cbn?z)\s.*\1$", text, re.MULTILINE)
    return max((body for _, body in loops), key=lambda body: len(re.findall(pattern, body)))


def assert_stays_in_registers(text, pattern, preset):
    loop = hottest_loop(text, pattern)
    assert len(re.findall(pattern, loop)) >= PRESETS[preset].registers // 2, loop
    assert not re.search(r"\(%rsp\)|\[sp\b", loop), loop


@pytest.mark.parametrize("name", PRODUCTS)
@pytest.mark.parametrize("preset", PRESETS)
def test_the_inner_loop_of_a_product_has_full_vectors_and_no_spills(preset, name):
    assert_stays_in_registers(assembly(PRODUCTS[name](), preset), MULTIPLY[preset], preset)


@pytest.mark.parametrize("preset", PRESETS)
def test_the_inner_loop_of_an_integer_product_does_too(preset):
    product = nn.matmul(tensor(240, 128, dtype=np.int16), random(128, 384, dtype=np.int16), widen=True)
    assert_stays_in_registers(assembly(product, preset), MULTIPLY_PAIRS[preset], preset)


@pytest.mark.parametrize("name", WORKLOADS)
def test_avx512_code_does_its_arithmetic_in_whole_vectors(name):
    """The workloads have ragged sizes, so each tile may have a narrower copy for its end, but no more than that."""
    lines = re.findall(ARITHMETIC, assembly(WORKLOADS[name].build(), "avx512"), re.MULTILINE)
    whole = [line for line in lines if "%zmm" in line]
    assert 2 * len(whole) >= len(lines) > 0
    assert any(re.match(CHIEF_INSTRUCTIONS.get(name, "vfmadd"), line) for line in whole)


@pytest.mark.parametrize("preset", MULTIPLY_BYTES)
def test_a_coarse_product_uses_the_dot_product_of_bytes_that_the_cpu_has(preset):
    assert re.search(MULTIPLY_BYTES[preset], assembly(WORKLOADS["narrow_products"].build(), preset))


def test_many_coarse_rows_are_multiplied_two_by_two_where_the_cpu_can():
    assert "smmla" in assembly(WORKLOADS["experts_in_blocks"].build(), "neon-i8mm")


@pytest.mark.parametrize("preset", MULTIPLY_BYTES)
def test_a_quantized_layer_does_too_and_loads_whole_words(preset):
    text = assembly(nn.matmul(centred_codes(240, 128), random(128, 384, dtype=np.int16) // 2, widen=True), preset)
    assert_stays_in_registers(text, MULTIPLY_BYTES[preset], preset)
    assert not re.search(r"movzb|ldrb", hottest_loop(text, MULTIPLY_BYTES[preset]))


def test_bytes_are_multiplied_as_matrices_where_the_cpu_can():
    layer = nn.matmul(centred_codes(240, 128), random(128, 384, dtype=np.int16), widen=True)
    assert_stays_in_registers(assembly(layer, "neon-i8mm"), r"smmla\s", "neon-i8mm")


def test_bfloat16_is_multiplied_in_pairs_and_loaded_in_whole_words():
    bfloat16, instruction = dtype_spelled("bf16"), r"vdpbf16ps\s.*%zmm"
    layer = nn.matmul(tensor(240, 128, dtype=bfloat16), random(128, 384, dtype=bfloat16), widen=True)
    assert_stays_in_registers(text := assembly(layer, "avx512-bf16"), instruction, "avx512-bf16")
    assert "movzw" not in hottest_loop(text, instruction)
