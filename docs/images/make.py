"""Draw the manual's pictures again, by running the pages that show how they are made.

Run `python -m docs.images.make` at the top of the repository, with the `test` extra installed.
"""

import contextlib
import runpy
from pathlib import Path

import matplotlib

from tests.test_docs import script_of

HERE = Path(__file__).resolve().parent

if __name__ == "__main__":
    matplotlib.use("agg")
    matplotlib.rcParams.update({"savefig.dpi": 120, "figure.figsize": (7.5, 4.5)})
    for page in ("gradient-descent.md", "seeing.md"):
        with contextlib.chdir(HERE):
            exec(script_of((HERE.parent / page).read_text("utf-8")), {})
    for example in ("vae.py", "gan.py"):
        with contextlib.chdir(HERE):
            runpy.run_path(str(HERE.parents[1] / "examples" / example), run_name="__main__")
