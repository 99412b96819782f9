"""`nnopt check` finds planted faults, and its reproducers show them again."""

import json
import subprocess
from pathlib import Path

import numpy as np
import pytest
from lowering.harness import module_of, narrow_weights, tensor
from tools.command_line import call, model_of, network, process, saved

import nnopt
from nnopt.dialects import nn
from nnopt.inspection.differences import compare
from nnopt.inspection.excerpts import computing_ops
from nnopt.lowering.nn_to_linalg import placement
from nnopt.pipeline import images
from nnopt.tools import opt
from nnopt.tools.extensions import Extensions

WRONG_RULE = """
from nnopt.dialects import nn
from nnopt.rewrite import rule, variables

x, y = variables("x y")

@rule(nn.tanh(x + y))
def distribute_tanh(x, y):
    return nn.tanh(x) + nn.tanh(y)
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    saved(network(), "m.onnx")


def plant(monkeypatch, is_wrong):
    """Compile tanh as sin, in the modules for which `is_wrong` holds."""
    to_linalg = placement.to_linalg

    def miscompile(functions, *others):
        module = functions[0].parent_op()
        for op in module.walk() if is_wrong(module) else ():
            if op.name == "nn.tanh":
                op.properties["operator"] = nn.OperatorAttr(nn.sin)
        return to_linalg(functions, *others)

    monkeypatch.setattr(images, "to_linalg", miscompile)


def ops_of(reproduce):
    return [op.name for op in computing_ops(nnopt.load(reproduce[2]))]


def test_a_sound_model_agrees():
    result = call("check", "m.onnx", "--nan")
    assert result.code == 0 and "agrees" in result.out and "no node produces a NaN" in result.out
    assert [path.name for path in Path().iterdir()] == ["m.onnx"]


def test_a_wrong_rule_is_named():
    Path("mine.py").write_text(WRONG_RULE)
    result = call("check", "m.onnx", "--rules", "mine.py", "--json")
    cause, reproduce = result.json["cause"], result.json["reproduce"]
    assert (result.code, cause["kind"], cause["name"]) == (3, "rule", "distribute_tanh")
    assert cause["sources"] == ["make_c", "make_d"]
    assert ops_of(reproduce) == ["nn.add", "nn.tanh"]
    again = call(*reproduce[1:], "-o", "again.mlir")
    assert again.code == 3 and "rule distribute_tanh, at make_c, make_d" in again.out
    assert call(*reproduce[1:], "--disable-rule", "distribute_tanh").code == 0


def test_a_wrong_rule_inside_a_region_is_named():
    Path("mine.py").write_text(WRONG_RULE)
    text = """g (float[4, 3] xs, float[3] start) => (float[3] y) {
        first = Exp(start)
        y = Scan <num_scan_inputs = 1, body = step (float[3] h, float[3] x) => (float[3] next) {
            sum = Add(h, x)
            next = Tanh(sum)
        }> (first, xs)
    }"""
    result = call("check", saved(model_of(text), "loop.onnx"), "--rules", "mine.py", "--json").json
    assert (result["cause"]["name"], ops_of(result["reproduce"])) == ("distribute_tanh", ["nn.scan"])


def test_a_wrong_kernel_is_named(monkeypatch):
    with monkeypatch.context() as patch:
        plant(patch, lambda module: True)
        result = call("check", "m.onnx", "--json")
        cause, reproduce = result.json["cause"], result.json["reproduce"]
        assert (result.code, cause["kind"]) == (3, "kernel")
        assert "tanh" in cause["name"] and "make_d" in cause["sources"] and "make_a" not in cause["sources"]
        assert ops_of(reproduce) == ["nn.kernel"]
        assert call(*reproduce[1:]).code == 3
    assert call(*reproduce[1:]).code == 0


OWN_OP = f"""
import sys
sys.path.append({str(Path(__file__).parents[1])!r})

import pytest
from tools.test_check import plant

import nnopt
from nnopt.dialects import nn

