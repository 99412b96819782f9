"""Race nnopt's float32 against its lower precisions and its peers, on NAME.onnx with the inputs in NAME.npz.

    python benchmarks/precision.py ZOO_DIR [NAME ...] [--precisions int8,bfloat16] [--threads 2] [--no-peers]

The builds of a model take turns in one process, so a machine whose speed drifts slows all of them alike. A time is the
median over all timed calls, and `ratio` is that over float32's. `distance` is the length of the difference from the
output of ONNX Runtime with its optimizer off, over that output's length. A build that its setting leaves as it was is
marked as unchanged. ONNX Runtime keeps float32 as it comes, and OpenVINO only when it is told to.

The zoo's inputs are random, so a MiniLM is also given real text: the paragraphs of the manual. `tokens` is the distance
of its output, which has an embedding for each token, and `sentences` is that of their means.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from functools import partial
from pathlib import Path

import numpy as np
from race import SETTLE_SECONDS, Feeds, Runner, openvino, ort, read_feeds

import nnopt

FLOAT32 = "float32"
MODELS = ["minilm128", "vit", "distilgpt2", "whisper_encoder", "resnet50"]
MANUAL = Path(__file__).parent.parent / "docs"
PARAGRAPHS = 64
PEERS = {"ONNX Runtime": ort, "OpenVINO in float32": openvino, "OpenVINO as it comes": partial(openvino, float32=False)}


def compiled(path: Path, feeds: Feeds, precision: str, threads: int, target: str) -> tuple[nnopt.Model, bool]:
    """Gives the model, and whether the setting changed it. Another target than the host's takes a built file."""
    shapes = {name: value.shape for name, value in feeds.items()}
    if target == "host":
        settings = nnopt.Settings(precision=None if precision == FLOAT32 else precision)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            model = nnopt.compile(path, shapes=shapes, threads=threads, settings=settings, cache=False)
        return model, not any("changes nothing" in str(each.message) for each in caught)
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "model.nnopt")
        command = [sys.executable, "-m", "nnopt.tools.cli", "build", path, "-o", file]
        command += [f"--target={target}", f"--threads={threads}"]
        command += [f"--shape={name}={list(shape)}" for name, shape in shapes.items()]
        command += [] if precision == FLOAT32 else [f"--precision={precision}"]
        said = subprocess.run(command, check=True, capture_output=True, text=True).stderr
        return nnopt.compile(file.read_bytes(), threads=threads, trusted=True), "changes nothing" not in said


def distance(outputs: list[np.ndarray], expected: list[np.ndarray]) -> float:
    """That of the output which has moved most."""
    pairs = zip(outputs, expected)
    return float(np.max([np.linalg.norm(np.float64(o) - e) / np.linalg.norm(np.float64(e)) for o, e in pairs]))


def real_text(length: int) -> list[Feeds]:
    """Paragraphs of prose from all over the manual, as MiniLM's inputs of this length."""
    from transformers import AutoTokenizer

    blocks = [block for page in sorted(MANUAL.glob("*.md")) for block in page.read_text("utf-8").split("\n\n")]
    prose = [block for block in blocks if block[:1].isalpha() and block.endswith(".")]
    tokenizer = AutoTokenizer.from_pretrained("Xenova/all-MiniLM-L6-v2")
    options = {"padding": "max_length", "truncation": True, "max_length": length, "return_token_type_ids": True}
    chosen = prose[:: max(len(prose) // PARAGRAPHS, 1)][:PARAGRAPHS]
    return [dict(tokenizer([text], return_tensors="np", **options)) for text in chosen]


def embeddings(model: nnopt.Model, texts: list[Feeds]) -> dict[str, np.ndarray]:
    tokens = [model.run(feeds)[0][feeds["attention_mask"] == 1] for feeds in texts]
    return {"tokens": np.concatenate(tokens), "sentences": np.stack([each.mean(0) for each in tokens])}


def timed(run: Runner, seconds: float) -> list[float]:
    time.sleep(SETTLE_SECONDS)
    run()
    times: list[float] = []
    deadline = time.perf_counter() + seconds
    while not times or time.perf_counter() < deadline:
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return times


def race(path: Path, precisions: list[str], args: argparse.Namespace) -> dict[str, dict]:
    feeds, models, results = read_feeds(path), {}, {}
    for precision in (FLOAT32, *precisions):
        models[precision], is_changed = compiled(path, feeds, precision, args.threads, args.target)
        results[precision] = {"changed": is_changed}
    runners: dict[str, Runner] = {precision: partial(model.run, feeds) for precision, model in models.items()}
    runners |= {} if args.no_peers else {name: start(path, feeds, args.threads) for name, start in PEERS.items()}
    times: dict[str, list[float]] = {name: [] for name in runners}
    for _ in range(args.rounds):
        for name, run in runners.items():
            times[name] += timed(run, args.seconds)

    expected = ort(path, feeds, args.threads, optimize=False)()
    for name, run in runners.items():
        result = results.setdefault(name, {"changed": True})
        result["ms"] = 1e3 * statistics.median(times[name])
        result["ratio"] = result["ms"] / results[FLOAT32]["ms"]
        result["distance"] = distance(run(), expected)
    if path.stem.startswith("minilm"):
        texts = real_text(feeds["input_ids"].shape[1])
        of_text = embeddings(models[FLOAT32], texts)
        for precision in precisions:
            found = embeddings(models[precision], texts)
            results[precision] |= {kind: distance([found[kind]], [of_text[kind]]) for kind in found}
    return results


def describe(precision: str, result: dict) -> str:
    if precision == FLOAT32:
        return f"{precision} {result['ms']:.4g} ms"
    details = [f"{key} {result[key]:.2g}" for key in ("ratio", "distance", "tokens", "sentences") if key in result]
    return f"{precision} {result['ms']:.4g} ms ({', '.join(details)}{'' if result['changed'] else ', unchanged'})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("zoo", type=Path)
    parser.add_argument("names", nargs="*", default=MODELS)
    parser.add_argument("--precisions", default="int8,bfloat16")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--target", default="host", help="as for nnopt build; this CPU must be able to run it")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=0.3, help="timed per build and round")
    parser.add_argument("--no-peers", action="store_true")
    parser.add_argument("--json", type=Path)
    args = parser.parse_args()
    precisions, table = args.precisions.split(","), {}
    for name in args.names:
        table[name] = race(args.zoo / f"{name}.onnx", precisions, args)
        print(f"{name}: " + " | ".join(describe(*item) for item in table[name].items()), flush=True)
    if args.json:
        args.json.write_text(json.dumps(table, indent=1))
    for precision in precisions:
        # A precision for dense layers is not meant for a network of convolutions, which `int8` leaves in float.
        names = [name for name in table if precision != "int8" or not name.startswith(("resnet", "mobilenet"))]
        if names:
            mean = statistics.geometric_mean(table[name][precision]["ratio"] for name in names)
            print(f"geometric mean ratio of {precision}: {mean:.3f} ({', '.join(names)})")


if __name__ == "__main__":
    main()
