"""Measure what a model costs the process around it: call overhead, idle CPU, crowding, and memory over time.

It runs on Linux only.

python benchmarks/zoo.py build/zoo mlp minilm16
python benchmarks/stability.py build/zoo [overhead idle crowding memory cycles]
"""

import argparse
import gc
import mmap
import statistics
import time
import timeit
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

import nnopt
from nnopt.core.system.machine import available_cpus

TRIVIAL = b"""func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
  %y = nn.neg %x : tensor<4xf32>
  return %y : tensor<4xf32>
}"""


def resident_mb() -> float:
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE / 2**20


def tokens(batch: int, length: int) -> dict[str, np.ndarray]:
    ids = np.random.default_rng(0).integers(1000, 20000, (batch, length))
    return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}


def overhead(zoo: Path) -> None:
    model, feeds = nnopt.compile(TRIVIAL, cache=False), {"x": np.ones(4, np.float32)}
    seconds = statistics.median(timeit.repeat(lambda: model.run(feeds), number=10_000, repeat=9)) / 10_000
    print(f"a call of a trivial model: {seconds * 1e6:.1f} µs")


def idle(zoo: Path) -> None:
    model = nnopt.compile(zoo / "minilm16.onnx", cache=False)
    model.run(tokens(1, 64))
    start = time.process_time()
    time.sleep(2)
    print(f"idle, in the 2 s right after a call: {(time.process_time() - start) / 2:.3%} of a core")


def crowding(zoo: Path) -> None:
    """Times the same requests on more and more threads. The cases take turns, since a machine's speed drifts."""
    cpus, requests = available_cpus(), [tokens(1, 64)] * 16
    cases = [(cpus, 1), (cpus, 4 * cpus), (2 * cpus, 1), (4 * cpus, 1), (16 * cpus, 1)]
    models = {threads: nnopt.compile(zoo / "minilm16.onnx", threads=threads, cache=False) for threads in dict(cases)}
    seconds: dict[tuple[int, int], list[float]] = {case: [] for case in cases}
    for threads, callers in cases * 7:
        start = time.perf_counter()
        with ThreadPoolExecutor(callers) as pool:
            list(pool.map(models[threads].run, requests))
        seconds[threads, callers].append(time.perf_counter() - start)
    for (threads, callers), times in seconds.items():
        ratio = statistics.median(times) / statistics.median(seconds[cases[0]])
        print(f"threads={threads}, callers={callers}, on {cpus} CPUs: {ratio:.2f} times the time")


def memory(zoo: Path) -> None:
    model, feeds = nnopt.compile(zoo / "mlp.onnx", cache=False), dict(np.load(zoo / "mlp.npz"))
    timeit.timeit(lambda: model.run(feeds), number=1000)
    before = resident_mb()
    timeit.timeit(lambda: model.run(feeds), number=100_000)
    print(f"100,000 calls: {resident_mb() - before:+.1f} MB")

    encoder = nnopt.compile(zoo / "minilm16.onnx", cache=False)
    encoder.run(tokens(1, 64))
    before, huge = resident_mb(), tokens(32, 512)
    encoder.run(huge)
    print(f"after one call that needs {encoder.prepare(huge) / 2**20:.0f} MB: {resident_mb() - before:+.1f} MB")


def cycles(zoo: Path) -> None:
    feeds = dict(np.load(zoo / "mlp.npz"))

    def resident_after(count: int) -> float:
        for _ in range(count):
            nnopt.compile(zoo / "mlp.onnx", cache=False).run(feeds)
        return resident_mb()

    before = resident_after(20)
    print(f"200 cycles of compile, run and drop: {resident_after(200) - before:+.1f} MB")


def main() -> None:
    measures = {measure.__name__: measure for measure in (overhead, idle, crowding, memory, cycles)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("zoo", type=Path)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"some of: {', '.join(measures)}")
    options = parser.parse_args()
    if unknown := set(options.names) - set(measures):
        parser.error(f"no measure is named {min(unknown)}")
    for name in options.names or measures:
        measures[name](options.zoo)


if __name__ == "__main__":
    main()
