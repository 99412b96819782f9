"""The benchmarks run, on inputs so tiny that their figures mean nothing. Those that need a download are left out."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from tools.command_line import ENVIRONMENT, model_of, saved

BENCHMARKS = Path(__file__).parent.parent / "benchmarks"
BRIEFLY = "--rounds", 1, "--seconds", 0.01
NUMBER = r"\d[\d.,e+-]*"


def run(script, *arguments, changing=""):
    """Gives what a script prints. The statements in `changing` shrink sizes that have no option, in its module m."""
    if sys.platform != "linux":
        pytest.skip("the benchmarks measure memory as Linux reports it")
    program = f"import sys, {script} as m\n{changing}\nsys.exit(m.main())"
    paths = {"PYTHONPATH": os.pathsep.join([str(BENCHMARKS), ENVIRONMENT["PYTHONPATH"]])}
    command = [sys.executable, "-c", program, *map(str, arguments)]
    done = subprocess.run(command, env={**os.environ, **paths}, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def zoo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("zoo")
    saved(model_of("g (float[n, 32] x) => (y) { a = MatMul(x, w)  y = Relu(a) }", w=(32, 48)), folder / "tiny.onnx")
    np.savez(folder / "tiny.npz", x=np.random.default_rng(0).normal(size=(3, 32)).astype(np.float32))
    return folder


def test_a_race_is_run_and_drawn(zoo, tmp_path):
    figures, picture = tmp_path / "race.json", tmp_path / "race.svg"
    assert re.search(f"mean ratio: {NUMBER}", run("race", zoo, "--engines", "nnopt,ort", *BRIEFLY, "--json", figures))
    table = json.loads(figures.read_text())
    assert table["tiny"]["nnopt"]["error"] < 1e-5
    table["tiny"]["openvino"] = table["tiny"]["ort"]  # it is no dependency of the tests
    figures.write_text(json.dumps(table))
    assert "| tiny |" in run("chart", figures, figures, picture) and "tiny" in picture.read_text()


def test_scans():
    printed = run("scans", "--steps", 3, "--channels", 5, "--states", 2, "--threads", 1, "--seconds", 0)
    assert re.search(rf"1( +{NUMBER} ms){{3}}", printed)


def test_many_cores(zoo):
    assert run("many_cores", zoo, "--threads", 4).startswith("tiny, 4 threads: ")


@pytest.mark.slow
def test_layers():
    assert "1 cases, pinned: geometric mean " in run("layers", "(1, 19) (19, 1000)", "--sizes", "pinned")


@pytest.mark.slow
def test_optimizer(zoo):
    smaller = (
        "deep = m.deep_network; m.deep_network = lambda ops: deep(ops // 100); m.MOST_GROWTH = m.MOST_SECONDS = 1e9"
    )
    assert re.search(r"tiny +\d+ +\d+ .*times as long", run("optimizer", zoo, changing=smaller), re.DOTALL)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["chain", "conversations", "long_stablehlo"])
def test_scaling(name):
    smaller = f"m.FAMILIES['{name}'] = m.FAMILIES['{name}']._replace(size=4); m.FACTOR = 2; m.WORST = 1e9"
    assert f"| {name} | 4 → 8 " in run("scaling", name, changing=smaller)


@pytest.mark.slow
def test_precision(zoo, tmp_path):
    table, chart = tmp_path / "table.json", tmp_path / "chart.svg"
    options = ["--precisions", "int8", "--json", table, *BRIEFLY]
    only_one_peer = "m.PEERS = {'ONNX Runtime': m.ort}"
    assert "mean ratio of int8" in run("precision", zoo, "tiny", *options, changing=only_one_peer)
    run("precision_chart", table, chart)
    assert ">ONNX Runtime as it comes<" in chart.read_text() and "OpenVINO" not in chart.read_text()


@pytest.mark.slow
def test_compiling(zoo):
    assert re.search(f"no cache: geometric mean {NUMBER}", run("compiling", zoo, "--peer", "ort", "--runs", 1))


@pytest.mark.slow
def test_shipping(zoo):
    assert re.match(f"tiny: first result {NUMBER} s", run("shipping", zoo / "tiny.onnx", "--rounds", 1))


@pytest.mark.slow
def test_stability(zoo):
    assert re.search(f"trivial model: {NUMBER}", run("stability", zoo, "overhead"))


@pytest.mark.slow
def test_a_decoder_is_written_and_raced(tmp_path):
    run("decoders", tmp_path, "exact", changing="m.SHAPES['exact'] = m.Shape(1, 64, 64, 2, 1, 32000)")
    assert " of ort" in run("decode", tmp_path / "exact.onnx", "--rounds", 1, "--threads", 1)


@pytest.mark.parametrize(
    "script", ["decoders.py", *(pytest.param(name, marks=pytest.mark.slow) for name in ("zoo.py", "export_decoder.py"))]
)
def test_a_script_that_makes_models_does_not_take_help_for_the_name_of_its_output(script, tmp_path):
    shown = subprocess.check_output([sys.executable, BENCHMARKS / script, "--help"], cwd=tmp_path, text=True)
    assert shown.startswith("usage:") and not list(tmp_path.iterdir())
