"""What a primitive could read or change, judged by the names in its code. None of it is run."""

import gc
import sys
import types
from typing import Any

from ...core.frames import is_a_librarys
from ...engine.graph import Result

_READ_ANYTHING = {"getattr", "attrgetter", "vars", "__dict__"}


class Reach:
    def __init__(self) -> None:
        self.found: dict[int, Any] = {}  # by id
        self.names = {"forward"}
        self._by_name: set[int] = set()  # the objects of which only named attributes count

    def add(self, *things: Any) -> None:
        """A new name may lead further from what has been found, so go round until none is new."""
        names = 0
        while names < len(self.names):
            names, pending, seen = len(self.names), list(things), set()
            for thing in pending:
                if id(thing) not in seen:
                    seen.add(id(thing))
                    self.found[id(thing)] = thing
                    pending += self._parts(thing)

    def may_read(self, name: str) -> bool:
        return name in self.names or not self.names.isdisjoint(_READ_ANYTHING)

    def may_take(self, holder: int, name: str) -> bool:
        """Whether it could read an item or an attribute of the object with this id."""
        return self.may_read(name) if holder in self._by_name else holder in self.found

    def _parts(self, thing: Any) -> list[Any]:
        kind = type(thing)
        if kind is types.FunctionType:
            parts = [thing.__closure__, thing.__defaults__, thing.__kwdefaults__]
            if is_a_librarys(thing.__globals__):
                return parts
            return [*parts, thing.__code__, vars(thing), *self._named(thing.__globals__)]
        if kind is types.CodeType:
            self.names.update(thing.co_names)
            return list(thing.co_consts)
        if issubclass(kind, types.ModuleType):
            return [] if is_a_librarys(vars(thing)) else self._named(vars(thing))
        if issubclass(kind, type):
            own = [base for base in thing.__mro__ if not _is_a_librarys_class(base)]
            return [x for base in own for x in self._named(vars(base), methods=True)]
        names = [object.__getattribute__(thing, "__dict__")] if kind.__dictoffset__ else []
        if names and not self._is_open(kind):
            self._by_name.add(id(thing))
            return [kind, *self._named(*names)]
        return [] if issubclass(kind, Result) else names + gc.get_referents(thing)

    def _named(self, members: Any, methods: bool = False) -> list[Any]:
        self._by_name.add(id(members))
        called = {x for x in members if methods and x.startswith("__")} - {"__init__", "__new__"}
        names = [x for x in list(members) if self.may_read(x) or x in called]
        return [members[name] for name in names]

    def _is_open(self, kind: type) -> bool:
        """Whether a library's code may be called on an instance, and so read any of it."""
        bases = [base for base in kind.__mro__[:-1] if _is_a_librarys_class(base)]
        return kind in bases or any(
            issubclass(base, (dict, list, tuple, set)) or not self.names.isdisjoint(vars(base))
            for base in bases
        )


def _is_a_librarys_class(kind: type) -> bool:
    module = sys.modules.get(kind.__module__)
    return module is not None and is_a_librarys(vars(module))
