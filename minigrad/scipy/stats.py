"""Distributions, as in `scipy.stats`: `norm.logpdf(x, loc, scale)` or `norm(loc, scale).logpdf(x)`.

As in SciPy, a log-density is -inf outside the support, and NaN for parameters out of range.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, cast

import numpy as np

from .. import ops
from ..core.advice import Function
from ..core.arrays import FLOAT32, FLOAT64, as_floats, holds
from ..core.presuming import presumed
from ..core.standin import Array
from .dtypes import common_dtype, in_one_dtype
from .linalg import solve_triangular
from .special import betaln, gammaln, log_ndtr, ndtr, xlog1py, xlogy

_LOG_ROOT_2PI = math.log(2 * math.pi) / 2
_LARGE = 1e4
_quietly = np.errstate(all="ignore")  # a formula is also taken where it does not hold


class _Distribution:
    def __init__(self, *parameters: Array, **named: Array) -> None:
        for name in dir(type(self)):
            if not name.startswith("_"):
                method = getattr(type(self), name)
                setattr(self, name, functools.partial(_at, method, parameters, named))


def _at(method: Callable[..., Array], parameters: Any, named: Any, x: Array) -> Array:
    return method(x, *parameters, **named)


class _Continuous(_Distribution):
    logpdf: Callable[..., Array]

    @classmethod
    def pdf(cls, *args: Array, **named: Array) -> Array:
        return np.exp(cls.logpdf(*args, **named))


class _Discrete(_Distribution):
    logpmf: Callable[..., Array]
    _by_powers: Callable[..., Array]  # the chance itself, for where it is 0

    @classmethod
    def pmf(cls, *args: Array, **named: Array) -> Array:
        logarithm = cls.logpmf(*args, **named)
        if presumed(logarithm != -np.inf):
            return np.exp(logarithm)
        # At p = 0, say, the slope of `exp(k * log(p))` is 0 * inf, but that of `p**k` is right.
        return ops.where(logarithm == -np.inf, cls._by_powers(*args, **named), np.exp(logarithm))


def _standard(x: Array, loc: Array, scale: Array, *shapes: Array) -> list[Array]:
    """`(x - loc) / scale`, the scale and the shapes. A scale that is not positive becomes NaN."""
    x, loc, scale, *rest = in_one_dtype(x, loc, scale, *shapes)
    scale = _positive(scale)
    return [(x - loc) / scale, scale, *map(_positive, rest)]


def _positive(x: Array) -> Array:
    return ops.where(x > 0, x, np.nan)


def _unless(is_outside: Array, inside: Array, *parameters: Array, fill: float = -np.inf) -> Array:
    """`fill` outside the support. A NaN among the parameters stays NaN there too."""
    for parameter in parameters:
        is_outside = is_outside & (parameter == parameter)
    return ops.where(is_outside, fill, inside)


def _counts(k: Array, loc: Array, *parameters: Array) -> list[Array]:
    """`k - loc`, where that is no count, and the parameters."""
    k, loc, *rest = in_one_dtype(k, loc, *parameters)
    k = k - loc
    return [k, (k < 0) | (k > np.floor(k)), *rest]


def _power_times(base: Array, count: Array, log_rest: Array, is_outside: Array) -> Array:
    """`base**count * exp(log_rest)` where the base is 0, and otherwise 0."""
    rest = np.exp(np.minimum(log_rest, 600))  # if this overflowed, 0 times it would be NaN
    return ops.where((base == 0) & (count > 0) & ~is_outside, base**count * rest, 0)


def _in_float64(formula: Function) -> Function:
    """For a formula whose large terms cancel. Its result is float32 if its arguments are."""

    @functools.wraps(formula)
    @_quietly
    def wide(*args: Array, **named: Array) -> Array:
        dtype = common_dtype(*args, *named.values())
        named = {name: as_floats(x, FLOAT64) for name, x in named.items()}
        return as_floats(formula(*(as_floats(x, FLOAT64) for x in args), **named), dtype)

    return cast(Function, wide)


def _when_large(size: Array, usual: Array, careful: Callable[[], Array]) -> Array:
    """The usual formula has terms near `size * log(size)`, which leave the sum too few digits."""
    is_large = (size > _LARGE) & (size < np.inf)
    return usual if presumed(~is_large) else ops.where(is_large, careful(), usual)


def _gamma_at(z: Array, a: Array) -> Array:
    """The gamma log-density, by Stirling's series, where little cancels (Loader, 2000)."""
    k = ops.where(a > 100, a - 1, 100)
    excess = (z - k) / k
    logarithm = ops.where(excess > -0.5, np.log1p(excess), np.log(z / k))
    series = (1 / 12 - (1 / 360 - 1 / 1260 / k / k) / k / k) / k
    far = k * (logarithm - excess) - series - np.log(k) / 2 - _LOG_ROOT_2PI
    return ops.where(a > 100, far, xlogy(a - 1, z) - z - gammaln(a))


