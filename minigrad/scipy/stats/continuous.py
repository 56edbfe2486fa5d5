"""Distributions that have a density."""

import math
from collections.abc import Callable

import numpy as np

from ... import ops
from ...core.arrays import FLOAT32, FLOAT64
from ...core.overridables import holds
from ...core.reading import as_floats, in_one_dtype
from ...core.standin import Array
from ..linalg import solve_triangular
from ..special import betaln, erf, erfc, gammaln, log_ndtr, ndtr, ndtri, stdtr, xlogy
from ..special.densities import (
    LOG_ROOT_2PI,
    gamma_at,
    in_float64,
    log_beta_density,
    log_gamma_density,
    quietly,
    when_large,
)
from ..special.incomplete import StudentTail
from .families import Distribution, Tails, beta_tails, gamma_tails, positive, unless


class _Continuous(Distribution):
    logpdf: Callable[..., Array]

    @classmethod
    def pdf(cls, *args: Array, **named: Array) -> Array:
        return np.exp(cls.logpdf(*args, **named))


def _standard(x: Array, loc: Array, scale: Array, *shapes: Array) -> list[Array]:
    """`(x - loc) / scale`, the scale and the shapes. A scale that is not positive becomes NaN."""
    x, loc, scale, *rest = in_one_dtype(x, loc, scale, *shapes)
    scale = positive(scale)
    return [(x - loc) / scale, scale, *map(positive, rest)]


class norm(_Continuous):
    """The normal distribution.

    >>> mg.scipy.stats.norm.logpdf(1.0, Value(1.0), 2.0).data
    -1.612085...
    """

    @staticmethod
    def logpdf(x: Array, loc: Array = 0, scale: Array = 1) -> Array:
        """The logarithm of the density."""
        z, scale = _standard(x, loc, scale)
        return np.square(z) / -2 - (np.log(scale) + LOG_ROOT_2PI)

    @staticmethod
    def cdf(x: Array, loc: Array = 0, scale: Array = 1) -> Array:
        """The chance of `x` or less."""
        return ndtr(_standard(x, loc, scale)[0])

    @staticmethod
    def sf(x: Array, loc: Array = 0, scale: Array = 1) -> Array:
        """The chance of more than `x`."""
        return ndtr(-_standard(x, loc, scale)[0])

    @staticmethod
    def ppf(q: Array, loc: Array = 0, scale: Array = 1) -> Array:
        """The point whose `cdf` is `q`."""
        q, loc, scale = in_one_dtype(q, loc, scale)
        return loc + positive(scale) * ndtri(q)

    @staticmethod
    def logcdf(x: Array, loc: Array = 0, scale: Array = 1) -> Array:
        """The logarithm of the chance of `x` or less."""
        return log_ndtr(_standard(x, loc, scale)[0])

    @staticmethod
    def logsf(x: Array, loc: Array = 0, scale: Array = 1) -> Array:
        """The logarithm of the chance of more than `x`."""
        return log_ndtr(-_standard(x, loc, scale)[0])


class halfnorm(_Continuous):
    """The distribution of the size of a normal variable.

    >>> mg.scipy.stats.halfnorm.sf(Value(1.0)).data
    0.317310...
    """

    @staticmethod
    def logpdf(x: Array, loc: Array = 0, scale: Array = 1) -> Array:
        """The logarithm of the density."""
        z, scale = _standard(x, loc, scale)
        return unless(z < 0, norm.logpdf(z) - np.log(scale / 2))

    @staticmethod
    def _tails(x: Array, loc: Array = 0, scale: Array = 1) -> Tails:
        z = ops.clip(_standard(x, loc, scale)[0], 0)
        return Tails(
            lambda upper: (erfc if upper else erf)(z * math.sqrt(0.5)),
            lambda upper: log_ndtr(-z) + math.log(2) if upper else np.nan,
        )


class uniform(_Continuous):
    """The uniform distribution from `loc` to `loc + scale`.

    >>> mg.scipy.stats.uniform.cdf(1.0, 0.0, Value(4.0)).data
    0.25
    """

    @staticmethod
    def logpdf(x: Array, loc: Array = 0, scale: Array = 1) -> Array:
        """The logarithm of the density."""
        z, scale = _standard(x, loc, scale)
        return unless((z < 0) | (z > 1), ops.where(z == z, -np.log(scale), z))

    @staticmethod
    def _tails(x: Array, loc: Array = 0, scale: Array = 1) -> Tails:
        z = ops.clip(_standard(x, loc, scale)[0], 0, 1)
        return Tails(lambda upper: 1 - z if upper else z)


