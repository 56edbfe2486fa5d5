"""The incomplete gamma and beta functions, and Student's distribution function.

SciPy gives their values, and the slope by the point is a density. The slopes by the shapes, and
the logarithm of a chance too small for a float, have no closed form. They are integrals over a
tail, taken here as sums over fixed nodes. A sum is made of ops, so it has every derivative.
"""

from collections.abc import Callable

import numpy as np

from ... import ops
from ...core.op import Rule
from ...core.overridables import detached
from ...core.reading import in_one_dtype
from ...core.standin import Array
from .densities import in_float64, log_beta_density, log_gamma_density
from .functions import (
    betaln,
    digamma,
    digamma_less_later,
    gammaln,
    log_expit,
    logit,
    scipys,
    ufunc,
)

_NODES = 80
_FIRST = -3.6  # the first node is exp(-40) widths from the point


class _Tail:
    """The tail at a point that leads away from the middle, as nodes along a first axis.

    A subclass takes a variable `u` that runs over the whole line, and whose log-density is concave.
    """

    def place(self, u: Array, middle: Array, steepness: Array, rates: tuple[Array, Array]) -> None:
        """`steepness` is how fast the log-density changes at `u`, and `rates` at the two ends."""
        self.is_end, self.is_upper = np.isinf(u), u > middle
        width = 1 / detached(steepness)
        reach = 45 * (width + 1 / detached(ops.where(self.is_upper, *rates[::-1])))
        # The trapezoid rule in t. Its terms vanish doubly exponentially at both ends.
        step = (np.log(reach / width) - _FIRST) / (_NODES - 1)
        t = _FIRST + np.arange(_NODES).reshape(-1, *[1] * u.ndim) * step
        distance = width * np.exp(t - np.exp(-t))
        self.u = ops.where(self.is_end, 0, u) + ops.where(self.is_upper, distance, -distance)
        self.log_weights = np.log(step * distance * (1 + np.exp(-t)))

    def log_density(self) -> Array:
        """At the nodes."""
        raise NotImplementedError

    def logarithm(self, upper: bool) -> Array:
        """That of the chance of the upper or the lower tail, or NaN where this is the other."""
        found = ops.logsumexp(self.log_weights + self.log_density(), 0)
        return ops.where(self.is_upper == upper, ops.where(self.is_end, -np.inf, found), np.nan)

    def slope(self, score: Array, below: Array, above: Array) -> Array:
        """That of the chance `below`, by a shape by which the log-density has the slope `score`."""
        mean = (ops.softmax(self.log_weights + self.log_density(), 0) * score).sum(axis=0)
        return ops.where(self.is_end, 0, ops.where(self.is_upper, -above, below) * mean)


class GammaTail(_Tail):
    """For `u = log(x)`."""

    def __init__(self, a: Array, x: Array) -> None:
        self.a, (a, x) = a, ops.broadcast_arrays(a, x)
        near = ops.where((x > 0) & (x < np.inf), x, 1)
        self.place(np.log(x), np.log1p(a), abs(a - near) + np.sqrt(near), (a, np.inf))

    def log_density(self) -> Array:
        return self.a * self.u - np.exp(self.u) - gammaln(self.a)


class BetaTail(_Tail):
    """For `u = logit(x)`."""

    def __init__(self, a: Array, b: Array, x: Array) -> None:
        self.a, self.b, (a, b, x) = a, b, ops.broadcast_arrays(a, b, x)
        steepness = abs(a * (1 - x) - b * x) + np.sqrt((a + b + 2) * x * (1 - x))
        self.place(logit(x), np.log1p(a) - np.log1p(b), steepness, (a, b))

    def log_density(self) -> Array:
        return self.a * log_expit(self.u) + self.b * log_expit(-self.u) - betaln(self.a, self.b)


class StudentTail(_Tail):
    """For `u = arcsinh(t / sqrt(df))`."""

    def __init__(self, df: Array, t: Array) -> None:
        self.df, u = df, np.arcsinh(t / np.sqrt(df))
        self.place(u, 0, df * abs(np.tanh(u)) + np.sqrt(df + 1), (df, df))

    def log_density(self) -> Array:
        return -self.df * _log_cosh(self.u) - betaln(self.df / 2, 0.5)


def _log_cosh(u: Array) -> Array:
    inner = np.log1p(np.square(np.sinh(ops.clip(u, -20, 20)))) / 2
    return inner + ops.relu(u - 20) + ops.relu(-20 - u)


# Below a shape of 1, a tail may hold nearly all the chance, and its score's mean is then lost in
# rounding. So the shape is lifted by 1, and the term that this takes from the chance is put back.
@in_float64
def _gamma_by_a(a: Array, x: Array) -> Array:
    lifts = (a > 0) & (a < 1) & (x > 0) & (x < 1 + a)
    lifted, inner = a + lifts, ops.where(lifts, x, 1)
    tail = GammaTail(lifted, x)
    above = gammaincc(a, ops.where(tail.is_upper, x, 0))  # SciPy is slow at the points left out
    term = np.exp(a * np.log(inner) - inner - gammaln(lifted)) * (np.log(inner) - digamma(lifted))
    slope = tail.slope(tail.u - digamma(lifted), gammainc(lifted, x), above)
    return slope + ops.where(lifts, term, 0)


