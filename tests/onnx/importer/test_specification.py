"""The importer against ONNX's own schemas, op by op and opset by opset."""

from pathlib import Path

import pytest
from onnx import defs, helper

from nnopt.core.errors import Unsupported
from nnopt.frontends.onnx.registry import CONVERTERS
from nnopt.frontends.onnx.schemas import REFUSALS, schema_of
from nnopt.onnx import support


def converted_schemas():
    for (domain, name), opsets in support.versions().items():
        for opset in opsets:
            try:
                schema = schema_of(domain, name, opset)
            except Unsupported:
                continue
            if schema.converter is not None and not domain:
                yield f"{name}-{opset}", schema


def test_every_attribute_is_read_or_ignored_by_name():
    missed = [(label, a) for label, s in converted_schemas() for a in s.kinds if not s.converter.accepts(a)]
    assert missed == []


def test_whatever_a_node_may_omit_has_a_default():
    missed = []
    for label, schema in converted_schemas():
        formals = schema.definition.inputs
        given = schema.required | set(schema.defaults) | {"node"}
        for (parameter, _), formal in zip(schema.converter.inputs, formals):
            if formal.option.name != "Optional":
                given |= {parameter.name}
        for parameter in schema.converter.parameters.values():
            is_variadic = parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
            if parameter.default is parameter.empty and not is_variadic and parameter.name not in given:
                missed.append((label, parameter.name))
    assert missed == []


def test_an_attribute_from_a_later_opset_defaults_to_the_old_behaviour():
    """ONNX gives each new attribute the default that keeps the earlier meaning, so ours must be the same."""
    changed_on_purpose = {
        ("Clip", "min"), ("Clip", "max"), ("Pad", "value"), ("Dropout", "ratio"), ("DFT", "axis"),  # became inputs
        ("RoiAlign", "coordinate_transformation_mode"), ("RNN", "activations"),
    }  # fmt: skip
    different = set()
    for label, schema in converted_schemas():
        for name, default in schema.defaults.items():
            if (parameter := schema.converter.parameters.get(name)) and parameter.default is not parameter.empty:
                value = helper.get_attribute_value(default)
                if parameter.default != (value.decode() if isinstance(value, bytes) else value):
                    different.add((label.partition("-")[0], name))
    assert different == changed_on_purpose


@pytest.mark.parametrize("names", [CONVERTERS, REFUSALS])
def test_every_name_is_an_op(names):
    assert {name for name in names if "." not in name} <= {
        schema.name for schema in defs.get_all_schemas_with_history()
    }


def test_the_list_of_operators_is_current():
    page = Path(__file__).parents[3] / "docs" / "operators.md"
    assert page.read_text("utf-8") == support.page(), "python -m nnopt.onnx.support > docs/operators.md"
