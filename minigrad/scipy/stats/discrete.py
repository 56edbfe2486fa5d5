"""Distributions of counts."""

from collections.abc import Callable

import numpy as np

from ... import ops
from ...core.overridables import detached
from ...core.presuming import presumed
from ...core.reading import in_one_dtype
from ...core.standin import Array
from ..special import betaln, gammaln, xlog1py, xlogy
from ..special.densities import beta_at, gamma_at, in_float64, quietly, when_large
from .families import Distribution, Tails, beta_tails, gamma_tails, positive, unless


class _Discrete(Distribution):
    logpmf: Callable[..., Array]
    _by_powers: Callable[..., Array]  # the chance itself, for where it is 0

    @classmethod
    def pmf(cls, *args: Array, **named: Array) -> Array:
        logarithm = cls.logpmf(*args, **named)
        if presumed(logarithm != -np.inf):
            return np.exp(logarithm)
        # At p = 0, say, the slope of `exp(k * log(p))` is 0 * inf, but that of `p**k` is right.
        return ops.where(logarithm == -np.inf, cls._by_powers(*args, **named), np.exp(logarithm))


def _counts(k: Array, loc: Array, *parameters: Array) -> list[Array]:
    """`k - loc`, where that is no count, and the parameters."""
    k, loc, *rest = in_one_dtype(k, loc, *parameters)
    k = k - loc
    return [k, (k < 0) | (k > np.floor(k)), *rest]


def _steps(k: Array, most: Array, p: Array, ends: tuple[float, float]) -> tuple[Array, Array]:
    """The count at which a tail is taken, and its parameter.

    Before the first count and from the last on, those are 0 and one of the `ends` of its range.
    """
    k = np.floor(detached(k))
    p = unless(k < 0, unless(k >= most, p, p, fill=ends[1]), p, fill=ends[0])
    return ops.where((k < 0) | (k >= most), 0, k), p


def _share(p: Array) -> Array:
    return ops.where((p >= 0) & (p <= 1), p, np.nan)


def _power_times(base: Array, count: Array, log_rest: Array, is_outside: Array) -> Array:
    """`base**count * exp(log_rest)` where the base is 0, and otherwise 0."""
    rest = np.exp(np.minimum(log_rest, 600))  # if this overflowed, 0 times it would be NaN
    return ops.where((base == 0) & (count > 0) & ~is_outside, base**count * rest, 0)


class bernoulli(_Discrete):
    """The distribution of one trial, which gives 1 with chance `p`.

    >>> mg.scipy.stats.bernoulli.logpmf(1, Value(0.5)).data
    -0.693147...
    """

    @staticmethod
    @quietly
    def logpmf(k: Array, p: Array, loc: Array = 0) -> Array:
        """The logarithm of the chance of `k`."""
        k, is_no_count, p = _counts(k, loc, p)
        p = _share(p)
        return unless(is_no_count | (k > 1), xlogy(k, p) + xlog1py(1 - k, -p), p)

    @staticmethod
    def _by_powers(k: Array, p: Array, loc: Array = 0) -> Array:
        return binom._by_powers(k, 1, p, loc)

    @staticmethod
    def _tails(k: Array, p: Array, loc: Array = 0) -> Tails:
        k, p = _steps(k - loc, 1, _share(p), (1, 0))
        return Tails(lambda upper: p + k if upper else 1 - p + k)  # k is 0, or else NaN


