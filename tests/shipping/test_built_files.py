import contextlib
import gc
import mmap
import os
import pickle
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from shipping.cases import CASES, assert_agree, build, floats, growing, lookup, picture, products
from tools.command_line import ENVIRONMENT, call, model_of, network, saved

import nnopt
from nnopt.core.errors import BadIndex
from nnopt.core.system.calls import remove
from nnopt.core.target import target_named
from nnopt.pipeline import built
from nnopt.runtime import cache
from nnopt.runtime.stored import container, folder
from nnopt.runtime.stored import copies as stored_copies
from nnopt.tools import opt

on_x86 = pytest.mark.skipif(not target_named().has("avx2"), reason="needs a CPU with AVX2")


def opened(path="m.nnopt", **options):
    return nnopt.compile(path, trusted=True, **options)


@pytest.mark.parametrize("case", CASES)
def test_it_runs_on_fewer_and_more_threads_than_it_was_built_for(case):
    model, calls = CASES[case]
    build(model(), "m.nnopt", "--threads", 2)
    for threads in 1, 2, 7:
        shipped = opened(threads=threads)
        for feeds in calls:
            assert_agree(shipped.run(feeds), model(), feeds)
        assert shipped.threads == shipped._versions[0].threads == threads


def test_each_thread_adds_its_own_working_memory():
    build(picture(), "m.nnopt")
    one, two, five = (opened(threads=threads).prepare({"x": floats(1, 32, 90, 90)}) for threads in (1, 2, 5))
    assert five - one == 4 * (two - one) > 0


def test_it_runs_without_the_compiler_and_keeps_the_metadata():
    model = network()
    model.metadata_props.add(key="läbel", value="猫")
    build(model, "m.nnopt")
    script = """
import sys, nnopt, nnopt.tools.cli
model = nnopt.compile("m.nnopt", trusted=True)
assert model.metadata == {"l\\xe4bel": "\\u732b"} and model([[1] * 7]).shape == (1, 3)
assert nnopt.tools.cli.main(["run", "m.nnopt", "--trusted"]) == 0
assert not {"xdsl", "onnx"} & set(sys.modules)"""
    subprocess.run([sys.executable, "-c", script], env={**os.environ, **ENVIRONMENT}, check=True)


def test_streams_pickles_and_the_verbs_that_run():
    build(growing(), "m.nnopt")
    stream, pieces = pickle.loads(pickle.dumps(opened())).stream(), [floats(3, n) for n in (4, 1, 90)]
    for piece in pieces:
        stream.run({"x": piece, "more": True})
    np.testing.assert_array_equal(stream.state["past_key_values_0"], np.hstack(pieces))
    stream.run({"x": pieces[0], "more": False})
    np.testing.assert_array_equal(stream.state["past_key_values_0"], pieces[0])
    assert call("run", "m.nnopt", "--trusted", "--shape", "x=3x9", "--json").json["inputs"]["x"] == [3, 9]
    figures = call("bench", "m.nnopt", "--trusted", "--seconds", 0, "--past", 7, "--json").json
    assert figures["inputs"]["past_key_values_0"] == [3, 7] and figures["timings"][0]["runs"] > 0


@pytest.mark.parametrize("name", ["m.nnopt", "m.onnx", "m.mlir", "m"])
def test_it_is_refused_without_trust_under_any_name(name):
    build(network(), "made.nnopt")
    Path("made.nnopt").rename(name)
    for source in name, Path(name).read_bytes():
        with pytest.raises(nnopt.Error, match="machine code; to run it, pass trusted=True"):
            nnopt.compile(source)
        with pytest.raises(nnopt.Error, match="built model"):
            nnopt.load(source)
        assert opened(source)(floats(2, 7)).shape == (2, 3)
    assert "--trusted" in call("run", name).err and "--trusted" in call("bench", name).err
    for outcome in call("check", name, "--trusted"), call(name, main=opt.main), call("build", name, "-o", "n.nnopt"):
        assert outcome.code == 1 and "built model" in outcome.err


@pytest.mark.parametrize("option", [{"settings": nnopt.Settings(fast_math=True)}, {"outputs": ["d"]}], ids=str)
def test_it_takes_no_option_of_the_compiler(option):
    build(network(), "m.nnopt")
    with pytest.raises(nnopt.Error, match=f"takes no {min(option)}"):
        opened(**option)


