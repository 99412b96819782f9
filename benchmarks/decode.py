"""Race a language model in a stream against ONNX Runtime, and against the time it takes to read its bytes once.

    python benchmarks/decode.py MODEL.onnx [--threads 2] [--rounds 5]
    python benchmarks/decode.py MODEL.onnx --text FILE.txt

The model is one that onnxruntime-genai's builder wrote, as published.py and decoders.py make them. ONNX Runtime runs it
as that library does, with one buffer for past and present. Each engine has a process of its own, and they take turns.
nnopt starts from its cache.

With --text, nothing is timed. Both engines' logits after each token are held against those of exact activations.
"""

import argparse
import os
import statistics
import sys
import time
import timeit
from collections.abc import Callable
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path

import numpy as np
from race import SETTLE_SECONDS, peak_megabytes, spawn

Step = Callable[[np.ndarray, int], np.ndarray]
"""Given tokens and how many came before them, it gives the last logits."""

LONGEST, TIMED_TOKENS = 1100, 24


def nnopt(path: Path, threads: int, **settings: bool) -> Step:
    import nnopt

    stream = nnopt.compile(path, threads=threads, settings=nnopt.Settings(**settings)).stream()

    def step(tokens: np.ndarray, before: int) -> np.ndarray:
        stream.truncate(before)
        return stream.run({"input_ids": tokens, "attention_mask": np.ones((1, before + tokens.size), np.int64)})[0]

    return step


def empty_past(path: Path) -> dict[str, np.ndarray]:
    return {name: array for name, array in np.load(path.with_suffix(".npz")).items() if name.startswith("past")}


def ort(path: Path, threads: int) -> Step:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    binding, caches = session.io_binding(), []
    logits = np.zeros((1, 1, session.get_outputs()[0].shape[-1]), np.float32)
    binding.bind_ortvalue_output("logits", onnxruntime.OrtValue.ortvalue_from_numpy(logits))
    for name, past in empty_past(path).items():
        caches.append(onnxruntime.OrtValue.ortvalue_from_numpy(np.pad(past, [(0, 0), (0, 0), (0, LONGEST), (0, 0)])))
        binding.bind_ortvalue_input(name, caches[-1])
        binding.bind_ortvalue_output(name.replace("past_key_values", "present"), caches[-1])

    def step(tokens: np.ndarray, before: int) -> np.ndarray:
        feeds = {"input_ids": tokens.copy(), "attention_mask": np.ones((1, before + tokens.size), np.int64)}
        for item in feeds.items():
            binding.bind_cpu_input(*item)
        session.run_with_iobinding(binding)
        return logits.copy()

    return step


def measured(step: Step) -> dict[str, float]:
    text = np.random.default_rng(0).integers(100, 9000, (1, LONGEST))

    def seconds(start: int, stop: int) -> float:
        begin = time.perf_counter()
        step(text[:, start:stop], start)
        return time.perf_counter() - begin

    def per_token(start: int) -> float:
        return statistics.median(seconds(at, at + 1) for at in range(start, start + TIMED_TOKENS))

    figures = {"prompt of 128": seconds(0, 128), "token at 128": per_token(128), "prompt of 512": seconds(0, 512)}
    seconds(512, 1000)
    return figures | {"token at 1000": per_token(1000), "peak MB": peak_megabytes()}


def reading(path: Path, threads: int) -> Callable[[], dict[str, float]]:
    """The least that a token could take: the file's weights and the cache, at the speed of a plain sum."""
    import onnx

    import nnopt
    from nnopt.runtime.memory import allocate

    text = onnx.parser.parse_model(
        '<ir_version: 8, opset_import: ["" : 17]> g (float[n, 4, 65536] x) => (y) '
        "{ a, b, c, d = Split<axis = 1>(x)  s = Sum(a, b, c, d)  y = ReduceMax<axes = [2]>(s) }"
    )
    weights = sum(file.stat().st_size for file in path.parent.glob(f"{path.name}*"))
    position = sum(past.itemsize * past.shape[1] * past.shape[3] for past in empty_past(path).values())
    model, data = nnopt.compile(text, threads=threads), allocate(512 << 20).view(np.float32).reshape(-1, 4, 65536)
    data[...] = 1

    def figures() -> dict[str, float]:
        per_byte = statistics.median(timeit.repeat(lambda: model(data), number=1, repeat=15)) / data.nbytes
        return {f"token at {n}": (weights + n * position) * per_byte for n in (128, 1000)} | {"GB/s": 1e-9 / per_byte}

    return figures


def serve(pipe: Connection, engine: str, path: Path, threads: int) -> None:
    engine, _, checkout = engine.partition("@")
    sys.path[:0] = [checkout] if checkout else []
    engines = {"nnopt": nnopt, "ort": ort}
    turn = reading(path, threads) if engine == "reading" else partial(measured, engines[engine](path, threads))
    while pipe.recv():
        pipe.send(turn())


def race(path: Path, engines: list[str], threads: int, rounds: int) -> dict[str, dict[str, float]]:
    """Each engine's figures, as medians over the rounds. One more round comes first, to warm up."""
    pipes = {engine: spawn(serve, engine, path, threads) for engine in engines}
    replies: dict[str, list[dict[str, float]]] = {engine: [] for engine in engines}
    for _ in range(1 + rounds):
        for engine, pipe in pipes.items():
            time.sleep(SETTLE_SECONDS)
            pipe.send(True)
            replies[engine].append(pipe.recv())
    for pipe in pipes.values():
        pipe.send(False)
    return {e: {name: statistics.median(r[name] for r in rs[1:]) for name in rs[0]} for e, rs in replies.items()}


def compare_logits(path: Path, text: str, threads: int) -> None:
    from transformers import AutoTokenizer

    tokens = np.array([AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct").encode(text)[:512]])
    steps = nnopt(path, threads, exact_activations=True), nnopt(path, threads), ort(path, threads)
    exact, *others = (np.stack([step(tokens[:, i : i + 1], i) for i in range(tokens.size)]) for step in steps)
    for engine, logits in zip(("nnopt", "ort"), others):
        distance, same = np.linalg.norm(logits - exact) / np.linalg.norm(exact), logits.argmax(-1) == exact.argmax(-1)
        print(f"{engine}: distance {distance:.3e}, the same token in {same.mean():.1%} of {tokens.size} places")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--text", type=Path, metavar="FILE.txt")
    parser.add_argument("--checkout", metavar="FOLDER", help="also race the nnopt of another checkout")
    args = parser.parse_args()
    if args.text:
        compare_logits(args.model, args.text.read_text("utf-8"), args.threads)
        return
    nnopt(args.model, args.threads)  # fills the cache
    engines = ["nnopt", "ort", "reading", *([f"nnopt@{args.checkout}"] if args.checkout else [])]
    results = race(args.model, engines, args.threads, args.rounds)
    ours = results.pop("nnopt")
    print(f"{args.model.stem}, with memory at {results['reading']['GB/s']:.0f} GB/s")
    for name, figure in ours.items():
        others = (f"{figure / theirs[name]:.2f} of {engine}" for engine, theirs in results.items() if name in theirs)
        print(f"  {name}: {figure:.4g}, {', '.join(others)}")


if __name__ == "__main__":
    main()
