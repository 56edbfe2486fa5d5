"""Complex numbers on the way to a real result, each kept as a pair of real arrays.

Every op here is written over real ones, so it needs no rule for derivatives, `vmap` or `jit`.
"""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np

from ..core import arrays, overridables, reading
from ..core.arrays import as_complex, copied, dtype_of, shape_of
from ..core.op import Op, Settings, bind_with
from ..core.operators import ARITHMETIC, Operator, define_operators
from ..core.overridables import detached
from ..core.reading import as_array, in_one_dtype
from ..core.standin import OF_THE_FORM, Array, CannotHold, StandIn, outermost
from ..core.trees import mapped
from .choice import where
from .registry import COMPOSITES, FROM_NUMPY, for_values

# NumPy's functions that take complex numbers. Each comes down to the ops in `Complex.process`.
_TAKEN = """
    add subtract multiply divide negative positive reciprocal square power exp log sqrt absolute
    angle real imag conjugate sum mean cumsum matmul dot outer vecdot gather take where copy
    reshape ravel squeeze expand_dims transpose swapaxes moveaxis broadcast_to flip roll split
    concatenate stack hstack vstack column_stack append
    fft ifft rfft irfft fft2 ifft2 rfft2 irfft2 fftshift ifftshift
"""
_NAMES = set(_TAKEN.split())


