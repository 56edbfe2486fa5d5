"""The user's primitives, and the functions that NumPy calls back.

They may run any code and compiled code keeps them, so they run outside the sandbox, at every call.
"""

import contextvars
import dataclasses
import functools
import re
import sys
import types
from collections import deque
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from ...compiler.tracing.errors import TraceError
from ...compiler.tracing.tracer import Tracer, is_inside
from ...core.arrays import same_bits
from ...core.frames import is_a_librarys, quoted, users_site
from ...core.loops import in_a_body
from ...core.op import Op
from ...core.overridables import opaque
from ...core.reach import Walk, codes_in
from ...core.standin import outermost
from ...core.trees import mapped
from ...engine.graph import Leaf, Result
from ...engine.value import Value
from ...transforms.primitive import primitive
from .. import changes, trust
from ..call import Answer, Call
from ..changes import Undo
from ..guards import ABSENT, NAME, Guard, Guards, Place, Site
from ..sandbox import Sandbox, Slot
from .containers import Long
from .proxies import Opaque, Proxy
from .scopes import Scope, contents_of

_READ_ANYTHING = {"getattr", "attrgetter", "vars", "__dict__"}
_SHARES_STATE = (
    "is changed by the function or by a primitive or a callback, and read by the other. Compiled "
    "code keeps its changes to itself until it ends, so pass it along as an argument."
)


def copy_op(box: Sandbox, real: Op, place: Place) -> Op:
    rules = box.take(real.rules, place.part(box.guards.name_of(real.rules), fixed=True))
    forward = functools.partial(_forward, box, real.forward)
    return box.remember(real, dataclasses.replace(real, forward=forward, rules=rules))


def _forward(box: Sandbox, forward: Callable[..., Any], /, *arrays: Any, **settings: Any) -> Any:
    is_pure = getattr(forward, "is_pure", False)
    if in_a_body.get() and not is_pure:  # staging and backward both repeat a step
        raise TypeError(
            "the body calls a primitive, which must run just once for each step. If it depends on "
            "its arguments alone, say so with mg.primitive(..., pure=True)"
        )
    settings = mapped(lambda x: x if hasattr(type(x), "dtype") else box.original(x), settings)
    box.primitive_site = users_site()
    try:
        if not is_pure and type(outermost(arrays)) in (Tracer, type(None)):
            return box.trace.call(opaque, (forward, *arrays), settings)
        return forward(*arrays, **settings)
    finally:
        box.primitive_site = None


class Readable(Walk):
    """What a primitive could read or change. Of the user's objects, only the named attributes."""

    def __init__(self, roots: Iterable[Any]) -> None:
        self.names: set[str] = set()
        self.openers: dict[int, set[str]] = {}  # by id, the names that may read all of an object
        super().__init__(list(roots))

    def may_take(self, holder: int, name: str) -> bool:
        """Whether it could read an item or an attribute of the object with this id."""
        if holder not in self.openers:
            return holder in self.found
        return name in self.names or not self.names.isdisjoint(self.openers[holder])

    def named(self, names: Iterable[str]) -> list[Any]:
        self.names = {*names, "forward"}  # which calling a module leads to
        members = ((id(x), item) for x in self.namespaces for item in list(x.items()))
        return [member for holder, (name, member) in members if self.may_take(holder, name)]

    def _by_name(self, members: Any, *bases: type) -> None:
        self.namespaces.append(members)
        self.openers[id(members)] = _READ_ANYTHING.union(*map(vars, bases))

    def parts_of(self, item: Any) -> Iterable[Any]:
        kind = type(item)
        if kind is types.FunctionType:
            if not is_a_librarys(item.__globals__):
                self.codes += codes_in(item)
                self._by_name(item.__globals__)
                self._by_name(vars(item))
            return [item.__closure__, item.__defaults__, item.__kwdefaults__]
        if issubclass(kind, type) and _is_the_users(item):
            self._by_name(vars(item))
            special = {x for x in vars(item) if x.startswith("__")} - {"__init__", "__new__"}
            return [*item.__bases__, *(vars(item)[name] for name in special)]
        if issubclass(kind, types.ModuleType) and not is_a_librarys(vars(item)):
            self._by_name(vars(item))
        if issubclass(kind, (type, types.ModuleType, Result)):
            return []
        own = [object.__getattribute__(item, "__dict__")] if kind.__dictoffset__ else []
        if not (own and _is_the_users(kind)) or issubclass(kind, (dict, list, tuple, set)):
            return [*own, *super().parts_of(item)]
        # A library's method may read any attribute, and its code is not looked into.
        self._by_name(own[0], *(base for base in kind.__mro__[:-1] if not _is_the_users(base)))
        self.openers[id(item)] = self.openers[id(own[0])]
        return [kind]


