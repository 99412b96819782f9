"""Building lowered IR: loops, index arithmetic from dimension expressions, and scalar or vector ops.

The builder shares equal ops and puts each in the outermost loop that has its operands. It uses affine ops wherever
MLIR's rules allow, and falls back on scf, arith and memref where an index multiplies two variables or comes from data.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache, lru_cache, reduce

from xdsl.dialects.builtin import (
    DYNAMIC_INDEX,
    AffineMapAttr,
    DenseArrayBase,
    FloatAttr,
    IndexType,
    IntegerAttr,
    IntegerType,
    StringAttr,
    UnitAttr,
    VectorType,
    i32,
    i64,
)
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue

from nnopt.core.program import ALIGNMENT
from nnopt.core.shapes import dims
from nnopt.core.shapes.dims import Atom, Dim, Monomial, Symbolic
from nnopt.dialects.lowered import OPS, SizeOp
from nnopt.dialects.xdsl_compat.creation import create_op
from nnopt.dialects.xdsl_compat.upstream import op_named
from nnopt.lowering.emit.affine_maps import affine_map
from nnopt.lowering.emit.attributes import PARALLEL, SYMBOL, Labels
from nnopt.lowering.emit.indices import counter
from nnopt.lowering.emit.layouts import Layout, memref_type

INDEX = IndexType()
_OURS = {kind.name: kind for kind in OPS}
_FUNCTIONS = {"floordiv": "arith.floordivsi", "min": "arith.minsi", "max": "arith.maxsi"}


@dataclass(eq=False)
class Cell:
    """A cell is a variable. A loop that carries it gives it the block's argument, and then the loop's result."""

    value: SSAValue


@dataclass
class _Level:
    block: Block
    known: dict[Hashable, SSAValue] = field(default_factory=dict)


@cache
def vector_type(element: Attribute, width: int) -> Attribute:
    """A vector of one lane is the scalar itself."""
    return VectorType(element, [width]) if width > 1 else element


def width_of(value: SSAValue) -> int:
    return value.type.shape.data[0].data if isinstance(value.type, VectorType) else 1


def is_tile(value: SSAValue) -> bool:
    """Says whether it is a vector of two dimensions, which holds the totals of a product's register tile."""
    return isinstance(value.type, VectorType) and len(value.type.shape) == 2


def element_of(value: SSAValue) -> Attribute:
    """Gives the type of a scalar, or of the elements of a vector, a tensor or a memref."""
    return getattr(value.type, "element_type", value.type)


def shape_of(value: SSAValue) -> tuple[int, ...]:
    """Gives the shape of a tensor or a memref, as its type spells it."""
    return value.type.get_shape()  # type: ignore[attr-defined]


def itemsize_of(value: SSAValue) -> int:
    return element_of(value).bitwidth // 8  # type: ignore[attr-defined]


@lru_cache(maxsize=4096)
def integers(values: tuple[int, ...], type: IntegerType = i64) -> Attribute:
    return DenseArrayBase.from_list(type, values)


def blocks_in(op: Operation) -> list[Block]:
    return [block for region in op.regions for block in region.blocks]


def segments(*lists: Sequence[object]) -> dict[str, Attribute]:
    """Gives the property that tells an op's lists of operands apart."""
    return {"operandSegmentSizes": integers(tuple(map(len, lists)), i32)}


