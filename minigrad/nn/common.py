"""What the layers share: reading their inputs and settings, and drawing their starting weights."""

from typing import Any

import numpy as np
from numpy import ndarray

from .. import random
from ..core.arrays import FLOAT32, as_array, as_floats, dtype_of, holds
from ..core.standin import Array
from ..engine.value import Value


def read(x: Any, like: Array | None = None) -> Array:
    """An input as floats. A plain one takes the dtype of `like`, and a Value keeps its own."""
    if type(x) is Value or (type(x) is not ndarray and isinstance(x := as_array(x), Value)):
        return x
    return as_floats(x, None if like is None else dtype_of(like))


def fraction(name: str, number: Any) -> Any:
    """A probability or a share, once it is known to be one."""
    if not (isinstance(number, (int, float, np.number)) and holds((number >= 0) & (number <= 1))):
        raise ValueError(f"{name} must be a number from 0 to 1, not {number!r}")
    return number.item() if isinstance(number, np.generic) else number


def parameter(numbers: Any, dtype: Any) -> Value:
    """A layer's parameter, which is float32 unless told."""
    param = Value(numbers, dtype=FLOAT32 if dtype is None else dtype)
    param.in_a_layer = True
    return param


def draw_evenly(bound: float, *params: Value | None) -> None:
    """Give each of these parameters that exists new numbers, from `-bound` to `bound`."""
    for param in params:
        if param is not None:
            param.data = random.generator().uniform(-bound, bound, param.shape)


def fill(*pairs: tuple[Value | None, float]) -> None:
    """Set each of these Values that exists to its number."""
    for value, number in pairs:
        if value is not None:
            value.data = number


def first_bad(entries: Array, valid: Array) -> str:
    """The first entry that failed a check, for the error message."""
    return str(np.ravel(entries)[np.argmin(valid)])