def _is_the_users(kind: type) -> bool:
    module = sys.modules.get(kind.__module__)
    return module is None or not is_a_librarys(vars(module))


class Primitives:
    """Makes sure that no state passes between a function and its primitives, bar as arguments."""

    def __init__(self, box: Sandbox, words: Slot) -> None:
        self.box, self.words, self.site = box, words, ("", 0)
        self.roots: dict[int, Any] = {}  # by id, those that have been called, and their settings
        self.reach = Readable([])
        self.context = contextvars.copy_context()  # the caller's, with the real random state

    def shared(self) -> list[Slot]:
        """The places that both the function and a primitive may read, as far as is known."""
        box, reach = self.box, self.reach

        def is_reached(slot: Slot) -> bool:
            if type(slot.owner) is Leaf:
                return id(slot.owner) in reach.found and bool(
                    reach.names & {"grad", *_READ_ANYTHING}
                )
            if slot.start is not None or slot.owner in box.values:
                return id(slot.real if slot.owner is None else slot.owner) in reach.found
            return self._names(slot)

        return [x for x in [*box.slots, *box.arrays] if x is not self.words and is_reached(x)]

    def _names(self, read: Slot | Guard) -> bool:
        """Whether a slot or a guard reads from an object that a primitive may reach."""
        source = read.source if type(read) is Guard else read.place.source
        holders = re.findall(rf"({NAME})(?:_members)?(?:[.[)]|$)", source.partition(" is ")[0])
        return any(self.reach.may_take(int(name[1:], 16), read.place.key) for name in holders)

    def traced_call(self, call: Call, function: Any, args: Any) -> Answer:
        box, trace = self.box, self.box.trace
        # Checks otherwise come last, when the primitive would have run in a branch not taken.
        if trace.live and not is_inside.get():
            trace.graph.check(trace.checks)
            trace.checks.clear()
        if not box.primitive_site:  # it was made inside the function, so it is all in the sandbox
            return call.answer(function, args)
        self.site = box.primitive_site
        settings = [x for _, x in args[1] if not (trust.is_constant(x) or trust.is_array(x))]
        self.roots |= {id(x): x for x in [function, *settings]}
        self.reach = Readable(self.roots.values())
        for slot in self.shared():
            if changes.is_changed(box, slot):
                box.refuse(Place("", slot.place.name, self.site), _SHARES_STATE)
        for real, copy, _ in (box.copies[key] for key in box.copies.keys() & self.reach.found):
            if type(copy) in (list, dict, set, deque) and len(copy) != len(real):
                raise RuntimeError(f"a primitive reads a {type(real).__name__} that has changed")
        try:
            return self.context.run(self.monitor(), call, function, args)
        except TraceError as error:
            box.error, call.refusal = error, None
            raise
        finally:
            self.reach = Readable(self.roots.values())  # with whatever it has just made

    def monitor(self) -> "Monitor":
        draws = changes.is_changed(self.box, self.words)
        guards = [guard for guard in self.box.guards.all if self._names(guard)]
        return Monitor(self.box, self.shared() + [self.words] * draws, guards, self.site)