class Builder:
    """Builds the body of one function."""

    def __init__(self, symbols: Sequence[str] = (), *, converts_halves: bool = False) -> None:
        self.block, self.converts_halves = Block(), converts_halves
        self.labels: list[Labels] = []
        self.in_loop = False
        """It is set inside a loop, where work is not shared among threads again."""
        self._levels = [_Level(self.block)]
        self._floor = 0
        self._depths: dict[int, int] = {}
        """This maps the `id` of each value to the depth of the block that defines it."""
        self._symbols: dict[str, SSAValue] = {}
        self._affine_counters: set[str] = set()
        self._nested: set[str] = set()
        for name in symbols:
            self.bind(name, self.argument(INDEX, {SYMBOL: StringAttr(name)}))

    def bind(self, name: str, value: SSAValue, *, is_nested: bool = False) -> None:
        """An affine map cannot take a symbol that is defined inside a loop or a branch."""
        self._symbols[name] = value
        if is_nested:
            self._nested.add(name)
        else:
            self._nested.discard(name)

    def define(self, name: str, size: SSAValue) -> None:
        """Gives a symbol the value of an i64, for the rest of the block."""
        op = SizeOp.create(operands=[size], result_types=[INDEX], attributes={"symbol": StringAttr(name)})
        self.bind(name, self.add(op).results[0], is_nested=self.depth > 0)

    def argument(self, type: Attribute, labels: Labels, position: int | None = None) -> SSAValue:
        position = len(self.labels) if position is None else position
        self.labels.insert(position, labels)
        return self.block.insert_arg(type, position)

    # Placing ops

    @property
    def depth(self) -> int:
        return len(self._levels) - 1

    def add(self, op: Operation, depth: int | None = None) -> Operation:
        """Appends an op to the innermost open block, or to an outer one, just before the loop that is being built."""
        depth = self.depth if depth is None else depth
        self._levels[depth].block.add_op(op)
        for result in op.results:
            self._depths[id(result)] = depth
        return op

    def op(
        self,
        name: str,
        operands: Sequence[SSAValue] = (),
        types: Sequence[Attribute] = (),
        properties: Mapping[str, Attribute] | None = None,
        regions: Sequence[Region] = (),
        depth: int | None = None,
    ) -> Operation:
        kind = _OURS.get(name) or op_named(name)
        return self.add(create_op(kind, operands, types, properties or {}, regions), depth)

    def shared(self, key: Hashable, depth: int, make: Callable[[], SSAValue]) -> SSAValue:
        """Gives the value that `make` gave for this key, for as long as the block at `depth` is open."""
        known = self._levels[depth].known
        if key not in known:
            known[key] = make()
        return known[key]

    def depth_of(self, *values: SSAValue) -> int:
        deepest = 0
        for value in values:
            depth = self._depths.get(id(value), 0)
            if depth > deepest:
                deepest = depth
        return deepest

    def home_of(self, values: Sequence[SSAValue], index: Sequence[Dim] = ()) -> int:
        """Gives the depth of the outermost block that has these values and indices, and lies within the barrier."""
        return max(self._floor, self.depth_of(*values, *(self._symbols[name] for name in dims.symbols_of(*index))))

    def pure(
        self, name: str, operands: Sequence[SSAValue], type: Attribute, properties: Labels | None = None
    ) -> SSAValue:
        """Writes an op that has no effects, unless an equal one is in scope already."""
        is_arithmetic = type is INDEX and name != "arith.index_cast"
        may_pass_barriers = is_arithmetic or (name == "vector.broadcast" and _is_constant(operands[0]))
        depth = self.depth_of(*operands) if may_pass_barriers else self.home_of(operands)
        key = (name, id(type), *map(id, operands), *map(id, (properties or {}).values()))
        return self.shared(key, depth, lambda: self.op(name, operands, [type], properties, depth=depth).results[0])

    @contextmanager
    def inside(self, block: Block, *, barrier: bool = False) -> Iterator[None]:
        """Builds into a region's block. Nothing but constants and indices is moved out past a barrier."""
        self._levels.append(_Level(block))
        self.enter(*block.args)
        floor, self._floor = self._floor, self.depth if barrier else self._floor
        yield
        self._floor = floor
        self._levels.pop()

    @contextmanager
    def barrier(self) -> Iterator[None]:
        floor, self._floor = self._floor, self.depth
        yield
        self._floor = floor

    def enter(self, *arguments: SSAValue) -> None:
        self._depths.update(dict.fromkeys(map(id, arguments), self.depth))

    # Constants and vectors

    def constant(self, value: float, type: Attribute) -> SSAValue:
        key = repr(value), type.name, getattr(type, "bitwidth", 0)

        def make() -> SSAValue:
            return self.op("arith.constant", [], [type], {"value": _number(value, type, key)}, depth=0).results[0]

        return self.shared(key, 0, make)

    def widen(self, value: SSAValue, width: int) -> SSAValue:
        if width_of(value) == width:
            return value
        return self.pure("vector.broadcast", [value], vector_type(value.type, width))

    def lanewise(
        self, name: str, operands: Sequence[SSAValue], element: Attribute, properties: Labels | None = None
    ) -> SSAValue:
        """Writes an arith or math op, on vectors if any operand is one."""
        width = max(map(width_of, operands))
        if width > 1:
            operands = [self.widen(operand, width) for operand in operands]
            name, properties = ("vector.fma", None) if name == "math.fma" else (name, properties)
        return self.pure(name, operands, vector_type(element, width), properties)

    def lane(self, vector: SSAValue, lane: int) -> SSAValue:
        if width_of(vector) == 1:
            return vector
        return self.pure("vector.extract", [vector], element_of(vector), {"static_position": integers((lane,))})

    def shuffle(self, vector: SSAValue, lanes: Sequence[int], other: SSAValue | None = None) -> SSAValue:
        """The lanes of `other` are numbered after those of `vector`."""
        if len(lanes) == 1:
            return self.lane(vector, lanes[0])
        type = vector_type(element_of(vector), len(lanes))
        return self.pure("vector.shuffle", [vector, other or vector], type, {"mask": integers(tuple(lanes))})

    # Indices

    def name(self, value: SSAValue, start: Dim = 0, stop: Dim | None = None, *, from_data: bool = False) -> Symbolic:
        """Makes a symbol for an `index` value that is not negative."""
        label = str(len(self._symbols))
        symbol = dims.local(label, from_data=from_data) if stop is None else counter(label, start, stop)
        self._symbols.update(dict.fromkeys(symbol.symbols, value))
        return symbol

    def affine(self, results: Sequence[Dim]) -> tuple[AffineMapAttr, list[SSAValue]] | None:
        """Gives a map for these indices if there is one. Its operands are counters of affine loops, or open sizes."""
        terms: dict[Monomial, int] = {}

        def position(term: Monomial) -> int | None:
            is_counter = len(term) == 1 and term[0].name in self._affine_counters
            if is_counter or not any(atom.locals or self._nested & atom.symbols for atom in term):
                return terms.setdefault(term, len(terms))
            return None

        attribute = affine_map(results, position, terms.__len__)
        return None if attribute is None else (attribute, [self._product(term) for term in terms])

    def index(self, dim: Dim) -> SSAValue:
        def compute() -> SSAValue:
            if isinstance(dim, int):
                return self.constant(dim, INDEX)
            form = self.affine([dim]) if dim.atom is None and len(dim.terms) <= _MOST_MAP_TERMS else None
            if form is not None:
                return self.pure("affine.apply", form[1], INDEX, {"map": form[0]})
            terms = [self._product(monomial, factor) for monomial, factor in dim.terms.items()]
            return self._binary("arith.addi", sorted(terms, key=self.depth_of))

        return self.shared(dim, 0 if isinstance(dim, int) else self.depth, compute)

    def _binary(self, name: str, values: Sequence[SSAValue]) -> SSAValue:
        return reduce(lambda a, b: self.pure(name, [a, b], INDEX), values)

    def _product(self, monomial: Monomial, factor: int = 1) -> SSAValue:
        if factor == 1 == len(monomial) and monomial[0].kind == "symbol":
            return self._symbols[monomial[0].name]

        def atom_value(atom: Atom) -> SSAValue:
            if atom.kind == "symbol":
                return self._symbols[atom.name]
            return self._binary(_FUNCTIONS[atom.kind], [self.index(arg) for arg in atom.args])

        scale = [self.index(factor)] if factor != 1 or not monomial else []
        return self._binary("arith.muli", [*map(atom_value, monomial), *scale])

    def dynamic(self, sizes: Sequence[Dim | SSAValue]) -> list[SSAValue]:
        return [x if isinstance(x, SSAValue) else self.index(x) for x in sizes if not isinstance(x, int)]

    def window(
        self, name: str, sources: Sequence[SSAValue], type: Attribute, *parts: Sequence[Dim | SSAValue]
    ) -> SSAValue:
        """Writes an op that takes offsets, sizes and strides, each partly constant."""
        values = [self.dynamic(part) for part in parts]
        properties = segments(*([source] for source in sources), *values)
        for label, part in zip(("offsets", "sizes", "strides"), parts):
            properties[f"static_{label}"] = integers(tuple(d if isinstance(d, int) else DYNAMIC_INDEX for d in part))
        return self.op(name, [*sources, *(value for part in values for value in part)], [type], properties).results[0]

    # Memory

    def allocate(self, shape: Sequence[Dim], element: Attribute, *, on_stack: bool = False) -> SSAValue:
        sizes, type = self.dynamic(shape), memref_type(Layout.dense(shape), element, strided=False)
        properties = {"alignment": _ALIGNED, **segments(sizes, [])}
        return self.op("memref.alloca" if on_stack else "memref.alloc", sizes, [type], properties).results[0]

    def prefetch(self, memref: SSAValue, index: Sequence[Dim], *, is_due: bool = False) -> None:
        """The index may lie anywhere. What `is_due` to be read soon goes to L1, and anything else to L2."""
        hint = {"localityHint": IntegerAttr(3 if is_due else 2, i32)}
        self.op("memref.prefetch", [memref, *map(self.index, index)], properties=hint)

    def load(self, memref: SSAValue, index: Sequence[Dim], width: int = 1, depth: int | None = None) -> SSAValue:
        types, form = [vector_type(element_of(memref), width)], self.affine(index)
        if form is not None:
            name = "affine.load" if width == 1 else "affine.vector_load"
            return self.op(name, [memref, *form[1]], types, {"map": form[0]}, depth=depth).results[0]
        name = "memref.load" if width == 1 else "vector.load"
        return self.op(name, [memref, *map(self.index, index)], types, depth=depth).results[0]

    def store(self, value: SSAValue, memref: SSAValue, index: Sequence[Dim]) -> None:
        is_scalar, form = width_of(value) == 1, self.affine(index)
        if form is not None:
            name = "affine.store" if is_scalar else "affine.vector_store"
            self.op(name, [value, memref, *form[1]], [], {"map": form[0]})
        else:
            self.op("memref.store" if is_scalar else "vector.store", [value, memref, *map(self.index, index)])

    # Loops

    def loop(
        self, start: Dim, stop: Dim, carry: Sequence[Cell] = (), *, parallel: bool = False, barrier: bool = False
    ) -> Iterator[Dim]:
        """`for i in builder.loop(...)` builds the body once. A loop known to run once or never is left out."""
        if dims.is_at_least(start, stop):
            return
        if stop - start == 1:
            yield start
            return
        bounds = self.affine(_arguments(start, "max")), self.affine(_arguments(stop, "min"))
        inits = [cell.value for cell in carry]
        if bounds[0] and bounds[1]:
            dialect, operands = "affine", [*bounds[0][1], *bounds[1][1], *inits]
            properties = {"lowerBoundMap": bounds[0][0], "upperBoundMap": bounds[1][0], "step": _ONE}
            properties.update(segments(bounds[0][1], bounds[1][1], inits))
        else:
            dialect, operands, properties = "scf", [self.index(start), self.index(stop), self.index(1), *inits], {}
        block = Block(arg_types=[INDEX, *(init.type for init in inits)])
        was_in_loop, self.in_loop = self.in_loop, True
        with self.inside(block, barrier=barrier or parallel):
            position = self.name(block.args[0], start, stop)
            if dialect == "affine":
                self._affine_counters.update(position.symbols)
            assign(carry, block.args[1:])
            yield position
            self.op(f"{dialect}.yield", [cell.value for cell in carry])
        self.in_loop = was_in_loop
        loop = self.op(f"{dialect}.for", operands, [init.type for init in inits], properties, [Region(block)])
        if parallel:
            loop.attributes[PARALLEL] = UnitAttr()
        assign(carry, loop.results)

    @contextmanager
    def alone(self) -> Iterator[None]:
        """The nests in this block are too little work to share, though their open sizes do not show that."""
        was_in_loop, self.in_loop = self.in_loop, True
        yield
        self.in_loop = was_in_loop

    def loops(self, stops: Sequence[Dim], carry: Sequence[Cell] = (), **options: bool) -> Iterator[list[Dim]]:
        """Builds a nest of loops that each start at 0."""
        if not stops:
            yield []
            return
        for position in self.loop(0, stops[0], carry, **options):
            for rest in self.loops(stops[1:], carry, **options):
                yield [position, *rest]


