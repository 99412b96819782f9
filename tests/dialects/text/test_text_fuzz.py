"""The project's own .mlir files, mutated: each is refused with its place, or is a model that prints and runs."""

import contextlib
import random
import re
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from xdsl.dialects.builtin import ModuleOp

from nnopt.core.errors import Error
from nnopt.core.shapes import dims
from nnopt.dialects import nn
from nnopt.dialects.text.modules import format_module, parse_module
from nnopt.dialects.text.places import TextError
from nnopt.reference import evaluate

TOKEN = re.compile(r'"[^"\n]*"|[%@#^]?[\w.]+|\s+|.')
ODD = [*'{}[]()<>,:=%#@^?*-+"\\\0é', "-1", "0", "1", "9" * 30, "1.0e999", "0x", '""', "loc(", "{-#", "#-}", "true"]


@cache
def corpus():
    """Single functions, cut down to a few ops where they are long, so that one mutation decides the outcome."""
    folder = Path(__file__).parents[2]
    texts = [re.sub("//.*", "", path.read_text()) for path in sorted((folder / "filecheck/dialect").glob("*.mlir"))]
    samples = [match for text in texts for match in re.findall(r"^func\.func.*?^\}", text, re.DOTALL | re.MULTILINE)]
    stored = (folder / "fixtures/format1.mlir").read_text()
    valid = [stored[stored.index("func.func @signature") :]]
    for function in parse_module((folder / "filecheck/dialect/syntax.mlir").read_text()).ops:
        for index in range(len(function.body.ops) - 1):
            copy = function.clone()
            for i, op in enumerate(list(copy.body.ops)[:-1]):
                if i != index:
                    copy.body.block.erase_op(op)
            module = ModuleOp([copy])
            valid += [format_module(module), format_module(module, generic=True, locations=True)]
    return [TOKEN.findall(text) for text in [*samples, *valid * 3, *valid[:1] * 60]]


def mutated(rng):
    tokens = list(rng.choice(corpus()))
    for _ in range(rng.choice([1, 1, 1, 2, 4])):
        at, donor = rng.randrange(len(tokens)), rng.choice(corpus())
        match rng.randrange(12):
            case 0:
                tokens[at : at + rng.randint(1, 6)] = [""]
            case 1:
                tokens.insert(at, rng.choice(ODD))
            case 2:
                tokens[at] = rng.choice(ODD)
            case 3:
                start = rng.randrange(len(donor))
                tokens[at:at] = donor[start : start + rng.randint(1, 12)]
            case 4:
                tokens[at:] = [tokens[at][: rng.randrange(4)]]
            case 5 | 6 | 7 | 8:
                at = rng.choice([i for i, token in enumerate(tokens) if token.isdecimal()] or [at])
                tokens[at] = str(rng.choice([-1, 0, 1, 2, 3, 7, 2**31, 2**63 - 1, "n", "n - 5"]))
            case _:  # a token of the same kind mostly parses, and so reaches the verifiers
                at = rng.choice([i for i, token in enumerate(tokens) if re.match(r'[%"]?\w', token)] or [at])
                kind = re.sub(r"\d", "0", tokens[at][:1])
                tokens[at] = rng.choice([t for t in donor if re.sub(r"\d", "0", t[:1]) == kind] or ODD)
    return "".join(tokens)


def run(function):
    """The reference must give results of the declared types, or a clear error."""
    signature = nn.signature_of(function)
    sizes = dict.fromkeys(signature.symbols, 3)
    ops = [op for op in function.walk() if isinstance(op, nn.Op)]
    types = [nn.type_of(value).bound(sizes) for value in (*function.args, *(r for op in ops for r in op.results))]
    if any(op.name in ("nn.while", "nn.define") for op in ops) or any(not 0 <= t.size < 10_000 for t in types):
        return

    def check_types(op, arrays):
        assert [(a.shape, a.dtype) for a in arrays] == [nn.type_of(result).bound(sizes) for result in op.results]

    feeds = {port.name: np.ones([dims.evaluate(d, sizes) for d in port.shape], port.dtype) for port in signature.inputs}
    with contextlib.suppress(Error):
        evaluate(ModuleOp([function.clone()]), feeds, check_types)


def is_accepted(text):
    try:
        module = parse_module(text, "fuzz.mlir")
    except TextError as error:
        assert 1 <= error.line <= text.count("\n") + 1 and error.column >= 1
        assert 0 < len(error.message) < 500 and "\n" not in error.message
        return False
    printed = format_module(module)
    assert format_module(parse_module(printed)) == printed
    for function in module.ops:
        run(function)
    return True


@pytest.mark.parametrize("seed", range(4))
def test_mutated_text_is_refused_or_sound(seed):
    rng = random.Random(seed)
    accepted = 0
    for _ in range(400):
        text = mutated(rng)
        try:
            accepted += is_accepted(text)
        except Exception as error:
            error.add_note(text)
            raise
    assert 20 < accepted < 380, "the mutations should reach both outcomes"
