"""Decides what a sandbox gets for each real object: the object, an input, a copy or a refusal."""

import collections
import contextvars
import functools
import operator
import sys
import types
import weakref
from typing import Any

import numpy as np

from ...core import modes
from ...core.frames import users_site
from ...core.op import Op
from ...engine.graph import Node
from ...engine.value import Value
from ...optim import LBFGS, Optimizer, Schedule
from .. import trust
from ..guards import Place
from ..sandbox import Sandbox, written
from . import classes, containers, numerics, primitives, scopes
from .containers import LONG_KINDS, LongDict, is_long
from .proxies import Opaque, Table, foreign

_SEQUENCES = (list, collections.deque, set)
_MAPPINGS = (dict, collections.OrderedDict, collections.defaultdict)
_PLAIN_BASES = (object, types.SimpleNamespace, *_SEQUENCES, *_MAPPINGS)
_BY_VALUE = {int: int.__int__, float: float.__float__, str: str.__str__}
# Native objects that are rebuilt from these attributes.
_PARTS = {
    types.MethodType: ("__func__", "__self__"),
    property: ("fget", "fset", "fdel"),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    slice: ("start", "stop", "step"),
}
_OF_A_GRAPH = (
    "holds a graph that was recorded outside the function, as what mg.vjp gives does. Make it "
    "inside the function."
)


def take(box: Sandbox, thing: Any, place: Place) -> Any:
    """What the call is to see in a place. The first rule that fits is used."""
    guards, kind, varies = box.guards, type(thing), box.varies(place)
    if kind in trust.NUMBERS:
        if place.is_an_argument and (varies or isinstance(thing, (float, np.floating))):
            return box.input(thing, place, setting=True)
        if varies and box.attempt.numbers_vary:
            box.has_varying_numbers = True
            return box.input(thing, place, setting=True)
    if issubclass(kind, Value) and kind.is_outdated:  # a view, which catches up when it is read
        _, kind = thing.raw, type(thing)
    if thing is None or kind is bool or trust.is_plain_value(thing):
        guards.equal(place, thing)
        return thing
    if (known := box.copies.get(id(thing))) and not (kind is tuple and place.is_an_argument):
        if known.source != place.source and not (place.fixed and known.source.isidentifier()):
            guards.add(f"{place.source} is {known.source}", place)
        return known.copy

    # The next call may bring another of these, and still run the same code.
    if issubclass(kind, np.ndarray) and (kind is np.memmap or trust.is_pure(kind)):
        return numerics.copy_array(box, thing, place)
    if kind is Value and (varies or place.is_an_argument):
        return numerics.copy_value(box, thing, place, place.source)
    if trust.is_frame_or_series(thing):
        return box.remember(thing, Table(box, thing, place)._as_given(), place.source)
    if place.is_an_argument:
        if kind in (tuple, list, dict) or (issubclass(kind, tuple) and hasattr(kind, "_make")):
            return containers.passing_container(box, thing, place)
        if varies and trust.is_record(thing) and written(place) not in box.attempt.varying:
            return containers.passing_record(box, thing, place)
    elif varies and kind in (tuple, list, dict) and containers.holds_numbers(thing):
        if id(thing) not in box.states:
            return containers.passing_container(box, thing, place._replace(fixed=False))

    # Anything else must be the same object, or an equal constant, at the next call.
    if kind is types.MethodType and not place.fixed:  # each look-up makes a new one
        for part in _PARTS[kind]:
            guards.identical(place.part(f"{place.source}.{part}"), getattr(thing, part))
    elif trust.is_constant(thing):
        guards.equal(place, thing)
        return thing
    else:
        guards.identical(place, thing)
    if kind is Value:
        return numerics.copy_value(box, thing, place, guards.name_of(thing))
    if trust.is_shared(thing):
        thing = classes.class_in(box, thing, place) if kind is type else thing
        return scopes.replacement(box, thing)
    copy = _copy(box, thing, place)
    return copy if id(thing) in box.copies else box.remember(thing, copy)


def _copy(box: Sandbox, thing: Any, place: Place) -> Any:
    kind = type(thing)
    if trust.is_mixed(thing):
        return foreign(box, thing, place)
    if kind is types.FunctionType:
        logging = sys.modules.get("logging")
        if logging and thing in (logging.Logger.isEnabledFor, logging.getLogger):
            return _asking(box, thing, place)
        return scopes.copy_function(box, thing, place)
    if issubclass(kind, types.ModuleType):
        return scopes.copy_module(box, thing, place)
    if issubclass(kind, type):
        can_copy = classes.can_copy(thing)
        return classes.copy_class(box, thing, place) if can_copy else Opaque(box, thing, place)
    if is_long(box, thing):
        return LONG_KINDS[kind](box, thing, place)
    if issubclass(kind, Node):
        box.refuse(place._replace(name=place.key or place.name), _OF_A_GRAPH)
    if kind is Op:
        return thing if trust.is_our_op(thing) else primitives.copy_op(box, thing, place)
    if (wrapper := _rewrapped(box, thing, place)) is not None:
        return wrapper
    if classes.can_copy(kind):
        # SciPy hands its objects' arrays to native code, which takes no tracer.
        is_scipys = trust.is_pure(kind) and kind.__module__.startswith("scipy.")
        return _copy_instance(box, thing, place._replace(plain=place.plain or is_scipys))
    return Opaque(box, thing, place)


