"""How NumPy's functions reach a Value's ops, and what happens to those that have none."""

import inspect
import math
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from .. import ops
from ..core.advice import is_about_to_be_called
from ..core.arrays import FLOAT32, FLOAT64, as_array, holds, is_table, shape_of, unboxed
from ..core.modes import recording
from ..core.standin import Array, StandIn
from ..core.trees import leaves, mapped
from ..ops.registry import FROM_NUMPY, VALUE_LAYER
from .graph import Node

_NO_GRADIENT = {
    *(np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal),
    *(np.logical_and, np.logical_or, np.logical_xor, np.logical_not, np.all, np.any, holds),
    *(np.isfinite, np.isnan, np.isinf, np.isposinf, np.isneginf, np.signbit),
    *(np.isclose, np.allclose, np.array_equal, np.array_equiv, np.isin),
    *(np.argmax, np.argmin, np.nanargmax, np.nanargmin, np.argsort, np.argpartition),
    *(np.nonzero, np.flatnonzero, np.argwhere, np.count_nonzero, np.searchsorted, np.digitize),
    *(np.shape, np.ndim, np.size, np.result_type, np.iscomplexobj, np.isrealobj),
    *(np.linalg.matrix_rank, np.array2string, np.array_str, np.array_repr),
}
_CONSTANT_LIKE = {np.zeros_like, np.ones_like, np.empty_like, np.full_like}
_BY_UFUNC = {
    np.add.reduce: np.sum,
    np.multiply.reduce: np.prod,
    np.maximum.reduce: np.max,
    np.minimum.reduce: np.min,
    np.add.accumulate: np.cumsum,
    np.multiply.accumulate: np.cumprod,
}

# NumPy's names for the leading arrays, and its options that change nothing at these settings.
_ARRAY_NAMES = ("a", "m", "v", "A", "ary", "arr", "array", "tup", "b")
_IDLE_OPTIONS: dict[str, tuple[Any, ...]] = {
    "out": (None,),
    "dtype": (None,),
    "where": (True,),
    "order": (None, "C"),
    "copy": (None, True, False),
    "subok": (True, False),
    "casting": ("same_kind", "safe", "unsafe"),
}


# What to write instead, by the package that turns a Value into an array.
_CONVERTERS = {
    "pandas": "Make the table an array first: `frame.to_numpy() @ v`.",
    "polars": "Make the table an array first: `frame.to_numpy() @ v`.",
    "scipy.sparse": "Make the sparse matrix dense first: `matrix.toarray() @ v`.",
    "scipy": "Write this with NumPy's functions, or give it a rule with mg.primitive.",
    "": "Join Values with np.stack, and write `X @ v` for `X.dot(v)`. To plot it, use .data.",
}


def has_own_rules(x: Any) -> bool:
    """Whether operators mean other things for `x` than for an array, as they do for a table."""
    return type(x) not in (np.ndarray, float, int) and (is_table(x) or isinstance(x, np.matrix))


