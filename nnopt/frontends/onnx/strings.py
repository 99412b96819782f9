"""Strings as integers. That serves every op that only moves them, or compares them with strings of the model's own."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np
from onnx import AttributeProto, ModelProto

from nnopt.core.dtypes import I64
from nnopt.core.errors import Error, Unsupported
from nnopt.core.shapes.vocabulary import Vocabulary
from nnopt.dialects import nn
from nnopt.dialects.nn import Expr
from nnopt.frontends.onnx import structure
from nnopt.frontends.onnx.values import Labels, Strings

FREE_TEXT = "strings can only be moved, and compared with constants"


def vocabulary_of(model: ModelProto) -> Vocabulary:
    """The strings that the model holds as data, wherever they are. So every version of it gives them the same codes."""
    try:
        return Vocabulary(tuple(text.decode() for text in dict.fromkeys(_held_by(model))))
    except UnicodeDecodeError as error:
        raise Error(f"the model holds a string that is not UTF-8: {error.object[:50]!r}") from None


def _held_by(model: ModelProto) -> Iterator[bytes]:
    """An op's attribute that is data has "string" in its name, unlike a mode. That of a function may have any name."""
    functions = structure.functions_of(model)
    outermost = [*model.graph.node, *(node for function in model.functions for node in function.node)]
    for graph in model.graph, *structure.graphs_in(outermost):
        for tensor in graph.initializer:
            yield from tensor.string_data
    attributes = [default for function in model.functions for default in function.attribute_proto]
    for node in structure.nodes_in(outermost):
        is_call = structure.callee(node) in functions
        attributes += [each for each in node.attribute if is_call or "string" in str(each.name) or each.HasField("t")]
    for attribute in attributes:
        yield from [attribute.s] if attribute.type == AttributeProto.STRING else attribute.strings
        yield from attribute.t.string_data
    yield b"_Unused"  # what an encoder gives for an unknown key, unless its node says otherwise


def in_one_code(values: Sequence[object]) -> tuple[list[Expr], Callable[[Expr], Labels | Strings]]:
    """Integers for these tensors of strings, equal where the strings are; and the way back from such integers."""
    tensors = [x for x in values if isinstance(x, Labels | Strings)]
    nn.check(len(tensors) == len(values), "it cannot mix strings with other values")
    given = [x for x in tensors if isinstance(x, Strings)]
    if given:
        vocabulary, inputs = given[0].vocabulary, frozenset().union(*(x.inputs for x in given))
        codes = [x.codes if isinstance(x, Strings) else _coded(x, vocabulary) for x in tensors]
        return codes, lambda result: Strings(result, vocabulary, inputs)
    labels = [x for x in tensors if isinstance(x, Labels)]
    if len(labels) == 1:
        return [labels[0].positions], lambda result: replace(labels[0], positions=result)
    vocabulary = Vocabulary(tuple(dict.fromkeys(text for x in labels for text in x.texts)))
    return [_coded(x, vocabulary) for x in labels], lambda result: Labels(result, vocabulary.texts)


def _coded(labels: Labels, vocabulary: Vocabulary) -> Expr:
    table = np.array([vocabulary.codes[text] for text in labels.texts], I64)
    return nn.gather(nn.constant(table), labels.positions, 0)


def comparable(a: object, b: object) -> list[Expr]:
    """Two tensors of strings as integers that are equal just where they are."""
    if isinstance(a, Strings) and isinstance(b, Strings):  # all the strings that the model lacks have one code
        raise Unsupported(FREE_TEXT)
    return in_one_code([a, b])[0]