nnopt.onnx.op("com.microsoft.Twist")(lambda x: twist(x))
twist = nn.Function("twist", 1, "f", expansion=lambda x: x * x + x)
plant(pytest.MonkeyPatch(), lambda module: True)
"""


def test_the_reproducer_of_a_kernel_holds_the_body_of_a_users_op():
    """An op stays registered once it is defined, so each command gets a process of its own."""
    Path("mine.py").write_text(OWN_OP)
    saved(model_of("g (float[9] x) => (float[9] y) { a = com.microsoft.Twist(x)  y = Tanh(a) }"), "t.onnx")
    first = subprocess.run(**process("cli", "check", "t.onnx", "--rules", "mine.py", "--json"), capture_output=True)
    reproduce = json.loads(first.stdout)["reproduce"]
    text = Path(reproduce[2]).read_text()
    assert "nn.twist" not in text and "nn.add" in text and "nn.tanh" in text
    again = subprocess.run(**process("cli", *reproduce[1:]), capture_output=True)
    assert (again.returncode, again.stderr) == (3, b"")


def test_a_fault_that_needs_its_neighbour_keeps_it(monkeypatch):
    plant(monkeypatch, lambda module: len(computing_ops(module)) > 1)
    assert ops_of(call("check", "m.onnx", "--json").json["reproduce"]) == ["nn.kernel", "nn.kernel"]


def test_expected_values():
    call("run", "m.onnx", "-o", "y.npz")
    assert call("check", "m.onnx", "--expect", "y.npz").code == 0
    other = call("check", "m.onnx", "--expect", "y.npz", "--seed", 1, "--json")
    assert (other.code, other.json["cause"]["kind"], other.json["reproduce"]) == (3, "expected", None)
    assert call("check", "m.onnx", "--expect", "y.npz", "--seed", 1, "--tolerance", 10).code == 0


def test_lowered_text_needs_expected_values():
    call("m.onnx", "--emit=linalg", "-o", "low.mlir", main=opt.main)
    call("run", "m.onnx", "-o", "y.npz")
    for verb in "run", "bench", "profile", "check", "report":
        assert "--trusted" in call(verb, "low.mlir", "-o", "out").err
    assert "--expect" in call("check", "low.mlir", "--trusted").err
    assert call("check", "low.mlir", "--trusted", "--expect", "y.npz").code == 0


def test_the_first_nan_is_named_even_if_it_is_hidden():
    text = (
        "g (float[9] x) => (float[9] y) { a = Neg(x)  b = Sqrt(a)  c = Exp(b)  bad = IsNaN(c)  y = Where(bad, x, c) }"
    )
    model = saved(model_of(text), "nan.onnx")
    assert call("check", model).code == 0
    result = call("check", model, "--nan")
    assert result.code == 3 and "first NaN: make_b (nn.sqrt)" in result.out
    np.savez("in.npz", x=np.full(9, np.nan))
    assert call("check", model, "--inputs", "in.npz", "--json").json["first_nan"] == {"op": "input", "sources": ["x"]}


@pytest.mark.parametrize(
    ("got", "expected", "agrees"),
    [
        ([100.0, 0.005], [100.0, 0.0], True),
        ([100.0, 0.02], [100.0, 0.0], False),
        ([np.nan, np.inf, 1.0], [np.nan, np.inf, 1.0], True),
        ([np.inf, 2.0], [np.inf, 1.0], False),
        ([np.nan], [1.0], False),
        ([1.0], [np.nan], False),
        ([np.inf], [-np.inf], False),
        ([0.5], [0.0], False),
        ([2**62 + 1], [2**62], False),
        ([[1.0]], [1.0], False),
        (True, False, False),
        ([], [], True),
    ],
)
def test_comparison(got, expected, agrees):
    assert compare("y", np.array(got), np.array(expected)).agrees == agrees


def test_a_rules_file_may_hold_rules_and_pass_classes():
    passes = Extensions([Path(__file__).parents[2] / "examples/custom_rule.py"]).members
    assert [one.name for one in passes] == ["double_the_angle", "drop-needless-rounding"]


def test_a_model_that_magnifies_rounding_is_allowed_what_it_does_to_the_reference():
    saved(
        model_of(
            "g (float[9, 3000] x) => (y) { a = MatMul(x, w) b = Mul(a, k) y = Sin(b) }", w=(3000, 50), k=np.float32(99)
        ),
        "s.onnx",
    )
    (output,) = call("check", "s.onnx", "--json").json["outputs"]
    assert output["agrees"] and 1e-4 < output["error"] < output["tolerance"] < 0.1
    assert call("check", "s.onnx", "--tolerance", "1e-4").code == 3


def test_the_cost_of_narrow_weights_is_shown():
    saved(model_of("g (float[n, 256] x) => (y) { y = MatMul(x, w) }", w=(256, 192)), "w.onnx")
    result = call("check", "w.onnx", "--weights", "int4", "--json")
    assert (
        result.code == 0 and result.json["outputs"][0]["error"] < 1e-5 < 0.02 < result.json["costs"][0]["error"] < 0.2
    )
    assert "With int8 weights" in call("check", "w.onnx", "--weights", "int8").out
    assert call("check", "w.onnx", "--weights", "int4", "--tolerance", "0.01").code == 3


def test_the_cost_of_a_lower_precision_is_shown():
    saved(model_of("g (float[n, 256] x) => (y) { y = MatMul(x, w) }", w=(256, 192)), "w.onnx")
    result = call("check", "w.onnx", "--precision", "int8", "--weights", "float16")
    assert result.code == 0 and "With float16 weights and int8 precision" in result.out


@pytest.mark.parametrize("flags", [[], ["--no-optimize"]], ids=str)
def test_the_cost_of_the_rounding_that_a_stored_matrix_allows_is_shown(flags):
    """A quantized checkpoint is made of such products."""
    product = nn.NarrowMatMul(4, 32, coarse=True)
    nnopt.save(module_of(product(tensor(3, 256), *narrow_weights(product, 80, 256, 8)))[0], "q.mlir")
    result = call("check", "q.mlir", "--json", *flags)
    assert result.code == 0
    assert result.json["outputs"][0]["error"] < 1e-5 < result.json["costs"][0]["error"] < 0.05


@pytest.mark.parametrize("verb", [["check"], ["build", "-o", "s.nnopt"], ["optimize", "-o", "o.onnx"]], ids=str)
def test_a_setting_that_changes_nothing_is_named_once(verb):
    saved(model_of("g (float[n, 4] x) => (y) { y = MatMul(x, w) }", w=(4, 3)), "s.onnx")
    result = call(verb[0], "s.onnx", *verb[1:], "--precision", "int8")
    assert result.code == 0 and result.err.count('nnopt: warning: the setting precision="int8" changes nothing') == 1


def test_the_reproducer_keeps_the_narrow_weights_that_missed_the_expected_values():
    saved(model_of("g (float[n, 256] x) => (y) { y = MatMul(x, w) }", w=(256, 192)), "w.onnx")
    call("run", "w.onnx", "-o", "y.npz")
    result = call("check", "w.onnx", "--expect", "y.npz", "--weights", "int4", "--json").json
    assert result["cause"]["name"] == "narrow_weights"
    (cost,) = call(*result["reproduce"][1:], "--json").json["costs"]
    assert cost["error"] == pytest.approx(result["outputs"][0]["error"], rel=0.01)
