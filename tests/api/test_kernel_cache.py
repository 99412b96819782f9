"""The cache of single kernels. The tests count the jobs that a compile has to do."""

import errno
import os
import pickle
import stat

import numpy as np
import onnx
import pytest

import nnopt
from nnopt.dialects import nn
from nnopt.pipeline import caching, images
from nnopt.rewrite import rule, variables
from nnopt.runtime import cache as store
from nnopt.runtime.stored import folder, kernels

NETWORK = """{secret}_graph (float[{secret}_rows, 24] {secret}_x, int64[3] {secret}_ids) => ({secret}_y) {{
    [{secret}_first] h = MatMul({secret}_x, {secret}_w)  b = Add(h, {secret}_bias)  a = PRelu(b, slope)
    n = LayerNormalization(a, gain, shift)  c = Clip(n, low, high)  t = Tanh(c)  s = Mul(t, scale)
    [{secret}_lookup] {secret}_y = Gather<axis = 1>(s, {secret}_ids) }}"""
QUANTIZED = """g (float[n, 24] x) => (y) {
    q = QuantizeLinear(x, step, zero)  d = DequantizeLinear(q, step, zero)  v = DequantizeLinear(w, unit)
    h = MatMul(d, v)  p = QuantizeLinear(h, last, middle)  y = DequantizeLinear(p, last, middle) }"""
X = np.random.default_rng(0).normal(size=(5, 24)).astype(np.float32)
IDS = np.int64([19, -2, 4])


def trained(seed, *shape):
    return np.asarray(np.random.default_rng([seed, *shape]).uniform(0.1, 0.9, shape), np.float32)


def weights_for(seed, secret="confidential"):
    arrays = {f"{secret}_w": trained(seed, 24, 20) - 0.5, f"{secret}_bias": trained(seed, 20) - 0.5}
    arrays |= {"gain": trained(seed + 10, 20), "shift": trained(seed + 20, 20), "slope": trained(seed + 30, 1)}
    return arrays | {"low": -trained(seed + 40), "high": trained(seed + 50), "scale": trained(seed + 60)}


@pytest.fixture
def network(onnx_model):
    def build(seed, secret="confidential"):
        weights = {name: np.asarray(array) for name, array in weights_for(seed, secret).items()}
        return onnx_model(NETWORK.format(secret=secret), **weights)

    return build


def checked(proto, *inputs, source=None, **options):
    """Compiles a model, compares its first result with the reference, and gives that result."""
    feeds = {port.name: array for port, array in zip(proto.graph.input, inputs or (X, IDS))}
    got = nnopt.compile(source or proto, **options).run(feeds)[0]
    np.testing.assert_allclose(got, nnopt.evaluate(proto, feeds)[0], atol=1e-5)
    return got


def kernel_files():
    return [path for path, _ in folder.files(folder.KERNELS)]


def rewrite(path, content):
    path.chmod(0o600)
    path.write_bytes(content)


def test_a_twin_with_other_weights_scalars_and_names_compiles_no_kernel(network, jobs, tmp_path):
    onnx.save(network(0), tmp_path / "first.onnx")
    checked(network(0), source=tmp_path / "first.onnx")
    assert len(jobs) == len(kernel_files()) > 1
    jobs.clear()
    onnx.save(twin := network(1, "other"), tmp_path / "twin.onnx")
    checked(twin, source=tmp_path / "twin.onnx")
    assert jobs == []
    with pytest.raises(nnopt.Error, match=r"other_lookup.* 20 is out of range"):
        nnopt.compile(twin)(X, [0, 20, 1])


def test_a_twin_with_other_steps_and_zero_points_compiles_no_kernel(onnx_model, jobs):
    def quantized(seed):
        numbers = {"step": trained(seed) / 20, "unit": trained(seed + 10) / 100, "last": trained(seed + 20) / 4}
        numbers |= {"zero": np.uint8(101 + seed), "middle": np.uint8(117 - seed)}
        w = np.random.default_rng(seed).integers(-127, 128, (24, 20), np.int8)
        return onnx_model(QUANTIZED, w=w, **{name: np.asarray(number) for name, number in numbers.items()})

    checked(quantized(0), X)
    assert jobs
    jobs.clear()
    checked(quantized(1), X)
    assert jobs == []


