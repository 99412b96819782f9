"""Teach the optimizer a rule and a pass of your own, check them, and compile with them."""

import numpy as np

import nnopt
from nnopt.dialects import nn
from nnopt.rewrite import EXACT, ROUNDING, Pass, Patch, rule, variables

MODEL = b"""
func.func @main(%x: tensor<3x5xf32>) -> tensor<3x5xf32> {
  %sine = nn.sin %x : tensor<3x5xf32>
  %cosine = nn.cos %x : tensor<3x5xf32>
  %product = nn.mul %cosine, %sine : tensor<3x5xf32>
  %whole = nn.floor %x : tensor<3x5xf32>
  %square = nn.square %whole : tensor<3x5xf32>
  %again = nn.round %square : tensor<3x5xf32>
  %y = nn.add %product, %again : tensor<3x5xf32>
  return %y : tensor<3x5xf32>
}
"""

(x,) = variables("x")


@rule(nn.sin(x) * nn.cos(x), numerics=ROUNDING)
def double_the_angle(x):
    return nn.sin(x * 2) * 0.5


class DropNeedlessRounding(Pass):
    """Follows whole numbers through the graph, which no single pattern could."""

    name = "drop-needless-rounding"

    def patches(self, block, trace):
        whole, roundings = set(), (nn.floor, nn.ceil, nn.round_even)
        for op in nn.ops_of(block):
            follows = bool(op.operands) and all(operand in whole for operand in op.operands)
            if op.operator in roundings and follows:
                yield Patch({op.results[0]: nn.Value(op.operands[0])}, numerics=EXACT)
            elif op.operator in roundings or (follows and op.operator in (nn.add, nn.mul, nn.square)):
                whole.add(op.results[0])


def main():
    ours = [double_the_angle, DropNeedlessRounding()]
    print(double_the_angle.equation)

    # The checking mode evaluates both sides of each patch on random inputs, and raises if they differ.
    optimizer = nnopt.Optimizer.declutter().checking()
    for one in ours:
        optimizer.add_pass(one)
    session = optimizer.session()
    session.optimize(nnopt.load(MODEL))
    for step in session.steps:
        print(f"patch {step.number}: {step}")

    data = np.random.default_rng(0).normal(size=(3, 5)).astype(np.float32)
    result = nnopt.compile(MODEL, passes=ours)(data)
    (expected,) = nnopt.evaluate(nnopt.load(MODEL), {"x": data})
    print(f"largest difference from the reference: {np.abs(result - expected).max():.1e}")


if __name__ == "__main__":
    main()
