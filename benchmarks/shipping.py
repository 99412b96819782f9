"""What a built model costs: the time from a new process to its first result, its later calls, and its size.

    python benchmarks/shipping.py MODEL.onnx ... [--threads 2] [--rounds 15]

Each model has its inputs in the .npz file beside it, and is built with default options and open sizes. A start is timed
from outside, from before the interpreter starts until the result is there. ONNX Runtime starts from the .onnx file, and
the two take turns. `later calls` compares the built file with `nnopt.compile` of the source for this very machine.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from race import TOLERANCE, read_feeds, relative_error

import nnopt
from nnopt.inspection.bench import repeat

READ = "import sys, numpy; feeds, threads = dict(numpy.load(sys.argv[2])), int(sys.argv[3])\n"
STARTS = {
    "nnopt": "import nnopt; nnopt.compile(sys.argv[1], trusted=True, threads=threads).run(feeds)",
    "ort": """import os; os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import onnxruntime
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = threads
session = onnxruntime.InferenceSession(sys.argv[1], options, providers=["CPUExecutionProvider"])
session.run(None, feeds)""",
}


def build(model: Path, output: Path) -> Path:
    command = [sys.executable, "-m", "nnopt.tools.cli", "build", model, "-o", output]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return output


def first_result(engine: str, model: Path, inputs: Path, threads: int) -> float:
    script = f"{READ}{STARTS[engine]}\nprint('done', flush=True)"
    start = time.perf_counter()
    with subprocess.Popen(
        [sys.executable, "-c", script, model, inputs, str(threads)], stdout=subprocess.PIPE
    ) as process:
        assert process.stdout.readline().strip() == b"done"
        return time.perf_counter() - start


def later_calls(model: Path, built: Path, threads: int, rounds: int) -> float:
    feeds = read_feeds(model)
    twins = nnopt.compile(built, trusted=True, threads=threads), nnopt.compile(model, threads=threads, cache=False)
    assert relative_error(*(twin.run(feeds) for twin in twins)) <= TOLERANCE
    times = [
        [statistics.median(repeat(lambda twin=twin: twin.run(feeds), 0.1)) for twin in twins] for _ in range(rounds)
    ]
    return statistics.median(ours / theirs for ours, theirs in times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", type=Path, nargs="+")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=15)
    args = parser.parse_args()
    for model in args.models:
        with tempfile.TemporaryDirectory() as folder:
            built, library = (build(model, Path(folder, name)) for name in ("model.nnopt", "libmodel.so"))
            sources, inputs = {"nnopt": built, "ort": model}, model.with_suffix(".npz")
            rounds = [
                [first_result(*pair, inputs, args.threads) for pair in sources.items()] for _ in range(args.rounds)
            ]
            ours, theirs = map(statistics.median, zip(*rounds))
            print(
                f"{model.stem}: first result {ours:.3f} s, ONNX Runtime {theirs:.3f} s, ratio {ours / theirs:.2f}",
                f"later calls {later_calls(model, built, args.threads, args.rounds):.2f}",
                f"file {built.stat().st_size / 1e3:,.0f} KB, library {library.stat().st_size / 1e3:,.0f} KB",
                sep=" | ",
                flush=True,
            )


if __name__ == "__main__":
    main()
