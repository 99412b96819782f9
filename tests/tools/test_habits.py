"""What those who know `mlir-opt` type, and the messages that they expect."""

import pickle
import re

import numpy as np
import pytest
from tools.command_line import call

import nnopt
from nnopt.dialects.text.places import TextError
from nnopt.tools import opt

TEXT = """func.func private @unused() {
  return
}
func.func @main(%x: tensor<?x3xf32>) -> tensor<?x3xf32> {
  %two = nn.constant dense<[2.0, 3.0, 4.0]> : tensor<3xf32>
  %a = nn.mul %x, %two : tensor<?x3xf32>
  %b = nn.mul %x, %two : tensor<?x3xf32>
  %y = nn.max %a, %b : tensor<?x3xf32>
  return %y : tensor<?x3xf32>
}
"""


@pytest.fixture
def run(tmp_path):
    def run(*arguments, text=TEXT):
        (tmp_path / "m.mlir").write_text(text)
        return call(tmp_path / "m.mlir", *arguments, main=opt.main)

    return run


def dumps(outcome):
    assert outcome.code == 0, outcome.err
    return re.findall(r"IR Dump (.*) //-----", outcome.err)


def test_passes_are_flags_that_run_in_order_with_their_options(run):
    outcome = run("-cse", "--nn-declutter=div-to-mul=false check", "-p", "dce", "--symbol-dce", "-dump-pass-pipeline")
    assert outcome.err == "builtin.module(cse,nn-declutter{div_to_mul=false check=true},dce,symbol-dce)\n"
    assert outcome.out.count("nn.mul") == 1 and "nn.max" not in outcome.out and "@unused" not in outcome.out


def test_an_option_may_have_one_dash_and_a_switch_a_value(run):
    assert '"nn.mul"' in run("-mlir-print-op-generic=true", "-verify-each=false", "-o=-").out
    assert '"nn.mul"' not in run("-mlir-print-op-generic=false", "--mlir-disable-threading").out
    assert 'loc("%a")' not in run("--strip-debuginfo", "-mlir-print-debuginfo").out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--csee"], "unknown option or pass '--csee'; did you mean '--cse'?"),
        (["--thread", "2"], "did you mean '--threads'?"),
        (["--cse", "other.mlir"], "unrecognized arguments: other.mlir"),
    ],
)
def test_an_unknown_flag_is_a_bad_argument(run, arguments, message):
    outcome = run(*arguments)
    assert outcome.code == 2 and message in outcome.err


def test_the_ir_is_printed_at_the_moments_that_are_named(run):
    assert dumps(run("--cse", "--dce", "--mlir-print-ir-before-all")) == ["Before cse", "Before dce"]
    assert dumps(run("--cse", "--dce", "--inline", "--mlir-print-ir-after=inline,cse")) == ["After cse", "After inline"]
    assert dumps(run("--dce", "--cse", "--cse", "--mlir-print-ir-after-change")) == ["After cse"]
    outcome = run("--emit=kernels", "--mlir-print-ir-before=nn-codegen", "--mlir-print-ir-after=nn-codegen")
    assert dumps(outcome) == ["Before nn-codegen", "After nn-codegen"]
    assert ["nn.kernel" in part for part in outcome.err.split("IR Dump")[1:]] == [False, True]
    assert "After nn-bufferize Failed" in run("--nn-bufferize", "--mlir-print-ir-after-failure").err
    assert "did you mean 'cse'" in run("--mlir-print-ir-after=csee").err


def test_weights_are_elided_from_a_given_size(run):
    assert "__elided__" in run("--mlir-elide-elementsattrs-if-larger=2").out
    assert "__elided__" not in run("--mlir-elide-elementsattrs-if-larger=3").out