_MOST_MAP_TERMS = 16
"""A longer sum is a chain of additions, whose start it can share with other sums."""
_ONE: Attribute = IntegerAttr(1, INDEX)
_ALIGNED: Attribute = IntegerAttr(ALIGNMENT, i64)


@lru_cache(maxsize=4096)
def _number(value: float, type: Attribute, spelling: Hashable) -> Attribute:
    """The `spelling` keeps 0.0 and -0.0 apart in the cache."""
    if isinstance(type, IntegerType):
        half = 1 << type.bitwidth - 1
        return IntegerAttr((int(value) + half) % (2 * half) - half, type)
    return IntegerAttr(int(value), INDEX) if type == INDEX else FloatAttr(float(value), type)  # type: ignore[call-overload]


def assign(cells: Sequence[Cell], values: Sequence[SSAValue]) -> None:
    for cell, value in zip(cells, values, strict=True):
        cell.value = value


def _is_constant(value: SSAValue) -> bool:
    return isinstance(value.owner, Operation) and value.owner.name == "arith.constant"


def _arguments(dim: Dim, kind: str) -> Sequence[Dim]:
    """Lists the several bounds of a loop whose bound is a minimum or a maximum."""
    for monomial, factor in dims.terms_of(dim).items():
        if factor == 1 and len(monomial) == 1 and monomial[0].kind == kind:
            return [dim - Symbolic({monomial: 1}) + arg for arg in monomial[0].args]
    return [dim]
