"""Notices what a body does besides computing: a change outside it, or an error that it catches."""

import array
import contextlib
import inspect
import itertools
import operator
import pickle
import random
import sys
import types
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from ...core.reach import ATOMS, Walk, is_a_library
from ...core.standin import StandIn
from ...engine.graph import Node
from ...engine.value import Value
from ...engine.writes import Writable
from .staging import Stage

_RECORDERS = ("minigrad.jit.", "minigrad.compiler.")  # these grow as they record the body
_ORDINARY = (StopIteration, GeneratorExit, KeyError, ImportError)  # no stand-in causes these


class Memory(dict[Any, Any]):
    """A cache of our own, whose changes are no effect of the body that uses it."""


class Reach(Walk):
    """All that some functions can reach, as it is now."""

    def __init__(self, roots: list[Any]) -> None:
        self.checksums: list[int] = []  # of arrays
        self.states: list[bytes] = []  # of random generators
        self.has_iterator = False  # whose position cannot be read
        super().__init__(roots)
        self.may_catch = any(code.co_exceptiontable for code in self.codes)

    def is_as(self, earlier: "Reach") -> bool:
        ours, theirs = ([*itertools.chain(*x.parts.values()), *x.members] for x in (self, earlier))
        is_same = len(ours) == len(theirs) and all(map(operator.is_, ours, theirs))
        has_same_numbers = (self.checksums, self.states) == (earlier.checksums, earlier.states)
        return is_same and has_same_numbers and not self.has_iterator

    def flags(self) -> Counter[Any]:
        """Each number or text, with what holds it. Filling a cache takes none away."""
        holders = (key for key, x in self.found.items() if not issubclass(type(x), StandIn))
        return Counter((key, id(x)) for key in holders for x in self.parts[key] if type(x) in ATOMS)

    def parts_of(self, item: Any) -> Iterable[Any]:
        kind = type(item)
        if issubclass(kind, Writable) and (view := object.__getattribute__(item, "view_of")):
            return [view.source]  # which is where a write goes
        if issubclass(kind, (Node, Stage, Memory)) or (
            issubclass(kind, Writable) and kind.is_outdated
        ):
            return []  # a record, or a stale array
        if issubclass(kind, Value):
            return [item.raw, item.node, item.node and item.node.grad]
        if str(kind.__module__).startswith(_RECORDERS) and not issubclass(kind, (StandIn, type)):
            return [inspect.getattr_static(item, "__wrapped__", None)]
        self.has_iterator |= issubclass(kind, Iterator)
        if issubclass(kind, (np.ndarray, bytearray, array.array)):
            self.checksums.append(zlib.crc32(np.asarray(item).tobytes()))
        elif issubclass(kind, (random.Random, np.random.RandomState, np.random.BitGenerator)):
            self.states.append(_state_of(item))
        return super().parts_of(item)


def _state_of(generator: Any) -> bytes:
    if issubclass(type(generator), random.Random):
        return pickle.dumps(random.Random.getstate(generator))
    return pickle.dumps(getattr(generator, "state", None) or generator.get_state(legacy=False))


@contextlib.contextmanager
def noting_errors(note: Callable[[BaseException], None]) -> Iterator[None]:
    """Report each error that reaches a handler in the user's code, whoever raised it."""

    def on_call(frame: types.FrameType, *_: Any) -> Any:
        is_users = not is_a_library(frame.f_globals.get("__name__"))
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


def leaves_no_mark(run: Callable[[], Any], users: list[Any]) -> bool:
    """Whether something that has run once, and so has filled any caches, can run again unseen."""
    before = Reach(users)
    with contextlib.suppress(Exception):
        run()
    return Reach(users).is_as(before)
