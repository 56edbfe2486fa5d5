"""The built-ins that could tell a copy or a tracer from the real thing, made to answer for that."""

import abc
import functools
from typing import Any

import numpy as np

from ...compiler.tracing.tracer import Tracer
from ...engine.value import Value
from ...transforms.looping.staging import Staged
from ..guards import Place
from ..sandbox import Sandbox
from .containers import ORDERED
from .proxies import Proxy
from .scopes import closed_name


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
    name = closed_name(name)
    if issubclass(type(thing), (Tracer, Staged)) and not hasattr(_behind(thing), name):
        thing = _behind(thing)
    return getattr(thing, name, *default)


def _asarray(box: Sandbox, thing: Any, *args: Any, **options: Any) -> Any:
    """An array that became an input without being asked to is still just an array."""
    is_captured = type(thing) is Tracer and any(s.given is thing and s.target for s in box.arrays)
    if is_captured and np.asarray(thing.actual, *args, **options) is thing.actual:
        return thing
    return np.asarray(thing, *args, **options)


def _callable(box: Sandbox, thing: Any) -> bool:
    return callable(_behind(thing))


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


_REPLACEMENTS: dict[int, Any] = {
    id(isinstance): _isinstance,
    id(issubclass): _issubclass,
    id(hasattr): _hasattr,
    id(getattr): _getattr,
    id(np.asarray): _asarray,
    id(callable): _callable,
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
