"""Functions and modules in a sandbox: the same code, with globals that are fetched when read.

The built-ins that could tell a copy or a tracer from the real thing are made to answer for that.
"""

import abc
import builtins
import contextlib
import functools
import sys
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from ...compiler.tracing.tracer import Tracer
from ...core.frames import users_site
from ...engine.value import Value
from ...transforms.looping.staging import Staged
from ...transforms.primitive import primitive
from .. import trust
from ..guards import ABSENT, Place
from ..sandbox import CHANGED_INSIDE, Sandbox, Slot
from .classes import in_slot
from .containers import ORDERED
from .proxies import Proxy

# These attributes lead out of a sandbox, and nothing can stand between a plain array or a function
# and its caller. So followed code is given a name that no object has, and the call is refused.
_EXITS = {"tofile", "dump", "__globals__", "__closure__", "__subclasses__", "gi_frame", "tb_frame"}
CLOSED = " (closed)"
contents_of = functools.partial(in_slot, vars(types.CellType)["cell_contents"])


class Scope(dict[str, Any]):
    """Serves as a module's built-ins, where Python looks for each global that it does not find.

    So `globals` holds only what the call has assigned.
    """

    def __init__(self, box: Sandbox, real: dict[str, Any]) -> None:
        self.box, self.real = box, real
        self.globals = {"__name__": real.get("__name__", ""), "__builtins__": self}
        self.fetched: dict[str, Any] = {}
        self["__import__"] = self._import
        box.trace.namespaces += [self.globals, self.fetched]
        box.at_end.append(self._fetch_assigned)
        box.at_close += [self.fetched.clear, self.globals.clear, self.clear]

    @classmethod
    def of(cls, box: Sandbox, real: dict[str, Any]) -> "Scope":
        if id(real) not in box.scopes:
            box.scopes[id(real)] = cls(box, real)
        return box.scopes[id(real)]

    def __missing__(self, name: str) -> Any:
        box, found = self.box, self.fetch(name, name)
        if found is ABSENT:
            found = Scope.of(box, vars(builtins)).fetch(name, name)
        if found is ABSENT:
            raise KeyError(name)
        self[name] = found
        return found

    def fetch(self, name: str, shown: str) -> Any:
        """The copy of a global, or ABSENT."""
        box, guards = self.box, self.box.guards
        if name not in self.fetched:
            holder = guards.name_of(self.real)
            place = Place(guards.item(holder, name), shown, users_site(), name)
            thing = self.real.get(name, ABSENT)

            def now() -> Any:
                return self.globals.get(name, self.fetched[name])

            if thing is ABSENT:
                guards.add(f"{name!r} not in {holder}", place)
                box.slots.append(Slot(place, place.source, ABSENT, ABSENT, now))
                self.fetched[name] = ABSENT
            else:
                self.fetched[name] = box.hold(thing, place, now, place.source)
        return self.globals.get(name, self.fetched[name])

    def _fetch_assigned(self) -> None:
        for name in list(self.globals):
            if not name.startswith("__"):
                self.fetch(name, name)

    def _import(self, name: str, _: Any = None, __: Any = None, *rest: Any) -> Any:
        guards = self.box.guards
        load = functools.partial(builtins.__import__, name, self.real, None, *rest)
        try:
            module = load()
        except ImportError:
            guards.add(guards.call(_fails, guards.name_of(load)), Place("", f"import {name}"))
            raise
        source = guards.item(guards.name_of(sys.modules), module.__name__)
        return self.box.take(module, Place(source, module.__name__))


def _fails(load: Callable[[], Any]) -> bool:
    with contextlib.suppress(ImportError):
        return not load()
    return True


def copy_module(box: Sandbox, real: types.ModuleType, place: Place) -> Any:
    scope = Scope.of(box, vars(real))

    class Module(types.ModuleType):
        def __getattribute__(self, name: str) -> Any:
            if name in ("__class__", "__name__"):
                return getattr(real, name)
            if name == "__dict__" or type(real) is not types.ModuleType and name in dir(type(real)):
                problem = "is a module that cannot be followed. Read it outside."
                box.refuse(Place("", place.name, users_site()), problem)
            if name in vars(real).get("__all__", ()) and _loads_lazily(real):
                getattr(real, name)  # now, or the next call would find that it has changed
            found = scope.fetch(name, f"{place.name}.{name}")
            return _missing_from(scope, real, name) if found is ABSENT else found

        def __setattr__(self, name: str, value: Any) -> None:
            scope.globals[name] = value

        def __delattr__(self, name: str) -> None:
            box.refuse(Place("", f"{place.name}.{name}", users_site()), CHANGED_INSIDE)

    return box.remember(real, Module(real.__name__))


