"""The files that the commands read and write."""

import gzip
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
from tools.command_line import call, model_of, network, process, saved

from nnopt.tools import cli, opt


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(network(), "m.onnx", save_as_external_data=True, location="m.onnx.data", size_threshold=0)
    np.savez("in.npz", x=np.ones((2, 7), np.float32))
    np.savez("wrong.npz", y=np.ones((2, 3), np.float32))
    Path("link").symlink_to("m.onnx"), Path("link.mlir").symlink_to("m.onnx"), Path("twin").hardlink_to("m.onnx.data")
    Path("mine.py").write_text((Path(__file__).parents[2] / "examples/custom_rule.py").read_text())
    call("m.onnx", "-o", "m.mlir", main=opt.main)
    onnx.save(network(), "m.onnxjson")


def contents():
    return {path: path.read_bytes() for path in Path().iterdir()}


@pytest.mark.parametrize(
    "line",
    [
        "nnopt-opt m.onnx --elide-constants -o m.onnx",
        "nnopt-opt m.onnx -o link",
        "nnopt-opt m.onnx -o m.onnx.data",
        "nnopt-opt m.mlir --elide-constants -o m.mlir",
        "nnopt-opt m.mlir --emit=asm -o ./m.mlir",
        "nnopt-opt m.mlir -p nn-codegen,nn-to-linalg -o m.mlir",
        "nnopt run m.onnx -o m.onnx.data",
        "nnopt run m.onnx -o twin",
        "nnopt run link -o m.onnx",
        "nnopt run m.onnx --inputs in.npz -o in.npz",
        "nnopt bench m.onnx --rules mine.py -o mine.py",
        "nnopt profile m.onnx --trace m.onnx.data",
        "nnopt report m.mlir -o m.mlir",
        "nnopt check m.onnx --expect wrong.npz -o wrong.npz",
        "nnopt optimize m.onnx -o m.onnx.data",
        "nnopt optimize m.onnx -o link.mlir",
        "nnopt optimize m.onnxjson -o m.onnxjson",
        "nnopt optimize m.onnx --shape x=2x7 -o m.onnx",
    ],
)
def test_no_command_overwrites_what_it_reads(line):
    (program, *arguments), before = line.split(), contents()
    outcome = call(*arguments, main=opt.main if program == "nnopt-opt" else cli.main)
    assert outcome.code == 1 and "which this command reads" in outcome.err
    assert contents() == before


def outputs(*arguments):
    return call("run", *arguments, "--json").json["outputs"]


def test_a_model_may_be_replaced_by_itself():
    (expected,) = outputs("m.onnx")
    assert call("optimize", "m.onnx", "-o", "m.onnx").code == call("optimize", "m.mlir", "-o", "m.mlir").code == 0
    assert call("m.mlir", "-p", "nn-declutter", "-o", "m.mlir", main=opt.main).code == 0
    for name in "m.onnx", "m.mlir":
        assert outputs(name)[0]["std"] == pytest.approx(expected["std"])


@pytest.mark.filterwarnings("ignore:The onnxtxt format is experimental")
@pytest.mark.parametrize("suffix", ["onnxtxt", "textproto", "json"])
def test_onnx_in_text_form(suffix):
    model = model_of("g (float[2] x) => (float[2] y) { y = Add(x, c) }", c=np.float32([1, 2]))
    text = saved(model, Path(f"t.{suffix}")).read_bytes()
    Path("t.txt").write_bytes(b"\xef\xbb\xbf" + b"# a note\n" * (suffix != "json") + text.replace(b"\n", b"\r\n"))
    assert outputs(f"t.{suffix}") == outputs("t.txt") == outputs(saved(model, "t.onnx"))
    Path("t.txt").write_bytes(text[:-40] + b"?")
    assert "not an ONNX model in text form" in call("run", "t.txt").err


