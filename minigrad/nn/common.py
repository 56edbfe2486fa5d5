"""What the layers share: reading their inputs, and drawing their starting weights."""

import functools
from typing import Any, cast

import numpy as np
from numpy import ndarray

from .. import random
from ..core.advice import Function
from ..core.arrays import FLOAT32, FLOAT64
from ..core.modes import exporter
from ..core.reading import as_array, as_floats
from ..core.standin import Array
from ..engine.value import Value


def read(x: Any, like: Array | None = None) -> Array:
    """An input as floats. A plain one takes the dtype of `like`, and a Value keeps its own."""
    if type(x) is Value or (type(x) is not ndarray and isinstance(x := as_array(x), Value)):
        return x
    return as_floats(x, None if like is None else getattr(like, "dtype", FLOAT64))


def exported_whole(function: Function) -> Function:
    """For a layer that ONNX has an operator for: `export` takes the call, and not its ops."""

    @functools.wraps(function)
    def layer(*args: Any, **kwargs: Any) -> Any:
        take = exporter.get()
        return take(function, args, kwargs) if take else function(*args, **kwargs)

    return cast(Function, layer)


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
