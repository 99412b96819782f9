"""Race `torch.compile` with nnopt against Inductor, its default backend, and against eager mode.

    python benchmarks/torch_compile.py [MODEL ...] [--engines ENGINE ...] [--threads 2] [--rounds 5] [--cache FOLDER]

The models are as `from_pretrained` gives them. Each engine lives in a process of its own, and they take turns. A time
is the median over all timed calls; for smollm2 it is that of one token of `generate` with a static cache. `first` is
the time from `torch.compile` to the first result, with empty caches unless `--cache` names a folder to keep them in.
`error` is the largest difference from eager mode, relative to the output's largest magnitude. It exits with 1 if an
error of nnopt's is above 1e-4, or above 0.05 for a model in bfloat16.
"""

import argparse
import itertools
import multiprocessing
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

MODELS = {
    "resnet50": "microsoft/resnet-50",
    "minilm": "sentence-transformers/all-MiniLM-L6-v2",
    "vit": "google/vit-base-patch16-224",
    "distilgpt2": "distilbert/distilgpt2",
    "smollm2": "HuggingFaceTB/SmolLM2-135M-Instruct",
}
GENERATOR = "smollm2"
"""The model that generates text. It is left out of the means, and Inductor runs it only if `--engines` says so."""
ENGINES = {
    "nnopt": {"backend": "nnopt"},
    "inductor": {"backend": "inductor"},
    "nnopt-frozen": {"backend": "nnopt", "options": {"freeze": True}},
    "inductor-frozen": {"backend": "inductor"},
    "eager": {},
}
RATIOS = [("nnopt", "inductor"), ("nnopt-frozen", "inductor-frozen"), ("nnopt", "eager"), ("nnopt-frozen", "eager")]
TOLERANCE, BFLOAT16_TOLERANCE = 1e-4, 5e-2
PROMPT_TOKENS, NEW_TOKENS = 32, 32
TURN_SECONDS = 0.5


class Result(NamedTuple):
    seconds: float
    first: float
    error: float


def forward_pass(name: str) -> tuple[Any, Callable[[], tuple[Any, list[float]]]]:
    """A network, and a function that runs it once and gives its output and the time that it took."""
    import torch
    import transformers

    if name in ("resnet50", "vit"):
        kind, feeds = transformers.AutoModelForImageClassification, {"pixel_values": torch.randn(1, 3, 224, 224)}
    else:
        kind = transformers.AutoModel if name == "minilm" else transformers.AutoModelForCausalLM
        feeds = {"input_ids": torch.randint(1000, 20000, (1, 128)), "attention_mask": torch.ones(1, 128, dtype=int)}
    net = kind.from_pretrained(MODELS[name]).eval()

    def run() -> tuple[Any, list[float]]:
        start = time.perf_counter()
        output = net(**feeds)[0]
        return output, [time.perf_counter() - start]

    return net, run


def generation(name: str, dtype: str) -> tuple[Any, Callable[[], tuple[Any, list[float]]]]:
    """A network, and a function that generates text and gives the logits and the time of each token but the first.

    The tokens are forced, so that all engines continue the same text.
    """
    import torch
    import transformers

    net = transformers.AutoModelForCausalLM.from_pretrained(MODELS[name], dtype=dtype).eval()
    text = torch.randint(1000, 20000, (1, PROMPT_TOKENS + NEW_TOKENS))
    prompt = text[:, :PROMPT_TOKENS]

    def run() -> tuple[Any, list[float]]:
        logits, moments = [], []

        def force(so_far: Any, scores: Any) -> Any:
            logits.append(scores)
            moments.append(time.perf_counter())
            return torch.zeros_like(scores).scatter_(1, text[:, so_far.shape[1], None], 1)

        net.generate(
            prompt,
            attention_mask=torch.ones_like(prompt),
            max_new_tokens=NEW_TOKENS,
            do_sample=False,
            cache_implementation="static",
            logits_processor=[force],
        )
        return torch.cat(logits), [after - before for before, after in itertools.pairwise(moments)]

    return net, run


