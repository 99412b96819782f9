"""What a compiler engineer does from outside: rules and ops in a file, `--why-not`, and xDSL's own tools."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from tools.command_line import ENVIRONMENT, call

import nnopt
from nnopt.dialects import lowered, nn
from nnopt.dialects.nn import operator
from nnopt.tools import opt, universe
from nnopt.tools.passes import PASSES

ROOT = Path(__file__).parent.parent.parent
STRIPES = ROOT / "examples" / "stripes.mlir"
HEAD = """
from nnopt.dialects import nn
from nnopt.rewrite import *
x, y, c = variables("x y c")
"""
MODEL = """
func.func @main(%x: tensor<2x3xf32>) -> (tensor<2x3xf32>, tensor<2x3xf32>) {
  %tenth = nn.constant dense<0.1> : tensor<f32>
  %e = nn.exp %x : tensor<2x3xf32>
  %m = nn.mul %e, %tenth : tensor<2x3xf32>
  %s = nn.softmax %m {over = [1]} : tensor<2x3xf32>
  %n = nn.neg %x : tensor<2x3xf32>
  %nn = nn.neg %n : tensor<2x3xf32>
  %t = nn.tanh %nn : tensor<2x3xf32>
  %f = nn.floor %t : tensor<2x3xf32>
  %both = nn.add %f, %e : tensor<2x3xf32>
  return %s, %both : tensor<2x3xf32>, tensor<2x3xf32>
}
"""


@pytest.fixture
def run(tmp_path):
    def run(rules, *arguments, model=MODEL):
        (tmp_path / "mine.py").write_text(HEAD + rules)
        (tmp_path / "m.mlir").write_text(model)
        return call(tmp_path / "m.mlir", "--rules", tmp_path / "mine.py", *arguments, main=opt.main)

    return run


def installed(command, *arguments, **options):
    program = Path(sys.executable).with_name(command)
    return subprocess.run([program, *arguments], capture_output=True, text=True, env=ENVIRONMENT, **options)


def test_a_literal_matches_its_float32(run):
    outcome = run("@rule(x * 0.1, numerics=ROUNDING)\ndef mine(x): return x / 10", "-p", "mine")
    assert outcome.code == 0 and "nn.div" in outcome.out


@pytest.mark.parametrize(
    ("arguments", "body", "reason"),
    [
        ("nn.sin(x) * 0.1", "x", "on nn.mul at %m: the pattern's `sin(x)` does not match nn.exp at %e"),
        ("x * 0.2", "x", "the pattern's `0.2` does not match the constant 0.1"),
        ("nn.softmax(x, [0])", "x", "needs over = [0], but nn.softmax at %s has [1]"),
        ("nn.exp(x), when=never", "x", "the guard never said no"),
        ("nn.exp(x) * 0.1", "x", "nn.exp at %e is shared with other users"),
        ("nn.exp(x), setting='force_bias_through_conv'", "x", "the setting force_bias_through_conv is off"),
        ("nn.exp(x), numerics=ASSUMES_FINITE", "x", "the setting fast_math is off"),
        ("nn.tanh(x), numerics=ROUNDING", "nn.sigmoid(x * 2) * 2 - 1", "a sensitive value"),
        ("nn.exp(x)", "None", "its body declined"),
        ("nn.neg(nn.neg(x))", "x", "the rule drop_double_negation came first"),
        ("nn.cos(x)", "x", "nothing came near"),
    ],
)
def test_why_not_names_what_stopped_the_rule(run, arguments, body, reason):
    rules = f"def never(): return False\n@rule({arguments})\ndef mine(x): return {body}"
    outcome = run(rules, "--why-not", "mine", "-p", "nn-declutter")
    assert outcome.code == 0 and reason in outcome.err and "mine did not fire" not in outcome.out


@pytest.mark.parametrize(
    ("rules", "arguments", "message"),
    [
        ("1 / 0", [], "mine.py:5: ZeroDivisionError"),
        ("def (", [], "mine.py:5: SyntaxError"),
        ("@rule(-x)\ndef drop_one(x): return x", [], "the name of the rule drop_one is taken"),
        ("P = RulePass('cse', [])", [], "the name of the pass cse is taken"),
        ("nn.Function('gelu', 1, 'f', expansion=lambda x: x)", [], "the name of the op nn.gelu is taken"),
        ("@rule(-x, joins='nn-expand-dim')\ndef mine(x): return x", ["-p", "nn-declutter"], "nn-expand-dims"),
        ("@rule(-x)\ndef mine(x): return x", ["--why-not", "drop_on"], "drop_one"),
        ("def mine(x): return x", [], "defines no rule, no pass and no op"),
    ],
)
def test_a_faulty_file_is_named(run, rules, arguments, message):
    outcome = run(rules, *arguments)
    assert outcome.code != 0 and message in outcome.err and "Traceback" not in outcome.err


def test_a_false_rule_fails_the_proof(run):
    outcome = run("@rule(x + 0)\ndef mine(x): return x", "--prove-rules")
    assert outcome.code == 1 and "false     mine" in outcome.out and "// x = -0.0" in outcome.out
    assert run("@rule(x + 0, numerics=ROUNDING)\ndef mine(x): return x", "--prove-rules").code == 0
    assert run("@rule(x + 0)\ndef mine(x): return None", "--prove-rules").code == 1


def test_the_outside_project_passes_its_own_suite():
    done = subprocess.run(
        [Path(sys.executable).with_name("lit"), "-v", ROOT / "examples/extension/test"], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout


def test_the_lists_that_are_kept_by_hand_are_whole():
    assert set(universe.PASS_NAMES.split()) == {name for name in PASSES if name.startswith("nn-")}
    ops = {
        kind.name for kind in vars(lowered).values() if hasattr(kind, "get_irdl_definition") and hasattr(kind, "name")
    }
    assert {name[3:] for name in ops if name.startswith("nn.") and name.count(".") == 1} <= set(operator._RESERVED)


@pytest.mark.parametrize("pipeline", ["nn-declutter", "canonicalize,cse,dce", "nn-declutter{div-to-mul=false},cse"])
def test_xdsl_opt_reads_our_text_and_runs_our_passes(pipeline, tmp_path):
    random = np.random.default_rng(0)
    w, data = random.normal(size=(40, 30)).astype(np.float32), random.normal(size=(2, 40)).astype(np.float32)
    module = nnopt.build(lambda x: nn.exp(nn.neg(nn.neg(x @ w))) / 3 + nn.exp(x @ w), x=("float32", ["n", 40]))
    nnopt.save(module, tmp_path / "m.mlir")
    done = installed("xdsl-opt", tmp_path / "m.mlir", "-p", pipeline)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("nn.exp") == 1 and "nn.neg" not in done.stdout
    got, wanted = (nnopt.evaluate(each, {"x": data})[0] for each in (nnopt.load(done.stdout.encode()), module))
    np.testing.assert_allclose(got, wanted, 1e-4)


@pytest.mark.parametrize("stage", ["nn", "kernels", "linalg", "memref", "loops", "affine"])
def test_xdsls_own_passes_keep_the_values_at_each_stage(stage, tmp_path):
    assert call(STRIPES, f"--emit={stage}", "-o", tmp_path / "a.mlir", main=opt.main).code == 0
    outcome = call(tmp_path / "a.mlir", "-p", "canonicalize,cse,dce", "-o", tmp_path / "b.mlir", main=opt.main)
    assert outcome.code == 0, outcome.err
    before, after = (nnopt.compile(file, trusted=True, cache=False) for file in (STRIPES, tmp_path / "b.mlir"))
    shape = [dim if isinstance(dim, int) else 9 for dim in before.inputs[0].shape]
    data = np.random.default_rng(0).normal(size=shape).astype(np.float32)
    np.testing.assert_allclose(after(data), before(data), atol=1e-5)


PATTERN = """
pdl.pattern : benefit(1) {
  %type = pdl.type
  %x = pdl.operand
  %over = pdl.attribute
  %softmax = pdl.operation "nn.softmax"(%x : !pdl.value) {"over" = %over} -> (%type : !pdl.type)
  %y = pdl.result 0 of %softmax
  %log = pdl.operation "nn.log"(%y : !pdl.value) -> (%type : !pdl.type)
  pdl.rewrite %log {
    %new = pdl.operation "nn.log_softmax"(%x : !pdl.value) {"over" = %over} -> (%type : !pdl.type)
    pdl.replace %log with %new
  }
}
"""


@pytest.mark.parametrize("command", ["nnopt-opt", "xdsl-opt"])
def test_a_pdl_pattern_matches_and_creates_ops(command, tmp_path):
    nnopt.save(nnopt.build(lambda x: nn.log(nn.softmax(x, [1])), x=("float32", [2, 3])), tmp_path / "m.mlir")
    (tmp_path / "p.mlir").write_text(PATTERN)
    done = installed(command, "m.mlir", "-p", 'apply-pdl{pdl_file="p.mlir"},dce', cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert "nn.log_softmax %x {over = [1]}" in done.stdout and "nn.softmax" not in done.stdout
