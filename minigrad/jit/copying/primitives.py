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
from ..guards import ABSENT, NAME, Guard, Guards, Place, Site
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
            return (slot.real is ABSENT or id(slot.real) in reach.found) and self._names(slot)

        return [x for x in [*box.slots, *box.arrays] if x is not self.words and is_reached(x)]

    def _names(self, read: Slot | Guard) -> bool:
        """Whether a slot or a guard reads from an object that a primitive may reach."""
        source = read.source if type(read) is Guard else read.place.source
        holders = re.findall(rf"({NAME})(?:_members)?(?:[.[)]|$)", source.partition(" is ")[0])
        return any(self.reach.may_take(int(name[1:], 16), read.place.key) for name in holders)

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
            return self.context.run(self.watch().call, *self.arguments, call, function, args)
        except TraceError as error:
            box.error = error
            raise
        finally:
            self.reach.add(function, args[1])  # with whatever it has just made

    def watch(self) -> "Watch":
        draws = changes.is_changed(self.box, self.words)
        guards = [guard for guard in self.box.guards.all if self._names(guard)]
        return Watch(self.box, self.shared() + [self.words] * draws, guards, self.site)


class Watch:
    """Calls a primitive, and refuses it if that changes some slots or fails some guards."""

    def __init__(self, box: Sandbox, slots: list[Slot], guards: list[Guard], site: Site) -> None:
        slots = [slot for slot in slots if slot.target and slot.real is not ABSENT]
        self.undo, self.site = Undo(box.guards, slots, []), site
        self.names = [slot.place.name for slot in slots]
        self.guards = Guards()
        self.guards.all, self.guards.namespace = guards, box.guards.namespace

    def call(self, args: Any, kwargs: Any, call: Callable[..., Any], *given: Any) -> Any:
        if not (self.names or self.guards.all):
            return call(*given)
        before = self.undo.read(args, kwargs)
        answer = call(*given)
        pairs = zip(self.names, before, self.undo.read(args, kwargs))
        changed = [name for name, old, new in pairs if not _is_same(old, new)]
        if changed := changed or [x.place.name for x in self.guards.failing(args, kwargs)]:
            self.undo.put_back(args, kwargs, before)  # since a plain call will make it again
            raise TraceError(f"`{changed[0]}` {SHARES_STATE}{quoted(*self.site)}")
        return answer


def _is_same(old: Any, new: Any) -> bool:
    return old is new or (type(old) is type(new) is np.ndarray and same_bits(old, new))
