"""The verbs run, bench, profile and cache, and the habits that all verbs share."""

import json
import os
import signal
import subprocess
from dataclasses import fields

import numpy as np
import pytest
from tools.command_line import call, model_of, network, process, saved

import nnopt
from nnopt.core.system.files import atomic_output
from nnopt.tools import cli


@pytest.fixture
def model(tmp_path):
    return saved(network(), tmp_path / "my model.ONNX")


def test_run_summarises_and_saves(model, tmp_path):
    x = np.random.default_rng(0).normal(size=(5, 7))
    np.savez(tmp_path / "in.npz", x=x)
    result = call("run", model, "--inputs", tmp_path / "in.npz", "-o", tmp_path / "out", "--json")
    y = np.load(tmp_path / "out")["y"]
    np.testing.assert_allclose(y, nnopt.evaluate(model, {"x": x})[0], atol=1e-5)
    (summary,) = result.json["outputs"]
    assert (summary["shape"], summary["max"], summary["mean"]) == ([5, 3], y.max(), pytest.approx(1 / 3))


def test_run_counts_what_is_not_finite_and_saves_any_name(tmp_path):
    model = model_of("g (float[3] x) => (float[3] file) { file = Log(x) }")
    np.savez(tmp_path / "in.npz", x=[-1.0, 0.0, 1.0])
    result = call("run", saved(model, tmp_path / "m.onnx"), "--inputs", tmp_path / "in.npz", "-o", tmp_path / "o.npz")
    assert result.out.splitlines()[-1].split() == ["file", "float32[3]", "0", "0", "0", "0", "1", "1"]
    assert list(np.load(tmp_path / "o.npz")) == ["file"]


def test_random_inputs_follow_the_seed_and_the_shape(model):
    first, again, other = (call("run", model, "--shape", "x=4x7", "--seed", n, "--json").json for n in (0, 0, 1))
    assert first == again != other
    assert first["inputs"] == {"x": [4, 7]}


def test_a_name_cannot_steer_the_terminal(tmp_path):
    model = model_of("g (float[3] x) => (float[3] y) { y = Neg(x) }")
    model.graph.output[0].name = model.graph.node[0].output[0] = "\x1b[2J[bold]:smile:"
    assert r"\x1b[2J[bold]:smile:" in call("run", saved(model, tmp_path / "m.onnx")).out


def test_bench_measures_both_engines(model, tmp_path):
    result = call("bench", model, "--seconds", 0.01, "--threads", 1, "--compare", "onnxruntime", "--json").json
    ours, theirs = result["timings"]
    assert (ours["engine"], theirs["engine"], result["threads"]) == ("nnopt", "onnxruntime", 1)
    assert 0 < ours["min"] <= ours["p50"] <= ours["p90"] <= ours["p99"] and ours["compile"] > 0
    assert result["ratio"] == ours["p50"] / theirs["p50"] and result["difference"] < 1e-4
    assert result["peak_bytes"] > result["arena_bytes"] > 0
    assert "calls/s" in call("bench", model, "--seconds", 0, "-o", tmp_path / "figures.json").out
    assert json.loads((tmp_path / "figures.json").read_text()).keys() == result.keys()


def test_profile_ties_kernels_to_nodes(model, tmp_path):
    arguments = ["profile", model, "--seconds", 0, "--shape", "x=2x7"]
    result = call(*arguments, "--trace", tmp_path / "trace.json", "--json").json
    kernels = result["kernels"]
    assert {name for kernel in kernels for name in kernel["sources"]} == {f"make_{name}" for name in "abcdey"}
    assert result["parameters"] == 7 * 19 + 19 + 19 * 5 + 5 + 5 * 3
    assert 0 < result["peak_gflops"] < float("inf")
    assert result["flops"] >= 2 * 2 * (7 * 19 + 19 * 5 + 5 * 3)
    assert sum(kind["seconds"] for kind in result["kinds"]) == pytest.approx(result["seconds"])
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert [event["dur"] for event in events] == pytest.approx([kernel["seconds"] * 1e6 for kernel in kernels])
    assert events[1]["ts"] == events[0]["dur"]
    assert sum("make_" in line for line in call(*arguments, "--top", 1).out.splitlines()) == 1


def test_settings_reach_the_compiler(model):
    fused, plain = (call("profile", model, "--seconds", 0, "--json", *flag).json for flag in ([], ["--no-optimize"]))
    assert len(fused["kernels"]) < len(plain["kernels"])
    assert set(cli.SETTINGS_HELP) == {f.name for f in fields(nnopt.Settings) if isinstance(f.default, bool)}