def test_deeply_nested_text_is_refused():
    Path("deep.onnxtxt").write_text("g (" + "seq(" * 100_000)
    assert "nest deeper than the limit" in call("run", "deep.onnxtxt").err


@pytest.mark.parametrize(("module", "arguments"), [("cli", "run -"), ("cli", "check /dev/stdin"), ("opt", "--emit=nn")])
def test_a_piped_model(module, arguments):
    done = subprocess.run(
        **process(module, *arguments.split()), input=network().SerializeToString(), capture_output=True
    )
    assert (done.returncode, done.stderr) == (0, b"") and b"y" in done.stdout


@pytest.mark.parametrize(
    ("data", "cause"), [(gzip.compress(b"x", mtime=0), "gzip"), (b"\x14\0\0\0ORTM\0\0", ".ort file")]
)
def test_other_files_are_named(data, cause):
    Path("other").write_bytes(data)
    assert cause in call("run", "other").err


@pytest.mark.parametrize(("name", "save"), [("x.npy", np.save), ("x.npz", np.savez), ("x.npz", np.savez_compressed)])
def test_the_array_for_a_model_of_one_input_needs_no_name(name, save):
    save(name, np.ones((2, 7), np.float32))
    assert outputs("m.onnx", "--inputs", name) == outputs("m.onnx", "--inputs", "in.npz")
    two = saved(model_of("g (float[2] a, float[2] b) => (float[2] y) { y = Add(a, b) }"), "two.onnx")
    assert "holds one array, but ['a', 'b'] are needed" in call("run", two, "--inputs", name).err


def test_arrays_that_cannot_be_used_are_explained():
    np.savez("several.npz", np.ones((2, 7)), np.ones(2))
    np.savez("ragged.npz", x=np.array([np.ones(7), np.ones(6)], object))
    np.save("dict.npy", {"x": np.ones((2, 7))})
    np.save("x.npy", np.ones((2, 7)))
    Path("damaged.npy").write_bytes(Path("x.npy").read_bytes().replace(b"}", b" ", 1))
    for name, cause in {
        "several.npz": "holds 2 arrays without names",
        "ragged.npz": "'x' holds Python objects",
        "dict.npy": "it holds Python objects",
        "damaged.npy": "cannot read damaged.npy",
    }.items():
        assert cause in call("run", "m.onnx", "--inputs", name).err


@pytest.mark.parametrize("shape", ["[4, 7]", "(4,7)", "4, 7", "4x7"])
def test_a_shape_as_people_write_it(shape):
    assert outputs("m.onnx", "--shape", f"x={shape}")[0]["shape"] == [4, 3]


@pytest.mark.parametrize(("module", "arguments"), [("cli", "run m.onnx"), ("opt", "m.onnx")])
def test_a_full_standard_output_is_an_error(module, arguments):
    with open("/dev/full", "w") as full:
        done = subprocess.run(**process(module, *arguments.split()), stdout=full, stderr=subprocess.PIPE, text=True)
    assert done.returncode == 1 and done.stderr.endswith("standard output: No space left on device\n")
    assert done.stderr.count("\n") == 1


def test_refusals_are_grouped_and_escaped():
    model = model_of(
        "g (float[1] v0) => (float[1] v200) { " + " ".join(f"v{i + 1} = Odd(v{i})" for i in range(200)) + "}"
    )
    for node in model.graph.node:
        node.op_type = "Odd\x1b[2J\n"
    assert call("run", saved(model, "odd.onnx")).err.splitlines()[1:] == [
        r"  nodes 'make_v1', 'make_v2', 'make_v3' and 197 more (Odd\x1b[2J\n, opset 17): the op is unknown"
    ]


def test_an_onnx_that_is_too_old_is_named(monkeypatch):
    monkeypatch.setattr(onnx.defs, "onnx_opset_version", lambda: 21)
    model = model_of("g (float[1] x) => (float[1] y) { y = Acosh(x) }", opset=25)
    assert "pip install --upgrade onnx" in call("run", saved(model, "new.onnx")).err
