"""The attributes of an object in a sandbox. Each is fetched and guarded when it is first read."""

import functools
import inspect
import sys
import traceback
import types
from collections import deque
from collections.abc import Mapping
from typing import Any

import numpy as np

from ...core.frames import users_site
from ...core.trees import children
from ...engine.value import Value
from ...nn import Module
from .. import trust
from ..guards import ABSENT, Place, is_identifier
from ..sandbox import Sandbox, Slot
from .classes import WHOLE

_own = object.__getattribute__
_PLAIN = {*trust.NUMBERS, str, bool, type(None)}


class Attributes:
    def __init__(self, box: Sandbox, real: Any, copy: Any, place: Place) -> None:
        self.box, self.real, self.place = box, real, place
        self.name = name = box.guards.name_of(real)
        self.theirs = dict(_own(real, "__dict__"))
        self.ours = _own(copy, "__dict__")
        self.fetched: set[str] = set()
        self.is_whole = False
        # A plain `thing.name` is the quickest guard, where it runs none of the user's code.
        self.is_plain = not any(
            type(vars(base).get(hook)) is types.FunctionType
            for base in type(real).__mro__
            if trust.home_of(base) != Module.__module__
            for hook in ("__getattribute__", "__getattr__", "__setattr__")
        )
        self.holder = box.guards.call(_own, name, "'__dict__'")
        if self.is_plain:
            self.holder = f"{name}.__dict__"
        # A module gains this attribute at its first `train()`, which need not cost a trace.
        self.has_mode = self.is_plain and issubclass(type(real), Module)
        self.has_mode &= type(_class_member(type(real), "training")) is bool
        if self.has_mode:
            self.theirs.setdefault("training", type(real).training)
        box.at_end.append(self._fetch_assigned)

    def lazily(self, copy: Any) -> None:
        self.box.kept[Sandbox, id(copy)] = self.fetch
        self.box.when_named({"__getattribute__"}, self.fetch_all)  # which can go round the hook

    def share(self, name: str, stand_in: Any = None) -> None:
        """For an attribute on which no result depends, or that guards itself."""
        self.ours[name] = self.theirs[name] if stand_in is None else stand_in
        self.fetched.add(name)

    def fetch(self, name: str) -> None:
        if name in WHOLE:
            frames = (frame for frame, _ in traceback.walk_stack(sys._getframe(1)))
            homes = (frame.f_globals.get("__name__", "") for frame in frames)
            asker = next(home for home in homes if not home.startswith(__package__))
            self.fetch_all(only_members=asker == Module.__module__)
        elif name not in self.fetched and name != "__class__":
            self._fetch(name, users_site())

    def _fetch(self, name: str, site: Any = None) -> None:
        box, guards = self.box, self.box.guards
        self.fetched.add(name)
        thing, now = self.theirs.get(name, ABSENT), functools.partial(self.ours.get, name, ABSENT)
        inherited = _class_member(type(self.real), name)
        is_plain = self.is_plain and is_identifier(name) and not inspect.isdatadescriptor(inherited)
        source = f"{self.name}.{name}" if is_plain else guards.item(self.holder, name)
        place = self.place.part(source, f".{name}")._replace(site=site or self.place.site, key=name)
        if name in self.ours:  # assigned before it was read, so what it held does not matter
            box.slots.append(Slot(place, source, thing, ABSENT, now))
            return
        if thing is not ABSENT:
            self.ours[name] = box.hold(thing, place, now, source)
            return
        box.slots.append(Slot(place, source, ABSENT, ABSENT, now))
        if not self.is_whole:
            guards.add(f"{name!r} not in {self.holder}", place)

    def fetch_all(self, only_members: bool = False) -> None:
        """A module that looks for its parameters needs only the attributes that hold some."""
        guards = self.box.guards
        if not self.is_whole:
            self.is_whole = True
            guards.add(self._same_names(), self.place)
        always = {"training", "_buffers", *self.theirs.get("_buffers", ())}
        for name, thing in self.theirs.items():
            if name in self.fetched:
                continue
            if not only_members or name in always or _holds_members(thing):
                self._fetch(name)
            elif (self, name) not in self.box.kept:
                test = guards.call(_holds_members, guards.item(self.holder, name))
                guards.add(f"not {test}", self.place.part("", f".{name}"))
                self.box.kept[self, name] = True
        order = [name for name in self.theirs if name in self.ours]
        order += [name for name in self.ours if name not in self.theirs]
        if order != list(self.ours):
            self.ours.update({name: self.ours.pop(name) for name in order})

    def _same_names(self) -> str:
        names, holder = list(self.theirs), self.holder
        if trust.is_pure(type(self.real)):  # each is guarded, so none can have been swapped
            if not self.has_mode:
                return f"len({holder}) == {len(names)}"
            return f"len({holder}) - ('training' in {holder}) == {len(names) - 1}"
        choices = [names, names[:-1]] if self.has_mode and names[-1] == "training" else [names]
        return f"[*{holder}] in {self.box.guards.name_of(choices)}"

    def _fetch_assigned(self) -> None:
        for name in [name for name in self.ours if name not in self.fetched]:
            self._fetch(name)


def copy_slots(box: Sandbox, real: Any, copy: Any, place: Place) -> None:
    guards = box.guards
    for theirs, ours in zip(type(real).__mro__, type(copy).__mro__):
        if "__slots__" not in vars(theirs) or theirs in Value.__mro__:
            continue
        for name, member in vars(theirs).items():
            if type(member) is not types.MemberDescriptorType:
                continue
            source = guards.call(_in_slot, guards.name_of(member), guards.name_of(real))
            is_plain = type(real).__setattr__ is object.__setattr__ and is_identifier(name)
            is_plain &= _class_member(type(real), name) is member
            target = f"{guards.name_of(real)}.{name}" if is_plain else ""
            thing = _in_slot(member, real)
            source = source if thing is ABSENT else target or source
            its_place = place.part(source, f".{name}")._replace(key=name)
            now = functools.partial(_in_slot, vars(ours)[name], copy)
            given = box.hold(thing, its_place, now, "" if thing is ABSENT else target)
            if given is not ABSENT:
                vars(ours)[name].__set__(copy, given)


def _in_slot(member: Any, thing: Any) -> Any:
    try:
        return member.__get__(thing)
    except AttributeError:
        return ABSENT


def _class_member(cls: type, name: str) -> Any:
    return next((vars(base)[name] for base in cls.__mro__ if name in vars(base)), ABSENT)


def _holds_members(item: Any, depth: int = 32) -> bool:
    """Whether a module could find a Value or a module in an attribute. If unsure, it could."""
    kind = type(item)
    if kind in _PLAIN or (kind is np.ndarray and item.dtype != object):
        return False
    if not depth or issubclass(kind, (Value, Module, np.ndarray)):
        return True
    if issubclass(kind, (list, tuple, deque, set, frozenset)):
        items = item
    elif (branches := children(item)) is not None:
        items = branches.values()
    else:
        return issubclass(kind, Mapping)
    is_plain = _PLAIN.issuperset(map(type, items))  # so that a long history costs little
    return not is_plain and any(_holds_members(each, depth - 1) for each in items)
