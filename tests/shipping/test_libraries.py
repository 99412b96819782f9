"""Libraries for C: called through ctypes for their values, and from C programs for all else."""

import ctypes
import os
import re
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from pathlib import Path

import numpy as np
import pytest
from shipping.cases import CASES, assert_agree, build, floats, lookup, picture, products
from tools.command_line import call, model_of, network, saved

import nnopt
from nnopt.core.target import PRESETS, target_named

EXAMPLES = Path(__file__).parents[2] / "examples"
STRICT = ["-Wall", "-Wextra", "-Werror", "-pedantic"]
_numbers = count()


class Tensor(ctypes.Structure):
    _fields_ = (("data", ctypes.c_void_p), ("rank", ctypes.c_int64), ("shape", ctypes.c_int64 * 8))


class Port(ctypes.Structure):
    _fields_ = (("name", ctypes.c_char_p), ("type", ctypes.c_char_p), ("bytes", ctypes.c_int64), *Tensor._fields_[1:])


class Refused(Exception):
    pass


class Loaded:
    def __init__(self, model, *options, threads=3):
        self.name = f"m{next(_numbers)}"
        build(model, f"lib{self.name}.so", *options)
        self.library, self.handle = ctypes.CDLL(f"./lib{self.name}.so"), ctypes.c_void_p()
        self.inputs, self.outputs = self.ports("input"), self.ports("output")
        self.checked("create", ctypes.byref(self.handle), threads)

    def __getitem__(self, function):
        return self.library[f"{self.name}_{function}"]

    def ports(self, kind):
        (function := self[kind]).restype = ctypes.POINTER(Port)
        return [function(position).contents for position in range(-1, 99) if function(position)]

    def checked(self, function, *arguments):
        message = ctypes.create_string_buffer(b"?" * 600)
        status = self[function](*arguments, message)
        assert message.raw[512:600] == b"?" * 88 and bool(message.value) == bool(status)
        if status:
            raise Refused(f"{status}: {message.value.decode()}")

    def run(self, feeds):
        arrays = [feeds[port.name.decode()] for port in self.inputs]
        return self.run_tensors([Tensor(x.ctypes.data, x.ndim, x.shape) for x in arrays])

    def run_tensors(self, tensors):
        outputs = (Tensor * len(self.outputs))()
        try:
            self.checked("run", self.handle, (Tensor * len(tensors))(*tensors), outputs)
        except Refused:
            assert not any(output.data for output in outputs)
            raise
        results = [np.empty(y.shape[: y.rank], port.type.decode()) for y, port in zip(outputs, self.outputs)]
        for result, output in zip(results, outputs):
            ctypes.memmove(result.ctypes.data, output.data, result.nbytes)
        self["release"](outputs)
        return results


@pytest.fixture(autouse=True)
def linker(tool):
    tool("gcc")


@pytest.mark.parametrize("case", CASES)
def test_it_gives_the_right_values_to_several_threads_at_once(case):
    model, calls = CASES[case]
    loaded = Loaded(model(), "--threads", 2)
    expected = [loaded.run(feeds) for feeds in calls]
    for outputs, feeds in zip(expected, calls):
        assert_agree(outputs, model(), feeds)
    with ThreadPoolExecutor(20) as callers:
        np.testing.assert_equal(list(callers.map(loaded.run, calls * 20)), expected * 20)
    loaded["destroy"](loaded.handle)


