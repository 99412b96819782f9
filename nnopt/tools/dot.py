"""Graphs in Graphviz's language."""

from xdsl.dialects.builtin import ModuleOp

from nnopt.dialects import nn
from nnopt.inspection.flow import flow_of


def quoted(*lines: str) -> str:
    """A label that shows these lines as they are: Graphviz would read backslashes and entities."""
    printable = ("".join(c if c.isprintable() else "\ufffd" for c in line) for line in lines)
    escaped = (line.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;") for line in printable)
    return '"' + "\\n".join(escaped) + '"'


def format_dot(module: ModuleOp) -> str:
    nn.require_nn_stage(module, "drawn")
    lines = []
    for function in nn.functions_of(module):
        flow = flow_of(function)
        lines += [f"digraph {quoted(function.sym_name.data)} {{", '  node [shape=box, fontname="Helvetica"];']
        for i, node in enumerate(flow.nodes):
            label = quoted(node.title, *node.sources[:1], *(f"with {type}" for type in node.constants), *node.types)
            lines.append(f"  n{i} [label={label}{'' if node.role == 'op' else ', shape=ellipse'}];")
        lines += [*(f"  n{source} -> n{user};" for source, user in flow.edges), "}"]
    return "".join(f"{line}\n" for line in lines)
