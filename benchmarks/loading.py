"""From a new process to a checkpoint's first token: the time and the peak memory, with no cache and with one.

    python benchmarks/loading.py MODEL.gguf ... [--llama-bench PATH] [--threads 2] [--prompt 16] [--rounds 5]

Each process is timed from outside, from before it starts until it has ended. Its peak is that of its resident memory,
mapped files included. With --llama-bench, llama.cpp reads a prompt of the same length, and the two take turns.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

FIRST_TOKEN = """import sys, numpy, nnopt
ids = numpy.arange(int(sys.argv[3]))[None]
model = nnopt.compile(sys.argv[1], threads=int(sys.argv[2]))
model.stream().run({"input_ids": ids, "attention_mask": numpy.ones_like(ids)})"""


def measure(command: list[object], cache: str) -> tuple[float, float]:
    """Seconds and MiB."""
    start, environment = time.perf_counter(), os.environ | {"XDG_CACHE_HOME": cache}
    process = subprocess.Popen(list(map(str, command)), env=environment, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{command[0]} failed")
    return time.perf_counter() - start, usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", type=Path, nargs="+")
    parser.add_argument("--llama-bench", type=Path)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--prompt", type=int, default=16)
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    for model in args.models:
        ours = [sys.executable, "-c", FIRST_TOKEN, model, args.threads, args.prompt]
        commands = {"from the cache": ours}
        if args.llama_bench:
            sizes = ["-t", args.threads, "-p", args.prompt, "-n", 0, "-r", 1, "--no-warmup"]
            commands["llama.cpp"] = [args.llama_bench, "-m", model, *sizes]
        with tempfile.TemporaryDirectory() as cache:
            results = {"with no cache": [measure(ours, cache)]}
            for _ in range(args.rounds):
                for name, command in commands.items():
                    results.setdefault(name, []).append(measure(command, cache))
        size = sum(file.stat().st_size for file in (model.glob("*.safetensors") if model.is_dir() else [model]))
        print(f"{model.name}, {size / 2**20:,.0f} MiB")
        for name, runs in results.items():
            seconds, peak = map(statistics.median, zip(*runs))
            print(f"  {name:<15}{seconds:7.2f} s{peak:8,.0f} MiB", flush=True)


if __name__ == "__main__":
    main()
