"""Reading users' data as arrays of numbers, or saying why it cannot be."""

from typing import Any

import numpy as np
from numpy import ndarray

from .arrays import FLOAT32, FLOAT64, numpy_float
from .standin import Array, StandIn, outermost

NOT_REAL = (
    "expected real numbers but found {}. Make a loss real with abs(z) ** 2, z.real or z.imag, and "
    "a parameter from two real ones, as `a + 1j * b`. A complex number or ndarray may "
    "go beside a Value in an operator or a function of np"
)


def as_array(data: Any) -> Array:
    """Read a list, a column or an array as booleans, integers or floats, or say why not.

    Python numbers and stand-ins pass through, and a list that holds stand-ins is stacked.
    """
    if type(data) is ndarray:
        array = data
    elif type(data) in (float, int, bool):
        return data
    elif isinstance(data, StandIn):
        return data._as_traced() if data.has_labels else data
    elif isinstance(data, (list, tuple)) and outermost(data) is not None:
        return np.stack([as_array(item) for item in data])
    elif hasattr(type(data), "_as_traced"):  # a table that was passed to a compiled function
        return data._as_traced()
    elif _is_masked(data):
        raise TypeError("a masked array would lose its mask: fill it first, with .filled(value)")
    elif is_sparse(data):
        raise TypeError(
            "a sparse matrix can only be multiplied: write `matrix @ v` or `v @ matrix`"
        )
    else:
        array = np.asarray(data)
    dtype = array.dtype
    if dtype is FLOAT32 or dtype is FLOAT64:
        return array
    if dtype.kind in "biu" or dtype.char in "fd":
        return array if dtype.isnative else array.astype(dtype.newbyteorder("="))
    if dtype.kind == "O":  # what a table with columns of several types gives
        return _objects_as_numbers(array, data)
    if dtype.kind in "UST":
        raise TypeError(
            f"expected numbers but found text (dtype {dtype}): convert or encode it as numbers"
        )
    if dtype.kind == "c":
        raise TypeError(NOT_REAL.format(dtype))
    raise TypeError(f"dtype {dtype} is not supported: convert the data to float32 or float64")


def is_table(x: Any) -> bool:
    """Whether `x` is a pandas or Polars column or frame, or a Value that stands for one."""
    return (
        x.has_labels
        if isinstance(x, StandIn)
        else hasattr(x.__class__, "to_csv")
        or (x.__class__.__module__.startswith("polars.") and hasattr(x, "shape"))
    )


def acts_as_table(x: Any) -> bool:
    """Whether arithmetic on `x` gives a table or its like: pandas' own arrays skip NA too."""
    return is_table(x) or hasattr(x.__class__, "_from_sequence")


def is_sparse(x: Any) -> bool:
    """Whether `x` is one of SciPy's sparse matrices."""
    return hasattr(type(x), "tocoo")


def place_in(data: Any, index: tuple[int, ...]) -> str:
    """An entry's row, and the name of its column if it is in a table that has one."""
    names = getattr(data, "columns", None) if is_table(data) else None
    name = getattr(data, "name", None) if names is None else list(names)[index[1]]
    return f"row {index[0]}" + ("" if name is None or name == "" else f" of column {name!r}")


def _is_masked(data: Any) -> bool:
    if isinstance(data, (list, tuple)):
        return not {float, int}.issuperset(map(type, data)) and any(map(_is_masked, data))
    return hasattr(type(data), "filled") and bool(np.any(data.mask))


def _objects_as_numbers(array: ndarray, data: Any) -> Array:
    items = array.ravel().tolist()
    if outermost(items) is not None:
        return np.reshape(as_array(items), array.shape)
    for position, item in enumerate(items):
        if not isinstance(item, (int, float, np.integer, np.floating, np.bool_)):
            index = tuple(map(int, np.unravel_index(position, array.shape)))
            row = f" in {place_in(data, index)}" if index else ""
            found = f"text ({item!r})" if isinstance(item, (str, bytes)) else f"{item!r}"
            raise TypeError(
                f"expected numbers but found {found}{row} (dtype object): "
                "convert it to a number, or drop it"
            )
    numbers = np.array(items).reshape(array.shape)
    return numbers.astype(FLOAT64) if numbers.dtype == object else numbers


def as_floats(data: Any, dtype: Any = None) -> Array:
    """Read data as float32 or float64. Unless told, float32 stays and all else is float64."""
    if type(data) is ndarray and (data.dtype is FLOAT32 or data.dtype is FLOAT64):
        if dtype is None or dtype is data.dtype:
            return data
    array = as_array(data)
    if type(array) in (float, int, bool):
        array = np.float64(array)
    if dtype is None:
        dtype = FLOAT32 if array.dtype == FLOAT32 else FLOAT64
    elif np.dtype(dtype) not in (FLOAT32, FLOAT64):
        raise TypeError(f"dtype {np.dtype(dtype)} is not supported: use float32 or float64")
    if (found := array.dtype).kind == "c":
        raise TypeError(NOT_REAL.format(found))
    return array if found == dtype else array.astype(dtype)


def common_dtype(*items: Any) -> np.dtype:
    """float32 or float64. Python's numbers do not widen it, as their logs would."""
    dtypes = [x.dtype for x in map(as_array, items) if x.__class__ not in (bool, int, float)]
    return FLOAT32 if dtypes and np.result_type(*dtypes) == FLOAT32 else FLOAT64


def in_one_dtype(*items: Any) -> list[Array]:
    """The arguments of a formula, all in their common dtype."""
    arrays = [as_array(item) for item in items]
    dtype = common_dtype(*arrays)
    return [numpy_float(as_floats(x, dtype)) for x in arrays]
