"""Tries a rewrite on numbers where the formulas do not go: open sizes, long axes, high ranks and extreme values.

The graphs are the small ones over again, twisted: first the plainest, in each way in turn, and then any, at random. The
constants of each are changed in place, which costs little for as long as a guard refuses them, and so a guard's own
answers can lead the way to the edge of what it accepts.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import cycle
from random import Random
from typing import Any

import numpy as np
from xdsl.dialects.builtin import ModuleOp

from nnopt.core import dtypes
from nnopt.core.dtypes import Array
from nnopt.core.shapes import dims
from nnopt.core.shapes.dims import Dim
from nnopt.dialects import nn
from nnopt.rewrite.proof import suspects
from nnopt.rewrite.proof.choices import Picker, varied
from nnopt.rewrite.proof.examples import ops_in
from nnopt.rewrite.proof.inputs import KINDS_OF_DATA, MOST_ELEMENTS, Inputs
from nnopt.rewrite.proof.instances import Style, Twist, instance_of
from nnopt.rewrite.proof.parameters import HIGHEST_RANK, every_dtype
from nnopt.rewrite.proof.trials import Crashed, Trials
from nnopt.rewrite.rules import Rule

_LONG_AXIS, _LONGEST_AXIS = 300, 70_001
"""These lengths pass the counts that 8 and 16 bits can hold."""
_MOST_NAMED_SIZES = 4
"""The plainest graph is stretched to this many of the sizes that a rule's code names, for each unit of effort."""
_ALL_OPEN = Twist({place: dims.symbol(name) for place, name in enumerate("abcdefgh")})
_OPENED_GRAPHS = 30

# Work is counted in calls of the rewrite on one small op, so that a verdict is the same on every machine.
RANDOM_WORK = 2000
_WORK_OF_A_GRAPH, _WORK_OF_A_VALUE, _ELEMENTS_PER_WORK, _OPS_PER_WORK = 4, 0.3, 5000, 3
_CHANGES_OF_CONSTANTS, _ENOUGH_ACCEPTED, _MOST_WORK_OF_A_CHANGE = 32, 4, 15
"""The constants of one graph are changed this often, unless the rewrite accepts enough of the changes first."""


