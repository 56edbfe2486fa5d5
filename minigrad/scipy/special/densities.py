"""Log-densities that keep their digits where their parameters are large."""

import functools
import math
from collections.abc import Callable
from typing import cast

import numpy as np

from ... import ops
from ...core.advice import Function
from ...core.arrays import FLOAT64
from ...core.presuming import presumed
from ...core.reading import as_floats, common_dtype
from ...core.standin import Array
from .functions import betaln, gammaln, xlog1py, xlogy

LOG_ROOT_2PI = math.log(2 * math.pi) / 2
_LARGE = 1e4
quietly = np.errstate(all="ignore")  # a formula is also taken where it does not hold


def in_float64(formula: Function) -> Function:
    """For a formula whose large terms cancel. Its result is float32 if its arguments are."""

    @functools.wraps(formula)
    @quietly
    def wide(*args: Array, **named: Array) -> Array:
        dtype = common_dtype(*args, *named.values())
        named = {name: as_floats(x, FLOAT64) for name, x in named.items()}
        return as_floats(formula(*(as_floats(x, FLOAT64) for x in args), **named), dtype)

    return cast(Function, wide)


def when_large(size: Array, usual: Array, careful: Callable[[], Array]) -> Array:
    """The usual formula has terms near `size * log(size)`, which leave the sum too few digits."""
    is_large = (size > _LARGE) & (size < np.inf)
    return usual if presumed(np.logical_not(is_large)) else ops.where(is_large, careful(), usual)


def gamma_at(z: Array, a: Array) -> Array:
    """The gamma log-density, by Stirling's series, where little cancels (Loader, 2000)."""
    k = ops.where(a > 100, a - 1, 100)
    excess = (z - k) / k
    logarithm = ops.where(excess > -0.5, np.log1p(excess), np.log(z / k))
    series = (1 / 12 - (1 / 360 - 1 / 1260 / k / k) / k / k) / k
    far = k * (logarithm - excess) - series - np.log(k) / 2 - LOG_ROOT_2PI
    return ops.where(a > 100, far, xlogy(a - 1, z) - z - gammaln(a))


def beta_at(z: Array, a: Array, b: Array) -> Array:
    """The beta log-density, as that of two gamma variables whose sum is given."""
    total = a + b
    both = gamma_at(total * z, a) + gamma_at(total * (1 - z), b)
    return both - gamma_at(total, total) + np.log(total)


def log_gamma_density(z: Array, a: Array) -> Array:
    """By the usual formula, where that will do."""
    return when_large(a, xlogy(a - 1, z) - z - gammaln(a), lambda: gamma_at(z, a))


def log_beta_density(z: Array, a: Array, b: Array) -> Array:
    """By the usual formula, where that will do."""
    usual = xlogy(a - 1, z) + xlog1py(b - 1, -z) - betaln(a, b)
    return when_large(a + b, usual, lambda: beta_at(z, a, b))
