"""A carry that starts as a Python number is one of NumPy's, and yet must not widen float32."""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...core.arrays import FLOAT32, shape_of
from ...core.op import Op, Settings
from ...core.standin import Array, StandIn
from ...core.trees import mapped
from ...ops.dispatch import OpTaker
from .staging import bound, converted, example

_BOOL = np.dtype(bool)


class Weak(OpTaker):
    """A float64 or int64 scalar that becomes float32 where it meets float32, as in JAX.

    Only a loop with float32 in its `init` or `xs` makes these. Any other gives the bare scalar.
    """

    level, shape = math.inf, ()

    def __init__(self, number: Array) -> None:
        self.number, self.dtype = number, number.dtype

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        kind = self.number.__class__
        return kind if issubclass(kind, np.generic) else Weak

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self.number, name)

    def process(self, op: Op, operands: Sequence[Any], settings: Settings) -> Any:
        def run(*given: Array) -> Any:
            return bound(op, given, mapped(strong, settings))

        return _entrywise(run, operands) if op.pointwise else run(*mapped(strong, operands))

    def __array_ufunc__(self, ufunc: Any, method: str, *args: Any, **kwargs: Any) -> Any:
        if kwargs or method != "__call__":
            return super().__array_ufunc__(ufunc, method, *args, **kwargs)
        return _entrywise(ufunc, args)

    def call_numpy(self, function: Any, args: Any, kwargs: Any) -> Any:
        kwargs = kwargs and mapped(strong, kwargs)
        if type(function) is np.ufunc or function in (np.where, np.clip):
            return _entrywise(functools.partial(function, **kwargs), args)
        return function(*mapped(strong, args), **kwargs)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.number, dtype)


_NUMBERS = {bool, int, float, Weak}


def _define_exit(function: Callable[..., Any]) -> None:
    setattr(Weak, f"__{function.__name__}__", lambda self, *args: function(self.number, *args))


def _define_operator(name: str) -> None:
    """As for any scalar, `t += 1` makes a new one."""
    function = getattr(operator, f"__{name}__")
    for prefix in ("", "i"):
        setattr(Weak, f"__{prefix}{name}__", lambda self, x: _entrywise(function, (self, x)))
    setattr(Weak, f"__r{name}__", lambda self, x: _entrywise(function, (x, self)))


for _name in "add sub mul truediv floordiv mod pow and or xor lshift rshift".split():  # noqa: SIM905
    _define_operator(_name)
for _function in (bool, int, float, operator.index, round, hash, format, repr, str):
    _define_exit(_function)


def strong(x: Any) -> Any:
    """The same with no `Weak` round it."""
    return x.number if type(x) is Weak else x


def is_number(x: Any) -> bool:
    """Whether `x` leaves the dtype of a result to the arrays beside it."""
    if type(x) in _NUMBERS:
        return True
    is_traced = isinstance(x, StandIn) and not (x.level or x.shape)
    return is_traced and type(example(x)) in (bool, int, float)


def _entrywise(function: Callable[..., Any], args: Sequence[Any]) -> Any:
    dtypes, numbers = set(), []
    for x in args:
        numbers.append(x.number if type(x) is Weak else x)
        if type(x) not in _NUMBERS and x is not None and not is_number(x):
            dtypes.add(getattr(x, "dtype", None))
    if dtypes and (dtypes := dtypes - {_BOOL}) == {FLOAT32}:
        numbers = [converted(x.number, FLOAT32) if type(x) is Weak else x for x in args]
    result = function(*numbers)
    if dtypes or type(result) is tuple or shape_of(result) or result.dtype.kind not in "if":
        return result
    return Weak(result[()] if isinstance(result, np.ndarray) else result)
