"""Sweep single layers over awkward shapes, beside ONNX Runtime, to find the cliffs.

    python benchmarks/layers.py [WORD ...] [--threads 2] [--sizes open]

Each case is a one-line ONNX graph. It runs with every size of its inputs pinned, and with every one open.
A ratio is nnopt's median time over ONNX Runtime's; the two take turns.
"""

import argparse
import re
import statistics
import time
from collections.abc import Callable
from functools import partial

import numpy as np
import onnx
import onnx.parser
import onnxruntime
from layer_cases import FAMILIES, Case
from race import SETTLE_SECONDS, Feeds, relative_error

import nnopt

CLIFF = 1.3


def operands(case: Case) -> Feeds:
    generator = np.random.default_rng(0)

    def operand(name: str, shape: tuple[int, ...]) -> np.ndarray:
        if name.startswith("i"):
            return generator.integers(0, 1000, shape)
        values = generator.uniform(0.01, 1, shape)
        if name.startswith("w") and case.dtype.startswith("float"):
            return (values - 0.5).astype(case.dtype)
        return (values * case.scale).astype(case.dtype)

    return {name: operand(name, shape) for name, shape in case.shapes.items()}


def build(case: Case, *, is_open: bool) -> tuple[bytes, Feeds]:
    arrays = operands(case)
    feeds = {name: array for name, array in arrays.items() if not name.startswith("w")}
    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["" : 17]> g () => () {{{case.nodes}}}')
    model.graph.output.add(name="y")
    for name, array in arrays.items():
        if name in feeds:
            shape = [None] * array.ndim if is_open else array.shape
            dtype = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
            model.graph.input.append(onnx.helper.make_tensor_value_info(name, dtype, shape))
        else:
            model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    return model.SerializeToString(), feeds


def title_of(case: Case) -> str:
    nodes = re.sub(r"\w+(, \w+)? = |Constant|value_\w+=|, (pads|dilations)=\[(1|[^]]*0)(, 1)*\]", "", case.nodes)
    data = [case.dtype] * (case.dtype != "float32") + [f"up to {case.scale:g}"] * (case.scale != 1)
    return " ".join([nodes, *map(str, case.shapes.values()), *data])


def median_seconds(runners: list[Callable[[], object]], rounds: int = 2, seconds: float = 0.03) -> list[float]:
    times: list[list[float]] = [[] for _ in runners]
    for _ in range(rounds):
        for run, own in zip(runners, times):
            time.sleep(SETTLE_SECONDS)
            run()
            deadline = time.perf_counter() + seconds
            while (start := time.perf_counter()) < deadline:
                run()
                own.append(time.perf_counter() - start)
    return [statistics.median(own) for own in times]


def race(case: Case, threads: int, sizes: list[str]) -> list[float]:
    """A ratio for each way to give the sizes."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    ratios, error = [], 0.0
    for way in sizes:
        source, feeds = build(case, is_open=way == "open")
        session = onnxruntime.InferenceSession(source, options)
        runners = [partial(nnopt.compile(source, threads=threads).run, feeds), partial(session.run, None, feeds)]
        error = max(error, relative_error(*(run() for run in runners)))
        ours, theirs = median_seconds(runners)
        ratios.append(ours / theirs)
    columns = " ".join(f"{ratio:6.2f}" for ratio in ratios)
    print(f"{columns} {theirs * 1e3:8.3f} ms  error {error:.0e}  {title_of(case)}", flush=True)
    return ratios


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("words", nargs="*", help="run only the cases whose family or title has one of these")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--sizes", nargs="+", choices=["pinned", "open"], default=["pinned", "open"])
    args = parser.parse_args()
    titled = [(f"{family.__name__} {title_of(case)}", case) for family in FAMILIES for case in family()]
    chosen = [case for title, case in titled if not args.words or any(word in title for word in args.words)]
    print(*(f"{way:>6}" for way in args.sizes), "ONNX Runtime")
    for way, ratios in zip(args.sizes, zip(*(race(case, args.threads, args.sizes) for case in chosen))):
        summary = f"geometric mean {statistics.geometric_mean(ratios):.2f}, worst {max(ratios):.2f}"
        print(f"{len(ratios)} cases, {way}: {summary}, {sum(ratio > CLIFF for ratio in ratios)} above {CLIFF}")


if __name__ == "__main__":
    main()
