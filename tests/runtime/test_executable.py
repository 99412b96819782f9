"""The runtime alone, on hand-written LLVM IR."""

import os
import signal
import subprocess
import sys
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from nnopt.core.dtypes import F32, I64
from nnopt.core.errors import Error
from nnopt.core.program import FENCE_BYTES, Failure, Launch, Program, Weight
from nnopt.core.shapes.dims import round_up, symbol
from nnopt.core.shapes.ports import Port
from nnopt.core.shapes.signature import Signature
from nnopt.core.target import PRESETS, target_named
from nnopt.lowering.affine_to_llvm.plan import plan_function
from nnopt.runtime.executable import Executable
from nnopt.runtime.image import Image
from nnopt.runtime.jit import emit_assembly
from nnopt.runtime.memory import KEPT_BYTES, LARGE_OUTPUT, OutputPool, address_of
from nnopt.runtime.weights import WeightStore

N = symbol("n")

# y = x + rounds * w[0], by one parallel loop per round; `who` is the thread that last ran each index.
COUNTING = """
declare ptr @nnopt_reserve(ptr, i64, i64, i64)
declare void @nnopt_parallel(ptr, ptr, ptr, i64)
declare void @nnopt_mark(ptr, i64)
define internal void @task(ptr %closure, i64 %index, i64 %thread) {
  %all = load [3 x ptr], ptr %closure
  %y = extractvalue [3 x ptr] %all, 0
  %who = extractvalue [3 x ptr] %all, 1
  %w = extractvalue [3 x ptr] %all, 2
  %y.at = getelementptr i64, ptr %y, i64 %index
  %who.at = getelementptr i64, ptr %who, i64 %index
  %old = load i64, ptr %y.at
  %step = load i64, ptr %w
  %new = add i64 %old, %step
  store i64 %new, ptr %y.at
  store i64 %thread, ptr %who.at
  ret void
}
define i64 @nnopt_main(ptr %buffers, ptr %weights, ptr %sizes, ptr %team) {
start:
  %bytes.at = getelementptr i64, ptr %sizes, i64 1
  %needed = load i64, ptr %bytes.at
  %arena = call ptr @nnopt_reserve(ptr %team, i64 0, i64 %needed, i64 0)
  call void @nnopt_mark(ptr %team, i64 -1)
  %all = load [4 x ptr], ptr %buffers
  %x = extractvalue [4 x ptr] %all, 0
  %rounds.at = extractvalue [4 x ptr] %all, 1
  %y = extractvalue [4 x ptr] %all, 2
  %who = extractvalue [4 x ptr] %all, 3
  %rounds = load i64, ptr %rounds.at
  %n = load i64, ptr %sizes
  %w = load ptr, ptr %weights
  %bytes = mul i64 %n, 8
  call void @llvm.memcpy.p0.p0.i64(ptr %y, ptr %x, i64 %bytes, i1 false)
  %a = insertvalue [3 x ptr] poison, ptr %y, 0
  %b = insertvalue [3 x ptr] %a, ptr %who, 1
  %c = insertvalue [3 x ptr] %b, ptr %w, 2
  store [3 x ptr] %c, ptr %arena
  call void @nnopt_mark(ptr %team, i64 0)
  br label %loop
loop:
  %round = phi i64 [0, %start], [%next, %loop]
  call void @nnopt_parallel(ptr %team, ptr @task, ptr %arena, i64 %n)
  call void @nnopt_mark(ptr %team, i64 1)
  %next = add i64 %round, 1
  %more = icmp slt i64 %next, %rounds
  br i1 %more, label %loop, label %done
done:
  %bad = icmp slt i64 %rounds, 1
  %status = zext i1 %bad to i64
  ret i64 %status
}
"""


def planned(llvm_ir, signature, arena_bytes):
    declarations = {}
    return "\n".join([llvm_ir, plan_function(signature, (arena_bytes, 0), declarations), *declarations])


def counting(threads, arena_bytes=24):
    signature = Signature(
        (Port("x", I64, (N,)), Port("rounds", I64, ())), (Port("y", I64, (N,)), Port("who", I64, (N,)))
    )
    launches = tuple(Launch(name, name, (), 0, 0) for name in ("copy", "count"))
    weights = (Weight.of(np.array([3])),)
    llvm_ir = planned(COUNTING, signature, arena_bytes)
    return Program(
        signature, target_named(threads=threads), llvm_ir, weights, arena_bytes, (Failure("no rounds"),), launches
    )


def check_counts(executable, n, rounds):
    x = np.arange(n) - 5
    y, who = executable.run([x, rounds])
    assert np.array_equal(y, x + 3 * rounds)
    assert who.min() >= 0 and who.max() < executable.program.target.threads
    return who


