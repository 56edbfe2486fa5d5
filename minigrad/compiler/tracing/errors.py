"""The error for code that cannot be compiled, and finding the user's line to blame."""

import linecache
import sys
from types import FrameType


class TraceError(RuntimeError):
    """A function does something that compiled code could not repeat faithfully.

    >>> mg.jit(lambda x: x if x.sum() > 0 else -x)(np.ones(2))
    Traceback (most recent call last):
    minigrad.TraceError: ...where(condition, a, b)...
    """

    __module__ = "minigrad"


def quoted(filename: str, line: int) -> str:
    """A line of source, as a traceback would show it."""
    return f'\n  File "{filename}", line {line}\n    {linecache.getline(filename, line).strip()}'


def users_line() -> str:
    """The innermost line now running that is neither ours nor NumPy's."""
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        if frame.f_globals.get("__name__", "").partition(".")[0] not in ("minigrad", "numpy"):
            return quoted(frame.f_code.co_filename, frame.f_lineno)
        frame = frame.f_back
    return ""
