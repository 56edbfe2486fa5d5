"""What a sandbox holds in place of an object that it neither shares nor copies.

Of pandas and its like, only the allowed members can be used. A table is not an array: `.std()`, NaN
and `a - b` mean other things. So its own methods always run on a real table. Where all that they
need is the arguments, they are repeated before each native call. Otherwise the trace holds only for
the same contents.
"""

import datetime
import inspect
import operator
import pathlib
from collections.abc import Callable
from copy import deepcopy
from operator import contains, delitem, getitem, setitem
from types import FunctionType, MethodType
from typing import Any, NoReturn

import numpy as np

from ...compiler.tracing.tracer import Tracer, actual_of
from ...core.arrays import read_only
from ...core.frames import users_site
from ...core.operators import OPERATORS, define_builtins, define_operators
from ...core.standin import StandIn
from ...core.trees import leaves, mapped
from .. import trust
from ..allowed import MEMBERS
from ..guards import Place, fingerprint, native_ready
from ..sandbox import Sandbox
from ..trust import home_of

_DRAWS = (
    "draws random numbers, which compiled code would repeat. Use mg.random.uniform, or draw them "
    "outside and pass them in as an argument."
)
_HAS_EFFECTS = (
    "may have effects, or read what no guard can see. Call it outside the function and pass the "
    "result in, or wrap it in mg.primitive, which is called afresh each time."
)
_HAS_STATE = (
    "is a {}, whose changes compiled code cannot follow. Use it outside the function, and pass the "
    "result in as an argument."
)
MAX_SOURCE = 1000  # characters; an expression repeats its parts, so it may grow very fast
_SIMPLE_MEMBERS = "to_numpy astype abs sum mean std var min max loc iloc at iat".split()  # noqa: SIM905
_TAKE_A_METHODS_NAME = ("agg", "aggregate", "apply", "transform")


class Proxy:
    """Takes the place of `_real`. Its own names start with `_`, to leave the rest to that."""

    __slots__ = ("_box", "_real", "_place", "__weakref__")
    _box: Sandbox
    _real: Any
    _place: Place

    def __init__(self, box: Sandbox, real: Any, place: Place) -> None:
        for name, part in zip(Proxy.__slots__, (box, real, place)):
            object.__setattr__(self, name, part)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._real)

    def _pinned(self) -> Any:
        """An object like the real one, to do with as the call likes."""
        return self._real

    def _called(self, function: Callable[..., Any], /, *args: Any) -> Any:
        """Python's built-ins and operators come here, with the proxy among the arguments."""
        result = function(*[x._pinned() if issubclass(type(x), Proxy) else x for x in args])
        return self if result is self._pinned() else result

    def _used(self, function: Callable[..., Any], *args: Any) -> Any:
        return self._called(function, self, *args)

    def _operator(self, function: Callable[..., Any], *args: Any) -> Any:
        """The same, for one that changes nothing."""
        return self._called(function, *args)


class Opaque(Proxy):
    """It can be passed around and compared by identity. Any real use of it is refused."""

    __slots__ = ()

    def _pinned(self, /, *args: Any, **kwargs: Any) -> NoReturn:
        refuse_use(self._box, self._real, self._place.name)

    __call__ = __getattr__ = __setattr__ = __delattr__ = __reduce_ex__ = _pinned
    __enter__ = __exit__ = __next__ = __array__ = __index__ = _pinned


def refuse_use(box: Sandbox, real: Any, name: str) -> NoReturn:
    owner = getattr(real, "__self__", None) if inspect.isroutine(real) else None
    kinds = [real if isinstance(real, type) else type(real), type(owner)]
    homes = " ".join([home_of(real) if callable(real) else "", *map(home_of, kinds), name])
    if any(word in homes for word in ("random", "qmc", "sample", "shuffle", "rvs")):
        problem = _DRAWS
    elif callable(real):
        problem = _HAS_EFFECTS
    else:
        problem = _HAS_STATE.format(type(real).__name__)
    box.refuse(Place("", name, users_site()), problem)


define_operators(
    Proxy,
    OPERATORS,
    lambda self, operator, *operands: self._operator(operator.function, *operands),
    lambda self, operator, other: self._called(operator.in_place, self, other),
)
define_builtins(Proxy, [len, getitem], lambda self, use, *x: self._operator(use, self, *x))
_USES = setitem, delitem, contains, iter, reversed, bool, float, int, round, format, repr, str
define_builtins(Proxy, _USES, Proxy._used)


class Foreign(Proxy):
    def _as_traced(self) -> Any:
        """The numbers, for `as_array`."""
        return native_ready(self._pinned())

    def _derived(self, function: Callable[..., Any], *args: Any) -> Any:
        return self._called(function, *args)

    def _operator(self, function: Callable[..., Any], *args: Any) -> Any:
        return NotImplemented if any(map(_takes_the_call, args)) else self._derived(function, *args)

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
        return x._pinned() if issubclass(type(x), Proxy) else x

    def _wrapped(self, result: Any, place: Place) -> Any:
        if issubclass(type(result), tuple) or type(result) in (list, dict):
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


