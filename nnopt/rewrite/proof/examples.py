"""The example graphs that a rewrite's author has given, and the settings under which a rewrite is tried."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import fields
from itertools import product
from typing import Any

from xdsl.dialects.builtin import ModuleOp

from nnopt.core.settings import LOSSY_SETTINGS, Settings
from nnopt.dialects import nn
from nnopt.rewrite.rules import Rewrite

LARGEST_PIN = 3


def settings_for(rewrite: Rewrite) -> Settings:
    """Settings with everything switched on that the rewrite could need."""
    switches: dict[str, Any] = {field.name: True for field in fields(Settings) if isinstance(field.default, bool)}
    name, _, value = (rewrite.setting or "").partition("=")
    if name in LOSSY_SETTINGS:
        switches[name] = value or "int8"
    switches["exact_activations"] = name != "precision"
    return Settings(**switches)


def examples_of(rewrite: Rewrite) -> Iterator[ModuleOp]:
    """The rewrite's examples, each with all open sizes from 1 to LARGEST_PIN in turn, the most ordinary first."""
    for example in rewrite.examples:
        module = nn.module_from(*example)
        signature = nn.signature_of(nn.entry_of(module))
        for numbers in product([*range(2, LARGEST_PIN + 1), 1], repeat=len(signature.symbols)):
            sizes = dict(zip(signature.symbols, numbers))
            if all(guard.holds(sizes) for guard in signature.guards):
                nn.bind_symbols(nn.entry_of(pinned := module.clone()), sizes)
                yield pinned


def ops_in(module: ModuleOp) -> list[nn.Op]:
    return nn.ops_of(nn.entry_of(module).body.block)
