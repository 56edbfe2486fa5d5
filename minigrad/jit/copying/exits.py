"""The few attributes of Python's and NumPy's own objects that lead out of a sandbox.

A plain array or a function is no copy of ours, so nothing can stand between it and its caller.
Instead, followed code is given another name for such an attribute, which no object has.
"""

import operator
from types import CodeType

from ...compiler.tracing.errors import TraceError
from ...core.frames import users_line

EXITS = {"tofile", "dump", "__globals__", "__closure__", "__subclasses__", "gi_frame", "tb_frame"}
_CLOSED = " (closed)"


def closed_name(name: str) -> str:
    return name + _CLOSED if name in EXITS else name


def closed(code: CodeType) -> CodeType:
    """The same code, which raises if it comes to use an exit."""
    constants = tuple(closed(x) if type(x) is CodeType else x for x in code.co_consts)
    if EXITS.isdisjoint(code.co_names) and all(map(operator.is_, constants, code.co_consts)):
        return code
    names = tuple(map(closed_name, code.co_names))
    return code.replace(co_names=names, co_consts=constants)


def explained(error: Exception) -> Exception:
    """A refusal in place of the error from a closed exit."""
    name = error.name if isinstance(error, (AttributeError, NameError)) else None
    if not (name and name.endswith(_CLOSED)):
        return error
    problem = "has effects, or reads what no guard can see. Use it outside the function."
    return TraceError(f"`{name.removesuffix(_CLOSED)}` {problem}{users_line(error)}")
