"""Each stage's text stands alone: it compiles again to the same results, and upstream MLIR reads it."""

import subprocess

import numpy as np
import pytest
from lowering.harness import USUAL, assert_close, module_of, tensor
from lowering.models import MODELS, lowered
from onnx_models import parse

import nnopt
from nnopt.dialects import nn
from nnopt.dialects.text.modules import format_module
from nnopt.pipeline.compiler import Options, compile_module, lower
from nnopt.runtime.executable import Executable


@pytest.fixture(params=MODELS)
def case(request):
    return lowered(request.param)


def test_every_stage_compiles_again_to_the_same_results(case):
    programs = (compile_module(nnopt.load(text.encode()), Options(USUAL)) for text in case.texts.values())
    first, *others = (Executable.from_program(program).run(list(case.feeds.values())) for program in programs)
    for got, expected in zip(first, case.expected, strict=True):
        assert_close(got, expected)
    for results in others:
        for got, expected in zip(results, first, strict=True):
            np.testing.assert_array_equal(got, expected, strict=True)


def test_upstream_mlir_accepts_the_lowered_stages(case, tool):
    for stage, text in list(case.texts.items())[2:]:
        command = [tool("mlir-opt-22"), "--allow-unregistered-dialect", "-o", "/dev/null"]
        done = subprocess.run(command, input=text, text=True, capture_output=True, check=False)
        assert done.returncode == 0, f"at {stage}: {done.stderr[:1500]}"


def test_our_own_text_is_bufferized_without_a_copy(case):
    assert case.texts["memref"].count("linalg.generic") == case.texts["linalg"].count("linalg.generic")


def test_plain_loops_give_the_same_values(case):
    plain = nnopt.load(case.texts["memref"].encode())
    lower(plain, "loops", Options(USUAL, plain=True))
    assert "vector<" not in format_module(plain, elide=True)
    for got, expected in zip(nnopt.compile(plain, trusted=True).run(case.feeds), case.expected, strict=True):
        assert_close(got, expected)


def test_lowered_text_of_another_version_is_refused():
    module, _ = module_of(nn.tanh(tensor(3)))
    lower(module, "linalg", Options(USUAL))
    text = format_module(module).replace('nn.compiler = "', 'nn.compiler = "0')
    with pytest.raises(nnopt.Error, match="another version of nnopt"):
        nnopt.compile(text.encode(), trusted=True)


def test_a_branch_that_writes_an_output_in_place_costs_no_copy():
    graph = """g (bool f, float[b, p, 4] past, float[b, n, 4] x) => (present) { present = If(f) <
        then_branch = a () => (v) { k = Neg(x)  v = Concat<axis = 1>(past, k) },
        else_branch = c () => (s) { s = Abs(x) }> }"""
    lower(module := nnopt.load(parse(graph)), "memref", Options(USUAL))
    assert not any(op.name == "linalg.generic" for op in nn.functions_of(module)[-1].walk())