class cauchy(_Continuous):
    """The Cauchy distribution.

    >>> mg.scipy.stats.cauchy.cdf(Value(1.0)).data
    0.75
    """

    @staticmethod
    def logpdf(x: Array, loc: Array = 0, scale: Array = 1) -> Array:
        """The logarithm of the density."""
        z, scale = _standard(x, loc, scale)
        return -2 * np.log(np.hypot(z, 1)) - np.log(math.pi * scale)

    @staticmethod
    def _tails(x: Array, loc: Array = 0, scale: Array = 1) -> Tails:
        z = _standard(x, loc, scale)[0]
        return Tails(
            lambda upper: np.arctan2(1, z if upper else -z) / math.pi,
            lambda upper: -np.log(np.hypot(z, 1)) - math.log(math.pi),
        )


class t(_Continuous):
    """Student's t distribution.

    >>> mg.scipy.stats.t.logpdf(0.0, Value(1.0)).data
    -1.144729...
    """

    @staticmethod
    @in_float64
    def logpdf(x: Array, df: Array, loc: Array = 0, scale: Array = 1) -> Array:
        """The logarithm of the density."""
        z, scale, df = _standard(x, loc, scale, df)
        square, constant = np.square(z), betaln(df / 2, 0.5) + np.log(df) / 2
        heavy = (df + 1) / -2 * np.log1p(square / df) - constant
        return ops.where(df == np.inf, square / -2 - LOG_ROOT_2PI, heavy) - np.log(scale)

    @staticmethod
    def _tails(x: Array, df: Array, loc: Array = 0, scale: Array = 1) -> Tails:
        z, _, df = _standard(x, loc, scale, df)
        df = ops.clip(df, None, 1e100)  # as good as infinite, and the formulas still hold
        return Tails(
            lambda upper: stdtr(df, -z if upper else z),
            lambda upper: StudentTail(df, z).logarithm(upper),
        )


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

    @staticmethod
    def _tails(x: Array, loc: Array = 0, scale: Array = 1) -> Tails:
        z = _standard(x, loc, scale)[0]
        is_above = z > 0
        least = ops.where(is_above, -z, z) - math.log(2)  # `abs` would lose the slope at 0
        return Tails(
            lambda upper: ops.where(is_above == upper, np.exp(least), -np.expm1(least)),
            lambda upper: least,
        )


class expon(_Continuous):
    """The exponential distribution, whose rate is `1 / scale`.

    >>> mg.scipy.stats.expon.logpdf(Value([2.0, -1.0])).data
    array([ -2., -inf])
    """

    @staticmethod
    def logpdf(x: Array, loc: Array = 0, scale: Array = 1) -> Array:
        """The logarithm of the density."""
        z, scale = _standard(x, loc, scale)
        return unless(z < 0, -z - np.log(scale))

    @staticmethod
    def logsf(x: Array, loc: Array = 0, scale: Array = 1) -> Array:
        """The logarithm of the chance of more than `x`."""
        return -ops.relu(_standard(x, loc, scale)[0])

    @staticmethod
    def _tails(x: Array, loc: Array = 0, scale: Array = 1) -> Tails:
        z = ops.relu(_standard(x, loc, scale)[0])
        return Tails(lambda upper: np.exp(-z) if upper else -np.expm1(-z))


class gamma(_Continuous):
    """The gamma distribution, of shape `a`.

    >>> mg.scipy.stats.gamma.logpdf(1.0, Value(2.0)).data
    -1.0
    """

    @staticmethod
    @in_float64
    def logpdf(x: Array, a: Array, loc: Array = 0, scale: Array = 1) -> Array:
        """The logarithm of the density."""
        z, scale, a = _standard(x, loc, scale, a)
        return unless(z < 0, log_gamma_density(z, a) - np.log(scale), a)

    @staticmethod
    def _tails(x: Array, a: Array, loc: Array = 0, scale: Array = 1) -> Tails:
        z, _, a = _standard(x, loc, scale, a)
        return gamma_tails(ops.relu(z), a)


