"""`--rules`: the rules and passes in a user's Python files. The ops and importers there register themselves."""

import inspect
import runpy
import sys
import traceback
from collections import ChainMap
from collections.abc import Iterator, Sequence
from pathlib import Path

from xdsl.passes import ModulePass

from nnopt.core.errors import Error, suggestion
from nnopt.core.system.forks import import_whole
from nnopt.dialects import nn
from nnopt.pipeline.optimizer_passes import EVERY_PASS, named_pass
from nnopt.rewrite import Pass, Rewrite, RulePass
from nnopt.tools.passes import PASSES

_OUR_RULES = {rule.name: rule for one in reversed(EVERY_PASS.values()) for rule in one.rules}


class Extensions:
    """The rules and passes that some files define, checked for names that are taken."""

    def __init__(self, files: Sequence[Path]) -> None:
        found = list(dict.fromkeys(thing for file in dict.fromkeys(files) for thing in _load(file)))
        held = [rule for one in found if isinstance(one, Pass) for rule in one.rules]
        self.members = [thing for thing in found if thing not in held or getattr(thing, "joins", None)]
        """The passes and the rules that are in none of them, as `nnopt.compile` takes them."""
        self.passes = [thing if isinstance(thing, Pass) else RulePass(thing.name, [thing]) for thing in self.members]
        self.rules: dict[str, Rewrite] = {}
        self.pipeline_names = ChainMap[str, type[ModulePass]]({}, PASSES)  # type: ignore[arg-type]
        for rule in (rule for one in self.passes for rule in one.rules if rule is not _OUR_RULES.get(rule.name)):
            if rule.name in _OUR_RULES or self.rules.setdefault(rule.name, rule) is not rule:
                raise Error(f"the name of the rule {rule.name} is taken")
        for one in self.passes:
            if one.name in self.pipeline_names:
                raise Error(f"the name of the pass {one.name} is taken")
            self.pipeline_names[one.name] = _as_module_pass(one)
        for name, rule in self.rules.items():
            self.pipeline_names.setdefault(name, _as_module_pass(RulePass(name, [rule])))

    def rule(self, name: str) -> Rewrite:
        """The user's rule or the built-in rule of this name."""
        if name not in (known := _OUR_RULES | self.rules):
            raise Error(f"there is no rule named '{name}'{suggestion(name, known)}")
        return known[name]


def _as_module_pass(one: Pass) -> type[ModulePass]:
    return named_pass(one.name, lambda target: [one])


def _load(file: Path) -> list[Pass | Rewrite]:
    """The rules and passes of a file. It is an error if the file has none and registers no op either."""
    converters = import_whole("nnopt.frontends.onnx.registry").CONVERTERS
    registered = len(nn.OPERATORS), len(converters)
    if not (found := list(_defined_in(file))) and registered == (len(nn.OPERATORS), len(converters)):
        raise Error(f"{file} defines no rule, no pass and no op")
    return found


def _defined_in(file: Path) -> Iterator[Pass | Rewrite]:
    """The public rules and passes of a file. A pass class counts if it needs no arguments and has no instance yet."""
    things = [thing for name, thing in _run(file).items() if not name.startswith("_")]
    for thing in things:
        if isinstance(thing, Pass | Rewrite) and thing not in (*EVERY_PASS.values(), *_OUR_RULES.values()):
            yield thing
        elif inspect.isclass(thing) and issubclass(thing, Pass) and thing.name != Pass.name:
            is_free = all(p.default is not p.empty for p in inspect.signature(thing).parameters.values())
            if is_free and not any(isinstance(other, thing) for other in things):
                yield thing()


def _run(file: Path) -> dict[str, object]:
    """Runs a file and gives its globals. Like a script, it may import the files beside it."""
    if not file.is_file():
        raise Error(f"--rules: there is no file {file}")
    sys.path.append(str(file.resolve().parent))
    try:
        return runpy.run_path(str(file), run_name=f"nnopt_rules_{file.stem}")
    except Exception as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(file)]
        line = lines[-1] if lines else getattr(error, "lineno", 1)
        cause = error if isinstance(error, Error) else f"{type(error).__name__}: {error}"
        raise Error(f"{file}:{line}: {cause}") from None