def wait_until(condition):
    deadline = time.monotonic() + 600
    while not condition():
        assert time.monotonic() < deadline


@pytest.mark.parametrize("threads", [1, 2, 3, 8, 64, 65, 130])
def test_each_index_runs_once_per_loop(threads):
    executable = Executable.from_program(counting(threads))
    for n in 1, 2, 3, 7, 8, 9, 64, 65, 129, 1001:
        check_counts(executable, n, 300 if threads <= 8 else 10)


def test_workers_take_part_and_wake_from_sleep():
    executable = Executable.from_program(counting(2))
    for _ in range(3):
        wait_until(lambda: check_counts(executable, 100_000, 5).any())
        time.sleep(0.02)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_workers_start_at_the_first_parallel_loop_and_fall_asleep_after_it():
    executable, tasks = Executable.from_program(counting(5)), Path("/proc/self/task")
    before = set(tasks.iterdir())
    check_counts(executable, 1, 10)
    assert set(tasks.iterdir()) <= before
    check_counts(executable, 100, 10)
    workers = set(tasks.iterdir()) - before
    assert len(workers) == 4
    wait_until(lambda: all("(sleeping)" in (worker / "status").read_text() for worker in workers))


def test_concurrent_calls_do_not_mix():
    executable = Executable.from_program(counting(3))
    with ThreadPoolExecutor(6) as callers:
        list(callers.map(lambda n: check_counts(executable, n, 40), range(1, 3000, 13)))


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.posix
def test_a_child_forked_in_mid_call_hires_its_own_workers():
    executable = Executable.from_program(counting(2))
    stop = threading.Event()
    busy = threading.Thread(
        target=wait_until, args=[lambda: check_counts(executable, 50_000, 50).size and stop.is_set()]
    )
    busy.start()
    try:
        if (child := os.fork()) == 0:
            try:
                wait_until(lambda: check_counts(executable, 100_000, 5).any())
                check_counts(Executable.from_program(counting(3)), 100, 5)
                os._exit(0)
            finally:
                os._exit(1)
    finally:
        stop.set()
        busy.join()
    assert os.waitpid(child, 0)[1] == 0


def test_a_failure_is_an_error_and_leaves_the_code_usable():
    executable = Executable.from_program(counting(2))
    with pytest.raises(Error, match="no rounds"):
        executable.run([np.arange(9), 0])
    wait_until(lambda: check_counts(executable, 100_000, 5).any())


def test_profile_sums_the_visits_to_each_step():
    executable = Executable.from_program(counting(1))
    start = time.perf_counter()
    arrays = [np.arange(10), np.array(10_000)]
    seconds = executable.bind(arrays).profile(arrays)
    assert len(seconds) == 2 and seconds[0] > 0 and seconds[1] > 10_000e-9
    assert sum(seconds) < time.perf_counter() - start


def test_a_symbol_may_be_zero():
    assert [y.shape for y in Executable.from_program(counting(1)).run([np.arange(0), 1])] == [(0,), (0,)]


def test_sizes_that_overflow_are_refused():
    executable = Executable.from_program(counting(1, arena_bytes=2**32 * N * N))
    with pytest.raises(Error, match="more memory than 64 bits can count"):
        executable.run([np.arange(2**16), 1])


def test_a_call_past_the_memory_limit_is_refused():
    executable = Executable.from_program(counting(1, arena_bytes=24 * N * N * N))
    with pytest.raises(Error, match=r"this call would take [\d,.]+ GiB"):
        executable.run([np.arange(10**5), 1])
    check_counts(executable, 5, 1)


def test_a_huge_arena_is_kept_only_while_it_is_needed():
    executable = Executable.from_program(counting(1, arena_bytes=N * 2**20))
    kept = []
    for n in 100, 100, 100, 2:
        check_counts(executable, n, 1)
        kept.append(executable.workspaces[0].frame.held > KEPT_BYTES)
    assert kept == [False, True, True, False]


