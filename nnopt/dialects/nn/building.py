"""A module from a Python function that computes with expressions."""

from collections.abc import Callable, Mapping, Sequence
from operator import index
from typing import Any

import numpy as np
from xdsl.dialects.builtin import ModuleOp

from nnopt.core.dtypes import is_supported
from nnopt.core.errors import Error
from nnopt.core.shapes import dims
from nnopt.core.shapes.dims import Dim
from nnopt.core.shapes.types import Type
from nnopt.dialects.nn.attributes import WeightsAttr
from nnopt.dialects.nn.emission import post_order
from nnopt.dialects.nn.ir import Op
from nnopt.dialects.nn.module import build_module
from nnopt.dialects.nn.operator import Constant, Expr, Placeholder, plain_dtype, stored


def module_from(function: Callable[..., Any], inputs: Mapping[str, Any]) -> ModuleOp:
    """Calls the function with a placeholder for each input, by name. Each input is given as a dtype and a shape."""
    placeholders = {name: Placeholder(_type(name, given)) for name, given in inputs.items()}
    outputs = _named(function(**placeholders))
    for part in post_order(outputs.values()):
        if part.types is None or (isinstance(part, Placeholder) and part not in placeholders.values()):
            raise Error("an output depends on a pattern's variable, or on an input of another function")
    module = build_module(list(placeholders.items()), list(outputs.items()))
    for op in module.walk():
        if isinstance(op, Op) and isinstance(op.operator, Constant):  # a module owns its weights
            array = op.operator.value.array
            own = np.broadcast_to(stored(array).copy(), array.shape)
            op.operator = Constant(WeightsAttr.of(own))
    return module


def _type(name: str, given: Any) -> Type:
    try:
        dtype, shape = given
        if isinstance(shape, Sequence) and not isinstance(shape, str):
            sizes = tuple(_dim(dim, f"{name}_{axis}") for axis, dim in enumerate(shape))
            if is_supported(dtype := plain_dtype(dtype)):
                return Type(sizes, dtype)
    except (Error, TypeError, ValueError):
        pass
    raise Error(f"the input '{name}' must be a dtype and a shape, as in ('float32', ['batch', 4]); got {given!r}")


def _dim(given: Any, fresh: str) -> Dim:
    """A name is an open dimension, and None one that has no name."""
    if given is None or (isinstance(given, str) and given[:1] not in ("", "%")):
        return dims.symbol(given or fresh)
    if (size := index(given)) < 0:
        raise ValueError
    return size


def _named(results: Any) -> dict[str, Expr]:
    if not isinstance(results, Mapping):
        results = {f"output{i}": x for i, x in enumerate(results if isinstance(results, list | tuple) else [results])}
    if not results or not all(isinstance(name, str) and isinstance(x, Expr) for name, x in results.items()):
        raise Error("the function must return an expression, a list of them, or a dictionary of them by name")
    return dict(results)
