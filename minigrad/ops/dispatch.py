"""How a call of a NumPy function becomes a call of our op for it."""

import inspect
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from ..core.arrays import FLOAT32, FLOAT64, shape_of
from ..core.overridables import gather
from ..core.reading import acts_as_table, as_array, is_sparse
from ..core.signatures import by_keyword, by_position, same
from ..core.sparse import sparse_matmul
from ..core.standin import Array, CannotHold, StandIn, new_level, outermost
from ..core.trees import mapped
from . import shapes
from .pairs import unpacked
from .registry import FROM_NUMPY, FROM_SCIPY, METHODS

PLAIN = {np.ndarray, float, int, np.float32, np.float64}
COMPLEX = complex, np.complex64, np.complex128
NOT_AN_ENTRY = "np.array([a, b]) of single Values cannot hold {}: join them with np.stack([a, b])"
_BY_UFUNC = {
    np.add.reduce: np.sum,
    np.multiply.reduce: np.prod,
    np.maximum.reduce: np.max,
    np.minimum.reduce: np.min,
    np.add.accumulate: np.cumsum,
    np.multiply.accumulate: np.cumprod,
}

# NumPy's options that change nothing at these settings, besides their defaults.
_IDLE_OPTIONS: dict[str, tuple[Any, ...]] = {
    "out": (None,),
    "dtype": (None,),
    "where": (True,),
    "order": (None, "C"),
    "copy": (None, True, False),
    "subok": (True, False),
    "casting": ("same_kind", "safe", "unsafe"),
    "overwrite_input": (True,),
    "device": ("cpu",),
}


class OpTaker(StandIn):
    """A stand-in that wants each op whole, in its method `process`, and not as NumPy's calls."""

    __slots__ = ()
    _last_boxing = 0  # a transform of a lower level was running when an entry was last boxed

    def boxed(self) -> np.ndarray:
        """For `__array__` of a scalar. `np.array([x, y])` then holds the stand-ins themselves."""
        box, OpTaker._last_boxing = np.empty((), object), new_level()
        box[()] = self
        return box

    def may_be_boxed(self) -> bool:
        """Whether NumPy may be working on it as an entry of such an array."""
        return self.level < OpTaker._last_boxing

    def check_may_meet(self, operands: Any) -> None:
        """Keep complex numbers out of an array of objects, whose `.imag` is always 0."""
        if not self.shape and any(isinstance(x, COMPLEX) for x in operands) and self.may_be_boxed():
            raise TypeError(NOT_AN_ENTRY.format("complex numbers, nor may its entries meet one"))

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        """As for any stand-in, but complex numbers and arrays of Values are unpacked first."""
        given = [*args, *kwargs.values()]
        for x in given:  # it grows as we go, which spares every op a call
            if type(x) is list or type(x) is tuple:
                given += x
            elif isinstance(x, COMPLEX) or (isinstance(x, np.ndarray) and x.dtype.kind in "cO"):
                if not getattr(x, "level", 0):  # a loop's body only lists its calls, for later
                    self.check_may_meet(args)
                    return _call_unpacked(function, *mapped(unpacked, (args, kwargs)))
        if len(args) == 1 and args[0] is self and len(types) < 2:
            return self.call_numpy(function, args, kwargs)
        if kwargs:
            args, kwargs = by_position(function, args, kwargs)
        return outermost((*args, *kwargs.values(), self)).call_numpy(function, args, kwargs)

    def __array_ufunc__(self, ufunc: Any, method: str, *args: Any, **kwargs: Any) -> Any:
        function = ufunc if method == "__call__" else getattr(ufunc, method)
        return OpTaker.__array_function__(self, function, (), args, kwargs)

    def call_numpy(self, function: Any, args: Any, kwargs: Any) -> Any:
        if type(function) is np.ufunc:
            if not kwargs and (ours := op_for(function)):
                if any(map(has_own_rules, args)):
                    return self.beside_tables(function, args)
                return ours(*args)
        elif function is np.clip and not kwargs and any(map(has_own_rules, args)):
            return self.beside_tables(function, args)  # which, like a ufunc, gives a table
        elif function in _BY_UFUNC:
            function, kwargs = _BY_UFUNC[function], {"axis": 0} | kwargs
        elif function is np.where and len(args) == 1:
            function = np.nonzero
        elif function.__name__ == "outer" and hasattr(function, "__self__"):
            return function.__self__(*_crossed(*map(as_array, args)), **kwargs)
        ours = FROM_NUMPY.get(function)
        if ours is not None and kwargs.get("out") is None:
            try:
                return ours(*args, **kwargs)
            except TypeError:
                if _takes(ours, args, kwargs):
                    raise
            if (call := _respelled(function, ours, args, kwargs)) is not None:
                return call()
        return self.without_op(function, args, kwargs)

    def beside_tables(self, ufunc: Any, operands: Any) -> Any:
        """Answer an operator whose other operand is a table, a sparse matrix or `np.matrix`."""
        if sparse := list(filter(is_sparse, operands)):
            return sparse_matmul(*operands) if ufunc is np.matmul else as_array(sparse[0])  # raises
        raise TypeError("inside vmap, a table would lose its labels: use .to_numpy() on the data")

    @property
    def __pandas_priority__(self) -> int:  # type: ignore[override]
        """pandas reads this and then hands the op to us, except for `+=`, where it would crash."""
        asker = sys._getframe(1).f_back
        if asker and asker.f_code.co_name == "_inplace_method":
            raise TypeError("a pandas table cannot hold a Value: write `a = a + v` for `a += v`")
        return StandIn.__pandas_priority__

    def without_op(self, function: Any, args: Any, kwargs: Any) -> Any:
        """Answer a NumPy call that no op of ours does."""
        raise NotImplementedError

    def __getitem__(self, index: Any) -> Any:
        return FROM_NUMPY[gather](self, index)

    @property
    def T(self) -> Array:
        """The same entries with the axes reversed."""
        return self.call_numpy(np.transpose, (self,), {})

    @property
    def mT(self) -> Array:
        """The same entries with the last two axes swapped."""
        return shapes.transpose(self) if len(self.shape) == 2 else shapes.swapaxes(self, -1, -2)

    def reshape(self, *shape: Any) -> Array:
        """The same entries in a new shape, given as a tuple or as separate numbers."""
        return shapes.reshape(self, shape=shape[0] if len(shape) == 1 else shape)

    real, imag = property(np.real), property(np.imag)

    def conj(self) -> Array:
        """The complex conjugate, which for real numbers is the same array, as in NumPy."""
        return self

    conjugate = conj

    def __round__(self, decimals: int = 0) -> Any:
        return self.round(decimals)