class Monitor:
    """Calls a primitive, and refuses it if that changes some slots or fails some guards."""

    def __init__(self, box: Sandbox, slots: list[Slot], guards: list[Guard], site: Site) -> None:
        slots = [slot for slot in slots if slot.target and slot.real is not ABSENT]
        self.undo, self.site = Undo(box.guards, slots, []), site
        self.names = [slot.place.name for slot in slots]
        self.guards = Guards()
        self.guards.all, self.guards.namespace = guards, box.guards.namespace

    def __call__(self, call: Call, function: Any, given: Any) -> Answer:
        if not (self.names or self.guards.all):
            return call.answer(function, given)
        args, kwargs, read = call.args, call.kwargs, self.undo.read
        before, answer = read(args, kwargs), call.answer(function, given)
        pairs = zip(self.names, before, read(args, kwargs))
        changed = [name for name, old, new in pairs if not (old is new or _are_same(old, new))]
        if changed := changed or [x.place.name for x in self.guards.failing(args, kwargs)]:
            self.undo.put_back(args, kwargs, before)  # since a plain call will make it again
            call.refusal = TraceError(f"`{changed[0]}` {_SHARES_STATE}{quoted(*self.site)}")
            raise call.refusal
        return answer


def _are_same(old: Any, new: Any) -> bool:
    return type(old) is type(new) is np.ndarray and same_bits(old, new)


def for_compiled_code(box: Sandbox, argument: Any) -> Any:
    """What compiled code is to pass for this argument of a call that has no kernel."""
    is_ours = trust.home_of(argument) == primitive.__module__
    if box.primitive_site and (is_ours or id(argument) in box.copies):
        return argument  # a real primitive or its real setting, which `Primitives` looks after
    made: dict[Any, Any] = {}
    real = _real(box, made, argument)
    if made.get(Scope):  # it is the user's code, which will read the real program
        box.calls_back = True
        for slot in [*box.slots, *box.arrays]:
            is_visible = slot.owner is None or slot.owner in box.values
            if is_visible and changes.is_changed(box, slot):
                box.refuse(Place("", slot.place.name, users_site()), _SHARES_STATE)
    return real


def _real(box: Sandbox, made: dict[Any, Any], thing: Any) -> Any:
    kind, real = type(thing), functools.partial(_real, box, made)
    if kind is Tracer:
        remedy = "Pass it as an argument."
        thing = thing.recorder.untraced(thing, "a primitive or a callback that captures it", remedy)
    if issubclass(type(thing), np.ndarray):
        return thing.copy()
    if issubclass(kind, Proxy) and kind is not Opaque:
        return real(thing._pinned()) if issubclass(kind, Long) else thing._pinned()
    if callable(code := box.original(thing)) and not (trust.is_shared(code) or trust.is_pure(code)):
        made[Scope] = True
    if id(thing) in box.originals or trust.is_shared(thing):
        return code
    if kind in (tuple, list, dict):
        return mapped(real, thing)
    if kind is types.CellType:
        if id(thing) not in made:
            made[id(thing)] = types.CellType()
            if contents_of(thing) is not ABSENT:
                made[id(thing)].cell_contents = real(thing.cell_contents)
        return made[id(thing)]
    if kind is types.FunctionType:
        scope = thing.__globals__.get("__builtins__")
        names = scope.real if type(scope) is Scope else thing.__globals__
        parts = real(thing.__defaults__), tuple(map(real, thing.__closure__ or ()))
        function = types.FunctionType(thing.__code__, names, thing.__name__, *parts)
        function.__kwdefaults__ = real(thing.__kwdefaults__)
        return function
    if kind is types.MethodType:
        return kind(real(thing.__func__), real(thing.__self__))
    if kind is functools.partial:
        return kind(real(thing.func), *real(thing.args), **real(thing.keywords))
    if trust.is_pure(kind) and not issubclass(kind, Value):
        return thing
    problem = "is made inside the function, and a callback keeps it. Make it outside."
    box.refuse(Place("", kind.__name__, users_site()), problem)