def test_errors_have_a_code_and_a_message_and_leave_it_usable():
    loaded, x = Loaded(products()), floats(2, 3, 70)
    good, at = {"x": x, "u": floats(2, 70, 90)}, x.ctypes.data
    for feeds, message in [
        ({"x": x[0]}, "1: input 'x' has rank 2, expected shape [b, n, 70]"),
        ({"u": floats(3, 70, 90)}, "1: input 'u' has shape [3, 70, 90], expected [b, 70, 90] with b = 2"),
    ]:
        with pytest.raises(Refused, match=re.escape(message)):
            loaded.run({**good, **feeds})
    for data, b, n, message in [
        (at, 2, -4, r"1: input 'x' has shape \[2, -4, 70\]"),
        (None, 2, 3, "1: the data of input 'x' is NULL"),
        (at, 2**40, 2**40, "3: .* more memory than 64 bits can count"),
        (at, 2, 2**45, "3: cannot allocate"),
    ]:
        with pytest.raises(Refused, match=message):
            loaded.run_tensors([Tensor(data, 3, (b, n, 70)), Tensor(at, 3, (b, 70, 90))])
    with pytest.raises(Refused, match="1: threads must be from 0 to 1024; got -1"):
        loaded.checked("create", ctypes.byref(ctypes.c_void_p()), -1)
    assert loaded["run"](None, None, None, None) == 1
    assert_agree(loaded.run(good), products(), good)
    assert [(port.name, port.bytes, port.shape[: port.rank]) for port in loaded.outputs] == [(b"y", 4, [-1, -1, 33])]
    with pytest.raises(Refused, match="1: the model requires v - 3 >= 0, but v = 2"):
        Loaded(picture()).run({"x": floats(1, 32, 9, 2)})


@pytest.mark.parametrize("node", ["make_y", "é" * 20 + "%s\x01\x01{0}", "long" * 999])
def test_a_bad_index_is_reported_as_in_python(node):
    (model := lookup()).graph.node[0].name = node
    with pytest.raises(nnopt.Error) as python:
        nnopt.compile(model)([2, -12])
    with pytest.raises(Refused) as c:
        Loaded(model).run({"ids": np.int64([2, -12])})
    assert str(c.value) == f"2: {str(python.value)[:511]}"


def test_fixed_values_are_checked_and_noise_is_fresh():
    text = (
        "g (float[n, 4] x, int64[1] axes) => (y, z) { y = ReduceSum<keepdims = 0>(x, axes)  z = RandomNormalLike(x) }"
    )
    np.savez("call.npz", **(feeds := {"x": floats(9, 4), "axes": np.int64([1])}))
    loaded = Loaded(model_of(text), "--inputs", "call.npz")
    (y, first), (_, second) = loaded.run(feeds), loaded.run(feeds)
    np.testing.assert_allclose(y, feeds["x"].sum(1), atol=1e-6)
    assert (first != second).all()
    with pytest.raises(Refused, match=r"1: input 'axes' must be \[1\]"):
        loaded.run({**feeds, "axes": np.int64([0])})


def test_destroy_ends_the_workers():
    loaded, before = Loaded(products(), threads=5), set(os.listdir("/proc/self/task"))
    loaded.run(CASES["products"][1][1])
    workers = set(os.listdir("/proc/self/task")) - before
    assert len(workers) == 4
    loaded["destroy"](loaded.handle)
    deadline = time.monotonic() + 60  # the kernel lists a thread for a moment after it is joined
    while workers & set(os.listdir("/proc/self/task")):
        assert time.monotonic() < deadline


def test_names_cannot_break_the_header(tool):
    names = ["*/ #error /*", "a.b", "a/b", "??/\n", "int", "猫\u202e", "ends\\", "a_b_2", "$name"]
    model = model_of("g (" + ", ".join(f"float[d] x{i}" for i in range(9)) + ") => (y) { y = Sum(x0) }")
    for input, name in zip(model.graph.input, names):
        input.name, input.type.tensor_type.shape.dim[0].dim_param = name, "*/ n /*"
    model.graph.node[0].input[:] = names
    build(model, "my-model v2.o")
    Path("use.c").write_text('#include "my-model v2.h"\nint x = MY_MODEL_V2_IN_a_b + MY_MODEL_V2_IN_int;\n')
    for language in [tool("gcc"), "-std=c99"], [tool("g++"), "-x", "c++", "-std=c++11"]:
        for file in "use.c", "my-model v2.h":
            subprocess.run([*language, *STRICT, "-fsyntax-only", file], check=True)
    assert [port.name.decode() for port in Loaded(model).inputs] == names
    assert "the C library has a function pthread_create" in call("build", "model.onnx", "-o", "pthread.o").err


