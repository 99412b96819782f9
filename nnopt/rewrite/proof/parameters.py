"""The small parameters that suit an operator on a given first operand, and the operands that it then needs."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import MISSING, fields
from functools import cache
from itertools import combinations, permutations
from typing import Any

from nnopt.core import dtypes
from nnopt.core.errors import ShapeError
from nnopt.core.shapes import dims
from nnopt.core.shapes.dims import Dim, Shape
from nnopt.dialects import nn
from nnopt.rewrite.proof.choices import Picker

HIGHEST_RANK = 8

_BY_ANNOTATION: dict[str, list[Any]] = {"bool": [False, True], "int": [1, 2, 0], "float": [0.25, 1.0, 3.0, 0.0]}
_RARE: dict[str, list[Any]] = {"int": [3, 6, 17], "float": [1e-5, 1e-12, -1.0, 6.0, 1e4]}


def size(pick: Picker) -> int:
    return pick([2], [3, 1], [0, 4], [5, 6, 8, 16, 64])


def reshaped(shape: Shape, pick: Picker) -> Shape:
    """Another shape of as many elements: neighbours merge, a unit axis comes or goes, or the sizes change places."""
    merges = [(*shape[:i], shape[i] * shape[i + 1], *shape[i + 2 :]) for i in reversed(range(len(shape) - 1))]
    units = [(*shape[:i], 1, *shape[i:]) for i in reversed(range(len(shape) + 1))]
    others = [tuple(dim for dim in shape if dim != 1), shape[::-1], (dims.product(shape),), shape]
    return pick([], list(dict.fromkeys([*merges, *units, *others])))


def narrowed(shape: Shape) -> list[Shape]:
    """Some shapes that broadcast to this one, apart from itself."""
    along = [(dim, *[1] * (len(shape) - axis - 1)) for axis, dim in enumerate(shape)]
    across = [(*shape[:axis], 1, *shape[axis + 1 :]) for axis in range(len(shape))]
    return [each for each in dict.fromkeys([(), *along[::-1], *across]) if each != shape]


def permutation(rank: int, pick: Picker) -> nn.Axes:
    if rank > 4:  # there are too many to list, so a few pairs of axes change places
        perm = list(range(rank))
        for _ in range(pick([1], [2, rank])):
            one = pick([], range(rank - 1, 0, -1))
            other = pick([], range(one - 1, -1, -1))
            perm[one], perm[other] = perm[other], perm[one]
        return tuple(perm)
    others = sorted(permutations(range(rank)), key=lambda perm: (perm == tuple(range(rank)), perm))
    return pick([], others[:5], others[5:])


def equation(rank: int, pick: Picker) -> str:
    left, rows = "abcdefghijkl"[:rank], "abcdefghijkl"[: max(rank - 1, 0)]
    last = left[-1:]
    usual = [
        f"{left},{last}n->{rows}n",
        f"{left},n{last}->{rows}n",
        f"{left},{rows[:-1]}n{last}->{rows}n",
        f"{left},{rows[:-1]}{last}n->{rows}n",
        f"{left},{left[:1]}n->n{left[1:]}",
        f"{left},{last}n->n{rows}",
    ]
    odd = [
        f"{left},{last}->{rows}",
        f"{left},{left}->{left}",
        f"{left},{left[-2:]}n->{left[:-2]}n",
        f"{left},n->{rows}n",
        f"{left},{last}mn->{rows}n",
        f"{left},{last}{last}->{rows}",
        f"{rows}{left[:1]},{left[:1]}n->n{rows[1:]}",
    ]
    return pick([], list(dict.fromkeys(usual)), odd)


class Parameters:
    """Chooses each of an operator's parameters that is not given, in the light of the others.

    A parameter such as `axis` is chosen by the method `_axis`, or by its annotation if there is no such method.
    """

    def __init__(
        self, kind: type[nn.Operator], given: Mapping[str, Any], x: Shape, pick: Picker, twisted: Callable[[Dim], Dim]
    ) -> None:
        """`twisted` is shown each size that is free to choose, and gives the one to take."""
        self.kind, self.chosen, self.x, self.pick, self.twisted = kind, dict(given), x, pick, twisted
        self.is_conv = issubclass(kind, nn.Conv)

    def __getitem__(self, name: str) -> Any:
        if name not in self.chosen:
            self.chosen[name] = getattr(self, f"_{name}", lambda: self._by_annotation(name))()
        return self.chosen[name]

    def operator(self) -> nn.Operator:
        return self.kind(**{field.name: self[field.name] for field in fields(self.kind)})

    def _by_annotation(self, name: str) -> Any:
        field = next(field for field in fields(self.kind) if field.name == name)
        options = _BY_ANNOTATION.get(annotation := getattr(field.type, "__name__", str(field.type)), [])
        if not (options := list(dict.fromkeys([field.default, *options] if field.default is not MISSING else options))):
            raise ShapeError(f"nothing is known of the parameter {name}")
        return self.pick([], options, rare=_RARE.get(annotation, []))

    def _shape(self) -> Shape:
        if self.kind is nn.Reshape:
            return reshaped(self.x, self.pick)
        wider = tuple(self.twisted(self.pick([], [2, 1])) if dim == 1 else dim for dim in self.x)
        return self.pick([], [(self.twisted(2), *wider), wider, (1, *wider)])

    def _perm(self) -> nn.Axes:
        return permutation(len(self.x), self.pick)

    def _axis(self) -> int:
        nn.check(self.x, "a scalar has no axis")
        return self.pick([], range(len(self.x) - 1, -1, -1))

    def _over(self) -> nn.Axes:
        axes = range(len(self.x))
        several = [some for count in (2, 3, 0) for some in combinations(axes, count)]
        many = [tuple(axes), tuple(axes[1:])] if len(axes) > 3 else []
        return self.pick([], [(axis,) for axis in reversed(axes)], several, rare=many)

    def _step(self) -> int:
        return self.pick([1], [2, -1], rare=[3, -2, 5])

    def _length(self) -> Dim:
        nn.check(self["axis"] < len(self.x), "there is no such axis")
        return self.x[self["axis"]]

    def _start(self) -> Dim:
        length = self._length()
        if isinstance(length, int):
            length = max(length, 1)
            skipped: list[Dim] = [0, 1, 2, 3, 4, 5, length // 2, length - 1] if length > 6 else [*range(length)]
        else:
            skipped = [0, 1, 2, length - 1, length // 2]
        starts: list[Dim] = skipped if self["step"] > 0 else [length - 1 - count for count in skipped]
        return self.pick(starts[:2], starts[2:6], rare=starts[6:])

    def _size(self) -> Dim:
        length, start, step = self._length(), self["start"], self["step"]
        room = dims.maximum(length - start, 0) if step > 0 else dims.minimum(start + 1, length)
        most = dims.ceil_div(room, abs(step))
        if not isinstance(most, int):
            usual: list[Dim] = [1, most]
            return self.pick(usual, [most - 1], [0])
        return self.pick(list(dict.fromkeys([min(most, 1), most])), [most - 1] if most > 2 else [], [0])

    def _count(self) -> Dim:
        return self.pick([], [1, self._length()])

    def _equation(self) -> str:
        return equation(len(self.x), self.pick)

    def _combine(self) -> str:
        return self.pick([], ["add", "mul"])

    def _winograd(self) -> int:
        return self.pick([0], nn.WINOGRAD_TILES)

    def _groups(self) -> int:
        return self.pick([1], [2], rare=[3, 4])

    def _slides(self) -> Shape:
        """The sizes of the axes that have an entry in each parameter."""
        return self.x if not self.is_conv else self.x[1:-1] if self["channels_last"] else self.x[2:]

    def _per_axis(self, last: Callable[[], int], other: Callable[[], int]) -> Shape:
        count = len(self._slides())
        return tuple(last() if axis == count - 1 else other() for axis in range(count))

    def _strides(self) -> Shape:
        return self._per_axis(lambda: self.pick([1], [2], rare=[3]), lambda: self.pick([1], [], [2], [3]))

    _dilations = _strides

    def _low(self) -> Shape:
        first = [1, 0] if self.kind is nn.Pad else [0, 1]
        return self._per_axis(lambda: self.pick([], first, [2], [3, 5]), lambda: self.pick([0], [1], rare=[2, 3]))

    _high = _low

    def _window(self) -> Shape:
        window, slides = [], self._slides()
        for axis, (dim, low, high, gap) in enumerate(zip(slides, self["low"], self["high"], self["dilations"])):
            room = dims.bounds(dim + low + high)[1]
            usual, wide = ([n for n in taps if (n - 1) * gap < room] for taps in ((2, 1, 3), (4, 5, 7)))
            window.append(self.pick([], (usual if axis == len(slides) - 1 else sorted(usual)) or [1], rare=wide))
        return tuple(window)

    def second_shape(self) -> Shape:
        """The shape of the second operand, for the operators in which that is not free to broadcast."""
        x, pick = self.x, self.pick
        if issubclass(self.kind, nn.Einsum):
            left, right, _ = self.kind(self["equation"]).terms
            sizes = dict(zip(left, x))
            return tuple(sizes[c] if c in sizes else sizes.setdefault(c, self.twisted(size(pick))) for c in right)
        if issubclass(self.kind, nn.MatMul):
            matrix = (*x[-1:], self.twisted(size(pick)))
            return pick([(*x[:-2], *matrix)], [matrix, x[-1:], (*[1] * len(x[:-2]), *matrix), (2, *x[:-2], *matrix)])
        if self.is_conv:
            nn.check(len(x) >= 3, "it needs an image")
            return (self.twisted(size(pick)), x[-1 if self["channels_last"] else 1] // self["groups"], *self["window"])
        if issubclass(self.kind, nn.Concat):
            return nn.with_dim(x, self["axis"], self.twisted(pick([self._length()], [1, 0])))
        if issubclass(self.kind, nn.Gather | nn.Scatter):
            return pick([], [(1,), (), (2,), (3,)], [(2, 2), (0,)])
        return x[1:2] if issubclass(self.kind, nn.BatchNorm) else () if self.kind is nn.Pad else x


@cache
def every_dtype() -> list[dtypes.DType]:
    first = ["f32", "i32", "f64", "f16", "ui8", "i1", "i16"]
    return [dtypes.dtype_spelled(name) for name in dict.fromkeys([*first, *dtypes.NUMPY_NAMES])]
