"""Objects of pandas and its like in a sandbox. Only their allowed members can be used."""

import datetime
import inspect
import operator
import pathlib
from collections.abc import Callable
from copy import deepcopy
from types import FunctionType, MethodType
from typing import Any

import numpy as np

from ...compiler.tracing.tracer import Tracer
from ...core.standin import StandIn
from ...core.trees import leaves, mapped
from .. import trust
from ..allowed import MEMBERS
from ..guards import Place, fingerprint, native_ready
from ..sandbox import Sandbox
from .opaque import OPERATORS, Opaque, refuse_use

_TAKE_A_METHODS_NAME = ("agg", "aggregate", "apply", "transform")


class Foreign:
    """Takes the place of `_real`. Its own names start with `_`, to leave the rest to columns."""

    def __init__(self, box: Sandbox, real: Any, place: Place) -> None:
        vars(self).update(_box=box, _real=real, _place=place)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._real)

    def _pinned(self) -> Any:
        """The object itself, to do with as the call likes."""
        return self._real

    def _as_traced(self) -> Any:
        """The numbers, for `as_array`."""
        return native_ready(self._pinned())

    def _derived(self, function: Callable[..., Any], *args: Any) -> Any:
        return self._called(function, *args)

    def _called(self, function: Callable[..., Any], /, *args: Any, **options: Any) -> Any:
        args, options = mapped(self._unwrapped, (args, options))
        return self._wrapped(function(*args, **options), self._place)

    def _unwrapped(self, x: Any) -> Any:
        if type(x) is Tracer:
            remedy = "Make the column an array first, with .to_numpy(), and keep to NumPy."
            return x.recorder.untraced(x, f"`{self._place.name}`", remedy)
        if type(x) in (FunctionType, MethodType) and not trust.is_shared(x):  # a callback
            return lambda *args, **options: mapped(
                self._unwrapped, x(*self._wrapped(args, self._place), **options)
            )
        return x._pinned() if issubclass(type(x), Foreign) else x

    def _wrapped(self, result: Any, place: Place) -> Any:
        if type(result) in (tuple, list, dict):
            return mapped(lambda x: Foreign(self._box, x, place) if _is_foreign(x) else x, result)
        if result is self._real:
            return self
        return Foreign(self._box, result, place) if _is_foreign(result) else result

    def __getattr__(self, name: str) -> Any:
        box, real, place = self._box, self._real, self._place.part("", f".{name}")
        if name.startswith("_"):
            raise AttributeError(name)
        if inspect.ismodule(real):
            source = box.guards.call(getattr, box.guards.name_of(real), repr(name))
            return box.take(getattr(real, name), place.part(source, fixed=True))
        member = getattr(real, name)  # one that is absent depends on the type and columns alone
        is_label = not (callable(member) or hasattr(type(real), name))  # of a column or a row
        if name in MEMBERS or is_label:
            return self._wrapped(getattr(self._pinned(), name), place)
        return Opaque(box, member, place)

    def __call__(self, /, *args: Any, **options: Any) -> Any:
        if inspect.ismethod(self._real) and self._real.__name__ in _TAKE_A_METHODS_NAME:
            owner = type(self._real.__self__)
            for name in leaves((args, options)):
                if type(name) is str and name not in MEMBERS and hasattr(owner, name):
                    refuse_use(self._box, getattr(owner, name), name)
        return self._called(self._pinned(), *args, **options)

    def __array_ufunc__(self, ufunc: Any, method: str, *args: Any, **options: Any) -> Any:
        if any(map(_takes_the_call, args)):
            return NotImplemented
        if method == "__call__" and not options:
            return self._derived(ufunc, *args)
        return self._called(getattr(ufunc, method), *args, **options)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self._pinned(), dtype, copy=copy)

    def __deepcopy__(self, memo: Any = None) -> Any:
        return self._called(deepcopy, self)

    __copy__ = __deepcopy__


def _is_foreign(x: Any) -> bool:
    if type(x) in (float, int, str, np.ndarray) or issubclass(type(x), (Foreign, Opaque)):
        return False
    return trust.is_mixed(x) or inspect.isroutine(x) or hasattr(type(x), "__next__")


def _takes_the_call(x: Any) -> bool:
    return issubclass(type(x), StandIn) and type(x) is not Tracer


def _settings(distribution: Any) -> bytes:
    return fingerprint({k: v for k, v in vars(distribution).items() if k.strip("_") != "dist"})


def foreign(box: Sandbox, real: Any, place: Place) -> Any:
    """For anything but a table. What could change unseen cannot be used."""
    kind = type(real).__name__
    if inspect.isclass(real) or inspect.isfunction(real):
        is_usable = real.__name__ in MEMBERS
    elif is_usable := kind.endswith("_frozen"):  # a distribution of SciPy's, with its parameters
        box.guards.gives(place.part(box.guards.name_of(real)), _settings, _settings(real))
    else:
        never_changes = isinstance(real, (datetime.date, datetime.timedelta, pathlib.PurePath))
        is_usable = never_changes or inspect.ismodule(real) or kind.endswith(("_gen", "Col"))
    return (Foreign if is_usable else Opaque)(box, real, place)


def _define_operator(name: str, function: Callable[..., Any], reflected: bool = False) -> None:
    def method(self: Foreign, *other: Any) -> Any:
        if other and _takes_the_call(other[0]):
            return NotImplemented
        return self._derived(function, *((*other, self) if reflected else (self, *other)))

    setattr(Foreign, f"__{name}__", method)


def _define_call(name: str, function: Callable[..., Any]) -> None:
    setattr(Foreign, f"__{name}__", lambda self, *args: self._called(function, self, *args))


for _name in OPERATORS:
    _define_operator(_name, getattr(operator, f"__{_name}__"))
    _define_operator(f"r{_name}", getattr(operator, f"__{_name}__"), reflected=True)
    _define_call(f"i{_name}", getattr(operator, f"__i{_name}__"))
for _name in ("lt", "le", "gt", "ge", "eq", "ne", "neg", "pos", "abs", "invert", "getitem"):
    _define_operator(_name, getattr(operator, _name))
_define_operator("len", len)
_CALLS: list[Any] = [
    operator.setitem,
    operator.delitem,
    operator.contains,
    setattr,
    hash,
    iter,
    next,
]
for _function in (*_CALLS, reversed, bool, float, int, round, format, repr, str):
    _define_call(_function.__name__, _function)