class chi2(_Continuous):
    """The chi-squared distribution, with `df` degrees of freedom.

    >>> mg.scipy.stats.chi2.logsf(3000.0, Value(2.0)).round(6).data
    -1500.0
    """

    @staticmethod
    def logpdf(x: Array, df: Array, loc: Array = 0, scale: Array = 1) -> Array:
        """The logarithm of the density."""
        x, df, loc, scale = in_one_dtype(x, df, loc, scale)
        return gamma.logpdf(x, df / 2, loc, 2 * scale)

    @staticmethod
    def _tails(x: Array, df: Array, loc: Array = 0, scale: Array = 1) -> Tails:
        return gamma._tails(x, df / 2, loc, 2 * scale)


class beta(_Continuous):
    """The beta distribution.

    >>> mg.scipy.stats.beta.logpdf(0.5, Value(2.0), 2.0).data
    0.405465...
    """

    @staticmethod
    @in_float64
    def logpdf(x: Array, a: Array, b: Array, loc: Array = 0, scale: Array = 1) -> Array:
        """The logarithm of the density."""
        z, scale, a, b = _standard(x, loc, scale, a, b)
        return unless((z < 0) | (z > 1), log_beta_density(z, a, b) - np.log(scale), a, b)

    @staticmethod
    def _tails(x: Array, a: Array, b: Array, loc: Array = 0, scale: Array = 1) -> Tails:
        z, _, a, b = _standard(x, loc, scale, a, b)
        return beta_tails(ops.where(z >= 1, 1, ops.relu(z)), a, b)


class lognorm(_Continuous):
    """The distribution whose logarithm is normal, with mean `log(scale)` and deviation `s`.

    >>> mg.scipy.stats.lognorm.logpdf(1.0, Value(1.0)).data
    -0.918938...
    """

    @staticmethod
    @quietly
    def logpdf(x: Array, s: Array, loc: Array = 0, scale: Array = 1) -> Array:
        """The logarithm of the density."""
        z, scale, s = _standard(x, loc, scale, s)
        logarithm = np.log(z)
        inside = norm.logpdf(logarithm, 0, s) - logarithm - np.log(scale)
        return unless((z <= 0) | (z == np.inf), inside, s)

    @staticmethod
    def _tails(x: Array, s: Array, loc: Array = 0, scale: Array = 1) -> Tails:
        z, _, s = _standard(x, loc, scale, s)
        z = unless(z <= 0, np.log(z) / s, s)
        return Tails(
            lambda upper: ndtr(-z if upper else z), lambda upper: log_ndtr(-z if upper else z)
        )


class weibull_min(_Continuous):
    """The Weibull distribution, of shape `c`.

    >>> mg.scipy.stats.weibull_min.logsf(3.0, Value(2.0)).data
    -9.0
    """

    @staticmethod
    @quietly
    def logpdf(x: Array, c: Array, loc: Array = 0, scale: Array = 1) -> Array:
        """The logarithm of the density."""
        z, scale, c = _standard(x, loc, scale, c)
        return unless(z < 0, np.log(c / scale) + xlogy(c - 1, z) - z**c, c)

    @staticmethod
    @quietly
    def logsf(x: Array, c: Array, loc: Array = 0, scale: Array = 1) -> Array:
        """The logarithm of the chance of more than `x`."""
        z, _, c = _standard(x, loc, scale, c)
        inside = ops.where(c == c, -(z**c), c)  # 1 ** NaN would hide a bad shape
        return unless(z <= 0, inside, c, fill=0)

    @staticmethod
    def _tails(x: Array, c: Array, loc: Array = 0, scale: Array = 1) -> Tails:
        z, _, c = _standard(x, loc, scale, c)
        log_sf = weibull_min.logsf(z, c)
        return Tails(
            lambda upper: np.exp(log_sf) if upper else 0 - np.expm1(log_sf),
            lambda upper: unless(z <= 0, c * np.log(z)),
        )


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
        constant = np.log(ops.diagonal(root)).sum() + size * LOG_ROOT_2PI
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

        @quietly
        def careful() -> Array:
            parts = gamma_at(total * x, alpha) + (total * x - alpha)
            return parts.sum(axis=0) - gamma_at(total, total) + (len(x) - 1) * np.log(total)

        usual = xlogy(alpha - 1, x).sum(axis=0) + gammaln(total) - gammaln(alpha).sum()
        return as_floats(ops.squeeze(when_large(total, usual, careful)), dtype)
