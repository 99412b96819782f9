"""Printing the IR before and after passes, on standard error, as `mlir-opt`'s `--mlir-print-ir-*` options ask."""

import argparse
import sys
from collections.abc import Collection

from xdsl.dialects.builtin import ModuleOp

from nnopt.core.errors import Error, suggestion
from nnopt.dialects.text.modules import write_module
from nnopt.tools.command import SEPARATOR


class Dumps:
    """This is shown a module before and after each pass, and prints it if the options name that moment."""

    def __init__(self, options: argparse.Namespace, passes: Collection[str]) -> None:
        self.options = options
        self._unchanged: ModuleOp | None = None
        """This is a copy of the module from before the current pass, if only a change is to be printed."""
        for name in (*options.print_before, *options.print_after):
            if name not in passes:
                raise Error(f"there is no pass '{name}' to print the IR at{suggestion(name, passes)}")

    def before(self, name: str, module: ModuleOp) -> None:
        if self.options.print_before_all or name in self.options.print_before:
            self._print(f"Before {name}", module)
        self._unchanged = module.clone() if self.options.print_after_change else None

    def after(self, name: str, module: ModuleOp) -> None:
        options = self.options
        is_every = options.print_after_all or (options.print_after_change and not options.print_after)
        is_same = self._unchanged is not None and self._unchanged.is_structurally_equivalent(module)
        if (is_every or name in options.print_after) and not is_same:
            self._print(f"After {name}", module)

    def after_failure(self, name: str, module: ModuleOp) -> None:
        if self.options.print_after_failure:
            self._print(f"After {name} Failed", module)

    def _print(self, moment: str, module: ModuleOp) -> None:
        print(f"{SEPARATOR}// IR Dump {moment} //----- //", file=sys.stderr)
        style = {"generic": self.options.print_generic, "locations": self.options.print_locations}
        write_module(module, sys.stderr, elide=True, **style)
