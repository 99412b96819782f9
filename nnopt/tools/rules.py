"""`--list-rules` and `--prove-rules`."""

import time
from collections import Counter
from collections.abc import Sequence
from functools import partial
from importlib.util import find_spec
from itertools import groupby

from nnopt.core.errors import Error
from nnopt.core.system.parallel import in_parallel
from nnopt.pipeline.catalogue import catalogue
from nnopt.pipeline.optimizer_passes import EVERY_PASS
from nnopt.tools import command
from nnopt.tools.extensions import Extensions

_USUAL_RULES, _MOST_EFFORT = 64, 8
"""When fewer rules than usual are proved, each is tried on more graphs, by a factor of up to `_MOST_EFFORT`."""


def list_rules(extensions: Extensions) -> None:
    for pass_name, entries in groupby(catalogue([*EVERY_PASS.values(), *extensions.passes]), lambda e: e.pass_name):
        print(pass_name)
        for entry in entries:
            rule = entry.rule
            print(f"  {rule.name} ({rule.numerics.value})")
            print(f"      {entry.statement}")
            if rule.conditions:
                print(f"      if {', '.join(rule.conditions)}")
            if example := entry.example:
                print(f"      as in {example}")


def prove_rules(names: Sequence[str], extensions: Extensions) -> int:
    """Proves the named rules. Without names it proves the user's, or the built-in ones if the user has none."""
    if find_spec("z3") is None:
        raise Error("proving rules needs z3; install it with: pip install z3-solver")
    from nnopt.rewrite.proof.prover import prove

    chosen = list(map(extensions.rule, names)) or list(extensions.rules.values()) or [e.rule for e in catalogue()]
    effort = min(max(_USUAL_RULES // len(chosen), 1), _MOST_EFFORT)
    counts, start = Counter[str](), time.perf_counter()
    for rule, verdict in zip(chosen, in_parallel(partial(prove, effort=effort), chosen)):
        counts[verdict.kind] += 1
        print(f"{verdict.kind:9} {rule.name}: {verdict.detail}", flush=True)
        if verdict.counterexample:
            print(f"{verdict.counterexample}\n", flush=True)
    summary = ", ".join(f"{count} {kind}" for kind, count in counts.most_common())
    print(f"{summary}, in {time.perf_counter() - start:.0f} s")
    return command.FAILED if counts["false"] or counts["unchecked"] else command.OK
