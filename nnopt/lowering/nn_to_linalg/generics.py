"""Writing `linalg.generic` ops as loop bodies over indices.

    with function.generic([rows, columns]) as g:
        i, j = g.index
        g.store(y[i, j], g.load(x[j, i + offset]) * 2)

The indexing maps follow from the accesses. An offset that a map cannot hold becomes a slice of the operand, an index
that is not affine becomes `tensor.extract`, and loops of one step are left out.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from xdsl.dialects.builtin import ArrayAttr, IntegerAttr, StringAttr, UnitAttr, i64
from xdsl.ir import Attribute, Block, Region, SSAValue

from nnopt.core import dtypes
from nnopt.core.dtypes import DType
from nnopt.core.program import BAD_INDEX
from nnopt.core.shapes import dims
from nnopt.core.shapes.dims import Dim, Symbolic
from nnopt.core.system.forks import cached_property
from nnopt.dialects import nn
from nnopt.dialects.xdsl_compat.upstream import op_named
from nnopt.lowering.emit.affine_maps import affine_map
from nnopt.lowering.emit.attributes import KIND, Labels
from nnopt.lowering.emit.builder import INDEX, Builder, Cell, segments
from nnopt.lowering.emit.indices import counter, terms_with
from nnopt.lowering.emit.layouts import storage
from nnopt.lowering.emit.numbers import Number
from nnopt.lowering.emit.structured import iterators
from nnopt.lowering.nn_to_linalg import scalars
from nnopt.lowering.nn_to_linalg.tensors import Access, Index, Tensor, roots
from nnopt.schedule.schedule import Schedule


@dataclass
class Generic:
    """This is one `linalg.generic` while its body is written.

    The writer sees only `index`, a symbol for each loop, and loads and stores at any expressions of those. Each load
    becomes an operand with an indexing map and an argument of the body, and each store an output. Nothing is decided
    until all the accesses are known. Then the scheduler learns how each access moves along each loop, and
    `close` and `emit` put the op together. The last `reductions` loops are reductions.
    """

    builder: Builder
    extents: list[Dim]
    reductions: int
    index: list[Dim]
    """This holds a symbol for each loop, or 0 for one that is left out."""
    block: Block = field(default_factory=Block)
    inputs: dict[Access, SSAValue] = field(default_factory=dict)
    outputs: list[tuple[Access, Number]] = field(default_factory=list)
    accesses: list[Access] = field(default_factory=list)
    memo: dict[Any, Number] = field(default_factory=dict)
    schedule: Schedule | None = None
    """The writer of the body may set this, and otherwise a scheduler chooses."""
    _counters: dict[str, Dim] = field(default_factory=dict)
    _operands: list[tuple[Tensor, list[Dim]]] = field(default_factory=list)

    @cached_property
    def loops(self) -> list[Symbolic]:
        return [position for position in self.index if isinstance(position, Symbolic)]

    @property
    def reduction_loops(self) -> int:
        """Counts the reduction loops that are not left out."""
        return len(self.numbers(self.index[len(self.index) - self.reductions :]))

    def numbers(self, positions: Sequence[Dim]) -> list[int]:
        """Gives the numbers by which a schedule refers to these loops."""
        return [self.loops.index(position) for position in positions if isinstance(position, Symbolic)]

    def load(self, access: Access) -> Number:
        element = nn.element_type(storage(access.tensor.dtype))
        self.accesses.append(access)
        if access in self.inputs:
            value = self.inputs[access]
        elif self._split(access) is not None:
            value = self.inputs[access] = self.block.insert_arg(element, len(self.inputs))
        else:
            index = [self.builder.index(self._at_run_time(position)) for position in access.position]
            value = self.builder.pure("tensor.extract", [access.tensor.read(), *index], element)
        return scalars.from_memory(Number(self.builder, value), access.tensor.dtype)

    def store(self, access: Access, value: Number | float) -> None:
        dtype = access.tensor.dtype
        number = value if isinstance(value, Number) else scalars.literal(self.builder, value, dtype)
        self.block.insert_arg(nn.element_type(storage(dtype)), len(self.block.args))
        self.outputs.append((access, scalars.to_memory(number, dtype)))

    def integer(self, position: Dim, dtype: DType = dtypes.I64) -> Number:
        index = Number(self.builder, self.builder.index(self._at_run_time(position)))
        return index.convert("index_cast", nn.element_type(dtype))

    def checked(self, index: Number, dtype: DType, size: Dim, node: int) -> Dim:
        """Checks an index from data, which counts from the end if it is negative. A bad one fails the call and reads 0.

        `node` is the position of the op's source node among the kernel's.
        """
        index, limit = scalars.cast(index, dtype, dtypes.I64), self.integer(size)
        if dtype.kind == "i":
            from_end = index + limit
            index = from_end.compare("ult", limit).choose(from_end, index)
        is_valid = index.compare("ult", limit)
        message = StringAttr(f"{{{node}}}: the index {{value}} is out of range for an axis of {{limit}}")
        self.builder.op("cf.assert", [is_valid.value], [], {"msg": message}).attributes[KIND] = StringAttr(BAD_INDEX)
        return self.position(is_valid.choose(index, 0))

    def below(self, value: Number, size: Dim, node: int) -> Number:
        """Checks that an int64 from data lies from 0 to below `size`. A bad one fails the call, and counts as 0."""
        return self.integer(self.checked(value, np.dtype(np.uint64), size, node))

    def within(self, index: Number, size: Dim) -> Number:
        """Turns a signed integer into an int64 index below `size`. One that is out of range becomes the last."""
        wide = index if index.element == i64 else index.convert("extsi", i64)
        return wide.apply("arith.minui", self.integer(size - 1))

    def position(self, index: Number) -> Dim:
        """Turns an int64 from data into an index, for a caller who knows it to be valid."""
        return self.builder.name(index.convert("index_cast", INDEX).value, from_data=True)

    def _at_run_time(self, position: Dim) -> Dim:
        for number, loop in enumerate(self.loops):
            (name,) = loop.symbols
            if name in dims.symbols_of(position) and name not in self._counters:
                value = self.builder.op("linalg.index", [], [INDEX], {"dim": IntegerAttr(number, i64)}).results[0]
                self._counters[name] = self.builder.name(value)
        return dims.substitute(position, self._counters)

    def _map(self, results: Index) -> Attribute | None:
        numbers = {next(iter(loop.terms)): number for number, loop in enumerate(self.loops)}
        return affine_map(results, numbers.get, lambda: len(numbers))

    def _split(self, access: Access, *, is_output: bool = False) -> tuple[Tensor, list[Dim]] | None:
        """Gives the slice that an access stays in and the index into that, or None if no indexing map can say it.

        An output's slice is no larger than it must be, so that several outputs can be parts of one tensor.
        """
        extents = dict(zip(self.index, self.extents))
        last = {name: extents[loop] - 1 for loop in self.loops for name in loop.symbols}
        starts, sizes, index = [], [], []
        for position, size in zip(access.position, access.tensor.shape, strict=True):
            moving = terms_with(position, last)
            start = position - moving
            if dims.is_from_data(position) or self._map([moving]) is None:
                return None
            follows_one_loop = moving != 0 and moving in extents
            is_box = (follows_one_loop or moving == 0) if is_output else (follows_one_loop and start == 0)
            if isinstance(start, int) and not is_box:
                start, moving = 0, position
            elif dims.bounds(moving)[0] < 0:
                return None
            else:
                size = dims.substitute(moving, last) + 1
            starts.append(start)
            sizes.append(size)
            index.append(moving)
        return access.tensor.sliced(starts, sizes), index

    def close(self) -> None:
        """Ends the body, and settles the operands."""
        self.block.add_op(op_named("linalg.yield").create(operands=[value.value for _, value in self.outputs]))
        splits = [*map(self._split, self.inputs), *(self._split(access, is_output=True) for access, _ in self.outputs)]
        self._operands = [split for split in splits if split is not None]
        assert len(self._operands) == len(splits), "an output's index must be affine"
        # linalg reads the loops' extents off the operands, so a window's size needs a tensor to stand for it.
        unsized = [loop for loop in self.loops if not any(loop in index for _, index in self._operands)]
        if unsized:
            shape = [self.extents[self.index.index(loop)] for loop in unsized]
            place = self.schedule.fetched if self.schedule else 0  # The schedule counts on its first inputs.
            self._operands.insert(place, (Tensor.empty(self.builder, shape, dtypes.I8), [*unsized]))
            self.block.insert_arg(nn.element_type(dtypes.I8), place)

    def emit(self, labels: Labels | None = None) -> None:
        """Writes the op. Each alternative of a nest is written in a branch of its own, with a copy of the body."""
        operands, count = self._operands, len(self._operands) - len(self.outputs)
        values = [tensor.read() for tensor, _ in operands]
        reductions = self.reduction_loops
        properties = {
            "indexing_maps": ArrayAttr([self._map(index) or UnitAttr() for _, index in operands]),
            "iterator_types": iterators(len(self.loops) - reductions, reductions),
            **segments(values[:count], values[count:]),
        }
        body = Region(self.block) if self.block.parent is None else self.block.parent.clone()
        op = self.builder.op("linalg.generic", values, [value.type for value in values[count:]], properties, [body])
        op.attributes.update(labels or {})
        for (tensor, _), result in zip(operands[count:], op.results):
            tensor.write(result)

    @property
    def written(self) -> list[Cell]:
        """Gives what a branch must carry in order to hold this op."""
        return roots(*(access.tensor for access, _ in self.outputs))


def stride_along(address: Dim, loop: Symbolic) -> Dim | None:
    """Gives the distance that an address moves with each step of a loop, or None if that varies."""
    stride: Dim = 0
    for monomial, factor in dims.terms_of(address).items():
        others = tuple(atom for atom in monomial if loop.symbols.isdisjoint(atom.symbols))
        if len(others) < len(monomial):
            if len(monomial) - len(others) > 1 or loop.atom not in monomial:
                return None
            stride = stride + dims.from_terms({others: factor})
    return stride


def loop_symbols(extents: Sequence[Dim]) -> list[Dim]:
    return [0 if extent == 1 else counter(f"i{number}", 0, extent) for number, extent in enumerate(extents)]
