"""Special functions, as in `scipy.special`."""
# ruff: noqa: F401, I001

import typing as _typing

from ...core import advice as _advice
from .functions import betaln, digamma, gamma, gammaln, i0e, i1e, polygamma, psi, xlog1py, xlogy
from .functions import erf, erfc, erfinv, log_ndtr, ndtr, ndtri
from .functions import expit, log_expit, log_softmax, logit, logsumexp, softmax
from .incomplete import betainc, betaincc, gammainc, gammaincc, stdtr

if not _typing.TYPE_CHECKING:  # or a type checker would accept any name
    __getattr__ = _advice.missing_names(globals())
