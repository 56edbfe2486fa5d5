"""A look at the numbers, to choose between a quick way and one that is right for all."""

import math
from contextvars import ContextVar

import numpy as np

from .loops import loop_trace
from .overridables import holds
from .standin import Array, StandIn

# The caller looks for NaN in its last result, and starts again if there is one.
looks_later: ContextVar[bool] = ContextVar("looks_later", default=False)


def presumed(condition: Array, in_loops: bool = False) -> bool:
    """Whether the condition is known to be true everywhere. Unlike `holds`, False is no error.

    If it is true of traced numbers, compiled code checks it, and is traced again when it fails.
    In a loop's body that is worth the risk only `in_loops`, as where the other way calls Python.
    """
    condition = innermost(condition)
    if not isinstance(condition, StandIn):
        return bool(condition.all() if type(condition) is np.ndarray else condition)
    return is_on_trial() and holds(condition) if condition.level else condition.presumed(in_loops)


def may_hold_nan(x: Array) -> bool:
    """The opposite of presuming that there is no NaN."""
    if looks_later.get():
        return False
    numbers = innermost(x)
    if type(numbers) is np.ndarray:
        return math.isnan(np.vdot(numbers, numbers))
    return not presumed(np.equal(numbers, numbers))


def is_on_trial() -> bool:
    """Whether `jit` will trace its loops again, with more care, if a check in one of them fails."""
    return (trace := loop_trace.get()) is not None and not trace.masks_loops


def innermost(x: Array) -> Array:
    """What a batch is made of, however deep."""
    while isinstance(x, StandIn) and hasattr(x, "batch"):
        x = x.rows
    return x
