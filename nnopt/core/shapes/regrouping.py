"""What a reshape does to axes: which runs of old axes become which runs of new ones."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import accumulate, pairwise
from operator import mul
from typing import NamedTuple, TypeVar

from nnopt.core.shapes.dims import Dim, Shape, is_static, product

T = TypeVar("T")


class AxisRuns(NamedTuple):
    """Runs of axes that hold the same elements. A unit axis that comes or goes is a group with one empty side."""

    old: range
    new: range


class Regrouping:
    """A reshape from `old` to `new`, cut into the smallest groups of axes that hold the same elements on both sides.

    From `[2, 3, 4]` to `[6, 2, 2]` there are two groups: `[2, 3]` becomes `[6]`, and `[4]` becomes `[2, 2]`.
    """

    def __init__(self, old: Shape, new: Shape) -> None:
        self.old, self.new = old, new
        self.groups: list[AxisRuns] = []
        i = j = 0
        while i < len(old) or j < len(new):
            a, b = (len(old), len(new)) if 0 in old else _first_group(old[i:], new[j:])
            self.groups.append(AxisRuns(range(i, i + a), range(j, j + b)))
            i, j = i + a, j + b

    @property
    def solid_groups(self) -> list[tuple[list[int], list[int]]]:
        """The groups without their axes of size 1."""
        solid = (
            ([axis for axis in old if self.old[axis] != 1], [axis for axis in new if self.new[axis] != 1])
            for old, new in self.groups
        )
        return [(old, new) for old, new in solid if old or new]

    @property
    def is_affine(self) -> bool:
        """Whether indices convert by constants alone, as when only the outermost axis of each group is open."""
        return all(
            is_static([*(self.old[axis] for axis in old[1:]), *(self.new[axis] for axis in new[1:])])
            for old, new in self.solid_groups
        )

    def group_of(self, axis: int) -> AxisRuns:
        return next(group for group in self.groups if axis in group.new)

    def old_axis(self, axis: int) -> int | None:
        """The old axis that is this new one and nothing more."""
        old, new = self.group_of(axis)
        return old[0] if len(old) == len(new) == 1 else None

    def old_axes(self, axes: Iterable[int]) -> tuple[int, ...] | None:
        """The old axes that together are these new ones and nothing more."""
        wanted = set(axes)
        touched = [group for group in self.groups if wanted & set(group.new)]
        is_whole = all(wanted >= set(group.new) for group in touched)
        return tuple(axis for group in touched for axis in group.old) if is_whole else None

    def old_operand_shape(self, shape: Shape) -> Shape | None:
        """For an operand that broadcasts to the new shape, the shape in which it broadcasts to the old one."""
        shape = (1,) * (len(self.new) - len(shape)) + shape
        result: Shape = ()
        for old, new in self.groups:
            if all(shape[axis] == 1 for axis in new):
                result += (1,) * len(old)
            elif all(shape[axis] == self.new[axis] for axis in new):
                result += self.old[old.start : old.stop]
            else:
                return None
        return result

    def per_old_axis(self, values: Sequence[T], neutral: T) -> tuple[T, ...] | None:
        """A parameter with an entry for each new axis, rewritten with one for each old axis.

        It gives None unless the parameter is `neutral` on every axis that the reshape changes.
        """
        kept = {self.old_axis(axis): value for axis, value in enumerate(values) if value != neutral}
        return None if None in kept else tuple(kept.get(axis, neutral) for axis in range(len(self.old)))

    def before_transpose(self, perm: tuple[int, ...]) -> list[int] | None:
        """If the old shape comes from a transpose, the order in which the new axes lie in its operand.

        None if the reshape merges axes that only the transpose brought together.
        """
        solid = sorted(perm[axis] for axis, dim in enumerate(self.old) if dim != 1)
        starts: dict[AxisRuns, int] = {}
        for group in self.groups:
            places = [solid.index(perm[axis]) for axis in group.old if self.old[axis] != 1]
            if any(b != a + 1 for a, b in pairwise(places)):
                return None
            starts[group] = solid[places[0]] if places else perm[group.old[0]] if group.old else -1
        return [axis for group in sorted(self.groups, key=starts.__getitem__) for axis in group.new]


def _first_group(old: Shape, new: Shape) -> tuple[int, int]:
    """How many leading axes of each shape make up the first group."""
    if old[:1] == new[:1]:
        return 1, 1
    if old[:1] == (1,):
        return 1, 0
    if new[:1] == (1,):
        return 0, 1
    sizes = list(accumulate(new, mul))
    ends = ((count, sizes.index(size) + 1) for count, size in enumerate(accumulate(old, mul), 1) if size in sizes)
    return next(ends, (len(old), len(new)))


def flatten(index: Sequence[Dim], shape: Sequence[Dim]) -> Dim:
    return sum((position * product(shape[axis + 1 :]) for axis, position in enumerate(index)), 0)


def unflatten(position: Dim, shape: Sequence[Dim]) -> list[Dim]:
    """The digits of `position`. Flattening them again cancels the divisions."""
    index: list[Dim] = []
    for dim in reversed(shape[1:]):
        quotient = position // dim if dim != 0 else 0
        index.insert(0, position - quotient * dim)
        position = quotient
    return [position, *index] if shape else []


def reshaped_index(index: Sequence[Dim], old: Shape, new: Shape) -> Sequence[Dim]:
    result: list[Dim] = [0] * len(new)
    for before, after in Regrouping(old, new).solid_groups:
        flat = flatten([index[axis] for axis in before], [old[axis] for axis in before])
        for axis, position in zip(after, unflatten(flat, [new[axis] for axis in after])):
            result[axis] = position
    return result
