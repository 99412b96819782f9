"""Lowered text that is written by hand, under the first line that nnopt would give it."""

from lowering.harness import USUAL, module_of, random, tensor

import nnopt
from nnopt.dialects import nn
from nnopt.dialects.text.modules import format_module
from nnopt.pipeline.compiler import Options, lower

X = random(4, 40)


def text_of(stage, body, result=(4, 40), given=(4, 40), element="f32", target=USUAL, kernels=""):
    """A module whose entry function takes %x and %y, and has this body. The lines of `kernels` come before it."""
    module, _ = module_of(nn.relu(tensor(4, 40)))
    lower(module, stage, Options(target))
    kind = "tensor" if stage == "linalg" else "memref"
    taken, made = ("x".join(map(str, [*shape, element])) for shape in (given, result))
    x = f'%x: {kind}<{taken}> {{nn.input = "x", nn.type = tensor<{taken}>}}'
    y = f'%y: {kind}<{made}> {{nn.output = "y", nn.type = tensor<{made}>}}'
    returned = f" -> tensor<{made}>" * (stage == "linalg")
    return f"{format_module(module).splitlines()[0]}\n{kernels}func.func @main({x}, {y}){returned} {{\n{body}\n}}\n}}"


def run(*parts, **options):
    return nnopt.compile(text_of(*parts, **options).encode(), trusted=True).run({"x": X})[0]
