"""Times a selective scan, as in Mamba, that comes from ONNX's Scan. It needs no download.

python benchmarks/scans.py [--steps 512] [--channels 768] [--states 16] [--threads 1 2] [--seconds 2]

Each figure is the median of calls that take turns with those of the other engines. `unfused` is nnopt without the rule
scan_in_one_kernel, and so with a few kernels in each step.
"""

import argparse
import statistics
import time
from collections.abc import Callable
from functools import partial

import numpy as np
import onnx.parser
import onnxruntime

import nnopt

MODEL = """
<ir_version: 9, opset_import: ["" : 18]>
selective_scan (float[{t}, {d}] x, float[{t}, {d}] delta, float[{d}, {n}] a, float[{t}, {n}] b, float[{t}, {n}] c,
                float[{d}] skip, float[{d}, {n}] start) => (float[{d}, {n}] last, float[{t}, {d}] y) {{
  last, y = Scan<num_scan_inputs = 4, body = step (
      float[{d}, {n}] h, float[{d}] x_t, float[{d}] delta_t, float[{n}] b_t, float[{n}] c_t
  ) => (float[{d}, {n}] next, float[{d}] y_t) {{
    one = Constant<value_ints = [1]>()
    column = Unsqueeze(delta_t, one)
    exponent = Mul(column, a)
    decay = Exp(exponent)
    kept = Mul(decay, h)
    scaled = Mul(delta_t, x_t)
    drive = Unsqueeze(scaled, one)
    added = Mul(drive, b_t)
    next = Add(kept, added)
    terms = Mul(next, c_t)
    read = ReduceSum<keepdims = 0>(terms, one)
    direct = Mul(skip, x_t)
    y_t = Add(read, direct)
  }}>(start, x, delta, b, c)
}}
"""


def inputs(steps: int, channels: int, states: int) -> dict[str, np.ndarray]:
    random = np.random.default_rng(0)
    arrays = {
        "x": random.normal(size=(steps, channels)),
        "delta": random.uniform(0.001, 0.1, (steps, channels)),
        "a": -random.uniform(1, states + 1, (channels, states)),
        "b": random.normal(size=(steps, states)),
        "c": random.normal(size=(steps, states)),
        "skip": random.normal(size=channels),
        "start": random.normal(size=(channels, states)),
    }
    return {name: array.astype(np.float32) for name, array in arrays.items()}


def medians(calls: dict[str, Callable[[], object]], seconds: float) -> dict[str, float]:
    """Gives each call's median time. They take turns, a few calls at a time, so that all meet the same noise."""
    times: dict[str, list[float]] = {name: [] for name in calls}
    end = time.perf_counter() + seconds
    while not all(times.values()) or time.perf_counter() < end:
        for name, call in calls.items():
            call()
            for _ in range(10):
                start = time.perf_counter()
                call()
                times[name].append(time.perf_counter() - start)
    return {name: statistics.median(each) for name, each in times.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--steps", type=int, default=512)
    parser.add_argument("--channels", type=int, default=768)
    parser.add_argument("--states", type=int, default=16)
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--seconds", type=float, default=2)
    args = parser.parse_args()
    model = onnx.parser.parse_model(MODEL.format(t=args.steps, d=args.channels, n=args.states))
    feeds = inputs(args.steps, args.channels, args.states)
    unfused = nnopt.Settings(disabled_rules=["scan_in_one_kernel"])

    print(f"{'threads':>7} {'nnopt':>10} {'unfused':>10} {'onnxruntime':>12}")
    for threads in args.threads:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # or it would take the others' cores
        session = onnxruntime.InferenceSession(model.SerializeToString(), options)
        calls = {
            "nnopt": partial(nnopt.compile(model, threads=threads), **feeds),
            "unfused": partial(nnopt.compile(model, threads=threads, settings=unfused), **feeds),
            "onnxruntime": partial(session.run, None, feeds),
        }
        for got, expected in zip(calls["nnopt"](), calls["onnxruntime"](), strict=True):
            np.testing.assert_allclose(got, expected, rtol=0, atol=1e-4 * np.abs(expected).max())
        ours, plain, theirs = (f"{1000 * median:.2f} ms" for median in medians(calls, args.seconds).values())
        print(f"{threads:>7} {ours:>10} {plain:>10} {theirs:>12}")


if __name__ == "__main__":
    main()
