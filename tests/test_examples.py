"""Every example runs in its short form."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.sweeps import mostly_slow

ROOT = Path(__file__).parents[1]
SCRIPTS = sorted(path.name for path in ROOT.glob("examples/*.py"))
CHEAP = ["check_gradients.py", "curve_fit.py", "ensemble.py", "impedance.py", "oscillator.py"]


@pytest.mark.parametrize("script", mostly_slow(SCRIPTS, CHEAP))
def test_example_runs(script, tmp_path):
    done = subprocess.run(
        [sys.executable, ROOT / "examples" / script, "--quick"],
        cwd=tmp_path,
        env={**os.environ, "PYTHONPATH": str(ROOT), "MPLBACKEND": "agg"},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout.strip()
