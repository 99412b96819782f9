"""What of `nnopt-opt` FileCheck cannot show: exit codes, files, and the stages."""

import subprocess
import sys

import numpy as np
import pytest
from tools.command_line import call, network, process, saved

import nnopt
from nnopt.pipeline.catalogue import catalogue
from nnopt.pipeline.compiler import PIPELINE
from nnopt.tools import opt

WRONG = "func.func @main(%x: tensor<3xf32>) {\n  {}\n  %0 = nn.neg %x : tensor<4xf32>\n  return\n}\n"


def nnopt_opt(*arguments):
    return call(*arguments, main=opt.main)


def errors_in(result):
    """The first line of each error, without the line of text and the caret that may follow it."""
    return [line for line in result.err.splitlines() if ": error: " in line]


@pytest.fixture
def model(tmp_path):
    return saved(network(), tmp_path / "m.onnx")


def packages_imported_by(*arguments):
    """The packages, and the parts of nnopt, that a new process holds after the command."""
    script = """
import atexit, sys
atexit.register(lambda: print(*sys.modules, file=sys.stderr))
from nnopt.tools.opt import main
sys.exit(main())"""
    done = subprocess.run([sys.executable, "-c", script, *arguments], capture_output=True, text=True, check=True)
    return {name.removeprefix("nnopt.").partition(".")[0] for name in done.stderr.split()}


def test_the_version_needs_no_compiler():
    imported = packages_imported_by("--version")
    assert imported & {"xdsl", "onnx", "llvmlite", "dialects", "pipeline", "tools"} == {"tools"}


def test_passes_on_the_nn_dialect_need_neither_the_lowering_nor_an_importer(tmp_path):
    (path := tmp_path / "m.mlir").write_text("func.func @main(%x: tensor<3xf32>) {\n  return\n}\n")
    imported = packages_imported_by(path, "-p", "nn-declutter,cse")
    assert imported & {"lowering", "runtime", "google", "transforms"} == {"transforms"}


def test_emit_offers_the_stages_of_the_pipeline():
    assert list(opt.STAGES) == [phase.gives.name for phase in PIPELINE]


@pytest.mark.parametrize("stage", [phase.gives.name for phase in PIPELINE])
def test_each_stage_compiles_again(stage, model, tmp_path):
    assert nnopt_opt(model, f"--emit={stage}", "--threads", 2, "-o", tmp_path / "m.mlir") == (0, "", "")
    feeds = {"x": np.random.default_rng(0).normal(size=(5, 7))}
    np.testing.assert_allclose(
        nnopt.compile(tmp_path / "m.mlir", trusted=True)(**feeds), nnopt.evaluate(model, feeds)[0], atol=1e-5
    )


def test_a_file_without_a_suffix_is_known_by_its_content(model, tmp_path):
    text = nnopt_opt(model.rename(tmp_path / "model")).out
    (tmp_path / "text").write_text(text)
    assert "nn.tanh" in text and nnopt_opt(tmp_path / "text") == (0, text, "")


def test_code_is_for_the_target(model):
    assert "@nnopt_main(" in nnopt_opt(model, "--emit=llvm").out
    assert "fmla" in nnopt_opt(model, "--emit=asm", "--target=neon").out


def test_graphviz_reads_any_name(tmp_path, tool):
    model = network()
    model.graph.node[1].name = 'a"];\\N &lt;\n<b>'
    text = nnopt_opt(saved(model, tmp_path / "m.onnx"), "--emit=dot").out
    svg = subprocess.run([tool("dot"), "-Tsvg"], input=text, capture_output=True, text=True, check=True).stdout
    assert "a&quot;];\\N &amp;lt;\ufffd&lt;b&gt;" in svg


def test_lists():
    listed = nnopt_opt("--list-rules").out
    assert all(f"{e.name} ({e.rule.numerics.value})\n      {e.statement}" in listed for e in catalogue())
    passes = [line.partition("{")[0] for line in nnopt_opt("--list-passes").out.splitlines()]
    assert {"cse", "nn-declutter", "nn-bufferize"} <= set(passes)


@pytest.mark.parametrize(
    ("pipeline", "message"),
    [
        ("nn-declutr", "did you mean 'nn-declutter'?"),
        ("nn-declutter{div-to-mull=false}", "did you mean 'div-to-mul'?"),
        ("nn-declutter{steps=many}", "bad option"),
        ("builtin.module(cse", "parentheses"),
        ("cse{", "cannot read the pipeline"),
        ("nn-bufferize", "needs a module at the linalg stage"),
    ],
)
def test_a_bad_pipeline_is_explained(pipeline, message, model):
    result = nnopt_opt(model, "-p", pipeline)
    assert result.code == 1 and message in result.err


@pytest.mark.parametrize(
    ("comment", "complaints"),
    [
        ("// expected-error @+1 {{should be}}", []),
        ("// expected-error-re @below {{be tensor<{{[0-9]}}xf32>}}", []),
        ("", ["3:3: error: nn.neg"]),
        ("// expected-error {{should be}}", ["3:3: error: nn.neg", "2:1: error: expected error"]),
        ("// expected-error @+1 {{other words}}", ["3:3: error: nn.neg", '"other words" was not produced']),
        ("// expected-error @+1 should be", ["write this comment as"]),
    ],
)
def test_diagnostics_are_verified(comment, complaints, tmp_path):
    (file := tmp_path / "t.mlir").write_text(WRONG.replace("{}", comment))
    result = nnopt_opt(file, "--verify-diagnostics")
    assert result.code == bool(complaints)
    assert all(complaint in line for complaint, line in zip(complaints, errors_in(result), strict=True))


def test_every_part_reports_its_own_line_and_the_old_output_stays(tmp_path):
    (file := tmp_path / "t.mlir").write_text("// -----\n".join([WRONG.replace("{}", "")] * 2))
    (output := tmp_path / "out.mlir").write_text("precious")
    result = nnopt_opt(file, "--split-input-file", "-o", output)
    assert [line.split(": ")[0] for line in errors_in(result)] == [f"{file}:3:3", f"{file}:9:3"]
    assert result.code == 1 and output.read_text() == "precious"


def test_a_closed_pipe_is_no_error_message(model):
    with subprocess.Popen(**process("opt", model), stdout=subprocess.PIPE, stderr=subprocess.PIPE) as child:
        child.stdout.close()
        assert (child.stderr.read(), child.wait()) == (b"", 141)