@pytest.mark.parametrize("op", ["Add", "Div", "Max", "MatMul", "Pow", "PRelu"])
def test_a_trained_number_is_no_part_of_the_code(op, onnx_model, jobs):
    for seed in range(2):
        checked(onnx_model(f"g (float[n, 1] x) => (y) {{ y = {op}(x, k) }}", k=trained(seed, 1, 1)), X[:, :1])
    assert len(jobs) == 1


def test_a_model_in_memory_leaves_kernels_but_no_weights_and_no_names(network, jobs, cache_folder):
    checked(network(0))
    assert store.entries() == [] and len(kernel_files()) == len(jobs) > 1
    written = b"".join(os.fsencode(path.name) + path.read_bytes() for path in cache_folder.rglob("*.nnopt"))
    assert b"confidential" not in written
    for array in weights_for(0).values():
        assert not any(number.tobytes() in written for number in np.ravel(array)[:2])
    jobs.clear()
    checked(network(1))
    assert jobs == []


def test_other_pinned_sizes_compile_only_the_kernels_that_they_change(onnx_model, jobs):
    proto = onnx_model("g (float[n, 24] x, int64[m] ids) => (y, z) { y = Softmax(x)  z = Neg(ids) }")
    nnopt.compile(proto, shapes={"x": (5, 24), "ids": (3,)})
    assert len(jobs) == 2
    y, z = nnopt.compile(proto, shapes={"x": (5, 24), "ids": (2,)})(X, IDS[:2])
    assert len(jobs) == 3 and z.tolist() == [-19, 2]
    np.testing.assert_allclose(y, np.exp(X) / np.exp(X).sum(1, keepdims=True), atol=1e-6)


def test_the_bits_are_the_same_with_and_without_the_cache(network, jobs):
    results = [checked(network(0), cache=cache).tobytes() for cache in (None, None, False)]
    assert len(set(results)) == 1 and len(jobs) == 2 * len(kernel_files())


def test_other_threads_and_another_compiler_share_no_kernel(layer, jobs, monkeypatch):
    nnopt.compile(layer.proto, threads=1)
    count = len(jobs)
    nnopt.compile(layer.proto, threads=2)
    monkeypatch.setattr(caching, "compiler_fingerprint", lambda: "a later one")
    nnopt.compile(layer.proto, threads=2)
    assert len(jobs) == 3 * count > 0


def test_without_the_cache_nothing_is_written_even_by_a_later_version_or_a_pickle(layer, cache_folder):
    model = nnopt.compile(layer.proto, cache=False)
    layer.check(model, layer.LONGER)
    layer.check(pickle.loads(pickle.dumps(model)))
    assert not cache_folder.parent.exists()


def test_the_pickle_of_a_model_in_memory_uses_kernels_and_writes_no_weights(layer, jobs):
    data = pickle.dumps(nnopt.compile(layer.proto))
    jobs.clear()
    layer.check(pickle.loads(data))
    assert jobs == [] and store.entries() == []


def test_a_users_rule_is_never_stale(layer):
    (x,) = variables("x")
    for factor in 2.0, 3.0:
        changed = rule(nn.tanh(x))(lambda x, factor=factor: nn.sin(x * factor))
        model = nnopt.compile(layer.proto, passes=[changed])
        np.testing.assert_allclose(model(layer.x), np.sin(layer.x @ layer.w * factor), atol=1e-4)


@pytest.mark.parametrize("optimize", [True, False])
def test_a_users_op_is_never_stale(optimize, own_ops):
    for body, expected in (nn.sin, np.sin(X)), (nn.cos, np.cos(X)):
        nn.OPERATORS.pop("wave", None)
        wave = nn.Function("wave", 1, "f", expansion=body)
        module = nnopt.build(lambda x, wave=wave: wave(x), x=("float32", ["n", 24]))
        model = nnopt.compile(module, settings=nnopt.Settings(optimize=optimize))
        np.testing.assert_allclose(model(X), expected, atol=1e-6)