class Probes:
    """Each public method raises Refuted, or else ends when its work is done. `effort` multiplies that work."""

    def __init__(self, trials: Trials, effort: int) -> None:
        self.trials, self.rewrite, self.effort = trials, trials.rewrite, effort
        self.random, self.numbers = Random(0), np.random.default_rng(0)
        self.inputs = Inputs(self.rewrite, self.random, self.numbers)
        self.work = 0.0
        self.firings = 0
        self.crash: Crashed | None = None
        """The first exception of the rewrite's own code. It is kept for the end, since a wrong value says more."""

    def try_examples(self) -> None:
        """Tries the rewrite's examples with their sizes left open."""
        examples = [nn.module_from(*example) for example in self.rewrite.examples]
        limit = self.work + self.effort * RANDOM_WORK / 4
        for count, example in enumerate(cycle(examples)):
            if count >= len(examples) and self.work >= limit:
                break
            module = example.clone()
            fires = self._try(module, ops_in(module), KINDS_OF_DATA)
            self._vary_constants(module, ops_in(module), fires)

    def try_each_twist(self, rule: Rule, style: Style, script: list[int]) -> None:
        """Twists one graph in each single way, so that none of these is left to chance."""
        for twist in self._twists_of_shapes():
            if (module := self._instance(rule, Picker(script), style, twist)) is not None:
                self._try(module, ops_in(module)[-1:], ["ones", "ordinary"])
        for dtype in every_dtype():
            if (module := self._instance(rule, Picker(script), style, Twist(dtypes={0: dtype}))) is not None:
                roots = ops_in(module)[-1:]
                fires = self._try(module, roots, ["special", "extreme", "named", "scaled"])
                self._try_special_constants(module, roots)
                for _ in range(self.effort):
                    fires = self._vary_constants(module, roots, fires)

    def try_open_sizes(self, rule: Rule, style: Style, firing: Sequence[list[int]], idle: Sequence[list[int]]) -> None:
        """Opens all the sizes of many small graphs, since a rule often takes a branch of its own for an open size.

        If that makes the rule fire on a graph that it left alone before, it has such a branch, and gets more of those.
        """

        def try_opened(scripts: Sequence[list[int]], most: int) -> int:
            chosen = self.random.sample(scripts, min(len(scripts), self.effort * most))
            modules = (self._instance(rule, Picker(script), style, _ALL_OPEN) for script in chosen)
            return sum(self._try(each, ops_in(each)[-1:], ["ordinary"] * 3) for each in modules if each is not None)

        try_opened(firing, _OPENED_GRAPHS)
        if try_opened(idle, _OPENED_GRAPHS):
            try_opened(idle, 10 * _OPENED_GRAPHS)

    def try_at_random(self, rule: Rule, style: Style, firing: Sequence[list[int]], idle: Sequence[list[int]]) -> None:
        """Twists the small graphs that these scripts make: those on which the rule fired, and the others.

        Where a twist makes the rule fire on one of the others, that is a start for further twists.
        """
        random, found = self.random, list[tuple[list[int], Twist]]()
        limit = self.work + self.effort * RANDOM_WORK
        while self.work < limit:
            if found and random.random() < 0.3:
                script, twist = random.choice(found)
                is_known = True
            else:
                is_known = bool(firing) and (not idle or random.random() < 0.6)
                scripts = firing if is_known else idle or [[]]
                script, twist = scripts[int(len(scripts) * random.random() ** 2)], Twist()  # the plainest come first
            script = [*script, *random.choices([0, 0, 0, 0, 1, 2, 3], k=8)]  # a twisted graph may take more choices
            picker = varied(script, random) if random.random() < 0.3 else Picker(script)
            if (module := self._instance(rule, picker, style, twist := self._twisted(twist))) is None:
                continue
            roots = ops_in(module)[-1:]
            fires = self._try(module, roots, random.sample(KINDS_OF_DATA, 3))
            if random.random() < 0.5:
                fires = self._vary_constants(module, roots, fires)
            if fires and not is_known:
                found.append((picker.taken, twist))

    # Graphs

    def _instance(self, rule: Rule, picker: Picker, style: Style, twist: Twist) -> ModuleOp | None:
        self.work += _WORK_OF_A_GRAPH
        return instance_of(rule.pattern, picker, style._replace(twist=twist), self.numbers)

    def _twists_of_shapes(self) -> Iterator[Twist]:
        yield _ALL_OPEN
        for rank in range(5, HIGHEST_RANK + 1):
            yield Twist(rank=rank, new_sizes=[2] * rank)
        named = self.inputs.named_sizes[-self.effort * _MOST_NAMED_SIZES :]
        sizes: list[Dim] = [dims.symbol("n"), _LONG_AXIS, *named, *(size + 1 for size in named)]
        for place in range(3):
            for size in sizes:
                yield Twist({place: size})
            for changes in {}, {0: dtypes.F16}:
                yield Twist({**dict.fromkeys(range(4), 1), place: _LONGEST_AXIS}, changes)

    def _twisted(self, twist: Twist) -> Twist:
        """The twist with one change more, and now and then with several."""
        random = self.random
        match random.choice(["open", "open", "long", "long", "rank", "dtype", "dtype", "operands", "nothing"]):
            case "open":
                share = random.choice([0.3, 0.6, 1])
                names = "abcdefgh" if random.random() < 0.8 else "nnnnnnnn"
                opened = {place: dims.symbol(name) for place, name in enumerate(names) if random.random() < share}
                twist = twist._replace(sizes={**twist.sizes, **opened})
            case "long":
                places = random.sample(range(4), random.choice([1, 1, 2]))
                twist = twist._replace(sizes={**twist.sizes, **dict.fromkeys(places, self.inputs.long_size())})
            case "rank":
                ranks = [5, 5, 6, 7, HIGHEST_RANK]
                twist = twist._replace(
                    rank=random.choice(ranks), new_sizes=random.choices([1, 2, 2, 3], k=HIGHEST_RANK)
                )
            case "dtype":
                twist = twist._replace(
                    dtypes={**twist.dtypes, random.choice([0, 0, 1, 2]): random.choice(every_dtype())}
                )
            case "operands":
                place = random.randrange(3)
                if random.random() < 0.7:
                    twist = twist._replace(constant_operands={*twist.constant_operands, place})
                else:
                    twist = twist._replace(repeats_operands=True)
        return self._twisted(twist) if random.random() < 0.4 else twist

    # Constants

    def _try_special_constants(self, module: ModuleOp, roots: list[nn.Op]) -> None:
        """Fills each constant in turn with NaN, infinity, zero and their like, of which the reals know nothing."""
        for op in _constants_in(module):
            old = _array_of(op)
            for number in suspects.special(old.dtype):
                _put(op, np.full(old.shape, number, old.dtype))
                self._try(module, roots, ["ordinary"])
            _put(op, old)

    def _vary_constants(self, module: ModuleOp, roots: list[nn.Op], fires: bool) -> bool:
        """Tries other constants, and tells whether the rewrite has fired by now, as `fires` does for the present ones.

        Once it has, a change that it refuses is undone.
        """
        if not (constants := _constants_in(module)):
            return fires
        accepted, limit = 0, self.work + _MOST_WORK_OF_A_CHANGE * _CHANGES_OF_CONSTANTS
        for _ in range(_CHANGES_OF_CONSTANTS):
            op = self.random.choice(constants)
            old = _array_of(op)
            _put(op, new := self._changed(old))
            if self._try(module, roots, ["ordinary", self.random.choice(KINDS_OF_DATA[1:])]):
                accepted, fires = accepted + 1, True
                if self.random.random() < 0.5:
                    _put(op, old)
            elif fires:
                if self.random.random() < 0.15:
                    self._try_edge(module, roots, op, old, new)
                _put(op, old)
            if accepted == _ENOUGH_ACCEPTED or self.work > limit:
                break
        return fires

    def _changed(self, old: Array) -> Array:
        """A constant with one number throughout, with one element changed, or with all drawn anew."""
        if (old == old.flat[0]).all() or self.random.random() < 0.3:
            return np.full(old.shape, self._number_for(old), old.dtype)
        if self.random.random() < 0.4:
            return suspects.at_random(old.dtype, old.shape, self.numbers)
        new = old.copy()
        new.flat[self.random.randrange(old.size)] = self._number_for(old)
        return new

    def _number_for(self, old: Array) -> Any:
        dtype, named = old.dtype, self.random.choice(self.inputs.named or [1])
        match self.random.choice(["named", "near", "near", "own", "extreme", "special", "random", "random", "random"]):
            case "named":
                options = suspects.held_by(dtype, [named])
            case "near":
                options = suspects.around(dtype, [named])
            case "own":
                options = suspects.around(dtype, [old.flat[0].item()])
            case "extreme":
                options = suspects.extremes(dtype, old.size, self.inputs.largest)
            case "special":
                options = suspects.special(dtype)
            case _:
                return suspects.at_random(dtype, (), self.numbers)
        return self.random.choice(list(options)) if options.size else suspects.at_random(dtype, (), self.numbers)

    def _try_edge(self, module: ModuleOp, roots: list[nn.Op], op: nn.Op, accepted: Array, refused: Array) -> None:
        """Bisects between two constants of one number each, and tries the last that the rewrite accepts."""
        if not all(np.isfinite(x).all() and (x == x.flat[0]).all() for x in (accepted, refused)):
            return
        inside, outside = accepted.flat[0], refused.flat[0]

        def accepts(number: Any) -> bool:
            _put(op, np.full(accepted.shape, number, accepted.dtype))
            return self._try(module, roots, [])

        if dtypes.is_float(accepted.dtype) and not accepts(np.nextafter(inside, outside)):
            return  # it is a literal of the pattern, or the edge itself
        while (middle := suspects.between(inside, outside)) is not None:
            inside, outside = (middle, outside) if accepts(middle) else (inside, middle)
        _put(op, np.full(accepted.shape, inside, accepted.dtype))
        self._try(module, roots, ["ordinary", "named", "scaled"])

    # Comparing

    def _try(self, module: ModuleOp, roots: list[nn.Op], kinds: Sequence[str]) -> bool:
        """Whether the rewrite fires. If so, both sides are compared on each of these kinds of data."""
        function = nn.entry_of(module)
        self.work += max(len(function.body.block.ops) / _OPS_PER_WORK, 1) * len(roots)
        try:
            change = self.trials.change(module, roots)
        except Crashed as crash:
            self.crash = self.crash or crash
            return False
        if not change.pairs:
            return False
        self.firings += 1
        for kind in kinds:
            if (sizes := self.inputs.sizes(function)) is None:
                break
            values = self.trials.check(module, change, self.inputs.feeds(function, sizes, kind), sizes)
            self.work += sum(_WORK_OF_A_VALUE + x.size / _ELEMENTS_PER_WORK for x in values.known.values())
        return True


def _constants_in(module: ModuleOp) -> list[nn.Op]:
    constants = (op for op in ops_in(module) if isinstance(op.operator, nn.Constant))
    return [op for op in constants if 0 < _array_of(op).size <= MOST_ELEMENTS]


def _array_of(op: nn.Op) -> Array:
    assert isinstance(op.operator, nn.Constant)
    return op.operator.value.array


def _put(op: nn.Op, array: Array) -> None:
    op.operator = nn.Constant(nn.WeightsAttr.of(array))
