"""Race nnopt against llama.cpp on the same GGUF files.

    python benchmarks/checkpoints.py FOLDER [NAME ...] [--threads 2] [--rounds 5]
    python benchmarks/checkpoints.py FOLDER NAME --text FILE.txt

FOLDER is what checkpoint_files.py wrote, and a NAME is a file in it, such as smollm-Q8_0. The engines take turns, each
in a process of its own, and the figures are medians. loading.py measures the start and the memory.

With --text, nothing is timed. Each engine gives its perplexity over the second halves of the text's pieces.
"""

import argparse
import json
import re
import statistics
import subprocess
import time
from collections.abc import Iterable
from multiprocessing.connection import Connection
from pathlib import Path

import numpy as np
from checkpoint_files import TYPES
from race import SETTLE_SECONDS, spawn

PROMPT, TOKENS, CONVERSATIONS, PIECE = 256, 24, 8, 512
Figures = dict[str, float]


def peer(file: Path, tool: str, threads: int, *options: object) -> list[str]:
    return [str(word) for word in (file.parent / "llama.cpp/build/bin" / tool, "-m", file, "-t", threads, *options)]


def medians(rounds: Iterable[Figures]) -> Figures:
    rounds = list(rounds)
    return {name: statistics.median(each[name] for each in rounds) for name in rounds[0]}


def serve(pipe: Connection, file: Path, threads: int) -> None:
    """As in llama-bench, the tokens are written from an empty context."""
    import nnopt

    model, random = nnopt.compile(file, threads=threads), np.random.default_rng(0)

    def seconds(rows: int, length: int, steps: int) -> float:
        stream, start = streams[rows], time.perf_counter()
        stream.reset()
        for step in range(1, 1 + steps):
            ids = random.integers(100, 9000, (rows, length))
            stream.run({"input_ids": ids, "attention_mask": np.ones((rows, step * length), np.int64)})
        return (time.perf_counter() - start) / steps

    streams = {rows: model.stream() for rows in (1, CONVERSATIONS)}
    seconds(1, PROMPT, 1)
    while pipe.recv():
        figures = {"prompt": seconds(1, PROMPT, 1), "token": seconds(1, 1, TOKENS)}
        pipe.send(figures | {"conversations": seconds(CONVERSATIONS, 1, TOKENS // 4)})


def peers_speed(file: Path, threads: int) -> Figures:
    command = peer(file, "llama-bench", threads, "-p", PROMPT, "-n", TOKENS, "-r", 1, "-o", "json")
    prompt, tokens = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    return {"prompt": prompt["avg_ns"] / 1e9, "token": tokens["avg_ns"] / 1e9 / TOKENS}


def race_speed(file: Path, threads: int, rounds: int) -> list[float]:
    pipe, our_rounds, their_rounds = spawn(serve, file, threads), [], []
    for _ in range(rounds):
        pipe.send(True)
        our_rounds.append(pipe.recv())
        time.sleep(SETTLE_SECONDS)
        their_rounds.append(peers_speed(file, threads))
    pipe.send(False)
    ours, theirs = medians(our_rounds), medians(their_rounds)
    for name, count in ("prompt", PROMPT), ("token", 1):
        rates = f"{count / ours[name]:.1f} tokens/s against {count / theirs[name]:.1f}"
        print(f"  {name}: {rates}, {ours[name] / theirs[name]:.2f} of llama.cpp's time")
    print(f"  a step of {CONVERSATIONS} conversations: {ours['conversations'] / ours['token']:.2f} of a token's time")
    return [ours[name] / theirs[name] for name in theirs]


def compare_perplexity(file: Path, text: Path, threads: int) -> None:
    import nnopt
    from nnopt.text import LanguageModel

    tokens = np.array(LanguageModel(file, threads=threads).encode(text.read_text("utf-8")))
    pieces = tokens[: len(tokens) // PIECE * PIECE].reshape(-1, 1, PIECE)
    command = peer(file, "llama-perplexity", threads, "-f", text, "-c", PIECE, "-b", PIECE, "--no-escape")
    said = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=True).stdout
    (theirs,) = map(float, re.findall(r"Final estimate: PPL = ([\d.]+)", said))
    model, losses = nnopt.compile(file, threads=threads, outputs=["all_logits"]), []
    for ids in pieces:
        (logits,) = model.stream().run({"input_ids": ids, "attention_mask": np.ones_like(ids)})
        rows, following = logits[0, PIECE // 2 : -1], ids[0, PIECE // 2 + 1 :]
        rows = rows - rows.max(1, keepdims=True)
        losses += list(np.log(np.exp(rows).sum(1)) - rows[np.arange(len(rows)), following])
    ours = np.exp(np.mean(losses, dtype=np.float64))
    print(f"  perplexity over {len(losses)} tokens: {ours:.3f} against {theirs:.3f}, {ours / theirs - 1:+.2%}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    parser.add_argument("names", nargs="*", metavar="NAME", default=list(map("-".join, TYPES.items())))
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--text", type=Path, metavar="FILE.txt")
    args, ratios = parser.parse_args(), []
    for name in args.names:
        file = args.folder / f"{name}.gguf"
        print(f"{name}, {file.stat().st_size / 2**20:.0f} MB", flush=True)
        if args.text:
            compare_perplexity(file, args.text, args.threads)
        else:
            ratios += race_speed(file, args.threads, args.rounds)
    if ratios:
        print(f"prompts and tokens take {statistics.geometric_mean(ratios):.2f} of llama.cpp's time")


if __name__ == "__main__":
    main()