def test_build_says_what_it_assumes_and_other_calls_are_refused():
    assert build(picture(), "m.nnopt")["assumptions"] == ["h >= 3", "v >= 3"]
    with pytest.raises(nnopt.Error, match=r"requires h - 3 >= 0, but h = 2; a built file serves only"):
        opened()(floats(1, 32, 2, 9))
    assert build(picture(), "m.nnopt", "--shape", "x=1x32x5x6")["assumptions"] == ["x has the shape [1, 32, 5, 6]"]
    assert "It assumes that:\n  h >= 3" in call("build", "model.onnx", "-o", "m.nnopt").out
    build(lookup(), "m.nnopt")
    with pytest.raises(BadIndex, match="the index 11 is out of range"):
        opened()([11])


@pytest.mark.parametrize("options", [(), ("--shape", "x=2")], ids=["open", "pinned"])
def test_build_names_the_inputs_that_become_constants(options):
    model = model_of("g (float[n] x, float[1] w = {2}, float[1] b = {1}) => (y) { m = Mul(x, w)  y = Add(m, b) }")
    assert "the inputs b, w have their defaults" in build(model, "m.nnopt", *options)["assumptions"][-1]
    assert "b, w have their defaults, and cannot be fed" in call("build", "model.onnx", "-o", "m.o", *options).out
    with pytest.raises(nnopt.Error, match="'w'"):
        opened()([1, 2], w=[3])
    np.savez("call.npz", x=floats(2), w=floats(1))
    assert "the input b has its" in build(model, "m.nnopt", "--inputs", "call.npz", *options)["assumptions"][-1]
    assert opened()([1, 2], w=[3]).tolist() == [4, 7]


def test_a_model_that_needs_a_call_is_built_from_one():
    model = model_of("g (float[n, 4] x, int64[1] axes) => (y) { y = ReduceSum<keepdims = 0>(x, axes) }")
    assert "give a call with --inputs" in call("build", saved(model, "m.onnx"), "-o", "m.nnopt").err
    np.savez("call.npz", x=(x := floats(3, 4)), axes=[1])
    assert "axes is [1]" in build(model, "m.nnopt", "--inputs", "call.npz")["assumptions"]
    np.testing.assert_allclose(opened()(x, [1]), x.sum(1), atol=1e-6)
    with pytest.raises(nnopt.Error, match=r"'axes' is \[0\], expected \[1\]"):
        opened()(x, [0])


@on_x86
def test_the_best_target_that_fits_is_chosen(monkeypatch):
    build(products(), "m.nnopt", *(f"--target={name}" for name in ("x86-64", "neon", "avx512", "avx2", "avx2-macos")))
    for cpu in "x86-64", "avx2":
        monkeypatch.setattr(built, "target_named", lambda cpu=cpu: target_named(cpu))
        model, feeds = opened(), CASES["products"][1][1]
        assert model._versions[0].program.target == target_named(cpu, 8)
        assert_agree(model.run(feeds), products(), feeds)
    build(network(), "m.nnopt", "--target", "avx512", "--target", "neon-macos")
    with pytest.raises(nnopt.Error, match=r"no target .* avx512 needs avx512f, .*; neon-macos is for arm64 macos"):
        opened()


def test_equal_weights_are_stored_once():
    table = floats(5000, 20)
    model = model_of("g (int64[n] ids) => (y) { y = Gather(table, ids) }", table=table)
    build(model, "m.nnopt", "--target", "x86-64", "--target", "avx2", "--target", "neon")
    assert table.nbytes < Path("m.nnopt").stat().st_size < 1.1 * table.nbytes


def test_any_damage_is_an_error(monkeypatch):
    build(lookup(), "m.nnopt")
    data = Path("m.nnopt").read_bytes()
    for at in [*range(8, 64), *range(64, len(data), 23), len(data) - 1]:
        with pytest.raises(nnopt.Error, match="damaged"):
            opened(data[:at] + bytes([data[at] ^ 4]) + data[at + 1 :])
        with pytest.raises(nnopt.Error, match="truncated"):
            opened(data[:at])
    with pytest.raises(nnopt.Error, match="damaged: it has"):
        opened(data + b"\n")
    with monkeypatch.context() as patch:
        patch.setattr(container, "FORMAT", container.FORMAT + 1)
        build(lookup(), "m.nnopt")
    with pytest.raises(nnopt.Error, match=r"m\.nnopt: the file was built in format 3, which needs a newer nnopt"):
        opened()


def large(value, size=9 << 18):
    return model_of("g (int64[n] ids) => (y) { y = Gather(table, ids) }", table=np.arange(size, dtype="f") + value)


@pytest.fixture(scope="module")
def releases(tmp_path_factory):
    """The bytes of large built files. The first gives each id itself, and the others add 1."""
    models = {"first": large(0), "as long": large(1), "shorter": large(1, 99), "longer": large(1, 10 << 18)}
    with contextlib.chdir(tmp_path_factory.mktemp("releases")):
        return {name: build(model, "m.nnopt") and Path("m.nnopt").read_bytes() for name, model in models.items()}


