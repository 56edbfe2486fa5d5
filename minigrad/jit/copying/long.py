"""A long list, dict or set in a sandbox. A call that looks up a few items guards only those."""

import contextlib
import functools
import operator
from collections.abc import MutableMapping, MutableSequence
from typing import Any

from ...compiler.tracing.tracer import Tracer
from ...engine.value import Value
from ...nn import Module
from ..sandbox import Sandbox
from .containers import LONG, fill_mapping, fill_sequence, label
from .proxies import Proxy


def is_long(box: Sandbox, thing: Any) -> bool:
    """The parameters of a model and their state are all used, and by code that tests types."""
    if type(thing) not in (list, dict, set) or len(thing) <= LONG:
        return False
    first = next(iter(thing.values() if type(thing) is dict else thing))
    return not issubclass(type(first), (Value, Module)) and id(first) not in box.states


class Long(Proxy):
    _copy: Any = None  # of all of it, once that is needed

    @functools.cached_property
    def _name(self) -> str:
        self._box.guards.identical(self._place, self._real)
        return self._box.guards.name_of(self._real)

    def _pinned(self) -> Any:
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
            return key in self._pinned()
        return self._read(f"({key!r} in {self._name})", key in self._real)

    def __getitem__(self, key: Any) -> Any:
        if type(key) is Tracer:
            key = key.recorder.untraced(key, "use as a key or an index of a list")
        if type(key) is slice and type(self._real) is list and self._copy is None:
            return [self[i] for i in range(*key.indices(len(self)))]
        if self._is_quick(key):
            with contextlib.suppress(LookupError):
                return self._read(f"{self._name}[{key!r}]", self._real[key], label(key))
        return self._pinned()[key]

    def __getattr__(self, name: str) -> Any:
        getattr(self._real, name)
        if name == "get":
            return lambda key, default=None: self[key] if key in self else default  # noqa: SIM401
        return getattr(self._pinned(), name)


# Registering is what lets `match` take these for a sequence and a mapping.
LongList: Any = MutableSequence.register(type("LongList", (Long,), {}))
LongDict: Any = MutableMapping.register(type("LongDict", (Long,), {}))
LONG_KINDS: dict[type, Any] = {list: LongList, dict: LongDict, set: Long}
