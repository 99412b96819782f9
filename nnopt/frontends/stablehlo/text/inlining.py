"""Calls and composites are replaced by the functions that they name, so that a loop's body shows all that it does."""

from collections.abc import Container

from nnopt.core.errors import Error
from nnopt.core.limits import MAX_NESTING, MAX_OPS, LimitError
from nnopt.frontends.stablehlo.text.syntax import Block, Function, Module, Op, Value

_DEEPEST_CALLS = 4 * MAX_NESTING
"""JAX writes a function for each `jit` inside another, so calls may nest deeper than regions."""
_OPERANDS_PER_OP = 8
"""This many operands and results take as long to copy as an op does."""


def inlined(module: Module, entry: Function, known: Container[str]) -> Block:
    """The body of a function with no calls in it. A composite that names a `known` op of CHLO becomes that op."""
    inliner = _Inliner(module, known)
    if inliner.size_of(entry.body, 0) > MAX_OPS:
        raise LimitError(f"with its calls written out, the module has more than {MAX_OPS:,} ops")
    return inliner.region(entry.body, {}, 0)


class _Inliner:
    def __init__(self, module: Module, known: Container[str]) -> None:
        self._module, self._known = module, known
        self._sizes: dict[Block, int] = {}

    def _stands_for_an_op(self, op: Op) -> bool:
        name = op.attributes.get("name")
        if op.name != "stablehlo.composite" or not isinstance(name, str):
            return False
        is_plain = op.attributes.get("version") == 1 and isinstance(op.attributes.get("composite_attributes", {}), dict)
        return is_plain and name.startswith("chlo.") and name in self._known

    def _function(self, op: Op, name: object) -> Block:
        if not isinstance(name, str) or name not in self._module.functions:
            raise Error(f"{op.place} ({op.name}): there is no function @{name}")
        return self._module.functions[name].body

    def _callee(self, op: Op) -> Block | None:
        if op.name == "func.call":
            return self._function(op, op.attributes.get("callee"))
        if op.name == "stablehlo.composite" and not self._stands_for_an_op(op):
            return self._function(op, op.attributes.get("decomposition"))
        return None

    def _called_regions(self, op: Op) -> list[Block]:
        """A custom call has no regions, and names functions instead."""
        names = op.attributes.get("called_computations") if op.name == "stablehlo.custom_call" else None
        return [self._function(op, name) for name in names] if isinstance(names, list) else []

    @staticmethod
    def _check_depth(depth: int) -> None:
        if depth > _DEEPEST_CALLS:
            raise LimitError(f"a function calls itself, or calls nest deeper than the limit of {_DEEPEST_CALLS}")

    def size_of(self, block: Block, depth: int) -> int:
        """How many ops a block will have. Each function is counted once, however often it is called."""
        self._check_depth(depth)
        if block not in self._sizes:
            size = 1 + (len(block.arguments) + len(block.results)) // _OPERANDS_PER_OP
            for op in block.ops:
                size += 1 + (len(op.operands) + len(op.results) + len(op.attributes)) // _OPERANDS_PER_OP
                for inner in filter(None, [self._callee(op), *op.regions, *self._called_regions(op)]):
                    size += self.size_of(inner, depth + 1)
            self._sizes[block] = size
        return self._sizes[block]

    def region(self, block: Block, copies: dict[Value, Value], nesting: int, depth: int = 0) -> Block:
        """A copy of a block. `copies` has those of the values around it, and receives its own."""
        if nesting > MAX_NESTING:
            raise LimitError(f"regions nest deeper than the limit of {MAX_NESTING}")
        copy = Block([Value(value.type, location=value.location) for value in block.arguments])
        copies.update(zip(block.arguments, copy.arguments))
        copy.results = self._copy_ops(block, copy.ops, copies, nesting, depth)
        return copy

    def _copy_ops(
        self, block: Block, ops: list[Op], copies: dict[Value, Value], nesting: int, depth: int
    ) -> list[Value]:
        self._check_depth(depth)
        for op in block.ops:
            operands = [copies[operand] for operand in op.operands]
            if (callee := self._callee(op)) is not None:
                if (len(callee.arguments), len(callee.results)) != (len(operands), len(op.results)):
                    raise Error(f"{op.place} ({op.name}): its operands or its results do not fit the function")
                results = self._copy_ops(callee, ops, dict(zip(callee.arguments, operands)), nesting, depth + 1)
            else:
                copy = Op(op.name, op.line, operands, op.attributes, location=self._module.name_at(op.location))
                if self._stands_for_an_op(op):
                    copy.name, copy.attributes = op.attributes["name"], op.attributes.get("composite_attributes", {})
                for region in (*op.regions, *self._called_regions(op)):
                    copy.regions.append(self.region(region, copies, nesting + 1, depth + 1))
                results = copy.results = [Value(value.type, copy) for value in op.results]
                ops.append(copy)
            copies.update(zip(op.results, results))
        return [copies[result] for result in block.results]
