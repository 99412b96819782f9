"""The `options` of `torch.compile`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any

from nnopt import api
from nnopt.core.errors import Error
from nnopt.core.settings import Settings

_NEED_CONSTANTS = ("weights", "precision=int8", "force_bias_through_conv")


@dataclass(frozen=True)
class Options:
    """All but `freeze` mean what they do for `nnopt.compile`."""

    freeze: bool
    """Whether parameters and buffers are compiled in as constants."""
    threads: int | None
    settings: Settings
    passes: Sequence[Any]
    cache: bool

    @staticmethod
    def of(given: Mapping[str, Any]) -> "Options":
        names = [field.name for field in fields(Options)]
        if unknown := [name for name in given if name not in names]:
            raise Error(f"there is no option {unknown[0]!r}, but only {names}")
        options = Options(
            api._flag("freeze", given.get("freeze", False)),
            api._threads(given.get("threads")),
            api._settings(given.get("settings")),
            api._passes(given.get("passes", ())),
            api._flag("cache", given.get("cache", True)),
        )
        if options.settings.skip_padding:  # its zeros could reach the other parts of a model that is cut into graphs
            raise Error("the setting skip_padding needs the whole model; give nnopt.compile a program of torch.export")
        for name in _NEED_CONSTANTS:
            if options.settings.has(name) and not options.freeze:
                raise Error(f'the setting {name} needs the weights as constants; add the option "freeze": True')
        return options
