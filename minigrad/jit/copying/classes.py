"""Classes and their instances in a sandbox.

The hierarchy is the same. Each member and attribute is fetched and guarded when it is first read.
"""

import abc
import functools
import keyword
import types
from inspect import getattr_static, isdatadescriptor
from typing import Any

from ...core.frames import users_site
from ...engine.value import Value
from ...nn.module import Module, _found_in
from .. import trust
from ..guards import ABSENT, Place
from ..sandbox import CHANGED_INSIDE, Sandbox, Slot

# Python reads these straight from a class's dict.
_AS_THEY_ARE = ("__module__", "__doc__", "__slots__", "__orig_bases__", "__parameters__")
_LEFT_OUT = {"__del__", "_abc_impl", "__abstractmethods__", "__slotnames__"}
_LAYOUT = (types.MemberDescriptorType, types.GetSetDescriptorType)
_HOOKS = ("forward", "update", "rate")  # the methods that users write
_REPLACED = "has been put into a class of minigrad's. Define it in a subclass instead."
_own = object.__getattribute__
# Through these, code sees all the attributes of an object at once.
_WHOLE = {"__dict__", "__dir__", "__getstate__", "__reduce__", "__reduce_ex__"}
_PLAIN = {*trust.NUMBERS, str, bool, type(None)}


class _Member:
    """Stands in the copy of a class for one of its members."""

    def __init__(self, box: Sandbox, real: type, key: str, member: Any) -> None:
        self.box, self.real, self.key, self.member = box, real, key, member
        self.is_fetched = False
        # An abstract class may still ask for it once the sandbox is closed.
        box.at_close.append(lambda: vars(self).update(member=member, is_fetched=True))

    def fetch(self) -> Any:
        box, key = self.box, self.key
        if key == "__init_subclass__" and box.is_copying_a_class:
            return classmethod(lambda cls: None)  # the real class has had its call
        if not self.is_fetched:
            source = box.guards.item(box.guards.members_of(self.real), key)
            place = Place(source, f"{self.real.__name__}.{key}", users_site(), key)
            self.member, self.is_fetched = box.take(self.member, place), True
        return self.member

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        member = self.fetch()
        get = getattr(type(member), "__get__", None)
        return get(member, instance, owner) if get else member


class _DataMember(_Member):
    """The same for one that comes before an instance's own attribute, as a property does."""

    def __set__(self, instance: Any, value: Any) -> None:
        self.fetch().__set__(instance, value)

    def __delete__(self, instance: Any) -> None:
        self.fetch().__delete__(instance)


def can_copy(cls: type) -> bool:
    return all(trust.is_pure(base) or not trust.is_native(base) for base in cls.__mro__)


def copy_class(box: Sandbox, real: type, place: Place) -> type:
    guards, name = box.guards, box.guards.name_of(real)
    place = Place(name, real.__name__, place.site, place.key)
    kinds = tuple(class_in(box, kind, place) for kind in (type(real), *real.__bases__))
    if id(real) in box.copies:  # a base has led back to it
        return box.copies[id(real)].copy
    meta, bases = kinds[0], kinds[1:]
    members = dict(vars(real))
    guards.add(f"[*{guards.members_of(real)}] == {guards.name_of([*members])}", place)
    guards.identical(place.part(f"{name}.__mro__"), real.__mro__)

    own = {key: members[key] for key in _AS_THEY_ARE if key in members}
    # Once the class is made, a property of its metaclass would keep these from being set.
    for key, member in members.items():
        above = getattr_static(type(real), key, None)
        if isinstance(above, property) or (key == "__name__" and type(member) not in _LAYOUT):
            own[key] = _stand_in(box, real, key, member)
    make: Any = abc.ABCMeta if issubclass(meta, abc.ABCMeta) else type
    box.is_copying_a_class = True
    copy = box.remember(real, make.__new__(meta, real.__name__, bases, own))
    box.is_copying_a_class = False
    stand_ins: dict[str, Any] = {"__qualname__": real.__qualname__}
    if "__abstractmethods__" in members:
        stand_ins["__abstractmethods__"] = members["__abstractmethods__"]
    for key, member in members.items():
        if key not in own and key not in _LEFT_OUT and type(member) not in _LAYOUT:
            stand_ins[key] = _stand_in(box, real, key, member)
    if "__getattribute__" not in members and not any(id(base) in box.originals for base in bases):
        stand_ins.update(_hooks(box, copy))
    for key, member in stand_ins.items():
        type.__setattr__(copy, key, member)

    def check_unchanged() -> None:
        for key in before.keys() | vars(copy).keys():
            now, first = vars(copy).get(key, ABSENT), before.get(key, ABSENT)
            if now is first or key.startswith(("__slotnames", "__annot")):
                continue  # Python fills in those for itself
            if not (isinstance(first, _Member) and now is first.fetch()):  # as after `C.array += 1`
                box.refuse(Place("", f"{real.__name__}.{key}", None, key), CHANGED_INSIDE, True)

    def show_settings() -> None:
        for key in members.keys() & stand_ins.keys():
            if not (key.startswith("__") or hasattr(type(members[key]), "__get__")):
                before[key] = stand_ins[key].fetch()
                type.__setattr__(copy, key, before[key])

    before = dict(vars(copy))
    box.at_end.append(check_unchanged)
    box.when_named({"vars", "__dict__"}, show_settings)
    return copy


