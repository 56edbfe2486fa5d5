"""Notices a body that changes something outside it, so that one run cannot stand for all."""

import array
import gc
import operator
import sys
import types
import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from ...core.standin import StandIn
from ...engine.graph import Node
from .staging import Stage

_LIBRARIES = {"minigrad", "numpy", "scipy", *sys.stdlib_module_names}
_RECORDERS = ("minigrad.jit.", "minigrad.compiler.")  # these grow as they record the body


class Reach:
    """All that some functions can reach, as it is now. Looking runs none of the user's code."""

    def __init__(self, functions: list[Any]) -> None:
        self.found: list[Any] = list(functions)
        self.cells: list[Any] = []  # what the variables of closures hold
        self.checksums: list[int] = []
        self.has_iterator = False  # whose position cannot be read
        seen = set()
        for item in self.found:
            if id(item) not in seen and (kind := type(item)) not in (float, int, str):
                seen.add(id(item))
                self.found += _parts(item)
                self.has_iterator |= issubclass(kind, Iterator)
                if issubclass(kind, (np.ndarray, bytearray, array.array)):
                    self.checksums.append(zlib.crc32(np.asarray(item).tobytes()))
        for function in functions:
            self.cells += gc.get_referents(*getattr(function, "__closure__", None) or ())

    def has_variables_of(self, earlier: "Reach") -> bool:
        return _are_same(self.cells, earlier.cells) and not self.has_iterator

    def is_as(self, earlier: "Reach") -> bool:
        return _are_same(self.found, earlier.found) and self.checksums == earlier.checksums


def _are_same(some: list[Any], others: list[Any]) -> bool:
    return len(some) == len(others) and all(map(operator.is_, some, others))


def _parts(item: Any) -> list[Any]:
    kind = type(item)
    if kind is types.FunctionType and _is_a_librarys(item.__globals__.get("__name__")):
        return list(item.__closure__ or ())
    if issubclass(kind, type):
        return [] if _is_a_librarys(item.__module__) else gc.get_referents(item)
    is_a_record = issubclass(kind, (Node, Stage)) or kind.__module__.startswith(_RECORDERS)
    if issubclass(kind, types.ModuleType) or (is_a_record and not issubclass(kind, StandIn)):
        return []
    if kind is np.ndarray and item.dtype == object:
        return list(item.flat)
    return [*gc.get_referents(item), *(dict.keys(item) if issubclass(kind, dict) else ())]


def _is_a_librarys(module: Any) -> bool:
    return str(module).partition(".")[0] in _LIBRARIES