DAMAGE = {
    "emptied": lambda data: b"",
    "truncated": lambda data: data[:-64],
    "header": lambda data: data.replace(b"kernel", b"kennel", 1),
    "code": lambda data: data[:500] + bytes([data[500] ^ 1]) + data[501:],
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_kernel_costs_one_job(damage, onnx_model, jobs):
    checked(proto := onnx_model("g (float[n, 24] x) => (y) { y = Neg(x) }"), X)
    (path,) = kernel_files()
    rewrite(path, DAMAGE[damage](path.read_bytes()))
    checked(proto, X), checked(proto, X)
    assert len(jobs) == 2


def test_a_kernel_under_another_name_is_ignored(onnx_model):
    protos = [onnx_model(f"g (float[n, 24] x) => (y) {{ y = {op}(x) }}") for op in ("Neg", "Abs")]
    checked(protos[0], X), checked(protos[1], X)
    a, b = kernel_files()
    contents = a.read_bytes(), b.read_bytes()
    rewrite(a, contents[1]), rewrite(b, contents[0])
    checked(protos[0], X), checked(protos[1], X)


@pytest.mark.posix
def test_the_folder_is_private_and_trusts_nobody_else(onnx_model, cache_folder, jobs, monkeypatch):
    (inner := cache_folder / folder.KERNELS).mkdir(parents=True)
    cache_folder.chmod(0o777), inner.chmod(0o777)
    checked(proto := onnx_model("g (float[n, 24] x) => (y) { y = Neg(x) }"), X)
    (path,) = kernel_files()
    assert [stat.S_IMODE(each.stat().st_mode) for each in (cache_folder, inner, path)] == [0o700, 0o700, 0o400]
    path.chmod(0o666)
    checked(proto, X)
    monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
    checked(proto, X)
    assert len(jobs) == 3


def test_a_kernel_gets_its_name_only_when_it_is_whole(layer, monkeypatch):
    seen, write = [], kernels.write_container

    def watching(*arguments):
        write(*arguments)
        seen.append(sum(path.suffix == folder.SUFFIX for path in kernel_files()))

    monkeypatch.setattr(kernels, "write_container", watching)
    nnopt.compile(layer.proto)
    assert seen == list(range(len(kernel_files()))) != []


@pytest.mark.parametrize("code", [errno.ENOSPC, errno.EROFS], ids=errno.errorcode.get)
def test_a_disk_that_takes_no_more_still_gives_what_it_has(code, onnx_model, jobs, monkeypatch):
    def fail(*arguments):
        raise OSError(code, os.strerror(code))

    checked(onnx_model("g (float[n, 24] x) => (y) { y = Neg(x) }"), X)
    monkeypatch.setattr(kernels, "write_container", fail)
    monkeypatch.setattr(os, "utime", lambda *arguments, **options: fail())
    checked(onnx_model("g (float[n, 24] x, int64[3] ids) => (y, z) { y = Neg(x)  z = Abs(ids) }"))
    assert len(jobs) == 2 and len(kernel_files()) == 1


def test_a_file_in_the_place_of_the_folder_costs_only_a_compile(layer, cache_folder):
    cache_folder.mkdir(parents=True)
    (cache_folder / folder.KERNELS).write_text("a file")
    layer.check(nnopt.compile(layer.proto, cache=True))
    assert len(store.entries()) == 1 and store.clear() > 0


def test_the_least_recently_used_kernels_go_first(onnx_model, jobs, monkeypatch):
    def use(op):
        for path in kernel_files():  # clocks are coarse
            os.utime(path, (0, path.stat().st_mtime - 10))
        jobs.clear()
        nnopt.compile(onnx_model(f"g (float[4] x) => (y) {{ y = {op}(x) }}"))
        return len(jobs)

    monkeypatch.setattr(folder, "MAX_KERNELS", 2)
    assert [use(op) for op in ("Neg", "Abs", "Neg", "Floor", "Neg", "Abs")] == [1, 1, 0, 1, 0, 1]


def test_kernels_keep_to_their_share_even_if_the_compile_fails(network, cache_folder, jobs, monkeypatch):
    def once(job, compile_job=images.compile_job):
        if jobs:
            raise KeyboardInterrupt
        return compile_job(job)

    monkeypatch.setenv(folder.LIMIT_VARIABLE, "1")
    share, inner = 2**20 * folder.KERNELS_SHARE, cache_folder / folder.KERNELS
    inner.mkdir(parents=True)
    for number in range(8):
        (old := inner / f"{number}.nnopt").write_bytes(bytes(int(share) // 8))
        os.utime(old, (0, number))
    monkeypatch.setattr(images, "compile_job", once)
    with pytest.raises(KeyboardInterrupt):
        nnopt.compile(network(0), threads=1)
    assert share / 2 < sum(map(os.path.getsize, kernel_files())) <= share and not (inner / "0.nnopt").exists()


def test_a_limit_of_nothing_writes_nothing(layer, monkeypatch):
    monkeypatch.setenv(folder.LIMIT_VARIABLE, "0")
    layer.check(nnopt.compile(layer.proto))
    assert kernel_files() == []
