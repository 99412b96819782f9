"""A function as a Graphviz graph."""

from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.ir import SSAValue

from nnopt.dialects import nn


def quoted(*lines: str) -> str:
    """A label that shows these lines as they are: Graphviz would read backslashes and entities."""
    printable = ("".join(c if c.isprintable() else "\ufffd" for c in line) for line in lines)
    escaped = (line.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;") for line in printable)
    return '"' + "\\n".join(escaped) + '"'


def format_dot(module: ModuleOp) -> str:
    """Constants are listed in the ops that use them, since a node for each would bury the flow of data."""
    functions = [op for op in module.ops if isinstance(op, FuncOp)]
    return "".join(f"{line}\n" for function in functions for line in _graph(function))


def _graph(function: FuncOp) -> list[str]:
    signature, block = nn.signature_of(function), function.body.block
    lines = [f"digraph {quoted(function.sym_name.data)} {{", '  node [shape=box, style=rounded, fontname="Helvetica"];']
    nodes: dict[SSAValue, str] = {}
    for i, (port, argument) in enumerate(zip(signature.inputs, block.args)):
        nodes[argument] = f"input{i}"
        lines.append(f"  input{i} [shape=ellipse, label={quoted(port.name, str(port.type))}];")
    returned = nn.yielded(block)
    ops = [op for op in block.ops if isinstance(op, nn.Op)]
    for i, op in enumerate(op for op in ops if not isinstance(op.operator, nn.Constant) or op.results[0] in returned):
        weights = [f"constant {nn.type_of(operand)}" for operand in op.operands if operand not in nodes]
        label = quoted(op.name, *nn.sources_of(op)[:1], *weights, *(f"-> {nn.type_of(r)}" for r in op.results))
        lines.append(f"  op{i} [label={label}];")
        lines += [f"  {nodes[operand]} -> op{i};" for operand in op.operands if operand in nodes]
        nodes.update(dict.fromkeys(op.results, f"op{i}"))
    for i, (port, value) in enumerate(zip(signature.outputs, returned)):
        lines += [f"  output{i} [shape=ellipse, label={quoted(port.name)}];", f"  {nodes[value]} -> output{i};"]
    return [*lines, "}"]
