"""Fourier transforms, as in `np.fft`. All are written over one linear op on pairs of reals."""

import math
import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from ..core.overridables import opaque
from ..core.presuming import presumed
from ..core.reading import as_array, as_floats
from ..core.standin import Array
from .choice import where
from .joining import pad, roll
from .pairs import Complex, is_complex
from .reductions import Axis, axes_of
from .registry import composite, defop, for_values
from .shapes import moveaxis, stack

# The power of the length by which the forward transform is divided. The inverse takes the rest.
_NORMS = {None: 0, "backward": 0, "ortho": 0.5, "forward": 1}
_MOST_AT_ONCE = 32  # points that one matrix transforms. More are taken in two rounds
_MOST_WORK = 2**17  # complex multiplications


def _by_numpy(x: np.ndarray, n: int, inverse: bool, halved: bool) -> np.ndarray:
    z = np.ascontiguousarray(x).view(f"c{2 * x.itemsize}") if x.shape[-1] == 2 else x
    transform = getattr(np.fft, "i" * inverse + "r" * halved + "fft")
    found = transform(z[..., 0], n, -1, "forward" if inverse else "backward")
    return np.ascontiguousarray(found)[..., None].view(x.dtype)


def _matrix(shape: tuple[int, int], dtype: Any, *settings: Any) -> np.ndarray:
    """The transform of each unit line of this shape, with the parts before the points."""
    units = np.eye(math.prod(shape)).reshape(*shape, *shape)
    return _by_numpy(units.mT, *settings).mT.astype(dtype, order="C")


