"""Distributions, as in `scipy.stats`: `norm.logpdf(x, loc, scale)` or `norm(loc, scale).logpdf(x)`.

As in SciPy, a log-density is -inf outside the support, and NaN for parameters out of range.
Each distribution of one number also has `cdf`, `sf`, `logcdf` and `logsf`.
"""
# ruff: noqa: F401, I001

import typing as _typing

from ...core import advice as _advice
from .continuous import beta, cauchy, chi2, expon, gamma, halfnorm, laplace, lognorm, norm, t
from .continuous import dirichlet, multivariate_normal, uniform, weibull_min
from .discrete import bernoulli, binom, nbinom, poisson

if not _typing.TYPE_CHECKING:  # or a type checker would accept any name
    __getattr__ = _advice.missing_names(globals())
