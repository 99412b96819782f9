"""The scripts that make the benchmarks' models do not take a flag for the name of their output."""

import subprocess
import sys
from pathlib import Path

import pytest

BENCHMARKS = Path(__file__).parent.parent / "benchmarks"
IMPORTING_TORCH = [pytest.param(script, marks=pytest.mark.slow) for script in ("zoo.py", "export_decoder.py")]


@pytest.mark.parametrize("script", ["decoders.py", *IMPORTING_TORCH])
def test_help_writes_nothing(script, tmp_path):
    shown = subprocess.check_output([sys.executable, BENCHMARKS / script, "--help"], cwd=tmp_path, text=True)
    assert shown.startswith("usage:") and not list(tmp_path.iterdir())
