"""Questions about open dimensions, asked while a graph is imported.

What cannot be proved is answered by the example call, or else by what is likeliest, and the answer becomes a guard.
No example can speak for a size that the model computes, so an answer about one is checked while the model runs. Ops
avoid such questions where they can.
"""

import math
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace

from nnopt.core.errors import ShapeError, Unsupported
from nnopt.core.shapes import dims
from nnopt.core.shapes.dims import Dim, Shape, is_at_least
from nnopt.core.shapes.guards import Guard, assume, collecting_guards
from nnopt.core.shapes.signature import NeedsExample
from nnopt.frontends.common import limits

_UNREACHABLE = 1 << 62
"""No size is this large, so the bounds that exporters write for "to the end" need no guard."""


class Pin(Exception):
    """The import must start again, with these symbols replaced by their sizes in the example, or these inputs fixed."""

    def __init__(self, symbols: Iterable[str], inputs: Iterable[str] = ()) -> None:
        self.symbols, self.inputs = frozenset(symbols), frozenset(inputs)


class Undecidable(Unsupported):
    """Only running the model can answer a question."""

    def __init__(self, symbols: Iterable[str]) -> None:
        super().__init__("it needs a number where the size depends on the data")
        self.symbols = frozenset(symbols)


@dataclass(frozen=True)
class Attempt:
    """One attempt at importing a model, with all that the questions below are answered from.

    A front end walks its graph inside `attempting`, and starts a new attempt whenever `Pin` is raised. Questions come
    from deep inside the forms, so they find the attempt that is under way by themselves, as guards find their list.
    """

    example: Mapping[str, int] | None = None
    """The value of each of the inputs' symbols in the call that the module is for, if there is such a call."""
    may_guess: bool = True
    """Whether an answer may become a guard. An exported file can check none, so there NeedsExample is raised."""
    may_assume: bool = True
    """Whether an answer about a computed size may become a check at run time. If not, Undecidable is raised."""
    answers: list[Guard] = field(default_factory=list)
    """The answers so far that had no proof."""
    computed: dict[str, frozenset[str] | None] = field(default_factory=dict)
    """The symbols that the model computes. Each has the inputs whose values would make it a number, if any would."""


_under_way: ContextVar[Attempt] = ContextVar("attempt")


def _attempt() -> Attempt:
    return _under_way.get()


@contextmanager
def attempting(attempt: Attempt) -> Iterator[Attempt]:
    """The questions in this block are answered from the attempt."""
    token = _under_way.set(attempt)
    try:
        yield attempt
    finally:
        _under_way.reset(token)


def without_assuming() -> AbstractContextManager[Attempt]:
    """A question about a computed size that has no proof raises Undecidable, for the caller to leave to the code."""
    return attempting(replace(_attempt(), may_assume=False))


def on_trial() -> AbstractContextManager[Attempt]:
    """The block's work is dropped if it needs an answer, so it sees no example and its answers are not recorded."""
    return attempting(replace(_attempt(), example=None, may_assume=False, answers=[]))


def example() -> Mapping[str, int]:
    """The sizes in the call that the module is for, which a message may quote. It is empty if there is no call."""
    return _attempt().example or {}


def may_guess() -> bool:
    return _attempt().may_guess


def note_computed(name: str, inputs: frozenset[str] | None) -> None:
    _attempt().computed[name] = inputs


def is_computed(*sizes: Dim) -> bool:
    """Whether any of the sizes depends on a symbol that the model computes."""
    computed = _attempt().computed
    return bool(computed) and not dims.symbols_of(*sizes).isdisjoint(computed)


def inputs_behind(symbols: Iterable[str]) -> frozenset[str] | None:
    """The inputs whose values decide the computed symbols among these, or None if anything else has a say."""
    behind = [_attempt().computed.get(name, frozenset()) for name in symbols]
    return None if None in behind else frozenset().union(*filter(None, behind))


def _example_for(gap: Dim) -> Mapping[str, int] | None:
    """The example that answers a question about `gap`, or None if the likeliest answer must do.

    A size that short inputs decide is never guessed, since those inputs can be fixed.
    """
    if not is_computed(gap):
        return _attempt().example
    if not _attempt().may_assume or inputs_behind(dims.symbols_of(gap)):
        raise need_numbers(gap)
    return None


def _answer(guard: Guard) -> None:
    if not may_guess():
        raise NeedsExample(f"it needs to know whether {guard}")
    _attempt().answers.append(guard)
    assume(guard)


def at_most(dim: Dim, limit: Dim, likely: bool = True) -> Dim:
    """The smaller of the two; `likely` is whether that is `dim`."""
    if is_at_least(dim, limit):
        return limit
    is_unreachable = any(isinstance(side, int) and abs(side) >= _UNREACHABLE for side in (dim, limit))
    if is_unreachable or (may_guess() and not is_computed(dim - limit)):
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
    elif isinstance(a, int) == isinstance(b, int):
        sign = 0
    else:
        sign = 1 if isinstance(b, int) else -1  # the open one is taken for the larger
    _answer(Guard(gap, "==") if sign == 0 else Guard((gap if sign > 0 else -gap) - 1, ">="))
    return sign == 0


def need_numbers(*open_dims: Dim) -> Exception:
    """The exception to raise where these dimensions cannot stay open."""
    symbols = dims.symbols_of(*open_dims)
    if is_computed(*open_dims):
        inputs = inputs_behind(symbols) if _attempt().may_assume else None
        return Pin((), inputs) if inputs else Undecidable(symbols)
    if _attempt().example is None:
        return NeedsExample(f"it needs the size of {', '.join(sorted(symbols))}")
    return Pin(symbols)


def keep_simple(shape: Shape) -> None:
    """Ask for numbers if the shape's formulas have grown too long.

    A formula can double with each op, as can the terms of a product of sums with each axis.
    """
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
    example, guards = _attempt().example, dict[Guard, None]()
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
