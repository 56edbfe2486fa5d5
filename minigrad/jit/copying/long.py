"""A long list, dict or set in a sandbox. A call that looks up a few items guards only those."""

import functools
import operator
from collections.abc import Callable, MutableMapping, MutableSequence
from typing import Any

from ...compiler.tracing.tracer import Tracer
from ...engine.value import Value
from ...nn import Module
from ..guards import ABSENT, Place
from ..sandbox import Sandbox
from .containers import fill_mapping, fill_sequence, label

LONG = 1000  # items


def is_long(box: Sandbox, thing: Any) -> bool:
    """The parameters of a model and their state are all used, and by code that tests types."""
    if type(thing) not in (list, dict, set) or len(thing) <= LONG:
        return False
    first = next(iter(thing.values() if type(thing) is dict else thing))
    return not issubclass(type(first), (Value, Module)) and id(first) not in box.states


class Long:
    def __init__(self, box: Sandbox, real: Any, place: Place) -> None:
        self._box, self._real, self._place = box, real, place
        self._copy: Any = None

    @functools.cached_property
    def _name(self) -> str:
        self._box.guards.identical(self._place, self._real)
        return self._box.guards.name_of(self._real)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._real)

    def _whole(self) -> Any:
        if self._copy is None:
            kind, _ = type(self._real), self._name
            self._copy = kind()
            fill = fill_mapping if kind is dict else fill_sequence
            fill(self._box, self._real, self._copy, kind, self._place)
        return self._copy

    def _is_quick(self, key: Any) -> bool:
        return self._copy is None and type(key) in (int, str)

    def _read(self, source: str, answer: Any, suffix: str = "") -> Any:
        return self._box.take(answer, self._place.part(source, suffix))

    def __len__(self) -> int:
        if self._copy is not None:
            return len(self._copy)
        return operator.index(self._read(f"len({self._name})", len(self._real)))

    def __bool__(self) -> bool:
        if self._copy is not None:
            return bool(self._copy)
        return self._read(f"bool({self._name})", bool(self._real))

    def __contains__(self, key: Any) -> bool:
        if not self._is_quick(key):
            return key in self._whole()
        return self._read(f"({key!r} in {self._name})", key in self._real)

    def __getitem__(self, key: Any) -> Any:
        if type(key) is Tracer:
            key = key.recorder.untraced(key, "use as a key or an index of a list")
        if type(key) is slice and type(self._real) is list and self._copy is None:
            return [self[i] for i in range(*key.indices(len(self)))]
        if self._is_quick(key):
            try:
                item = self._real[key]
            except LookupError:
                item = ABSENT
            if item is not ABSENT:
                return self._read(self._box.guards.item(self._name, key), item, label(key))
        return self._whole()[key]

    def __getattr__(self, name: str) -> Any:
        getattr(self._real, name)
        if name == "get":
            return lambda key, default=None: self[key] if key in self else default  # noqa: SIM401
        return getattr(self._whole(), name)


# Registering is what lets `match` take these for a sequence and a mapping.
LongList: Any = MutableSequence.register(type("LongList", (Long,), {}))
LongDict: Any = MutableMapping.register(type("LongDict", (Long,), {}))
LONG_KINDS: dict[type, Any] = {list: LongList, dict: LongDict, set: Long}


def _define(name: str, function: Callable[..., Any], reflected: bool = False) -> None:
    def method(self: Long, *args: Any) -> Any:
        operands = [x._whole() if issubclass(type(x), Long) else x for x in (self, *args)]
        result = function(*(operands[::-1] if reflected else operands))
        return self if result is self._copy else result

    setattr(Long, f"__{name}__", method)


for _name in ("add", "mul", "sub", "and", "or", "xor"):
    _define(_name, getattr(operator, f"__{_name}__"))
    _define(f"i{_name}", getattr(operator, f"__i{_name}__"))
    _define(f"r{_name}", getattr(operator, f"__{_name}__"), reflected=True)
for _name in ("setitem", "delitem", "eq", "ne", "lt", "le", "gt", "ge"):
    _define(_name, getattr(operator, _name))
for _function in (iter, reversed, repr):
    _define(_function.__name__, _function)