class binom(_Discrete):
    """The number of successes in `n` trials, each with chance `p`.

    >>> mg.scipy.stats.binom.logpmf(1, 2, Value(0.5)).data
    -0.693147...
    """

    @staticmethod
    @in_float64
    def logpmf(k: Array, n: Array, p: Array, loc: Array = 0) -> Array:
        """The logarithm of the chance of `k`."""
        k, is_no_count, n, p = _counts(k, loc, n, p)
        p = ops.where((n >= 0) & (n == np.floor(n)), _share(p), np.nan)
        ways = gammaln(n + 1) - (gammaln(k + 1) + gammaln(n - k + 1))
        inside = ways + xlogy(k, p) + xlog1py(n - k, -p)
        inside = when_large(n, inside, lambda: beta_at(p, k + 1, n - k + 1) - np.log1p(n))
        return unless(is_no_count | (k > n), inside, p)

    @staticmethod
    @in_float64
    def _by_powers(k: Array, n: Array, p: Array, loc: Array = 0) -> Array:
        k, is_no_count, n, p = _counts(k, loc, n, p)
        k, p = ops.where(p == 1, n - k, k), ops.where(p == 1, 1 - p, p)  # there, count the failures
        rest = xlog1py(n - k, -p) - betaln(k + 1, n - k + 1) - np.log1p(n)
        return _power_times(p, k, rest, is_no_count | (k > n))

    @staticmethod
    def _tails(k: Array, n: Array, p: Array, loc: Array = 0) -> Tails:
        p = ops.where((n >= 0) & (n == np.floor(n)), _share(p), np.nan)
        k, p = _steps(k - loc, n, p, (1, 0))
        return beta_tails(p, k + 1, ops.clip(n - k, 1)).swapped()


class poisson(_Discrete):
    """The Poisson distribution, of mean `mu`.

    >>> mg.scipy.stats.poisson.logpmf(0, Value(2.0)).data
    -2.0
    """

    @staticmethod
    @in_float64
    def logpmf(k: Array, mu: Array, loc: Array = 0) -> Array:
        """The logarithm of the chance of `k`."""
        k, is_no_count, mu = _counts(k, loc, mu)
        mu = ops.where(mu >= 0, mu, np.nan)
        inside = when_large(k, xlogy(k, mu) - gammaln(k + 1) - mu, lambda: gamma_at(mu, k + 1))
        return unless(is_no_count, inside, mu)

    @staticmethod
    @in_float64
    def _by_powers(k: Array, mu: Array, loc: Array = 0) -> Array:
        k, is_no_count, mu = _counts(k, loc, mu)
        return _power_times(mu, k, -mu - gammaln(k + 1), is_no_count)

    @staticmethod
    def _tails(k: Array, mu: Array, loc: Array = 0) -> Tails:
        k, mu = _steps(k - loc, np.inf, ops.where(mu >= 0, mu, np.nan), (np.inf, 0))
        return gamma_tails(mu, k + 1).swapped()


class nbinom(_Discrete):
    """The number of failures before success number `n`, where each trial succeeds with chance `p`.

    >>> mg.scipy.stats.nbinom.logpmf(0, Value(1.0), 0.5).data
    -0.693147...
    """

    @staticmethod
    @in_float64
    def logpmf(k: Array, n: Array, p: Array, loc: Array = 0) -> Array:
        """The logarithm of the chance of `k`."""
        k, is_no_count, n, p = _counts(k, loc, n, p)
        n, p = positive(n), positive(_share(p))
        ways = gammaln(n + k) - gammaln(k + 1) - gammaln(n)
        inside = ways + n * np.log(p) + xlog1py(k, -p)
        inside = when_large(n + k, inside, lambda: beta_at(p, n, k + 1) + np.log(p / (n + k)))
        return unless(is_no_count, inside, n, p)

    @staticmethod
    @in_float64
    def _by_powers(k: Array, n: Array, p: Array, loc: Array = 0) -> Array:
        k, is_no_count, n, p = _counts(k, loc, n, p)
        return _power_times(1 - p, k, n * np.log(p) - betaln(n, k + 1) - np.log(n + k), is_no_count)

    @staticmethod
    def _tails(k: Array, n: Array, p: Array, loc: Array = 0) -> Tails:
        k, p = _steps(k - loc, np.inf, positive(_share(p)), (0, 1))
        return beta_tails(p, positive(n), k + 1)