@in_float64
def _gamma_by_x(a: Array, x: Array) -> Array:
    return ops.where(x == np.inf, 0, np.exp(log_gamma_density(x, a)))


def _beta_by_shape(first: bool) -> Callable[..., Array]:
    @in_float64
    def slope(a: Array, b: Array, x: Array) -> Array:
        is_upper, is_inside = x * (1 + b) > (1 - x) * (1 + a), (x > 0) & (x < 1) & (a > 0) & (b > 0)
        lifts_a, lifts_b = is_inside & ~is_upper & (a < 1), is_inside & is_upper & (b < 1)
        p, q, inner = a + lifts_a, b + lifts_b, ops.where(lifts_a | lifts_b, x, 0.5)
        tail, logs = BetaTail(p, q, x), (np.log(inner), np.log1p(-inner))
        u, own, other = (tail.u, p, q) if first else (-tail.u, q, p)
        shift = digamma_less_later(own, other)
        term = np.exp(a * logs[0] + b * logs[1] - betaln(p, q)) / (a + b)
        term = term * (logs[not first] - shift - 1 / (a + b))
        found = tail.slope(log_expit(u) - shift, betainc(p, q, x), betaincc(p, q, x))
        return found + ops.where(lifts_a, term, ops.where(lifts_b, -term, 0))

    return slope


@in_float64
def _beta_by_x(a: Array, b: Array, x: Array) -> Array:
    return np.exp(log_beta_density(x, a, b))


@in_float64
def _student_by_df(df: Array, t: Array) -> Array:
    tail = StudentTail(df, t)
    score = -_log_cosh(tail.u) - digamma_less_later(df / 2, 0.5) / 2
    shift = ops.where(tail.is_end, 0, _student_by_t(df, t) * t / (2 * df))  # `u` moves with `df`
    return tail.slope(score, stdtr(df, t), stdtr(df, -t)) - shift


@in_float64
def _student_by_t(df: Array, t: Array) -> Array:
    root = np.sqrt(df)
    return np.exp(-(df + 1) * _log_cosh(np.arcsinh(t / root)) - betaln(df / 2, 0.5)) / root


def _rules(sign: int, *slopes: Callable[..., Array]) -> list[Rule]:
    return [lambda g, out, *args, slope=slope: g * (sign * slope(*args)) for slope in slopes]


_OF_GAMMA = _gamma_by_a, _gamma_by_x
_OF_BETA = _beta_by_shape(first=True), _beta_by_shape(first=False), _beta_by_x


@ufunc(*_rules(1, *_OF_GAMMA), steep=True)
def gammainc(a: Array, x: Array) -> Array:
    """The chance of `x` or less, in a gamma distribution of shape `a`.

    >>> mg.grad(mg.scipy.special.gammainc)(1.0, 1.0)
    -0.431729...
    """
    return scipys("gammainc", *in_one_dtype(a, x))


@ufunc(*_rules(-1, *_OF_GAMMA), steep=True)
def gammaincc(a: Array, x: Array) -> Array:
    """`1 - gammainc(a, x)`, accurate for large `x`.

    >>> mg.scipy.special.gammaincc(1.0, Value(100.0)).data
    3.720075...e-44
    """
    a, x = in_one_dtype(a, x)
    below = scipys("gammainc", a, x)
    is_far = ~(below < 0.9)  # elsewhere little cancels, and SciPy's own is far slower
    return np.where(is_far, scipys("gammaincc", a, np.where(is_far, x, 0)), 1 - below)[()]


@ufunc(*_rules(1, *_OF_BETA), steep=True)
def betainc(a: Array, b: Array, x: Array) -> Array:
    """The chance of `x` or less, in a beta distribution of shapes `a` and `b`.

    >>> mg.scipy.special.betainc(Value(2.0), 1.0, 0.5).data
    0.25
    """
    return scipys("betainc", *in_one_dtype(a, b, x))


@ufunc(*_rules(-1, *_OF_BETA), steep=True)
def betaincc(a: Array, b: Array, x: Array) -> Array:
    """`1 - betainc(a, b, x)`, accurate where that is small.

    >>> mg.scipy.special.betaincc(Value(2.0), 1.0, 0.5).data
    0.75
    """
    return scipys("betaincc", *in_one_dtype(a, b, x))


@ufunc(*_rules(1, _student_by_df, _student_by_t))
def stdtr(df: Array, t: Array) -> Array:
    """The chance of `t` or less, in Student's distribution with `df` degrees of freedom.

    >>> mg.scipy.special.stdtr(Value(3.0), 0.0).data
    0.5
    """
    return scipys("stdtr", *in_one_dtype(df, t))
