"""What is public stays for good. A line of fixtures/public.txt may gain an optional parameter, but never go.

After adding something on purpose: `python tests/test_public.py > tests/fixtures/public.txt`.
"""

import argparse
import inspect
from importlib import import_module
from pathlib import Path

from nnopt.pipeline.catalogue import catalogue
from nnopt.tools import cli, opt
from nnopt.tools.passes import PASSES, options_of

MODULES = ("nnopt", "nnopt.backend", "nnopt.onnx", "nnopt.ort", "nnopt.rewrite", "nnopt.dialects.nn", "nnopt.text")
MEMBERS = {
    "Model": "__call__ inputs metadata outputs prepare run stream threads versions",
    "Stream": "inputs length lengths outputs reset run select state truncate",
    "LanguageModel": "__init__ chat decode encode generate",
    "Optimizer": "__init__ add_pass checking codegen declutter optimize prop_consts session stopping_at",
    "Settings": "__init__",
    "Checks": "PARANOID PASSES PATCHES",
    "Pass": "is_applicable name patches priority reset waits",
    "Patch": "__init__",
    "Rule": "equation example",
    "RulePass": "__init__",
    "RuleSet": "__init__",
    "Session": "optimize",
    "View": "__call__ __init__ case",
    "Expr": "array dtype rank shape",
    "Value": "__init__",
    "Op": "operator",
}


def described(name, thing):
    if not inspect.isroutine(thing):
        return name
    parameters = inspect.signature(thing).parameters.values()
    return f"{name}{inspect.Signature([p.replace(annotation=p.empty) for p in parameters if p.name != 'self'])}"


def python_names():
    for module in map(import_module, MODULES):
        for name in sorted(module.__all__):
            yield described(f"{module.__name__}.{name}", thing := getattr(module, name))
            for member in MEMBERS.get(name, "").split():
                yield described(f"{module.__name__}.{name}.{member}", getattr(thing, member))


def flags(command, parser):
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for verb, own in action.choices.items():
                yield from flags(f"{command} {verb}", own)
        values = [f"={choice}" for choice in action.choices or ()] or [""]
        yield from (f"{command} {flag}{value}" for flag in action.option_strings for value in values)


def surface():
    yield from python_names()
    yield from flags("nnopt", cli.build_parser())
    yield from flags("nnopt-opt", opt.build_parser())
    yield from (f"pass {name}{{{' '.join(options_of(kind))}}}" for name, kind in PASSES.items())
    yield from sorted(f"rule {entry.name}" for entry in catalogue())  # settings, and so pickles, name them


def test_the_public_names_are_those_on_record():
    assert list(surface()) == (Path(__file__).parent / "fixtures/public.txt").read_text().splitlines()


if __name__ == "__main__":
    print("\n".join(surface()))
