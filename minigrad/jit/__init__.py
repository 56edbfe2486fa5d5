"""Joins Values to the compiler, and makes sure that compiled code is never stale.

function.py    `jit` itself: the cache, and the choice between running, compiling and tracing
reach.py       finds all that a function can read, with `bytecode.py` and `trust.py`
guards.py      the tests that it is all still as it was; `findings.py` chooses them
recording.py   one traced call, with `arguments.py`, `tables.py` and `results.py`
entry.py       the Python function that tests the guards and makes the native call
"""

import functools

from ..compiler.tracing.errors import TraceError
from ..hot import Hot
from .function import Compiled, disable_jit, jit

__all__ = ["TraceError", "disable_jit", "jit"]

Hot.compile = functools.partial(Compiled, strict=False, amid_eager=True)
