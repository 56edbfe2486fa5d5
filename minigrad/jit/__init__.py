"""Joins Values to the compiler, and makes sure that compiled code is never stale.

function.py    `jit` itself: its variants, and the choice between running, compiling and tracing
budget.py      whether compiling will pay, and `eager.py` the pieces of eager code for which it does
call.py        one call, which calls each primitive once however often it is tried
recording.py   a call that no variant can make: traced, and then made on the real program
forecast.py    whether the trace foretold that call
run.py         one call in a sandbox, with its `changes.py` and its `results.py`
sandbox.py     the private copy of all that a call reads, with `guards.py` for each thing in it
trust.py       what needs no copy, by the lists in `allowed.py`
copying/       how each other kind of object is copied
linking.py     joins a call's results to the eager graph, with a compiled backward pass
variant.py     a kept trace, and the function that tests the guards and makes the native call
"""

from ..compiler.tracing.errors import TraceError
from . import eager  # noqa: F401  (it fills in the hooks for those pieces)
from .function import disable_jit, jit

__all__ = ["TraceError", "disable_jit", "jit"]