def _beta_at(z: Array, a: Array, b: Array) -> Array:
    """The beta log-density, as that of two gamma variables whose sum is given."""
    total = a + b
    both = _gamma_at(total * z, a) + _gamma_at(total * (1 - z), b)
    return both - _gamma_at(total, total) + np.log(total)


class norm(_Continuous):
    """The normal distribution.

    >>> mg.scipy.stats.norm.logpdf(1.0, Value(1.0), 2.0).data
    -1.612085...
    """

    @staticmethod
    def logpdf(x: Array, loc: Array = 0, scale: Array = 1) -> Array:
        """The logarithm of the density."""
        z, scale = _standard(x, loc, scale)
        return np.square(z) / -2 - (np.log(scale) + _LOG_ROOT_2PI)

    @staticmethod
    def cdf(x: Array, loc: Array = 0, scale: Array = 1) -> Array:
        """The chance of `x` or less."""
        return ndtr(_standard(x, loc, scale)[0])

    @staticmethod
    def logcdf(x: Array, loc: Array = 0, scale: Array = 1) -> Array:
        """The logarithm of the chance of `x` or less."""
        return log_ndtr(_standard(x, loc, scale)[0])

    @staticmethod
    def logsf(x: Array, loc: Array = 0, scale: Array = 1) -> Array:
        """The logarithm of the chance of more than `x`."""
        return log_ndtr(-_standard(x, loc, scale)[0])


class t(_Continuous):
    """Student's t distribution.

    >>> mg.scipy.stats.t.logpdf(0.0, Value(1.0)).data
    -1.144729...
    """

    @staticmethod
    @_in_float64
    def logpdf(x: Array, df: Array, loc: Array = 0, scale: Array = 1) -> Array:
        """The logarithm of the density."""
        z, scale, df = _standard(x, loc, scale, df)
        square, constant = np.square(z), betaln(df / 2, 0.5) + np.log(df) / 2
        heavy = (df + 1) / -2 * np.log1p(square / df) - constant
        return ops.where(df == np.inf, square / -2 - _LOG_ROOT_2PI, heavy) - np.log(scale)


class laplace(_Continuous):
    """The Laplace distribution.

    >>> mg.scipy.stats.laplace.logpdf(Value(3.0), scale=0.5).data
    -6.0
    """

    @staticmethod
    def logpdf(x: Array, loc: Array = 0, scale: Array = 1) -> Array:
        """The logarithm of the density."""
        z, scale = _standard(x, loc, scale)
        return -abs(z) - np.log(2 * scale)


class expon(_Continuous):
    """The exponential distribution, whose rate is `1 / scale`.

    >>> mg.scipy.stats.expon.logpdf(Value([2.0, -1.0])).data
    array([ -2., -inf])
    """

    @staticmethod
    def logpdf(x: Array, loc: Array = 0, scale: Array = 1) -> Array:
        """The logarithm of the density."""
        z, scale = _standard(x, loc, scale)
        return _unless(z < 0, -z - np.log(scale))

    @staticmethod
    def logsf(x: Array, loc: Array = 0, scale: Array = 1) -> Array:
        """The logarithm of the chance of more than `x`."""
        return -ops.relu(_standard(x, loc, scale)[0])


class gamma(_Continuous):
    """The gamma distribution, of shape `a`.

    >>> mg.scipy.stats.gamma.logpdf(1.0, Value(2.0)).data
    -1.0
    """

    @staticmethod
    @_in_float64
    def logpdf(x: Array, a: Array, loc: Array = 0, scale: Array = 1) -> Array:
        """The logarithm of the density."""
        z, scale, a = _standard(x, loc, scale, a)
        inside = _when_large(a, xlogy(a - 1, z) - z - gammaln(a), lambda: _gamma_at(z, a))
        return _unless(z < 0, inside - np.log(scale), a)


class beta(_Continuous):
    """The beta distribution.

    >>> mg.scipy.stats.beta.logpdf(0.5, Value(2.0), 2.0).data
    0.405465...
    """

    @staticmethod
    @_in_float64
    def logpdf(x: Array, a: Array, b: Array, loc: Array = 0, scale: Array = 1) -> Array:
        """The logarithm of the density."""
        z, scale, a, b = _standard(x, loc, scale, a, b)
        inside = xlogy(a - 1, z) + xlog1py(b - 1, -z) - betaln(a, b)
        inside = _when_large(a + b, inside, lambda: _beta_at(z, a, b)) - np.log(scale)
        return _unless((z < 0) | (z > 1), inside, a, b)