define_builtins(Foreign, [setattr, hash, next], Foreign._used)


def _is_foreign(x: Any) -> bool:
    if type(x) in (float, int, str, np.ndarray) or issubclass(type(x), Proxy):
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


class Table(Foreign):
    _first: Any = None  # once it is pinned, the fingerprint of its copy

    def _as_given(self) -> "Table":
        """Guard one that the function is passed or can reach, and so must not change."""
        box, real, place = self._box, self._real, self._place
        box.guards.of_type(place, type(real))
        if hasattr(type(real), "columns"):
            box.guards.gives(place.part(f"{place.source}.columns"), list, list(real.columns))
        box.unchanged.append((place, self._is_unchanged))
        return self

    def _labels(self, real: Any, place: Place) -> Any:
        """Labels and dtypes are guarded apart from the numbers, as a small table of their own."""
        if _is_foreign(real):
            return Table(self._box, real, place)._as_given()
        self._box.guards.gives(place, fingerprint, fingerprint(real))  # as for Polars' lists
        return self._wrapped(real, place)

    def _is_unchanged(self) -> bool:
        return self._first is None or self._first == fingerprint(self._real)

    def _as_traced(self) -> Any:
        return self._derived(native_ready, self)

    def _pinned(self) -> Any:
        """A copy of the table, for a use that cannot be repeated on another."""
        if self._first is None:
            self._box.guards.gives(self._place, fingerprint, fingerprint(self._real))
            private = deepcopy(self._real)
            Foreign.__init__(self, self._box, private, self._place)
            vars(self).update(_first=fingerprint(private))
        return self._real

    def _derived(self, function: Callable[..., Any], *args: Any) -> Any:
        """The result of a pure function, with the source that computes it again."""
        box = self._box
        parts = [self._source_of(x) for x in args]
        place = self._place.part(box.guards.call(function, *parts))
        if not (all(parts) and len(place.source) < MAX_SOURCE):
            return self._called(function, *args)
        try:
            result = function(*(x._real if type(x) is Table else actual_of(x) for x in args))
        except Exception:  # if the function catches it, other tables may not raise
            return self._called(function, *args)
        if trust.is_frame_or_series(result):
            return Table(box, result, place)
        if trust.is_array(result) or (type(result) in trust.NUMBERS and function is not len):
            return box.input(read_only(result) if trust.is_array(result) else result, place, True)
        if type(result) in (int, bool, tuple):
            box.guards.equal(place, result)
            return result
        return self._called(function, *args)

    def _source_of(self, x: Any) -> str:
        """An expression for an operand, or "" if it cannot be had before the native call."""
        if type(x) is Table:
            return "" if x._first else x._place.source  # once handed out, it may have changed
        if type(x) is Tracer:
            given = self._box.inputs.get(id(x))
            if not (given and (x.read_only or not x.shape) and not x.version):
                return ""
            self._box.reads_ahead |= not given.place.is_an_argument
            return given.place.source
        return self._box.guards.name_of(deepcopy(x)) if _is_constant(x) else ""

    def __getattr__(self, name: str) -> Any:
        real = self._real
        if name in _SIMPLE_MEMBERS and hasattr(type(real), name):
            return _Repeatable(self, name)
        is_column = not hasattr(type(real), name) and name in getattr(real, "columns", ())
        if is_column or name in ("values", "shape", "ndim", "size", "empty", "height", "width"):
            return self._derived(getattr, self, name)
        if name in ("columns", "index", "dtypes") and hasattr(type(real), name) and not self._first:
            return self._labels(
                getattr(real, name), self._place.part(f"{self._place.source}.{name}")
            )
        if not (name.startswith("_") or hasattr(real, name)):  # a later Series may have this label
            self._derived(hasattr, self, name)
        return super().__getattr__(name)


class _Repeatable:
    """A method or an indexer whose use can be repeated, so that no guard need look at the table."""

    def __init__(self, table: Table, name: str) -> None:
        self._table, self._name = table, name

    def __call__(self, /, *args: Any, **options: Any) -> Any:
        table, name = self._table, self._name
        if _is_constant((args, options)):
            return table._derived(operator.methodcaller(name, *args, **options), table)
        return table._called(getattr(table._pinned(), name), *args, **options)

    def __getitem__(self, key: Any) -> Any:
        return self._table._derived(_located, self._table, self._name, key)

    def __setitem__(self, key: Any, entries: Any) -> None:
        indexer = getattr(self._table._pinned(), self._name)
        self._table._called(operator.setitem, indexer, key, entries)


def _located(table: Any, indexer: str, key: Any) -> Any:
    return getattr(table, indexer)[key]


def _is_constant(x: Any) -> bool:
    return all(trust.is_plain_value(y) or type(y) in (bool, type, type(None)) for y in leaves(x))