def _rewrapped(box: Sandbox, thing: Any, place: Place) -> Any:
    """A method, a partial or the like, around copies of its parts. None for anything else."""
    kind = type(thing)

    def part(name: str) -> Any:
        source = f"{box.guards.name_of(thing)}.{name}"
        return box.take(getattr(thing, name), place.part(source, fixed=trust.is_native(kind)))

    if kind is types.MethodType and not trust.is_shared(thing.__self__):
        place = place._replace(name=type(thing.__self__).__name__)
    if kind in _PARTS:
        return kind(*map(part, _PARTS[kind]))
    if kind in (types.BuiltinFunctionType, types.MethodWrapperType):
        owner = type(thing.__self__)
        if trust.is_pure(owner) and owner not in (types.NoneType, types.ModuleType, type):
            return getattr(part("__self__"), thing.__name__)
    if kind is functools.partial:
        copy = kind(part("func"), *part("args"), **part("keywords"))
        return _with_added_attributes(box, thing, copy, place)
    if trust.is_pure(kind) and kind.__name__ == "Compiled":
        return _with_added_attributes(box, thing, kind(part("__wrapped__")), place)
    if kind is functools.cached_property:
        copy = kind(part("func"))
        copy.attrname = thing.attrname
        return copy
    if kind is np.vectorize:  # whose cache holds the real function
        options = {name: part(name) for name in ("otypes", "excluded", "signature")}
        return kind(part("pyfunc"), **options)
    if kind in (operator.attrgetter, operator.itemgetter, operator.methodcaller):
        make, arguments = thing.__reduce__()
        return make(*containers.taken_items(box, arguments, place))
    if kind is types.MappingProxyType:
        items: dict[Any, Any] = {}
        copy = box.remember(thing, kind(items))
        containers.fill_mapping(box, thing, items, kind, place)
        return copy
    if kind is weakref.ref:
        return functools.partial(_asking(box, weakref.ref.__call__, place), thing)
    if kind is contextvars.ContextVar:
        if any(thing is mode for mode in vars(modes).values()):
            return thing
        setters = {name: Opaque(box, getattr(thing, name), place) for name in ("set", "reset")}
        return types.SimpleNamespace(get=_asking(box, thing.get, place), **setters)
    return None


def _with_added_attributes(box: Sandbox, real: Any, copy: Any, place: Place) -> Any:
    """For a wrapper that has been rebuilt, and so lacks whatever the user has set on it."""
    if id(real) in box.copies:  # the function in it has led back to it
        return box.copies[id(real)].copy
    own = classes.Attributes(box, real, box.remember(real, copy), place)
    own.fetched.update(vars(copy))
    own.fetch_all()
    return copy


def _asking(box: Sandbox, question: Any, place: Place) -> Any:
    """For a function that only reports on hidden state. A guard asks it again at each call."""

    def ask(*args: Any) -> Any:
        args = tuple(map(box.original, args))
        source = box.guards.call(question, *map(box.guards.name_of, args))
        try:
            return box.take(question(*args), Place(source, place.name, users_site()))
        except LookupError:
            box.refuse(place, "has no value yet. Give it one, or a default.")

    return ask


def _copy_instance(box: Sandbox, real: Any, place: Place) -> Any:
    kind, name = type(real), box.guards.name_of(real)
    natives = [each for each in kind.__mro__ if trust.is_native(each)]
    base: Any = next(each for each in natives if each.__module__ != "typing")
    cls = containers.ORDERED.get(kind) or classes.class_in(box, kind, place)
    if base in (tuple, frozenset):
        items = tuple(base.__iter__(real))
        holder = name if kind is tuple else f"[*{box.guards.call(base.__iter__, name)}]"
        copy = base.__new__(cls, taken := containers.taken_items(box, items, place, holder))
        if kind is frozenset:
            copy.order = taken
    elif base in _BY_VALUE:
        copy = base.__new__(cls, _BY_VALUE[base](real))
    elif base in _PLAIN_BASES:
        copy = base.__new__(cls)
    else:
        return Opaque(box, real, place)
    if id(real) in box.copies:  # one of its own parts has led back to it
        return box.copies[id(real)].copy
    box.remember(real, copy)
    if kind is not base:
        box.guards.of_type(place.part(name), kind)
        its_class = Place("", f"{place.name}.__class__", None, "__class__")
        box.unchanged.append((its_class, lambda: type(copy) is cls))

    if base is collections.deque:
        base.__init__(copy, (), real.maxlen)
    elif base is collections.defaultdict:
        copy.default_factory = box.take(real.default_factory, place.part(f"{name}.default_factory"))
    if base in _SEQUENCES:
        containers.fill_sequence(box, real, copy, base, place)
    elif base in _MAPPINGS:
        containers.fill_mapping(box, real, copy, base, place)
    elif issubclass(kind, Value):
        numerics.fill_value(box, real, copy, place, name)
    classes.copy_slots(box, real, copy, place)
    if kind.__dictoffset__:
        _copy_attributes(box, real, copy, place)
    return copy


def _copy_attributes(box: Sandbox, real: Any, copy: Any, place: Place) -> None:
    kind = type(real)
    own = classes.Attributes(box, real, copy, place)
    if issubclass(kind, Optimizer):
        box.states.update({id(state): real for state in real.state})
        box.groups.update({id(group): real for group in real.param_groups})
        own.share("_compiled")
        if issubclass(kind, LBFGS):
            own.share("_history")  # only its step reads it, and that cannot be compiled
        if type(copy) is kind:  # no built-in step reads them, so guard only what is looked up
            defaults = place.part(f"{own.name}.defaults", ".defaults")
            own.share("defaults", LongDict(box, real.defaults, defaults))
    elif issubclass(kind, Schedule):
        box.states[id(real.state)] = real

    if type(copy) is not kind and kind.__getattribute__.__class__ is not types.FunctionType:
        box.lazy[id(copy)] = own
        box.when_named({"__getattribute__"}, own.fetch_all)  # which can go round the hook
    else:
        own.fetch_all()  # a library's methods are not watched, so they may read any attribute