class lognorm(_Continuous):
    """The distribution whose logarithm is normal, with mean `log(scale)` and deviation `s`.

    >>> mg.scipy.stats.lognorm.logpdf(1.0, Value(1.0)).data
    -0.918938...
    """

    @staticmethod
    @_quietly
    def logpdf(x: Array, s: Array, loc: Array = 0, scale: Array = 1) -> Array:
        """The logarithm of the density."""
        z, scale, s = _standard(x, loc, scale, s)
        logarithm = np.log(z)
        inside = norm.logpdf(logarithm, 0, s) - logarithm - np.log(scale)
        return _unless((z <= 0) | (z == np.inf), inside, s)


class weibull_min(_Continuous):
    """The Weibull distribution, of shape `c`.

    >>> mg.scipy.stats.weibull_min.logsf(3.0, Value(2.0)).data
    -9.0
    """

    @staticmethod
    @_quietly
    def logpdf(x: Array, c: Array, loc: Array = 0, scale: Array = 1) -> Array:
        """The logarithm of the density."""
        z, scale, c = _standard(x, loc, scale, c)
        return _unless(z < 0, np.log(c / scale) + xlogy(c - 1, z) - z**c, c)

    @staticmethod
    @_quietly
    def logsf(x: Array, c: Array, loc: Array = 0, scale: Array = 1) -> Array:
        """The logarithm of the chance of more than `x`."""
        z, _, c = _standard(x, loc, scale, c)
        inside = ops.where(c == c, -(z**c), c)  # 1 ** NaN would hide a bad shape
        return _unless(z <= 0, inside, c, fill=0)


class bernoulli(_Discrete):
    """The distribution of one trial, which gives 1 with chance `p`.

    >>> mg.scipy.stats.bernoulli.logpmf(1, Value(0.5)).data
    -0.693147...
    """

    @staticmethod
    @_quietly
    def logpmf(k: Array, p: Array, loc: Array = 0) -> Array:
        """The logarithm of the chance of `k`."""
        k, is_no_count, p = _counts(k, loc, p)
        p = ops.where((p >= 0) & (p <= 1), p, np.nan)
        return _unless(is_no_count | (k > 1), xlogy(k, p) + xlog1py(1 - k, -p), p)

    @staticmethod
    def _by_powers(k: Array, p: Array, loc: Array = 0) -> Array:
        return binom._by_powers(k, 1, p, loc)


class binom(_Discrete):
    """The number of successes in `n` trials, each with chance `p`.

    >>> mg.scipy.stats.binom.logpmf(1, 2, Value(0.5)).data
    -0.693147...
    """

    @staticmethod
    @_in_float64
    def logpmf(k: Array, n: Array, p: Array, loc: Array = 0) -> Array:
        """The logarithm of the chance of `k`."""
        k, is_no_count, n, p = _counts(k, loc, n, p)
        p = ops.where((p >= 0) & (p <= 1) & (n >= 0) & (n == np.floor(n)), p, np.nan)
        ways = gammaln(n + 1) - (gammaln(k + 1) + gammaln(n - k + 1))
        inside = ways + xlogy(k, p) + xlog1py(n - k, -p)
        inside = _when_large(n, inside, lambda: _beta_at(p, k + 1, n - k + 1) - np.log1p(n))
        return _unless(is_no_count | (k > n), inside, p)

    @staticmethod
    @_in_float64
    def _by_powers(k: Array, n: Array, p: Array, loc: Array = 0) -> Array:
        k, is_no_count, n, p = _counts(k, loc, n, p)
        k, p = ops.where(p == 1, n - k, k), ops.where(p == 1, 1 - p, p)  # there, count the failures
        rest = xlog1py(n - k, -p) - betaln(k + 1, n - k + 1) - np.log1p(n)
        return _power_times(p, k, rest, is_no_count | (k > n))


class poisson(_Discrete):
    """The Poisson distribution, of mean `mu`.

    >>> mg.scipy.stats.poisson.logpmf(0, Value(2.0)).data
    -2.0
    """

    @staticmethod
    @_in_float64
    def logpmf(k: Array, mu: Array, loc: Array = 0) -> Array:
        """The logarithm of the chance of `k`."""
        k, is_no_count, mu = _counts(k, loc, mu)
        mu = ops.where(mu >= 0, mu, np.nan)
        inside = _when_large(k, xlogy(k, mu) - gammaln(k + 1) - mu, lambda: _gamma_at(mu, k + 1))
        return _unless(is_no_count, inside, mu)

    @staticmethod
    @_in_float64
    def _by_powers(k: Array, mu: Array, loc: Array = 0) -> Array:
        k, is_no_count, mu = _counts(k, loc, mu)
        return _power_times(mu, k, -mu - gammaln(k + 1), is_no_count)


