"""The small regions of reductions, scatters and sorts, as formulas that can be recognised or applied to tensors."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass

from nnopt.core import dtypes
from nnopt.core.errors import Unsupported
from nnopt.dialects import nn
from nnopt.dialects.nn import Expr


def is_spelled(x: Expr, template: Expr, meanings: dict[Expr, Expr]) -> bool:
    """Whether `x` is written just as the template is, which is made of elementwise ops, scalars and placeholders.

    `meanings` says what the placeholders stand for, and receives those that it lacks.
    """
    if isinstance(template, nn.Placeholder):
        return meanings.setdefault(template, x) is x
    if template.array is not None:
        return x.array is not None and x.type == template.type and x.array.tobytes() == template.array.tobytes()
    if x.operator != template.operator:
        return False
    assert x.operator is not None
    orders = [x.operands, x.operands[::-1]] if x.operator.commutative else [x.operands]
    for operands in orders:
        # The leaves go first, so that the wrong order of operands fails at once.
        found, pairs = dict(meanings), sorted(zip(operands, template.operands), key=lambda pair: len(pair[1].operands))
        if all(is_spelled(operand, part, found) for operand, part in pairs):
            meanings.update(found)
            return True
    return False


@dataclass
class Formula:
    """A function of scalars, made of elementwise ops."""

    arguments: Sequence[Expr]
    results: Sequence[Expr]
    steps: Sequence[Expr]
    """The expressions that the region made, each after its operands."""

    def __call__(self, *tensors: Expr) -> list[Expr]:
        """Its results for each element of the tensors."""
        return self.parts_for(self.results, dict(zip(self.arguments, tensors, strict=True)))

    def parts_for(self, parts: Sequence[Expr], tensors: Mapping[Expr, Expr]) -> list[Expr]:
        """Some of its expressions, with tensors in place of the arguments that they use."""
        values = dict(tensors)
        for step in self.steps:
            if any(operand in values for operand in step.operands):
                if not isinstance(step.operator, nn.Elementwise):
                    raise Unsupported("its region may hold only elementwise ops")
                values[step] = step.operator(*(values.get(operand, operand) for operand in step.operands))
        shape = max((x.shape for x in tensors.values()), key=len)
        return [nn.stretched(values.get(part, part), shape) for part in parts]

    def is_spelled_as(self, function: Callable[..., Sequence[Expr]]) -> bool:
        templates = function(*self.arguments)
        meanings = {argument: argument for argument in self.arguments}
        return all(is_spelled(x, template, meanings) for x, template in zip(self.results, templates, strict=True))

    def combiner(self, position: int = 0) -> nn.Operator | None:
        """The function, if any, of which this result is one application to its own pair of arguments.

        On booleans, `or` and `and` are given as the maximum and the minimum.
        """
        result, pair = self.results[position], self.arguments[position :: len(self.results)]
        if result.operator is None or not result.operator.commutative or set(result.operands) != set(pair):
            return None
        if result.dtype == dtypes.BOOL and result.operator in (nn.bit_or, nn.bit_and):
            return nn.maximum if result.operator is nn.bit_or else nn.minimum
        return result.operator

    def numbered(self, arguments: Sequence[Expr], numbers: dict[Hashable, int]) -> dict[Expr, int]:
        """A number for each expression that uses some of these arguments and no other.

        Two calls that share `numbers` give the same number to the same function of their own arguments.
        """
        found = {x: numbers.setdefault(position, len(numbers)) for position, x in enumerate(arguments)}
        excluded = set(self.arguments) - set(arguments)
        for step in self.steps:
            if not excluded.isdisjoint(step.operands):
                excluded.add(step)
            elif any(operand in found for operand in step.operands):
                key = (step.operator, *(found[x] if x in found else _identity(x) for x in step.operands))
                found[step] = numbers.setdefault(key, len(numbers))
        return found


def _identity(x: Expr) -> Hashable:
    """Equal scalar constants count as one."""
    return (x.dtype, x.array.tobytes()) if x.array is not None and not x.rank else (x,)
