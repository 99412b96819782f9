"""Count how a model's work would be shared among many threads. Nothing is timed.

    python benchmarks/many_cores.py ZOO [NAME ...] [--threads 2 16 64]

Each model is compiled for each number of threads. A loop's work is the multiply-adds of its kernel, shared evenly among
its tasks, and it takes as many rounds as the busiest thread has tasks. The speedup is the work over the sum of those
rounds. It leaves out memory and the cost of meeting after each loop, so it is a bound and no forecast.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

from race import read_feeds
from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation

import nnopt
from nnopt.core.shapes import dims
from nnopt.core.target import target_named
from nnopt.dialects import nn
from nnopt.lowering.emit.attributes import PARALLEL
from nnopt.lowering.emit.indices import ForOp, Indices
from nnopt.pipeline.compiler import Options, compile_module, lower

HEAVY = 200_000
"""A loop is heavy if it has this many operations for each thread, which take about two microseconds."""


def tasks_in(op: Operation, indices: Indices) -> Iterator[int]:
    """The number of tasks in each outermost nest of parallel loops."""
    inner = [count for region in op.regions for each in region.ops for count in tasks_in(each, indices)]
    if isinstance(op, ForOp) and PARALLEL in op.attributes:
        yield dims.evaluate(indices.range(op).stop, {}) * max(inner, default=1)
    else:
        yield from inner


def count(path: Path, threads: int, verbose: bool) -> str:
    feeds = read_feeds(path)
    module = nnopt.load(path, shapes={name: array.shape for name, array in feeds.items()})
    options = Options(target_named("avx2", threads))
    lower(module, "affine", options)
    functions: list[FuncOp] = nn.functions_of(module)
    tasks = {f.sym_name.data: [1, *tasks_in(f, Indices(f))][-1] for f in functions}  # of each one's last nest
    program = compile_module(module, options)
    launches = [(tasks[step.kernel], dims.evaluate(step.flops, {}), step.kernel) for step in program.launches]
    total = sum(work for _, work, _ in launches)
    heavy = [(number, name) for number, work, name in launches if work >= HEAVY * threads]
    rounds = sum(work / number * dims.ceil_div(number, threads) for number, work, _ in launches)
    arena = dims.evaluate(program.arena_bytes + (threads - 1) * program.thread_bytes, {})
    short = [f"{name} has {number}" for number, name in heavy if number < threads]
    line = f"{len(short)} of {len(heavy)} heavy loops lack tasks"
    line += f", speedup {total / rounds:.1f}, arena {arena / 2**20:.0f} MiB"
    return line + (f" ({', '.join(dict.fromkeys(short))})" if verbose and short else "")


def _models_in(zoo: Path) -> list[Path]:
    """Those that have inputs beside them, as in race.py."""
    return sorted(inputs.with_suffix(".onnx") for inputs in zoo.glob("*.npz"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("zoo", type=Path)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--threads", type=int, nargs="+", default=[2, 16, 64])
    parser.add_argument("--verbose", action="store_true", help="name the loops that lack tasks")
    args = parser.parse_args()
    for path in [args.zoo / f"{name}.onnx" for name in args.names] or _models_in(args.zoo):
        for threads in args.threads:
            print(f"{path.stem}, {threads} threads: {count(path, threads, args.verbose)}", flush=True)


if __name__ == "__main__":
    main()
