"""The numbers at which a rewrite is most likely to be wrong: the extremes of a dtype, and those that its code names."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache, lru_cache
from types import CodeType, FunctionType
from typing import Any

import numpy as np

from nnopt.core import dtypes
from nnopt.core.dtypes import BOOL, Array, DType
from nnopt.dialects import nn
from nnopt.rewrite import patterns
from nnopt.rewrite.rules import Rewrite, Rule

DEEPEST_CALL = 2
"""Numbers are sought in a rule's functions, and in those that they reach through this many calls."""
HEADROOM = 16
"""Extreme floats are this many times below the largest, for each term of a sum, as any sum may be reordered."""


def numbers_named_by(rewrite: Rewrite) -> list[int | float]:
    """The numbers in the code of its guards, its body and its views. A bound that a guard tests is usually one."""
    functions: list[Callable[..., Any]] = [*(guard.function for guard in rewrite.guards), rewrite.function]
    if isinstance(rewrite, Rule):
        views = (part.view for part in _parts_of(rewrite.pattern) if isinstance(part, patterns.ViewApply))
        functions += (case.read.function for view in views for case in view.cases)
    return sorted({number for function in functions for number in _numbers_in(function, DEEPEST_CALL)})


def literals_of(rewrite: Rewrite) -> Iterator[float]:
    """The finite numbers that its pattern spells."""
    for part in _parts_of(rewrite.pattern) if isinstance(rewrite, Rule) else ():
        match part:
            case patterns.Near(number, _):
                yield number
            case nn.Apply(operator=nn.Constant(value=nn.WeightsAttr() as literal)) if np.isfinite(literal.array).all():
                yield literal.array.item()


def _parts_of(pattern: nn.Expr) -> Iterator[nn.Expr]:
    """The pattern and all that is in it, the cases of its views included."""
    yield pattern
    cases = pattern.view.cases if isinstance(pattern, patterns.ViewApply) else []
    for part in (*patterns.children(pattern), *(case.pattern for case in cases)):
        yield from _parts_of(part)


def _numbers_in(thing: object, calls: int, names: dict[str, Any] | None = None) -> Iterator[int | float]:
    """`names` are the globals of the function that a piece of code belongs to."""
    parts: Iterable[object] = ()
    if isinstance(thing, int | float | np.integer | np.floating) and -math.inf < thing < math.inf:
        yield int(thing) if isinstance(thing, int | np.integer) else float(thing)
    elif isinstance(thing, tuple | list | set | frozenset | dict):
        parts = [part for part in thing if isinstance(part, int | float | np.number)]
    elif isinstance(thing, range):
        parts = (thing.start, thing.stop)
    elif isinstance(thing, CodeType) and names is not None:
        parts = (*thing.co_consts, *(names.get(name) for name in thing.co_names))
    elif isinstance(thing, FunctionType) and calls >= 0:
        calls, names, parts = calls - 1, thing.__globals__, [thing.__code__, *(thing.__defaults__ or ())]
        for cell in thing.__closure__ or ():
            with suppress(ValueError):  # the variable has no value yet
                parts.append(cell.cell_contents)
    for part in parts:
        yield from _numbers_in(part, calls, names)


def held_by(dtype: DType, numbers: Iterable[int | float]) -> Array:
    """Those of the numbers that the dtype has, each once. A float dtype rounds them."""
    if dtypes.is_float(dtype):
        array = np.array([number for number in numbers if isinstance(number, float) or abs(number) < 2**1023], float)
        bits = array.astype(dtype).view(f"u{dtype.itemsize}")
        return np.array(list(dict.fromkeys(bits.tolist())), bits.dtype).view(dtype)
    low, high = dtypes.limits(dtype)
    return np.array(list(dict.fromkeys(int(number) for number in numbers if low <= number <= high)), dtype)


def around(dtype: DType, numbers: Sequence[int | float]) -> Array:
    """The numbers, and others on both sides of each, near and far."""
    found = [y for x in numbers for y in (x, -x, x + 1, x - 1, x + 2, x - 2, x * 2, x * 3, x / 2)]
    if dtypes.is_float(dtype):
        eps = float(dtypes.float_info(dtype).eps)
        found += [x * (1 + sign * share) for x in numbers for share in (eps, 0.01, 0.25) for sign in (1, -1)]
    return held_by(dtype, found)


@lru_cache(maxsize=256)
def extremes(dtype: DType, terms: int = 1, bound: float = math.inf) -> Array:
    """The largest and the smallest finite values of both signs, and steps on the way there. No float passes `bound`."""
    if not dtypes.is_float(dtype):
        powers = [2**bits + offset for bits in (7, 8, 15, 16, 24, 31, 32, 53, 63) for offset in (-1, 0, 1)]
        return held_by(dtype, [*dtypes.limits(dtype), *powers, *(-power for power in powers)])
    limits = dtypes.float_info(dtype)
    largest = min(max(float(limits.max) / (HEADROOM * terms), 16), bound)
    least = max(float(limits.smallest_normal), 1 / bound)
    sizes = [largest, largest**0.75, largest**0.4, least, least**0.75, least / 4, 1.5 / float(limits.eps), 100, 1000]
    return held_by(dtype, [sign * size for size in sizes if size <= largest for sign in (1, -1)])


@cache
def special(dtype: DType) -> Array:
    return held_by(
        dtype, [np.nan, np.inf, -np.inf, 0.0, -0.0] if dtypes.is_float(dtype) else [0, *dtypes.limits(dtype)]
    )


def at_random(dtype: DType, shape: tuple[int, ...], random: np.random.Generator) -> Array:
    """Numbers of any size that the dtype has, with a leaning towards small ones."""
    if dtype == BOOL:
        return np.asarray(random.random(shape) < 0.5)
    if dtypes.is_integer(dtype):
        low, high = dtypes.limits(dtype)
        most = 2 ** int(random.choice([3, 4, 5, 7, int(random.integers(8 * dtype.itemsize)) + 1]))
        return np.asarray(random.integers(max(int(low), -most), min(int(high), most), shape, dtype, endpoint=True))
    if random.random() < 0.4:
        return np.asarray(random.integers(-16, 33, shape) / random.choice([1, 1, 2, 10])).astype(dtype)
    bits = random.choice([3, 10, dtypes.float_info(dtype).maxexp * 3 // 4])
    return np.asarray(random.normal(size=shape) * 2 ** random.uniform(-bits, bits)).astype(dtype)


def between(a: Any, b: Any) -> Any | None:
    """The value in the middle of all that lie between two finite ones, or None if they are neighbours."""
    dtype = a.dtype
    if not dtypes.is_float(dtype):
        return dtype.type((int(a) + int(b)) // 2) if abs(int(a) - int(b)) > 1 else None
    unsigned = np.dtype(f"u{dtype.itemsize}")
    # The bits of floats without their sign count them in order.
    one, other = (int(np.array(abs(x)).view(unsigned)) * (-1 if x < 0 else 1) for x in (a, b))
    if abs(one - other) <= 1:
        return None
    middle = (one + other) // 2
    size = np.array(abs(middle), unsigned).view(dtype)[()]
    return -size if middle < 0 else size
