"""Every example runs in its short form."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
CHEAP = {"check_gradients", "curve_fit", "ensemble", "oscillator"}  # the rest run with --slow
SCRIPTS = [
    pytest.param(path, id=path.name, marks=() if path.stem in CHEAP else pytest.mark.slow)
    for path in sorted(ROOT.glob("examples/*.py"))
]


@pytest.mark.parametrize("script", SCRIPTS)
def test_example_runs(script, tmp_path):
    done = subprocess.run(
        [sys.executable, script, "--quick"],
        cwd=tmp_path,
        env={**os.environ, "PYTHONPATH": str(ROOT), "MPLBACKEND": "agg"},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout.strip()