def test_a_large_output_is_reused_only_after_its_last_view():
    executable = Executable.from_program(counting(1))
    x = np.arange(LARGE_OUTPUT // 8)
    first = executable.run([x, 1])
    addresses = set(map(address_of, first))
    views = [first[0][5:][::2], memoryview(first[1])]
    del first
    second = executable.run([x, 2])
    assert addresses.isdisjoint(map(address_of, second))
    assert np.array_equal(views[0], (x + 3)[5::2])
    del views
    assert set(map(address_of, executable.run([x, 1]))) == addresses


def test_spare_outputs_are_bounded():
    outputs = OutputPool()
    arrays = [outputs.empty((KEPT_BYTES // 8,), F32) for _ in range(10)]
    regions = [weakref.ref(array.base.base.obj) for array in arrays]
    del arrays
    assert 0 < sum(region().size for region in regions if region() is not None) <= 2 * KEPT_BYTES


def test_address_of_agrees_with_numpy():
    array = np.arange(10)[3:]
    assert address_of(array) == array.ctypes.data


def test_weights_are_aligned_and_shared_only_when_equal():
    store = WeightStore()
    a = np.arange(100_003, dtype=F32)
    b = a.copy()
    b[77] = 0
    first = store.pack([Weight.of(a[:3]), Weight.of(a)])
    second = store.pack([Weight.of(a), Weight(a.shape, F32, lambda out: None), Weight.of(b)])
    assert second[0] is first[1]
    assert not second[1].any()
    assert np.array_equal(second[2].view(F32), b)
    assert all(address_of(data) % 64 == 0 for data in first + second)


def test_the_source_of_a_weight_is_freed_before_the_next_is_packed():
    def program():
        source = np.array([3])
        alive = weakref.ref(source)
        probe = Weight((1,), I64, lambda out: out.fill(alive() is None))
        return replace(counting(1), weights=(Weight.of(source), probe))

    image = Image.build(program(), WeightStore())
    assert image.weights[1].view(I64) == [1]


def test_code_for_another_cpu_is_refused():
    host = target_named()
    foreign = PRESETS["neon" if host.is_x86 else "avx2"]
    with pytest.raises(Error, match="cannot run on"):
        Executable.from_program(replace(counting(1), target=foreign))
    absent = next(feature[1:] for feature in host.features.split(",") if feature.startswith("-"))
    with pytest.raises(Error, match=f"lacks {absent}"):
        Executable.from_program(replace(counting(1), target=replace(host, features=f"+{absent}")))


@pytest.mark.parametrize("cpu", ["x86-64-v4", "skylake-avx512", "sapphirerapids"])
def test_avx512_code_uses_whole_registers(cpu):
    square = """define void @f(ptr %p) "min-legal-vector-width"="0" {
      %x = load <16 x float>, ptr %p, align 4
      %y = fmul <16 x float> %x, %x
      store <16 x float> %y, ptr %p, align 4
      ret void
    }"""
    assembly = emit_assembly(square, replace(PRESETS["avx512"], cpu=cpu))
    assert "zmm" in assembly and "ymm" not in assembly


def run_straying(place, offset, writes=False):
    """Fenced code whose one output is the float at `offset` from one of its buffers, each of 16 floats."""
    llvm_ir = f"""declare ptr @nnopt_reserve(ptr, i64, i64, i64)
    define i64 @nnopt_main(ptr %buffers, ptr %weights, ptr %sizes, ptr %team) {{
      %base = call ptr @nnopt_reserve(ptr %team, i64 0, i64 0, i64 0)
      %all = load [2 x ptr], ptr %buffers
      %input = extractvalue [2 x ptr] %all, 0
      %output = extractvalue [2 x ptr] %all, 1
      %weight = load ptr, ptr %weights
      %arena = getelementptr i8, ptr %base, i64 {FENCE_BYTES - 64}
      %at = getelementptr float, ptr %{place}, i64 {offset}
      {"store volatile float 0.0, ptr %at" * writes}
      %value = load float, ptr %at
      store float %value, ptr %output
      ret i64 0
    }}"""
    data = np.arange(16, dtype=F32)
    signature = Signature((Port("x", F32, (N,)),), (Port("y", F32, (N,)),))
    gap = round_up(4 * N, FENCE_BYTES)
    llvm_ir = planned(llvm_ir, signature, gap + FENCE_BYTES)
    program = Program(signature, target_named(), llvm_ir, (Weight.of(data),), gap + FENCE_BYTES, (), (), (gap,))
    return Executable.from_program(program, fenced=True).run([data])[0]


def test_fenced_code_within_bounds_runs_and_sees_nan_in_unwritten_memory():
    assert run_straying("input", 15)[0] == run_straying("weight", 15)[0] == 15
    assert np.isnan(run_straying("arena", 15)).all()


@pytest.mark.parametrize(
    "access", [("input", 16), ("input", -1), ("input", 0, True), ("output", 16), ("weight", 16), ("arena", 16)], ids=str
)
@pytest.mark.posix
def test_fenced_code_that_strays_dies(access):
    script = f"""
import resource, runpy
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
runpy.run_path({str(Path(__file__))!r})["run_straying"](*{access})
"""
    assert -subprocess.run([sys.executable, "-c", script]).returncode in (signal.SIGSEGV, signal.SIGBUS)
