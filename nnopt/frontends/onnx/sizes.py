"""Questions about open dimensions, asked while a graph is imported.

What cannot be proved is answered by the example call, or else by what is likeliest, and the answer becomes a guard.
No example can speak for a size that the model computes, so an answer about one is checked while the model runs. Ops
avoid such questions where they can.
"""

import math
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar

from nnopt.core.errors import ShapeError, Unsupported
from nnopt.core.shapes import dims
from nnopt.core.shapes.dims import Dim, Shape, is_at_least
from nnopt.core.shapes.guards import Guard, assume, collecting_guards
from nnopt.core.shapes.signature import NeedsExample
from nnopt.onnx import limits

_UNREACHABLE = 1 << 62
"""No size is this large, so the bounds that exporters write for "to the end" need no guard."""

_example: ContextVar[Mapping[str, int] | None] = ContextVar("example", default=None)
_answers: ContextVar[list[Guard] | None] = ContextVar("answers", default=None)
_may_guess: ContextVar[bool] = ContextVar("may_guess", default=True)
_may_assume: ContextVar[bool] = ContextVar("may_assume", default=True)
_computed: ContextVar[dict[str, frozenset[str] | None]] = ContextVar("computed")
"""For each computed symbol: the inputs whose values could be fixed to make it a number, if any could."""


class Pin(Exception):
    """The import must start again, with these symbols replaced by their sizes in the example, or these inputs fixed."""

    def __init__(self, symbols: Iterable[str], inputs: Iterable[str] = ()) -> None:
        self.symbols, self.inputs = frozenset(symbols), frozenset(inputs)


class Undecidable(Unsupported):
    """Only running the model can answer a question."""

    def __init__(self, symbols: Iterable[str]) -> None:
        super().__init__("it needs a number where the size depends on the data")
        self.symbols = frozenset(symbols)


@contextmanager
def noting_computed() -> Iterator[None]:
    """For one attempt at a model."""
    token = _computed.set({})
    try:
        yield
    finally:
        _computed.reset(token)


def note_computed(name: str, inputs: frozenset[str] | None) -> None:
    _computed.get()[name] = inputs


def is_computed(*sizes: Dim) -> bool:
    return bool(computed := _computed.get(None)) and not dims.symbols_of(*sizes).isdisjoint(computed or ())


def inputs_behind(symbols: Iterable[str]) -> frozenset[str] | None:
    """Those whose values decide the computed symbols among these; None if anything else has a say."""
    behind = [_computed.get({}).get(name, frozenset()) for name in symbols]
    return None if None in behind else frozenset().union(*filter(None, behind))


@contextmanager
def without_assuming() -> Iterator[None]:
    """A question about a computed size that has no proof raises Undecidable, for the caller to leave to the code."""
    token = _may_assume.set(False)
    try:
        yield
    finally:
        _may_assume.reset(token)


def _example_for(gap: Dim) -> Mapping[str, int] | None:
    """To answer a question by. A size that short inputs decide is no matter for guessing, since they can be fixed."""
    if not is_computed(gap):
        return _example.get()
    if not _may_assume.get() or inputs_behind(dims.symbols_of(gap)):
        raise need_numbers(gap)
    return None


@contextmanager
def answering_from(example: Mapping[str, int] | None) -> Iterator[list[Guard]]:
    """Gives the answers that had no proof, as they are made."""
    answers: list[Guard] = []
    tokens = _example.set(example), _answers.set(answers)
    try:
        yield answers
    finally:
        _example.reset(tokens[0])
        _answers.reset(tokens[1])


@contextmanager
def never_guessing() -> Iterator[None]:
    """For export, where no guard can be checked: a question that has no proof raises NeedsExample."""
    token = _may_guess.set(False)
    try:
        yield
    finally:
        _may_guess.reset(token)


def may_guess() -> bool:
    return _may_guess.get()


