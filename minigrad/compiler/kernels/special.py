"""The normal distribution's functions, Bessel's and gamma's, on whole vectors.

Each takes out its growth or decay, which leaves a smooth curve. Polynomials that are fitted to
SciPy's values at first use give that curve.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..ir import FLOAT64
from .code import Val
from .functions import as_float, exp, from_c, log, multiply_add, polynomial, unless_rare


@functools.cache
def _fitted(curve: Callable[..., Any], low: float, high: float, dtype: np.dtype) -> list[float]:
    """A polynomial in what goes from -1 to 1, as short as the dtype allows."""
    from scipy import fft, special

    nodes = np.cos((np.arange(512) + 0.5) * (math.pi / 512))  # so many average out the rounding
    series = fft.dct(curve(special, (high + low + nodes * (high - low)) / 2)) / 512
    series[0] /= 2
    is_small = abs(series) < abs(series[0]) * np.finfo(dtype).eps / 2
    count = np.argmax(is_small[:-1] & is_small[1:])  # what follows is only rounding
    return list(np.polynomial.chebyshev.cheb2poly(series[:count]))


def _along(curve: Callable[..., Any], x: Val, *edges: float) -> Val:
    """`curve(scipy.special, x)`, in a piece between each two edges."""
    result = [x]
    for low, high in zip(edges, edges[1:]):
        with x.code.when(low == edges[0] or (x > low).any(), result):
            t = multiply_add(x, 2 / (high - low), (low + high) / (low - high))
            piece = polynomial(t, _fitted(curve, low, high, x.dtype))
            result[0] = piece if low == edges[0] else (x > low).choose(piece, result[0])
    return result[0]


def _squeezed(size: Val) -> Val:
    """It goes from 1 to 0 as `size` goes from 0 to infinity."""
    return size.like(4) / (size + 4)


def _scaled_tail(size: Val) -> Val:
    u = _squeezed(size)
    return u * _along(_CURVES["erfcx"], u, 0, 1)


def _gaussian(x: Val, scale: float) -> Val:
    """exp(scale * x**2), with what rounding takes from the square."""
    x = (abs(x) > 40).choose(40, x)
    square = x * x
    return exp(square * scale) * multiply_add(multiply_add(x, x, -square), scale, 1)


def erfcx(x: Val) -> Val:
    tail = _scaled_tail(abs(x))
    return (x < 0).choose(2 * _gaussian(x, 1) - tail, tail)


def erfc(x: Val, scale: float = 1) -> Val:
    """Of `x * sqrt(scale)`."""
    tail = _gaussian(x, -scale) * _scaled_tail(abs(x) * scale**0.5)
    return (x < 0).choose(2 - tail, tail)


def erf(x: Val) -> Val:
    terms = [(-1) ** k / math.factorial(k) / (k + 0.5) / math.pi**0.5 for k in range(18)]
    far = (1 - erfc(abs(x))).intrinsic("copysign", x)
    return (abs(x) < 1).choose(x * polynomial(x * x, terms), far)


def log_ndtr(x: Val) -> Val:
    scaled = _scaled_tail(abs(x) * 0.5**0.5) * 0.5
    tail = scaled * _gaussian(x, -0.5)
    rounded = 1 - tail
    rest = (x < 0).choose(x * -0.5 * x, (1 - rounded - tail) / rounded)
    return log((x < 0).choose(scaled, rounded)) + rest


def logit(p: Val) -> Val:
    """Near a half, the odds are 1 and an excess, some of which is lost to rounding."""
    is_near = abs(p - 0.5) < 0.25
    excess = is_near.choose(2 * p - 1, p) / (1 - p)
    odds = is_near.choose(excess + 1, excess)
    return log(odds) + is_near.choose((excess - (odds - 1)) / odds, 0)


def _erfinv(x: Val, gap: Val) -> Val:
    """`gap` is 1 - x**2, with all its digits."""
    size = (1 - log(gap)).intrinsic("sqrt")
    return x * (gap == 0).choose(math.inf, size * _along(_erfinv_curve, size, 1, 3, 9, 28))


def _erfinv_curve(special: Any, size: np.ndarray) -> np.ndarray:
    x = np.sqrt(-np.expm1(log_gap := 1 - size**2))
    far = special.ndtri_exp(log_gap - np.log(2 + 2 * x)) * -(0.5**0.5)
    return np.where(x < 0.9, special.erfinv(x), far) / (x * size)


def _bessel(name: str, x: Val) -> Val:
    u = _squeezed(abs(x))
    result = _along(_CURVES[name], u, 0, 0.25, 1) * u.intrinsic("sqrt")
    return result if name == "i0e" else result * (u == 0).choose(x.like(1), x * u)


# `gammaln` and `digamma` work in float64: Stirling's series from 8 on, and the recurrence below.
_BERNOULLI = [1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510, 43867 / 798]
_FAR = 8


def _gammaln_curve(special: Any, t: np.ndarray) -> Any:
    """gammaln(2 + t) / t by Taylor's series, which keeps more digits than SciPy does."""
    terms = (special.zetac(k) / k * (-t) ** (k - 1) for k in range(30, 1, -1))
    return 1 - np.euler_gamma - sum(terms)


