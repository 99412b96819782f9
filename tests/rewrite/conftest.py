import numpy as np
import pytest

from nnopt.core.shapes.types import Type
from nnopt.dialects import nn


@pytest.fixture
def build():
    """A module of float32 inputs with these shapes, and the outputs that `function` gives for them."""

    def build(function, *shapes):
        inputs = [nn.Placeholder(Type(tuple(shape), np.dtype("float32"))) for shape in shapes]
        outputs = function(*inputs)
        outputs = outputs if isinstance(outputs, list) else [outputs]
        for index, expr in enumerate(nn.post_order(outputs)):
            if isinstance(expr, nn.Apply):
                expr.source_nodes = (f"{expr.operator.name}{index}",)
        return nn.build_module(list(zip("xyz", inputs)), [(f"out{i}", expr) for i, expr in enumerate(outputs)])

    return build


@pytest.fixture
def op_names():
    return lambda module: [op.operator.name for op in module.walk() if isinstance(op, nn.Op) and op.operands]
