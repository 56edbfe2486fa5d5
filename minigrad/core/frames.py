"""Finding the user's line, for an error to point at."""

import itertools
import linecache
import os
import sys
import traceback
from typing import Any

_LIBRARIES = (os.path.dirname(linecache.__file__) + os.sep, "<frozen ")


def quoted(filename: str, line: int) -> str:
    """A line of source, as a traceback would show it."""
    return f'\n  File "{filename}", line {line}\n    {linecache.getline(filename, line).strip()}'


def users_site(error: BaseException | None = None) -> tuple[str, int]:
    """The innermost line that is not a library's, now or where an error was raised.

    If the compiled function is all a library's, the innermost that is neither ours nor NumPy's.
    """
    raised = reversed(list(traceback.walk_tb(error.__traceback__))) if error else ()
    found = None
    for frame, line in itertools.chain(raised, traceback.walk_stack(sys._getframe())):
        name, filename = frame.f_globals.get("__name__", ""), frame.f_code.co_filename
        if found and name == "minigrad.jit.function":
            break
        if name.partition(".")[0] not in ("minigrad", "numpy", "contextlib"):
            if not (filename.startswith(_LIBRARIES) or "-packages" + os.sep in filename):
                return filename, line
            found = found or (filename, line)
    return found or ("?", 0)


def users_line(error: BaseException | None = None) -> str:
    return quoted(*users_site(error))


def is_a_librarys(namespace: dict[str, Any]) -> bool:
    """Whether these are the globals of minigrad, of Python's library or of an installed package."""
    package, path = str(namespace.get("__name__")).partition(".")[0], namespace.get("__file__")
    is_installed = "-packages" + os.sep in str(path) and package != "__main__"
    return package == "minigrad" or package in sys.stdlib_module_names or is_installed