def serve(pipe: Connection, name: str, engine: str, args: argparse.Namespace, cache: str) -> None:
    os.environ |= {"TORCHINDUCTOR_CACHE_DIR": f"{cache}/inductor", "HF_HUB_DISABLE_PROGRESS_BARS": "1"}
    os.environ["TORCHINDUCTOR_FREEZING"] = str(int(engine == "inductor-frozen"))
    import torch

    torch.set_num_threads(args.threads)
    torch.set_grad_enabled(False)
    torch.manual_seed(0)
    net, run = generation(name, args.dtype) if name == GENERATOR else forward_pass(name)
    os.environ["XDG_CACHE_HOME"] = cache  # The hub has found its own folder by now.
    expected, start = run()[0], time.perf_counter()
    if ENGINES[engine]:
        net.forward = torch.compile(net.forward, **ENGINES[engine])
    error = (run()[0] - expected).abs().max() / expected.abs().max()
    pipe.send((time.perf_counter() - start, error.item()))
    while pipe.recv():
        run()
        times, deadline = [], time.perf_counter() + TURN_SECONDS
        while time.perf_counter() < deadline:
            times += run()[1]
        pipe.send(times)


def race(name: str, engines: list[str], args: argparse.Namespace) -> dict[str, Result]:
    context, pipes, firsts = multiprocessing.get_context("spawn"), {}, {}
    times: dict[str, list[float]] = {engine: [] for engine in engines}
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as empty:
        for engine in engines:
            pipes[engine], theirs = context.Pipe()
            cache = os.path.join(os.path.abspath(args.cache or empty), engine)
            context.Process(target=serve, args=(theirs, name, engine, args, cache)).start()
            theirs.close()
            firsts[engine] = pipes[engine].recv()
        for _ in range(args.rounds):
            for engine, pipe in pipes.items():
                time.sleep(0.3)  # This lets the last engine's spinning threads fall asleep.
                pipe.send(True)
                times[engine] += pipe.recv()
        for pipe in pipes.values():
            pipe.send(False)
    return {engine: Result(statistics.median(times[engine]), *firsts[engine]) for engine in engines}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="*", metavar="MODEL", help=f"any of {', '.join(MODELS)}")
    parser.add_argument("--engines", nargs="+", choices=ENGINES)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--cache", metavar="FOLDER", help="keep the compiled code there, for the next run")
    parser.add_argument("--dtype", default="auto", help=f"that of {GENERATOR}, whose file holds bfloat16")
    args = parser.parse_args()
    if unknown := [name for name in args.models if name not in MODELS]:
        parser.error(f"there is no model {unknown[0]}, but only {', '.join(MODELS)}")
    ratios: dict[tuple[str, str], list[float]] = {}
    is_wrong = False
    for name in args.models or MODELS:
        results = race(name, args.engines or (["nnopt", "eager"] if name == GENERATOR else list(ENGINES)), args)
        print(name)
        for engine, (seconds, first, error) in results.items():
            print(f"  {engine:<16}{1e3 * seconds:8.1f} ms   first {first:5.1f} s   error {error:.0e}")
            is_narrow = name == GENERATOR and args.dtype != "float32"
            is_wrong |= engine.startswith("nnopt") and not error <= (BFLOAT16_TOLERANCE if is_narrow else TOLERANCE)
        for ours, theirs in RATIOS:
            if ours in results and theirs in results:
                ratio = results[ours].seconds / results[theirs].seconds
                print(f"  {ours} / {theirs}: {ratio:.2f}")
                if name != GENERATOR:
                    ratios.setdefault((ours, theirs), []).append(ratio)
        sys.stdout.flush()
    for (ours, theirs), each in ratios.items():
        print(f"{ours} / {theirs}: geometric mean {statistics.geometric_mean(each):.3f}, worst {max(each):.2f}")
    sys.exit(is_wrong)


if __name__ == "__main__":
    main()
