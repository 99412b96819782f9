import errno
import os
import pickle
import shutil
import stat
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import nnopt
from nnopt.core.system.held import Stamp
from nnopt.core.target import target_named
from nnopt.dialects import nn
from nnopt.pipeline import caching, recipe
from nnopt.rewrite import rule, variables
from nnopt.runtime import cache as store
from nnopt.runtime.stored import container, kernels
from nnopt.runtime.stored.folder import LIMIT_VARIABLE
from nnopt.sources import snapshot
from nnopt.sources.kinds import take_snapshot


def python(script, *arguments, **options):
    return subprocess.Popen([sys.executable, "-c", script, *arguments], stdout=subprocess.PIPE, text=True, **options)


def test_every_version_comes_back(layer, compiles):
    for _ in range(2):
        model = nnopt.compile(layer.proto, cache=True)
        layer.check(model)
        layer.check(model, layer.LONGER)
    assert compiles() == len(store.entries()) == 2


def test_two_processes_at_once_and_then_a_start_without_the_compiler(layer, tmp_path):
    path = layer.save_with_external_data(tmp_path / "m")
    script = """
import sys, nnopt
print(nnopt.compile(sys.argv[1])([[1] * 37]).sum(), "xdsl" in sys.modules or "onnx" in sys.modules)"""
    cold = [python(script, path) for _ in range(2)]
    reports = [process.communicate()[0].split() for process in cold] + [python(script, path).communicate()[0].split()]
    assert [float(total) for total, _ in reports] == pytest.approx([np.tanh(layer.w.sum(0)).sum()] * 3, abs=1e-4)
    assert "True" in (reports[0][1], reports[1][1]) and reports[2][1] == "False"
    assert [entry.name for entry in store.entries()] == ["model.onnx"]


def test_the_versions_of_a_model_store_equal_weights_once(onnx_model, compiles):
    w = np.random.default_rng(0).normal(size=(300, 400)).astype(np.float32)
    proto, x = onnx_model("g (float[n, 300] x) => (float[n, 400] y) { y = MatMul(x, w) }", w=w), w.T[:9].copy()

    def use(threads):
        np.testing.assert_allclose(nnopt.compile(proto, cache=True, threads=threads)(x), x @ w, atol=1e-3)

    for threads in 1, 2, 3, 1, 2, 3:
        use(threads)
    lender, *borrowers = sorted(store.entries(), key=lambda entry: -entry.nbytes)
    assert compiles() == 3 and sum(entry.nbytes for entry in borrowers) < w.nbytes / 4 and lender.nbytes > w.nbytes
    assert store.entries()[-1].path != lender.path, "it must not be evicted before those that borrow from it"
    lender.path.unlink()
    use(2), use(3), use(2)
    assert compiles() == 4


def test_the_key_holds_all_that_decides_the_code(layer, other_layer, monkeypatch):
    def key(source=layer.proto, **options):
        return nnopt.compile(source, **{"threads": 1, "cache": True, **options})._compiler.cached.key

    monkeypatch.setattr(nnopt.Model, "_start", lambda model: None)
    keys = [
        key(),
        key(other_layer.proto),
        key(nnopt.load(layer.proto)),
        key(nnopt.load(other_layer.proto)),
        key(shapes={"x": (5, 37)}),
        key(threads=2),
        key(settings=nnopt.Settings(fast_math=True)),
    ]
    assert key() == keys[0]
    with monkeypatch.context() as patch:
        patch.setattr(recipe, "target_named", lambda *a: replace(target_named(*a), cpu="another"))
        keys.append(key())
    assert len(set(keys)) == len(keys) and None not in keys


def test_the_key_follows_the_source_of_nnopt(tmp_path):
    shutil.copytree(Path(nnopt.__file__).parent, tmp_path / "nnopt")
    script = "from nnopt.pipeline.caching import *; print(compiler_fingerprint())"
    before = python(script, cwd=tmp_path).communicate()[0]
    with (tmp_path / "nnopt/runtime/native/pool.ll").open("a") as file:
        file.write("; edited\n")
    assert before and python(script, cwd=tmp_path).communicate()[0] not in (before, "")


