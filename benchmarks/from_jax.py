"""Time networks from JAX against the same networks from ONNX, and against `jax.jit`.

    python benchmarks/from_jax.py [NAME ...] [--threads 2]

The process is held to as many CPUs as threads, since XLA has no setting for them. The engines take turns, and a time is
the median of all timed calls. nnopt has the weights as constants. `jax.jit` is timed with them as constants and as
arguments, and the faster counts. `arguments` is nnopt's time with the weights as arguments.
"""

import argparse
import os
import statistics
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from race import SETTLE_SECONDS, TOLERANCE, relative_error

import nnopt

MOST_OF_ONNX, MOST_OF_JAX = 1.1, 0.8


def engines(network: Any, threads: int) -> dict[str, Callable[[], Any]]:
    import jax

    function, weights, x, onnx = network
    closed, taking = jax.jit(partial(function, weights)), jax.jit(function)
    placed_weights, placed_x = jax.device_put((weights, x))
    compiled = partial(nnopt.compile, threads=threads)
    return {
        "nnopt": partial(compiled(closed.lower(x)), x),
        "onnx": partial(compiled(onnx), x),
        "arguments": partial(compiled(taking.lower(weights, x)), *jax.tree.leaves(weights), x),
        "jax constants": lambda: closed(placed_x).block_until_ready(),
        "jax arguments": lambda: taking(placed_weights, placed_x).block_until_ready(),
    }


def milliseconds(calls: dict[str, Callable[[], Any]], rounds: int, seconds: float) -> dict[str, float]:
    times: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(rounds):
        for name, call in calls.items():
            time.sleep(SETTLE_SECONDS)
            call()
            deadline = time.perf_counter() + seconds
            while (start := time.perf_counter()) < deadline:
                call()
                times[name].append(time.perf_counter() - start)
    return {name: 1e3 * statistics.median(each) for name, each in times.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--seconds", type=float, default=0.2, help="timed per engine and round")
    args = parser.parse_args()
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: args.threads])
    from jax_networks import NETWORKS

    of_onnx, of_jax = [], []
    for name in args.names or NETWORKS:
        calls = engines(NETWORKS[name](), args.threads)
        expected = np.asarray(calls["jax arguments"]())
        error = max(relative_error([np.asarray(call())], [expected]) for call in calls.values())
        if error > TOLERANCE:
            raise SystemExit(f"{name}: the engines differ by {error:.0e}")
        times = milliseconds(calls, args.rounds, args.seconds)
        of_onnx.append(times["nnopt"] / times["onnx"])
        of_jax.append(times["nnopt"] / min(times["jax constants"], times["jax arguments"]))
        figures = " | ".join(f"{engine} {ms:.3g} ms" for engine, ms in times.items())
        print(
            f"{name}: {figures} | error {error:.0e} | of ONNX {of_onnx[-1]:.2f} | of JAX {of_jax[-1]:.2f}", flush=True
        )
    print(f"largest share of the time from ONNX: {max(of_onnx):.2f} (at most {MOST_OF_ONNX} is the aim)")
    print(f"geometric mean share of jax.jit's time: {statistics.geometric_mean(of_jax):.2f} (at most {MOST_OF_JAX})")


if __name__ == "__main__":
    main()