class Dispatcher(StandIn):
    """The side of a Value that NumPy sees. It lets no gradient leave the graph unannounced."""

    __slots__ = ()
    layer = VALUE_LAYER

    raw: Array
    node: Node | None

    def __array_ufunc__(self, ufunc: Any, method: str, *args: Any, **kwargs: Any) -> Any:
        if method == "__call__" and not kwargs and ufunc in FROM_NUMPY:
            if has_own_rules(args[0]) or has_own_rules(args[-1]):
                from .tables import beside_tables

                return beside_tables(ufunc, *args)
            return FROM_NUMPY[ufunc](*args)
        if "out" in kwargs:
            if any(isinstance(x, Dispatcher) for x in kwargs["out"]) or _at_stake(args):
                raise TypeError(
                    f"np.{ufunc.__name__} cannot write a Value into an array: write `a = a + v` "
                    "and not `a += v`, and leave out `out=`"
                )
            return getattr(ufunc, method)(*mapped(_numbers, args), **kwargs)
        if method == "outer":
            x, y = map(as_array, args)
            rows, columns = shape_of(x), shape_of(y)
            x, y = (
                ops.reshape(x, rows + (1,) * len(columns)),
                ops.reshape(y, (1,) * len(rows) + columns),
            )
            return ufunc(x, y, **kwargs)
        function = ufunc if method == "__call__" else getattr(ufunc, method)
        if function in _BY_UFUNC:
            function, kwargs = _BY_UFUNC[function], {"axis": 0} | kwargs
        return self.__array_function__(function, map(type, args), args, kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        for kind in types:
            if getattr(kind, "layer", 0) > VALUE_LAYER:
                return NotImplemented
        if function is np.where and len(args) == 1:
            function = np.nonzero
        ours = FROM_NUMPY.get(function)
        if ours is not None:
            try:
                return ours(*args, **kwargs)
            except TypeError:
                if _takes(ours, args, kwargs):
                    raise
            return _respelled(function, ours, args, kwargs)
        if function in _NO_GRADIENT:
            return function(*mapped(_numbers, args), **mapped(_numbers, kwargs))
        if function in _CONSTANT_LIKE:
            made = _without_rule(function, mapped(_numbers, args[:1]) + args[1:], kwargs)
            return self._constant(unboxed(made)) if made.dtype in (FLOAT32, FLOAT64) else made
        return _without_rule(function, args, kwargs)

    def _leave_graph(self, how: str, remedy: str) -> Array:
        if self.node is not None and recording.get():
            raise TypeError(f"{how} would drop this Value's gradient. {remedy}")
        return self.raw

    @property
    def size(self) -> int:
        """The number of entries."""
        if is_about_to_be_called(sys._getframe(1)):
            raise TypeError("v.size is the number of entries: for lengths, write v.shape[axis]")
        return math.prod(self.shape)

    def transpose(self, *axes: Any) -> Array:
        """The same entries with the axes in a new order, reversed if none is given."""
        if self.ndim == len(axes) == 2 and axes[0] in (0, -2) and axes[1] in (1, -1):
            raise ValueError(
                f"transpose{axes} lists the axes in their present order, so it swaps nothing: "
                f"write v.T or v.swapaxes{axes}"
            )
        return super().transpose(*axes)

    def __eq__(self, other: Any) -> Any:
        return NotImplemented if isinstance(other, str) else np.equal(self, other)

    def __ne__(self, other: Any) -> Any:
        return NotImplemented if isinstance(other, str) else np.not_equal(self, other)

    def __float__(self) -> float:
        remedy = (
            "Write mg.exp(v) and so on, and fill np.zeros_like(v) in place of a plain array. To "
            "print or log it, use .item()."
        )
        self._leave_graph("float(v), which math.exp and its kin call,", remedy)
        return self.item()

    def __int__(self) -> int:
        # Polars and NumPy call this unasked, beside integers, so it may not round either.
        how = "int(v), which a column or array of integers calls,"
        self._leave_graph(how, "Write `v * column`, with the Value on the left, or use .item().")
        if self.item() % 1:
            raise TypeError(f"{how} would round this Value: write int(v.item()) or `v * column`")
        return int(self.item())

    @property
    def _mask(self) -> np.bool_:
        """`np.ma` never hands us an op: it reads this, and then takes `_data` for the numbers."""
        self._leave_graph("A masked array", "Fill it first, with .filled(value).")
        return np.False_

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        caller = sys._getframe(1).f_globals.get("__name__", "")
        remedy = next(text for start, text in _CONVERTERS.items() if caller.startswith(start))
        return np.array(self._leave_graph("Conversion to a NumPy array", remedy), dtype)


def _numbers(x: Any) -> Any:
    return x.raw if isinstance(x, Dispatcher) else x


def _at_stake(arguments: Any) -> bool:
    """Whether running plain NumPy on these would drop a gradient."""
    return recording.get() and any(
        isinstance(x, Dispatcher) and x.node is not None for x in leaves(arguments)
    )


def _name(function: Any) -> str:
    ufunc = getattr(function, "__self__", None)
    if isinstance(ufunc, np.ufunc):
        return f"np.{ufunc.__name__}.{function.__name__}"
    module = getattr(function, "__module__", None) or ""
    return f"np{module[5:]}.{function.__name__}" if module[:5] == "numpy" else function.__name__


def _without_rule(function: Any, args: Any, kwargs: Any) -> Any:
    """Run NumPy's own function on the plain numbers, unless that would drop a gradient."""

    def plain(x: Any) -> Any:
        if not isinstance(x, Dispatcher):
            return x
        how = f"{_name(function)} has no derivative rule, and"
        x._leave_graph(how, "Give it one with mg.primitive.")
        return x.data

    return function(*mapped(plain, args), **mapped(plain, kwargs))


def _takes(function: Callable[..., Any], args: Any, kwargs: Any) -> bool:
    try:
        inspect.signature(function).bind(*args, **kwargs)
    except TypeError:
        return False
    return True


def _respelled(function: Any, ours: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    """Answer a call that uses NumPy's rarer keywords, or say which of them we lack."""
    known = inspect.signature(ours).parameters
    options = {
        name: option
        for name, option in kwargs.items()
        if name in known or not _is_idle(name, option)
    }
    given = [*args, *(options.pop(name) for name in _ARRAY_NAMES if name in options.keys() - known)]
    if "correction" in options:
        options["ddof"] = options.pop("correction")
    dtype = None if "dtype" in known else options.pop("dtype", None)
    if _takes(ours, given, options) and (dtype is None or np.dtype(dtype) in (FLOAT32, FLOAT64)):
        if dtype is None:
            return ours(*given, **options)
        cast = mapped(lambda x: x.astype(dtype) if isinstance(x, Dispatcher) else x, given)
        return ours(*cast, **options).astype(dtype)
    if not _at_stake((args, kwargs)):
        return _without_rule(function, args, kwargs)
    lacking = ", ".join(f"`{name}=`" for name in options if name not in known)
    raise TypeError(
        f"for a Value, {_name(function)} takes ({', '.join(known)}) and a floating-point `dtype=`"
        + (f", but not {lacking}" if lacking else ": give any others by keyword")
    )


def _is_idle(name: str, option: Any) -> bool:
    return any(
        type(option) is type(idle) and option == idle for idle in _IDLE_OPTIONS.get(name, ())
    )