def _loads_lazily(module: types.ModuleType) -> bool:
    return module.__name__.partition(".")[0] in ("numpy", "scipy", "minigrad")


def _missing_from(scope: Scope, module: types.ModuleType, name: str) -> Any:
    box, shown = scope.box, f"{module.__name__}.{name}"
    if _loads_lazily(module):
        source = box.guards.call(getattr, box.guards.name_of(module), repr(name))
        return box.take(getattr(module, name), Place(source, shown, fixed=True))
    fallback = scope.fetch("__getattr__", shown)
    if fallback is ABSENT:
        raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")
    return fallback(name)


def copy_function(box: Sandbox, real: types.FunctionType, place: Place) -> Any:
    """A library's function keeps its globals, and is copied only for what its closure holds."""
    guards, is_pure = box.guards, trust.is_pure(real)
    if is_pure and hasattr(real, "registry"):
        return _copy_single_dispatch(box, real, place)
    name, code = guards.name_of(real), real.__code__
    if not is_pure:
        guards.identical(place.part(f"{name}.__code__"), code)
        code = _closed(code)
        box.follow(code)
        own_name = Place(f"{name}.__name__", place.name)
        box.when_named({"__name__"}, lambda: guards.equal(own_name, real.__name__))
    cells = real.__closure__ or ()
    new = [cell for cell in cells if id(cell) not in box.copies]
    for cell in new:
        box.remember(cell, types.CellType())
    scope = real.__globals__ if is_pure else Scope.of(box, real.__globals__).globals
    closure = tuple(box.copies[id(cell)].copy for cell in cells)
    copy = box.remember(real, types.FunctionType(code, scope, real.__name__, None, closure))
    copy.__qualname__, copy.__module__ = real.__qualname__, real.__module__

    for variable, cell in zip(code.co_freevars, cells):
        if any(cell is other for other in new):
            shown = type(contents_of(cell)).__name__ if is_pure else variable
            source = f"{guards.name_of(cell)}.cell_contents"
            _fill(box, cell, Place(source, shown, None, variable, fixed=is_pure))

    def add(attribute: str, fixed: bool = False) -> None:
        part = place.part(f"{name}.{attribute}", fixed=fixed)
        setattr(copy, attribute, box.take(getattr(real, attribute), part))

    for attribute in ("__defaults__", "__kwdefaults__"):
        if getattr(real, attribute):
            add(attribute)
    if not is_pure:
        box.when_named({"__annotations__", "get_type_hints"}, lambda: add("__annotations__"))
    if trust.home_of(real) == primitive.__module__:  # the function in it runs outside the sandbox
        box.when_named(set(vars(real)), lambda: add("__dict__", fixed=True))
    elif vars(real) or not is_pure:
        add("__dict__", fixed=True)
    return copy


def _fill(box: Sandbox, cell: types.CellType, place: Place) -> None:
    copy, thing = box.copies[id(cell)].copy, contents_of(cell)
    now = functools.partial(contents_of, copy)
    if thing is ABSENT:  # the variable has no value yet
        box.hold(thing, place.part(box.guards.call(contents_of, box.guards.name_of(cell))), now, "")
    else:
        copy.cell_contents = box.hold(thing, place, now, place.source)


def _copy_single_dispatch(box: Sandbox, real: Any, place: Place) -> Any:
    """Its cache is keyed by real classes, so it is made anew."""
    copy = box.remember(real, functools.singledispatch(real.__wrapped__))
    registry = box.take(real.registry, place.part(box.guards.name_of(real.registry), fixed=True))
    for kind, function in registry.items():
        copy.register(kind, function)
    return copy


def _closed_name(name: str) -> str:
    return name + CLOSED if name in _EXITS else name


def _closed(code: types.CodeType) -> types.CodeType:
    """The same code, which raises if it comes to use an exit."""
    constants = tuple(_closed(x) if type(x) is types.CodeType else x for x in code.co_consts)
    if _EXITS.isdisjoint(code.co_names) and constants == code.co_consts:
        return code
    return code.replace(co_names=tuple(map(_closed_name, code.co_names)), co_consts=constants)


