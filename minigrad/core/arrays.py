"""Small helpers that treat arrays, Python numbers and stand-ins alike."""

from typing import Any

import numpy as np
from numpy import ndarray

from .standin import Array, StandIn, overridable

FLOAT32, FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)
MOST_FLOAT32_TERMS = 1024  # a longer sum, taken one term at a time, is kept in float64


def shape_of(x: Array) -> tuple[int, ...]:
    """The shape of an array, or () for a Python number."""
    return getattr(x, "shape", ())


def dtype_of(x: Array) -> np.dtype:
    """The dtype of an array, or float64 for a Python number."""
    return getattr(x, "dtype", FLOAT64)


def unboxed(x: Array) -> Array:
    """The form a Value keeps: a Python float for a float64 scalar, and otherwise `x` itself."""
    if type(x) is np.float64:
        return float(x)
    if type(x) is float or type(x) is np.float32 or x.shape or getattr(x, "level", 0):
        return x
    return python_float(x) if x.dtype == FLOAT64 else x[()]


def numpy_float(x: Array) -> Array:
    """Turn a Python float into NumPy's, for which 1/0 is inf and not an exception."""
    if type(x) is float:
        return np.float64(x)
    is_traced_float = type(x) is not np.float64 and isinstance(x, float)
    return x.astype(FLOAT64) if is_traced_float else x


def copied(x: Any) -> Any:
    """An array or a stand-in that no write to `x` reaches. Anything else is given back as it is."""
    if isinstance(x, ndarray):
        return x.copy()
    return x.twin() if isinstance(x, StandIn) and x.shape else x


def read_only(array: ndarray) -> ndarray:
    """A view that raises where it would be written to."""
    view = array.view()
    view.flags.writeable = False
    return view


def same_bits(a: ndarray, b: ndarray) -> bool:
    """Whether two arrays cannot be told apart, down to their NaNs and signs of zero."""
    if (a.shape, a.dtype) != (b.shape, b.dtype):
        return False
    if a.dtype.kind not in "biuf" or a.itemsize > 8:
        return a.tobytes() == b.tobytes()
    return np.array_equal(a.view(f"u{a.itemsize}"), b.view(f"u{a.itemsize}"))


def is_basic(index: Any) -> bool:
    """Whether an index holds only integers, slices, None and `...`, so that no entry repeats."""
    for item in index if type(index) is tuple else (index,):
        if type(item) is slice:
            if (
                type(item.start) is ndarray
                or type(item.stop) is ndarray
                or type(item.step) is ndarray
            ):
                return False
        elif not (type(item) is int or item is None or item is ...):
            return False
    return True


@overridable
def python_float(x: Array) -> Array:
    """A float64 scalar as a Python float, which does not widen float32."""
    return float(x)


def as_complex(real: np.ndarray, imag: np.ndarray) -> Any:
    """`real + 1j * imag`, but an infinity in one part makes no NaN in the other."""
    both = np.stack([real, imag], -1).copy()
    return both.view(np.result_type(both, np.complex64))[..., 0].copy()[()]
