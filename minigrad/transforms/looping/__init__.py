"""`scan` and `while_loop`. Start with `loops.py` and `carries.py`, which are the Python loops.

staging.py   turns a body into a function of its arguments alone
effects.py   notices what else a body does
buffers.py   notices which carries it only fills bit by bit
whole.py     makes a `Loop` of a body, if one run of it can stand for all
running.py   batches and differentiates a `Loop`, and at last hands it to the trace
"""

from .loops import scan, while_loop

__all__ = ["scan", "while_loop"]