def test_external_data_is_part_of_the_key(layer, other_layer, tmp_path):
    paths = [each.save_with_external_data(tmp_path / name) for each, name in [(layer, "a"), (other_layer, "b")]]
    assert paths[0].read_bytes() == paths[1].read_bytes()
    layer.check(nnopt.compile(paths[0]))
    other_layer.check(nnopt.compile(paths[1]))


def scale_tanh(factor):
    (x,) = variables("x")

    @rule(nn.tanh(x))
    def scale(x):
        return x * factor

    return scale


def test_a_compile_with_a_rule_of_the_users_is_not_cached(layer, compiles):
    for factor in 2.0, 3.0, 2.0:
        model = nnopt.compile(layer.proto, cache=True, passes=[scale_tanh(factor)])
        np.testing.assert_allclose(model(layer.x), layer.x @ layer.w * factor, atol=1e-4)
    assert (compiles(), store.entries()) == (3, [])


def flip(data, index):
    data = bytearray(data)
    data[index] ^= 1
    return data


DAMAGE = {
    "emptied": lambda data: b"",
    "truncated": lambda data: data[:-64],
    "cut in the header": lambda data: data[:40],
    "length": lambda data: flip(data, 22),
    "header": lambda data: data.replace(b"21", b"22"),
    "code": lambda data: flip(data, len(data) // 3),
    "weights": lambda data: flip(data, -100),
    "pickle": lambda data: pickle.dumps(data),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_entry_costs_one_compile(layer, damage, compiles):
    nnopt.compile(layer.proto, cache=True)
    (entry,) = store.entries()
    entry.path.chmod(0o600)
    entry.path.write_bytes(DAMAGE[damage](entry.path.read_bytes()))
    assert len(store.entries()) == 1
    for _ in range(2):
        layer.check(nnopt.compile(layer.proto, cache=True))
    assert compiles() == 2


def test_entries_of_another_release_are_never_run_and_may_lend_their_weights(layer, compiles, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(caching, "compiler_fingerprint", lambda: "an earlier one")
        patch.setattr(container, "FORMAT", 1)
        nnopt.compile(layer.proto, cache=True)
    (old,) = store.entries()
    for _ in range(2):
        layer.check(nnopt.compile(layer.proto, cache=True))
    (new,) = [entry for entry in store.entries() if entry.path != old.path]
    assert compiles() == 2 and new.inputs == old.inputs and new.nbytes < old.nbytes - layer.w.nbytes


def test_an_entry_under_another_name_is_ignored(layer, other_layer):
    nnopt.compile(layer.proto, cache=True), nnopt.compile(other_layer.proto, cache=True)
    a, b = (entry.path for entry in store.entries())
    contents = a.read_bytes(), b.read_bytes()
    a.chmod(0o600), b.chmod(0o600)
    b.write_bytes(contents[0]), a.write_bytes(contents[1])
    layer.check(nnopt.compile(layer.proto, cache=True))


@pytest.mark.posix
def test_it_is_private_and_trusts_nobody_else(layer, cache_folder, compiles, monkeypatch):
    cache_folder.mkdir(parents=True)
    cache_folder.chmod(0o777)
    nnopt.compile(layer.proto, cache=True)
    (entry,) = store.entries()
    assert [stat.S_IMODE(path.stat().st_mode) for path in (cache_folder, entry.path)] == [0o700, 0o400]
    entry.path.chmod(0o666)
    nnopt.compile(layer.proto, cache=True)
    monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
    layer.check(nnopt.compile(layer.proto, cache=True))
    assert compiles() == 3


def test_a_folder_that_cannot_be_made(layer, cache_folder):
    cache_folder.parent.parent.mkdir(exist_ok=True)
    cache_folder.parent.write_text("a file")
    layer.check(nnopt.compile(layer.proto, cache=True))
    assert store.entries() == [] and store.clear() == 0


@pytest.mark.parametrize("code", [errno.ENOSPC, errno.EROFS], ids=errno.errorcode.get)
def test_a_write_that_fails_leaves_nothing(layer, cache_folder, monkeypatch, code):
    def fail(stream, *rest):
        stream.write(b"part")
        raise OSError(code, os.strerror(code))

    for module in store, kernels:
        monkeypatch.setattr(module, "write_container", fail)
    layer.check(nnopt.compile(layer.proto, cache=True))
    assert [path for path in cache_folder.rglob("*") if not path.is_dir()] == []


@pytest.mark.posix
def test_a_kill_in_mid_write_leaves_a_draft_that_is_later_removed(layer, other_layer, tmp_path):
    path = layer.save(tmp_path / "model.onnx")
    script = """
import os, sys, nnopt, nnopt.runtime.cache as store
store.write_container = lambda stream, *rest: (stream.write(b"part"), stream.flush(), os.kill(os.getpid(), 9))
nnopt.compile(sys.argv[1])"""
    with python(script, path) as process:
        assert process.wait() == -9
    (draft,) = store.entries()
    assert draft.name == "(unfinished)"
    os.utime(draft.path, (0, 0))
    layer.check(nnopt.compile(path))
    assert [entry.name for entry in store.entries()] == ["model.onnx"]


def test_the_least_recently_used_go_first(onnx_model, tmp_path, monkeypatch):
    def use(name, size=100_000):
        w = np.arange(size, dtype=np.float32) + ord(name)
        proto = onnx_model(f"g (float[{size}] x) => (float[{size}] y) {{ y = Add(x, w) }}", w=w)
        (tmp_path / name).write_bytes(proto.SerializeToString())
        for entry in store.entries():  # clocks are coarse
            os.utime(entry.path, (0, entry.last_used - 10))
        return nnopt.compile(tmp_path / name), w

    monkeypatch.setenv(LIMIT_VARIABLE, "1")
    use("a"), use("b")
    model, w = use("a")
    use("c"), use("d", size=300_000)
    assert [entry.name for entry in store.entries()] == ["c", "a"]
    assert store.clear() > 800_000 and store.entries() == []
    assert np.array_equal(model(w), 2 * w)


def test_the_hash_of_a_large_file_is_kept_only_for_the_same_content(onnx_model, tmp_path, monkeypatch):
    hashed, real = [], snapshot._hashed
    monkeypatch.setattr(snapshot, "LARGEST_HASHED_AGAIN", 0)
    monkeypatch.setattr(snapshot, "_hashed", lambda file: hashed.append(file) or real(file))
    monkeypatch.setattr(Stamp, "of", lambda descriptor: Stamp(os.fstat(descriptor).st_size, 0, 0))  # times stand still
    for value, hashings in (1, 1), (1, 1), (2, 2), (1, 2):
        w = np.full(2**21 + 9, value, np.float32)
        proto = onnx_model("g (int64[1] i) => (float[1] y) { y = Gather(w, i) }", w=w)
        (tmp_path / "m.onnx").write_bytes(proto.SerializeToString())
        assert nnopt.compile(tmp_path / "m.onnx")([5]) == [value] and len(hashed) == hashings


def test_no_entry_takes_most_of_the_disk(layer, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=layer.w.nbytes))
    layer.check(nnopt.compile(layer.proto, cache=True))
    assert store.entries() == []


@pytest.mark.parametrize("index", [0, 2**21, 2**23 + 4])
def test_every_part_of_a_large_file_is_hashed(index):
    data = bytes(2**23 + 5)
    assert take_snapshot(data).digest() != take_snapshot(flip(data, index)).digest()