@pytest.fixture
def live(releases, tmp_path, monkeypatch):
    """The first release, in a place with a cache and a temporary folder of its own."""
    for name in "XDG_CACHE_HOME", "WIN_PD_OVERRIDE_LOCAL_APPDATA":
        monkeypatch.setenv(name, str(tmp_path / "cache"))
    (tmp_path / "temp").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "temp"))
    (path := Path("m.nnopt")).write_bytes(releases["first"])
    return path


def copies(place="."):
    return list(Path(place).rglob("built-*"))


def test_a_large_file_can_be_built_again_while_it_is_in_use(live):
    old = opened()
    build(large(1), live)
    assert (old([5]), opened()([5])) == (5, 6)


@pytest.mark.parametrize("use_cache", [None, False])
@pytest.mark.parametrize("release", ["as long", "shorter", "longer"])
def test_a_model_outlives_a_copy_over_its_file(live, releases, release, use_cache):
    old, before = opened(cache=use_cache), live.stat()
    live.write_bytes(releases[release])
    os.utime(live, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert opened(cache=use_cache)([5]) == 6
    assert old([5, 2_000_000]).tolist() == [5, 2_000_000] and pickle.loads(pickle.dumps(old))([5]) == 5
    assert len(copies()) == (use_cache is None), "only the latest copy is kept"


def test_calls_in_flight_outlive_copies_over_the_file(live, releases):
    model, ids = opened(), np.arange(0, 9 << 18, 7)
    with ThreadPoolExecutor(1) as deployer:
        deployed = deployer.submit(lambda: [live.write_bytes(data) for data in [*releases.values()] * 3])
        while not deployed.done():
            assert (model(ids) == ids).all()
    assert len(deployed.result()) == 12 and (model(ids) == ids).all()


@pytest.mark.posix  # on Windows they do not take turns
def test_those_who_start_together_or_later_map_one_copy(live, monkeypatch):
    written = []
    monkeypatch.setattr(stored_copies, "writing", lambda path: written.append(path) or folder.writing(path))
    with ThreadPoolExecutor(4) as workers:
        models = [*workers.map(opened, [live] * 4), opened()]
    assert [model([5]) for model in models] == [5] * 5 and [path.name for path in written] == [copies()[0].name]
    assert all(isinstance(model._compiler._container.data.base.obj, mmap.mmap) for model in models)
    assert [entry.path for entry in cache.entries()] == written
    assert cache.clear() == live.stat().st_size and models[0]([5]) == 5


def test_a_damaged_copy_is_made_again_and_a_damaged_file_is_still_an_error(live, releases):
    damaged = releases["first"][:-99] + b"?" + releases["first"][-98:]
    opened()
    (copy,) = copies()
    for content in damaged, releases["as long"], b"":
        remove(copy), copy.write_bytes(content)
        assert opened()([5]) == 5 and copy.read_bytes() == releases["first"]
    live.write_bytes(damaged), os.utime(live, (0, 0))
    with pytest.raises(nnopt.Error, match="damaged"):
        opened()
    assert copies() == []


@pytest.mark.parametrize("obstacle", ["no folder", "a low limit"])
def test_without_the_cache_the_copy_is_temporary(live, monkeypatch, obstacle):
    if obstacle == "no folder":
        Path("cache").write_text("a file")
    else:
        monkeypatch.setenv(folder.LIMIT_VARIABLE, "1")
    models = [opened(), opened()]
    live.write_bytes(b"")
    assert [model([5]) for model in models] == [5, 5] and len(copies()) == len(copies("temp")) == 1
    del models
    gc.collect()
    assert copies() == []


def test_a_full_disk_leaves_the_copy_in_memory(live, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=1 << 20))
    model = opened()
    live.write_bytes(b"")
    assert model([2_000_000]) == 2_000_000 and copies() == []


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("-o m.bin", "must end in .nnopt, or for C in .so"),
        ("-o m.nnopt --target avx3", "unknown target 'avx3'"),
        ("-o m.nnopt --target neon-windows", "only on x86-64"),
        ("-o m.onnx", "which this command reads"),
        ("-o m.o --target avx2 --target neon", "a library is built for one target"),
        ("-o m.dll --target avx2-linux", "give --target avx2-windows"),
        ("-o 3d.o", "must therefore start with a letter"),
    ],
)
def test_slips_are_named_and_write_nothing(arguments, message):
    outcome = call("build", saved(network(), "m.onnx"), *arguments.split())
    assert outcome.code == 1 and message in outcome.err and os.listdir() == ["m.onnx"]
