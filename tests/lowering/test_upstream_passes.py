"""Lowered text that other passes have changed runs as upstream would, or is refused with its line and a reason."""

import re
import subprocess
from dataclasses import replace

import pytest
from fuzz.bounds import analyse
from fuzz.graphs import generate
from fuzz.trial import compare
from lowering.harness import USUAL, assert_close
from lowering.models import MODELS, lowered
from targets.stand_ins import stand_in

import nnopt
from nnopt.dialects.text.modules import context, format_module
from nnopt.pipeline.compiler import Options, lower
from nnopt.tools.passes import parse_passes

TARGETS = {"avx2": USUAL, "avx512": replace(stand_in("avx512", 3), l2_bytes=2 << 20)}
"""What upstream's passes do depends on the loops, so those are made for the same CPUs on every host."""
STAGES = ("linalg", "memref", "loops", "affine")
MUST_RUN = ["--cse", "--canonicalize", "--cse --canonicalize --cse --mlir-print-op-generic"]
ANYWHERE = ["--loop-invariant-code-motion", "--sccp", "--control-flow-sink", "--inline", "--remove-dead-values"]
ON_NESTS = [
    "--linalg-fuse-elementwise-ops",
    "--linalg-generalize-named-ops",
    "--linalg-specialize-generic-ops",
    "--linalg-fold-unit-extent-dims",
    "--linalg-inline-scalar-operands",
]
ON_LOOPS = [
    "--affine-loop-unroll",
    "--affine-loop-tile=tile-size=2",
    "--affine-loop-coalescing",
    "--affine-loop-fusion",
    "--affine-loop-invariant-code-motion",
    "--affine-loop-normalize",
    "--affine-loop-unroll-jam",
    "--affine-scalrep",
    "--lower-affine",
    "--fold-memref-alias-ops",
]
OTHERS = {
    "linalg": [*ANYWHERE, *ON_NESTS, "--fold-tensor-subset-ops", "--eliminate-empty-tensors", "--lower-affine"],
    "memref": [*ANYWHERE, *ON_NESTS, "--fold-memref-alias-ops", "--buffer-loop-hoisting", "--affine-loop-unroll"],
    "loops": [*ANYWHERE, *ON_LOOPS, "--buffer-loop-hoisting"],
    "affine": [*ANYWHERE, *ON_LOOPS],
}
EVERY_MODEL = [pytest.param(name, marks=() if name == "layers-open" else pytest.mark.slow) for name in MODELS]
SOME_MODELS = [
    ("layers-fixed", "avx2"),
    pytest.param("layers-fixed", "avx512", marks=pytest.mark.slow),
    *(pytest.param(f"{name}-open", "avx2", marks=pytest.mark.slow) for name in ("transformer", "oddities")),
]


def through(tool, text, flags):
    """Gives the text after upstream's passes, or None if upstream itself fails on it."""
    command = [tool("mlir-opt-22"), "--allow-unregistered-dialect", *flags.split()]
    done = subprocess.run(command, input=text, text=True, capture_output=True, check=False)
    return done.stdout if done.returncode == 0 else None


def assert_runs(text, case):
    for got, expected in zip(nnopt.compile(text.encode(), trusted=True).run(case.feeds), case.expected, strict=True):
        assert_close(got, expected)


@pytest.mark.parametrize("stage", STAGES)
@pytest.mark.parametrize("name", EVERY_MODEL)
def test_text_runs_after_our_cse(name, stage):
    case = lowered(name)
    module = nnopt.load(case.texts[stage].encode())
    for one in parse_passes("cse,dce"):
        one.apply(context(), module)
    assert_runs(format_module(module), case)


@pytest.mark.parametrize("flags", MUST_RUN)
@pytest.mark.parametrize("stage", STAGES)
@pytest.mark.parametrize("name", EVERY_MODEL)
def test_text_runs_after_upstream_has_tidied_it(tool, name, stage, flags):
    case = lowered(name)
    assert_runs(through(tool, case.texts[stage], flags), case)


@pytest.mark.parametrize(("stage", "flags"), [(stage, flags) for stage in STAGES for flags in OTHERS[stage]])
@pytest.mark.parametrize(("name", "target"), SOME_MODELS)
def test_text_runs_or_is_refused_after_any_pass(tool, name, target, stage, flags):
    case = lowered(name, TARGETS[target])
    try:
        assert_runs(through(tool, case.texts[stage], flags) or case.texts[stage], case)
    except nnopt.Error as error:
        assert re.match(r"<bytes>:\d+:\d+: error: .{15}", str(error))


def test_a_buffer_that_upstream_has_shrunk_under_its_vectors_is_refused(tool):
    """Its fusion of loops takes each vector for one element."""
    text = lowered("layers-fixed", TARGETS["avx512"]).texts["loops"]
    with pytest.raises(nnopt.Error, match="runs past the end of its buffer"):
        nnopt.compile(through(tool, text, "--affine-loop-fusion").encode(), trusted=True)


@pytest.mark.parametrize("seed", [*range(8), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(8, 60))])
def test_random_graphs_run_after_upstream_has_tidied_them(tool, seed):
    case, stage = generate(seed), STAGES[seed % len(STAGES)]
    module, arrays = case.module(), case.calls()[0]
    expected, _ = analyse(module, arrays, winograd=True)
    lower(module, stage, Options(case.target))
    text = through(tool, format_module(module), "--cse --canonicalize --cse")
    compare(nnopt.compile(text.encode(), trusted=True).run({f"x{i}": x for i, x in enumerate(arrays)}), expected, stage)
