"""pandas and Polars tables. They are not arrays: `.std()`, NaN and `a - b` mean other things.

So a table's own methods always run on a real table. Where all that they need is the arguments,
the entry repeats them before its native call. Otherwise it holds only for the same contents.
"""

import copy
import operator
from collections.abc import Callable
from typing import Any

from ...compiler.tracing.tracer import Tracer, actual_of
from ...core.arrays import read_only
from ...core.trees import leaves
from ..guards import Place, fingerprint, native_ready
from ..sandbox import Sandbox
from ..trust import NUMBERS, is_array, is_plain_value, is_table
from .foreign import Foreign

MAX_SOURCE = 1000  # characters; an expression repeats its parts, so it may grow very fast
_SIMPLE_METHODS = {"to_numpy", "astype", "abs", "sum", "mean", "std", "var", "min", "max"}


def given_table(box: Sandbox, real: Any, place: Place) -> "Table":
    """For a table that the function is passed or can reach, and so must not change."""
    box.guards.of_type(place, type(real))
    if hasattr(type(real), "columns"):
        box.guards.gives(place, _column_names, _column_names(real))
    table = Table(box, real, place)
    box.unchanged.append((place, lambda: table._first in (None, table._fingerprint())))
    return table


class Table(Foreign):
    _first: Any = None  # once it is pinned, the fingerprint of its copy

    def _fingerprint(self) -> Any:
        return self._first and fingerprint(self._real)

    def _as_traced(self) -> Any:
        return self._derived(native_ready, self)

    def _pinned(self) -> Any:
        """A copy of the table, for a use that cannot be repeated on another."""
        if self._first is None:
            self._box.guards.gives(self._place, fingerprint, fingerprint(self._real))
            private = copy.deepcopy(self._real)
            vars(self).update(_real=private, _first=fingerprint(private))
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
        if is_table(result):
            return Table(box, result, place)
        if is_array(result) or (type(result) in NUMBERS and function is not len):
            return box.input(read_only(result) if is_array(result) else result, place, True)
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
            self._box.reads_ahead |= not given.place.source.startswith(("args", "kwargs"))
            return given.place.source
        return self._box.guards.name_of(copy.deepcopy(x)) if _is_constant(x) else ""

    def __getattr__(self, name: str) -> Any:
        real = self._real
        if name in _SIMPLE_METHODS and hasattr(type(real), name):
            return lambda *args, **options: self._method(name, args, options)
        if name in ("loc", "iloc", "at", "iat") and hasattr(type(real), name):
            return _Indexer(self, name)
        is_column = not hasattr(type(real), name) and name in getattr(real, "columns", ())
        if is_column or name in ("values", "shape", "ndim", "size"):
            return self._derived(getattr, self, name)
        if not (name.startswith("_") or hasattr(real, name)):  # a later Series may have this label
            self._derived(hasattr, self, name)
        return super().__getattr__(name)

    def _method(self, name: str, args: Any, options: dict[str, Any]) -> Any:
        if _is_constant((args, options)):
            return self._derived(operator.methodcaller(name, *args, **options), self)
        return self._called(getattr(self._pinned(), name), *args, **options)


class _Indexer:
    """pandas' `.loc` and its kin, so that a guard need not look at the rest of the table."""

    def __init__(self, table: Table, name: str) -> None:
        self._table, self._name = table, name

    def __getitem__(self, key: Any) -> Any:
        return self._table._derived(_located, self._table, self._name, key)

    def __setitem__(self, key: Any, entries: Any) -> None:
        indexer = getattr(self._table._pinned(), self._name)
        self._table._called(operator.setitem, indexer, key, entries)


def _located(table: Any, indexer: str, key: Any) -> Any:
    return getattr(table, indexer)[key]


def _is_constant(x: Any) -> bool:
    return all(is_plain_value(leaf) or type(leaf) in (bool, type, type(None)) for leaf in leaves(x))


def _column_names(frame: Any) -> list[Any]:
    return list(frame.columns)