def _behind(thing: Any) -> Any:
    kind = type(thing)
    if kind is Tracer:
        return thing.actual
    if issubclass(kind, Staged):
        return thing.for_a_type_test()
    return thing._real if issubclass(kind, Proxy) else thing


def _issubclass(box: Sandbox, kind: Any, kinds: Any) -> bool:
    if type(kinds) is tuple:
        return any(_issubclass(box, kind, each) for each in kinds)
    kind, kinds = box.original(_behind(kind)), _behind(kinds)
    real = box.original(kinds)
    ours = box.copies[id(kind)].copy if id(kind) in box.copies else kind
    answer = issubclass(kind, real) or (issubclass(type(ours), type) and issubclass(ours, kinds))
    if not answer and real is not kinds and isinstance(real, abc.ABCMeta):  # it may be registered
        guards = box.guards
        test = guards.call(issubclass, guards.name_of(kind), guards.name_of(real))
        guards.add(f"not {test}", Place("", real.__name__))
    return answer


def _isinstance(box: Sandbox, thing: Any, kinds: Any) -> bool:
    kinds = _behind(kinds)
    if type(kinds) is tuple:
        return any(_isinstance(box, thing, each) for each in kinds)
    if issubclass(type(thing), Staged) and kinds in (tuple, list, dict, str, type(None)):
        return False  # at every step, whatever kind of array it is
    thing = _behind(thing)
    if box.original(kinds) is type:
        return isinstance(thing, type)
    is_registered = type(kinds) is abc.ABCMeta and _issubclass(box, type(thing), kinds)
    return is_registered or isinstance(thing, kinds)


def _hasattr(box: Sandbox, thing: Any, name: str) -> bool:
    return hasattr(_behind(thing) if issubclass(type(thing), (Tracer, Staged)) else thing, name)


def _getattr(box: Sandbox, thing: Any, name: str, *default: Any) -> Any:
    name = _closed_name(name)
    if issubclass(type(thing), (Tracer, Staged)) and not hasattr(_behind(thing), name):
        thing = _behind(thing)
    return getattr(thing, name, *default)


def _as_array(convert: Any, box: Sandbox, thing: Any, *args: Any, **options: Any) -> Any:
    """An array that became an input without being asked to is still just an array."""
    is_captured = type(thing) is Tracer and any(s.given is thing and s.target for s in box.arrays)
    if is_captured and convert(thing.actual, *args, **options) is thing.actual:
        box.trace.reads_layout |= convert is not np.asarray or bool(args or options)
        return thing
    return convert(thing, *args, **options)


def _id(box: Sandbox, thing: Any) -> int:
    known = box.originals.get(id(thing))
    if known is None:
        return id(thing)
    box.guards.identical(Place(known.source, "an object whose id() is used"), known.real)
    return id(known.real)


def _hash(box: Sandbox, thing: Any) -> int:
    if type(thing).__hash__ not in (object.__hash__, Value.__hash__):
        return hash(thing)
    _id(box, thing)
    return object.__hash__(box.original(thing))


def _type(box: Sandbox) -> type:
    class Meta(type):
        def __getitem__(cls, item: Any) -> Any:
            return type[item]

        def __call__(cls, *args: Any, **kwargs: Any) -> Any:
            if len(args) != 1:
                return type(*args, **kwargs)
            kind = type(_behind(args[0]))
            if kind is type(args[0]):
                kind = kind.__mro__[1] if kind in ORDERED.values() else kind
                return cls if kind is type else kind
            return box.take(kind, Place(box.guards.name_of(kind), kind.__name__, fixed=True))

    return type.__new__(Meta, "type", (type,), {"__module__": "builtins"})


_CONVERTERS = np.asarray, np.asanyarray, np.ascontiguousarray, np.asfortranarray, np.require
_REPLACEMENTS: dict[int, Any] = {
    id(isinstance): _isinstance,
    id(issubclass): _issubclass,
    id(hasattr): _hasattr,
    id(getattr): _getattr,
    **{id(convert): functools.partial(_as_array, convert) for convert in _CONVERTERS},
    id(callable): lambda box, thing: callable(_behind(thing)),
    id(id): _id,
    id(hash): _hash,
}


def replacement(box: Sandbox, builtin: Any) -> Any:
    """What the call is to use for a shared object: nearly always that object itself."""
    if builtin is type:
        return box.remember(type, _type(box))
    if id(builtin) in _REPLACEMENTS:
        return box.remember(builtin, functools.partial(_REPLACEMENTS[id(builtin)], box))
    return builtin
