"""What the FileCheck corpus must cover. FileCheck itself proves structure, and the checking mode values."""

import re
from collections import Counter
from pathlib import Path

import pytest

from nnopt.dialects.text.modules import format_module, parse_module
from nnopt.pipeline.catalogue import catalogue
from nnopt.pipeline.presets import Optimizer, declutter_passes
from nnopt.rewrite import Checks
from nnopt.tools.passes import parse_passes
from nnopt.transforms.codegen.expand_dims import EXPAND_DIMS

FILES = sorted((Path(__file__).parent.parent / "filecheck" / "transforms").rglob("*.mlir"))
PORTABLE_RULES = {rule.name: rule for one in (EXPAND_DIMS, *declutter_passes()) for rule in one.rules}


def pipelines(file):
    found = re.findall(r"RUN: nnopt-opt .*?(?:-p |--pass-pipeline=)(?:'([^']+)'|(\S+))", file.read_text())
    return [parse_passes(quoted or bare) for quoted, bare in found]


def modules(file):
    return [parse_module(text) for text in file.read_text().split("// -----")]


@pytest.fixture(scope="module")
def sessions():
    result = []
    for file in FILES:
        for pipeline in pipelines(file):
            for module in modules(file):
                for one in pipeline:
                    result.append(one.optimizer().checking(Checks.PATCHES).session())
                    result[-1].optimize(module)
    return result


@pytest.mark.parametrize("file", FILES, ids=lambda file: file.stem)
def test_runs_in_the_checking_mode(file):
    passes = [one for pipeline in pipelines(file) for one in pipeline]
    assert passes and all(one.check for one in passes)


def test_every_rule_fires(sessions):
    fired = {step.rule for session in sessions for step in session.steps}
    assert [entry.name for entry in catalogue() if entry.name not in fired] == []


def test_every_guard_refuses(sessions):
    refusals = Counter(
        (name, guard) for session in sessions for name, tally in session.rules.items() for guard in tally.refusals
    )
    guards = [(rule.name, guard.name) for rule in PORTABLE_RULES.values() for guard in rule.guards]
    assert [pair for pair in guards if not refusals[pair]] == []


def test_names_are_unique():
    assert len(PORTABLE_RULES) == len({r.function for one in (*declutter_passes(), EXPAND_DIMS) for r in one.rules})


@pytest.mark.parametrize("file", FILES, ids=lambda file: file.stem)
def test_declutter_is_right_and_reaches_a_fixed_point(file):
    """The cases of each pass also meet all the others."""
    for module in modules(file):
        Optimizer.declutter().checking().optimize(module)
        again = parse_module(format_module(module))
        assert not Optimizer.declutter().optimize(again)