TWO = r"""
#include <stdio.h>
#include "one.h"
#include "two.h"
int main(void) {
    float x[7] = {1, 2, 3, 4, 5, 6, 7};
    int64_t ids[1] = {4};
    one_model *one; two_model *two;
    one_tensor a = {x, 2, {1, 7}}, b;
    two_tensor c = {ids, 1, {1}}, d;
    if (one_create(&one, 2, NULL) || two_create(&two, 0, NULL)) return 1;
    if (one_run(one, &a, &b, NULL) || two_run(two, &c, &d, NULL)) return 2;
    printf("%.8f %.8f", ((float *)b.data)[2], ((float *)d.data)[3]);
    one_release(&b); two_release(&d); one_destroy(one); two_destroy(two);
}
"""


@pytest.mark.parametrize("pattern", ["lib{}.so", "{}.o"])
def test_two_link_into_one_program_and_leak_nothing(pattern):
    files = [pattern.format(name) for name in ("one", "two")]
    build(network(), files[0]), build(lookup(), files[1])
    Path("main.c").write_text(TWO)
    subprocess.run(["gcc", *STRICT, "-fsanitize=leak", "main.c", *files, "-lm", "-Wl,-rpath,."], check=True)
    y, z = nnopt.compile(network())([range(1, 8)]), nnopt.compile(lookup())([4])
    assert list(map(float, subprocess.check_output("./a.out").split())) == pytest.approx([y[0, 2], z[0, 3]], abs=1e-6)
    if pattern.endswith(".so"):
        needed = re.findall(r"NEEDED.*\[(\w+)", subprocess.check_output(["readelf", "-d", files[0]], text=True))
        assert "libc" in needed and set(needed) <= {"libc", "libm", "libpthread"}


SERVER = """
import ctypes, shutil
library, model = ctypes.CDLL("./liblive.so"), ctypes.c_void_p()
ids, output = ctypes.c_int64(4), (ctypes.c_int64 * 10)()

def answer():
    assert library.live_create(ctypes.byref(model), 2, None) == 0
    assert library.live_run(model, (ctypes.c_int64 * 10)(ctypes.addressof(ids), 1, 1), output, None) == 0
    print(ctypes.c_float.from_address(output[0]).value)

answer()
shutil.copyfile("libnew.so", "liblive.so")
answer()
open("liblive.so", "w").close()
answer()
"""


def test_a_loaded_library_outlives_a_copy_over_its_file():
    build(lookup(), "liblive.so"), build(network(), "libnew.so")
    answers = subprocess.check_output([sys.executable, "-c", SERVER]).split()
    assert list(map(float, answers)) == [nnopt.compile(lookup())([4])[0, 0]] * 3


def example(target, output, compiler, *flags):
    assert call("build", EXAMPLES / "stripes.mlir", "-o", output, "--target", target).code == 0
    source = EXAMPLES / "c/classify.c"
    subprocess.run([compiler, *STRICT, source, "-I.", output, "-o", "classify.exe", *flags], check=True)
    return "./classify.exe"


def assert_as_in_python(*command, **options):
    rows, columns = np.mgrid[:96, :96]
    stripes = np.stack([(rows * a + columns * b) % 4 == 0 for a, b in [(1, 0), (0, 1), (1, 1), (1, 3)]])
    expected = nnopt.compile(EXAMPLES / "stripes.mlir")(np.repeat(stripes[..., None], 3, -1) * 255)
    lines = [line.split() for line in subprocess.check_output(command, text=True, **options).splitlines()]
    np.testing.assert_allclose([list(map(float, line[:4])) for line in lines], expected, atol=2e-5)
    assert [line[4] for line in lines] == ["horizontal", "vertical", "rising", "falling"]


