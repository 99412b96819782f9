"""Sweep single layers over awkward shapes, beside ONNX Runtime, to find the cliffs.

    python benchmarks/layers.py [WORD ...] [--threads 2]

Each case is a one-line ONNX graph. A ratio is nnopt's median time over ONNX Runtime's; the two take turns.
"""

import argparse
import re
import statistics
import time
from collections.abc import Callable, Iterator

import numpy as np
import onnx
import onnx.parser
import onnxruntime
from race import SETTLE_SECONDS, relative_error

import nnopt

Shapes = dict[str, tuple[int, ...]]
Case = tuple[str, Shapes]
"""The nodes, and the shapes of their float operands. Names that start with w are weights; the others are inputs."""


def conv(x: tuple[int, ...], filters: int, size: int, stride: int = 1, groups: int = 1, dilation: int = 1) -> Case:
    rank = len(x) - 2
    geometry = f"strides={[stride] * rank}, dilations={[dilation] * rank}, pads={[size // 2 * dilation] * 2 * rank}"
    weights = (filters, x[1] // groups, *[size] * rank)
    return f"c = Conv<group={groups}, {geometry}>(x, w) y = Relu(c)", {"x": x, "w": weights}


def cases() -> Iterator[Case]:
    for m in 1, 2, 7, 13, 97, 1001:
        for k, n in (769, 771), (2048, 10), (19, 1000):
            yield "y = MatMul(x, w)", {"x": (m, k), "w": (k, n)}
    for a, b in ((301, 299), (299, 303)), ((1, 2000), (2000, 1001)), ((2001, 999), (999, 1)), ((5, 9000), (9000, 7)):
        yield "y = MatMul(x, u)", {"x": a, "u": b}
    yield "y = MatMul(x, u)", {"x": (200, 9, 17), "u": (200, 17, 9)}
    yield "y = MatMul(w, x)", {"w": (500, 700), "x": (700, 3)}
    yield "y = MatMul(x, w)", {"x": (5000, 300), "w": (300, 1)}
    yield "y = MatMul(x, w)", {"x": (100, 12000), "w": (12000, 200)}
    for side, channels, filters in (113, 3, 17), (90, 7, 9), (57, 33, 65), (29, 130, 70), (5, 515, 260), (99, 40, 1):
        for size, stride in (1, 1), (3, 1), (3, 2), (5, 1):
            yield conv((1, channels, side, side), filters, size, stride)
    for side, channels in (113, 3), (75, 20), (29, 145), (7, 1001):
        for size, stride in (3, 1), (3, 2), (7, 1):
            yield conv((1, channels, side, side), channels, size, stride, channels)
    for per_group in 2, 4, 8, 11:
        yield conv((1, 16 * per_group, 41, 41), 16 * per_group, 3, 1, 16)
    yield conv((1, 30, 41, 41), 60, 3, 1, 30)
    yield conv((1, 65, 41, 41), 65, 3, dilation=3)
    yield conv((2, 1, 16001), 33, 11, 5)
    yield conv((1, 130, 999), 130, 31, groups=130)
    yield conv((1, 9, 11, 23, 23), 17, 3)
    yield "y = ConvTranspose<strides=[2, 2], pads=[1, 1, 1, 1]>(x, w)", {"x": (1, 66, 33, 35), "w": (66, 35, 4, 4)}
    image = {"x": (2, 35, 113, 111)}
    for pool in "MaxPool", "AveragePool":
        yield f"y = {pool}<kernel_shape=[3, 3], strides=[2, 2], pads=[1, 1, 1, 1]>(x)", image
        yield f"y = {pool}<kernel_shape=[5, 5], pads=[2, 2, 2, 2]>(x)", image
    for mode in "nearest", "linear":
        yield f's = Constant<value_floats=[1.0, 1.0, 2.0, 2.0]>() y = Resize<mode="{mode}">(x, , s)', image
        yield f's = Constant<value_floats=[1.0, 1.0, 0.7, 1.3]>() y = Resize<mode="{mode}">(x, , s)', image
    for perm in [0, 2, 3, 1], [0, 1, 3, 2], [2, 1, 0, 3], [3, 2, 1, 0]:
        yield f"y = Transpose<perm={perm}>(x)", image
    for function in "Exp", "Log", "Tanh", "Erf", "Sigmoid", "Softplus", "Sin", "Sqrt", "Elu", "GlobalAveragePool":
        yield f"y = {function}(x)", image
    yield "y = Pow(x, u)", {**image, "u": (111,)}
    yield "y = Add(x, u)", {"x": (300_001, 3), "u": (3,)}
    yield "y = Mul(x, u)", {"x": (100_001, 5), "u": (100_001, 1)}
    yield "y = Concat<axis=1>(x, u)", {"x": (100_001, 3), "u": (100_001, 2)}
    for shape in (30001, 5), (3001, 77), (3, 50257), (1, 1_000_003):
        for axis in 0, 1:
            yield f"y = Softmax<axis={axis}>(x)", {"x": shape}
            yield f"y = ReduceMean<axes=[{axis}]>(x)", {"x": shape}
        yield "y = LayerNormalization(x, w)", {"x": shape, "w": shape[1:]}
        yield "y = ArgMax<axis=1>(x)", {"x": shape}
    yield "k = Constant<value_ints=[50]>() y, i = TopK(x, k)", {"x": (3, 50257)}
    yield "a = Constant<value_int=1>() y = CumSum(x, a)", {"x": (301, 1001)}


def build(nodes: str, shapes: Shapes) -> tuple[bytes, dict[str, np.ndarray]]:
    generator = np.random.default_rng(0)
    arrays = {name: generator.uniform(0.01, 1, shape).astype(np.float32) for name, shape in shapes.items()}
    feeds = {name: array for name, array in arrays.items() if not name.startswith("w")}
    inputs = ", ".join(f"float{list(array.shape)} {name}" for name, array in feeds.items())
    output = "int64[]" if "ArgMax" in nodes else "float[]"
    model = onnx.parser.parse_model(
        f'<ir_version: 9, opset_import: ["" : 17]> g ({inputs}) => ({output} y) {{{nodes}}}'
    )
    weights = [onnx.numpy_helper.from_array(array - 0.5, name) for name, array in arrays.items() if name not in feeds]
    model.graph.initializer.extend(weights)
    return model.SerializeToString(), feeds


def median_seconds(runners: list[Callable[[], object]], rounds: int = 2, seconds: float = 0.03) -> list[float]:
    times: list[list[float]] = [[] for _ in runners]
    for _ in range(rounds):
        for run, own in zip(runners, times):
            deadline = time.perf_counter() + seconds
            while (start := time.perf_counter()) < deadline:
                run()
                own.append(time.perf_counter() - start)
        time.sleep(SETTLE_SECONDS)
    return [statistics.median(own) for own in times]


def race(nodes: str, shapes: Shapes, threads: int) -> float:
    source, feeds = build(nodes, shapes)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    session, model = onnxruntime.InferenceSession(source, options), nnopt.compile(source, threads=threads, cache=False)
    ours, theirs = median_seconds([lambda: model.run(feeds), lambda: session.run(None, feeds)])
    error = relative_error(model.run(feeds), session.run(None, feeds))
    title = re.sub(r"\w+(, \w)? = |Constant|value_\w+=|, (pads|dilations)=\[(1|[^]]*0)(, 1)*\]", "", nodes)
    print(f"{ours / theirs:5.2f} {ours * 1e3:8.3f} ms  error {error:.0e}  {title} {list(shapes.values())}", flush=True)
    return ours / theirs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("words", nargs="*", help="run only the cases that have one of these")
    parser.add_argument("--threads", type=int, default=2)
    args = parser.parse_args()
    chosen = [case for case in cases() if not args.words or any(word in case[0] for word in args.words)]
    ratios = [race(*case, args.threads) for case in chosen]
    print(f"{len(ratios)} cases: geometric mean {statistics.geometric_mean(ratios):.2f}, worst {max(ratios):.2f}")


if __name__ == "__main__":
    main()
