"""Writing a model's local functions out where they are called."""

from collections.abc import Mapping

from onnx import FunctionProto, ModelProto, NodeProto, defs, helper, inliner

from nnopt.frontends.onnx import structure
from nnopt.frontends.onnx.structure import FunctionKey


def inlined(source: ModelProto) -> ModelProto:
    """A copy of the model with its functions written out, but for those that mean something else at its opsets.

    ONNX's inliner forgets the defaults of attributes. So each call gets them first, one level of calls at a time.
    """
    model = ModelProto()
    model.CopyFrom(source)
    waiting = _moved_to_opsets_of(model)
    staying = [function for key, function in structure.functions_of(source).items() if key not in waiting]
    for position in reversed(range(len(model.functions))):  # the inliner refuses a model that merely has such a one
        if structure.key_of(model.functions[position]) not in waiting:
            del model.functions[position]
    while waiting:
        nested = {key for function in waiting.values() for key in _callees(function)}
        if not (outermost := {key: waiting.pop(key) for key in list(waiting) if key not in nested}):
            break  # they call each other, and the graph calls none of them
        for node in structure.nodes_in(model.graph.node):
            if function := outermost.get(structure.callee(node)):
                given = {attribute.name for attribute in node.attribute}
                node.attribute.extend(default for default in function.attribute_proto if default.name not in given)
        model = inliner.inline_selected_functions(model, [(f.domain, f.name) for f in outermost.values()])
    model.functions.extend(staying)
    return model


def _callees(function: FunctionProto) -> set[FunctionKey]:
    return set(map(structure.callee, structure.nodes_in(function.node)))


def _moved_to_opsets_of(model: ModelProto) -> dict[FunctionKey, FunctionProto]:
    """Give the model's opsets to the functions that can be written out, and return those.

    The model first takes on the domains that only its functions use. A function that stays keeps all that it calls.
    """
    functions, opsets = structure.functions_of(model), structure.opsets_of(model)
    for function in functions.values():
        for domain, version in structure.opsets_of(function).items():
            if domain not in opsets:
                opsets[domain] = version
                model.opset_import.append(helper.make_opsetid(domain, version))

    def can_move(function: FunctionProto) -> bool:
        own = structure.opsets_of(function)
        nodes = (node for node in structure.nodes_in(function.node) if structure.callee(node) not in functions)
        return all(_means_the_same(node, own, opsets) for node in nodes)

    staying = [key for key, function in functions.items() if not can_move(function)]
    while staying:
        if (kept := functions.pop(staying.pop(), None)) is not None:
            staying += _callees(kept)
    for function in functions.values():
        for entry in function.opset_import:
            entry.version = opsets[structure.domain_of(entry)]
    return functions


def _means_the_same(node: NodeProto, old: Mapping[str, int], new: Mapping[str, int]) -> bool:
    """Whether both sets of opsets choose one definition of the node's op."""
    domain = structure.domain_of(node)
    if domain not in old or old[domain] == new[domain]:
        return True
    try:
        before, after = (defs.get_schema(node.op_type, opsets[domain], domain) for opsets in (old, new))
    except defs.SchemaError:
        return False
    return bool(before.since_version == after.since_version)
