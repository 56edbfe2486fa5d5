"""Fourier transforms, as in `np.fft`. All are written over one linear op on pairs of reals."""

import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from ..core.overridables import opaque
from ..core.reading import as_array, as_floats
from ..core.standin import Array
from .choice import where
from .joining import pad, roll
from .pairs import Complex, is_complex
from .reductions import Axis, axes_of
from .registry import defop, for_values
from .shapes import moveaxis, stack

# The power of the length by which the forward transform is divided. The inverse takes the rest.
_NORMS = {None: 0, "backward": 0, "ortho": 0.5, "forward": 1}


def _by_numpy(x: np.ndarray, n: int, inverse: bool, halved: bool) -> np.ndarray:
    z = x if halved and not inverse else np.ascontiguousarray(x).view(f"c{2 * x.itemsize}")
    transform = getattr(np.fft, "i" * inverse + "r" * halved + "fft")
    found = transform(z, n, -2, "forward" if inverse else "backward")
    return np.ascontiguousarray(found).view(x.dtype)


def _is_real(n: int, count: int) -> np.ndarray:
    """Which of the first frequencies of a real signal are their own mirror images."""
    return 2 * np.arange(count)[:, None] % n == 0


def _dft_back(g: Array, out: Array, x: Array, n: int, inverse: bool, halved: bool) -> Array:
    if not halved:
        return _dft(g, n, not inverse, halved)
    # In half a spectrum, each frequency stands for its mirror image too, unless it is its own.
    counts = np.where(_is_real(n, n // 2 + 1), 1, 2).astype(g.dtype)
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
    x = as_floats(stack([a] if halved and not inverse else [np.real(a), np.imag(a)], -1))
    axis = normalize_axis_index(axis, x.ndim - 1)
    x, from_half = moveaxis(x, axis, -2), halved and inverse
    n = (2 * x.shape[-2] - 2 if from_half else x.shape[-2]) if n is None else operator.index(n)
    if n < 1:
        raise ValueError(f"an FFT needs 1 point or more, not {n}")
    length = n // 2 + 1 if from_half else n
    if (lacking := length - x.shape[-2]) > 0:
        x = pad(x, [(0, 0)] * (x.ndim - 2) + [(0, lacking), (0, 0)])
    x = _dft(x[..., :length, :], n, inverse, halved)
    if not (from_half or is_complex(a)):
        x = where(_is_real(n, x.shape[-2]) & [False, True], 0, x)
    x, scale = moveaxis(x, -2, axis), n ** -abs(inverse - _NORMS[norm])
    return x[..., 0] * scale if from_half else Complex(x[..., 0] * scale, x[..., 1] * scale)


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


@for_values(np.fft.fftshift)
def _fftshift(x: Array, axes: Axis = None) -> Array:
    axes = axes_of(x := as_array(x), axes)
    return roll(x, [x.shape[axis] // 2 for axis in axes], axes)


@for_values(np.fft.ifftshift)
def _ifftshift(x: Array, axes: Axis = None) -> Array:
    axes = axes_of(x := as_array(x), axes)
    return roll(x, [-(x.shape[axis] // 2) for axis in axes], axes)
