"""Rewrite the IR in architecture.md from what the compiler gives today: `python docs/update_walk.py`."""

import re
from pathlib import Path

import numpy as np

from nnopt.core.shapes.types import Type
from nnopt.core.target import target_named
from nnopt.dialects import nn
from nnopt.dialects.text.modules import format_module
from nnopt.pipeline.compiler import PIPELINE, Options, compile_module

PAGE = Path(__file__).with_name("architecture.md")
LISTING = re.compile(r"(<!-- (\w+): (\w+) -->\n```\w+\n).*?(```)", re.DOTALL)
"""A comment names the stage and the function that the listing after it shows."""


def listings() -> dict[str, str]:
    x = nn.Placeholder(Type((2, 7), np.dtype(np.float32)))
    weights, bias = np.random.default_rng(0).random((7, 16), np.float32), np.full(16, 0.5, np.float32)
    module = nn.build_module([("x", x)], [("y", nn.maximum(nn.matmul(x, weights) / 4 + bias, 0))])
    texts = [format_module(module, elide=True)]
    program = compile_module(
        module, Options(target_named("avx2")), lambda _, m: texts.append(format_module(m, elide=True))
    )
    return dict(zip(["input", *(phase.gives.name for phase in PIPELINE), "llvm"], [*texts, program.llvm_ir]))


def function_in(text: str, name: str) -> str:
    found = re.search(rf'^( *)(?:func\.func|define) [^@]*@"?{name}\b.*?^\1}}$', text, re.DOTALL | re.MULTILINE)
    assert found, f"there is no function {name}"
    return "".join(line.removeprefix(found[1]) + "\n" for line in found[0].split("\n"))


def page() -> str:
    texts = listings()
    return LISTING.sub(lambda m: m[1] + function_in(texts[m[2]], m[3]) + m[4], PAGE.read_text("utf-8"))


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
