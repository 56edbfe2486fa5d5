"""Powers and hyperbolic functions on whole vectors, made from the parts of exp and log."""

import math

import numpy as np

from ..ir import FLOAT64
from . import functions as base
from .functions import LN2_HEAD, LN2_TAIL, as_float, from_c, multiply_add, unless_rare
from .registers import Val

LARGEST_LOGARITHM = 32  # of a power, past which the error in that logarithm would show


def power(x: Val, y: Val) -> Val:
    """exp(y * log(x)), with the exponent kept in two parts. Whole powers must be exact."""
    if x.lanes == 1 or not x.code.has_fma:
        return from_c("pow", x, y)
    a, b = as_float(x, FLOAT64), as_float(y, FLOAT64)
    high, low = _long_log(a)
    exponent = b * high
    lost = multiply_add(b, low, b.intrinsic("fma", high, -exponent))
    q, n = base.exp_parts(exponent)
    result = (multiply_add(lost, q + 1, q) + 1) * base.two_to(n, FLOAT64)
    is_normal = (a >= np.finfo(FLOAT64).smallest_normal) & (a < math.inf)
    is_usual = is_normal & (_size(exponent) <= LARGEST_LOGARITHM) & (b != b.intrinsic("trunc"))
    return unless_rare(is_usual, as_float(result, x.dtype), "pow", x, y)


def _long_log(x: Val) -> tuple[Val, Val]:
    """The logarithm, and what rounding took from it."""
    f, whole = base.log_parts(x)
    divisor = f + 2
    s = f / divisor  # log(1 + f) = 2 artanh(s)
    left_over = (-s).intrinsic("fma", divisor, f) - s * (f - (divisor - 2))
    square = s * s
    rest = s * square * base.polynomial(square, [2 / (2 * k + 3) for k in range(11)])
    small = multiply_add(left_over, 1 - s + square, multiply_add(whole, LN2_TAIL, rest))
    large, lost = _two_sum(whole * LN2_HEAD, s + s)
    return _two_sum(large, small + lost)


def _two_sum(larger: Val, smaller: Val) -> tuple[Val, Val]:
    total = larger + smaller
    return total, smaller - (total - larger)


def _size(x: Val) -> Val:
    return x.intrinsic("fabs")


def sinh(x: Val) -> Val:
    grown = base.moderate_expm1(_size(x))
    result = ((grown + grown / (grown + 1)) * 0.5).intrinsic("copysign", x)
    return unless_rare(_size(x) < 80, result, "sinh", x)


def cosh(x: Val) -> Val:
    grown = base.moderate_expm1(_size(x)) + 1
    return unless_rare(_size(x) < 80, (grown + x.like(1) / grown) * 0.5, "cosh", x)


def arcsinh(x: Val) -> Val:
    square = x * x
    result = base.log1p(_size(x) + square / ((square + 1).intrinsic("sqrt") + 1))
    return unless_rare(square < math.inf, result.intrinsic("copysign", x), "asinh", x)


def hypot(x: Val, y: Val) -> Val:
    limits, square = np.finfo(x.dtype), multiply_add(x, x, y * y)
    is_usual = (square > limits.smallest_normal / limits.eps) & (square < math.inf)
    return unless_rare(is_usual, square.intrinsic("sqrt"), "hypot", x, y)
