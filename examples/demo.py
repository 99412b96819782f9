"""Optimize, compile and run stripes.mlir, and compare the result with the NumPy reference."""

import sys
import time
import timeit
from collections import Counter
from pathlib import Path

import numpy as np

import nnopt

NETWORK = Path(__file__).with_name("stripes.mlir")
DIRECTIONS = {"horizontal": (1, 0), "vertical": (0, 1), "rising": (1, 1), "falling": (1, -1)}


def striped_images() -> np.ndarray:
    """One noisy image for each direction."""
    rows, columns = np.mgrid[:96, :96]
    waves = np.stack([np.sin(1.7 * (down * rows + right * columns)) for down, right in DIRECTIONS.values()])
    noise = np.random.default_rng(0).normal(0, 20, (*waves.shape, 3))
    return (128 + 80 * waves[..., None] + noise).astype(np.float32)


def count_ops(module) -> Counter[str]:
    return Counter(op.name for op in module.walk() if op.name.startswith("nn.") and op.name != "nn.constant")


def main() -> int:
    module = nnopt.load(NETWORK)
    before, after = count_ops(module), count_ops(nnopt.optimize(module))
    print(f"{NETWORK.name:<18}{'before':>7}{'after':>7}")
    for name in before | after:
        print(f"  {name:<16}{before[name] or '-':>7}{after[name] or '-':>7}")
    print(f"  {'all ops':<16}{before.total():>7}{after.total():>7}\n")

    start = time.perf_counter()
    model = nnopt.compile(module, cache=False)
    print(f"Compiled in {time.perf_counter() - start:.2f} s, for any batch size.\n")

    feeds = {"images": striped_images()}
    (probabilities,) = model.run(feeds)
    for drawn, row in zip(DIRECTIONS, probabilities):
        print(f"  {drawn + ' stripes':<20}seen as {list(DIRECTIONS)[row.argmax()]} ({row.max():.0%})")

    compiled = min(timeit.repeat(lambda: model.run(feeds), number=1, repeat=200))
    reference = min(timeit.repeat(lambda: nnopt.evaluate(module, feeds), number=1, repeat=5))
    difference = np.abs(probabilities - nnopt.evaluate(module, feeds)[0]).max()
    print(f"\nTime: {compiled * 1e3:.3f} ms compiled, {reference * 1e3:.3f} ms in the NumPy reference.")
    print(f"Largest difference from the reference: {difference:.1e}")
    return 0 if difference < 1e-4 else 1


if __name__ == "__main__":
    sys.exit(main())
