"""Quicker ways to test the commonest guards, by reading words of Python's objects.

Native code tests whether a known object still holds another known object, or still has its length.
Each word is found by looking for it in a sample, so nothing is assumed of the layout.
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
_TYPE = re.compile(rf"type\(({NAME})\) is ({NAME})")

# Attributes that are one word of their object, each with a way to make a sample.
_FIELDS: dict[tuple[type, str], Callable[[], Any]] = {
    (Value, "node"): lambda: Value(0.0),
    (Leaf, "unspent"): Leaf,
    (types.CellType, "cell_contents"): lambda: types.CellType([]),
    (types.FunctionType, "__code__"): lambda: lambda: None,
    (object, "__class__"): object,
}


def watch_for(guard: str, namespace: dict[str, Any]) -> Row | None:
    """The same test as a row for the runner, if it can be. `namespace` keeps its parts alive."""
    if match := _LENGTH.fullmatch(guard):
        holder = namespace[match[1] or match[3]]
        is_plain = type(holder) in (list, dict)
        return (_api("PyObject_Size"), id(holder), 0, int(match[2] or 0)) if is_plain else None
    if match := _TYPE.fullmatch(guard):
        return 0, id(namespace[match[1]]), _word_of(object, "__class__"), id(namespace[match[2]])
    if not (match := _HOLDS.fullmatch(guard)):
        return None
    name, attribute, position, key, held = match.groups()
    holder, expected = namespace[name], id(eval(held, namespace))
    if (type(holder), attribute) in _FIELDS:
        return 0, id(holder), _word_of(type(holder), attribute), expected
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
def _word_of(kind: type, attribute: str) -> int:
    sample = _FIELDS[kind, attribute]()
    if kind is Leaf:
        sample.unspent = []  # or another flag could be taken for it
    words = (ctypes.c_size_t * (kind.__basicsize__ // 8)).from_address(id(sample))
    return list(words).index(id(getattr(sample, attribute)))


def version_of(cls: type) -> ctypes.c_uint:
    """A live view of the number by which CPython knows that its own caches of a class are valid.

    Any change to the class or to a base retires that number for good. It is 0 if there is none.
    """
    type.__getattribute__(cls, "__init__")  # a look-up gives it a number
    offset = _version_offset()
    return ctypes.c_uint.from_address(id(cls) + offset) if offset else ctypes.c_uint(0)


@functools.cache
def _version_offset() -> int:
    base: Any = type("Base", (), {})
    sample = type("Sample", (base,), {})
    words = (ctypes.c_uint * (type.__basicsize__ // 4)).from_address(id(sample))
    hasattr(sample, "member")
    first = list(words)
    base.member = None
    retired = list(words)
    hasattr(sample, "member")
    found = [4 * i for i, word in enumerate(words) if retired[i] == 0 < first[i] < word]
    return found[0] if len(found) == 1 else 0
