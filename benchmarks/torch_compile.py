"""Race `torch.compile` with nnopt against Inductor, its default backend.

    python benchmarks/torch_compile.py [NAME ...] [--threads 2]

Each backend lives in a process of its own, with an empty cache, and they take turns. A time is the median over all
timed calls. `first` is the time from `torch.compile` to the first result, and `error` the largest difference from
eager mode, relative to the output's largest magnitude. It exits with 1 if nnopt's is above 1e-4.
"""

import argparse
import multiprocessing
import os
import statistics
import sys
import tempfile
import time
from multiprocessing.connection import Connection

MODELS = {
    "resnet50": "microsoft/resnet-50",
    "minilm": "sentence-transformers/all-MiniLM-L6-v2",
    "vit": "google/vit-base-patch16-224",
    "distilgpt2": "distilbert/distilgpt2",
}
BACKENDS = ("nnopt", "inductor")
TOLERANCE = 1e-4


def network(name: str):
    import torch
    import transformers

    torch.manual_seed(0)
    if name in ("resnet50", "vit"):
        net, feeds = transformers.AutoModelForImageClassification, {"pixel_values": torch.randn(1, 3, 224, 224)}
    else:
        net = transformers.AutoModel if name == "minilm" else transformers.AutoModelForCausalLM
        feeds = {"input_ids": torch.randint(1000, 20000, (1, 128)), "attention_mask": torch.ones(1, 128, dtype=int)}
    return net.from_pretrained(MODELS[name]).eval(), feeds


def serve(pipe: Connection, name: str, backend: str, threads: int, cache: str) -> None:
    os.environ |= {"TORCHINDUCTOR_CACHE_DIR": cache, "HF_HUB_DISABLE_PROGRESS_BARS": "1"}
    import torch

    torch.set_num_threads(threads)
    net, feeds = network(name)
    with torch.no_grad():
        expected, start = net(**feeds)[0], time.perf_counter()
        fast = torch.compile(net, backend=backend)
        error = (fast(**feeds)[0] - expected).abs().max() / expected.abs().max()
        pipe.send((time.perf_counter() - start, error.item()))
        while seconds := pipe.recv():
            fast(**feeds)
            times, deadline = [], time.perf_counter() + seconds
            while (start := time.perf_counter()) < deadline:
                fast(**feeds)
                times.append(time.perf_counter() - start)
            pipe.send(times)


def race(name: str, threads: int, rounds: int) -> list[tuple[float, float, float]]:
    """For each backend: the seconds of a call, those to the first result, and the error."""
    context, pipes, firsts = multiprocessing.get_context("spawn"), [], []
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as cache:
        for backend in BACKENDS:
            ours, theirs = context.Pipe()
            context.Process(target=serve, args=(theirs, name, backend, threads, cache)).start()
            theirs.close()
            pipes.append(ours)
            firsts.append(ours.recv())
        times: list[list[float]] = [[] for _ in pipes]
        for _ in range(rounds):
            for pipe, own in zip(pipes, times):
                time.sleep(0.3)  # lets the other's spinning threads fall asleep
                pipe.send(0.5)
                own += pipe.recv()
        for pipe in pipes:
            pipe.send(0)
    return [(statistics.median(own), *first) for own, first in zip(times, firsts)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    ratios, errors = [], []
    for name in args.names or MODELS:
        ours, theirs = results = race(name, args.threads, args.rounds)
        parts = [
            f"{b} {1e3 * s:.1f} ms (first {first:.1f} s, error {e:.0e})" for b, (s, first, e) in zip(BACKENDS, results)
        ]
        ratios.append(ours[0] / theirs[0])
        errors.append(ours[2])
        print(f"{name}: {' | '.join(parts)} | ratio {ratios[-1]:.2f}, first {ours[1] / theirs[1]:.2f}", flush=True)
    print(f"mean ratio: {statistics.mean(ratios):.3f}")
    sys.exit(not all(error <= TOLERANCE for error in errors))


if __name__ == "__main__":
    main()
