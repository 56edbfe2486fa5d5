"""exp, log and their kin on whole vectors, which the C library would take lane by lane.

Each reduces its argument to a small range, sums a short series there, and scales back.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..ir import FLOAT64
from .code import Val


def _by_width(x: Val, single: Any, double: Any) -> Any:
    return single if x.dtype.itemsize == 4 else double


def _bits(x: Val) -> Val:
    return x.convert("bitcast", f"i{x.dtype.itemsize}")


def multiply_add(x: Val, y: Any, z: Any) -> Val:
    return x.intrinsic("fmuladd", y, z)


def polynomial(x: Val, coefficients: Sequence[float]) -> Val:
    if x.dtype == FLOAT64 and len(coefficients) >= 10:  # two halves need not wait for each other
        square = x * x
        odd, even = (polynomial(square, coefficients[first::2]) for first in (1, 2))
        return multiply_add(multiply_add(even, x, odd), x, coefficients[0])
    total = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = multiply_add(total, x, coefficient)
    return total


def _clamped(x: Val, low: float, high: float) -> Val:
    """NaN stays NaN, because it fails both tests."""
    x = (x < low).choose(low, x)
    return (x > high).choose(high, x)


def _nearest(x: Val, scale: float) -> tuple[Val, Val]:
    """`x * scale` rounded, as a float and as an integer. Adding a huge number does the rounding."""
    huge = x.like(1.5 * 2.0 ** np.finfo(x.dtype).nmant)
    shifted = multiply_add(x, scale, huge)
    return shifted - huge, _bits(shifted) - _bits(huge)


def two_to(n: Val, dtype: np.dtype) -> Val:
    limits = np.finfo(dtype)
    return ((n + (limits.maxexp - 1)) << limits.nmant).convert("bitcast", dtype)


# log 2 in two parts. The first has so few bits that its product with an exponent is exact.
LN2_HEAD = 2839 / 4096
LN2_TAIL = 3.1946184945309417232121458e-05


def exp_parts(x: Val) -> tuple[Val, Val]:
    """q and the integer n for which exp(x) = (1 + q) * 2**n."""
    whole, n = _nearest(x, 1 / math.log(2))
    r = multiply_add(whole, -LN2_TAIL, multiply_add(whole, -LN2_HEAD, x))
    series = [1 / math.factorial(k) for k in range(2, _by_width(x, 8, 14))]
    return multiply_add(r * r, polynomial(r, series), r), n


def exp(x: Val) -> Val:
    lowest, highest = _by_width(x, (-104, 89), (-746, 710))
    vanishes = x < lowest  # computed as exp(0), since an underflow is slow on many processors
    q, n = exp_parts(vanishes.choose(0, (x > highest).choose(highest, x)))
    half = n >> 1  # 2**n itself may be out of range when the result is not
    root = two_to(half, x.dtype)
    return vanishes.choose(0, multiply_add(q, root, root) * two_to(n - half, x.dtype))


def exp2(x: Val) -> Val:
    whole, n = _nearest(x, 1)
    series = [math.log(2) ** k / math.factorial(k) for k in range(_by_width(x, 8, 14))]
    result = polynomial(x - whole, series) * two_to(n, x.dtype)
    return unless_rare(abs(x) < _by_width(x, 126, 1022), result, "exp2", x)


def moderate_expm1(x: Val) -> Val:
    q, n = exp_parts(x)
    scale = two_to(n, x.dtype)
    return multiply_add(q, scale, scale - 1)


def expm1(x: Val) -> Val:
    moderate = moderate_expm1(_clamped(x, -40, 40)).intrinsic("copysign", x)
    return (x > 40).choose(exp(x), moderate)


def tanh(x: Val) -> Val:
    size = abs(x)
    grown = moderate_expm1((size > 20).choose(40, size + size))
    return (grown / (grown + 2)).intrinsic("copysign", x)


def log_parts(x: Val, doublings: Any = 0) -> tuple[Val, Val]:
    """f and n for which x = (1 + f) * 2**n, with 1 + f between the roots of a half and of two."""
    limits, least = np.finfo(x.dtype), _bits(x.like(math.sqrt(0.5)))
    bits, huge = _bits(x) + (_bits(x.like(1)) - least), 2.0**limits.nmant
    f = ((bits & (2**limits.nmant - 1)) + least).convert("bitcast", x.dtype) - 1
    # As the last bits of a huge number, the exponent needs no conversion, which AVX2 lacks.
    n = (bits.op("lshr", limits.nmant) | _bits(x.like(huge))).convert("bitcast", x.dtype)
    return f, n - (x.like(doublings) + (huge + limits.maxexp - 1))


def _log_of_normal(x: Val, doublings: Any = 0) -> Val:
    """The logarithm of what `x` was before it was doubled so many times."""
    f, whole = log_parts(x, doublings)
    s = f / (f + 2)  # log(1 + f) = 2 artanh(s)
    square = s * s
    rest = square * polynomial(square, [2 / (2 * k + 3) for k in range(_by_width(x, 4, 10))])
    small = multiply_add(s, rest - f, multiply_add(whole, LN2_TAIL, f))
    return multiply_add(whole, LN2_HEAD, small)


def _has_an_edge(x: Val) -> Val:
    """Whether any lane is other than a positive, normal number."""
    return (~((x >= np.finfo(x.dtype).smallest_normal) & (x < math.inf))).any()


def _with_limits(x: Val, has_an_edge: Val, result: Val) -> Val:
    """The `result` of log(x), but -inf at 0, NaN below, and `x` itself at NaN and inf."""
    chosen = [result]
    with x.code.when(has_an_edge, chosen):
        special = (x == 0).choose(-math.inf, (x < 0).choose(math.nan, x))
        chosen[0] = ((x > 0) & (x < math.inf)).choose(result, special)
    return chosen[0]


def log(x: Val) -> Val:
    limits, normal = np.finfo(x.dtype), [x, x.like(0)]
    with x.code.when(has_an_edge := _has_an_edge(x), normal):
        is_tiny, places = x < limits.smallest_normal, limits.nmant
        normal[:] = is_tiny.choose(x * 2.0**places, x), is_tiny.choose(x.like(places), 0)
    return _with_limits(x, has_an_edge, _log_of_normal(*normal))


def log1p(x: Val) -> Val:
    rounded = x + 1
    near = _log_of_normal(rounded) + (x - (rounded - 1)) / rounded
    return _with_limits(rounded, _has_an_edge(rounded), near.intrinsic("copysign", x))


def log_to(base: int, x: Val) -> Val:
    """A result that is nearly whole comes from the C library, which makes it exact."""
    result = log(x) * getattr(math, f"log{base}")(math.e)
    is_usual = abs(result - result.intrinsic("rint")) > 1e-4
    return unless_rare(is_usual, result, f"log{base}", x)


def from_c(name: str, *args: Val) -> Val:
    """The C library's function of doubles, called on each lane in turn."""
    x, wide = args[0], [as_float(arg, FLOAT64) for arg in args]
    lanes = [x.code.call(name, [w.lane(i) for w in wide], FLOAT64) for i in range(x.lanes)]
    return as_float(x.code.vector(lanes, x.lanes), x.dtype)