def test_cache_shows_and_clears(model, tmp_path, monkeypatch):
    for name in "XDG_CACHE_HOME", "WIN_PD_OVERRIDE_LOCAL_APPDATA":
        monkeypatch.setenv(name, str(tmp_path))
    call("run", model, "--no-cache")
    assert call("cache", "--json").json["nbytes"] == 0
    call("run", model)
    text, listed = call("cache").out, call("cache", "--json").json
    assert model.name in text and "single kernel" in text and listed["kernels"] > 0
    assert listed["nbytes"] == sum(path.stat().st_size for path in tmp_path.rglob("*.nnopt"))
    cleared = call("cache", "--clear", "--json").json
    assert (cleared["freed"], cleared["entries"], cleared["kernels"]) == (listed["nbytes"], [], 0)


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        ("run missing.onnx", 1, "missing.onnx: No such file"),
        ("run m.onnx --inputs m.onnx", 1, "is not a .npz or .npy file"),
        ("run m.onnx --inputs cut.npz", 1, "cannot read cut.npz"),
        ("run m.onnx --inputs objects.npz", 1, "cannot read objects.npz"),
        ("run m.onnx --inputs other.npz", 1, "unknown input 'xx'"),
        ("profile m.onnx --inputs other.npz --shape x=2x7", 1, "input 'x"),
        ("run m.onnx --shape x=2x8", 1, "[2, 8]"),
        ("run m.onnx --shape x=99999999999x7", 1, "limit"),
        ("run m.onnx --shape 2x7", 2, "as in x=1x3x224x224"),
        ("run m.onnx --threads 0", 2, "positive"),
        ("run m.onnx -o nowhere/out.npz", 1, "the folder nowhere does not exist"),
        ("run m.onnx -o m.onnx", 1, "would replace m.onnx"),
        ("run m.onnx --disable-rule merge_reshaps", 1, "did you mean 'merge_reshapes'?"),
        ("run m.onnx --rules missing.py", 1, "there is no file missing.py"),
        ("bench m.onnx --seconds nan", 2, "expected a number"),
        ("bench bad.mlir --compare onnxruntime --inputs other.npz", 1, "only on a .onnx file"),
        ("check m.onnx --expect other.npz", 1, "named 'xx', but the outputs are ['y']"),
        ("report bad.mlir -o old", 1, "bad.mlir:1:1: error:"),
        ("optimize bad.mlir -o old", 1, "only for an ONNX model"),
        ("optimize m.onnx", 2, "required: -o"),
    ],
)
def test_a_mistake_gets_a_message_and_harms_no_file(arguments, code, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    saved(network(), "m.onnx")
    np.savez("other.npz", xx=np.zeros((1, 7)))
    np.savez("objects.npz", x=np.array([None]))
    (tmp_path / "cut.npz").write_bytes((tmp_path / "other.npz").read_bytes()[:100])
    (tmp_path / "bad.mlir").write_text("nonsense")
    (tmp_path / "old").write_text("precious")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    result = call(*arguments.split())
    assert (result.code, result.out) == (code, "") and message in result.err
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


@pytest.mark.posix
def test_output_is_replaced_whole_or_not_at_all(tmp_path):
    (target := tmp_path / "target").write_text("old")
    target.chmod(0o600)
    (link := tmp_path / "link").symlink_to(target)
    with pytest.raises(KeyboardInterrupt), atomic_output(link) as stream:
        stream.write(b"half")
        raise KeyboardInterrupt
    assert target.read_text() == "old" and len(list(tmp_path.iterdir())) == 2
    with atomic_output(link) as stream:
        stream.write(b"new")
    assert link.is_symlink() and target.read_text() == "new" and target.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    "verb", ["", "run", "bench", "profile", "check", "report", "optimize", "quantize", "build", "chat", "cache"]
)
def test_help_has_examples(verb):
    assert f"examples:\n  nnopt {verb}" in call(*verb.split(), "--help").out


def test_version():
    assert call("--version").out == f"nnopt {nnopt.__version__}\n"


@pytest.mark.posix
def test_a_pipe_gets_no_progress(model):
    result = subprocess.run(**process("cli", "bench", model, "--seconds", 1.1), capture_output=True, check=True)
    assert result.stderr == b"" and b"\x1b" not in result.stdout


def on_a_terminal(*arguments, until=None, **variables):
    """All that is shown, and the exit code. Ctrl-C is pressed once `until` appears."""
    ours, theirs = os.openpty()
    child = subprocess.Popen(
        **process("cli", *arguments, TERM="xterm", **variables),
        stdout=theirs,
        stderr=theirs,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background job inherits it ignored
    )
    os.close(theirs)
    shown = b""
    with open(ours, "rb", buffering=0) as terminal:
        try:
            while chunk := terminal.read(4096):
                shown += chunk
                if until and until in shown:
                    until = child.send_signal(signal.SIGINT)
        except OSError:  # how Linux says that the other side has closed
            pass
    return shown, child.wait()


@pytest.mark.posix
def test_a_terminal_gets_progress_and_ctrl_c_is_quiet(model):
    shown, code = on_a_terminal("bench", model, "--seconds", 60, until=b"timing nnopt")
    assert code == 130 and b"Traceback" not in shown


@pytest.mark.posix
@pytest.mark.parametrize("no_color", ["", "1"])
def test_colour_follows_no_color(model, no_color):
    shown, code = on_a_terminal("check", model, NO_COLOR=no_color)
    assert code == 0 and (b"\x1b[32magrees" in shown) == (not no_color)


def test_a_step_of_a_decoder_is_measured_in_place(tmp_path):
    graph = """g (int64[b, n] ids, float[b, p, 64] past) => (y, present) {
        x = Gather(table, ids)  present = Concat<axis = 1>(past, x)  y = Relu(x) }"""
    path = saved(model_of(graph, table=(9, 64)), tmp_path / "decoder.onnx")
    figures = call("bench", path, "--past", 5000, "--seconds", 0, "--json").json
    assert figures["inputs"] == {"ids": [1, 1], "past": [1, 5000, 64]}
    kernels = call("profile", path, "--past", 5000, "--seconds", 0, "--json").json["kernels"]
    assert sum(kernel["gbytes"] * kernel["seconds"] for kernel in kernels) * 1e9 < 64 * 5000
    assert "has no past" in call("bench", saved(network(), tmp_path / "plain.onnx"), "--past", 1).err