class Complex(StandIn):
    """What `v * 1j` or `np.fft.fft(v)` gives. Its `real` and `imag` are Values, or batches."""

    __slots__ = ("_imag", "_real")
    level = math.inf  # it comes apart before any other stand-in sees the call

    def __init__(self, real: Array, imag: Array) -> None:
        forms = [(shape_of(x), dtype_of(x), getattr(x, "level", 0)) for x in (real, imag)]
        if forms[0] != forms[1]:  # so that either part can be indexed and written to as the other
            real, imag = real - np.zeros_like(imag), imag - np.zeros_like(real)
        self._real, self._imag = real, imag

    real = property(lambda self: self._real, lambda self, x: operator.setitem(self._real, ..., x))
    imag = property(lambda self: self._imag, lambda self, x: operator.setitem(self._imag, ..., x))

    @property
    def shape(self) -> tuple[int, ...]:
        return shape_of(self.real)

    @property
    def dtype(self) -> np.dtype:
        return np.result_type(dtype_of(self.real), np.complex64)

    @property
    def data(self) -> Array:
        """A copy of the numbers, outside the graph."""
        return by_parts(lambda part: detached(part).data if _has_a_level(part) else part, self)

    def process(self, op: Op, operands: Sequence[Any], settings: Settings) -> Any:
        operands = list(map(unpacked, operands))
        if op.name in _FORMULAS:
            return _FORMULAS[op.name](*operands)
        is_linear = (op.linear or op.name == "where") and op.name not in ("astype", "setitem")
        if not is_linear or type(outermost(settings.values())) is Complex:
            _refuse(op.name)
        parts = in_one_dtype(*[part(x) for part in (_real, _imag) for x in operands])
        halves = parts[: len(operands)], parts[len(operands) :]
        return Complex(*[bind_with(list(settings.values()), op, x, settings) for x in halves])

    def call_numpy(self, function: Any, args: Any, kwargs: Any) -> Any:
        name = function.__name__
        if function in OF_THE_FORM:
            return function(*mapped(_blank, args), **kwargs)
        if function in (detached, np.zeros_like) and not kwargs and len(args) == 1:
            return Complex(function(self.real), function(self.imag))
        if kwargs.get("out") is not None:
            raise CannotHold("an array cannot hold these numbers: write `a = a + z` for `a += z`")
        if name in _NAMES and function in FROM_NUMPY:
            return FROM_NUMPY[function](*mapped(unpacked, args), **mapped(unpacked, kwargs))
        try:  # with no gradient at stake, NumPy can have the numbers
            args, kwargs = mapped(_plain, (args, kwargs))
        except CannotHold:
            _refuse(name)
        return function(*args, **kwargs)

    def __getitem__(self, index: Any) -> Any:
        return overridables.gather(self, index)

    def __setitem__(self, index: Any, entries: Any) -> None:
        real, imag = map(copied, _parts(unpacked(entries)))  # they may be views of this array
        self.real[index], self.imag[index] = real, imag

    def twin(self) -> "Complex":
        return Complex(copied(self.real), copied(self.imag))

    __copy__ = twin

    def conj(self) -> Array:
        """The complex conjugate."""
        return np.conjugate(self)

    conjugate = conj

    def detach(self) -> Array:
        """The same numbers as a constant, through which no gradient flows."""
        return detached(self)

    def astype(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError(reading.NOT_REAL.format(self.dtype))

    backward = __float__ = __int__ = astype

    def item(self) -> complex:
        """The only entry as a Python number, outside the graph."""
        return complex(self.real.item(), self.imag.item())

    def __bool__(self) -> bool:
        return bool((self.real != 0) | (self.imag != 0))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        real, imag = (np.asarray(x, dtype_of(x)) for x in (self.real, self.imag))
        return np.asarray(as_complex(real, imag), dtype)

    def __format__(self, spec: str) -> str:
        return format(self.data, spec) if spec else repr(self)

    def __repr__(self) -> str:
        return f"Complex({self.real!r}, {self.imag!r})"


def _augmented(z: Complex, which: Operator, other: Any) -> Any:
    """`z += other` and the like. As in NumPy, an array changes in place and a scalar does not."""
    result = which.function(z, other)
    if z.shape:
        z[...] = result
    return z if z.shape else result


define_operators(Complex, ARITHMETIC, None, in_place=_augmented)


def _refuse(name: str) -> NoReturn:
    raise TypeError(
        f"{name} does not take complex numbers here. They take arithmetic, powers, exp, log, "
        "sqrt, abs, angle, conj, sums, indexing, joining, @ and FFTs: write it with those, or "
        "with z.real and z.imag"
    ) from None


def _has_a_level(x: Any) -> bool:
    return bool(getattr(x, "level", 0))


def _blank(x: Any) -> Any:
    return np.broadcast_to(x.dtype.type(0), x.shape) if type(x) is Complex else x


def _plain(x: Any) -> Any:
    return arrays.read_only(np.asarray(x, x.dtype))[()] if _has_a_level(x) else x


def is_complex(x: Any) -> bool:
    """Whether `x` is a complex number, an array of them, or a stand-in for one."""
    return isinstance(x, complex) or getattr(dtype_of(x), "kind", "") == "c"


def unpacked(x: Any) -> Any:
    """Complex numbers as a pair, and NumPy's array of single Values as one Value."""
    if type(x) is np.ndarray and x.dtype.hasobject:
        return as_array(x)
    if type(x) is Complex or not is_complex(x):
        return x
    return Complex(np.real(x), np.imag(x))


def by_parts(function: Callable[[Array], Array], x: Any) -> Any:
    """`function(x)`, or for complex numbers, that of each part. Plain parts give NumPy's array."""
    if not is_complex(x):
        return function(x)
    real, imag = map(function, _parts(unpacked(x)))
    if _has_a_level(real):
        return Complex(real, imag)
    return overridables.opaque(as_complex, real, imag)


def _on_parts(parts_of: Any, function: Any, *args: Any, **kwargs: Any) -> list[Array]:
    """For compiled code on plain arrays: the one or two parts of the result of a NumPy call."""
    if function.__name__ not in _NAMES or function not in FROM_NUMPY:
        raise NotImplementedError
    args, kwargs = mapped(lambda x: Complex(*parts_of(x)) if is_complex(x) else x, (args, kwargs))
    found = FROM_NUMPY[function](*args, **kwargs)
    return [found.real, found.imag] if type(found) is Complex else [found]


COMPOSITES[complex] = _on_parts


@for_values(np.real)
def _real(val: Array) -> Array:
    return val.real if type(val) is Complex else val


@for_values(np.imag)
def _imag(val: Array) -> Array:
    if type(val) is Complex:
        return val.imag
    return 0.0 if val.__class__ in (int, float) else np.zeros_like(as_array(val))


@for_values(np.conjugate)
def _conjugate(z: Array) -> Array:
    return Complex(copied(z.real), -z.imag) if type(z) is Complex else np.positive(z)


@for_values(np.angle)
def _angle(z: Array, deg: bool = False) -> Array:
    radians = np.arctan2(*_parts(z)[::-1])
    return np.degrees(radians) if deg else radians


def _parts(*numbers: Array) -> list[Array]:
    """The real and the imaginary part of each, all in one dtype."""
    return in_one_dtype(*[part(z) for z in numbers for part in (_real, _imag)])


def _zero(x: Array) -> Array:
    """`0 * x`, even for an infinity. The sign of a zero picks the side of a branch cut."""
    return 0 * np.sign(detached(x))


def _product(times: Callable[[Array, Array], Array], z: Array, w: Array) -> Complex:
    a, b, c, d = _parts(z, w)
    if times is np.multiply and type(z) is not type(w):  # as if the real one had + 0j
        x, p, q = (c, a, b) if type(z) is Complex else (a, c, d)
        return Complex(x * p - _zero(q), x * q + _zero(p))
    if type(z) is not Complex:
        return Complex(times(a, c), times(a, d))
    if type(w) is not Complex:
        return Complex(times(a, c), times(b, c))
    return Complex(times(a, c) - times(b, d), times(a, d) + times(b, c))


def _divide(z: Array, w: Array) -> Complex:
    a, b, c, d = _parts(z, w)
    if type(w) is not Complex:
        return Complex((a + _zero(b) * _zero(c)) / c, (b - _zero(a) * _zero(c)) / c)
    # Any scale gives the same quotient. This one keeps the squares in range.
    scale = detached(where(abs(c) >= abs(d), c, d))
    c = where(is_zero := scale == 0, 1, c)  # as in NumPy, each part is then divided by +0
    c, d = (where(np.isinf(x), 1, x) / where(np.isinf(x) | is_zero, 1, scale) for x in (c, d))
    size = (c * c + d * d) * (scale + 0)
    return Complex((a * c + b * d) / size, (b * c - a * d) / size)


def _polar(size: Array, angle: Array) -> Complex:
    return Complex(size * np.cos(angle), size * np.sin(angle))


def _abs(z: Complex) -> Array:
    return np.hypot(z.real, z.imag)


def _sqrt(z: Complex) -> Complex:
    """The larger part is found first, so that nothing cancels."""
    is_right, is_below = z.real >= 0, np.arctan2(detached(z.imag), -1) < 0  # as -0.0 is
    large = np.sqrt(where(is_right, z.real, -z.real) / 2 + _abs(z) / 2)
    small = z.imag / (2 * where(large == 0, 1, large))
    turned = where(is_below, Complex(-small, -large), Complex(small, large))
    return where(is_right, Complex(large, small), turned)


def _power(z: Array, w: Array) -> Array:
    if type(w) in (int, float, np.int64) and abs(w) <= 100 and w % 1 == 0 and w:
        result = z  # by squaring, which has the right derivatives at 0 too
        for digit in f"{abs(int(w)):b}"[1:]:
            result = result * result * z if digit == "1" else result * result
        return np.copy(result) if w > 0 else 1 / result
    is_given = type(w) in (bool, int, np.ndarray) and np.size(w)
    if is_given and np.all(w == np.clip(np.floor(w), 0, 2**12 - 1)):
        result, w = np.ones(shape_of(w), np.result_type(z.real.dtype, w)), np.asarray(w, np.intp)
        for place in reversed(range(int(w.max() | 1).bit_length())):  # the same, for each entry
            result = result * result * np.where(w >> place & 1, z, 1)
        return result
    a, b, c, d = _parts(z, w)
    size, angle = np.hypot(a, b), np.arctan2(b, a)
    # At 0, a power above 1 has slope 0. That of any other is NaN, and never a false 0.
    size = where((size == 0) & (c <= 1), np.sqrt(size), size)
    if type(w) is not Complex:
        return _polar(size**c, c * angle)
    return _polar(size**c * np.exp(-d * angle), c * angle + d * np.log(where(size == 0, 1, size)))


_FORMULAS: dict[str, Callable[..., Array]] = {
    "multiply": functools.partial(_product, np.multiply),
    "matmul": functools.partial(_product, np.matmul),
    "divide": _divide,
    "reciprocal": lambda z: 1 / z,
    "square": lambda z: z * z,
    "power": _power,
    "sqrt": _sqrt,
    "exp": lambda z: _polar(np.exp(z.real), z.imag),
    "log": lambda z: Complex(np.log(_abs(z)), _angle(z)),
    "abs": _abs,
}
