"""The attributes of an object in a sandbox. Each is fetched and guarded when it is first read."""

import functools
import keyword
import types
from typing import Any

from ...core.frames import users_site
from ...engine.value import Value
from ...nn.module import Module, _found_in
from .. import trust
from ..guards import ABSENT, Place
from ..sandbox import Sandbox, Slot

_own = object.__getattribute__
# Through these, code sees all the attributes of an object at once.
_WHOLE = {"__dict__", "__dir__", "__getstate__", "__reduce__", "__reduce_ex__"}
_NATIVE_HOOKS = types.WrapperDescriptorType, types.GetSetDescriptorType, types.MemberDescriptorType
_PLAIN = {*trust.NUMBERS, str, bool, type(None)}


class Attributes:
    def __init__(self, box: Sandbox, real: Any, copy: Any, place: Place) -> None:
        self.box, self.real, self.place = box, real, place
        guards, theirs = box.guards, _own(real, "__dict__")
        self.name, self.holder = guards.name_of(real), guards.name_of(theirs)
        hooks = (_class_member(type(real), name) for name in ("__getattribute__", "__dict__"))
        is_usual = all(type(hook) in _NATIVE_HOOKS for hook in hooks)  # which is far quicker
        source = f"{self.name}.__dict__" if is_usual else guards.call(_own, self.name, "'__dict__'")
        guards.identical(place.part(source), theirs)
        self.theirs, self.ours = dict(theirs), _own(copy, "__dict__")
        self.fetched: set[str] = set()
        self.passed_over: set[str] = set()  # by a module that looked for its parameters
        self.is_whole = False
        # A module gains this attribute at its first `train()`, which need not cost a trace.
        is_plain = issubclass(type(real), Module) and type(real).__setattr__ is Module.__setattr__
        self.has_mode = is_plain and type(_class_member(type(real), "training")) is bool
        if self.has_mode:
            self.theirs.setdefault("training", type(real).training)
        box.at_end.append(self._fetch_assigned)

    def share(self, name: str, stand_in: Any = None) -> None:
        """For an attribute on which no result depends, or that guards itself."""
        self.ours[name] = self.theirs[name] if stand_in is None else stand_in
        self.fetched.add(name)

    def fetch(self, name: str) -> None:
        if name in _WHOLE:
            self.fetch_all()
        elif name not in self.fetched and name != "__class__":
            self._fetch(name, users_site())

    def _fetch(self, name: str, site: Any = None) -> None:
        box, guards = self.box, self.box.guards
        self.fetched.add(name)
        thing, now = self.theirs.get(name, ABSENT), functools.partial(self.ours.get, name, ABSENT)
        is_mode = self.has_mode and name == "training"
        source = f"{self.name}.{name}" if is_mode else guards.item(self.holder, name)
        place = self.place.part(source, f".{name}")._replace(site=site or self.place.site, key=name)
        if name not in self.ours and thing is not ABSENT:
            self.ours[name] = box.hold(thing, place, now, source)
            return
        box.slots.append(Slot(place, source, thing, ABSENT, now))
        # If it was assigned before it was read, what it held does not matter.
        if not (self.is_whole or name in self.ours):
            guards.add(f"{name!r} not in {self.holder}", place)

    def bare_module(self) -> Module:
        """For a module that looks for its parameters, one with the attributes that hold some."""
        self.fetch_all(only_members=True)
        return trust.record(Module, self.ours)

    def fetch_all(self, only_members: bool = False) -> None:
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
            elif name not in self.passed_over:
                test = guards.call(_holds_members, guards.item(self.holder, name))
                guards.add(f"not {test}", self.place.part("", f".{name}"))
                self.passed_over.add(name)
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
            is_plain = type(real).__setattr__ is object.__setattr__ and not keyword.iskeyword(name)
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


def _holds_members(item: Any) -> bool:
    """Whether a module finds a Value or a module in an attribute. A long history costs little."""
    kinds = map(type, item if type(item) is list else [item])
    return not _PLAIN.issuperset(kinds) and any(_found_in(item, "", ()))