def unless_rare(is_usual: Val, result: Val, name: str, *args: Val) -> Val:
    """`result`, but the C library's answer in any lane that is not usual."""
    chosen = [result]
    with result.code.when((~is_usual).any(), chosen):
        chosen[0] = is_usual.choose(result, from_c(name, *args))
    return chosen[0]


def as_float(x: Val, dtype: np.dtype) -> Val:
    return x if x.dtype == dtype else x.convert("fpext" if dtype == FLOAT64 else "fptrunc", dtype)


# The first 128 bits of pi / 2, in pieces. Below 2**20 quarter turns, taking off the first two is
# exact, and so is the product with the third.
_HALF_PI = [
    0xC90FDAA22168C234C4C6628B80DC1CD1 % 2**high // 2**low * 2.0 ** (low - 127)
    for high, low in [(128, 96), (96, 74), (74, 41), (41, 0)]
]


def _in_quarter_turns(x: Val) -> tuple[Val, Val]:
    """r and the integer n for which x = r + n * pi / 2."""
    r = as_float(x, FLOAT64)
    whole, n = _nearest(r, 2 / math.pi)
    for piece in _HALF_PI[: _by_width(x, 3, 4)]:
        r = multiply_add(whole, -piece, r)
    return as_float(r, x.dtype), n


def sine(x: Val, quarter_turns: int) -> Val:
    """sin(x + quarter_turns * pi / 2)."""
    r, n = _in_quarter_turns(x)
    n, square, terms = n + quarter_turns, r * r, range(1, _by_width(x, 6, 9))
    odd = polynomial(square, [(-1) ** k / math.factorial(2 * k + 1) for k in terms])
    even = polynomial(square, [(-1) ** k / math.factorial(2 * k) for k in terms])
    odd = multiply_add(r * square, odd, r).intrinsic("copysign", r)
    near = ((n & 1) == 0).choose(odd, multiply_add(square, even, 1))
    result = ((n & 2) == 0).choose(near, -near)
    return unless_rare(~(abs(x) > 1e6), result, ("sin", "cos")[quarter_turns], x)


