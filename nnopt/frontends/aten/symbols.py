"""PyTorch's symbolic numbers, as open dimensions where they are sizes and as scalars where they are not."""

import operator
from collections.abc import Callable, Mapping
from functools import reduce
from typing import Any

from nnopt.core.dtypes import BOOL, F64, I64
from nnopt.core.errors import Unsupported
from nnopt.core.shapes import dims
from nnopt.core.shapes.dims import Dim
from nnopt.dialects import nn
from nnopt.dialects.nn import Expr
from nnopt.frontends.aten.tensors import SYMBOLIC, formula_of
from nnopt.frontends.common import forms
from nnopt.frontends.common.computed import Computed, scalar_of


def _folding(function: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    return lambda *parts: reduce(function, parts)


def _real(x: Expr) -> Expr:
    return forms.cast(x, F64)


def _floor_divide(a: Expr, b: Expr) -> Expr:
    return (a - forms.floor_mod(a, b)) / b


_ON_SIZES: dict[str, Callable[..., Dim]] = {
    "Add": _folding(operator.add),
    "Mul": _folding(operator.mul),
    "FloorDiv": operator.floordiv,
    "CleanDiv": operator.floordiv,
    "Mod": operator.mod,
    "PythonMod": operator.mod,
    "Max": dims.maximum,
    "Min": dims.minimum,
    "Identity": lambda a: a,
}
_ON_SCALARS: dict[str, Callable[..., Expr]] = {
    **{name: _folding(f) for name, f in [("Add", nn.add), ("Mul", nn.mul), ("Max", nn.maximum), ("Min", nn.minimum)]},
    **{"And": _folding(nn.bit_and), "Or": _folding(nn.bit_or), "Not": nn.bit_not, "Abs": nn.absolute},
    **dict.fromkeys(["FloorDiv", "CleanDiv"], _floor_divide),
    **dict.fromkeys(["Mod", "PythonMod"], forms.floor_mod),
    **dict.fromkeys(["Pow", "PowByNatural", "FloatPow"], nn.power),
    **dict.fromkeys(["IntTrueDiv", "FloatTrueDiv"], lambda a, b: _real(a) / _real(b)),
    **dict.fromkeys(["FloorToInt", "floor"], lambda a: nn.cast(nn.floor(_real(a)), I64)),
    **dict.fromkeys(["CeilToInt", "ceiling"], lambda a: nn.cast(nn.ceil(_real(a)), I64)),
    "RoundToInt": lambda a: nn.cast(nn.round_even(_real(a)), I64),
    "TruncToInt": lambda a: forms.cast(a, I64),
    "ToFloat": _real,
    "Identity": lambda a: a,
    **{
        f"OpaqueUnaryFn_{f.name}": lambda a, f=f: f(_real(a))
        for f in (nn.sqrt, nn.exp, nn.log, nn.sin, nn.cos, nn.tanh)
    },
    "OpaqueUnaryFn_log2": lambda a: nn.log(_real(a)) / nn.log(nn.constant(2.0)),
    **{"Equality": nn.equal, "Unequality": lambda a, b: nn.bit_not(nn.equal(a, b))},
    **{"StrictLessThan": operator.lt, "LessThan": operator.le},
    **{"StrictGreaterThan": operator.gt, "GreaterThan": operator.ge},
}


def size_from(formula: Any, known: Mapping[Any, Dim]) -> Dim | None:
    """The formula as an open dimension, or None if it needs another symbol or more than the arithmetic of sizes."""
    if formula.is_Integer:
        return int(formula)
    if formula in known:
        return known[formula]
    parts = [size_from(part, known) for part in formula.args]
    return _of_sizes(type(formula).__name__, parts)


def _of_sizes(kind: str, parts: list[Any]) -> Dim | None:
    if not all(isinstance(part, int | dims.Symbolic) for part in parts):
        return None
    if kind in ("Pow", "PowByNatural") and parts[1] in range(1, 9):
        return dims.product([parts[0]] * parts[1])
    return _ON_SIZES[kind](*parts) if kind in _ON_SIZES else None


class Symbols:
    """The values that PyTorch's symbols have in the module, from which any formula over them is worked out."""

    def __init__(self, sizes: dict[Any, Dim], computed: Computed) -> None:
        self.values: dict[Any, Dim | Expr] = dict(sizes)
        self._computed = computed

    def bind(self, number: Any, value: Dim | Expr) -> None:
        """Give a traced number this value, if it is a plain symbol that has none yet."""
        if isinstance(number, SYMBOLIC) and (formula := formula_of(number)).is_Symbol:
            self.values.setdefault(formula, value)

    def has_values_for(self, number: Any) -> bool:
        return formula_of(number).free_symbols <= self.values.keys()

    def value(self, number: Any) -> Any:
        """What a traced number is in the module: a Python number, an open dimension or a scalar expression."""
        return self._value(formula_of(number)) if isinstance(number, SYMBOLIC) else number

    def size(self, number: Any) -> Dim:
        return self._computed.size(self._value(formula_of(number))) if isinstance(number, SYMBOLIC) else number

    def _value(self, formula: Any) -> Any:
        kind = type(formula).__name__
        if formula in self.values:
            return self.values[formula]
        if not formula.free_symbols:
            if formula.is_integer:
                return int(formula)
            return bool(formula) if formula.is_Boolean else float(formula)
        if formula.is_Symbol:
            raise Unsupported(f"nothing gives a value to the size {formula}")
        if kind == "Piecewise":
            return self._first_case(formula.args)
        return self._applied(kind, [self._value(part) for part in formula.args])

    def _first_case(self, cases: Any) -> Any:
        """The value of the first pair of a value and a condition that holds. The last condition always does."""
        *earlier, (value, _) = ([self._value(part) for part in case] for case in cases)
        for chosen, condition in reversed(earlier):
            value = nn.select(scalar_of(condition, BOOL), scalar_of(chosen), scalar_of(value))
        return value

    def _applied(self, kind: str, parts: list[Any]) -> Dim | Expr:
        if (size := _of_sizes(kind, parts)) is not None:
            return size
        if kind not in _ON_SCALARS:
            raise Unsupported(f"the function {kind} of a size is not supported")
        scalars = [scalar_of(x, BOOL if isinstance(x, bool) else F64 if isinstance(x, float) else I64) for x in parts]
        is_real = any(x.dtype == F64 for x in scalars)
        return _ON_SCALARS[kind](*(map(_real, scalars) if is_real else scalars))
