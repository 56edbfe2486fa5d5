"""Classes in a sandbox: the same hierarchy, whose members are fetched when they are first used."""

import abc
import functools
import inspect
import types
from collections.abc import Callable
from typing import Any

from ...core.frames import users_site
from ...engine.value import Value
from .. import trust
from ..guards import ABSENT, Place
from ..sandbox import CHANGED_INSIDE, Sandbox
from ..watches import version_of

# Python reads these straight from a class's dict.
_AS_THEY_ARE = ("__module__", "__doc__", "__slots__", "__orig_bases__", "__parameters__")
_LEFT_OUT = {"__del__", "_abc_impl", "__abstractmethods__", "__slotnames__"}
_LAYOUT = (types.MemberDescriptorType, types.GetSetDescriptorType)
_HOOKS = ("forward", "update", "rate")  # the methods that users write
_REPLACED = "has been put into a class of minigrad's. Define it in a subclass instead."


class _Member:
    """Stands in a class for one of its members."""

    def __init__(self, fetch: Callable[[], Any]) -> None:
        self.fetch = fetch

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
    version = version_of(real)
    number, members = version.value, dict(vars(real))
    is_untouched = f"{guards.name_of(version)}.value == {number}" if number else "False"
    same_names = f"[*{guards.members_of(real)}] == {guards.name_of([*members])}"
    same_bases = f"{name}.__mro__ is {guards.name_of(real.__mro__)}"
    guards.add(f"({is_untouched} or {same_names} and {same_bases})", place)

    own = {key: members[key] for key in _AS_THEY_ARE if key in members}
    # Once the class is made, a property of its metaclass would keep these from being set.
    for key, member in members.items():
        above = inspect.getattr_static(type(real), key, None)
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

    def watch() -> None:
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
    box.at_end.append(watch)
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
    source = box.guards.item(box.guards.members_of(real), key)
    if key == "__hash__" and member is None:
        return None
    fetched: list[Any] = []
    box.at_close.append(lambda: fetched.__setitem__(slice(None), [member]))  # an ABC may yet ask

    def fetch() -> Any:
        if key == "__init_subclass__" and box.is_copying_a_class:
            return classmethod(lambda cls: None)  # the real class has had its call
        if not fetched:
            place = Place(source, f"{real.__name__}.{key}", users_site(), key)
            fetched.append(box.take(member, place))
        return fetched[0]

    return (_DataMember if inspect.isdatadescriptor(member) else _Member)(fetch)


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