def tan(x: Val) -> Val:
    """r + (sin(r) - r * cos(r)) / cos(r), in which the series' rounding hardly shows."""
    r, n = _in_quarter_turns(x)
    square, terms = r * r, range(_by_width(x, 5, 9))
    above = polynomial(square, [(-1) ** k * (2 * k + 2) / math.factorial(2 * k + 3) for k in terms])
    below = polynomial(square, [(-1) ** k / math.factorial(2 * k) for k in terms])
    near = multiply_add(r * square, above / below, r)
    return unless_rare(~(abs(x) > 1e6), ((n & 1) == 0).choose(near, x.like(-1) / near), "tan", x)


def _angle(y: Val, x: Val) -> Val:
    """arctan(y / x), where neither is negative. It is measured from the nearest eighth turn."""
    is_low, is_high = ~(y > x * 0.5), y > x * 2
    above, below = is_high.choose(-x, y - x), is_high.choose(y, y + x)
    t = is_low.choose(y, above) / is_low.choose(x, below)
    terms = [(-1) ** k / (2 * k + 1) for k in range(1, _by_width(x, 11, 25))]
    start = is_low.choose(0, is_high.choose(math.pi / 2, x.like(math.pi / 4)))
    return start + multiply_add(t * t * t, polynomial(t * t, terms), t)


def arctan(x: Val) -> Val:
    return _angle(abs(x), x.like(1)).intrinsic("copysign", x)


def arctan2(y: Val, x: Val) -> Val:
    angle, size = _angle(abs(y), abs(x)), abs(x) + abs(y)
    result = (x < 0).choose(math.pi - angle, angle).intrinsic("copysign", y)
    return unless_rare((size > 1e-30) & (size < math.inf), result, "atan2", y, x)


def arcsin(x: Val) -> Val:
    return _angle(abs(x), ((1 - x) * (1 + x)).intrinsic("sqrt")).intrinsic("copysign", x)


def arccos(x: Val) -> Val:
    return arctan2(((1 - x) * (1 + x)).intrinsic("sqrt"), x)


def fmod(x: Val, y: Val) -> Val:
    """If the rounded quotient is right, a fused product leaves the exact remainder."""
    if not x.code.has_fma:
        return from_c("fmod", x, y)
    rest = (-abs(x / y).intrinsic("trunc")).intrinsic("fma", abs(y), abs(x))
    return unless_rare((rest >= 0) & (rest < abs(y)), rest.intrinsic("copysign", x), "fmod", x, y)


@functools.cache
def _erf_series() -> tuple[list[float], list[float]]:
    """Polynomials for erf(x) / x in x**2 below 1, and for erfc(x)**0.25 in x - 2 from 1 to 4."""

    def fitted(function: Any, degree: int, domain: list[float]) -> list[float]:
        series = np.polynomial.Chebyshev.interpolate(np.vectorize(function), degree, domain)
        return list(series.convert(kind=np.polynomial.Polynomial).coef)

    near = fitted(lambda t: math.erf(t**0.5) / t**0.5, 6, [0, 1])
    return near, fitted(lambda t: math.erfc(t + 2) ** 0.25, 10, [-1, 2])


def erf_single(x: Val) -> Val:
    near, far = _erf_series()
    size = _clamped(abs(x), 0, 4)
    root = polynomial(size - 2, far)
    square = root * root
    outer = multiply_add(-square, square, 1)
    return (size < 1).choose(size * polynomial(size * size, near), outer).intrinsic("copysign", x)


LARGEST_LOGARITHM = 32  # of a power, past which the error in that logarithm would show


def power(x: Val, y: Val) -> Val:
    """exp(y * log(x)), with the exponent kept in two parts. Whole powers must be exact."""
    if x.lanes == 1 or not x.code.has_fma:
        return from_c("pow", x, y)
    a, b = as_float(x, FLOAT64), as_float(y, FLOAT64)
    high, low = _long_log(a)
    exponent = b * high
    lost = multiply_add(b, low, b.intrinsic("fma", high, -exponent))
    q, n = exp_parts(exponent)
    result = (multiply_add(lost, q + 1, q) + 1) * two_to(n, FLOAT64)
    is_normal = (a >= np.finfo(FLOAT64).smallest_normal) & (a < math.inf)
    is_zero = (a == 0) & (b > 0)  # which a relu makes too common to leave to the C library
    result = is_zero.choose(0, result)
    is_usual = is_zero | (is_normal & (abs(exponent) <= LARGEST_LOGARITHM))
    is_usual = is_usual & (b != b.intrinsic("trunc"))
    return unless_rare(is_usual, as_float(result, x.dtype), "pow", x, y)


