"""pandas and Polars arguments. They are not arrays: `.std()`, NaN and `a - b` mean other things.

So a table's own methods always run on the real table. Where all that they need is the arguments,
the entry repeats them before its native call. Otherwise it holds only for an equal table.
"""

import copy
import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from ..compiler.tracing.tracer import Tracer, actual_of
from ..trees import leaves, mapped
from ..value import Value
from .findings import NUMBERS, is_array, is_table
from .guards import Place, Slot, native_ready

if TYPE_CHECKING:
    from .recording import Recording

MAX_SOURCE = 1000  # characters; an expression repeats its parts, so it may grow very fast
_SIMPLE_METHODS = {"to_numpy", "astype", "abs", "sum", "mean", "std", "var", "min", "max"}


class Table:
    """Takes the place of a table. Its own names start with `_`, to leave the rest to columns."""

    def __init__(self, real: Any, place: Place, recording: "Recording") -> None:
        vars(self).update(_real=real, _place=place, _recording=recording, _is_pinned=False)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._real)

    def _as_traced(self) -> Any:
        """The numbers, for `as_array`."""
        return self._derived(native_ready, self)

    def _pinned(self) -> Any:
        """The real table, for a use that cannot be repeated on another."""
        if self._recording.trace.live and not self._is_pinned:
            self._recording.reach.guards.equal(self._place, self._real)
            vars(self)["_is_pinned"] = True
        return self._real

    def _derived(self, function: Callable[..., Any], *args: Any) -> Any:
        """The result of a pure function, with the source that computes it again."""
        recording, guards = self._recording, self._recording.reach.guards
        parts = [self._source_of(x) for x in args]
        place = Place(guards.call(function, *parts), self._place.name, self._place.site)
        if not (all(parts) and len(place.source) < MAX_SOURCE and recording.trace.live):
            return function(*self._real_arguments(args))
        try:
            result = function(*(x._real if type(x) is Table else actual_of(x) for x in args))
        except Exception:
            self._real_arguments(args)  # if the function catches it, other tables may not raise
            raise
        if is_table(result):
            return Table(result, place, recording)
        if is_array(result) or (type(result) in NUMBERS and function is not len):
            slot = Slot(place, result, traced=True, writable=False, setting=True)
            return recording.tracer_for(slot)
        if type(result) in (int, bool, tuple):
            guards.equal(place, result)
        else:
            self._real_arguments(args)
        return result

    def _source_of(self, x: Any) -> str:
        """An expression for an operand, or "" if it cannot be had before the native call."""
        if type(x) is Table:
            return "" if x._is_pinned else x._place.source  # once handed out, it may have changed
        if type(x) is Tracer:
            given = (slot for slot, tracer in self._recording.tracers.items() if tracer is x)
            return next((slot.place.source for slot in given if not slot.writable), "")
        return self._recording.reach.guards.name_of(copy.deepcopy(x)) if _is_constant(x) else ""

    def _real_arguments(self, args: Any) -> Any:
        def real(x: Any) -> Any:
            if type(x) is Tracer:
                remedy = "Make the column an array first, with .to_numpy()."
                return self._recording.trace.untraced(x, "an operation of a table", remedy)
            return x._pinned() if type(x) is Table else x

        return mapped(real, args)

    def __getattr__(self, name: str) -> Any:
        real = self._real
        if name in _SIMPLE_METHODS and hasattr(type(real), name):
            return lambda *args, **options: self._method(name, args, options)
        if name in ("values", "shape", "ndim", "size") or name in getattr(real, "columns", ()):
            return self._derived(getattr, self, name)
        getattr(real, name)  # one that is not there depends only on the type and the column names
        return getattr(self._pinned(), name)

    def _method(self, name: str, args: Any, options: dict[str, Any]) -> Any:
        if _is_constant((args, options)):
            return self._derived(operator.methodcaller(name, *args, **options), self)
        args, options = self._real_arguments((args, options))
        return getattr(self._pinned(), name)(*args, **options)

    def __array_ufunc__(self, ufunc: Any, method: str, *args: Any, **options: Any) -> Any:
        if any(isinstance(x, Value) for x in args):
            return NotImplemented
        if method == "__call__" and not options:
            return self._derived(ufunc, *args)
        args, options = self._real_arguments((args, options))
        return getattr(ufunc, method)(*args, **options)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self._pinned(), dtype, copy=copy)


def _is_constant(x: Any) -> bool:
    return all(type(leaf) in (*NUMBERS, bool, str, type, type(None)) for leaf in leaves(x))


def _define_repeated(name: str, function: Callable[..., Any], reflected: bool = False) -> None:
    def method(self: Table, *other: Any) -> Any:
        if other and isinstance(other[0], Value):
            return NotImplemented
        return self._derived(function, *((*other, self) if reflected else (self, *other)))

    setattr(Table, name, method)


def _define_pinning(name: str, function: Callable[..., Any]) -> None:
    setattr(
        Table, f"__{name}__", lambda self, *args: function(*self._real_arguments((self, *args)))
    )


for _name in (
    "add",
    "sub",
    "mul",
    "truediv",
    "floordiv",
    "mod",
    "pow",
    "matmul",
    "and",
    "or",
    "xor",
):
    _define_repeated(f"__{_name}__", getattr(operator, f"__{_name}__"))
    _define_repeated(f"__r{_name}__", getattr(operator, f"__{_name}__"), reflected=True)
    _define_pinning(f"i{_name}", getattr(operator, f"__i{_name}__"))
for _name in ("lt", "le", "gt", "ge", "eq", "ne", "neg", "pos", "abs", "invert", "getitem"):
    _define_repeated(f"__{_name}__", getattr(operator, _name))
_define_repeated("__len__", len)
_PINNING: list[Any] = [operator.setitem, operator.delitem, operator.contains, setattr]
for _function in (*_PINNING, iter, reversed, bool, round, format, repr, str):
    _define_pinning(_function.__name__, _function)
