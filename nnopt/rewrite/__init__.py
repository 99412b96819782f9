"""The rule language and the engine that applies it. The rules themselves are in `nnopt.transforms`."""

from nnopt.rewrite.driver import Checks, Session
from nnopt.rewrite.passes import Pass, RulePass, RuleSet
from nnopt.rewrite.patch import Numerics, Patch
from nnopt.rewrite.patterns import (
    View,
    each,
    either,
    known,
    named,
    near,
    one_of,
    other_than,
    scalar,
    shorthand,
    variables,
)
from nnopt.rewrite.rules import Analysis, Rewrite, Rule, analysis, rule
from nnopt.rewrite.trace import RewriteError, Step, Trace

EXACT, ROUNDING, ASSUMES_FINITE = Numerics.EXACT, Numerics.ROUNDING, Numerics.ASSUMES_FINITE
LOSSY = Numerics.LOSSY

__all__ = [
    "ASSUMES_FINITE",
    "EXACT",
    "ROUNDING",
    "Analysis",
    "Checks",
    "Numerics",
    "Pass",
    "Patch",
    "Rewrite",
    "RewriteError",
    "Rule",
    "RulePass",
    "RuleSet",
    "Session",
    "Step",
    "Trace",
    "View",
    "analysis",
    "each",
    "either",
    "known",
    "named",
    "near",
    "one_of",
    "other_than",
    "rule",
    "scalar",
    "shorthand",
    "variables",
]
