"""Time eight conversations of unequal length against one, and against llama.cpp's llama-batched-bench.

    python benchmarks/conversations.py FILE.gguf [--peer PATH/llama-batched-bench] [--threads 2] [--rounds 3]

A time is that of one more token for every conversation, through `LanguageModel.generate`: the difference between a call
that writes many tokens and one that writes only the first. The peer's rows are equally long, so they get the mean of
our lengths, and it does not choose tokens. The engines take turns, and the figures are medians.
"""

import argparse
import json
import statistics
import subprocess
import time
from pathlib import Path

from nnopt.text import LanguageModel

LENGTHS = 40, 150, 16, 75, 24, 110, 57, 40
MEAN = sum(LENGTHS) // len(LENGTHS)
TOKENS = 48


def our_step(llm: LanguageModel, lengths: tuple[int, ...]) -> float:
    text = llm.encode((Path(__file__).parent.parent / "docs" / "numerics.md").read_text("utf-8"))
    prompts = [llm.decode(text[200 * row :][:length]) for row, length in enumerate(lengths)]

    def seconds(tokens: int) -> float:
        start = time.perf_counter()
        texts = llm.generate(prompts, max_tokens=tokens, temperature=0)
        elapsed = time.perf_counter() - start
        assert all(len(text) >= tokens // 2 for text in texts), "a text has ended early, which would flatter the time"
        return elapsed

    return (seconds(TOKENS + 1) - seconds(1)) / TOKENS


def their_steps(peer: Path, file: Path, threads: int) -> list[float]:
    options = {"-m": file, "-t": threads, "-c": 2048, "-npp": MEAN, "-ntg": TOKENS, "-npl": f"1,{len(LENGTHS)}"}
    command = [peer, *(str(word) for pair in options.items() for word in pair), "--output-format", "jsonl"]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    return [json.loads(line)["t_tg"] / TOKENS for line in lines if line.startswith("{")]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("file", type=Path)
    parser.add_argument("--peer", type=Path)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    llm = LanguageModel(args.file, args.threads)
    llm.generate(["Warm up", "the weights"], max_tokens=4)
    rounds = []
    for _ in range(args.rounds):
        rounds.append([our_step(llm, (MEAN,)), our_step(llm, LENGTHS)])
        rounds[-1] += their_steps(args.peer, args.file, args.threads) if args.peer else []
    times = [1e3 * statistics.median(column) for column in zip(*rounds)]
    for engine, one, many in zip(("nnopt", "llama.cpp"), times[::2], times[1::2]):
        print(f"{engine}: {one:.1f} ms for one, {many:.1f} ms for {len(LENGTHS)}, which is {many / one:.2f} times that")
    if len(times) == 4:
        print(f"nnopt takes {times[0] / times[2]:.2f} of its time for one, and {times[1] / times[3]:.2f} for many")


if __name__ == "__main__":
    main()
