"""Writing a model's local functions out where they are called."""

from onnx import ModelProto, inliner

from nnopt.onnx.importer import structure


def inlined(source: ModelProto) -> ModelProto:
    """A copy of the model with its functions written out.

    ONNX's inliner forgets the defaults of attributes. So each call gets them first, one level of calls at a time.
    """
    model, waiting = ModelProto(), structure.functions_of(source)
    model.CopyFrom(source)
    while waiting:
        nested = {structure.callee(node) for function in waiting.values() for node in structure.nodes_in(function.node)}
        if not (outermost := {key: waiting.pop(key) for key in list(waiting) if key not in nested}):
            break  # they call each other, and the graph calls none of them
        for node in structure.nodes_in(model.graph.node):
            if function := outermost.get(structure.callee(node)):
                given = {attribute.name for attribute in node.attribute}
                node.attribute.extend(default for default in function.attribute_proto if default.name not in given)
        model = inliner.inline_selected_functions(model, [(f.domain, f.name) for f in outermost.values()])
    return model
