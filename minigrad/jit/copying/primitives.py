"""The user's primitives. They may run any code, so they run outside the sandbox, at every call."""

import contextvars
import dataclasses
import functools
import re
from collections import deque
from collections.abc import Callable
from typing import Any

import numpy as np

from ...compiler.tracing.errors import TraceError
from ...compiler.tracing.tracer import Tracer
from ...core.arrays import opaque, same_bits
from ...core.frames import quoted, users_site
from ...core.loops import in_a_body
from ...core.op import Op
from ...core.standin import outermost
from ...core.trees import mapped
from ...engine.graph import Leaf
from ...transforms.primitive import asker
from .. import changes
from ..guards import ABSENT, NAME, Place
from ..sandbox import Sandbox, Slot
from ..undo import Undo
from .reach import Reach

SHARES_STATE = (
    "is changed by the function or by a primitive or a callback, and read by the other. Compiled "
    "code keeps its changes to itself until it ends, so pass it along as an argument."
)


def copy_op(box: Sandbox, real: Op, place: Place) -> Op:
    rules = box.take(real.rules, place.part(box.guards.name_of(real.rules), fixed=True))
    forward = functools.partial(_forward, box, real.forward)
    return box.remember(real, dataclasses.replace(real, forward=forward, rules=rules))


def _forward(box: Sandbox, forward: Callable[..., Any], /, *arrays: Any, **settings: Any) -> Any:
    if in_a_body.get():  # it may give other numbers each time, and backward repeats each step
        raise TypeError("the body calls a primitive, which must run just once for each step")
    settings = mapped(lambda x: x if hasattr(type(x), "dtype") else box.original(x), settings)
    box.kept[Op] = users_site()
    try:
        if type(outermost(arrays)) in (Tracer, type(None)):
            return box.trace.call(opaque, (forward, *arrays), settings)
        return forward(*arrays, **settings)
    finally:
        del box.kept[Op]


class Primitives:
    """Makes sure that no state passes between a function and its primitives, bar as arguments."""

    def __init__(self, box: Sandbox, words: Slot, args: Any, kwargs: Any) -> None:
        self.box, self.words, self.arguments = box, words, (args, kwargs)
        self.context = contextvars.copy_context()  # the caller's, with the real random state
        self.context.run(asker.set, None)
        self.reach = Reach()
        self.site = ("", 0)

    def shared(self) -> list[Slot]:
        """The places that both the function and a primitive may read, as far as is known."""
        box, reach = self.box, self.reach

        def is_reached(slot: Slot) -> bool:
            if type(slot.owner) is Leaf:
                return reach.may_read("grad") and id(slot.owner) in reach.found
            if slot.start is not None or slot.owner in box.values:
                return id(slot.real if slot.owner is None else slot.owner) in reach.found
            holders = [int(name[1:], 16) for name in re.findall(NAME, slot.place.source)]
            is_held = slot.real is ABSENT or id(slot.real) in reach.found
            return is_held and any(reach.may_take(holder, slot.place.key) for holder in holders)

        return [x for x in [*box.slots, *box.arrays] if x is not self.words and is_reached(x)]

    def traced_call(self, call: Callable[..., Any], function: Any, args: Any) -> Any:
        box = self.box
        if Op not in box.kept:  # it was made inside the function, so it is all in the sandbox
            return call(function, args)
        self.site = box.kept[Op]
        self.reach.add(function, args[1])
        for slot in self.shared():
            if changes.is_changed(box, slot):
                box.refuse(Place("", slot.place.name, self.site), SHARES_STATE)
        for real, copy, _ in (box.copies[key] for key in box.copies.keys() & self.reach.found):
            if type(copy) in (list, dict, set, deque) and len(copy) != len(real):
                raise RuntimeError(f"a primitive reads a {type(real).__name__} that has changed")
        try:
            return self.context.run(self.watch().call, self.arguments, call, function, args)
        except TraceError as error:
            box.error = error
            raise
        finally:
            self.reach.add(function, args[1])  # with whatever it has just made

    def watch(self) -> "Watch":
        draws = changes.is_changed(self.box, self.words)
        return Watch(self.box, self.shared() + [self.words] * draws, self.site)


class Watch:
    """Calls a primitive. If that changes one of some places, it is undone and refused."""

    def __init__(self, box: Sandbox, slots: list[Slot], site: tuple[str, int]) -> None:
        slots = [slot for slot in slots if slot.target and slot.real is not ABSENT]
        self.undo, self.site = Undo(box.guards, slots, []), site
        self.names = [slot.place.name for slot in slots]

    def call(self, arguments: Any, call: Callable[..., Any], *args: Any) -> Any:
        if not self.names:
            return call(*args)
        before = self.undo.read(*arguments)
        answer = call(*args)
        for name, old, new in zip(self.names, before, self.undo.read(*arguments)):
            if not (old is new or type(old) is type(new) is np.ndarray and same_bits(old, new)):
                self.undo.put_back(arguments[0], arguments[1], before)
                raise TraceError(f"`{name}` {SHARES_STATE}{quoted(*self.site)}")
        return answer
