"""Race nnopt against ONNX Runtime at what a server does: unseen shapes, token generation, and starting up.

    python benchmarks/zoo.py build/zoo minilm16 resnet50
    python benchmarks/export_decoder.py build/zoo/decoder.onnx
    python benchmarks/serving.py build/zoo [minilm resnet decoder start] [--threads 2]

The engines take turns in short blocks, so a machine whose speed drifts slows both alike.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from race import SETTLE_SECONDS, TOLERANCE, Feeds

import nnopt

Runner = Callable[[Feeds], list[np.ndarray]]

WARM_UPS = 4
PROMPT = [464, 1266, 835, 284, 2193, 257, 3303, 318]  # "The best way to learn a language is"


def peer(source: Path | bytes, threads: int) -> Runner:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    session = onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])
    return lambda feeds: session.run(None, feeds)


def report(what: str, ours: float, theirs: float, note: str) -> None:
    print(
        f"{what}: nnopt {ours * 1e3:,.1f} ms | ONNX Runtime {theirs * 1e3:,.1f} ms | ratio {ours / theirs:.2f} | {note}"
    )


def race_requests(what: str, source: Path | bytes, requests: Sequence[Feeds], threads: int) -> None:
    """Each request has a shape of its own and is served once. The first few only warm the engines up."""
    model = nnopt.compile(source, threads=threads, cache=False)
    runners, seconds, error = (model.run, peer(source, threads)), [0.0, 0.0], 0.0
    for run in runners:
        for feeds in requests[:WARM_UPS]:
            run(feeds)
    for first in range(WARM_UPS, len(requests), 10):
        results = []
        for engine, run in enumerate(runners):
            time.sleep(SETTLE_SECONDS)
            start = time.perf_counter()
            results.append([run(feeds)[0] for feeds in requests[first : first + 10]])
            seconds[engine] += time.perf_counter() - start
        error = np.max([error, *(np.abs(ours - theirs).max() / np.abs(theirs).max() for ours, theirs in zip(*results))])
    report(
        f"{what}, {len(requests) - WARM_UPS} unseen shapes", *seconds, f"error {error:.0e}, {model.versions} version"
    )
    if not error <= TOLERANCE:
        sys.exit("the results differ")


def distinct_shapes(*ranges: range) -> list[tuple[int, ...]]:
    counts = [len(choices) for choices in ranges]
    picks = np.random.default_rng(0).choice(np.prod(counts), WARM_UPS + 100, replace=False)
    return [tuple(choices[i] for choices, i in zip(ranges, np.unravel_index(pick, counts))) for pick in picks]


def minilm(zoo: Path, threads: int) -> None:
    random = np.random.default_rng(0)
    batches = [random.integers(1000, 20000, shape) for shape in distinct_shapes(range(1, 5), range(3, 130))]
    requests = [
        {"input_ids": x, "attention_mask": np.ones_like(x), "token_type_ids": np.zeros_like(x)} for x in batches
    ]
    race_requests("MiniLM", zoo / "minilm16.onnx", requests, threads)


def resnet(zoo: Path, threads: int) -> None:
    proto = onnx.load(zoo / "resnet50.onnx")
    (image,), (logits,) = proto.graph.input, proto.graph.output
    for port, axis, name in (image, 0, "batch"), (image, 2, "height"), (image, 3, "width"), (logits, 0, "batch"):
        port.type.tensor_type.shape.dim[axis].dim_param = name
    random = np.random.default_rng(0)
    shapes = distinct_shapes(range(1, 5), range(3, 4), range(96, 257), range(96, 257))
    requests = [{image.name: random.standard_normal(shape, np.float32)} for shape in shapes]
    race_requests("ResNet-50", proto.SerializeToString(), requests, threads)


def generate(step: Callable[[np.ndarray], np.ndarray]) -> Iterator[int]:
    tokens = np.array([PROMPT])
    while True:
        tokens = step(tokens).argmax(axis=-1, keepdims=True)
        yield tokens.item()


def decoder(zoo: Path, threads: int) -> None:
    model, session = (
        nnopt.compile(zoo / "decoder.onnx", threads=threads, cache=False),
        peer(zoo / "decoder.onnx", threads),
    )

    def ours() -> Callable[[np.ndarray], np.ndarray]:
        stream = model.stream()
        return lambda tokens: stream.run({"input_ids": tokens})[0]

    def theirs() -> Callable[[np.ndarray], np.ndarray]:
        past = {port.name: np.zeros((1, port.shape[1], 0, port.shape[3]), port.dtype) for port in model.inputs[1:]}

        def step(tokens: np.ndarray) -> np.ndarray:
            logits, *present = session({"input_ids": tokens, **past})
            past.update(zip(list(past), present))
            return logits

        return step

    seconds: list[list[float]] = [[], []]
    texts = set()
    for _ in range(6):
        for engine, begin in enumerate((ours, theirs)):
            time.sleep(SETTLE_SECONDS)
            start = time.perf_counter()
            texts.add(tuple(islice(generate(begin()), 32)))
            seconds[engine].append((time.perf_counter() - start) / 32)
    if len(texts) > 1:
        sys.exit("the tokens differ")
    medians = (statistics.median(times[1:]) for times in seconds)
    report("distilgpt2, per token of 32", *medians, f"the same tokens, {model.versions} versions")


STARTS = (
    "import nnopt; run = nnopt.compile(path, threads=threads).run",
    "import onnxruntime as ort; options = ort.SessionOptions(); options.intra_op_num_threads = threads\n"
    "session = ort.InferenceSession(path, options); run = lambda feeds: session.run(None, feeds)",
)


def start(zoo: Path, threads: int) -> None:
    """A whole process, from launch through its first result to its exit."""
    path = zoo / "resnet50.onnx"
    seconds: list[list[float]] = [[], []]
    with tempfile.TemporaryDirectory() as cache:
        for _ in range(8):
            for engine, load in enumerate(STARTS):
                script = f"import numpy\npath, threads = {str(path)!r}, {threads}\n{load}\n"
                script += f"run(dict(numpy.load({str(path.with_suffix('.npz'))!r})))"
                began = time.perf_counter()
                subprocess.run([sys.executable, "-c", script], env={**os.environ, "XDG_CACHE_HOME": cache}, check=True)
                seconds[engine].append(time.perf_counter() - began)
    medians = (statistics.median(times[1:]) for times in seconds)
    report("ResNet-50, warm start", *medians, f"cold {seconds[0][0]:.1f} s")


def main() -> None:
    races = {race.__name__: race for race in (minilm, resnet, decoder, start)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("zoo", type=Path)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"some of: {', '.join(races)}")
    parser.add_argument("--threads", type=int, default=2)
    options = parser.parse_args()
    if unknown := set(options.names) - set(races):
        parser.error(f"no race is named {min(unknown)}")
    for name in options.names or races:
        races[name](options.zoo, options.threads)


if __name__ == "__main__":
    main()