def gammaln(given: Val) -> Val:
    x = as_float(given, FLOAT64)
    whole, is_far = x.intrinsic("rint"), x >= _FAR
    t = x - whole
    # The recurrence leads to 2 + t, so the zeros at 1 and 2 keep their digits.
    product = (whole < 1).choose(x * (x + 1), (whole < 2).choose(x, 1))
    for k in range(2, _FAR):
        product = product * (whole > k).choose(t + k, 1)
    logarithm = log(is_far.choose(x, product))
    signed = (whole < 2).choose(-logarithm, logarithm)
    near = multiply_add(t, _along(_gammaln_curve, t, -0.5, 0.5), signed)
    inverse = x.like(1) / x
    terms = [b / ((2 * k + 2) * (2 * k + 1)) for k, b in enumerate(_BERNOULLI[:8])]
    series = polynomial(inverse * inverse, terms)
    rest = multiply_add(inverse, series, math.log(2 * math.pi) / 2 - 0.5)
    result = is_far.choose(multiply_add(x - 0.5, logarithm - 1, rest), near)
    result = unless_rare(~(x < 0), result, "lgamma", x)
    return as_float((x == -math.inf).choose(x, result), given.dtype)


def digamma(given: Val) -> Val:
    signed = as_float(given, FLOAT64)
    x = (signed < 0).choose(1 - signed, signed)
    is_far = x >= _FAR
    # 1/x + ... + 1/(x + 7) as one fraction, in which the first and last terms pair up, and so on.
    pair = x * (x + 7)
    outer, inner = pair * (pair + 12), (pair + 6) * (pair + 10)
    above = (x + x + 7) * ((pair + pair + 12) * inner + (pair + pair + 16) * outer)
    steps = above / (outer * inner)
    far = is_far.choose(x, x + _FAR)
    inverse = x.like(1) / far
    series = polynomial(inverse * inverse, [b / (2 * k + 2) for k, b in enumerate(_BERNOULLI)])
    result = [log(far) - inverse * multiply_add(inverse, series, 0.5) - is_far.choose(0, steps)]
    with x.code.when((signed < 0).any(), result):
        turn = signed - signed.intrinsic("rint")
        reflected = result[0] - x.like(math.pi) / from_c("tan", turn * math.pi)
        result[0] = (signed < 0).choose((turn == 0).choose(math.nan, reflected), result[0])
    return as_float(result[0], given.dtype)


_CURVES: dict[str, Callable[..., Any]] = {
    "erfcx": lambda special, u: special.erfcx(4 / u - 4) / u,
    "i0e": lambda special, u: special.i0e(4 / u - 4) / u**0.5,
    "i1e": lambda special, u: special.i1e(4 / u - 4) / u**1.5 / (4 / u - 4),
}
KERNELS: dict[str, Callable[..., Val]] = {
    **{function.__name__: function for function in (erfcx, erfc, log_ndtr, logit, gammaln)},
    **{name: functools.partial(_bessel, name) for name in ("i0e", "i1e")},
    "psi": digamma,
    "ndtr": lambda x: erfc(-x, 0.5) * 0.5,
    "erfinv": lambda x: _erfinv(x, (1 - x) * (1 + x)),
    "ndtri": lambda p: _erfinv(2 * p - 1, 4 * p * (1 - p)) * 2**0.5,
}