def _answer(guard: Guard) -> None:
    if not _may_guess.get():
        raise NeedsExample(f"it needs to know whether {guard}")
    if (answers := _answers.get()) is not None:
        answers.append(guard)
    assume(guard)


def at_most(dim: Dim, limit: Dim, likely: bool = True) -> Dim:
    """The smaller of the two; `likely` is whether that is `dim`."""
    if is_at_least(dim, limit):
        return limit
    if (_may_guess.get() and not is_computed(dim - limit)) or any(
        isinstance(side, int) and abs(side) >= _UNREACHABLE for side in (dim, limit)
    ):
        return dim if at_least(limit, dim, likely) else limit
    return dims.minimum(dim, limit)


def at_least(a: Dim, b: Dim, likely: bool = True) -> bool:
    """Whether `a >= b`."""
    gap = a - b
    if isinstance(gap, int):
        return gap >= 0
    if abs(offset := gap.terms.get((), 0)) >= _UNREACHABLE:
        return offset > 0
    if (proved := is_at_least(gap, 0)) or is_at_least(-1, gap):
        return proved
    example = _example_for(gap)
    answer = likely if example is None else dims.evaluate(gap, example) >= 0
    _answer(Guard(gap if answer else -1 - gap, ">="))
    return answer


def same(a: Dim, b: Dim) -> bool:
    """Whether `a == b`. Two open dimensions are likely to be equal; an open one and a number are not."""
    gap = a - b
    if gap == 0 or is_at_least(gap, 1) or is_at_least(-1, gap):
        return gap == 0
    if (example := _example_for(gap)) is not None:
        sign = dims.evaluate(gap, example)
    else:
        sign = isinstance(b, int) - isinstance(a, int)
    _answer(Guard(gap, "==") if sign == 0 else Guard((gap if sign > 0 else -gap) - 1, ">="))
    return sign == 0


def need_numbers(*open_dims: Dim) -> Exception:
    """What to raise where symbols cannot be kept."""
    symbols = dims.symbols_of(*open_dims)
    if is_computed(*open_dims):
        inputs = inputs_behind(symbols) if _may_assume.get() else None
        return Pin((), inputs) if inputs else Undecidable(symbols)
    if _example.get() is None:
        return NeedsExample(f"it needs the size of {', '.join(sorted(symbols))}")
    return Pin(symbols)


def keep_simple(shape: Shape) -> None:
    """A formula can double with each op, as can the terms of a product of sums with each axis."""
    terms = math.prod(len(dims.terms_of(dim)) or 1 for dim in shape if not isinstance(dim, int))
    if terms > limits.FORMULA_PARTS**2 or any(dims.parts_in(dim) > limits.FORMULA_PARTS for dim in shape):
        raise need_numbers(*shape)


def number(dim: Dim) -> int:
    if not isinstance(dim, int):
        raise need_numbers(dim)
    return dim


def numbers(shape: Iterable[Dim]) -> tuple[int, ...]:
    if not dims.is_static(shape := tuple(shape)):
        raise need_numbers(*shape)
    return dims.static(shape)


@contextmanager
def checked_against_example(shapes: Iterable[Shape]) -> Iterator[None]:
    """Pin the symbols of a guard from this block that the example breaks. Most often a size is 0, or broadcasts.

    If the block finds that `shapes` do not fit, their symbols are pinned too: numbers may fit, or else say why not.
    The other guards are passed on even if the block fails, since the answers that they stand for are remembered.
    """
    example, guards = _example.get(), dict[Guard, None]()
    broken: frozenset[str] = frozenset()
    try:
        with collecting_guards() as guards:
            yield
    except ShapeError:
        broken = dims.symbols_of(*(dim for shape in shapes for dim in shape)).intersection(example or ())
        if example is None or not broken:
            raise
    finally:
        for guard in guards:
            if example is None or is_computed(guard.value) or guard.holds(example):
                assume(guard)
            else:
                broken = broken or guard.symbols
    if example is not None and broken:
        raise Pin([name for name in broken if example[name] <= 1] or broken)
