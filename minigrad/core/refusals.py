"""Keeps an `except` in the user's function from hiding what a stand-in has refused.

The handler would take a way that it never takes on plain arrays, and give another number.
"""

import traceback
from collections.abc import Callable
from typing import Any

from .reach import is_a_library
from .standin import CannotHold, refusals

_CAUGHT = "The function caught this error, which it never meets on plain arrays."


def call_strictly(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """The function's result, unless the user's code has caught a refusal on the way to it."""
    outer, token = refusals.get(), refusals.set([])
    try:
        result = function(*args, **kwargs)
        raise_if_caught()
        return result
    except Exception as error:
        if outer is not None and refusal_behind(error):
            outer.append(error)
        raise
    finally:
        refusals.reset(token)


def raise_if_caught() -> None:
    """A library may well try one conversion and then another, so what it catches is let pass."""
    noted = refusals.get()
    while noted:
        error = noted.pop(0)
        frame, _ = next(traceback.walk_tb(error.__traceback__))  # where Python last saw it
        if not (frame.f_code.co_exceptiontable and is_a_library(frame.f_globals.get("__name__"))):
            error.add_note(_CAUGHT)
            raise error


def refusal_behind(error: BaseException | None) -> CannotHold | None:
    """NumPy may have raised an error of its own over ours."""
    while error is not None and not isinstance(error, CannotHold):
        error = error.__cause__
    return error
