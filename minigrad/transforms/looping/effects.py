"""Notices what a body does besides computing: a change outside it, or an error that it catches."""

import array
import contextlib
import gc
import inspect
import operator
import pickle
import random
import sys
import types
import zlib
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ...core.standin import StandIn
from ...engine.graph import Node
from ...engine.value import Value
from ...engine.writes import Writable
from ...random import Stream, stream
from .staging import Stage

_LIBRARIES = {"minigrad", "numpy", "scipy", "pandas", "polars", *sys.stdlib_module_names}
_RECORDERS = ("minigrad.jit.", "minigrad.compiler.")  # these grow as they record the body
_ORDINARY = (StopIteration, GeneratorExit, KeyError, ImportError)  # no stand-in causes these


class Reach:
    """All that some functions can reach, as it is now. Looking runs none of the user's code."""

    def __init__(self, roots: list[Any]) -> None:
        self.found: list[Any] = []
        self.checksums: Counter[int] = Counter()  # of arrays
        self.states: list[bytes] = []  # of random generators
        self.has_iterator = False  # whose position cannot be read
        self.may_catch = False  # some of its code has a handler for errors
        self.parts: dict[int, list[Any]] = {}  # by the id of what holds them
        self._names: dict[str, None] = {}  # a module is followed only by the names in the code
        self._modules: list[dict[str, Any]] = []
        self._visit(roots)
        count = 0
        while count < len(self.parts):  # what is found may name more of the modules' members
            count = len(self.parts)
            self._visit([module.get(name) for module in self._modules for name in self._names])

    def _visit(self, items: list[Any]) -> None:
        for item in (pending := list(items)):
            self.found.append(item)
            if type(item) not in (float, int, str) and id(item) not in self.parts:
                self.parts[id(item)] = self._parts(item)
                pending += self.parts[id(item)]

    def is_as(self, earlier: "Reach") -> bool:
        ours, theirs = self.found, earlier.found
        is_same = len(ours) == len(theirs) and all(map(operator.is_, ours, theirs))
        has_same_numbers = (self.checksums, self.states) == (earlier.checksums, earlier.states)
        return is_same and has_same_numbers and not self.has_iterator

    def has_flags_of(self, earlier: "Reach") -> bool:
        """Whether no number or text has been replaced. Filling a cache replaces none."""
        holders = (
            x for x in earlier.found if not issubclass(type(x), (StandIn, types.FunctionType))
        )
        pairs = ((earlier.parts.get(id(x), []), self.parts.get(id(x), [])) for x in holders)
        return all(
            old is new or type(old) not in (bool, int, float, str)
            for before, now in pairs
            if len(before) == len(now)
            for old, new in zip(before, now)
        )

    def _parts(self, item: Any) -> list[Any]:
        kind = type(item)
        if kind is types.FunctionType:
            return self._parts_of_a_function(item)
        if issubclass(kind, type):
            return [] if _is_a_librarys(item.__module__) else gc.get_referents(item)
        if issubclass(kind, Writable) and (view := object.__getattribute__(item, "view_of")):
            return [view.source]  # which is where a write goes
        if issubclass(kind, Writable) and kind.is_outdated:
            return []  # it is stale, and has no numbers
        if issubclass(kind, Value):
            return [item.raw, item.node, item.node and item.node.grad]
        if kind is types.ModuleType:
            self._modules.append(vars(item))
        if issubclass(kind, (types.ModuleType, types.CodeType, Node, Stage)):
            return []
        if kind.__module__.startswith(_RECORDERS) and not issubclass(kind, StandIn):
            return [inspect.getattr_static(item, "__wrapped__", None)]
        self.has_iterator |= issubclass(kind, Iterator)
        if issubclass(kind, (np.ndarray, bytearray, array.array)):
            self.checksums[zlib.crc32(np.asarray(item).tobytes())] += 1
        elif issubclass(kind, (random.Random, np.random.RandomState, np.random.BitGenerator)):
            self.states.append(_state_of(item))
        if kind is np.ndarray and item.dtype == object:
            return list(item.flat)
        return [*gc.get_referents(item), *(dict.keys(item) if issubclass(kind, dict) else ())]

    def _parts_of_a_function(self, function: Any) -> list[Any]:
        found = list(function.__closure__ or ())
        if _is_a_librarys(function.__globals__.get("__name__")):
            return found
        codes = [function.__code__]
        for code in codes:
            codes += filter(inspect.iscode, code.co_consts)
            self.may_catch |= bool(code.co_exceptiontable)
            self._names.update(dict.fromkeys(code.co_names))
            for scope in (function.__globals__, function.__builtins__, sys.modules):
                found += [dict.get(scope, name) for name in code.co_names]
        return [*found, function.__defaults__, function.__kwdefaults__, vars(function)]


def _state_of(generator: Any) -> bytes:
    if issubclass(type(generator), random.Random):
        return pickle.dumps(random.Random.getstate(generator))
    return pickle.dumps(getattr(generator, "state", None) or generator.get_state(legacy=False))


def _is_a_librarys(module: Any) -> bool:
    return str(module).partition(".")[0] in _LIBRARIES


@contextlib.contextmanager
def noting_errors(note: Callable[[BaseException], None]) -> Iterator[None]:
    """Report each error that reaches a handler in the user's code, whoever raised it."""

    def on_call(frame: types.FrameType, *_: Any) -> Any:
        is_users = not _is_a_librarys(frame.f_globals.get("__name__"))
        return on_event if is_users and frame.f_code.co_exceptiontable else None

    def on_event(frame: types.FrameType, event: str, details: Any) -> Any:
        if event == "exception" and not issubclass(details[0], _ORDINARY):
            note(details[1])
        return on_event

    earlier = sys.gettrace()
    sys.settrace(on_call)
    try:
        yield
    finally:
        sys.settrace(earlier)


def rewinder() -> Callable[[], None]:
    """A function that puts the random state back to where it is now."""
    streams = [stream.get()]
    while hasattr(streams[-1], "outer"):  # inside vmap or a body, whose state is made when needed
        streams.append(streams[-1].outer)
    slot = vars(Stream)["words"]
    saved = {}
    for each in streams:
        with contextlib.suppress(AttributeError):
            saved[each] = slot.__get__(each)

    def rewind() -> None:
        for each in streams:
            each.words = saved.get(each)
            if each not in saved:
                del each.words

    return rewind


def leaves_no_mark(run: Callable[[], Any], users: list[Any]) -> bool:
    """Whether something that has run once, and so has filled any caches, can run again unseen."""
    before = Reach(users)
    with contextlib.suppress(Exception):
        run()
    return Reach(users).is_as(before)
