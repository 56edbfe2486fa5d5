"""`stop_gradient`: holds a part of a function constant."""

from collections.abc import Iterable
from types import FunctionType
from typing import Any

import numpy as np

from ..core.arrays import copied
from ..core.overridables import detached
from ..core.reach import Walk
from ..core.reading import as_array, is_sparse
from ..core.trees import mapped
from ..engine.tables import like
from ..engine.value import Value
from .modules import Replica, is_module, trained


def stop_gradient(x: Any) -> Any:
    """The same numbers as constants, through which no derivative of any order flows.

    It takes what `grad` takes, plain numbers too, and keeps the nesting. A module gives a frozen
    copy, with the parameters that it has now.

    >>> mg.grad(lambda x: x * mg.stop_gradient(x))(3.0)
    3.0
    """
    return mapped(_constant, x)


def _constant(x: Any) -> Any:
    if is_module(x):
        return _frozen(x)
    if isinstance(x, Value):
        return like(x, as_array(x).detach())
    if getattr(x, "level", 0):  # a batch, or a variable of a loop
        return copied(detached(x))
    if isinstance(x, np.ndarray) and x.dtype == object:
        return _constant(as_array(x.tolist()))
    if x is None or np.isscalar(x) or hasattr(x, "__array__") or is_sparse(x):
        return copied(x)
    raise TypeError(  # it may hold Values that we cannot see
        f"stop_gradient cannot look inside a {type(x).__name__}: give it numbers, arrays, Values "
        "or modules, in lists, tuples, dicts or dataclasses"
    )


class _Captured(Walk):
    """What some functions hold on to. What they read from globals is not theirs."""

    def parts_of(self, item: Any) -> Iterable[Any]:
        if type(item) is FunctionType:
            return item.__closure__ or ()
        return () if isinstance(item, (type, Value)) else super().parts_of(item)


def _frozen(module: Any) -> Any:
    copy = Replica(module, detached).module
    functions = [x for each in copy.modules() for x in vars(each).values() if not is_module(x)]
    captured = _Captured(list(filter(callable, functions))).found
    if any(id(x) in captured for x in trained(module).values()):
        raise ValueError(
            "a function in this module uses the original's parameters, so a copy would "
            "not be frozen: make that function a module, or call the module under mg.no_grad()"
        )
    return copy
