"""Time the way from a file to the first result, each time in a new process, beside a peer in the same run.

    python benchmarks/compiling.py ZOO_DIR [NAME ...] [--peer openvino] [--open] [--twin] [--runs 3]
    python benchmarks/compiling.py --opt --peer nnopt@FOLDER

A time includes the engine's imports, and is the median of the runs, in which the engines take turns. nnopt has no
cache. With `--twin` it also compiles the same architecture with other weights, after the model itself has filled an
empty cache. `--open` leaves the sizes open, and `--opt` times `nnopt-opt` on a tiny file instead. The peer
`nnopt@FOLDER` is the nnopt of another checkout. Memory is the most that the process and its workers held together, in
which a page that they share counts once. It is measured in a run of its own, and only on Linux.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import race

TINY = Path(__file__).parent.parent / "examples" / "stripes.mlir"


def first_result(engine: str, path: Path, threads: int, pinned: bool, cached: bool) -> None:
    """This is the whole of a timed process. It prints its seconds."""
    name, _, checkout = engine.partition("@")
    sys.path[:0] = [checkout] if checkout else []
    feeds, start = race.read_feeds(path), time.perf_counter()
    options = {"pinned": pinned, "cache": cached} if name == "nnopt" else {}
    race.ENGINES[name](path, feeds, threads, **options)()
    print(time.perf_counter() - start)


def started(engine: str, path: Path, args: argparse.Namespace, cache: str = "") -> subprocess.Popen[str]:
    call = f"first_result({engine!r}, Path({str(path.resolve())!r}), {args.threads}, {not args.open}, {bool(cache)})"
    command = [sys.executable, "-c", f"from compiling import *; {call}"]
    environment = os.environ | ({"XDG_CACHE_HOME": cache} if cache else {})
    return subprocess.Popen(command, cwd=Path(__file__).parent, env=environment, stdout=subprocess.PIPE, text=True)


def seconds_of(process: subprocess.Popen[str]) -> float:
    return float(process.communicate()[0].split()[-1])


def megabytes_of(process: subprocess.Popen[str]) -> float:
    def held(pid: str) -> int:
        with suppress(OSError, IndexError):
            children = [child for task in Path(f"/proc/{pid}/task").iterdir() for child in _children(task)]
            own = int(Path(f"/proc/{pid}/smaps_rollup").read_text().split("Pss:")[1].split()[0])
            return own + sum(map(held, children))
        return 0

    most = 0
    while process.poll() is None:
        most = max(most, held(str(process.pid)))
        time.sleep(0.02)
    return most * 1024 / 1e6


def _children(task: Path) -> list[str]:
    return (task / "children").read_text().split()


def write_twin(path: Path, folder: Path) -> Path:
    """The same model as a short fine-tuning would leave it. Small constants belong to the architecture, and stay."""
    import onnx

    model, generator = onnx.load(path), np.random.default_rng(0)
    for tensor in model.graph.initializer:
        weights = onnx.numpy_helper.to_array(tensor)
        if weights.dtype == np.float32 and weights.size > 8:
            changed = weights * generator.uniform(0.98, 1, weights.shape).astype(np.float32)
            tensor.CopyFrom(onnx.numpy_helper.from_array(changed, tensor.name))
    onnx.save(model, twin := folder / path.name)
    twin.with_suffix(".npz").write_bytes(path.with_suffix(".npz").read_bytes())
    return twin


def time_model(path: Path, args: argparse.Namespace) -> dict[str, float]:
    """Prints one model's line, and gives its ratios."""
    times: dict[str, list[float]] = {}
    with tempfile.TemporaryDirectory() as folder:
        twin = write_twin(path, Path(folder)) if args.twin else None
        for _ in range(args.runs):
            times.setdefault("peer", []).append(seconds_of(started(args.peer, path, args)))
            times.setdefault("no cache", []).append(seconds_of(started("nnopt", path, args)))
            if twin is not None:
                with tempfile.TemporaryDirectory() as cache:
                    seconds_of(started("nnopt", path, args, cache))
                    times.setdefault("twin", []).append(seconds_of(started("nnopt", twin, args, cache)))
    medians = {name: statistics.median(each) for name, each in times.items()}
    peer = medians.pop("peer")
    ours, theirs = (megabytes_of(started(engine, path, args)) for engine in ("nnopt", args.peer))
    cells = [f"{name} {seconds:.2f} s, ratio {seconds / peer:.2f}" for name, seconds in medians.items()]
    print(f"{path.stem}: peer {peer:.2f} s | {' | '.join(cells)} | {ours:.0f} MB, peer {theirs:.0f}", flush=True)
    return {name: seconds / peer for name, seconds in medians.items()}


def time_opt(args: argparse.Namespace) -> None:
    times: dict[str, list[float]] = {str(Path(__file__).resolve().parent.parent): [], args.peer.partition("@")[2]: []}
    for _ in range(5 * args.runs):
        for checkout, own in times.items():
            command = [sys.executable, "-c", "from nnopt.tools.opt import main; main()", TINY.resolve()]
            start = time.perf_counter()
            subprocess.run(command, cwd=checkout, stdout=subprocess.DEVNULL, check=True)
            own.append(time.perf_counter() - start)
    ours, theirs = map(statistics.median, times.values())
    print(f"nnopt-opt: {ours:.2f} s, peer {theirs:.2f} s, ratio {ours / theirs:.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("zoo", type=Path, nargs="?")
    parser.add_argument("names", nargs="*")
    parser.add_argument("--peer", default="openvino")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--runs", type=int, default=3)
    for flag in "--open", "--twin", "--opt":
        parser.add_argument(flag, action="store_true")
    args = parser.parse_args()
    if args.opt and "@" in args.peer:
        time_opt(args)
        return
    if args.opt or args.zoo is None:
        parser.error("give a folder of models, or --opt with --peer nnopt@FOLDER")
    names = args.names or sorted(path.stem for path in args.zoo.glob("*.npz"))
    rows = [time_model(args.zoo / f"{name}.onnx", args) for name in names]
    for kind in rows[0]:
        ratios = [row[kind] for row in rows]
        print(f"{kind}: geometric mean {statistics.geometric_mean(ratios):.2f}, worst {max(ratios):.2f}")


if __name__ == "__main__":
    main()
