"""Guards that native code tests for itself, in a fraction of the time that Python would take.

Each asks only whether a known object still holds another known object, or still has its length.
"""

import ctypes
import functools
import re
import sys
import types
from collections.abc import Callable
from typing import Any

from ..engine.graph import Leaf
from ..engine.value import Value
from .guards import NAME

Row = tuple[int, int, int, int]  # as the runner's `Watch`

_HOLDS = re.compile(rf"({NAME}\w*)(?:\.(\w+)|\[(\d+)\]|\['([\w.]+)'\]) is ({NAME}|True|False|None)")
_LENGTH = re.compile(rf"len\(({NAME})\) == (\d+)|not ({NAME})")
_CONSTANTS = {"True": True, "False": False, "None": None}

# Attributes that are one word of their object, each with a way to make a sample.
_FIELDS: dict[tuple[type, str], Callable[[], Any]] = {
    (Value, "node"): lambda: Value(0.0),
    (Leaf, "unspent"): Leaf,
    (types.CellType, "cell_contents"): types.CellType,
    (types.FunctionType, "__code__"): lambda: lambda: None,
}


def watch_for(guard: str, namespace: dict[str, Any]) -> Row | None:
    """The same test as a row for the runner, if it can be. `namespace` keeps its parts alive."""
    if match := _LENGTH.fullmatch(guard):
        holder = namespace[match[1] or match[3]]
        is_plain = type(holder) in (list, dict)
        return (_api("PyObject_Size"), id(holder), 0, int(match[2] or 0)) if is_plain else None
    if not (match := _HOLDS.fullmatch(guard)):
        return None
    name, attribute, position, key, held = match.groups()
    holder = namespace[name]
    expected = id(_CONSTANTS[held] if held in _CONSTANTS else namespace[held])
    field: Any = type(holder), attribute
    if field in _FIELDS:
        return 0, id(holder), _word_of(field), expected
    if position and type(holder) is list:
        return _api("PyList_GetItem"), id(holder), int(position), expected
    if key and type(holder) is dict:
        key = namespace.setdefault(f"key {key}", sys.intern(key))
        return _api("PyDict_GetItemWithError"), id(holder), id(key), expected
    return None


@functools.cache
def _api(name: str) -> Any:
    return ctypes.cast(getattr(ctypes.pythonapi, name), ctypes.c_void_p).value


@functools.cache
def _word_of(field: Any) -> int:
    """Found by setting it on a sample, so that nothing is assumed of the layout."""
    kind, attribute = field
    sample, mark = _FIELDS[field](), compile("", "", "exec")
    setattr(sample, attribute, mark)
    words = (ctypes.c_size_t * (kind.__basicsize__ // 8)).from_address(id(sample))
    return list(words).index(id(mark))