def guard_shared_class(box: Sandbox, cls: type) -> None:
    """Our own classes are shared, so a method that the user puts in one would run on real state."""
    if cls in box.guarded_classes or not cls.__module__.startswith("minigrad"):
        return
    box.guarded_classes.add(cls)
    for name in _HOOKS:
        if hasattr(cls, name) and cls is not Value:  # whose `update` is no hook
            place = Place(f"{box.guards.name_of(cls)}.{name}", f"{cls.__name__}.{name}")
            box.guards.identical(place, getattr(cls, name))
    members = {name: x for base in reversed(cls.__mro__) for name, x in vars(base).items()}
    for name, member in members.items():
        function = member.fget if type(member) is property else member
        is_called = name == "__call__" or not name.startswith("__")
        if is_called and type(function) is types.FunctionType and not trust.is_pure(function):
            site = function.__code__.co_filename, function.__code__.co_firstlineno
            place = Place("", f"{cls.__name__}.{name}", site)
            if name in (*_HOOKS, "__call__"):
                box.refuse(place, _REPLACED)
            box.when_named({name}, functools.partial(box.refuse, place, _REPLACED))


def class_in(box: Sandbox, real: type, place: Place) -> Any:
    """The class that a copy of an instance of `real` has."""
    if real is types.SimpleNamespace:
        return _namespace_class(box)
    if trust.is_pure(real):
        guard_shared_class(box, real)
        return real
    known = box.copies.get(id(real))
    return known.copy if known else copy_class(box, real, place)


def _stand_in(box: Sandbox, real: type, key: str, member: Any) -> Any:
    if key == "__hash__" and member is None:
        return None
    return (_DataMember if isdatadescriptor(member) else _Member)(box, real, key, member)


def _hooks(box: Sandbox, cls: Any) -> dict[str, Any]:
    """Methods that let an instance fetch each of its attributes before it is used."""

    def hook(name: str) -> Any:
        def method(self: Any, attribute: str) -> Any:
            if own := box.lazy.get(id(self)):
                if attribute == "_own_members":  # of a module, which would read every attribute
                    return own.bare_module()._own_members
                own.fetch(attribute)
            return getattr(super(cls, self), name)(attribute)

        return method

    names = [name for name in ("__getattribute__", "__delattr__") if name not in vars(cls)]
    return {name: hook(name) for name in names}


def _namespace_class(box: Sandbox) -> type:
    real = types.SimpleNamespace
    if id(real) not in box.copies:

        class SimpleNamespace(types.SimpleNamespace):
            def __eq__(self, other: Any) -> Any:
                return vars(self) == vars(other) if isinstance(other, real) else NotImplemented

            def __repr__(self) -> str:
                return repr(real(**vars(self)))

        for name, method in _hooks(box, SimpleNamespace).items():
            setattr(SimpleNamespace, name, method)
        box.remember(real, SimpleNamespace)
    return box.copies[id(real)].copy


class Attributes:
    """The dict of a real instance, `theirs`, and that of its copy, `ours`."""

    def __init__(self, box: Sandbox, real: Any, copy: Any, place: Place) -> None:
        self.box, self.real, self.place = box, real, place
        guards, theirs = box.guards, _own(real, "__dict__")
        self.name, self.holder = guards.name_of(real), guards.name_of(theirs)
        # Reading it as an attribute is far quicker, if that runs none of the user's code.
        hooks = [getattr_static(type(real), x, None) for x in ("__getattribute__", "__dict__")]
        is_usual = all(type(hook) in (*_LAYOUT, types.WrapperDescriptorType) for hook in hooks)
        source = f"{self.name}.__dict__" if is_usual else guards.call(_own, self.name, "'__dict__'")
        guards.identical(place.part(source), theirs)
        self.theirs, self.ours = dict(theirs), _own(copy, "__dict__")
        self.fetched: set[str] = set()
        self.passed_over: set[str] = set()  # by a module that looked for its parameters
        self.is_whole = False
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
        source = guards.item(self.holder, name)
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
            # In a library's object each is guarded, so none can have been swapped.
            guard = guards.of_length if trust.is_pure(type(self.real)) else guards.of_keys
            guard(self.place.part(self.holder), list(self.theirs))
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
            source = guards.call(in_slot, guards.name_of(member), guards.name_of(real))
            is_plain = type(real).__setattr__ is object.__setattr__ and not keyword.iskeyword(name)
            is_plain &= getattr_static(type(real), name, None) is member
            target = f"{guards.name_of(real)}.{name}" if is_plain else ""
            thing = in_slot(member, real)
            source = source if thing is ABSENT else target or source
            its_place = place.part(source, f".{name}")._replace(key=name)
            now = functools.partial(in_slot, vars(ours)[name], copy)
            given = box.hold(thing, its_place, now, "" if thing is ABSENT else target)
            if given is not ABSENT:
                vars(ours)[name].__set__(copy, given)


def in_slot(member: Any, thing: Any) -> Any:
    """What a slot or a cell holds, or ABSENT."""
    try:
        return member.__get__(thing)
    except (AttributeError, ValueError):
        return ABSENT


def _holds_members(item: Any) -> bool:
    """Whether a module finds a Value or a module in an attribute. A long history costs little."""
    kinds = map(type, item if type(item) is list else [item])
    return not _PLAIN.issuperset(kinds) and any(_found_in(item, "", ()))