for _name, _function in METHODS.items():
    setattr(OpTaker, _name, _function)


def _call_unpacked(function: Any, args: Any, kwargs: Any) -> Any:
    """A call that was given complex numbers or an array of Values. A write would miss those."""
    if kwargs.get("out") is not None or (result := function(*args, **kwargs)) is None:
        raise CannotHold(
            "an array of complex numbers or of Values cannot be written to like this: write "
            "`a = a + b` for `a += b`, or start from np.zeros_like of a Value"
        )
    return result


def op_for(ufunc: Any) -> Any:
    """Our function for one of NumPy's ufuncs or `scipy.special`'s, or None."""
    if ours := FROM_NUMPY.get(ufunc):
        return ours
    is_scipys = getattr(sys.modules.get("scipy.special"), ufunc.__name__, None) is ufunc
    return FROM_SCIPY.get(ufunc.__name__) if is_scipys else None


def has_own_rules(x: Any) -> bool:
    """Whether operators mean other things for `x` than for an array, as they do for a table."""
    if type(x) in PLAIN:
        return False
    if isinstance(x, StandIn):
        return x.has_labels
    return acts_as_table(x) or is_sparse(x) or isinstance(x, np.matrix)


def _crossed(x: Array, y: Array) -> tuple[Array, Array]:
    rows, columns, reshape = shape_of(x), shape_of(y), FROM_NUMPY[np.reshape]
    return reshape(x, rows + (1,) * len(columns)), reshape(y, (1,) * len(rows) + columns)


def _takes(function: Callable[..., Any], args: Any, kwargs: Any) -> bool:
    try:
        inspect.signature(function).bind(*args, **kwargs)
    except TypeError:
        return False
    return True


def _respelled(function: Any, ours: Any, args: Any, kwargs: Any) -> Callable[[], Any] | None:
    """The same call without NumPy's rarer options, if we can do without them."""
    given, kwargs = by_keyword(function, args, kwargs)
    known, options = inspect.signature(ours).parameters, lacking(ours, kwargs)
    options |= {name: option for name, option in kwargs.items() if name in known}
    if "correction" in options and "ddof" not in options:
        options["ddof"] = options.pop("correction")
    dtype = None if "dtype" in known else options.pop("dtype", None)
    if not _takes(ours, given, options) or np.dtype(dtype) not in (FLOAT32, FLOAT64):
        return None
    if dtype is None:
        return lambda: ours(*given, **options)
    cast = mapped(lambda x: x.astype(dtype) if isinstance(x, OpTaker) else x, given)
    return lambda: ours(*cast, **options).astype(dtype)


def lacking(ours: Callable[..., Any], kwargs: Any) -> dict[str, Any]:
    """The keywords of a call that matter, and that our function does not have."""
    known = inspect.signature(ours).parameters
    return {
        name: option
        for name, option in kwargs.items()
        if name not in known and not any(same(option, x) for x in _IDLE_OPTIONS.get(name, ()))
    }
