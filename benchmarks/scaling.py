"""Check that time and memory grow in proportion to a model, or to another input. Linux only.

    python benchmarks/scaling.py [FAMILY ...]

Each family is measured at a usual size and at ten times that, each in a new process with an empty cache. Time is CPU
time, that of the compiler's workers included, and memory is the growth of the process's own peak resident size. Both
count from after a first trivial compile.
"""

import argparse
import multiprocessing
import os
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import NamedTuple

import scaling_graphs as graphs
import scaling_jobs as jobs
from race import peak_megabytes

import nnopt

FACTOR = 10
WORST = 15
"""A larger ratio counts as worse than linear. Larger models also miss the caches more."""


class Family(NamedTuple):
    prepare: Callable[[Path, int], jobs.Job]
    size: int
    unit: str


FAMILIES = {
    build.__name__: Family(partial(jobs.onnx_model, build), size, unit)
    for build, size, unit in [
        (graphs.layers, 1000, "ops"),
        (graphs.convolutions, 300, "ops"),
        (graphs.chain, 500, "ops"),
        (graphs.kernels, 30, "distinct kernels"),
        (graphs.weights, 100, "MB"),
        (graphs.width, 200, "branches"),
        (graphs.heads, 100, "outputs"),
        (graphs.concat, 200, "operands"),
        (graphs.appends, 100, "concats"),
        (graphs.folds, 400, "ops"),
        (graphs.slices, 200, "slices"),
        (graphs.rank, 3, "axes"),
    ]
} | {
    "deep_checkpoint": Family(jobs.deep_checkpoint, 24, "layers"),
    "heavy_checkpoint": Family(jobs.heavy_checkpoint, 200, "MB"),
    "ragged_stream": Family(jobs.ragged_stream, 32, "rows"),
    "conversations": Family(jobs.conversations, 32, "prompts"),
    "long_stablehlo": Family(jobs.long_stablehlo, 1000, "ops"),
    "heavy_stablehlo": Family(jobs.heavy_stablehlo, 80, "MB of text"),
    "calibration": Family(jobs.calibration, 100, "samples"),
}


def cpu_seconds() -> float:
    times = os.times()
    return times.user + times.system + times.children_user + times.children_system


def measure(job: jobs.Job, cache: str) -> tuple[float, float]:
    os.environ["XDG_CACHE_HOME"] = cache
    nnopt.compile(graphs.chain(2), cache=False)
    work = job()
    start, before = cpu_seconds(), peak_megabytes()
    work()
    return cpu_seconds() - start, peak_megabytes() - before


def measure_apart(family: Family, count: int) -> tuple[float, float]:
    context = multiprocessing.get_context("spawn")
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryDirectory() as cache:
        job = family.prepare(Path(folder), count)
        with ProcessPoolExecutor(1, context) as pool:
            return pool.submit(measure, job, cache).result()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("families", nargs="*", metavar="FAMILY", help=f"of {', '.join(FAMILIES)}; all by default")
    names = parser.parse_args().families or list(FAMILIES)
    if unknown := set(names) - set(FAMILIES):
        parser.error(f"unknown families: {', '.join(sorted(unknown))}")
    print("| Family | Size | CPU seconds | Ratio | Peak MB |\n|---|---|---|---|---|")
    worse = []
    for name in names:
        _, size, unit = family = FAMILIES[name]
        (short, little), (long, much) = (measure_apart(family, count) for count in (size, size * FACTOR))
        cells = [f"{size:,} → {size * FACTOR:,} {unit}", f"{short:.2f} → {long:.2f}", f"{long / short:.1f}"]
        print(f"| {name} | {' | '.join(cells)} | {little:.0f} → {much:.0f} |", flush=True)
        if long > WORST * short or much > WORST * max(little, 10):  # a few MB hide in the heap's free space
            worse.append(name)
    if worse:
        print(f"\nWorse than linear: {', '.join(worse)}")
    return 1 if worse else 0


if __name__ == "__main__":
    raise SystemExit(main())
