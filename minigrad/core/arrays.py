"""Reading users' data as arrays, and the few array functions that NumPy lacks."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy import ndarray

from .hot import hot
from .standin import Array, StandIn, outermost, overridable

FLOAT32, FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)
MOST_FLOAT32_TERMS = 1024  # a longer sum, taken one term at a time, is kept in float64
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
        return data._as_traced() if data.is_table else data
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
        x.is_table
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
            if ndarray in (type(item.start), type(item.stop), type(item.step)):
                return False
        elif not (type(item) is int or item is None or item is ...):
            return False
    return True


@overridable
def python_float(x: Array) -> Array:
    """A float64 scalar as a Python float, which does not widen float32."""
    return float(x)


@overridable
def as_integers(x: Array, dtype: Any) -> Array:
    """`x.astype(dtype)`, for integers or booleans, which have no gradient."""
    return (np.asarray(x) if type(x) in (float, int, bool) else x).astype(dtype)


@overridable
def detached(x: Array) -> Array:
    """The same numbers, through which no gradient flows at any level."""
    return x


@overridable
def gather(x: Array, index: Any) -> Array:
    """`x[index]`, for when the index may be a stand-in although `x` is not."""
    return numpy_float(x)[index] if type(x) is float else x[index]


@overridable
def put(x: Array, index: Any, entries: Array) -> Array:
    """A copy of `x` after `x[index] = entries`."""
    result = np.array(x, order="C")
    result[index] = entries
    return result


@overridable
def scatter_add(pieces: Sequence[Array], indices: Sequence[Any], shape: tuple[int, ...]) -> Array:
    """Zeros of this shape, with each piece added at its index. Repeated entries add up."""
    dtype = dtype_of(pieces[0])
    crowd = MOST_FLOAT32_TERMS + math.prod(shape)
    if (
        dtype == FLOAT32
        and sum([piece.size for piece in pieces]) > crowd
        and not all(map(is_basic, indices))
    ):
        wide = [np.asarray(piece, FLOAT64) for piece in pieces]
        return scatter_add(wide, indices, shape).astype(FLOAT32)
    total = np.zeros(shape, dtype)
    for piece, index in zip(pieces, indices):
        if is_basic(index) and (view := total[index]).base is total:
            view += piece
        elif (places := _flat_places(total, index, np.size(piece))) is not None:
            entries = np.broadcast_to(piece, places.shape)
            order = np.argsort(places.strides)[::-1]  # as they lie, which spares a copy
            np.add.at(total.reshape(-1), *(x.transpose(order).ravel() for x in (places, entries)))
        else:
            np.add.at(total, index, piece)
    return total


def _flat_places(x: ndarray, index: Any, count: int) -> ndarray | None:
    """Where the entries of `x[index]` are, if that is cheap. `at` is far faster along one axis."""
    if x.ndim < 2 or count < 256:
        return None
    if type(index) is ndarray and index.dtype.kind in "iu":
        width = x.size // len(x)
        rows = index.astype(np.intp)[..., None] * width + np.arange(width)
        return rows.reshape(index.shape + x.shape[1:])
    return np.arange(x.size).reshape(x.shape)[index] if x.size < 8 * count else None


# artanh(erf(x)) / x as a polynomial in x**2, highest power first: a minimax fit for |x| up to 4.
_ERF_SERIES = (
    *(5.42160281e-09, 2.7576157e-08, -4.79460672e-06, 8.4596595e-05),
    *(-0.000614838277, -0.000195288119, 0.102769864, 1.12837925),
)


@hot
def artanh_of_erf(x: Array) -> Array:
    x = np.minimum(np.maximum(x, -4), 4)
    square = x * x
    total = square * _ERF_SERIES[0] + _ERF_SERIES[1]
    for coefficient in _ERF_SERIES[2:]:
        total *= square
        total += coefficient
    return total * x


@overridable
def erf(x: Array) -> Array:
    """The error function of each entry."""
    x = as_floats(x)
    if x.dtype == FLOAT32:
        return np.tanh(artanh_of_erf(x))
    from scipy import special

    return special.erf(x)


@overridable
def holds(condition: Array) -> bool:
    """Whether the condition is true everywhere: the test to use before raising an error.

    Compiled code repeats the test at every call, and runs the plain function if it fails.
    """
    return bool(condition.all() if type(condition) is ndarray else condition)


@overridable
def opaque(function: Callable[..., Array], *arrays: Array, **settings: Any) -> Array:
    """`function(*arrays, **settings)`, always run on real arrays, even from compiled code.

    For matrices that are not singular, compiled code takes `function.when_regular` if it can.
    """
    return function(*arrays, **settings)
