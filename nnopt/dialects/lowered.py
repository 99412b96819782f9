"""The few `nn` ops and attributes that appear in the lowered stages."""

from xdsl.ir import Attribute, Operation

OPS: list[type[Operation]] = []
ATTRIBUTES: list[type[Attribute]] = []
