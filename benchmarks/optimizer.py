"""Times declutter on the zoo, checks what it leaves, and shows that its time is linear in the size of the graph.

python benchmarks/optimizer.py build/zoo [NAME ...]
"""

import argparse
import sys
import time
from collections import Counter
from pathlib import Path

import numpy as np

import nnopt
from nnopt.core.shapes.types import Type
from nnopt.dialects import nn

MOST_SECONDS = 1.5
MOST_GROWTH = 12
"""How many times as long a graph of ten times the ops may take."""


def count_ops(module):
    return Counter(op.operator.name for op in module.walk() if isinstance(op, nn.Op))


def declutter(source):
    """The best time of three, the result, and the number of patches."""
    times = []
    for _ in range(3):
        module, session = source.clone(), nnopt.Optimizer.declutter().session()
        start = time.perf_counter()
        session.optimize(module)
        times.append(time.perf_counter() - start)
    return min(times), module, len(session.steps)


def scaled_convolutions(module):
    """The convolutions with one user that are followed, perhaps after a bias, by a batch norm or a constant scale."""

    def only_user(op):
        return op.results[0].get_user_of_unique_use()

    def has_constant(op):
        return any(nn.constant_of(operand) is not None for operand in op.operands)

    for op in nn.ops_of(nn.entry_of(module).body.block, nn.Conv):
        user = only_user(op)
        if user and user.name == "nn.add" and has_constant(user):
            user = only_user(user)
        if user and user.name in ("nn.batch_norm", "nn.mul", "nn.div") and has_constant(user):
            yield op


def stray_transposes(module):
    """The transposes that neither split attention's heads nor merge them."""
    for op in nn.ops_of(nn.entry_of(module).body.block, nn.Transpose):
        neighbours = [op.operands[0].owner, *(use.operation for use in op.results[0].uses)]
        if not any(getattr(other, "name", "") == "nn.attention" for other in neighbours):
            yield op


def leftovers(name, module):
    counts = count_ops(module)
    if any(scaled_convolutions(module)):
        yield "a scale follows a convolution"
    if name.startswith("minilm") and (counts["layer_norm"], counts["attention"]) != (13, 6):
        yield f"{counts['layer_norm']} layer norms and {counts['attention']} attentions"
    if name.startswith("minilm") and any(stray_transposes(module)):
        yield "a stray transpose"
    if name == "mobilenetv2" and any(counts[op] for op in ("pad", "dim", "gather", "slice", "concat", "transpose")):
        yield "padding or shape arithmetic"


def deep_network(ops):
    """Residual blocks, spelt out as an exporter would, in which most passes have something to do."""
    random = np.random.default_rng(0)

    def block(x):
        centred = x - nn.reduce_mean(x, [2])
        y = centred / nn.sqrt(nn.reduce_mean(centred**2, [2]) + 1e-5)
        y = nn.matmul(nn.reshape(y, [10, 8]), random.normal(size=(8, 16))) + random.normal(size=16)
        y = nn.reshape(y / random.uniform(2, 3, 16), [2, 5, 16])
        gate, y = nn.slice_axis(y, 2, 0, 8), nn.transpose(nn.slice_axis(y, 2, 8, 8), [0, 2, 1])
        return x + nn.transpose(nn.tanh(y), [0, 2, 1]) * (gate * nn.sigmoid(gate))

    x = y = nn.Placeholder(Type((2, 5, 8), np.dtype(np.float32)))
    for _ in range(ops // len(nn.post_order([block(x)], [x]))):
        y = block(y)
    return nn.build_module([("x", x)], [("y", y)])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("zoo", type=Path, help="a folder of NAME.onnx and NAME.npz, from benchmarks/zoo.py")
    parser.add_argument("names", nargs="*", help="the models to time (default: all)")
    arguments = parser.parse_args()
    misses = []

    def measure(name, source):
        seconds, module, patches = declutter(source)
        print(f"{name:<18}{count_ops(source).total():>8}{count_ops(module).total():>8}{patches:>9}{seconds:>9.2f}")
        misses.extend(f"{name}: {leftover}" for leftover in leftovers(name, module))
        return seconds

    print(f"{'graph':<18}{'ops':>8}{'after':>8}{'patches':>9}{'seconds':>9}")
    for name in arguments.names or sorted(path.stem for path in arguments.zoo.glob("*.npz")):
        shapes = {port: array.shape for port, array in np.load(arguments.zoo / f"{name}.npz").items()}
        if measure(name, nnopt.load(arguments.zoo / f"{name}.onnx", shapes=shapes)) > MOST_SECONDS:
            misses.append(f"{name}: more than {MOST_SECONDS} s")
    small, large = (measure(f"deep, {ops:,}", deep_network(ops)) for ops in (2_000, 20_000))
    print(f"ten times the ops take {large / small:.1f} times as long")
    if large > MOST_GROWTH * small:
        misses.append(f"more than {MOST_GROWTH} times as long")
    sys.exit("\n".join(misses) or None)


if __name__ == "__main__":
    main()
