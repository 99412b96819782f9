"""The checking mode: evaluates both sides of each patch in NumPy, on random inputs."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np
from xdsl.dialects.func import FuncOp
from xdsl.ir import OpResult, SSAValue

from nnopt import reference
from nnopt.core import dtypes
from nnopt.core.dtypes import Array
from nnopt.core.errors import Error
from nnopt.core.shapes import dims
from nnopt.dialects import nn
from nnopt.rewrite.patch import Numerics, Patch

ULPS = {Numerics.EXACT: 32, Numerics.ROUNDING: 1024, Numerics.ASSUMES_FINITE: 1024}
"""The difference allowed, in rounding errors of the largest finite result."""
HALF_ULPS = 8
MOST_COMPUTED = 4096
"""Random inputs that compute a larger size are not used."""


class Sample:
    """One set of random inputs for a function, and the values that follow from it, computed on demand."""

    def __init__(self, function: FuncOp, seed: int, integers: range, special: Sequence[float] = ()) -> None:
        self.random = np.random.default_rng(seed)
        self.integers, self.special = integers, special
        signature = nn.signature_of(function)
        self.definitions = _definitions_in(function)
        self.values: dict[SSAValue, Array] = {
            argument: signature.fixed[port.name]
            for argument, port in zip(function.args, signature.inputs)
            if port.name in signature.fixed
        }
        for attempt in range(4096):
            self.sizes = {name: int(self.random.integers(1, 8 + attempt // 8)) for name in signature.symbols}
            if all(guard.holds(self.sizes) for guard in signature.guards):
                return
        raise Error("the checking mode found no sizes that satisfy the function's guards; pin its shapes")

    def evaluate(self, wanted: Iterable[SSAValue]) -> list[Array] | None:
        """The arrays of these values, or None if the inputs do not suit the graph, as when an index is out of range."""
        wanted = list(wanted)
        pending = wanted.copy()
        while pending:
            value = pending[-1]
            if value in self.values:
                pending.pop()
            elif unknown := self._undefined_in(value):
                if (size := self.values.get(self.definitions[unknown[0]])) is None:
                    pending.append(self.definitions[unknown[0]])
                elif size > MOST_COMPUTED:
                    return None
                else:
                    self.sizes[unknown[0]] = int(size)
            elif not isinstance(value, OpResult) or isinstance(nn.operator_of(value), nn.Opaque | nn.While):
                self.values[value] = self._draw(value)  # a loop need not end on random data
            elif missing := [operand for operand in value.op.operands if operand not in self.values]:
                pending += missing
            else:
                try:
                    results = reference.evaluate_op(value.op, [self.values[x] for x in value.op.operands], self.sizes)
                except Error:
                    return None
                self.values.update(zip(value.op.results, results))
        return [self.values[value] for value in wanted]

    def _undefined_in(self, value: SSAValue) -> list[str]:
        """The computed symbols that a value needs and that have no size yet, apart from those of its own regions."""
        if not self.definitions:
            return []
        ops = [op for op in value.op.walk() if isinstance(op, nn.Op)] if isinstance(value, OpResult) else []
        used = dims.symbols_of(*nn.type_of(value).shape).union(*map(nn.symbols_used_by, ops))
        return sorted(used & self.definitions.keys() - self.sizes.keys() - set(map(nn.symbol_defined_by, ops)))

    def forget_users(self, changed: Iterable[SSAValue]) -> None:
        pending = list(changed)
        while pending:
            for use in pending.pop().uses:
                pending += [result for result in use.operation.results if self.values.pop(result, None) is not None]

    def _draw(self, value: SSAValue) -> Array:
        shape, dtype = nn.type_of(value).bound(self.sizes)
        size = dims.static(shape)
        if dtype == dtypes.BOOL:
            return np.asarray(self.random.random(size) < 0.5)
        if dtypes.is_integer(dtype):
            low = self.integers.start if dtype.kind == "i" else 0
            return np.asarray(self.random.integers(low, self.integers.stop, size)).astype(dtype)
        array = np.array(self.random.normal(0, 2, size))
        if array.size:
            array.flat[self.random.integers(array.size, size=len(self.special))] = self.special
        return array.astype(dtype)


def _definitions_in(function: FuncOp) -> dict[str, SSAValue]:
    return {name: op.results[0] for op in function.walk() if (name := nn.symbol_defined_by(op))}


class Checker:
    """Call `before` and `after` around each patch to one function."""

    def __init__(self, function: FuncOp) -> None:
        # Wide integers test arithmetic; narrow ones are still valid where they serve as indices.
        finite = [Sample(function, 0, range(-9, 10)), Sample(function, 1, range(2)), Sample(function, 2, range(1))]
        with_nan = [*finite, Sample(function, 3, range(2), [np.nan])]
        self.samples = {
            Numerics.LOSSY: [],
            Numerics.ASSUMES_FINITE: finite,
            Numerics.ROUNDING: with_nan,
            Numerics.EXACT: [*with_nan, Sample(function, 4, range(2), [np.inf, -np.inf])],
        }

    def note_definitions(self, function: FuncOp) -> None:
        """Call it when a patch has brought in a symbol."""
        for sample in self.samples[Numerics.EXACT]:
            sample.definitions = _definitions_in(function)

    def before(self, patch: Patch) -> None:
        self.expected = [sample.evaluate(patch.replacements) for sample in self.samples[patch.numerics]]
        for sample in self.samples[Numerics.EXACT]:
            sample.forget_users(patch.replacements)

    def after(self, patch: Patch, values: Sequence[SSAValue]) -> str | None:
        """What is wrong with the new values, if anything."""
        for sample, expected in zip(self.samples[patch.numerics], self.expected):
            if expected is None:
                continue
            if (actual := sample.evaluate(values)) is None:
                return "the replacement fails on inputs that the original accepts"
            for old, new in zip(expected, actual):
                if (wrong := _mismatches(old, new, patch.numerics)).any():
                    at = tuple(map(int, np.argwhere(wrong)[0]))
                    return f"the replacement gives {new[at]} at {list(at)}, where the original gives {old[at]}"
        return None


def _mismatches(old: Array, new: Array, numerics: Numerics) -> Array:
    if not dtypes.is_float(old.dtype):
        return np.asarray(old != new)
    ulps = HALF_ULPS if dtypes.is_half(old.dtype) else ULPS[numerics]
    tolerance = ulps * float(dtypes.float_info(old.dtype).eps)
    old, new = old.astype(np.float64), new.astype(np.float64)
    finite = np.isfinite(old)
    close = np.isclose(new, old, rtol=0, atol=tolerance * np.abs(old[finite]).max(initial=0), equal_nan=True)
    return np.asarray(~close & finite if numerics is Numerics.ASSUMES_FINITE else ~close)
