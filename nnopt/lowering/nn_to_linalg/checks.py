"""The checks on sizes that the entry function makes as it goes, because no plan could make them before the call.

They are those on computed sizes, and those of a branch. Each is made as soon as its block knows all its symbols, since
a kernel may write into the place of a later op's result long before that op is reached.
"""

from collections.abc import Iterable, Iterator, Mapping, Set

from xdsl.dialects.builtin import StringAttr, i64
from xdsl.ir import Block, SSAValue

from nnopt.core.limits import MAX_TENSOR_BYTES
from nnopt.core.shapes import dims
from nnopt.core.shapes.dims import Dim
from nnopt.core.shapes.guards import Guard, Reason
from nnopt.dialects import nn
from nnopt.lowering.emit.attributes import KIND
from nnopt.lowering.emit.builder import Builder
from nnopt.lowering.emit.numbers import Number


class Checks:
    """It writes the checks of one block, each as soon as its symbols are known."""

    def __init__(
        self,
        builder: Builder,
        symbols: Iterable[str],
        made: Iterable[Guard],
        computed: Iterable[str],
        more: Mapping[Block, Iterable[Guard]],
    ) -> None:
        """`more` holds the guards that each block must check beside those that its ops need."""
        self.more = more
        self.builder = builder
        self.symbols = set(symbols)
        """These symbols are known so far."""
        self.made = set(made)
        """These guards are known to hold."""
        self.computed = set(computed)
        """These symbols are computed by the model, and bound by no input."""
        self._pending: dict[Guard, nn.Op | None] = {}

    def inside(self, block: Block) -> "Checks":
        """Gives the checks of an inner block that starts here, and writes those that can be made at once."""
        inner = Checks(self.builder, self.symbols, self.made, self.computed, self.more)
        inner.computed.update(filter(None, map(nn.symbol_defined_by, block.ops)))
        ops = list(nn.plain_ops(block))
        inner._pending = {**nn.guards_in(block), **dict(_of_indices(ops)), **_of_memory(ops, inner.computed)}
        inner._pending.update(dict.fromkeys(self.more.get(block, ())))
        inner._make()
        return inner

    def knows(self, shape: Iterable[Dim]) -> bool:
        return dims.symbols_of(*shape) <= self.symbols

    def define(self, op: nn.Op, scalar: SSAValue) -> None:
        assert isinstance(op.operator, nn.Define)
        size, fault = Number(self.builder, scalar), op.operator.fault
        self._assert(size >= 0, op, _without_fields(fault) or nn.NEGATIVE_SIZE)
        self._assert(size.compare("sle", nn.LARGEST_SIZE), op, nn.HUGE_SIZE)
        self.builder.define(op.operator.symbol, scalar)
        self.symbols.add(op.operator.symbol)
        self._make()

    def _make(self) -> None:
        for guard in [guard for guard in self._pending if guard.symbols <= self.symbols]:
            op = self._pending.pop(guard)
            if guard in self.made or guard.follows_from(self.made):
                continue
            self.made.add(guard)
            spelled = _without_fields(str(guard))
            reason = guard.reason if guard.reason and self.knows(guard.reason[:2]) else None
            reason = reason or Reason(guard.value, 0, f"the model requires {spelled}, but that is {{0}}")
            predicate = "eq" if guard.relation == "==" else "sge"
            holds = self._integer(reason.left).compare(predicate, self._integer(reason.right))
            self._assert(holds, op, reason.message, reason.kind)

    def _integer(self, dim: Dim) -> Number:
        if isinstance(dim, int):
            return Number(self.builder, self.builder.constant(dim, i64))
        return Number(self.builder, self.builder.index(dim)).convert("index_cast", i64)

    def _assert(self, condition: Number, op: nn.Op | None, message: str, kind: str = "") -> None:
        names = nn.source_nodes_of(op) if op else ()
        if names:
            place = _literal(f"node {names[0]!r}: ")
        elif op is not None:
            place = f"{op.name}: "
        else:
            place = ""
        text = StringAttr(place + message.format("{value}", "{limit}"))
        check = self.builder.op("cf.assert", [condition.value], [], {"msg": text})
        if kind:
            check.attributes[KIND] = StringAttr(kind)


def _literal(text: str) -> str:
    """Escapes text for the message of a failure, in which a brace starts a field."""
    return text.replace("{", "{{")


def _without_fields(text: str) -> str:
    """Escapes text for a message that `str.format` fills in before it becomes the message of a failure."""
    return _literal(text).replace("{", "{{").replace("}", "}}")


def _of_indices(ops: Iterable[nn.Op]) -> Iterator[tuple[Guard, nn.Op]]:
    """Requires each indexed axis to have an element, since a kernel that meets a bad index goes on with the first."""
    for op in ops:
        if isinstance(op.operator, nn.Gather | nn.Scatter):
            size = nn.type_of(op.operands[0]).shape[op.operator.axis]
            moved = nn.type_of(op.results[0] if isinstance(op.operator, nn.Gather) else op.operands[2]).size
            loop = op.parent_op()
            if isinstance(loop, nn.Op) and isinstance(loop.operator, nn.Scan):
                moved *= loop.operator.length  # A scan that is one kernel is checked even if it takes no step.
            least = dims.minimum(moved, 1)
            if not isinstance(size, int) and not dims.is_at_least(size, least):
                yield Guard(size - least, ">=", Reason(size, least, "an index is out of range for an axis of {0}")), op


def _of_memory(ops: Iterable[nn.Op], computed: Set[str]) -> dict[Guard, nn.Op]:
    """Limits the bytes of each tensor of a computed size.

    Even one that is never stored takes time. An axis of size 0 counts as 1, so that the other axes are still limited.
    """
    # Of the tensors with the same open dimensions, only the one with the most bytes beside those needs a check.
    largest: dict[tuple[Dim, ...], tuple[int, nn.Op]] = {}
    for op in ops:
        for shape, dtype in map(nn.type_of, op.results):
            if not computed.isdisjoint(dims.symbols_of(*shape)):
                key = tuple(sorted((dim for dim in shape if not isinstance(dim, int)), key=str))
                factor = dims.evaluate(dims.product(dim or 1 for dim in shape if isinstance(dim, int)), {})
                if key not in largest or factor * dtype.itemsize > largest[key][0]:
                    largest[key] = factor * dtype.itemsize, op
    message = "a tensor of {1} bytes is larger than the limit of {0}"
    sizes = [(dims.product(dims.maximum(dim, 1) for dim in key) * factor, op) for key, (factor, op) in largest.items()]
    return {Guard(MAX_TENSOR_BYTES - size, ">=", Reason(MAX_TENSOR_BYTES, size, message)): op for size, op in sizes}