def _by_products(x: Array, n: int, inverse: bool, halved: bool) -> Array:
    """The same by Cooley and Tukey's split of a line into a table, which can be compiled.

    It is None where so much more arithmetic would take longer than a call to NumPy does.
    """
    *batch, parts, length = (x := x.mT).shape
    tall = max(k for k in range(1, math.isqrt(n) + 1) if n % k == 0)
    wide, lines = n // tall, math.prod(batch)
    work = lines * n * (tall + wide) // (1 + halved)
    if n > _MOST_AT_ONCE and (wide > 2 * _MOST_AT_ONCE or work > _MOST_WORK):
        return None
    if not presumed(np.isfinite(x), in_loops=True):  # or a matrix's zeros would make more NaNs
        return None
    new_parts, new_length = (2, n) if not halved else (1, n) if inverse else (2, n // 2 + 1)
    if n <= _MOST_AT_ONCE or tall == 1:
        matrix = _matrix((parts, length), x.dtype, n, inverse, halved).reshape(parts * length, -1)
        return (x.reshape(lines, -1) @ matrix).reshape(*batch, new_parts, -1).mT
    rows, new_rows = math.ceil(length / wide), math.ceil(new_length / tall)
    if length < n:
        x = pad(x * _counts(n, x.dtype), [(0, 0)] * (x.ndim - 1) + [(0, rows * wide - length)])
    down = _matrix((2, tall), x.dtype, tall, inverse, False)[:parts, :rows]
    columns = x.reshape(lines, -1, wide).mT @ down.reshape(-1, 2 * tall)
    real, imag = columns[..., :tall], columns[..., tall:]
    turns = np.outer(range(wide), range(tall)) * (2 * np.pi / n if inverse else -2 * np.pi / n)
    cos, sin = np.cos(turns).astype(x.dtype), np.sin(turns).astype(x.dtype)
    turned = np.concatenate([real * cos - imag * sin, real * sin + imag * cos], axis=-2)
    across = _matrix((2, wide), x.dtype, wide, inverse, False)[..., :new_parts, :new_rows]
    found = across.reshape(2 * wide, -1).T @ turned
    return found.reshape(*batch, new_parts, -1)[..., :new_length].mT


vars(_by_numpy)["when_regular"] = _by_products


def _counts(n: int, dtype: Any) -> np.ndarray:
    """In half a spectrum, each frequency stands for its mirror image too, unless it is its own."""
    return np.where(_is_real(n, n // 2 + 1), 1, 2).astype(dtype)


def _is_real(n: int, count: int) -> np.ndarray:
    """Which of the first frequencies of a real signal are their own mirror images."""
    return 2 * np.arange(count) % n == 0


def _dft_back(g: Array, out: Array, x: Array, n: int, inverse: bool, halved: bool) -> Array:
    if not halved:
        return _dft(g, n, not inverse, halved)
    counts = _counts(n, g.dtype)[:, None]
    return _dft(g, n, False, True) * counts if inverse else _dft(g * (1 / counts), n, True, True)


@defop(_dft_back, linear=True)
def _dft(x: Array, n: int, inverse: bool, halved: bool) -> Array:
    """The unscaled transform of lines of shape (n, 2). Its transpose is the unscaled inverse.

    If `halved`, the signal is real, of shape (n, 1), and the spectrum has n // 2 + 1 rows.
    """
    return opaque(_by_numpy, x, n, inverse, halved)


def _transform(a: Array, n: Any, axis: int, norm: Any, inverse: bool, halved: bool) -> Array:
    """Along one axis. If `halved`, the signal is real and only half its spectrum is kept."""
    if norm not in _NORMS:
        raise ValueError(f'norm must be "backward", "ortho" or "forward", not {norm!r}')
    if halved and not inverse and is_complex(a):
        raise TypeError("rfft takes real numbers: for complex ones, use fft")
    parts = [a.real, a.imag] if is_complex(a) else [as_array(a)]
    parts += [np.zeros_like(parts[0])] * ((inverse or not halved) and not is_complex(a))
    axis, from_half = normalize_axis_index(axis, parts[0].ndim), halved and inverse
    x = as_floats(stack([moveaxis(part, axis, -1) for part in parts], -1))
    n = (2 * x.shape[-2] - 2 if from_half else x.shape[-2]) if n is None else operator.index(n)
    if n < 1:
        raise ValueError(f"an FFT needs 1 point or more, not {n}")
    length = n // 2 + 1 if from_half else n
    if (lacking := length - x.shape[-2]) > 0:
        x = pad(x, [(0, 0)] * (x.ndim - 2) + [(0, lacking), (0, 0)])
    x = _dft(x[..., :length, :], n, inverse, halved)
    if not (from_half or is_complex(a)):
        x = where(_is_real(n, x.shape[-2])[:, None] & [False, True], 0, x)
    scale = n ** -abs(inverse - _NORMS[norm])
    parts = [moveaxis(x[..., i], -1, axis) * scale for i in range(x.shape[-1])]
    return parts[0] if from_half else Complex(*parts)


def _define(name: str, inverse: bool, halved: bool) -> None:
    @for_values(getattr(np.fft, name))
    def _along_one(a: Array, n: Any = None, axis: int = -1, norm: Any = None) -> Array:
        return _transform(a, n, axis, norm, inverse, halved)

    @for_values(getattr(np.fft, name + "2"))
    def _along_two(a: Array, s: Any = None, axes: Any = (-2, -1), norm: Any = None) -> Array:
        axes = range(-len(a.shape if s is None else s), 0) if axes is None else axes
        sizes = [None] * len(axes) if s is None else s
        if len(sizes) != len(axes):
            raise ValueError(f"s={s} must have a length for each of the axes {axes}")
        steps = [(a.shape[axis] if n == -1 else n, axis) for n, axis in zip(sizes, axes)]
        # Only the last axis is halved, which must be done while the numbers are real.
        for i, (n, axis) in list(enumerate(steps))[:: 1 if inverse else -1]:
            a = _transform(a, n, axis, norm, inverse, halved and i == len(steps) - 1)
        return a


_define("fft", inverse=False, halved=False)
_define("ifft", inverse=True, halved=False)
_define("rfft", inverse=False, halved=True)
_define("irfft", inverse=True, halved=True)


@composite(np.fft.fftshift)
def _fftshift(x: Array, axes: Axis = None) -> Array:
    axes = axes_of(x := as_array(x), axes)
    return roll(x, [x.shape[axis] // 2 for axis in axes], axes)


@composite(np.fft.ifftshift)
def _ifftshift(x: Array, axes: Axis = None) -> Array:
    axes = axes_of(x := as_array(x), axes)
    return roll(x, [-(x.shape[axis] // 2) for axis in axes], axes)