class nbinom(_Discrete):
    """The number of failures before success number `n`, where each trial succeeds with chance `p`.

    >>> mg.scipy.stats.nbinom.logpmf(0, Value(1.0), 0.5).data
    -0.693147...
    """

    @staticmethod
    @_in_float64
    def logpmf(k: Array, n: Array, p: Array, loc: Array = 0) -> Array:
        """The logarithm of the chance of `k`."""
        k, is_no_count, n, p = _counts(k, loc, n, p)
        n, p = _positive(n), ops.where((p > 0) & (p <= 1), p, np.nan)
        ways = gammaln(n + k) - gammaln(k + 1) - gammaln(n)
        inside = ways + n * np.log(p) + xlog1py(k, -p)
        inside = _when_large(n + k, inside, lambda: _beta_at(p, n, k + 1) + np.log(p / (n + k)))
        return _unless(is_no_count, inside, n, p)

    @staticmethod
    @_in_float64
    def _by_powers(k: Array, n: Array, p: Array, loc: Array = 0) -> Array:
        k, is_no_count, n, p = _counts(k, loc, n, p)
        return _power_times(1 - p, k, n * np.log(p) - betaln(n, k + 1) - np.log(n + k), is_no_count)


class multivariate_normal(_Continuous):
    """The normal distribution of vectors, which lie along the last axis of `x`.

    `cov` is a number, a diagonal, or a positive definite matrix whose lower triangle is read.

    >>> mg.scipy.stats.multivariate_normal.logpdf([0.0, 0.0], cov=Value(np.eye(2))).data
    -1.837877...
    """

    @staticmethod
    def logpdf(x: Array, mean: Array = None, cov: Array = 1) -> Array:
        """The logarithm of the density."""
        has_mean = mean is not None
        x, mean, cov = in_one_dtype(x, mean if has_mean else 0, cov)
        size = mean.size if has_mean else len(cov) if cov.ndim else 1
        x = x.reshape(-1, 1) if size == 1 and x.ndim < 2 else ops.reshape(x, x.shape or 1)
        fits = mean.ndim < 2 and x.shape[-1] in (1, size)
        if not fits or cov.shape not in ((), (size,), (size, size)):
            raise ValueError(
                f"for vectors of {size}, x needs a last axis of {size}, the mean shape ({size},) "
                f"and cov ({size}, {size}), not shapes {x.shape}, {mean.shape} and {cov.shape}"
            )
        root = ops.cholesky(cov if cov.ndim == 2 else np.eye(size, dtype=cov.dtype) * cov)
        rows = ops.broadcast_to(x, (*x.shape[:-1], size)).reshape(-1, size) - mean
        squares = np.square(solve_triangular(root, rows.T, lower=True)).sum(axis=0)
        constant = np.log(ops.diagonal(root)).sum() + size * _LOG_ROOT_2PI
        return (squares / -2 - constant).reshape([n for n in x.shape[:-1] if n != 1])[()]


class dirichlet(_Continuous):
    """The Dirichlet distribution. Shares lie along the first axis of `x`, the last one optional.

    As in SciPy, shares that are not on the simplex are an error.

    >>> mg.scipy.stats.dirichlet.logpdf([0.5, 0.5], Value([2.0, 2.0])).data
    0.405465...
    """

    @staticmethod
    def logpdf(x: Array, alpha: Array) -> Array:
        """The logarithm of the density."""
        x, alpha = in_one_dtype(x, alpha)
        if alpha.ndim != 1 or x.ndim not in (1, 2) or len(alpha) - len(x) not in (0, 1):
            raise ValueError(
                f"alpha must be a vector, with an entry for each row of x or one more, but their "
                f"shapes are {alpha.shape} and {x.shape}"
            )
        if len(x) < len(alpha):
            x = ops.concatenate([x, 1 - x.sum(axis=0, keepdims=True)])
        alpha = alpha.reshape(-1, *[1] * (x.ndim - 1))
        if not holds(alpha > 0):
            raise ValueError("every entry of alpha must be positive")
        is_whole = abs(x.sum(axis=0) - 1) <= (1e-5 if x.dtype == FLOAT32 else 1e-9)
        if not holds(is_whole & ((x > 0) | ((x == 0) & (alpha >= 1)))):
            raise ValueError("x must sum to 1, and be positive, or 0 where alpha is 1 or more")
        dtype, x, alpha = x.dtype, as_floats(x, FLOAT64), as_floats(alpha, FLOAT64)
        total = alpha.sum()

        @_quietly
        def careful() -> Array:
            parts = _gamma_at(total * x, alpha) + (total * x - alpha)
            return parts.sum(axis=0) - _gamma_at(total, total) + (len(x) - 1) * np.log(total)

        usual = xlogy(alpha - 1, x).sum(axis=0) + gammaln(total) - gammaln(alpha).sum()
        return as_floats(ops.squeeze(_when_large(total, usual, careful)), dtype)
