"""Stand-ins: objects that take an array's place in NumPy code.

A Value records a graph, the compiler's tracer records a program, and so on. NumPy hands each of
them its calls through `__array_ufunc__` and `__array_function__`, which is why one derivative
rule, written as a NumPy expression, serves them all.
"""

import functools
import itertools
import math
from collections.abc import Iterable, Iterator
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, cast

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from .advice import Function, explaining_keywords
from .signatures import by_position

Array = Any  # a number, an ndarray or a stand-in
# NumPy's functions that read no numbers.
OF_THE_FORM = {np.shape, np.ndim, np.size, np.result_type, np.iscomplexobj, np.isrealobj}
new_level = itertools.count(2).__next__  # higher than any so far
refusals: ContextVar[list[Exception] | None] = ContextVar("refusals", default=None)  # of late


class CannotHold(TypeError):
    """A stand-in was written into an array of a lower level, or converted to a plain one."""

    def __init__(self, problem: str, stand_in: Any = None) -> None:
        super().__init__(problem)
        self.stand_in = stand_in
        if (noted := refusals.get()) is not None:
            noted.append(self)


class StandIn(NDArrayOperatorsMixin):
    """Gives a class an array's operators and methods, each as a call of the NumPy function."""

    __slots__ = ()
    __pandas_priority__ = 5000  # makes a pandas column on the left hand the operation to us

    # Stand-ins nest: a Value may hold a tracer, and a batch a Value. The one of highest level
    # takes the call. A tracer's is 0, a Value's is 1, and each transform takes a new one.
    level: float = 0
    has_labels = False  # a table's, which `_as_traced` takes off

    if TYPE_CHECKING:

        @property
        def shape(self) -> tuple[int, ...]: ...
        def __getattr__(self, name: str) -> Any: ...
        def __getitem__(self, index: Any) -> Any: ...

    def call_numpy(self, function: Any, args: Any, kwargs: Any) -> Any:
        """Answer a call of a NumPy function or ufunc, among whose arguments this is outermost."""
        raise NotImplementedError

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if (taker := outermost((*args, *kwargs.values(), self))).level > self.level:
            return taker.__array_function__(function, types, args, kwargs)
        if not kwargs:
            return taker.call_numpy(function, args, kwargs)
        args, kwargs = by_position(function, args, kwargs)
        return outermost((*args, *kwargs.values(), self)).call_numpy(function, args, kwargs)

    def __array_ufunc__(self, ufunc: Any, method: str, *args: Any, **kwargs: Any) -> Any:
        function = ufunc if method == "__call__" else getattr(ufunc, method)
        return StandIn.__array_function__(self, function, (), args, kwargs)

    def twin(self) -> Any:
        """Another object for the same numbers, which a write to this one does not reach."""
        return self  # right for a stand-in that takes no writes

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def size(self) -> int:
        """The number of entries."""
        return math.prod(self.shape)

    @property
    def T(self) -> Array:
        """The same entries with the axes reversed."""
        return np.transpose(self)

    @property
    def mT(self) -> Array:
        """The same entries with the last two axes swapped."""
        return np.swapaxes(self, -1, -2)

    def reshape(self, *shape: Any) -> Array:
        """The same entries in a new shape, given as a tuple or as separate numbers."""
        return np.reshape(self, shape[0] if len(shape) == 1 else shape)

    def transpose(self, *axes: Any) -> Array:
        """The same entries with the axes in a new order, reversed if none is given."""
        if len(axes) == 2 and self.ndim > 2:
            raise ValueError(f"transpose lists all {self.ndim} axes: write .swapaxes{axes} for two")
        return np.transpose(self, axes[0] if len(axes) == 1 else axes or None)

    def flatten(self, *args: Any, **kwargs: Any) -> Array:
        """A copy with one axis."""
        if args or kwargs:
            raise TypeError("flatten takes no arguments: to keep the rows, .reshape(len(v), -1)")
        return np.copy(np.reshape(self, -1))

    @explaining_keywords
    def clip(self, min: Any = None, max: Any = None, **options: Any) -> Array:
        """The entries, limited to a range. Either bound may be left out."""
        return np.clip(self, min, max, **options)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("a scalar has no len() and cannot be iterated over")
        return self.shape[0]

    def __iter__(self) -> Iterator[Array]:
        return (self[row] for row in range(len(self)))


for _function in (
    *(np.all, np.any, np.argmax, np.argmin, np.argsort, np.astype, np.copy, np.cumprod),
    *(np.cumsum, np.diagonal, np.dot, np.max, np.mean, np.min, np.nonzero, np.prod, np.ravel),
    *(np.repeat, np.round, np.squeeze, np.std, np.sum, np.swapaxes, np.take, np.trace, np.var),
):
    setattr(StandIn, _function.__name__, explaining_keywords(_function))


_NEVER_STAND_IN = {np.ndarray, slice, int, float, type(...), type(None)}


def outermost(items: Iterable[Any]) -> Any:
    """The stand-in that should take a call with these arguments, or None if all are plain."""
    found = None
    for item in items:
        kind = type(item)
        if kind in _NEVER_STAND_IN:
            continue
        if kind is tuple or kind is list:
            if _NEVER_STAND_IN.issuperset(map(type, item)):
                continue
            item = outermost(item)
        if isinstance(item, StandIn) and (found is None or item.level > found.level):
            found = item
    return found


def overridable(function: Function) -> Function:
    """Let stand-ins take over calls of `function`, as they do for NumPy's own functions."""

    @functools.wraps(function)
    def dispatch(*args: Any, **kwargs: Any) -> Any:
        taker = outermost(args)
        if taker is None:
            return function(*args, **kwargs)
        return taker.call_numpy(dispatch, args, kwargs)

    return cast(Function, dispatch)
