"""What ONNX itself says of an op: its inputs, its attributes and their defaults, and its definition in other ops."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache

from onnx import AttributeProto, FunctionProto, NodeProto, TypeProto, defs, helper

from nnopt.core.errors import Error, Unsupported
from nnopt.dialects.nn import Expr
from nnopt.frontends.common import sizes
from nnopt.frontends.common.forms import Ints
from nnopt.frontends.onnx.registry import CONVERTERS, ML, ORT, Converter, Floats, Texts, converter_for, required
from nnopt.frontends.onnx.values import Value
from nnopt.onnx import limits
from nnopt.onnx.format.tensors import type_proto

_ON_TEXT = ("RegexFullMatch", "StringConcat", "StringNormalizer", "StringSplit", "TfIdfVectorizer")
REFUSALS = {
    "ImageDecoder": "it decodes files",
    **dict.fromkeys(_ON_TEXT, "it works on text"),
    **dict.fromkeys((f"{ML}.CastMap", f"{ML}.DictVectorizer"), "it takes maps"),
}
"""The standard ops that are refused by design, each with the reason."""

_ALSO_STANDARD = ("LayerNormalization", "SimplifiedLayerNormalization")
"""ONNX Runtime writes these in the standard domain, even at opsets that have no such op."""


@dataclass(frozen=True)
class Schema:
    definition: defs.OpSchema
    converter: Converter | None
    kinds: dict[str, int | None]
    """The `AttributeProto` type of each attribute. None stands for any type."""
    required: frozenset[str]
    defaults: dict[str, AttributeProto]

    def completed(self, node: NodeProto, attributes: Mapping[str, AttributeProto]) -> dict[str, AttributeProto]:
        """Check a node, and add the defaults to its attributes."""
        definition = self.definition
        if not definition.min_input <= len(node.input) <= definition.max_input:
            raise Error(f"it cannot have {len(node.input)} inputs")
        if not definition.min_output <= len(node.output) <= definition.max_output:
            raise Error(f"it cannot have {len(node.output)} outputs")
        for name, attribute in attributes.items():
            if name not in self.kinds:
                raise Error(f"it has no attribute {name!r} in this opset")
            if (wanted := self.kinds[name]) is not None and attribute.type != wanted:
                kind = AttributeProto.AttributeType.Name(wanted).lower()
                raise Error(f"the attribute {name} must be of type {kind}")
        if missing := self.required.difference(attributes):
            raise Error(f"the attribute {min(missing)} is missing")
        return {**self.defaults, **attributes}

    def function_body(
        self, node: NodeProto, opset: int, inputs: Sequence[Value | None], attributes: Mapping[str, AttributeProto]
    ) -> FunctionProto:
        def nearest(versions: Sequence[int]) -> int:
            return max((version for version in versions if version <= opset), default=min(versions))

        definition = self.definition
        if definition.has_function:  # type: ignore[attr-defined]
            version = nearest(definition.function_opset_versions)  # type: ignore[attr-defined]
            return FunctionProto.FromString(definition.get_function_with_opset_version(version))  # type: ignore[attr-defined]
        call = NodeProto(op_type=node.op_type, domain=node.domain, input=node.input, output=node.output)
        for name, attribute in attributes.items():
            call.attribute.append(attribute)
            call.attribute[-1].name = name
        version = nearest(definition.context_dependent_function_opset_versions)  # type: ignore[attr-defined]
        types = [_type_proto(value).SerializeToString() for value in inputs]
        build = definition.get_context_dependent_function_with_opset_version  # type: ignore[attr-defined]
        try:
            body = FunctionProto.FromString(build(version, call.SerializeToString(), types))
        except Exception as error:  # the bindings raise a class of their own for each kind of check
            raise Error(" ".join(str(error).split())) from None
        if not body.node:
            sizes.numbers(dim for x in inputs if isinstance(x, Expr) for dim in x.shape)
            raise Unsupported("ONNX gives no definition of it for these inputs and attributes")
        return body


def _type_proto(value: Value | None) -> TypeProto:
    if isinstance(value, list):
        return helper.make_sequence_type_proto(_type_proto(value[0] if value else None))
    return type_proto(value.type) if isinstance(value, Expr) else TypeProto()


_KINDS: dict[object, int] = {
    int: AttributeProto.INT,
    Ints: AttributeProto.INTS,
    float: AttributeProto.FLOAT,
    Floats: AttributeProto.FLOATS,
    str: AttributeProto.STRING,
    Texts: AttributeProto.STRINGS,
}


def _schema_from(converter: Converter, domain: str, op_type: str) -> Schema:
    """Outside the standard, the function's own parameters say which attributes the op has."""
    formal = defs.OpSchema.FormalParameter
    any_number = formal("values", "T", param_option=defs.OpSchema.FormalParameterOption.Variadic)
    definition = defs.OpSchema(
        op_type,
        domain,
        converter.since,
        inputs=[any_number],
        outputs=[any_number],
        type_constraints=[("T", ["tensor(uint8)"], "")],
    )
    attributes = [parameter for parameter in converter.parameters.values() if parameter.kind == parameter.KEYWORD_ONLY]
    kinds = {each.name: _KINDS.get(required(each.annotation)) for each in attributes}
    return Schema(definition, converter, kinds, frozenset(a.name for a in attributes if a.default is a.empty), {})


def qualified(domain: str, op_type: str) -> str:
    return f"{domain}.{op_type}" if domain else op_type


@lru_cache(maxsize=1024)
def schema_of(domain: str, op_type: str, opset: int) -> Schema:
    """The schema of an op in this opset. Raises Unsupported if it cannot be compiled, whatever its inputs."""
    name = qualified(domain, op_type)
    if not domain and opset > limits.NEWEST_OPSET:
        raise Unsupported(f"the newest opset that is supported is {limits.NEWEST_OPSET}")
    if not domain and opset > (known := defs.onnx_opset_version()):
        raise Unsupported(f"the installed onnx knows opsets up to {known}; upgrade it with: pip install --upgrade onnx")
    converter = converter_for(name, opset)
    try:
        definition = defs.get_schema(op_type, opset, domain)
    except (defs.SchemaError, TypeError):
        if not domain and op_type in _ALSO_STANDARD:
            return schema_of(ORT, op_type, 1)
        if not domain or converter is None:
            is_known = not domain or any(key.startswith(f"{domain}.") for key in CONVERTERS)
            raise Unsupported("the op is unknown" if is_known else f"the domain {domain} is unknown") from None
        return _schema_from(converter, domain, op_type)
    if not domain and opset < limits.OLDEST_OPSET:
        oldest = defs.get_schema(op_type, limits.OLDEST_OPSET, domain)
        if oldest.since_version != definition.since_version:
            raise Unsupported(f"the oldest opset that is supported is {limits.OLDEST_OPSET}")
    has_body = definition.has_function or definition.has_context_dependent_function  # type: ignore[attr-defined]
    if converter is None and (name in REFUSALS or not has_body):
        raise Unsupported(REFUSALS.get(name, "it is not implemented"))
    attributes = definition.attributes.items()
    return Schema(
        definition,
        converter,
        kinds={key: int(attribute.type) for key, attribute in attributes},  # type: ignore[call-overload]
        required=frozenset(key for key, attribute in attributes if attribute.required),
        defaults={key: default for key, attribute in attributes if (default := attribute.default_value).type},
    )
