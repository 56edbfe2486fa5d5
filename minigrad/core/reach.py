"""Finding all that a function can reach, without running any of the user's code."""

import builtins
import contextlib
import gc
import inspect
import sys
import types
from collections.abc import Iterable
from typing import Any

import numpy as np

_LIBRARIES = {"minigrad", "numpy", "scipy", "pandas", "polars", *sys.stdlib_module_names}
ATOMS = (bool, int, float, str)


class Walk:
    """Goes from some objects to all that they hold, nearest first.

    A function holds the variables that its code names, and a module the members that any code
    which was found names. A subclass gives `parts_of` its own rules.
    """

    most = sys.maxsize  # objects to look at

    def __init__(self, roots: list[Any]) -> None:
        self.found: dict[int, Any] = {}  # by id
        self.parts: dict[int, list[Any]] = {}  # by the id of what holds them
        self.members: list[Any] = []  # of the namespaces
        self.codes: list[types.CodeType] = []  # the user's
        self.namespaces: list[Any] = []  # of which only the named members count, as in a module
        while self._visit(roots + self.members):  # what is found may name more members
            self.members = self.named({name: None for code in self.codes for name in code.co_names})

    def named(self, names: Iterable[str]) -> list[Any]:
        """The members of the namespaces that code with these names in it could read."""
        return [x[name] for x in self.namespaces for name in names if name in x]

    def _visit(self, pending: list[Any]) -> bool:
        """Says whether any of these was new."""
        count = len(self.found)
        for item in pending:
            if type(item) not in ATOMS and id(item) not in self.found:
                if len(self.found) == self.most:
                    break
                self.found[id(item)] = item
                self.parts[id(item)] = list(self.parts_of(item))
                pending += self.parts[id(item)]
        return len(self.found) > count

    def parts_of(self, item: Any) -> Iterable[Any]:
        kind = type(item)
        if kind is types.FunctionType:
            if is_a_library(item.__globals__.get("__name__")):
                return variables(item).values()
            self.codes += codes_in(item)
            return [*variables(item).values(), item.__defaults__, item.__kwdefaults__, vars(item)]
        if kind is types.ModuleType:
            self.namespaces.append(vars(item))
        if issubclass(kind, types.ModuleType) or item is vars(builtins):
            return ()  # the built-ins hold whatever a prompt last showed, as `_`
        if issubclass(kind, type) and is_a_library(item.__module__):
            return ()
        if kind is np.ndarray and item.dtype == object:
            return item.flat
        return [*gc.get_referents(item), *(dict.keys(item) if issubclass(kind, dict) else ())]


def variables(function: Any) -> dict[str, Any]:
    """The variables from outside that a function names. Of a library's, only the captured."""
    found: dict[str, Any] = {}
    if not is_a_library(function.__globals__.get("__name__")):
        names = [name for code in codes_in(function) for name in code.co_names]
        for scope in (sys.modules, function.__builtins__, function.__globals__):
            found |= {name: scope[name] for name in names if name in scope}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or ()):
        with contextlib.suppress(ValueError):  # it has no value yet
            found[name] = cell.cell_contents
    return found


def codes_in(function: Any) -> list[types.CodeType]:
    """A function's code, and that of the functions inside it."""
    codes = [function.__code__]
    for code in codes:
        codes += filter(inspect.iscode, code.co_consts)
    return codes


def is_a_library(module_name: Any) -> bool:
    return str(module_name).partition(".")[0] in _LIBRARIES