def test_passes_work_around_ops_of_unknown_dialects(run):
    text = """func.func @main() {
      %a = "test.source"() {kind = #test.kind<1>} : () -> tensor<?x3xf32>
      %b = nn.neg %a : tensor<?x3xf32>
      %c = nn.neg %b : tensor<?x3xf32>
      "test.use"(%c) : (tensor<?x3xf32>) -> ()
      return
    }"""
    outcome = run("--allow-unregistered-dialect", "--nn-declutter=check", "--cse", "--verify-roundtrip", text=text)
    assert '"test.use"(%a)' in outcome.out and "#test.kind<1>" in outcome.out
    assert "cannot be compiled" in run("--allow-unregistered-dialect", "--emit=llvm", text=text).err
    assert "did you mean 'nn.neg'" in run("--allow-unregistered-dialect", text='"nn.ngg"() : () -> ()').err


def test_an_error_shows_its_line_with_a_caret(run):
    heading, line, caret = run(text=TEXT.replace("  %b = nn.mul %x, %two", "\t%b = nn.mul %x, %three")).err.splitlines()
    assert heading.endswith("m.mlir:7:18: error: %three is not defined before this use")
    assert line[len(caret) - 1 :].startswith("%three") and caret.strip() == "^"


def test_a_long_line_is_cut_around_the_caret_and_keeps_its_control_characters_to_itself():
    text = f'func.func @f() attributes {{a = "{"x" * 9000}\x1b", b = ], c = "{"y" * 9000}"}}'
    with pytest.raises(TextError) as caught:
        nnopt.load(text.encode())
    _, line, caret = str(pickle.loads(pickle.dumps(caught.value))).split("\n")
    assert len(line) < 300 and line.isprintable() and line[len(caret) - 3 :].startswith("= ]")


def test_why_not_gives_a_file_and_a_line_even_for_an_op_that_a_rule_made(run):
    text = """// the first part
// -----
func.func @main(%x: tensor<3xf32>) -> tensor<3xf32> {
  %four = nn.constant dense<4.0> : tensor<f32>
  %y = nn.div %x, %four : tensor<3xf32>
  return %y : tensor<3xf32>
}"""
    heading, line, caret = run("-split-input-file", "-nn-declutter", "-why-not=drop_one", text=text).err.splitlines()[
        1:
    ]
    assert re.search(r"m\.mlir:5:3: remark: drop_one did not fire on nn\.mul at %y: .* the constant 0\.25", heading)
    assert (line, caret) == ("  %y = nn.div %x, %four : tensor<3xf32>", "  ^")


def test_a_model_with_calls_and_nameless_dimensions_runs():
    text = b"""func.func private @scale(%a: tensor<?x?xf32>, %b: tensor<?xf32>) -> tensor<?x?xf32> {
      %c = nn.mul %a, %b : tensor<?x?xf32>
      return %c : tensor<?x?xf32>
    }
    func.func @main(%x: tensor<?x?xf32>, %s: tensor<?xf32>) -> tensor<?x?xf32> {
      %once = call @scale(%x, %s) : (tensor<?x?xf32>, tensor<?xf32>) -> tensor<?x?xf32>
      %twice = call @scale(%once, %s) : (tensor<?x?xf32>, tensor<?xf32>) -> tensor<?x?xf32>
      return %twice : tensor<?x?xf32>
    }"""
    model, x, s = nnopt.compile(text), np.arange(6, dtype=np.float32).reshape(2, 3), np.float32([1, -2, 3])
    np.testing.assert_array_equal(model(x, s), x * s * s)
    with pytest.raises(nnopt.Error):
        model(x, s[:2])


def test_calls_cannot_multiply_past_the_limit_on_ops(monkeypatch):
    monkeypatch.setattr("nnopt.dialects.text.shorthand.MAX_OPS", 200)
    twice = "func.func private @f{0}() {{\ncall @f{1}() : () -> ()\ncall @f{1}() : () -> ()\nreturn\n}}\n"
    leaf = "func.func private @f0() {\n%c = nn.constant dense<1> : tensor<i64>\nreturn\n}\n"
    with pytest.raises(TextError, match="more than 200 ops"):
        nnopt.load((leaf + "".join(twice.format(n + 1, n) for n in range(40))).encode())
