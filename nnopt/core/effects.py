"""Whether a setting that gives up precision changed anything. One that did not is worth a warning."""

import contextlib
import os
import sys
import warnings
from collections.abc import Iterator, Mapping
from contextvars import ContextVar
from pathlib import Path

_NOT_THE_USERS = f"{Path(__file__).parent.parent}{os.sep}", contextlib.__file__

_ADVICE = {
    "weights": "it narrows only the large, constant float weights of products and tables, when the model is optimized",
    "precision": "it serves only large products of floats, in optimized code for a CPU on which they gain by it",
}

Effects = dict[str, bool]
"""For each setting, spelt as in "precision=int8", whether it changed anything."""

_gathered: ContextVar[Effects | None] = ContextVar("effects", default=None)


@contextlib.contextmanager
def gathering_effects(effects: Effects) -> Iterator[Effects]:
    """Inside, effects are added to these and raise no warning, so that a model's parts can be judged together."""
    token = _gathered.set(effects)
    try:
        yield effects
    finally:
        _gathered.reset(token)


def report_effects(effects: Mapping[str, bool], subject: str = "this model") -> None:
    """Hands them to whoever is gathering them, or else warns of each setting that changed nothing."""
    gathered = _gathered.get()
    for setting, has_changed in effects.items():
        if gathered is not None:
            gathered[setting] = gathered.get(setting, False) or has_changed
        elif not has_changed:
            name, _, value = setting.partition("=")
            message = f'the setting {name}="{value}" changes nothing in {subject}: {_ADVICE[name]}'
            warnings.warn(message, stacklevel=_level_of_the_user())


def _level_of_the_user() -> int:
    """The stack level, for this function's caller, of the nearest frame outside nnopt and its decorators."""
    frame, level = sys._getframe(1), 1
    while frame.f_back is not None and frame.f_code.co_filename.startswith(_NOT_THE_USERS):
        frame, level = frame.f_back, level + 1
    return level
