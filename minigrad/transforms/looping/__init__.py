"""`scan` and `while_loop`. Outside `jit`, `loops.py` and `carries.py` are all that runs.

staging.py       turns a body into a function of its arguments alone
running.py       hands the `Loop` to the stand-in of the highest level, and at last to the trace
batches.py       a batch of loops is a loop over batches
derivatives.py   a loop's derivatives are loops too
"""

from . import batches, derivatives  # noqa: F401  (each adds to the table of takers)
from .loops import scan, while_loop

__all__ = ["scan", "while_loop"]