def test_the_example_runs_natively():
    assert_as_in_python(example("host", "libstripes.so", "gcc", "-Wl,-rpath,."))


@pytest.mark.parametrize("target", ["neon", "neon-dot", "neon-i8mm"])
def test_the_example_runs_on_arm(tool, target):
    program = example(target, "libstripes.so", tool("aarch64-linux-gnu-gcc"), "-Wl,-rpath,.")
    emulator = [tool("qemu-aarch64"), "-L", "/usr/aarch64-linux-gnu", "-cpu"]
    assert_as_in_python(*emulator, "max", program)
    old = subprocess.run([*emulator, "cortex-a53", program], capture_output=True, text=True)
    assert (old.returncode, "CPUs with dotprod" in old.stderr) == ((0, False) if target == "neon" else (1, True))
    newer = subprocess.run([*emulator, "neoverse-n1", program], capture_output=True, text=True)
    assert (newer.returncode, "CPUs with i8mm" in newer.stderr) == ((1, True) if target == "neon-i8mm" else (0, False))


@pytest.mark.skipif(not target_named().is_x86, reason="links for x86")
@pytest.mark.parametrize(("target", "cpu", "lack"), [("avx2", "Nehalem", "avx"), ("avx512", "Haswell", "avx512f")])
def test_an_older_cpu_gets_a_message(tool, target, cpu, lack):
    command = [tool("qemu-x86_64"), "-cpu", cpu, example(target, "stripes.o", "gcc", "-lm")]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 1 and f"built for CPUs with {lack}, which this one lacks" in done.stderr
    example("x86-64", "stripes.o", "gcc", "-lm")
    assert_as_in_python(*command, stderr=subprocess.DEVNULL)


@pytest.mark.skipif(not target_named().is_x86, reason="links for x86")
def test_a_library_for_amx_runs_only_where_the_cpu_has_that():
    program = example("amx", "stripes.o", "gcc", "-lm")
    if target_named().runs(target_named("amx")):
        assert_as_in_python(program)
    else:
        done = subprocess.run(program, capture_output=True, text=True)
        assert done.returncode == 1 and any(f"with {x}," in done.stderr for x in target_named().lacks(PRESETS["amx"]))


@pytest.mark.slow
def test_the_example_runs_on_windows(tool, tmp_path):
    program = example("avx2-windows", "stripes.dll", tool("x86_64-w64-mingw32-gcc"))
    environment = {
        **os.environ,
        "WINEPREFIX": os.environ.get("WINEPREFIX", str(tmp_path / "wine")),
        "WINEDEBUG": "-all",
    }
    assert_as_in_python(tool("wine"), program, env=environment, stderr=subprocess.DEVNULL)


@pytest.mark.parametrize(
    ("target", "start"),
    [
        ("neon-dot-macos", "cffaedfe0c000001"),  # Mach-O, for arm64
        ("avx2-macos", "cffaedfe07000001"),
        ("avx512-windows", "6486"),  # COFF, for x86-64
        *((f"{name}-linux", "7f454c46") for name in PRESETS),
    ],
)
def test_an_object_is_written_for_every_system_without_a_linker(target, start, monkeypatch):
    monkeypatch.setenv("PATH", "")
    build(lookup(), "m.o", "--target", target)
    assert Path("m.o").read_bytes().startswith(bytes.fromhex(start))


def test_a_linker_that_is_missing_or_fails_is_named_and_the_old_files_stay(monkeypatch):
    build(network(), "libm1.so")
    before = {path: path.read_bytes() for path in Path().glob("*m1.*")}
    for compiler, message in [
        ("no-such-cc", "(tried no-such-cc); install one"),
        ("false", "the linker, false, failed"),
    ]:
        monkeypatch.setenv("CC", compiler)
        assert message in call("build", saved(lookup(), "model.onnx"), "-o", "libm1.so").err
    assert len(before) == 2 and {path: path.read_bytes() for path in before} == before
