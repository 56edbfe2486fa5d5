"""`scan` and `while_loop`. Start with `loops.py` and `carries.py`, which are the Python loops.

weak.py          keeps a carry that starts as a Python number from widening float32
attempts.py      starts a loop again, when its plain carry must hold a Value or a batch
staging.py       turns a body into a function of its arguments alone
effects.py       notices what else a body does
whole.py         makes a `Loop` of a body, if one run of it can stand for all
running.py       hands the `Loop` to the stand-in of the highest level, and at last to the trace
batches.py       a batch of loops is a loop over batches
derivatives.py   a loop's derivatives are loops too
"""

from . import batches, derivatives  # noqa: F401  (each adds to the table of takers)
from .loops import scan, while_loop

__all__ = ["scan", "while_loop"]