def fixed_power(x: Val, exponent: float) -> Val:
    """A power to a whole or half exponent, by products that carry their rounding errors along."""
    if not x.code.has_fma:
        return power(x, x.like(exponent))
    base = as_float(x, FLOAT64)
    error, count = base.like(0), int(abs(exponent) * (2 if exponent % 1 else 1))
    if exponent % 1:
        root = half_power(base)
        base, error = root, (-root).intrinsic("fma", root, base) / (root + root)
    if exponent < 0:  # first, so that no product overflows unless the result does
        inverse = base.like(1) / base
        missed = (-base).intrinsic("fma", inverse, 1) - error * inverse
        base, error = inverse, missed * inverse
    high, low = base, error
    for bit in f"{count:b}"[1:]:
        for factor, its_error in [(high, low), (base, error)][: 1 + int(bit)]:
            product = high * factor
            lost = multiply_add(high, its_error, high.intrinsic("fma", factor, -product))
            high, low = product, multiply_add(low, factor, lost)
    if x.dtype != FLOAT64:  # the errors are too small to show, and their code is dropped
        return as_float(high, x.dtype)
    return (abs(low) < abs(high)).choose(high + low, high)  # which fails at 0, infinity and NaN


def half_power(x: Val) -> Val:
    """C's pow(x, 0.5)."""
    return (x == -math.inf).choose(math.inf, abs(x.intrinsic("sqrt")))


def _long_log(x: Val) -> tuple[Val, Val]:
    """The logarithm, and what rounding took from it."""
    f, whole = log_parts(x)
    divisor = f + 2
    s = f / divisor  # log(1 + f) = 2 artanh(s)
    left_over = (-s).intrinsic("fma", divisor, f) - s * (f - (divisor - 2))
    square = s * s
    rest = s * square * polynomial(square, [2 / (2 * k + 3) for k in range(11)])
    small = multiply_add(left_over, 1 - s + square, multiply_add(whole, LN2_TAIL, rest))
    large, lost = _two_sum(whole * LN2_HEAD, s + s)
    return _two_sum(large, small + lost)


def _two_sum(larger: Val, smaller: Val) -> tuple[Val, Val]:
    total = larger + smaller
    return total, smaller - (total - larger)


def sinh(x: Val) -> Val:
    grown = moderate_expm1(abs(x))
    result = ((grown + grown / (grown + 1)) * 0.5).intrinsic("copysign", x)
    return unless_rare(abs(x) < 80, result, "sinh", x)


def cosh(x: Val) -> Val:
    grown = moderate_expm1(abs(x)) + 1
    return unless_rare(abs(x) < 80, (grown + x.like(1) / grown) * 0.5, "cosh", x)


def arcsinh(x: Val) -> Val:
    square = x * x
    result = log1p(abs(x) + square / ((square + 1).intrinsic("sqrt") + 1))
    return unless_rare(square < math.inf, result.intrinsic("copysign", x), "asinh", x)


def arccosh(x: Val) -> Val:
    result = log1p(x - 1 + ((x - 1) * (x + 1)).intrinsic("sqrt"))
    return unless_rare((x >= 1) & (x < 1e18), result, "acosh", x)


def cbrt(x: Val) -> Val:
    """A step of Newton's method corrects the logarithm's rounding, so whole roots are exact."""
    size = abs(x)
    root = exp(log(size) * (1 / 3))
    square = root * root
    lost = multiply_add(root, root, -square)  # to the rounding of the square
    excess = multiply_add(lost, root, multiply_add(square, root, -size))
    result = (root - excess / (square * 3)).intrinsic("copysign", x)
    is_usual = (size > _by_width(x, 1e-25, 1e-280)) & (size < _by_width(x, 1e38, 1e308))
    return unless_rare(is_usual, result, "cbrt", x)


def hypot(x: Val, y: Val) -> Val:
    limits, square = np.finfo(x.dtype), multiply_add(x, x, y * y)
    is_usual = (square > limits.smallest_normal / limits.eps) & (square < math.inf)
    return unless_rare(is_usual, square.intrinsic("sqrt"), "hypot", x, y)
